"""From anyone's table of scores to the samples that are analysed."""
