"""What to make of each image in a batch: one crop, one resize, one window and flips, in that order."""

from dataclasses import dataclass

import numpy as np

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")

# The rows of `Geometry.table`.
CROP_LEFT, CROP_TOP, CROP_WIDTH, CROP_HEIGHT = range(4)
RESIZED_WIDTH, RESIZED_HEIGHT = 4, 5
LEFT, TOP, WIDTH, HEIGHT = range(6, 10)
FLIP_X, FLIP_Y = 10, 11
FIELDS = 12


@dataclass
class Geometry:
    """For each image, in Pillow's terms: `image.crop(crop).resize(resized, filter).crop(window)`, flipped.

    The crop lies inside the upright image. The window may stray outside the resized one, where it
    shows `fill`. Its size is the output's.
    """

    table: np.ndarray  # int64[FIELDS, images]
    filter: str = "bilinear"
    fill: tuple[float, ...] = (0,)  # One value, or one for each channel.

    @classmethod
    def whole(cls, widths: np.ndarray, heights: np.ndarray) -> "Geometry":
        table = np.zeros((FIELDS, len(widths)), np.int64)
        table[CROP_WIDTH] = table[RESIZED_WIDTH] = table[WIDTH] = widths
        table[CROP_HEIGHT] = table[RESIZED_HEIGHT] = table[HEIGHT] = heights
        return cls(table)
