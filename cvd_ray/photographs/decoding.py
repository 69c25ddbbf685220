"""Any camera's file as upright 8-bit RGB. The format is read from the content, never the name."""

import io
import warnings

import imagecodecs
import kornia_rs
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from cvd_ray.photographs.failures import Unreadable
from cvd_ray.photographs.jpeg_stream import require_complete
from cvd_ray.photographs.png_stream import exif_chunk, is_plain_rgb

MAX_PIXELS = 100_000_000
MAX_BYTES = 512 * 2**20

# libjpeg only warns of these, and fills the rest of the picture with grey or with garbage.
_JPEG_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
_DICOM_COLOURS = (
    *("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB"),
    *("YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"),
)
# The prefix alone, or the group of the first element: the file's own header, or the identifiers.
_DICOM_WITHOUT_PREAMBLE = (b"DICM", b"\x02\x00", b"\x08\x00")
_TIFF_WHITE_IS_ZERO = 0
_TIFF_PREVIEW = 1  # a bit of NewSubfileType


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
    elif data.startswith(_DICOM_WITHOUT_PREAMBLE):
        kind, decoder = "DICOM", _dicom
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
        # A harmless quirk of the camera, which Pillow accepts. Only the first warning is reported.
        pixels = require_complete(np.asarray(image.convert("RGB")))
    if image.mode == "CMYK":
        pixels = np.asarray(image.convert("RGB"))
    return _upright(pixels, image.getexif())


def _png(data: bytes) -> np.ndarray:
    image = PngImagePlugin.PngImageFile(io.BytesIO(data))
    _limit(*image.size)
    exif = Image.Exif()
    exif.load(exif_chunk(data))
    if is_plain_rgb(data):  # what cameras write, in half the time that libpng takes
        pixels = np.asarray(kornia_rs.io.decode_image_png_u8(data, image.size[::-1], "rgb"))
    else:
        pixels = _rgb(_eight_bits(imagecodecs.png_decode(data)))
    return _upright(pixels, exif)


def _tiff(data: bytes) -> np.ndarray:
    image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
    _limit(*image.size)
    tags = image.tag_v2
    if tags.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_PREVIEW:
        raise Unreadable("the TIFF file begins with a preview, as a camera's raw file does")
    bits = max(tags.get(ExifTags.Base.BitsPerSample, (1,)))
    if bits <= 8:
        # Pillow turns a TIFF upright as it loads it.
        return _rgb(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
    pixels = np.atleast_3d(imagecodecs.tiff_decode(data))  # Pillow clips deeper samples
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.dtype != np.uint16 or image.mode == "CMYK":
        raise Unreadable("TIFF samples deeper than 8 bits must be 16-bit RGB or grey")
    # A further channel is transparency only if the file says so.
    pixels = _rgb(_eight_bits(pixels[..., : len(image.getbands())], bits))
    is_negative = tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
    return _upright(255 - pixels if is_negative else pixels, image.getexif())


def _dicom(data: bytes) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    from cvd_ray.photographs.dicom_streams import jpeg_frame, read_dicom, samples

    dataset = read_dicom(data, MAX_BYTES)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise Unreadable("the DICOM file holds several frames")
    _limit(dataset.Columns, dataset.Rows)
    colour = dataset.PhotometricInterpretation
    if colour not in _DICOM_COLOURS:
        raise Unreadable("the DICOM file's colour space is not supported")
    if (frame := jpeg_frame(dataset)) is not None:
        pixels = _jpeg(frame)
    elif colour == "PALETTE COLOR":
        bits = dataset.RedPaletteColorLookupTableDescriptor[2]
        pixels = _rgb(_eight_bits(apply_color_lut(samples(dataset), dataset), bits))
    else:
        pixels = _rgb(_eight_bits(samples(dataset), dataset.BitsStored))
    return 255 - pixels if colour == "MONOCHROME1" else pixels


def _limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"the picture has more than {MAX_PIXELS // 10**6} million pixels")


def _eight_bits(pixels: np.ndarray, bits: int = 16) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize != 2:
        raise Unreadable("samples must be unsigned integers of at most 16 bits")
    if bits > 8 and 0 < np.atleast_3d(pixels)[..., :3].max() < 2 ** (bits - 2):
        # Most likely a 12- or 14-bit sensor's values, unscaled. Their range is not ours to guess.
        raise Unreadable("the samples fill less than a quarter of their stated range")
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
