"""Weighted sums and blends of whole images, in float32."""

import numpy as np
from numba import types
from PIL import Image

from recordio.images import stacked
from recordio.images.compiled.memory import address
from recordio.images.compiled.vectors import Vector, inline, load, store
from recordio.jit import entry
from recordio.transforms.compiled import calling
from recordio.transforms.compiled.emitting import Variable, blend, clipped_bytes, constant, floats, loop

_RUN = 32  # Pixels at a time.


def _place(batches: Vector, number: Vector | int, at: Vector) -> Vector:
    return load(batches + number * 8, np.int64) + at


def _pixels(batches: Vector, number: Vector | int, at: Vector) -> Vector:
    return floats(load(_place(batches, number, at), np.uint8, _RUN))


@inline
def _add_up(batches: Vector, start: Vector, size: Vector, weights: Vector, count: Vector) -> None:
    for at in loop(size, _RUN):
        total = Variable(constant(at, 0, np.float32, _RUN))
        for number in loop(count):
            total.set(
                total.get() + _pixels(batches, number, start + at) * load(weights + number * 4, np.float32)
            )
        store(_place(batches, 0, start + at), clipped_bytes(total.get()))


@inline
def _blend(batches: Vector, start: Vector, size: Vector, factor: Vector) -> None:
    for at in loop(size, _RUN):
        base, other = (_pixels(batches, number, start + at) for number in range(2))
        store(_place(batches, 0, start + at), blend(base, other, factor))


def _run(first: np.ndarray, batches: np.ndarray, weights: np.ndarray, blending: bool) -> None:
    """`batches` has the addresses of arrays that are laid out as `first` is."""
    count, channels, height, width = first.shape
    for row in range(count):
        for channel in range(channels):
            start = row * first.strides[0] + channel * first.strides[1]
            if blending:
                _blend(batches, start, height * width, weights[row, 0])
            else:
                _add_up(
                    batches, start, height * width, address(weights) + row * weights.strides[0], len(batches)
                )


_kernel = entry(_run, (types.uint8[:, :, :, :], types.int64[::1], types.float32[:, ::1], types.boolean))


def run(batches: list[np.ndarray], weights: np.ndarray, blending: bool) -> None:
    """Change the first batch in place. Each image has a weight for each batch, or a blend's one factor."""
    calling.check_images(batches[0], len(weights))
    if (
        len({(each.shape, each.strides) for each in batches}) > 1
        or weights.shape[1] != len(batches) - blending
    ):
        raise ValueError(f"{len(batches)} batches do not fit each other, or weights of shape {weights.shape}")
    addresses = np.array([each.ctypes.data for each in batches], np.int64)
    _kernel(batches[0], addresses, np.ascontiguousarray(weights), blending)


def self_check() -> bool:
    first, second = (stacked.empty_planes(1, 1, 256, 256) for _ in range(2))
    second[:], weight = np.arange(256), np.float32(0.7)
    first[:] = second[0, 0].T
    base, other = (Image.fromarray(each[0, 0]) for each in (first, second))
    blended = np.asarray(Image.blend(base, other, float(weight)))
    run([first, second], np.full((1, 1), weight), blending=True)
    run([first, second], np.array([[weight, 1 - weight]]), blending=False)
    return np.array_equal(first, (blended * weight + second * (1 - weight)).astype(np.uint8))
