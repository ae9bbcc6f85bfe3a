"""The forms that one image may have between steps: Pillow's, or an array."""

from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.arrays import spell
from recordio.fields.images import looks_like_pixels


def is_picture(item: Any, bands: int | None = None) -> bool:
    """Whether transforms can work on it: as 8-bit pixels, or as HWC numbers of any type if it has `bands`."""
    if not isinstance(item, np.ndarray):
        return isinstance(item, Image.Image)
    if item.ndim not in (2, 3):
        return False
    channels = item.shape[2] if item.ndim == 3 else 1
    if bands and (channels == bands or looks_like_pixels(item.shape)):  # A function may pick some bands.
        return True
    return item.dtype == np.uint8 and channels in (1, 3, 4)


def has_bands_last(item: Any) -> bool:
    """Whether it is an image as one is stored. A small float array may be CHW, and counts as that."""
    if is_picture(item):
        return True
    if not isinstance(item, np.ndarray) or not looks_like_pixels(item.shape):
        return False
    return not (item.dtype.kind == "f" and item.ndim == 3 and len(item) <= 4)


def as_picture(item: Any, bands: int | None = None) -> np.ndarray | Image.Image:
    """A Pillow image in one of our modes, or an HWC array."""
    if not is_picture(item, bands):
        raise TypeError(
            f"this transform needs a Pillow image or uint8 pixels in HWC order, not {spell(item)}"
        )
    if bands and isinstance(item, Image.Image) and item.mode.startswith(("I", "F")):
        item = np.asarray(item)
    if isinstance(item, np.ndarray):
        return item[:, :, None] if item.ndim == 2 else item
    return item if item.mode in ("RGB", "L", "RGBA") else item.convert("RGB")


def as_pillow(item: Any) -> Image.Image:
    picture = as_picture(item)
    if isinstance(picture, Image.Image):
        return picture
    return Image.fromarray(picture[:, :, 0] if picture.shape[2] == 1 else picture)
