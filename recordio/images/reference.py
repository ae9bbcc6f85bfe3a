"""A `Geometry` applied by Pillow: the definition of every result, and the path for all that is unusual."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from recordio.images import bands
from recordio.images.codec import to_array, to_image


def render(
    image: np.ndarray | Image.Image, plan: Sequence[int], filter: str, fill: tuple, alpha: bool = True
) -> np.ndarray:
    """HWC pixels for one column of `Geometry.table`. They may be read-only, or a view of `image`.

    With `alpha`, the last of two or four bands of bytes weights the others in a resize, as in Pillow.
    """
    crop_left, crop_top, crop_width, crop_height, *size, left, top, width, height, flip_x, flip_y = plan
    crop = crop_left, crop_top, crop_left + crop_width, crop_top + crop_height
    if size == [crop_width, crop_height]:
        pixels = _cut(image, crop)
    elif filter == "nearest":
        pixels = _cut(image, crop)[_nearest(crop_height, size[1])][:, _nearest(crop_width, size[0])]
    elif isinstance(image, np.ndarray) and (image.dtype != np.uint8 or image.shape[2] > (4 if alpha else 1)):
        pixels = _resize_bands(_cut(image, crop), (size[0], size[1]), Image.Resampling[filter.upper()])
    else:
        pixels = _resize(image, crop, (size[0], size[1]), Image.Resampling[filter.upper()])
    if (left, top, width, height) != (0, 0, *size):
        pixels = _window(pixels, left, top, width, height, fill)
    return pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1]


def store(out: np.ndarray, pixels: np.ndarray, mean: np.ndarray | None, std: np.ndarray | None) -> None:
    """Write HWC `pixels` to the CHW array `out`, normalised."""
    out[...] = pixels.transpose(2, 0, 1)
    if mean is not None:
        out -= mean[:, None, None]
    if std is not None:
        out /= std[:, None, None]


def check_pattern() -> np.ndarray:
    """40 x 48 RGB pixels, both rough and nearly flat, on which kernels are compared with Pillow."""
    pixels = (np.arange(3 * 40 * 48) ** 2 % 241 // 3 * 3 + 5).astype(np.uint8).reshape(3, 40, 48)
    pixels[:, :16] //= 64
    return pixels.transpose(1, 2, 0).copy()


def _cut(image: np.ndarray | Image.Image, box: tuple[int, int, int, int]) -> np.ndarray:
    return to_array(image)[box[1] : box[3], box[0] : box[2]]


def _resize(
    image: np.ndarray | Image.Image, box: tuple[int, int, int, int], size: tuple[int, int], filter: int
) -> np.ndarray:
    if isinstance(image, np.ndarray):
        image = to_image(_cut(image, box))
    elif box != (0, 0, *image.size):
        # `crop` warns about areas that are within our limit.
        huge = image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf)
        image = to_image(_cut(image, box)) if huge else image.crop(box)
    return to_array(image.resize(size, filter))


def _resize_bands(values: np.ndarray, size: tuple[int, int], filter: int) -> np.ndarray:
    """One band at a time: as bytes, or else in float32, which is the widest type that Pillow resizes."""
    resized = np.empty((size[1], size[0], values.shape[2]), values.dtype)
    for index in range(values.shape[2]):
        band, base = values[:, :, index], None
        # float32 has too few digits for these values, so their differences from the median are resized.
        if not np.can_cast(band.dtype, np.float32):
            sample = band[::16, ::16]
            base = np.float64(np.median(sample[finite])) if (finite := np.isfinite(sample)).any() else None
        band = band if base is None else band - base
        image = Image.fromarray(
            np.ascontiguousarray(band, np.uint8 if band.dtype == np.uint8 else np.float32)
        )
        band = np.asarray(image.resize(size, filter))
        resized[:, :, index] = bands.rounded(band if base is None else band + base, values.dtype)
    return resized


def _nearest(length: int, resized: int) -> np.ndarray:
    """The positions that Pillow picks, asked of Pillow, since they depend on its rounding."""
    positions = Image.fromarray(np.arange(length, dtype=np.int32)[None])
    return np.asarray(positions.resize((resized, 1), Image.Resampling.NEAREST))[0]


def _window(pixels: np.ndarray, left: int, top: int, width: int, height: int, fill: tuple) -> np.ndarray:
    seen = pixels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if seen.shape[:2] == (height, width):
        return seen
    window = np.full((height, width, pixels.shape[2]), fill, pixels.dtype)
    window[max(-top, 0) :, max(-left, 0) :][: seen.shape[0], : seen.shape[1]] = seen
    return window
