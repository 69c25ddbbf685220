"""Photographs in the forms that cameras and archives give them."""

import io

import numpy as np
from PIL import Image
from pydicom import dcmread, uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from cvd_app.synthetic.photographs import draw_fundus
from cvd_ray.photographs.failures import Ungradable
from cvd_ray.photographs.preparation import inspect


def fundus(seed=0, size=256, width=None):
    return draw_fundus(seed % 10 / 10, seed=seed, size=size, width=width).pixels


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(file, kind, **options)
    return file.getvalue()


def dicom(pixels, colour="RGB", bits=8, *, stream=None, syntax=uid.ExplicitVRLittleEndian, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.set_pixel_data(pixels, colour, bits)
    dataset.file_meta.TransferSyntaxUID = syntax
    if stream:
        dataset.PixelData = encapsulate([stream])
        dataset["PixelData"].VR = "OB"
    dataset.update(tags)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def without_header(data, implicit=False):
    """A DICOM file's data set alone, as it is sent over a network and as old archives keep it."""
    dataset, file = dcmread(io.BytesIO(data)), io.BytesIO()
    dataset.preamble, dataset.file_meta = None, FileMetaDataset()
    dataset.save_as(file, implicit_vr=implicit, little_endian=True)
    return file.getvalue()


def verdict(pixels):
    try:
        inspect(saved(pixels, "TIFF"))
    except Ungradable as error:
        return error.reason
    return "ok"


def difference(first, second):
    """The mean absolute difference, in grey levels."""
    return np.abs(first.astype(int) - second).mean()
