"""OpenCV, for MXNet's pixels and for the depths that Pillow cuts short."""

from functools import cache
from typing import Any

import numpy as np

from recordio import native
from recordio.images.errors import ImageError, as_image_error

AS_STORED, GRAY, COLOUR = -1, 0, 1  # The flags of `cv2.imdecode`.
NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)
AUTOMATIC, RANDOM = 9, 10  # MXNet's additions. A caller makes the random choice itself.
METHODS = (NEAREST, LINEAR, CUBIC, AREA, LANCZOS, AUTOMATIC, RANDOM)


@cache
def cv2() -> Any:
    module = native.imported("cv2")
    # Our threads take an image each, so OpenCV's own would only compete with them.
    module.setNumThreads(1)
    return module


def decode(data: bytes, flag: int) -> np.ndarray:
    """HWC pixels in BGR order, not turned by EXIF. For a file whose header has passed `headers.parse`."""
    flags = flag if flag == AS_STORED else flag | cv2().IMREAD_IGNORE_ORIENTATION
    with as_image_error("cannot decode the image"):
        pixels = cv2().imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ImageError("cannot decode the image: it is damaged or cut off")
    return np.atleast_3d(pixels)


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] < 3:
        return pixels
    if pixels.dtype != np.uint8:
        return pixels[:, :, [2, 1, 0, 3][: pixels.shape[2]]]
    return cv2().cvtColor(pixels, cv2().COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2().COLOR_RGBA2BGRA)


def resize(pixels: np.ndarray, width: int, height: int, method: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    resized = cv2().resize(pixels, (width, height), interpolation=filter_for(method, pixels, width, height))
    return resized.reshape(height, width, *pixels.shape[2:])


def filter_for(method: int, pixels: np.ndarray, width: int, height: int) -> int:
    if method != AUTOMATIC:
        return method
    if width > pixels.shape[1] and height > pixels.shape[0]:
        return CUBIC
    return AREA if width < pixels.shape[1] and height < pixels.shape[0] else LINEAR
