"""Half of decoding a PNG is inflating it, which libdeflate does twice as fast as libpng's zlib."""

import struct

import imagecodecs

_SIGNATURE_BYTES = 8
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type


def inflated(png: bytes) -> bytes:
    """The same PNG with its pixel data stored uncompressed, for libpng to do the rest."""
    width, height, depth, colour, _, _, interlaced = struct.unpack_from(">IIBBBBB", png, 16)
    if interlaced:
        return png
    view, position, spans = memoryview(png), _SIGNATURE_BYTES, []
    while position + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, position)
        if kind == b"IDAT":
            spans.append((position, position + length + 12))
        elif spans:
            break
        position += length + 12
    size = height * (1 + (width * _SAMPLES[colour] * depth + 7) // 8)
    # The stream's own checksum is verified here, and `out` bounds what it may expand to.
    stream = b"".join(view[start + 8 : end - 4] for start, end in spans)
    stored = imagecodecs.deflate_encode(imagecodecs.deflate_decode(stream, out=size), level=0)
    checksum = imagecodecs.deflate_crc32(stored, imagecodecs.deflate_crc32(b"IDAT"))
    chunk = (struct.pack(">I4s", len(stored), b"IDAT"), stored, struct.pack(">I", checksum))
    return b"".join((view[: spans[0][0]], *chunk, view[spans[-1][1] :]))
