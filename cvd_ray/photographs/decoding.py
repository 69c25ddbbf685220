"""Any camera's file as upright 8-bit RGB. The format is read from the content, never the name."""

import io
import warnings

import imagecodecs
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from cvd_ray.photographs.failures import Unreadable
from cvd_ray.photographs.png_stream import inflated

MAX_PIXELS = 100_000_000
MAX_BYTES = 512 * 2**20

# libjpeg only warns of these, and fills the rest of the picture with grey or with garbage.
_JPEG_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")


def size_fault(size: int) -> str | None:
    """Why a file of this many bytes need not be opened."""
    if size > MAX_BYTES:
        return f"the file is larger than {MAX_BYTES // 2**20} MiB"
    return None if size else "the file is empty"


def decode(data: bytes) -> np.ndarray:
    """Return uint8 pixels of shape (height, width, 3), or raise `Unreadable`."""
    if fault := size_fault(len(data)):
        raise Unreadable(fault)
    if data[128:132] == b"DICM":  # first, because its preamble may be a TIFF header
        kind, decoder = "DICOM", _dicom
    elif data.startswith(b"\xff\xd8\xff"):
        kind, decoder = "JPEG", _jpeg
    elif data.startswith(b"\x89PNG\r\n\x1a\n"):
        kind, decoder = "PNG", _png
    elif data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        kind, decoder = "TIFF", _tiff
    else:
        raise Unreadable("not a JPEG, PNG, TIFF or DICOM file")
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote header values
            return np.ascontiguousarray(decoder(data))
    except (Unreadable, MemoryError):
        raise
    except Exception:
        # Each library has its own errors, and their text may quote the patient's details.
        raise Unreadable(f"truncated, damaged or unsupported {kind} file") from None


def _jpeg(data: bytes) -> np.ndarray:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    _limit(*image.size)
    try:
        pixels = simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        if any(damage in str(error).lower() for damage in _JPEG_DAMAGE):
            raise
        pixels = None  # a harmless quirk of the camera, which Pillow accepts
    if pixels is None or image.mode == "CMYK":
        pixels = np.asarray(image.convert("RGB"))
    return _upright(pixels, image.getexif())


def _png(data: bytes) -> np.ndarray:
    image = PngImagePlugin.PngImageFile(io.BytesIO(data))
    _limit(*image.size)
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))  # getexif() would decode the pixels a second time
    return _upright(_rgb(_eight_bits(imagecodecs.png_decode(inflated(data)))), exif)


def _tiff(data: bytes) -> np.ndarray:
    image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
    _limit(*image.size)
    if max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) <= 8:
        # Pillow turns a TIFF upright as it loads it.
        return _rgb(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
    pixels = imagecodecs.tiff_decode(data)  # Pillow clips or truncates deeper samples
    if image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2 and pixels.ndim == 3:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.dtype != np.uint16 or image.mode == "CMYK":
        raise Unreadable("TIFF samples deeper than 8 bits must be 16-bit RGB or grey")
    bits = max(image.tag_v2[ExifTags.Base.BitsPerSample])
    return _upright(_rgb(_eight_bits(pixels, bits)), image.getexif())


def _dicom(data: bytes) -> np.ndarray:
    import pydicom
    from pydicom.pixels import apply_color_lut

    from cvd_ray.photographs.dicom_streams import check_expansion, jpeg_frame, samples

    check_expansion(data, MAX_BYTES)
    dataset = pydicom.dcmread(io.BytesIO(data))
    if "PixelData" not in dataset:
        raise Unreadable("the DICOM file holds no picture")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise Unreadable("the DICOM file holds several frames")
    _limit(dataset.Columns, dataset.Rows)
    if (frame := jpeg_frame(dataset)) is not None:
        # The stream knows its own colour space; the DICOM header is often wrong about it.
        return _jpeg(frame)
    pixels = samples(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _rgb(_eight_bits(apply_color_lut(pixels, dataset)))
    pixels = _rgb(_eight_bits(pixels, dataset.BitsStored))
    return 255 - pixels if dataset.PhotometricInterpretation == "MONOCHROME1" else pixels


def _limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"the picture has more than {MAX_PIXELS // 10**6} million pixels")


def _eight_bits(pixels: np.ndarray, bits: int = 16) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize != 2:
        raise Unreadable("samples must be unsigned integers of at most 16 bits")
    # The top eight bits undo both ways of widening a byte: times 256 and times 257.
    return (pixels >> max(bits - 8, 0)).astype(np.uint8)


def _rgb(pixels: np.ndarray) -> np.ndarray:
    """Grey becomes three channels, and whatever is transparent becomes black."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < 255:
            pixels = (pixels * alpha.astype(np.uint16) // 255).astype(np.uint8)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels


def _upright(pixels: np.ndarray, exif: Image.Exif) -> np.ndarray:
    orientation = exif.get(ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
