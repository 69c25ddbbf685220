"""The statistics of a study, or of any table of scores."""
