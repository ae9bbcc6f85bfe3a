"""Pillow's Gaussian blur: three boxes across and three down, each with a part of a pixel at its ends."""

import math

import numpy as np
from numpy import float32

from recordio.images.compiled.memory import address
from recordio.images.compiled.vectors import Vector, inline, load, store
from recordio.jit import entry, kernel
from recordio.transforms.compiled import calling
from recordio.transforms.compiled.emitting import Variable, constant, copy, loop
from recordio.transforms.operations import Kind

_RUN = 32  # Pixels at a time. A box reaches no further than this, for a sigma up to 30.
_PASSES = 3


@inline
def _copy_rows(
    target: Vector, target_pitch: Vector, source: Vector, pitch: Vector, height: Vector, width: Vector
) -> None:
    for y in loop(height):
        copy(target + y * target_pitch, source + y * pitch, width)


@inline
def _repeat_sides(rows: Vector, pitch: Vector, height: Vector, width: Vector) -> None:
    for y in loop(height):
        row = rows + y * pitch
        for edge, beyond in (row, row - _RUN), (row + width - 1, row + width):
            store(beyond, constant(y, load(edge, np.uint8), np.uint8, _RUN))


@inline
def _box(
    out: Vector,
    rows: Vector,
    pitch: Vector,
    height: Vector,
    width: Vector,
    step: Vector,
    radius: Vector,
    weight: Vector,
) -> None:
    """Over pixels `step` bytes apart. Each of the whole ones has `weight`, of 2**24."""
    end_weight = (weight.like(1 << 24) - (radius * 2 + 1) * weight) >> 1

    def pair(centre: Vector, distance: Vector) -> Vector:
        before, after = (load(centre + step * distance * way, np.uint8, _RUN) for way in (-1, 1))
        return before.astype(np.uint16) + after

    for y in loop(height):
        for x in loop(width, _RUN):
            centre = rows + y * pitch + x
            total = Variable(load(centre, np.uint8, _RUN).astype(np.uint16))
            for at in loop(radius):
                total.set(total.get() + pair(centre, at + 1))
            fixed = (
                total.get().astype(np.uint32) * weight
                + pair(centre, radius + 1).astype(np.uint32) * end_weight
            )
            store(out + y * pitch + x, (fixed + (1 << 23) >> 24).astype(np.uint8))


@kernel
def _radius(sigma: float32) -> float32:
    """Of a box with a third of the variance (Gwosdek et al., 2011), rounded at each step as in Pillow."""
    one, variance = float32(1), sigma * sigma / float32(_PASSES)
    whole = float32(math.floor((float32(math.sqrt(12.0 * variance + 1.0)) - 1.0) / 2.0))
    excess = (whole + whole + one) * (whole * (whole + one) - float32(3) * variance)
    return whole + excess / (float32(6) * (variance - (whole + one) * (whole + one)))


def _run(images: np.ndarray, table: np.ndarray, fill: int, scratch: int) -> None:
    count, channels, height, width = images.shape
    pitch = (width + 63 & -64) + 2 * _RUN
    for row in range(count):
        for turn in range(table.shape[1]):
            if int(table[row, turn, 0]) != Kind.BOX_BLUR:
                continue
            reach = _radius(float32(table[row, turn, 1]))
            radius, weight = int(reach), int(float32(1 << 24) / (reach + reach + float32(1)))
            for channel in range(channels):
                plane = address(images) + row * images.strides[0] + channel * images.strides[1]
                rows = scratch + _RUN * pitch
                out = rows + (height + 2 * _RUN) * pitch
                _copy_rows(rows, pitch, plane, width, height, width)
                for number in range(2 * _PASSES):
                    if number < _PASSES:
                        _repeat_sides(rows, pitch, height, width)
                    else:
                        _copy_rows(rows - pitch, -pitch, rows, 0, radius + 1, width)
                        _copy_rows(
                            rows + height * pitch, pitch, rows + (height - 1) * pitch, 0, radius + 1, width
                        )
                    _box(out, rows, pitch, height, width, 1 if number < _PASSES else pitch, radius, weight)
                    rows, out = out, rows
                _copy_rows(plane, width, rows, pitch, height, width)


_kernel = entry(_run, calling.SIGNATURE)


def run(images: np.ndarray, table: np.ndarray, colour: tuple[int, ...]) -> None:
    height, width = images.shape[2:]
    calling.call(_kernel, images, table, colour, 2 * (height + 2 * _RUN) * (width + 64 + 2 * _RUN))


def self_check() -> bool:
    return calling.agrees_with_pillow(run, [(Kind.BOX_BLUR, sigma) for sigma in (0.1, 0.7, 1.9, 7.3)])
