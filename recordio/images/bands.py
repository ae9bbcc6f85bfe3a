"""Changing the depth of HWC values, or their number of bands."""

import numpy as np

from recordio.images.errors import ImageError

_LUMA = np.array([0.299, 0.587, 0.114])


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Wider integers are taken as 16 bits, and floats as running from 0 to 1."""
    if values.dtype.kind == "f":
        if not 0 <= values.min() <= values.max() <= 1:
            raise ImageError(
                f"its floats run from {values.min():g} to {values.max():g}, and only 0 to 1 can become "
                "bytes; load it with depth=16 to keep them"
            )
        return np.rint(values * np.float32(255)).astype(np.uint8)
    if values.dtype == bool:
        return values * np.uint8(255)
    return (values if values.itemsize == 1 else values.clip(0, 0xFFFF) >> 8).astype(np.uint8, copy=False)


def widened(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Bytes on the scale of a deeper type."""
    pixels = to_bytes(pixels)
    return pixels if dtype == np.uint8 else rounded(pixels * (white(dtype) / 255), dtype)


def at_depth(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Bytes are scaled up and deep values down to bytes. Between deep types, the values stay."""
    if dtype == np.uint8 or values.dtype in (np.uint8, bool):
        return widened(values, dtype)
    return values.astype(dtype, copy=False)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu" and values.dtype != dtype:
        # For 64 bits, the largest value rounds up to a float that the type cannot hold.
        top = np.iinfo(dtype).max
        values = np.rint(values).clip(np.iinfo(dtype).min, top if top < 2**53 else np.nextafter(top, 0))
    return values >= 0.5 if dtype.kind == "b" else values.astype(dtype, copy=False)


def fitted(values: np.ndarray, alpha: bool, channels: int) -> np.ndarray:
    """Gray and RGB become each other, and alpha comes and goes. No other band is dropped or made up."""
    colours = values[:, :, :-1] if alpha else values
    if channels in (values.shape[2], colours.shape[2]):
        return values[:, :, :channels]
    if colours.shape[2] not in (1, 3) or channels not in (1, 3, 4):
        raise ImageError(f"it has {values.shape[2]} bands, where {channels} are wanted")
    if channels == 1:
        return rounded(colours @ _LUMA, values.dtype)[:, :, None]
    wider = np.empty((*values.shape[:2], channels), values.dtype)
    wider[:, :, :3], wider[:, :, 3:] = colours, values[:, :, -1:] if alpha else white(values.dtype)
    return wider


def white(dtype: np.dtype) -> int:
    """The value that stands for 1."""
    return min(np.iinfo(dtype).max, 0xFFFF) if dtype.kind in "iu" else 1
