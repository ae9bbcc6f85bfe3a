"""timm's resizes, crops and borders, with its names, arguments and rounding."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.fields.base import Fields
from recordio.randomness import Draws
from recordio.transforms import arguments
from recordio.transforms.base import Region, Size, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.geometric import CenterCrop, Pad, Rescale, crop_anywhere


@dataclass
class ResizeKeepRatio(Rescale):
    """Covers `size`, or with `longest=1` fits inside it. Its scale and aspect may each stray, by chance."""

    size: Any
    longest: float = 0.0
    interpolation: Any = "bilinear"
    random_scale_prob: float = 0.0
    random_scale_range: Any = (0.85, 1.05)
    random_scale_area: bool = False
    random_aspect_prob: float = 0.0
    random_aspect_range: Any = (0.9, 1.11)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.size = arguments.size_of(self.size)
        self.longest = arguments.share(self.longest, "longest")
        self.random_scale_prob = arguments.probability(self.random_scale_prob)
        self.random_aspect_prob = arguments.probability(self.random_aspect_prob)
        self.random_scale_range = arguments.span(self.random_scale_range, "random_scale_range", 1e-6)
        self.random_aspect_range = arguments.span(self.random_aspect_range, "random_aspect_range", 1e-6)

    def sides(self, widths: np.ndarray, heights: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        down, across = heights / self.size[0], widths / self.size[1]
        shrink = np.maximum(down, across) * self.longest + np.minimum(down, across) * (1 - self.longest)
        scale = np.where(draws.chance(self.random_scale_prob), draws.between(*self.random_scale_range), 1)
        if self.random_scale_area:
            scale = 1 / np.sqrt(scale)
        aspect = np.exp(draws.between(*map(math.log, self.random_aspect_range)))
        stretch = np.where(draws.chance(self.random_aspect_prob), np.sqrt(aspect), 1)
        return np.rint(widths * (scale * stretch) / shrink), np.rint(heights * (scale / stretch) / shrink)


@dataclass
class CenterCropOrPad(CenterCrop):
    """`CenterCrop`, with a choice of border for an image that is too small."""

    fill: Any = 0
    padding_mode: str = "constant"
    mask_fill: int = 0
    only_moves = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._pad = Pad(0, self.fill, self.padding_mode, self.mask_fill)
        self.fill = self._pad.fill

    def check(self, fields: Fields) -> None:
        super().check(fields)
        self._pad.check(fields)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        lack = _lack(canvas, self.size)
        if lack.any():
            self._pad.add(canvas, *lack // 2, *lack - lack // 2)
        super().apply(canvas, draws)


@dataclass
class RandomCropOrPad(CenterCropOrPad):
    """A crop from anywhere. An image that is too small lies anywhere inside its border."""

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        _pad_anywhere(canvas, self._pad, self.size, draws)
        crop_anywhere(canvas, self.size[1], self.size[0], draws)


@dataclass
class TrimBorder(Transform):
    """Cuts `border_size` pixels off each side."""

    border_size: int
    sets_size = only_moves = moves = True
    region = Region.PIXELS

    def __post_init__(self) -> None:
        self.border_size = arguments.whole_number(self.border_size, "border_size", 0)

    def output_size(self, size: Size | None) -> Size | None:
        return size and (max(1, size[0] - 2 * self.border_size), max(1, size[1] - 2 * self.border_size))

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        border = self.border_size
        widths, heights = canvas.widths - 2 * border, canvas.heights - 2 * border
        if len(small := np.flatnonzero(np.minimum(widths, heights) < 1)):
            row = small[0]
            raise ValueError(
                f"{self} leaves nothing of an image of {canvas.heights[row]} x {canvas.widths[row]}"
            )
        canvas.crop(border, border, widths, heights)


def _lack(canvas: Canvas, size: Size) -> np.ndarray:
    """How much too narrow, and how much too low, each image is."""
    return np.maximum(0, [size[1] - canvas.widths, size[0] - canvas.heights])


def _pad_anywhere(canvas: Canvas, pad: Pad, size: Size, draws: Draws) -> None:
    lack = _lack(canvas, size)
    before = (draws.uniform(2) * (lack + 1)).astype(np.int64)
    if lack.any():
        pad.add(canvas, *before, *lack - before)
