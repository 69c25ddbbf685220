"""The compressed streams inside a DICOM file."""

import io
import zlib

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import convert_color_space, pixel_array

from cvd_ray.photographs.failures import Unreadable

# pydicom reads these only with plugins.
_DECODERS = {
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}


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
    return _frame(dataset)


def samples(dataset: Dataset) -> np.ndarray:
    """The picture at its stored depth, with YBR converted to RGB once."""
    decoder = _DECODERS.get(dataset.file_meta.TransferSyntaxUID)
    if decoder is None:
        return pixel_array(dataset)
    shape = (dataset.Rows, dataset.Columns, *([3] if dataset.SamplesPerPixel == 3 else []))
    # A stream that is larger than the header says will not fit, so the pixel limit holds.
    pixels = np.empty(shape, np.uint8 if dataset.BitsStored <= 8 else np.uint16)
    frame = _frame(dataset)
    if b"\xff\xd9" not in frame[-8:]:  # libjpeg would invent the rest
        raise Unreadable("truncated DICOM file")
    pixels = decoder(frame, out=pixels)
    is_ybr = dataset.PhotometricInterpretation.startswith("YBR_FULL")
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ybr else pixels


def _frame(dataset: Dataset) -> bytes:
    return next(generate_frames(dataset.PixelData, number_of_frames=1))
