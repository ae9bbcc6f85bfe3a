"""libjpeg's "fancy" chroma upsampling and its YCbCr to RGB, a row at a time."""

import numpy as np

from recordio.images.compiled.memory import set_u8, u8
from recordio.images.compiled.planes import Planes, new_planes
from recordio.images.compiled.vectors import Vector, inline, load, store, to_bytes
from recordio.jit import Record, kernel

_RUN = 32  # Pixels at a time.


def _blend(near: Vector, far: Vector) -> Vector:
    return 3 * load(near, np.uint8, _RUN).astype(np.uint16) + load(far, np.uint8, _RUN)


@inline
def _double_down(target: Vector, near: Vector, far: Vector, bias: Vector) -> None:
    store(target, (_blend(near, far) + bias >> 2).astype(np.uint8))


@inline
def _double_across(target: Vector, near: Vector, far: Vector, even_bias: Vector, odd_bias: Vector) -> None:
    """The two pixels that lie between each sample and the one before, of which the first is odd."""
    before, sample = _blend(near - 1, far - 1), _blend(near, far)
    odd, even = 3 * before + sample + odd_bias >> 4, 3 * sample + before + even_bias >> 4
    store(target, odd | even << 8)


def _to_rgb(luma: Vector, blue: Vector, red: Vector) -> list[Vector]:
    y, cb, cr = (load(line, np.uint8, _RUN).astype(np.int32) for line in (luma, blue, red))
    y, cb, cr = (y << 16) + (1 << 15), cb - 128, cr - 128
    return [to_bytes(value, 16) for value in (y + 91881 * cr, y - 22554 * cb - 46802 * cr, y + 116130 * cb)]


@inline
def _write_rgb(target: Vector, pitch: Vector, luma: Vector, blue: Vector, red: Vector) -> None:
    for channel, pixels in enumerate(_to_rgb(luma, blue, red)):
        store(target + pitch * channel, pixels)


@inline
def _write_gray(target: Vector, luma: Vector, blue: Vector, red: Vector) -> None:
    """Pillow makes gray from RGB, which is not quite the luma."""
    r, g, b = (channel.astype(np.int32) for channel in _to_rgb(luma, blue, red))
    store(target, (19595 * r + 38470 * g + 7471 * b + (1 << 15) >> 16).astype(np.uint8))


@kernel
def _chroma_row(chroma: Record, y: int, left: int, width: int, buffer: int) -> int:
    """The address of `width` samples of row `y` at full resolution, made in `buffer` if need be."""
    row = y >> chroma.halved_down
    near = far = chroma.origin + row * chroma.pitch + (left >> chroma.halved_across)
    if chroma.halved_down and 0 < y < 2 * chroma.height - 1:
        far += chroma.pitch if y & 1 else -chroma.pitch
    if chroma.halved_across:
        even_bias, odd_bias = (8, 7) if chroma.halved_down else (4, 8)
        for x in range(0, width // 2 + 2, _RUN):
            _double_across(buffer + 2 * x, near + x, far + x, even_bias, odd_bias)
        return buffer + 1 + (left & 1)
    if chroma.halved_down:
        for x in range(0, width, _RUN):
            _double_down(buffer + x, near + x, far + x, 1 + (y & 1))
        return buffer
    return near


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
    first = luma.origin + top * luma.pitch + left
    if frame.header.components == 1:
        return Planes(first, width, height, frame.header.components, luma.pitch)
    buffer_size = (width + 191) & -64  # Two rows of chroma come first in the area.
    planes = new_planes(area + 2 * buffer_size, width, height, channels)
    for y in range(height):
        blue = _chroma_row(frame.components[1], top + y, left, width, area)
        red = _chroma_row(frame.components[2], top + y, left, width, area + buffer_size)
        line, target = first + y * luma.pitch, planes.address + y * channels * planes.pitch
        for x in range(0, width, _RUN):
            if channels == 3:
                _write_rgb(target + x, planes.pitch, line + x, blue + x, red + x)
            else:
                _write_gray(target + x, line + x, blue + x, red + x)
    return planes
