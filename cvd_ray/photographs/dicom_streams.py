"""The compressed streams inside a DICOM file."""

import io
import zlib

from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset, read_preamble

from cvd_ray.photographs.failures import Unreadable


def check_expansion(data: bytes, limit: int) -> None:
    """Refuse a deflated file that expands past `limit`; pydicom would inflate all of it."""
    stream = io.BytesIO(data)
    read_preamble(stream, force=False)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        if len(inflater.decompress(stream.read(), limit)) == limit:
            raise Unreadable("the DICOM file expands past the size limit")


def jpeg_frame(dataset: Dataset) -> bytes | None:
    """The picture as an ordinary JPEG file, if that is how it is stored."""
    if dataset.file_meta.TransferSyntaxUID != uid.JPEGBaseline8Bit:
        return None
    return next(generate_frames(dataset.PixelData, number_of_frames=1))
