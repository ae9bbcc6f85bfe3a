"""Single images, as HWC arrays in RGB order."""

import random
from pathlib import Path
from typing import Any

import numpy as np

from recordio.images import opencv
from recordio.images.codec import ImageError
from recordio.mx import decoding
from recordio.mx.ndarray import NDArray
from recordio.transforms import Resize


def imdecode(
    buf: Any, flag: int = 1, to_rgb: Any = 1, out: Any = None, *, upright: bool | None = None
) -> NDArray:
    """`flag=0` gives one channel. Unless `upright` says, EXIF rotation is applied where MXNet does."""
    data = buf if type(buf) is bytes else memoryview(buf).tobytes()
    pixels = decoding.imdecode(data, opencv.COLOUR if flag else opencv.GRAY, upright, to_rgb).view(NDArray)
    if out is None:
        return pixels
    out[...] = pixels
    return out


def imread(
    filename: Any, flag: int = 1, to_rgb: Any = 1, out: Any = None, *, upright: bool | None = None
) -> NDArray:
    try:
        return imdecode(Path(filename).read_bytes(), flag, to_rgb, out, upright=upright)
    except ImageError as error:
        raise ImageError(f"{filename}: {error}") from None


def imresize(src: Any, w: int, h: int, interp: int = 1) -> NDArray:
    if interp not in opencv.METHODS or min(w, h) < 1:
        raise ValueError(f"cannot resize to {w} x {h} with interp={interp!r}, one of {opencv.METHODS}")
    pixels = np.asarray(src)
    resized = opencv.resize(
        pixels, int(w), int(h), random.randint(0, 4) if interp == opencv.RANDOM else interp
    )
    return (pixels.copy() if resized is pixels else resized).view(NDArray)


def resize_short(src: Any, size: int, interp: int = 2) -> NDArray:
    """Bring the shorter side to `size`."""
    height, width = Resize(size).output_size(src.shape[:2]) or (0, 0)
    return imresize(src, width, height, interp)
