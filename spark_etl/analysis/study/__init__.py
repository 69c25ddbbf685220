"""From a study's cohorts, models and scores to the samples that are analysed."""
