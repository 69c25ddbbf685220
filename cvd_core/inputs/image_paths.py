"""The photographs that a column of users' paths stands for."""

import posixpath
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.cells import Cells

_PLAIN_PATH = r"^[^./\\~:][^/\\:]*(/[^./\\:][^/\\:]*)*$"
_EXTENSIONS = ["jpg", "jpeg", "jpe", "png", "tif", "tiff", "bmp", "webp", "ppm", "jp2", "j2k"]
_EXTENSIONS += ["gif", "dcm", "dicom"]


def locate_images(paths: Cells, where: str, folder: str) -> tuple[pa.Array, pa.Array]:
    """Each photograph's `image_id` (its path below `folder`) and `image_uri`.

    A name without an extension gains that of the one photograph which it matches.
    """
    text = cells.as_text(paths, where)
    cells.require_utf8(text, where)
    ids, uris = text, pc.binary_join_element_wise(folder.rstrip("/"), text, "/")
    others = pc.invert(pc.match_substring_regex(text, _PLAIN_PATH)).fill_null(False)
    if others.true_count:
        resolved = [_resolve(path, where, folder) for path in text.filter(others).to_pylist()]
        relative = [storage.relative(uri, folder) for uri in resolved]
        ids = pc.replace_with_mask(ids, others, pa.array(relative))
        uris = pc.replace_with_mask(uris, others, pa.array(resolved))
    named = pc.match_substring_regex(text, rf"(?i)\.({'|'.join(_EXTENSIONS)})$")
    bare = pc.invert(named).fill_null(False)
    if not bare.true_count:
        return ids, uris
    rows = pc.indices_nonzero(bare).to_pylist()
    found = _extensions(dict(zip(rows, uris.filter(bare).to_pylist(), strict=True)), where)
    endings = pc.replace_with_mask(pa.repeat("", len(text)), bare, pa.array(found))
    return (
        pc.binary_join_element_wise(ids, endings, ""),
        pc.binary_join_element_wise(uris, endings, ""),
    )


def _resolve(path: str, where: str, folder: str) -> str:
    if "://" in path and not storage.is_s3(path):
        raise InputError(f"{where}: a photograph must be a local path or an s3:// address")
    return storage.resolve(path.replace("\\", "/"), folder)


def _extensions(uris: dict[int, str], where: str) -> list[str]:
    """What to add to each row's location: nothing if it is a file, as DICOM's often is."""
    absent = set(uris.values()) - storage.stat_many(uris.values()).keys()
    matches = defaultdict(list)
    for folder in set(map(storage.parent, absent)):
        for file in storage.list_files(folder, recursive=False):
            stem, extension = posixpath.splitext(file.location)
            if stem in absent and extension[1:].lower() in _EXTENSIONS:
                matches[stem].append(extension)
    for row, uri in uris.items():
        if len(matches[uri]) > 1:
            raise InputError(
                f"{where}, data row {row + 1}: the name has no extension, and there are files "
                f"with {' and '.join(matches[uri])}. Write the one that is meant"
            )
    return ["".join(matches[uri]) for uri in uris.values()]


def require_distinct_photographs(image_id: Cells, where: str) -> None:
    first_use = pc.index_in(image_id, cells.as_array(image_id), skip_nulls=True)
    # Arrow numbers a value by its first place in the column.
    if row := cells.first_row(pc.not_equal(first_use, np.arange(len(image_id)))):
        first = first_use[row - 1].as_py() + 1
        raise InputError(f"{where}: data rows {first} and {row} name the same photograph")
