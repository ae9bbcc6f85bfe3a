"""What the modules of kernels share: the form of their arguments, and their check against Pillow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types

from recordio.buffers import BufferPool
from recordio.images import codec, reference, stacked
from recordio.transforms import operations
from recordio.transforms.operations import Operation

# NCHW images, their plans, the fill as the bytes of a word, and the address of aligned scratch memory.
SIGNATURE = types.uint8[:, :, :, :], types.float64[:, :, ::1], types.int64, types.int64

Run = Callable[[np.ndarray, np.ndarray, tuple[int, ...]], None]


def check_images(images: np.ndarray, count: int) -> None:
    """They must come from `stacked.empty_planes`, as whole vectors are read and written."""
    if not stacked.has_margins(images) or images.shape[1] not in (1, 3) or len(images) != count:
        raise ValueError(f"the kernels cannot take an array of shape {images.shape} for {count} images")


def call(kernel: Any, images: np.ndarray, table: np.ndarray, colour: tuple[int, ...], nbytes: int) -> None:
    """Change `images` in place. The kernel gets `nbytes` of scratch memory."""
    check_images(images, len(table))
    scratch = BufferPool().empty((nbytes + 64,))
    scratch.fill(0)  # Spare lanes would otherwise meet denormal floats, which some processors take slowly.
    fill = int.from_bytes(bytes(colour * (3 // len(colour))), "little")
    kernel(images, np.ascontiguousarray(table), fill, scratch.ctypes.data + 63 & -64)


def agrees_with_pillow(run: Run, checked: Sequence[Operation], pixels: np.ndarray | None = None) -> bool:
    """False beside a Pillow that rounds otherwise, as one built with fused multiply-adds may."""
    pixels = reference.check_pattern() if pixels is None else pixels
    plans = [[operation] for operation in checked]
    images = stacked.empty_planes(len(plans), 3, *pixels.shape[:2])
    images[:] = pixels.transpose(2, 0, 1)
    run(images, operations.as_table(plans), (9, 99, 199))
    expected = [
        np.asarray(operations.with_pillow(codec.to_image(pixels), plan, (9, 99, 199))) for plan in plans
    ]
    return np.array_equal(images.transpose(0, 2, 3, 1), expected)
