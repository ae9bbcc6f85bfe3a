"""Plain PNGs, with less Python for each than Pillow takes. Anything else, and any surprise, is declined."""

import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from isal import isal_zlib
from isal.isal_zlib import crc32

from recordio.images import kernels
from recordio.limits import MAX_PIXELS

START, END = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xaeB`\x82"

_HEADER, _CHUNK = struct.Struct(">16xII5s4x"), struct.Struct(">I4s")
# By the header's last five bytes: 8 bits, a colour type, and no interlacing.
_CHANNELS = {bytes([8, colour, 0, 0, 0]): channels for colour, channels in ((0, 1), (4, 2), (2, 3), (6, 4))}
# Chunks, by length and name, that change neither the pixels nor the orientation.
_HARMLESS = {(9, b"pHYs"), (4, b"gAMA"), (1, b"sRGB"), (32, b"cHRM"), (7, b"tIME")}
_LARGEST_PROFILE = 1 << 19  # Pillow refuses one of twice this.


class Png(NamedTuple):
    width: int
    height: int
    channels: int
    stream: bytes


def read(data: bytes, channels: int) -> Png | None:
    """None unless every chunk is known and sound, and the pixels need no arithmetic to have `channels`."""
    at, end = _HEADER.size, len(data) - len(END)
    if end <= at or not data.startswith(START) or not data.endswith(END):
        return None
    width, height, form = _HEADER.unpack_from(data)
    stored = _CHANNELS.get(form)
    if not stored or stored > channels + 1 or not 0 < width * height <= MAX_PIXELS:
        return None
    if crc32(data[12 : at - 4]) != int.from_bytes(data[at - 4 : at]):
        return None
    pieces = []
    while at < end:
        length, name = _CHUNK.unpack_from(data, at)
        body, at = data[at + 8 : at + 8 + length], at + 12 + length
        if crc32(body, crc32(name)) != int.from_bytes(data[at - 4 : at]):
            return None
        if name == b"IDAT":
            pieces.append(body)
        elif pieces or not (_is_profile(body) if name == b"iCCP" else (length, name) in _HARMLESS):
            return None
    return Png(width, height, stored, b"".join(pieces)) if at == end else None


def decode(pngs: Mapping[int, Png], channels: int) -> dict[int, np.ndarray]:
    """The HWC pixels of those that prove sound, with alpha dropped and gray repeated."""
    if not (compiled := kernels.serving(0, "recordio.images.compiled.unfiltering")):
        return {}
    inflated = {row: lines for row, png in pngs.items() if (lines := _lines(png))}
    data, shapes = bytearray().join(inflated.values()), [pngs[row][:3] for row in inflated]
    sound = np.empty(len(shapes), bool)
    compiled.unfilter(np.frombuffer(data, np.uint8), np.array(shapes, np.int64).reshape(-1, 3), sound)
    images, start = {}, 1
    for row, (width, height, stored), good in zip(inflated, shapes, sound.tolist(), strict=True):
        strides = 1 + width * stored, stored, int(stored > 2)
        if good:
            images[row] = np.ndarray((height, width, channels), np.uint8, data, start, strides)
        start += height * strides[0]
    return images


@lru_cache(16)
def _is_profile(body: bytes) -> bool:
    """Whether Pillow would pass over this colour profile. A dataset has few, each in many files."""
    packed = body.partition(b"\0")[2]
    return packed.startswith(b"\0") and _inflated(packed[1:], _LARGEST_PROFILE) is not None


def _lines(png: Png) -> bytes | None:
    """Exactly the image's lines, each after its filter's number."""
    size = png.height * (1 + png.width * png.channels)
    lines = _inflated(png.stream, size + 1)
    return lines if lines and len(lines) == size else None


def _inflated(stream: bytes, limit: int) -> bytes | None:
    inflater = isal_zlib.decompressobj()
    try:
        data = inflater.decompress(stream, limit)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub has it as an instance.
        return None
    return data if inflater.eof and not inflater.unused_data else None
