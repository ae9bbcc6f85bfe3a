"""Rotation, which annotations follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.base import Fields
from recordio.fields.masks import check_fill
from recordio.images.bands import rounded
from recordio.randomness import Draws
from recordio.transforms import arguments, fills, operations
from recordio.transforms.base import Region, Size, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.forms import as_pillow
from recordio.transforms.operating import operate


@dataclass
class RandomRotation(Transform):
    """Anticlockwise by `degrees`, (low, high) or up to so many either way. A box becomes its upright hull."""

    degrees: Any
    interpolation: Any = "nearest"
    expand: bool = False
    center: Any = None
    fill: Any = 0
    mask_fill: int = 0
    moves = True
    region = Region.PIXELS

    def __post_init__(self) -> None:
        self.degrees, self.center = arguments.angles(self.degrees, "degrees"), arguments.point(self.center)
        self.interpolation = arguments.filter_name(self.interpolation, operations.WARPING_FILTERS)
        self.fill = fills.values_of(self.fill)

    def check(self, fields: Fields) -> None:
        super().check(fields)
        fills.check(fields, self.fill, self.mask_fill)

    def output_size(self, size: Size | None) -> Size | None:
        return None if self.expand else size

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        angles = draws.between(*self.degrees).tolist()
        before = np.stack([canvas.widths, canvas.heights], axis=1)
        centres = before / 2 if self.center is None else np.broadcast_to(self.center, before.shape)
        fill = fills.for_bands(self.fill, canvas.channels, canvas.dtype)
        if canvas.bands:
            canvas.map(
                lambda item, angle: self._turn_values(
                    np.asarray(canvas.picture(item)), angle, self.interpolation, fill
                ),
                angles,
            )
        elif self.expand:
            canvas.map(
                lambda item, angle: self._turn(as_pillow(item), angle, self.interpolation, fill), angles
            )
        else:
            turns = zip(angles, centres.tolist(), strict=True)
            operate(canvas, [[operations.rotation(*turn, self.interpolation)] for turn in turns], self.fill)
        if canvas.annotations:
            canvas.remap(lambda pixels, row: self._turn_mask(pixels, angles[row]))
            after = np.stack([canvas.widths, canvas.heights], axis=1)
            canvas.project(_turning(np.radians(angles), centres, (after - before) / 2), clip=True)

    def _turn(self, image: Image.Image, angle: float, filter: str, fill: fills.Fill) -> Image.Image:
        resample = Image.Resampling[filter.upper()]
        return image.rotate(
            angle, resample, self.expand, self.center, fillcolor=fill if fill[1:] else fill[0]
        )

    def _turn_mask(self, mask: np.ndarray, angle: float) -> np.ndarray:
        check_fill(self.mask_fill, mask.dtype)
        return self._turn_values(mask, angle, "nearest", (self.mask_fill,))

    def _turn_values(self, pixels: np.ndarray, angle: float, filter: str, fill: fills.Fill) -> np.ndarray:
        """For HWC numbers of any type."""
        return warp_values(
            pixels, lambda image, value: self._turn(image, angle, filter, (value,)), filter, fill
        )


def warp_values(
    pixels: np.ndarray, warp: Callable[[Image.Image, int], Image.Image], filter: str, fill: fills.Fill
) -> np.ndarray:
    """HWC numbers of any type through `warp(image, fill)`, which moves a Pillow image of one band."""
    height, width, bands = pixels.shape
    if filter == "nearest":
        # Pillow moves the pixels' numbers, which keeps every value exactly. Number 0 is the fill.
        places = Image.fromarray(np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width))
        values = np.concatenate(
            [np.full((1, bands), fill, pixels.dtype), pixels.reshape(height * width, bands)]
        )
        return values.take(np.asarray(warp(places, 0)), axis=0)
    planes = (Image.fromarray(plane) for plane in np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32))
    moved = np.dstack([np.asarray(warp(*pair)) for pair in zip(planes, fill, strict=True)])
    return rounded(moved, pixels.dtype)


def _turning(radians: np.ndarray, centres: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Matrices that turn points about `centres`, and then shift them."""
    cos, sin = np.cos(radians), np.sin(radians)
    matrices = np.zeros((len(radians), 3, 3))
    matrices[:, :2, :2], matrices[:, 2, 2] = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1), 1
    matrices[:, :2, 2] = centres + shifts - (matrices[:, :2, :2] @ centres[:, :, None])[:, :, 0]
    return matrices
