"""Affine and perspective warps, with Pillow's arithmetic.

The image is first packed into a word for each pixel. Each row is then made in two passes: one aims each
pixel at the first of the words that it is made from, and the other fetches and interpolates them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordio.images.compiled.memory import address, f64
from recordio.images.compiled.vectors import Vector, concatenate, inline, load, store, where
from recordio.jit import entry, kernel
from recordio.transforms import operations
from recordio.transforms.compiled import calling
from recordio.transforms.compiled.emitting import (
    Variable,
    branches,
    clipped_bytes,
    compare,
    constant,
    floats,
    floor,
    loop,
)
from recordio.transforms.operations import Kind

_RUN = 16  # Pixels at a time.
_BORDER = 2  # How far outside the image a filter reaches.
_LANES = np.arange(_RUN)


@inline
def _pack(words: Vector, plane: Vector, step: Vector, height: Vector, width: Vector, fill: Vector) -> None:
    """The edges are repeated around the image, and below that is a word of the fill."""
    pitch = (width + 2 * _BORDER) * 4
    for y in loop(height + 2 * _BORDER):
        row, line = plane + (y - _BORDER).clip(0, height - 1) * width, words + y * pitch + 4 * _BORDER

        def packed(x: Vector, lanes: int, row: Vector = row) -> Vector:
            red, green, blue = (load(row + step * c + x, np.uint8, lanes).astype(np.int32) for c in range(3))
            return red | green << 8 | blue << 16

        for x in loop(width, _RUN):
            store(line + x * 4, packed(x, _RUN))
        for x, border in (width.like(0), line - 4 * _BORDER), (width - 1, line + width * 4):
            store(border, constant(x, packed(x, 1), np.int32, _BORDER))
    store(words + (height + 2 * _BORDER) * pitch, fill.astype(np.int32))


def _inside(x: Vector, y: Vector, height: Vector, width: Vector) -> Vector:
    return compare(x, ">=", 0) & compare(x, "<", width) & compare(y, ">=", 0) & compare(y, "<", height)


def _aimed(inside: Vector, column: Vector, row: Vector, height: Vector, width: Vector) -> Vector:
    """The index of a pixel's word, or else of the fill."""
    pitch = width + 2 * _BORDER
    return where(inside, (row + _BORDER) * pitch + column + _BORDER, (height + 2 * _BORDER) * pitch)


@inline
def _aim_fixed(
    firsts: Vector, x: Vector, y: Vector, step_x: Vector, step_y: Vector, height: Vector, width: Vector
) -> None:
    """From 16-bit fixed-point coordinates."""
    for at in loop(width, _RUN):
        steps = constant(at, _LANES, np.int32, _RUN) + at
        column, row = steps * step_x + x >> 16, steps * step_y + y >> 16
        inside = (column.astype(np.uint32) < width) & (row.astype(np.uint32) < height)
        store(firsts + at * 4, _aimed(inside, column, row, height, width))


@inline
def _aim_stepping(
    firsts: Vector, x: Vector, y: Vector, step_x: Vector, step_y: Vector, height: Vector, width: Vector
) -> None:
    """By adding floats one pixel after another, whose rounding builds up."""
    across, down = Variable(x), Variable(y)
    for at in loop(width + _RUN - 1 & -_RUN):
        x, y = across.get(), down.get()
        inside = _inside(x, y, height, width)
        column, row = (where(inside, value, 0.0).astype(np.int64) for value in (x, y))
        store(firsts + at * 4, _aimed(inside, column, row, height, width).astype(np.int32))
        across.set(x + step_x)
        down.set(y + step_y)


@inline
def _aim(
    firsts: Vector, parts: Vector, matrix: Vector, y: Vector, taps: Vector, height: Vector, width: Vector
) -> None:
    """`parts` gets how far each point lies past a pixel's centre: a run's across, and then its down.

    They are 0 for a point outside the image, so that every filter gives it the fill alone.
    """
    a, b, c, d, e, f, g, h = (load(matrix + 8 * at, np.float64) for at in range(8))
    down, half = floats(y, np.float64) + 0.5, where(taps > 1, a.like(0.5), 0.0)
    for affine in branches((load(matrix + 48, np.int64) | load(matrix + 56, np.int64)).equals(0)):
        for at in loop(width, _RUN):
            across = constant(at, _LANES + 0.5, np.float64, _RUN) + at
            point = [across * a + b * down + c, across * d + e * down + f]
            if not affine:
                point = [value / (across * g + h * down + 1) for value in point]
            inside = _inside(point[0], point[1], height, width)
            corner = []
            for axis, value in enumerate(where(inside, value - half, 0.0) for value in point):
                store(parts + at * 16 + axis * 8 * _RUN, value - floor(value))
                corner.append(floor(value).astype(np.int32))
            store(firsts + at * 4, _aimed(inside, corner[0], corner[1], height, width))


def _interpolated(values: Sequence[Vector], part: Vector) -> Vector:
    """Between the middle two of 2 or 4 values."""
    if len(values) == 1:
        return values[0]
    if len(values) == 2:
        terms = [values[0], values[1] - values[0]]
    else:
        first, second, third, fourth = values
        terms = [
            second,
            third - first,
            (first - second) * 2 + third - fourth,
            second - first - third + fourth,
        ]
    total = floats(terms.pop(), np.float64)
    for term in reversed(terms):
        total = total * part + floats(term, np.float64)
    return total


def _fetched(corner: Vector, pitch: Vector, firsts: Vector, across: int, down: int) -> list[list[Vector]]:
    """The words around each pixel of a run, as [down][across]."""
    indices, wide = load(firsts, np.int32, _RUN), max(across, 2)
    taps = [[Variable(indices) for _ in range(across)] for _ in range(down)]
    for scattered in branches(((indices - _LANES - indices[0]).astype(np.uint32) > 0).any()):
        places = [corner + load(firsts + lane * 4, np.int32) * 4 for lane in range(_RUN if scattered else 1)]
        for y, line in enumerate(taps):
            if scattered:
                words = concatenate([load(place + pitch * y, np.int32, wide) for place in places])
            for x, tap in enumerate(line):
                tap.set(words[x::wide] if scattered else load(places[0] + pitch * y + 4 * x, np.int32, _RUN))
    return [[tap.get() for tap in line] for line in taps]


def _sampler(across: int, down: int) -> Any:
    """Makes a row from so many taps each way."""

    def sample(
        row: Vector, step: Vector, height: Vector, width: Vector, words: Vector, firsts: Vector, parts: Vector
    ) -> None:
        pitch = (width + 2 * _BORDER) * 4
        corner, fill = words - 4 * int(across == 4) - pitch * int(down == 4), (height + 2 * _BORDER) * pitch
        for at in loop(width, _RUN):
            for shown in branches((load(firsts + at * 4, np.int32, _RUN) < fill >> 2).any()):
                if shown:
                    taps = _fetched(corner, pitch, firsts + at * 4, across, down)
                    x, y = (load(parts + at * 16 + axis * 8 * _RUN, np.float64, _RUN) for axis in range(2))
                for channel in range(3):
                    if shown:
                        lines = [[tap >> 8 * channel & 255 for tap in line] for line in taps]
                        pixels = clipped_bytes(_interpolated([_interpolated(line, x) for line in lines], y))
                    else:
                        pixels = constant(at, load(words + fill + channel, np.uint8), np.uint8, _RUN)
                    store(row + step * channel + at, pixels)

    return inline(sample)


_nearest, _linear, _cubic = _sampler(1, 1), _sampler(2, 2), _sampler(4, 4)
_linear_across, _cubic_across = _sampler(2, 1), _sampler(4, 1)
_linear_down, _cubic_down = _sampler(1, 2), _sampler(1, 4)


@kernel
def _fixed(value: float) -> int:
    return math.floor(value * 65536 + 0.5)


@kernel
def _fits_fixed(a: float, b: float, c: float, height: int, width: int) -> bool:
    left, right = max(abs(c), abs(height * b + c)), max(abs(width * a + c), abs(width * a + height * b + c))
    return max(left, right) < 32768


@kernel
def _warp(plane: int, step: int, height: int, width: int, operation: int, fill: int, scratch: int) -> None:
    room = width + 63 & -64
    parts, firsts, words = scratch, scratch + 16 * room, scratch + 20 * room
    _pack(words, plane, step, height, width, fill)
    taps, matrix, affine = 1 << int(f64(operation + 8)), operation + 16, int(f64(operation)) == Kind.WARP
    a, b, c = f64(matrix), f64(matrix + 8), f64(matrix + 16)
    d, e, f = f64(matrix + 24), f64(matrix + 32), f64(matrix + 40)
    # Where pixels stay in their rows or columns, one way needs no interpolation.
    only_across, only_down = affine and d == f == 0 and e == 1, affine and b == c == 0 and a == 1
    # For the nearest filter Pillow steps in floats if it only scales, or if fixed point would overflow.
    shifts = a == e == 1 and c == math.floor(c) and f == math.floor(f)
    fixed = (b != 0 or d != 0 or shifts) and _fits_fixed(a, b, c, height, width)
    fixed = fixed and _fits_fixed(d, e, f, height, width)
    start_x, start_y = _fixed(c + a * 0.5 + b * 0.5), _fixed(f + d * 0.5 + e * 0.5)
    left, top = c + b * 0.5 + a * 0.5, f + e * 0.5 + d * 0.5
    for y in range(height):
        if taps > 1 or not affine:
            _aim(firsts, parts, matrix, y, taps, height, width)
        elif fixed:
            from_x, from_y = start_x + y * _fixed(b), start_y + y * _fixed(e)
            _aim_fixed(firsts, from_x, from_y, _fixed(a), _fixed(d), height, width)
        else:
            _aim_stepping(firsts, left, top, a, d, height, width)
            left, top = left + b, top + e
        row = plane + y * width
        if taps == 1:
            _nearest(row, step, height, width, words, firsts, parts)
        elif taps == 2 and only_across:
            _linear_across(row, step, height, width, words, firsts, parts)
        elif taps == 2 and only_down:
            _linear_down(row, step, height, width, words, firsts, parts)
        elif taps == 2:
            _linear(row, step, height, width, words, firsts, parts)
        elif only_across:
            _cubic_across(row, step, height, width, words, firsts, parts)
        elif only_down:
            _cubic_down(row, step, height, width, words, firsts, parts)
        else:
            _cubic(row, step, height, width, words, firsts, parts)


def _run(images: np.ndarray, table: np.ndarray, fill: int, scratch: int) -> None:
    count, channels, height, width = images.shape
    step = images.strides[1] if channels == 3 else 0
    for row in range(count):
        for turn in range(table.shape[1]):
            if int(table[row, turn, 0]) == Kind.WARP or int(table[row, turn, 0]) == Kind.PERSPECTIVE:
                operation = address(table) + row * table.strides[0] + turn * table.strides[1]
                _warp(
                    address(images) + row * images.strides[0], step, height, width, operation, fill, scratch
                )


_kernel = entry(_run, calling.SIGNATURE)


def run(images: np.ndarray, table: np.ndarray, colour: tuple[int, ...]) -> None:
    height, width = images.shape[2:]
    # A filter reads two rows below the fill, and packing writes a run too far.
    words = (height + 2 * _BORDER + 3) * (width + 2 * _BORDER) + 2 * _RUN
    calling.call(_kernel, images, table, colour, 20 * (width + 64) + 4 * words)


def self_check() -> bool:
    checked = []
    for filter in operations.WARPING_FILTERS:
        checked += [operations.shear(0.1, vertical, filter) for vertical in (False, True)]
        checked += [
            operations.rotation(30, (24, 20), filter),
            operations.affine((0.7, 0, 1, 0, 1.1, 0), filter),
        ]
        checked += [operations.perspective((1.1, 0.1, -3, 0, 0.9, 2, 0.01, -0.003), filter)]
    return calling.agrees_with_pillow(run, checked)
