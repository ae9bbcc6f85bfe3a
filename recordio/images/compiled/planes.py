"""Images between the stages, and their moves into and out of that form."""

from typing import NamedTuple

import numpy as np

from recordio.images.compiled.memory import set_u8, u8
from recordio.images.compiled.vectors import Vector, concatenate, inline, load, store, transpose
from recordio.jit import Record, kernel


class Planes(NamedTuple):
    """Bytes, in lines of one channel: row y of channel c is line `y * channels + c`.

    Whole vectors are read and written, so what lies right of `width` and below `height` is junk.
    """

    address: int
    width: int
    height: int
    channels: int
    pitch: int  # Bytes from a line to the next.


@kernel
def new_planes(address: int, width: int, height: int, channels: int) -> Planes:
    return Planes(address, width, height, channels, (width + 31) & -32)


@inline
def _transpose_tile(target: Vector, target_pitch: Vector, source: Vector, source_pitch: Vector) -> None:
    lines = [load(source + source_pitch * line, np.uint8, 16) for line in range(32)]
    for line, pixels in enumerate(transpose([concatenate(lines[at::16]) for at in range(16)])):
        store(target + target_pitch * line, pixels)


@kernel
def transpose_bytes(target: int, target_pitch: int, source: int, pitch: int, width: int, lines: int) -> None:
    """Rounds `width` up to a multiple of 16, and `lines` to one of 32."""
    for y in range(0, lines, 32):
        for x in range(0, width, 16):
            _transpose_tile(target + x * target_pitch + y, target_pitch, source + y * pitch + x, pitch)


@kernel
def transposed(planes: Planes, area: int) -> Planes:
    source, width, height, channels, pitch = planes
    out = new_planes(area, height, width, channels)
    for c in range(channels):
        transpose_bytes(
            area + c * out.pitch, channels * out.pitch, source + c * pitch, channels * pitch, width, height
        )
    return out


@inline
def _split_channels(target: Vector, pitch: Vector, source: Vector) -> None:
    pixels = load(source, np.uint8, 48)
    for channel in range(3):
        store(target + pitch * channel, pixels[channel::3])


@inline
def _copy_16(target: Vector, source: Vector) -> None:
    store(target, load(source, np.uint8, 16))


@kernel
def read_pixels(job: Record, channels: int, area: int) -> Planes:
    """The needed part of a decoded image. No byte outside that part is read."""
    source = job.source
    planes = new_planes(area, job.x.needed_size, job.y.needed_size, channels)
    packed = channels == source.column == 3 and source.channel == 1
    in_vectors = planes.width & -16 if packed or source.column == 1 else 0
    for y in range(planes.height):
        row = source.address + (job.y.needed_start + y) * source.row + job.x.needed_start * source.column
        line = area + y * channels * planes.pitch
        if source.column == 1:
            for c in range(channels):
                for x in range(0, in_vectors, 16):
                    _copy_16(line + c * planes.pitch + x, row + c * source.channel + x)
        else:
            for x in range(0, in_vectors, 16):
                _split_channels(line + x, planes.pitch, row + 3 * x)
        for x in range(in_vectors, planes.width):
            for c in range(channels):
                set_u8(line + c * planes.pitch + x, u8(row + x * source.column + c * source.channel))
    return planes
