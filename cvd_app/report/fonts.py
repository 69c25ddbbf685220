"""The figures' typeface, cut down so that it is quick to embed.

A PDF file holds the glyphs that it uses. Picking those out of DejaVu Sans's thousands would take
as long as all the rest of drawing, again for each figure.
"""

import atexit
import shutil
import tempfile
from functools import cache

from fontTools import subset
from matplotlib import font_manager

_WHOLE, _COMMON = "DejaVu Sans", "DejaVu Sans Common"
_COMMON_LETTERS = [*range(0x20, 0x100), *map(ord, "–—‘’“”…−≤≥")]


@cache
def font_families() -> list[str]:
    """Return the families for matplotlib, which takes any rarer letter from the whole typeface."""
    folder = tempfile.mkdtemp(prefix="cvd-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = subset.Options(glyph_names=True, notdef_outline=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "GPOS", "GSUB", "MATH"]
    for weight in ("normal", "bold"):
        whole = font_manager.findfont(font_manager.FontProperties(family=[_WHOLE], weight=weight))
        font, subsetter = subset.load_font(whole, options), subset.Subsetter(options)
        subsetter.populate(unicodes=_COMMON_LETTERS)
        subsetter.subset(font)
        font.save(path := f"{folder}/{weight}.ttf")
        entry = font_manager.FontEntry(path, name=_COMMON, weight=weight, size="scalable")
        font_manager.fontManager.ttflist.append(entry)
    # The last is for browsers, which draw an SVG's text themselves.
    return [_COMMON, _WHOLE, "sans-serif"]


def with_installed_families(svg: bytes) -> bytes:
    """Return the SVG without the name that only this process knows, which an editor would miss."""
    return svg.replace(f"'{_COMMON}', ".encode(), b"")
