"""The chunks of a PNG file, for what its decoders do not report."""

import struct

_SIGNATURE_BYTES = 8
_EIGHT_BIT_RGB = bytes([8, 2])  # the header's bit depth and colour type


def is_plain_rgb(png: bytes) -> bool:
    """Whether its samples are 8-bit RGB as they stand, with no colour that means transparent."""
    return _chunk(png, b"IHDR")[8:10] == _EIGHT_BIT_RGB and not _chunk(png, b"tRNS")


def exif_chunk(png: bytes) -> bytes:
    """Empty if there is none. It may follow the pixels, which Pillow would decode to reach it."""
    return _chunk(png, b"eXIf")


def _chunk(png: bytes, wanted: bytes) -> bytes:
    """The contents of the first chunk of a kind; empty if there is none."""
    position, kind = _SIGNATURE_BYTES, b""
    while position + 8 <= len(png) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", png, position)
        if kind == wanted:
            return png[position + 8 : position + 8 + length]
        position += length + 12
    return b""
