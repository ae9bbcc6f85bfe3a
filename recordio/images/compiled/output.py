"""The last stage: mirror, normalise and write to the caller's array. No byte outside it is touched."""

import numpy as np

from recordio.images.compiled.memory import put, set_u8, u8
from recordio.images.compiled.planes import Planes
from recordio.images.compiled.vectors import Vector, concatenate, inline, load, store, where
from recordio.jit import Record, inlined_kernel, kernel

_RUN = 16  # Pixels at a time.
_INTERLEAVED = np.arange(3 * _RUN).reshape(3, _RUN).T


@inline
def _run(line: Vector, x: Vector, width: Vector, mirror: Vector) -> Vector:
    pixels = load(line + where(mirror, width - _RUN - x, x), np.uint8, _RUN)
    return where(mirror, pixels[::-1], pixels)


@inline
def normalised(pixels: Vector, mean: Vector, std: Vector) -> Vector:
    return (pixels.astype(np.int32).astype(np.float32) - mean) / std


@inline
def _interleaved(first: Vector, second: Vector, third: Vector) -> Vector:
    return concatenate([first, second, third, third])[_INTERLEAVED]


@inline
def _stream(at: Vector, values: Vector) -> None:
    store(at, values, bypass_cache=True)


@inline
def finish_writes(anything: Vector) -> None:
    """Make what bypassed the cache visible to other threads."""
    anything.builder.fence("seq_cst")


@kernel
def write(planes: Planes, target: Record, top: int, style: Record, flip_x: bool, flip_y: bool) -> None:
    """Fill the target from its row `top` on. Gray planes are repeated in each of its channels."""
    source, width, height, channels, pitch = planes
    next_row, next_channel, size = channels * pitch, pitch if channels > 1 else 0, style.itemsize
    if flip_y:
        source, next_row = source + (height - 1) * next_row, -next_row
    if width >= _RUN and style.channels == 3 and target.column == 3 * size and abs(target.channel) == size:
        for y in range(height):
            row = target.address + (top + y) * target.row
            _write_pixels(row, target.channel < 0, source + y * next_row, next_channel, width, flip_x, style)
        return
    for c in range(style.channels):
        for y in range(height):
            row = target.address + (top + y) * target.row + c * target.channel
            _write_line(row, target.column, source + y * next_row + c * next_channel, width, flip_x, style, c)


@inlined_kernel
def _write_line(row: int, step: int, line: int, width: int, mirror: bool, style: Record, c: int) -> None:
    """One channel of one row."""
    size, mean, std = style.itemsize, style.mean[c], style.std[c]
    if width < _RUN or step != size:
        for x in range(width):
            pixel = u8(line + (width - 1 - x if mirror else x))
            if size == 1:
                set_u8(row + x * step, pixel)
            else:
                put(row + x * step, normalised(pixel, mean, std))
    elif size == 4 and (row | 4 * width) & 63 == 0:
        # A batch of floats is far larger than the cache, so fetching its old contents is a waste.
        for x in range(0, width, _RUN):
            _stream(row + 4 * x, normalised(_run(line, x, width, mirror), mean, std))
    else:
        for start in range(0, width, _RUN):
            x = min(start, width - _RUN)  # The last run overlaps the one before.
            pixels = _run(line, x, width, mirror)
            if size == 1:
                put(row + x, pixels)
            else:
                put(row + 4 * x, normalised(pixels, mean, std))


@inlined_kernel
def _write_pixels(
    row: int, bgr: bool, line: int, pitch: int, width: int, mirror: bool, style: Record
) -> None:
    """One row whose three channels are interleaved."""
    a, c = (2, 0) if bgr else (0, 2)  # The first and the last in memory.
    size, mean, std = style.itemsize, style.mean, style.std
    row -= a * size
    for start in range(0, width, _RUN):
        x = min(start, width - _RUN)
        first = _run(line + a * pitch, x, width, mirror)
        second = _run(line + pitch, x, width, mirror)
        third = _run(line + c * pitch, x, width, mirror)
        if size == 1:
            put(row + 3 * x, _interleaved(first, second, third))
        else:
            values = _interleaved(
                normalised(first, mean[a], std[a]),
                normalised(second, mean[1], std[1]),
                normalised(third, mean[c], std[c]),
            )
            put(row + 12 * x, values)
