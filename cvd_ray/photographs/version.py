"""Kept apart from the preprocessing itself so that reading it loads no image library."""

# Raise this whenever a crop or a verdict changes. Models and stored features carry it.
PREPROCESSING_VERSION = 1
