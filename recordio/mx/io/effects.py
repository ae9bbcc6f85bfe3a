"""The record iterators' warps and changes of colour, with OpenCV's arithmetic."""

from typing import Any

import numpy as np

from recordio.images.opencv import AREA, LINEAR, NEAREST, cv2, filter_for

_FIXED_POINT, _SUBPIXELS = 1024, 32


def warp(pixels: np.ndarray, matrix: np.ndarray, width: int, height: int, method: int, fill: int) -> Any:
    """`warpAffine` as it was up to OpenCV 4.11, which placed each pixel to the nearest 32nd."""
    method = filter_for(method, pixels, width, height)
    steps = 1 if method == NEAREST else _SUBPIXELS
    unit = _FIXED_POINT // steps
    maps = []
    for across, down, shift in cv2().invertAffineTransform(matrix.astype(np.float64)) * _FIXED_POINT:
        columns = np.rint(across * np.arange(width)).astype(np.int32)
        rows = np.rint(down * np.arange(height) + shift).astype(np.int32) + unit // 2
        maps.append(np.multiply((rows[:, None] + columns) // unit, 1 / steps, dtype=np.float32))
    warped = cv2().remap(pixels, *maps, LINEAR if method == AREA else method, borderValue=(fill,) * 4)
    return np.atleast_3d(warped)


def shift_hls(pixels: np.ndarray, hue: int, lightness: int, saturation: int) -> np.ndarray:
    """Add to OpenCV's 8-bit HLS channels. As in MXNet the hue stops at its ends, and does not wrap."""
    if pixels.shape[2] == 1:
        return add(pixels, [lightness])
    hls = add(cv2().cvtColor(pixels, cv2().COLOR_RGB2HLS), [hue, lightness, saturation])
    shifted = cv2().cvtColor(cv2().min(hls, (180, 255, 255, 0)), cv2().COLOR_HLS2RGB)
    return shifted if pixels.shape[2] == 3 else np.dstack([shifted, pixels[:, :, 3]])


def add(pixels: np.ndarray, amounts: list[int]) -> np.ndarray:
    """One amount for each colour, clipped to 8 bits."""
    return cv2().add(pixels, (*amounts, 0, 0, 0)[:4]).reshape(pixels.shape)


def multiply(pixels: np.ndarray, factor: float) -> np.ndarray:
    return cv2().convertScaleAbs(pixels, alpha=max(0, factor)).reshape(pixels.shape)
