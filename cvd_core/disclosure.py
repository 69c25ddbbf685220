"""The rounding of counts in whatever may leave a secure environment: reports and model folders.

It is OpenSAFELY's rule: 0 to 7 are hidden and the rest rounded to the nearest five, so any sum or
difference of shown counts is a multiple of five. A ratio of exact counts gives them away, so
compute a share or a rate from the rounded counts.
"""

from typing import Any

SMALLEST_COUNT = 8
HIDDEN = f"<{SMALLEST_COUNT}"


def rounded(counts: Any) -> Any:
    """One count, or an array of them, as it may be shown. 0 stands for a hidden count."""
    return (counts + 2) // 5 * 5 * (counts >= SMALLEST_COUNT)
