"""Kept apart from the preprocessing itself so that reading it loads no image library."""

# Raise this whenever the crop of a correctly read photograph changes.
# Models carry it, and refuse a release that has another.
PREPROCESSING_VERSION = 1

# Raise this when a misread or miscropped file is put right, or the quality measures change.
# Models stay usable but count as outdated, and what was stored of the photographs is made again.
_DECODING_VERSION = 3

CROPS_VERSION = f"v{PREPROCESSING_VERSION}.{_DECODING_VERSION}"
