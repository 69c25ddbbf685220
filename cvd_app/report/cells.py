"""Numbers as the page shows them and as a CSV file holds them. A hidden count is NaN."""

import math
from dataclasses import dataclass

from cvd_core.disclosure import HIDDEN, rounded

WITHHELD = "withheld, because it rests on very few people or none"
DIFFERENCES = (
    "A number excluded or missing is the difference of two rounded counts, and <10 stands for any "
    "from 0 to 9."
)


@dataclass(frozen=True)
class Cell:
    text: str
    values: dict[str, object]
    """For the CSV file, by the suffix of the column."""
    note: str = ""


def absent(why: str) -> Cell:
    return Cell("–", {}, why)


def count(n: float) -> Cell:
    return Cell(HIDDEN, {"": HIDDEN}) if math.isnan(n) else Cell(f"{n:,.0f}", {"": int(n)})


def stored_count(n: int) -> Cell:
    """A count from a model's folder, which rounds its own, so that no report has it exact."""
    return count(rounded(n) or math.nan)


def difference(n: float) -> Cell:
    """A count that is the difference of two others. Hidden, it may be anything below 10."""
    return Cell("<10", {"": "<10"}) if math.isnan(n) else count(n)


def decimal(value: float, digits: int) -> str:
    if abs(value) >= 1e5:
        return f"{value:.1e}".replace("-", "−") if math.isfinite(value) else "∞"
    return f"{value:z.{digits}f}".replace("-", "−")


def interval(value: float, low: float = math.nan, high: float = math.nan, digits: int = 2) -> Cell:
    text, values = decimal(value, digits), {"": value}
    if not (math.isnan(low) or math.isnan(high)):
        text += f" ({decimal(low, digits)} to {decimal(high, digits)})"
        values |= {" low": low, " high": high}
    # Further digits would tell more about the counts behind an estimate than the page does.
    return Cell(text, {suffix: round(number, digits) for suffix, number in values.items()})


def p_value(p: float) -> Cell:
    if math.isnan(p):
        return Cell("", {})
    return Cell("<0.001" if p < 0.001 else f"{p:.3f}", {"": float(f"{p:.3g}")})


def p_stated(p: float) -> str:
    """A P value as it reads inside a sentence."""
    return "P < 0.001" if p < 0.001 else f"P = {p:.3f}"


def percentage(part: float, whole: float) -> Cell:
    if not whole or math.isnan(part + whole):
        return absent(WITHHELD)
    share = round(100 * part / whole, 1 if whole >= 5000 or 0 < part < whole / 100 else None)
    return Cell(f"{share}%", {" %": share})


def count_of(part: float, whole: float) -> Cell:
    """A count with its percentage, such as "40 (8%)"."""
    number, share = count(part), percentage(part, whole)
    if not share.values:
        return number
    return Cell(f"{number.text} ({share.text})", number.values | share.values)
