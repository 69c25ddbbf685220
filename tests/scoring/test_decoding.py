import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from pydicom import uid

from cvd_ray.photographs import decoding
from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.failures import PhotographError, Unreadable
from cvd_ray.photographs.preparation import prepare
from tests.scoring.pictures import dicom, difference, fundus, saved

PIXELS = fundus(size=96, width=128)
WIDE = PIXELS.astype(np.uint16)
LOSSLESS = {
    "png": saved(PIXELS),
    "rgba png": saved(Image.fromarray(PIXELS).convert("RGBA")),
    "16-bit png": imagecodecs.png_encode(WIDE * 257),
    "16-bit png, shifted": imagecodecs.png_encode(WIDE << 8),
    "tiff": saved(PIXELS, "TIFF"),
    "lzw tiff": saved(PIXELS, "TIFF", compression="tiff_lzw"),
    "rgba tiff": saved(Image.fromarray(PIXELS).convert("RGBA"), "TIFF"),
    "cmyk tiff": saved(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"),
    "16-bit tiff": imagecodecs.tiff_encode(WIDE * 257, photometric="rgb"),
    "dicom": dicom(PIXELS),
    "lossless jpeg dicom": dicom(
        PIXELS, stream=imagecodecs.jpeg8_encode(PIXELS, lossless=True), syntax=uid.JPEGLosslessSV1
    ),
    "jpeg-ls dicom": dicom(
        PIXELS, stream=imagecodecs.jpegls_encode(PIXELS), syntax=uid.JPEGLSLossless
    ),
    "jpeg 2000 dicom": dicom(
        PIXELS,
        stream=imagecodecs.jpeg2k_encode(PIXELS, codecformat="J2K", reversible=True, mct=False),
        syntax=uid.JPEG2000Lossless,
    ),
    "12-bit dicom": dicom(WIDE << 4, bits=12),
    "deflated dicom": dicom(PIXELS, syntax=uid.DeflatedExplicitVRLittleEndian),
}
JPEG = saved(PIXELS, "JPEG", quality=95)
HALF_A_STREAM = imagecodecs.jpeg8_encode(PIXELS, lossless=True)[:6000]


def by_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


@pytest.mark.parametrize("form", LOSSLESS)
def test_every_lossless_form_gives_the_same_pixels(form):
    assert np.array_equal(decode(LOSSLESS[form]), PIXELS)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("P", "PNG", {}),
        ("P", "TIFF", {}),
        ("L", "PNG", {}),
        ("LA", "PNG", {}),
        ("1", "PNG", {}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True, "subsampling": 1}),
    ],
)
def test_other_colour_modes_equal_pillows_reading(mode, kind, options):
    data = saved(Image.fromarray(PIXELS).convert(mode), kind, **options)
    assert np.array_equal(decode(data), by_pillow(data))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled_and_does_not_turn_white(kind):
    assert np.array_equal(decode(saved(WIDE[..., 1] * 257, kind)), PIXELS[..., [1, 1, 1]])


def test_what_is_transparent_is_black():
    pixels = np.dstack([np.full_like(PIXELS, 255), np.zeros_like(PIXELS[..., 0])])
    assert not decode(saved(pixels)).any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(PIXELS, kind, exif=exif)
    assert np.array_equal(decode(data), by_pillow(data))


@pytest.mark.parametrize("declared", ["YBR_FULL_422", "RGB"])
def test_jpeg_inside_dicom_is_not_green_whatever_its_header_says(declared):
    data = dicom(
        PIXELS, stream=JPEG, syntax=uid.JPEGBaseline8Bit, PhotometricInterpretation=declared
    )
    assert np.array_equal(decode(data), by_pillow(JPEG))


def test_uncompressed_ybr_dicom_is_converted_once():
    ybr = np.asarray(Image.fromarray(PIXELS).convert("YCbCr"))
    assert difference(decode(dicom(ybr, "YBR_FULL")), PIXELS) < 1.5


def test_a_jpeg_with_a_cameras_padding_is_read():
    tables = JPEG.index(b"\xff\xdb")
    assert np.array_equal(
        decode(JPEG[:tables] + b"\0\0" + JPEG[tables:] + b"trailer"), decode(JPEG)
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Access denied</html>", "not a JPEG, PNG, TIFF or DICOM"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "truncated"),
        (JPEG[: len(JPEG) // 2].ljust(len(JPEG), b"\0"), "truncated"),
        *((LOSSLESS[form][:9000], "truncated") for form in ("png", "tiff", "dicom", "16-bit tiff")),
        (dicom(PIXELS, stream=HALF_A_STREAM, syntax=uid.JPEGLosslessSV1), "truncated"),
        (dicom(np.stack([PIXELS, PIXELS])), "several frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_has_a_reason(data, reason):
    with pytest.raises(Unreadable, match=reason):
        decode(data)


def test_a_huge_picture_is_refused_from_its_header():
    png = LOSSLESS["png"]
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    huge_png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    frame = JPEG.index(b"\xff\xc0") + 5
    huge_jpeg = JPEG[:frame] + struct.pack(">HH", 60_000, 60_000) + JPEG[frame + 4 :]
    for data in (huge_png, huge_jpeg, dicom(PIXELS, Rows=60_000, Columns=60_000)):
        with pytest.raises(Unreadable, match="more than 100 million pixels"):
            decode(data)


def test_a_deflated_dicom_may_not_expand_past_the_size_limit(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 10_000)
    with pytest.raises(Unreadable, match="expands"):
        decode(dicom(np.zeros_like(PIXELS), syntax=uid.DeflatedExplicitVRLittleEndian))


@given(st.sampled_from([JPEG, *LOSSLESS.values()]), st.integers(0, 900), st.binary(max_size=4))
def test_a_damaged_file_gives_a_crop_or_a_reason(data, position, noise):
    try:
        crop = prepare(data[:position] + noise + data[position + len(noise) :], 32)
    except PhotographError as error:
        assert error.reason
    else:
        assert crop.shape == (32, 32, 3)
