"""libjpeg's "fancy" chroma upsampling and its YCbCr to RGB, a row at a time."""

from functools import reduce
from operator import add

import numpy as np

from recordio.images.compiled.memory import set_u8, u8
from recordio.images.compiled.planes import Planes
from recordio.images.compiled.vectors import Vector, concatenate, inline, load, store
from recordio.jit import Record, inlined_kernel, kernel

# Pixels at a time. They are held as int16, the even ones and then the odd ones, which takes no shuffles.
_RUN = 64
_HALF = _RUN // 2


@inline
def _load_run(line: Vector) -> Vector:
    couples = load(line, np.uint16, _HALF)
    return concatenate([couples & 0xFF, couples >> 8]).astype(np.int16)


def _store_run(line: Vector, pixels: Vector) -> None:
    store(line, pixels[:_HALF] | pixels[_HALF:] << 8)


@inline
def _double_down(near: Vector, far: Vector, bias: Vector) -> Vector:
    return 3 * _load_run(near) + _load_run(far) + bias >> 2


@inline
def _double_across(near: Vector, far: Vector, even_bias: Vector, odd_bias: Vector) -> Vector:
    before, sample, after = (
        3 * load(near + at, np.uint8, _HALF).astype(np.int16) + load(far + at, np.uint8, _HALF)
        for at in (-1, 0, 1)
    )
    return concatenate([3 * sample + before + even_bias, 3 * sample + after + odd_bias]) >> 4


def _rounded_sum(*terms: tuple[Vector, int]) -> Vector:
    """The sum of `samples * weight / 65536`, exactly, in 16 bits: a weight's two bytes are taken apart."""
    high = reduce(add, (samples * (weight + 128 >> 8) for samples, weight in terms))
    low = reduce(add, (samples * ((weight + 128 & 0xFF) - 128) for samples, weight in terms))
    return high + (low >> 8) + 128 >> 8


def _to_rgb(y: Vector, blue: Vector, red: Vector) -> list[Vector]:
    cb, cr = blue - 128, red - 128
    # libjpeg's weights, less the whole numbers that would overflow.
    r = y + cr + _rounded_sum((cr, 91881 - 65536))
    g = y - cr + _rounded_sum((cb, -22554), (cr, 65536 - 46802))
    b = y + 2 * cb + _rounded_sum((cb, 116130 - 2 * 65536))
    return [channel.clip(0, 255) for channel in (r, g, b)]


@inline
def _write_rgb(target: Vector, pitch: Vector, luma: Vector, blue: Vector, red: Vector) -> None:
    for channel, pixels in enumerate(_to_rgb(luma, blue, red)):
        _store_run(target + pitch * channel, pixels)


@inline
def _write_gray(target: Vector, luma: Vector, blue: Vector, red: Vector) -> None:
    """Pillow makes gray from RGB, which is not quite the luma."""
    r, g, b = (channel.astype(np.int32) for channel in _to_rgb(luma, blue, red))
    _store_run(target, (19595 * r + 38470 * g + 7471 * b + (1 << 15) >> 16).astype(np.int16))


@inlined_kernel
def _chroma_row(chroma: Record, y: int) -> tuple[int, int, int, int, int]:
    """For row `y` of pixels: the nearer and the farther line of samples, and how to upsample them."""
    near = far = chroma.origin + (y >> chroma.halved_down) * chroma.pitch
    if chroma.halved_down and 0 < y < 2 * chroma.height - 1:
        far += chroma.pitch if y & 1 else -chroma.pitch
    return near, far, chroma.halved_across, chroma.halved_down, y & 1


@inlined_kernel
def _upsampled(row: tuple[int, int, int, int, int], x: int) -> Vector:
    """A run of chroma at full resolution. `x` is even."""
    near, far, halved_across, halved_down, is_odd_row = row
    if halved_across:
        return _double_across(near + (x >> 1), far + (x >> 1), 4 + 4 * halved_down, 8 - halved_down)
    if halved_down:
        return _double_down(near + x, far + x, 1 + is_odd_row)
    return _load_run(near + x)


@kernel
def extend_chroma(frame: Record) -> None:
    """At the image's sides, the last sample is its own neighbour."""
    for index in range(1, frame.header.components):
        chroma = frame.components[index]
        if chroma.halved_across:
            for y in range(8 * chroma.down * frame.first_row, 8 * chroma.down * frame.stop_row):
                line = chroma.origin + y * chroma.pitch
                if frame.first_column == 0:
                    set_u8(line - 1, u8(line))
                if frame.stop_column == frame.columns:
                    set_u8(line + chroma.width, u8(line + chroma.width - 1))


@kernel
def convert(frame: Record, first_row: int, height: int, channels: int, area: int) -> Planes:
    """Some rows of the frame's region as RGB or gray. A gray image stays one plane, where it is."""
    left, top, width, luma = frame.left, frame.top + first_row, frame.width, frame.components[0]
    if frame.header.components == 1:
        return Planes(
            luma.origin + top * luma.pitch + left, width, height, frame.header.components, luma.pitch
        )
    start, stop = left & -2, left + width
    pitch = stop - start + _RUN - 1 & -_RUN
    for y in range(height):
        blues, reds = _chroma_row(frame.components[1], top + y), _chroma_row(frame.components[2], top + y)
        line, target = luma.origin + (top + y) * luma.pitch, area + y * channels * pitch - start
        x = start
        while x < stop:
            blue, red = _upsampled(blues, x), _upsampled(reds, x)
            if channels == 3:
                _write_rgb(target + x, pitch, _load_run(line + x), blue, red)
            else:
                _write_gray(target + x, _load_run(line + x), blue, red)
            x += _RUN
    return Planes(area + left - start, width, height, channels, pitch)
