"""Normalises a whole batch of pixels, at the speed of memory."""

import numpy as np
from numba import types

from recordio.images.compiled.memory import address, put, u8
from recordio.images.compiled.output import finish_writes, normalised
from recordio.images.compiled.vectors import Vector, inline, load, store
from recordio.jit import entry

_RUN = 16
PERIOD = 3 * _RUN  # Pixels of one, three or four channels all repeat within it.


@inline
def _stream_run(target: Vector, source: Vector, mean: Vector, std: Vector) -> None:
    levels = load(mean, np.float32, _RUN), load(std, np.float32, _RUN)
    store(target, normalised(load(source, np.uint8, _RUN), *levels), bypass_cache=True)


def _standardise(pixels: np.ndarray, out: np.ndarray, mean: np.ndarray, std: np.ndarray) -> None:
    """The lines take the rows of `mean` and `std` in turn. Each row is two periods long."""
    lines, size = pixels.shape
    for line in range(lines):
        source, target, row = address(pixels) + line * size, address(out) + 4 * line * size, line % len(mean)
        means, stds = address(mean) + 8 * PERIOD * row, address(std) + 8 * PERIOD * row
        # Only whole cache lines can bypass the cache.
        first = min(size, (-target & 63) >> 2)
        end, phase = first + (size - first & -_RUN), first
        for at in range(first, end, _RUN):
            _stream_run(target + 4 * at, source + at, means + 4 * phase, stds + 4 * phase)
            phase += _RUN - PERIOD * (phase >= PERIOD)
        for start, stop in ((0, first), (end, size)):
            for at in range(start, stop):
                put(
                    target + 4 * at,
                    normalised(u8(source + at), mean[row, at % PERIOD], std[row, at % PERIOD]),
                )
    finish_writes(lines)


_FLOATS = types.float32[:, ::1]
standardise = entry(_standardise, types.void(types.Array(types.uint8, 2, "C", readonly=True), *[_FLOATS] * 3))


def self_check() -> bool:
    pixels, out = np.arange(256, dtype=np.uint8)[None], np.empty((1, 256), np.float32)
    mean, std = np.float32(123.675), np.float32(58.395)
    standardise(pixels, out, np.full((1, 2 * PERIOD), mean), np.full((1, 2 * PERIOD), std))
    return np.array_equal(out, (pixels - mean) / std)
