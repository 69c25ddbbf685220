"""Each statistic as a plain function of arrays. Nothing here knows of Spark or of files."""
