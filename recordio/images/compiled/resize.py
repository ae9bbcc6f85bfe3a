"""Pillow's resize, of the window only: one convolution down the lines, transposed for the other axis."""

import numpy as np

from recordio.images.compiled.filters import PRECISION, write_taps
from recordio.images.compiled.memory import i32
from recordio.images.compiled.planes import Planes, new_planes, transpose_bytes
from recordio.images.compiled.vectors import Vector, inline, load, store, to_bytes
from recordio.jit import Record, kernel

STRIP = 64  # Pixels at a time.


@inline
def _weighted(line: Vector, weight: Vector) -> Vector:
    return load(line, np.uint8, STRIP).astype(np.int32) * load(weight, np.int32)


@inline
def _rounded(total: Vector) -> Vector:
    return total + (1 << PRECISION - 1)


@inline
def _sum(total: Vector, more: Vector) -> Vector:
    return total + more


@inline
def _store_pixels(at: Vector, total: Vector) -> None:
    store(at, to_bytes(total, PRECISION))


@kernel
def _convolve(target: int, source: int, pitch: int, width: int, lines: int, taps: int) -> int:
    """Make `lines` lines, each a weighted sum of source lines. What spills past one, the next overwrites."""
    for _ in range(lines):
        first, weights = source + i32(taps) * pitch, taps + 8
        taps = weights + 4 * i32(taps + 4)
        x = 0
        while x < width:
            line, weight = first + x, weights + 4
            total = _rounded(_weighted(line, weights))
            while weight < taps:
                line += pitch
                total = _sum(total, _weighted(line, weight))
                weight += 4
            _store_pixels(target + x, total)
            x += STRIP
        target += pitch
    return taps


@kernel
def prepare_axis(axis: Record, filter: int, spare: int) -> int:
    """Write the weights into an area, after room for two strips, and return their address."""
    # A strip has a line for each pixel of the axis, and some over for the transpose's rounding.
    taps = spare + (axis.needed_size + 32 + axis.seen_size + 32) * STRIP
    write_taps(axis, filter, taps, spare)
    return taps


@kernel
def resize_down(planes: Planes, height: int, area: int, taps: int) -> tuple[Planes, int]:
    """The next `height` rows, and the taps of those that follow."""
    source, width, _, channels, pitch = planes
    taps = _convolve(area, source, channels * pitch, (channels - 1) * pitch + width, height, taps)
    return Planes(area, width, height, channels, pitch), taps


@kernel
def resize_across(planes: Planes, width: int, area: int, taps: int, spare: int) -> Planes:
    """Rounds the lines up to whole strips."""
    source, old_width, height, channels, pitch = planes
    strip, resized_strip = spare, spare + (old_width + 32) * STRIP
    out = new_planes(area, width, height, channels)
    for line in range(0, height * channels, STRIP):
        transpose_bytes(strip, STRIP, source + line * pitch, pitch, old_width, STRIP)
        _convolve(resized_strip, strip, STRIP, STRIP, width, taps)
        transpose_bytes(area + line * out.pitch, out.pitch, resized_strip, STRIP, STRIP, width)
    return out
