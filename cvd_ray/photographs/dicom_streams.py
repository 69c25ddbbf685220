"""The compressed streams inside a DICOM file."""

import io
import zlib

import imagecodecs
import numpy as np
from PIL import Jpeg2KImagePlugin, JpegImagePlugin
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import convert_color_space, pixel_array

from cvd_ray.photographs.failures import Unreadable
from cvd_ray.photographs.jpeg_stream import require_complete

# pydicom reads these only with plugins, and its Pillow plugin refuses colour deeper than 8 bits.
_DECODERS = {
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
}
# Adobe's segment, saying that the channels were not transformed. A stream's own overrides it.
_UNTRANSFORMED = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def read_dicom(data: bytes, limit: int) -> Dataset:
    """The data set of a file with a picture. Old archives leave out the preamble and header."""
    if data.startswith(b"DICM") and data[128:132] != b"DICM":
        data = data[4:]
    _check_expansion(data, limit)
    dataset = dcmread(io.BytesIO(data), force=True)
    if "PixelData" not in dataset:
        raise Unreadable("the DICOM file holds no picture")
    if "TransferSyntaxUID" not in dataset.file_meta:
        if dataset["PixelData"].is_undefined_length:
            raise Unreadable("the DICOM file has no header to say how its picture is compressed")
        # With or without explicit types, uncompressed pixels are stored alike.
        _, is_little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        )
    return dataset


def _check_expansion(data: bytes, limit: int) -> None:
    """Refuse a deflated file that expands past `limit`; pydicom would inflate all of it."""
    stream = io.BytesIO(data)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        if len(inflater.decompress(stream.read(), limit)) == limit:
            raise Unreadable("the DICOM file expands past the size limit")


def jpeg_frame(dataset: Dataset) -> bytes | None:
    """The picture as an ordinary JPEG file, if that is how it is stored.

    The DICOM header is often wrong about the colour space, so it counts only where the stream
    gives no sign of its own: libjpeg would then assume YCbCr.
    """
    if dataset.file_meta.TransferSyntaxUID != uid.JPEGBaseline8Bit:
        return None
    frame = _frame(dataset)
    header = JpegImagePlugin.JpegImageFile(io.BytesIO(frame))
    is_marked = header.info.keys() & {"jfif", "exif"}
    is_subsampled = JpegImagePlugin.get_sampling(header) != 0
    if dataset.PhotometricInterpretation == "RGB" and not (is_marked or is_subsampled):
        return frame[:2] + _UNTRANSFORMED + frame[2:]
    return frame


def samples(dataset: Dataset) -> np.ndarray:
    """The picture at its stored depth, with YBR converted to RGB once."""
    if dataset.PixelRepresentation:
        raise Unreadable("the DICOM file's samples are signed")
    decoder = _DECODERS.get(dataset.file_meta.TransferSyntaxUID)
    if decoder is None:
        return pixel_array(dataset, allow_excess_frames=False)
    shape = (dataset.Rows, dataset.Columns, *([3] if dataset.SamplesPerPixel == 3 else []))
    # A stream that is larger than the header says will not fit, so the pixel limit holds.
    pixels = np.empty(shape, np.uint8 if dataset.BitsStored <= 8 else np.uint16)
    frame = _frame(dataset)
    if b"\xff\xd9" not in frame[-8:]:  # libjpeg would invent the rest
        raise Unreadable("truncated DICOM file")
    if decoder is imagecodecs.jpeg2k_decode:  # which finds that out only after decoding
        width, height = Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(frame)).size
        if (height, width) != shape[:2]:
            raise Unreadable("the DICOM header and its picture differ in size")
    pixels = require_complete(decoder(frame, out=pixels), dataset.BitsStored)
    is_ybr = dataset.PhotometricInterpretation.startswith("YBR_FULL")
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ybr else pixels


def _frame(dataset: Dataset) -> bytes:
    return next(generate_frames(dataset.PixelData, number_of_frames=1))
