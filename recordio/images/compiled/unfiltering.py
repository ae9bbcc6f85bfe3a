"""Undoing PNG's filters."""

import zlib

import numpy as np
from numba import types
from PIL import Image

from recordio.images.compiled.memory import address, set_u8, u8
from recordio.jit import entry, inlined_kernel, kernel

_NONE, _LEFT, _UP, _AVERAGE, _PAETH = range(5)


def _unfilter(data: np.ndarray, shapes: np.ndarray, sound: np.ndarray) -> None:
    """In place. `data` must hold exactly the lines of images of these widths, heights and channels."""
    line = address(data)
    for image in range(len(shapes)):
        step = shapes[image, 2]
        size, sound[image] = shapes[image, 0] * step, True
        for y in range(shapes[image, 1]):
            if u8(line) > _PAETH:
                sound[image] = False
            elif u8(line) != _NONE:
                _undo(u8(line), line + 1, size, step, y > 0)
            line += 1 + size


@kernel
def _undo(filter: int, line: int, size: int, step: int, has_above: bool) -> None:
    above = line - size - 1
    for x in range(size):
        left = u8(line + x - step) if x >= step else 0
        up = u8(above + x) if has_above else 0
        if filter == _PAETH:
            guess = _paeth(left, up, u8(above + x - step) if has_above and x >= step else 0)
        else:
            guess = left if filter == _LEFT else up if filter == _UP else left + up >> 1
        set_u8(line + x, u8(line + x) + guess)


@inlined_kernel
def _paeth(left: int, up: int, corner: int) -> int:
    """The nearest of the three to `left + up - corner`, and the earlier of equals, without a branch."""
    sideways, down = left - corner, up - corner
    return min(
        abs(down) << 10 | left, abs(sideways) << 10 | 256 | up, abs(sideways + down) << 10 | 512 | corner
    )


unfilter = entry(_unfilter, (types.uint8[::1], types.int64[:, ::1], types.boolean[::1]))


def self_check() -> bool:
    width, height = 9, 10
    lines = (np.arange(height * (1 + 3 * width)) ** 2 % 251).astype(np.uint8).reshape(height, -1)
    lines[:, 0] = np.arange(height) % 5
    wanted = Image.frombytes("RGB", (width, height), zlib.compress(lines.tobytes()), "zip", "RGB")
    unfilter(lines.reshape(-1), np.array([[width, height, 3]]), np.empty(1, bool))
    return lines[:, 1:].tobytes() == wanted.tobytes()
