import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from pydicom import uid
from pydicom.data import get_testdata_file

from cvd_ray.photographs import decoding
from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.failures import PhotographError, Unreadable
from cvd_ray.photographs.preparation import prepare
from tests.photographs.pictures import dicom, difference, fundus, saved, without_header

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
    "16-bit tiff in planes": imagecodecs.tiff_encode(
        np.moveaxis(WIDE * 257, -1, 0).copy(), photometric="rgb", planarconfig="separate"
    ),
    "16-bit tiff with a spare channel": imagecodecs.tiff_encode(
        np.dstack([WIDE * 257, 0 * WIDE[..., 0]]), photometric="rgb", extrasample=0
    ),
    "dicom": dicom(PIXELS),
    "dicom without a preamble": dicom(PIXELS)[128:],
    "dicom without a preamble or prefix": dicom(PIXELS)[132:],
    "dicom without a header": without_header(dicom(PIXELS)),
    "implicit dicom without a header": without_header(dicom(PIXELS), implicit=True),
    "dicom in planes": dicom(
        PIXELS, PlanarConfiguration=1, PixelData=np.moveaxis(PIXELS, -1, 0).tobytes()
    ),
    "dicom with a second picture's worth of padding": dicom(PIXELS, PixelData=PIXELS.tobytes() * 2),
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
    "16-bit jpeg 2000 dicom": dicom(
        WIDE * 257,
        bits=16,
        stream=imagecodecs.jpeg2k_encode(WIDE * 257, codecformat="J2K", reversible=True, mct=False),
        syntax=uid.JPEG2000Lossless,
    ),
    "12-bit dicom": dicom(WIDE << 4, bits=12),
    "deflated dicom": dicom(PIXELS, syntax=uid.DeflatedExplicitVRLittleEndian),
}
JPEG = saved(PIXELS, "JPEG", quality=95)
PADDED_JPEG = JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
GREY = PIXELS[..., 1]
HALF_A_STREAM = imagecodecs.jpeg8_encode(PIXELS, lossless=True)[:6000]


def bundled(name):
    """One of the files from other programs that pydicom is installed with."""
    return Path(get_testdata_file(name, download=False)).read_bytes()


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


def test_a_pngs_transparent_colour_is_black():
    assert not decode(saved(np.full_like(PIXELS, 255), transparency=(255, 255, 255))).any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(PIXELS, kind, exif=exif)
    assert np.array_equal(decode(data), by_pillow(data))


def test_a_pngs_orientation_may_follow_its_pixels():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    chunk, png = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0"), LOSSLESS["png"]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    assert np.array_equal(decode(png[:-12] + chunk + png[-12:]), np.rot90(PIXELS, -1))


@pytest.mark.parametrize("declared", ["YBR_FULL_422", "RGB"])
@pytest.mark.parametrize(
    "stream",
    [JPEG, saved(PIXELS, "JPEG", subsampling=0), JPEG[:2] + JPEG[JPEG.index(b"\xff\xdb") :]],
    ids=["subsampled JFIF", "JFIF", "subsampled"],
)
def test_jpeg_inside_dicom_is_not_green_whatever_its_header_says(declared, stream):
    data = dicom(
        PIXELS, stream=stream, syntax=uid.JPEGBaseline8Bit, PhotometricInterpretation=declared
    )
    assert np.array_equal(decode(data), by_pillow(stream))


def test_adobes_mark_of_ycbcr_outweighs_a_dicom_header():
    stream = saved(PIXELS, "JPEG", subsampling=0)
    adobe = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"
    marked = stream[:2] + adobe + stream[stream.index(b"\xff\xdb") :]
    data = dicom(PIXELS, stream=marked, syntax=uid.JPEGBaseline8Bit)
    assert np.array_equal(decode(data), by_pillow(stream))


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
@pytest.mark.parametrize(
    "name",
    [
        "SC_jpeg_no_color_transform.dcm",
        "SC_rgb_jpeg.dcm",
        "SC_rgb_jpeg_app14_dcmd.dcm",
        "SC_rgb_dcmtk_+eb+cr.dcm",
        "SC_rgb_dcmtk_+eb+cy+s2.dcm",
        "SC_rgb_gdcm_KY.dcm",
        "examples_jpeg2k.dcm",
        "SC_rgb_rle.dcm",
        "SC_ybr_full_422_uncompressed.dcm",
        "ExplVR_BigEnd.dcm",
    ],
)
def test_other_programs_dicom_files_equal_pydicoms_reading(name):
    data = bundled(name)
    assert difference(decode(data), pydicom.dcmread(io.BytesIO(data)).pixel_array) < 0.01


def test_lossy_jpeg_2000_equals_pillows_reading():
    stream = saved(PIXELS, "JPEG2000", irreversible=True, mct=1, no_jp2=True, quality_layers=[10])
    data = dicom(PIXELS, stream=stream, syntax=uid.JPEG2000, PhotometricInterpretation="YBR_ICT")
    assert np.array_equal(decode(data), by_pillow(stream))


NEGATIVES = {
    "dicom": dicom(255 - GREY, "MONOCHROME1"),
    "jpeg dicom": dicom(
        GREY,
        "MONOCHROME1",
        stream=saved(255 - GREY, "JPEG", quality=100),
        syntax=uid.JPEGBaseline8Bit,
    ),
    "tiff": imagecodecs.tiff_encode(255 - GREY, photometric="miniswhite"),
    "16-bit tiff": imagecodecs.tiff_encode((255 - WIDE[..., 1]) * 257, photometric="miniswhite"),
}


@pytest.mark.parametrize("form", NEGATIVES)
def test_grey_in_which_zero_is_white_is_turned_over(form):
    assert difference(decode(NEGATIVES[form]), GREY[..., None]) < 0.5


@pytest.mark.parametrize(
    ("bits", "entry", "scale"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 257)]
)
def test_a_dicom_palette_is_read_at_its_own_depth(bits, entry, scale):
    palette, tags = np.random.default_rng(0).integers(0, 256, (256, 3)), {}
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tags[f"{colour}PaletteColorLookupTableData"] = (entries * scale).astype(entry).tobytes()
    assert np.array_equal(decode(dicom(GREY, "PALETTE COLOR", **tags)), palette[GREY])


def test_uncompressed_ybr_dicom_is_converted_once():
    ybr = np.asarray(Image.fromarray(PIXELS).convert("YCbCr"))
    assert difference(decode(dicom(ybr, "YBR_FULL")), PIXELS) < 1.5


def test_a_jpeg_with_a_cameras_padding_is_read():
    assert np.array_equal(decode(PADDED_JPEG + b"trailer"), decode(JPEG))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Access denied</html>", "not a JPEG, PNG, TIFF or DICOM"),
        *(
            (whole[: len(whole) // 2] + end, "truncated")
            for whole in (JPEG, PADDED_JPEG)
            for end in (b"", b"\xff\xd9", bytes(len(JPEG) // 2))
        ),
        *((LOSSLESS[form][:9000], "truncated") for form in ("png", "tiff", "dicom", "16-bit tiff")),
        *(
            (dicom(PIXELS, stream=HALF_A_STREAM + end, syntax=uid.JPEGLosslessSV1), "truncated")
            for end in (b"", b"\xff\xd9")
        ),
        (
            dicom(PIXELS[:9], stream=saved(PIXELS, "JPEG2000"), syntax=uid.JPEG2000),
            "differ in size",
        ),
        (LOSSLESS["png"][:5000] + b"flipped" + LOSSLESS["png"][5007:], "damaged"),
        (without_header(LOSSLESS["jpeg-ls dicom"]), "how its picture is compressed"),
        (dicom(np.stack([PIXELS, PIXELS])), "several frames"),
        (dicom(PIXELS, PhotometricInterpretation="YBR_PARTIAL_422"), "colour space"),
        (bundled("MR_small_jpeg_ls_lossless.dcm"), "signed"),
        (saved(PIXELS, "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1}), "preview"),
        (imagecodecs.png_encode(WIDE << 4), "quarter"),
        (imagecodecs.tiff_encode(WIDE << 4, photometric="rgb"), "quarter"),
        (dicom(WIDE << 4, bits=16), "quarter"),
        (imagecodecs.png_encode(WIDE << 6), "quarter"),
        (imagecodecs.tiff_encode(WIDE << 6, photometric="rgb"), "quarter"),
        (dicom(WIDE << 6, bits=16), "quarter"),
        (dicom(WIDE << 2, bits=12), "quarter"),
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


@pytest.mark.parametrize("start", [0, 132])
def test_a_deflated_dicom_may_not_expand_past_the_size_limit(monkeypatch, start):
    monkeypatch.setattr(decoding, "MAX_BYTES", 10_000)
    with pytest.raises(Unreadable, match="expands"):
        decode(dicom(np.zeros_like(PIXELS), syntax=uid.DeflatedExplicitVRLittleEndian)[start:])


@given(st.sampled_from([JPEG, *LOSSLESS.values()]), st.integers(0, 900), st.binary(max_size=4))
def test_a_damaged_file_gives_a_crop_or_a_reason(data, position, noise):
    try:
        crop = prepare(data[:position] + noise + data[position + len(noise) :], 32)
    except PhotographError as error:
        assert error.reason
    else:
        assert crop.shape == (32, 32, 3)
