"""A JPEG 2000's size and depth, and how finely it is cut up: OpenJPEG allocates for each piece."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recordio import limits
from recordio.images.errors import ImageError, require_within

_CODESTREAM = b"\xff\x4f\xff\x51"
_COD, _COC, _SOT, _SOD = 0xFF52, 0xFF53, 0xFF90, 0xFF93
_TILE_COST = 16  # A band of a tile takes the memory of about this many code-blocks.


class Jpeg2000(NamedTuple):
    width: int
    height: int
    bands: int
    dtype: np.dtype
    boxes: bytes  # All that precedes the codestream.


def read(data: bytes) -> Jpeg2000:
    start = _codestream(data)
    right, bottom, left, top, *tile, _, _, bands = struct.unpack_from(">8IH", data, start + 8)
    depths = data[start + 42 : start + 42 + 3 * bands : 3]
    bits, signed = 1 + max(depth & 0x7F for depth in depths), max(depths) > 0x7F
    width, height = right - left, bottom - top
    tiles = bands * _count(width, tile[0]) * _count(height, tile[1])
    blocks, layers = 0, 1
    for marker, body in _segments(data, start + 2):
        if marker in (_COD, _COC):
            # The flags, and then levels, the code-blocks' two sides, two more bytes and precincts' sides.
            flags = 0 if marker == _COD else 1 + (bands > 256)
            style = body[5:] if marker == _COD else body[flags + 1 :]
            layers = max(layers, int.from_bytes(body[2:4]) if marker == _COD else 1)
            blocks = max(blocks, bands * _code_blocks(width, height, style, body[flags] & 1))
    require_within(_TILE_COST * tiles + blocks, 2 * limits.MAX_IMAGE_PIECES, "code-blocks and tiles")
    require_within(layers * (tiles + blocks), 64 * limits.MAX_IMAGE_PIECES, "layers of code-blocks")
    dtype = np.dtype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    return Jpeg2000(width, height, bands, dtype, data[:start])


def _count(length: int, step: int) -> int:
    return -(-length // step)


def _code_blocks(width: int, height: int, style: bytes, has_precincts: int) -> int:
    """About how many code-blocks one band has. No block is larger than its precinct."""
    total, levels = 0, style[0]
    for level in range(levels + 1):
        precinct = style[5 + levels - level] if has_precincts else 0xFF
        across, down = min(style[1] + 2, precinct & 15), min(style[2] + 2, precinct >> 4)
        total += _count(width, 1 << across + level) * _count(height, 1 << down + level)
    return total


def _codestream(data: bytes) -> int:
    at = 0
    for _ in range(limits.MAX_IMAGE_PIECES):
        if data.startswith(_CODESTREAM, at):
            return at
        length, name = struct.unpack_from(">I4s", data, at)
        head, length = (16, int.from_bytes(data[at + 8 : at + 16])) if length == 1 else (8, length)
        at += head if name == b"jp2c" else max(head, length)
    raise ImageError("the JPEG 2000 has no codestream")


def _segments(data: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """Those of the main header and of each tile's."""
    next_tile = 0
    for _ in range(limits.MAX_IMAGE_PIECES):
        marker, length = int.from_bytes(data[at : at + 2]), int.from_bytes(data[at + 2 : at + 4])
        if marker == _SOD and next_tile > at:
            at = next_tile
            continue
        if marker == _SOD or length < 2:
            return
        if marker == _SOT:
            next_tile = at + int.from_bytes(data[at + 6 : at + 10])
        yield marker, data[at + 4 : at + 2 + length]
        at += 2 + length
    require_within(limits.MAX_IMAGE_PIECES + 1, limits.MAX_IMAGE_PIECES, "segments")
