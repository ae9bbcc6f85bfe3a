"""The operations that move nothing, with Pillow's arithmetic.

`plane` is the address of a channel's `size` bytes, which a margin follows. The next is `step` further on.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from PIL import Image, ImageOps

from recordio.images.compiled.memory import address, i64, set_i64
from recordio.images.compiled.vectors import Vector, inline, load, store, where
from recordio.jit import entry, kernel
from recordio.transforms.compiled import calling, hues
from recordio.transforms.compiled.emitting import (
    Variable,
    blend,
    clipped_bytes,
    constant,
    copy,
    floats,
    floor,
    loop,
    maximum,
    minimum,
    multiply_add,
)
from recordio.transforms.operations import CHANNEL_ORDERS, Kind

_RUN = 32  # Pixels at a time, where the work is done in floats.
_HISTOGRAMS = 8  # Neighbours are often equal, and would wait on one counter.
_ORDERS = np.array(CHANNEL_ORDERS)
# Since version 13.1 Pillow stretches the contrast in integers. Floats agree with those if they are nudged up.
_NUDGE = 1e-6 * (ImageOps.autocontrast(Image.frombytes("L", (2, 1), bytes([0, 25]))).tobytes()[1] == 255)


def _change(plane: Vector, size: Vector, lanes: int, change: Callable[[Vector], Vector]) -> None:
    for at in loop(size, lanes):
        store(plane + at, change(load(plane + at, np.uint8, lanes)))


def _change_colours(
    plane: Vector, step: Vector, size: Vector, lanes: int, change: Callable[..., list[Vector]]
) -> None:
    for at in loop(size, lanes):
        places = [plane + step * channel + at for channel in range(3)]
        for place, pixels in zip(places, change(*(load(p, np.uint8, lanes) for p in places)), strict=True):
            store(place, pixels)


def _gray(*colours: Vector) -> Vector:
    """Before it is rounded down. Each sum has at most 24 bits, so floats are exact."""
    total = colours[0].like(0.5)
    for colour, weight in zip(colours, (19595, 38470, 7471), strict=True):
        total = multiply_add(colour, weight / 65536, total)
    return total


def _fold(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    while vector.lanes > 1:
        vector = combine(vector[: vector.lanes // 2], vector[vector.lanes // 2 :])
    return vector.astype(np.int64)


@inline
def _towards(plane: Vector, size: Vector, base: Vector, factor: Vector) -> None:
    _change(plane, size, _RUN, lambda pixels: blend(floats(pixels).like(base), floats(pixels), factor))


@inline
def _total_gray(plane: Vector, step: Vector, size: Vector) -> Vector:
    places = [plane + step * channel for channel in range(3)]
    totals = Variable(constant(size, 0, np.int32, _RUN))
    for place in places:
        store(place + size, constant(size, 0, np.uint8, _RUN))
    for at in loop(size, _RUN):
        grays = _gray(*(floats(load(place + at, np.uint8, _RUN)) for place in places))
        totals.set(totals.get() + grays.astype(np.int32))
    return _fold(totals.get().astype(np.int64), operator.add)


@inline
def _saturate(plane: Vector, step: Vector, size: Vector, factor: Vector) -> None:
    def saturated(*pixels: Vector) -> list[Vector]:
        colours = list(map(floats, pixels))
        gray = floor(_gray(*colours))
        return [blend(gray, colour, factor) for colour in colours]

    _change_colours(plane, step, size, _RUN, saturated)


@inline
def _turn_hues(plane: Vector, step: Vector, size: Vector, steps: Vector) -> None:
    _change_colours(plane, step, size, 64, partial(hues.turned, steps=steps))


@inline
def _permute(plane: Vector, step: Vector, size: Vector, red: Vector, green: Vector, blue: Vector) -> None:
    for at in loop(size, 64):
        colours = [load(plane + step * channel + at, np.uint8, 64) for channel in (red, green, blue)]
        for channel, pixels in enumerate(colours):
            store(plane + step * channel + at, pixels)


@inline
def _posterize(plane: Vector, size: Vector, kept: Vector) -> None:
    _change(plane, size, 64, lambda pixels: pixels & kept)


@inline
def _solarize(plane: Vector, size: Vector, threshold: Vector) -> None:
    _change(plane, size, 64, lambda pixels: where(pixels < threshold, pixels, pixels.like(255) - pixels))


@inline
def _lift_darks(plane: Vector, size: Vector, more: Vector) -> None:
    _change(plane, size, 64, lambda pixels: where(pixels < 128, pixels + more, pixels))


@inline
def _extremes(plane: Vector, size: Vector) -> Vector:
    """The least value, plus 256 times the greatest."""
    first = constant(size, load(plane, np.uint8), np.uint8, 64)
    store(plane + size, first)
    low, high = Variable(first), Variable(first)
    for at in loop(size, 64):
        low.set(minimum(low.get(), load(plane + at, np.uint8, 64)))
        high.set(maximum(high.get(), load(plane + at, np.uint8, 64)))
    return _fold(low.get(), minimum) + _fold(high.get(), maximum) * 256


@inline
def _stretch(plane: Vector, size: Vector, scale: Vector, offset: Vector) -> None:
    _change(plane, size, _RUN, lambda pixels: clipped_bytes(floats(pixels, np.float64) * scale + offset))


@inline
def _count(plane: Vector, size: Vector, counts: Vector) -> None:
    """An int64 histogram, with room after it for working."""
    parts = counts + 256 * 8

    def add(at: Vector, histogram: int) -> None:
        counter = parts + histogram * 1024 + load(plane + at, np.uint8).astype(np.int64) * 4
        store(counter, load(counter, np.int32) + 1)

    for at in loop(size.like(_HISTOGRAMS * 1024), 64):
        store(parts + at, constant(size, 0, np.int32, 16))
    for at in loop(size & -_HISTOGRAMS, _HISTOGRAMS):
        for histogram in range(_HISTOGRAMS):
            add(at + histogram, histogram)
    for at in loop(size & _HISTOGRAMS - 1):
        add(size - 1 - at, 0)
    for at in loop(size.like(1024), 64):
        each = [load(parts + histogram * 1024 + at, np.int32, 16) for histogram in range(_HISTOGRAMS)]
        store(counts + at * 2, reduce(operator.add, each).astype(np.int64))


@inline
def _look_up(plane: Vector, size: Vector, table: Vector) -> None:
    """In a table of int64 values under 256."""
    for at in loop(size, 8):
        values = [
            load(table + load(plane + at + n, np.uint8).astype(np.int64) * 8, np.int64) for n in range(8)
        ]
        store(plane + at, reduce(operator.or_, (value << 8 * n for n, value in enumerate(values))))


@inline
def _sharpen(plane: Vector, height: Vector, width: Vector, factor: Vector, before: Vector) -> None:
    """As one long row, after which the border is put back."""
    size = height * width
    copy(before, plane, size)
    last_row = size - width
    for at in loop(last_row - width, _RUN):
        places = [before + at + width * row + column for row in range(3) for column in (-1, 0, 1)]
        around = [load(place, np.uint8, _RUN).astype(np.uint16) for place in places]
        total = reduce(operator.add, around) + around[4] * 4 + 6
        smooth = (total.astype(np.uint32) * 20165 >> 16).astype(np.uint16) >> 2  # Divided by 13.
        store(plane + width + at, blend(floats(smooth), floats(around[4]), factor))
    copy(plane + last_row, before + last_row, width)
    for row in loop(height):
        for at in row * width, row * width + width - 1:
            store(plane + at, load(before + at, np.uint8))


def _run(images: np.ndarray, table: np.ndarray, fill: int, scratch: int) -> None:
    count, channels, height, width = images.shape
    size, step = height * width, images.strides[1] if channels == 3 else 0
    for row in range(count):
        first = address(images) + row * images.strides[0]
        for turn in range(table.shape[1]):
            kind, amount = int(table[row, turn, 0]), table[row, turn, 1]
            # A larger factor gives the same bytes, and could overflow.
            factor, whole, base = np.float32(min(amount, 256.0)), math.ceil(min(amount, 256.0)), 0
            if kind == Kind.SATURATION and step:
                _saturate(first, step, size, factor)
            elif kind == Kind.HUE and step:
                _turn_hues(first, step, size, int(amount))
            elif kind == Kind.PERMUTE and step:
                order = int(amount)
                _permute(first, step, size, _ORDERS[order, 0], _ORDERS[order, 1], _ORDERS[order, 2])
            elif kind == Kind.CONTRAST:
                base = int(_total_gray(first, step, size) / size + 0.5)
            for channel in range(channels):
                plane = first + channel * step
                if kind == Kind.BRIGHTNESS or kind == Kind.CONTRAST:
                    _towards(plane, size, base, factor)
                elif kind == Kind.POSTERIZE:
                    _posterize(plane, size, 0xFF00 >> int(amount))
                elif kind == Kind.SOLARIZE and whole < 256:
                    _solarize(plane, size, whole)
                elif kind == Kind.SOLARIZE_ADD:
                    _lift_darks(plane, size, int(amount))
                elif kind == Kind.SHARPNESS:
                    _sharpen(plane, height, width, factor, scratch + 64)
                elif kind == Kind.AUTOCONTRAST:
                    extremes = _extremes(plane, size)
                    low, high = extremes & 255, extremes >> 8
                    if low < high:
                        _stretch(plane, size, 255 / (high - low), _NUDGE - low * (255 / (high - low)))
                elif kind == Kind.EQUALIZE:
                    _equalize(plane, size, scratch)


@kernel
def _equalize(plane: int, size: int, counts: int) -> None:
    _count(plane, size, counts)
    last = 255
    while not i64(counts + 8 * last):
        last -= 1
    step = (size - i64(counts + 8 * last)) // 255
    if step:
        passed = step // 2
        for value in range(256):
            count = i64(counts + 8 * value)
            set_i64(counts + 8 * value, min(255, passed // step))
            passed += count
        _look_up(plane, size, counts)


_kernel = entry(_run, calling.SIGNATURE)


def run(images: np.ndarray, table: np.ndarray, colour: tuple[int, ...]) -> None:
    calling.call(_kernel, images, table, colour, max(images.strides[1] + 256, 2048 + _HISTOGRAMS * 1024))


def self_check() -> bool:
    kinds = list(Kind)[Kind.BRIGHTNESS : Kind.BLUR]
    if not calling.agrees_with_pillow(run, [(kind, amount) for kind in kinds for amount in (0.7, 1.1, 5)]):
        return False
    # In each of these ranges, floats and integers stretch some level differently.
    ramps = np.dstack([np.arange(32).clip(*bounds) for bounds in ((0, 25), (1, 19), (3, 28))]).astype(
        np.uint8
    )
    return calling.agrees_with_pillow(run, [(Kind.AUTOCONTRAST, 0)], ramps)
