"""What the storage backends have in common."""

from typing import NamedTuple

ANY_VERSION = "*"
LOST_RACE = "Another run published this result first, so this run's was discarded."
MISSING = "No such file"


class FileInfo(NamedTuple):
    location: str
    size: int
    version: str
    """The modification time in nanoseconds, or the ETag."""
