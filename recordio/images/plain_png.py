"""Plain PNGs, with less Python for each than Pillow takes. Anything else, and any surprise, is declined."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from isal import isal_zlib
from isal.isal_zlib import crc32

from recordio.images import kernels, png
from recordio.images.errors import ImageError
from recordio.limits import MAX_PIXELS

# Chunks, by length and name, that change neither the pixels nor the orientation.
_HARMLESS = {(9, b"pHYs"), (4, b"gAMA"), (1, b"sRGB"), (32, b"cHRM"), (7, b"tIME")}


class PlainPng(NamedTuple):
    width: int
    height: int
    channels: int
    stream: bytes


def read(data: bytes, channels: int) -> PlainPng | None:
    """None unless every chunk is known and sound, and the pixels need no arithmetic to have `channels`."""
    if not data.endswith(png.END):
        return None
    try:
        width, height, bits, colour, methods, chunks = png.read(data)
    except ImageError:
        return None
    stored = png.BANDS.get(colour)
    if not stored or stored > channels + 1 or (bits, methods) != (8, b"\0\0\0") or colour == png.PALETTE:
        return None
    if not 0 < width * height <= MAX_PIXELS or crc32(data[12:29]) != int.from_bytes(data[29:33]):
        return None
    pieces, end = [], 0
    for name, start, end in chunks:
        body = data[start:end]
        if crc32(body, crc32(name)) != int.from_bytes(data[end : end + 4]):
            return None
        if name == b"IDAT":
            pieces.append(body)
        elif name in png.DROPPED:
            if name == b"eXIf" or body.startswith(png.ORIENTING_KEYWORDS):
                return None
        elif pieces or (len(body), name) not in _HARMLESS:
            return None
    return PlainPng(width, height, stored, b"".join(pieces)) if end + 4 + len(png.END) == len(data) else None


def decode(pngs: Mapping[int, PlainPng], channels: int) -> dict[int, np.ndarray]:
    """The HWC pixels of those that prove sound, with alpha dropped and gray repeated."""
    if not (compiled := kernels.serving(0, "recordio.images.compiled.unfiltering")):
        return {}
    inflated = {row: lines for row, plain in pngs.items() if (lines := _lines(plain))}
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


def _lines(plain: PlainPng) -> bytes | None:
    """Exactly the image's lines, each after its filter's number."""
    size, inflater = plain.height * (1 + plain.width * plain.channels), isal_zlib.decompressobj()
    try:
        lines = inflater.decompress(plain.stream, size + 1)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub has it as an instance.
        return None
    return lines if inflater.eof and not inflater.unused_data and len(lines) == size else None
