"""Resizes, crops, flips and borders, with torchvision's arguments and geometry."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.motion import scaling
from recordio.randomness import Draws
from recordio.transforms import arguments, fills
from recordio.transforms.base import Region, Size, Transform
from recordio.transforms.canvas import Canvas, Numbers

_TRIES = 10
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


@dataclass
class Resize(Transform):
    """One number is the shorter side; two are (height, width); with None, `max_size` is the longer side.

    Like Pillow, it always antialiases.
    """

    size: Any
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True
    sets_size = only_moves = moves = True

    def __post_init__(self) -> None:
        self.interpolation = arguments.filter_name(self.interpolation)
        if self.max_size is not None:
            self.max_size = arguments.whole_number(self.max_size, "max_size", 1)
        if self.size is not None or self.max_size is None:
            self.size = arguments.whole_numbers(self.size, "a size", (1, 2), least=1)
            if self.max_size is not None and (len(self.size) == 2 or self.max_size <= self.size[0]):
                raise ValueError("max_size goes with None or one number for the size, and is larger than it")

    def output_size(self, size: Size | None) -> Size | None:
        if len(self.size or ()) < 2 and size is None:
            return None
        height, width = self.target(*np.array(size or (1, 1)))
        return int(height), int(width)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        height, width = self.target(canvas.heights, canvas.widths)
        canvas.resize(width, height, self.interpolation)

    def target(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Numbers, Numbers]:
        if len(self.size or ()) == 2:
            return self.size
        short, long = np.minimum(heights, widths), np.maximum(heights, widths)
        if self.size:
            short, long = self.size[0], self.size[0] * long // short
        if self.max_size is not None:
            limited = long > (self.max_size if self.size else 0)
            short = np.where(limited, np.maximum(1, self.max_size * short // long), short)
            long = np.where(limited, self.max_size, long)
        upright = widths <= heights
        return np.where(upright, long, short), np.where(upright, short, long)


class Rescale(Transform):
    """A resize to sides that are drawn, or worked out, for each image."""

    interpolation: Any
    sets_size = only_moves = moves = True

    def __post_init__(self) -> None:
        self.interpolation = arguments.filter_names(self.interpolation)

    def sides(self, widths: np.ndarray, heights: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The new widths and heights, which are then rounded down."""
        raise NotImplementedError

    def output_size(self, size: Size | None) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        # Clipped first, as too large a float would wrap round, and so escape the limit on pixels.
        width, height = np.clip(self.sides(canvas.widths, canvas.heights, draws), 1, 2**31).astype(np.int64)
        resize(canvas, width, height, self.interpolation, draws)


@dataclass
class _ToSize(Transform):
    size: Any
    sets_size = only_moves = moves = True
    region = Region.PIXELS

    def __post_init__(self) -> None:
        self.size = arguments.size_of(self.size)

    def output_size(self, size: Size | None) -> Size:
        return self.size


@dataclass
class CenterCrop(_ToSize):
    """An image that is too small gets a black border."""

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        height, width = self.size
        canvas.crop(_centre(canvas.widths - width), _centre(canvas.heights - height), width, height)


@dataclass
class Fit(CenterCrop):
    """What `data_shape` does: cover the size and crop the centre, or stretch if that could lose labels."""

    region = Region.COVER

    def __str__(self) -> str:
        return "fitting images to {} x {}".format(*self.size)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        height, width = self.size
        widths, heights = canvas.widths, canvas.heights
        if canvas.annotated:
            canvas.resize(width, height)
        elif set(widths.tolist()) != {width} or set(heights.tolist()) != {height}:
            canvas.resize(
                np.maximum(width, height * widths // heights), np.maximum(height, width * heights // widths)
            )
            super().apply(canvas, draws)


@dataclass
class Pad(Transform):
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Any
    fill: Any = 0
    padding_mode: str = "constant"
    mask_fill: int = 0
    sets_size = moves = True
    region = Region.PIXELS

    def __post_init__(self) -> None:
        sides = arguments.whole_numbers(self.padding, "padding", (1, 2, 4))
        self.padding, self.fill = sides * (4 // len(sides)), fills.values_of(self.fill)
        if self.padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {', '.join(_PADDING_MODES)}, not {self.padding_mode!r}")

    def check(self, fields: Fields) -> None:
        super().check(fields)
        if self.padding_mode == "constant":
            fills.check(fields, self.fill, self.mask_fill)

    def output_size(self, size: Size | None) -> Size | None:
        left, top, right, bottom = self.padding
        return size and (size[0] + top + bottom, size[1] + left + right)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        self.add(canvas, *self.padding)

    def add(self, canvas: Canvas, left: Numbers, top: Numbers, right: Numbers, bottom: Numbers) -> None:
        if self.padding_mode == "constant":
            width, height = canvas.widths + left + right, canvas.heights + top + bottom
            canvas.crop(-left, -top, width, height, self.fill, self.mask_fill)
            return
        borders = np.stack(np.broadcast_arrays(top, bottom, left, right, canvas.widths)[:4], axis=1).tolist()
        canvas.map(
            lambda item, own: self._extend(np.atleast_3d(np.asarray(canvas.picture(item))), own), borders
        )
        canvas.remap(lambda pixels, row: self._extend(pixels, borders[row]))
        canvas.project(scaling(len(canvas), (1, 1), (left, top)))

    def _extend(self, array: np.ndarray, border: list[int]) -> np.ndarray:
        mode: Any = self.padding_mode
        return np.pad(array, [border[:2], border[2:], [0, 0]], mode)


@dataclass
class RandomCrop(_ToSize):
    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"
    mask_fill: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        padding = 0 if self.padding is None else self.padding
        self._pad = Pad(padding, self.fill, self.padding_mode, self.mask_fill)
        self.only_moves = self.padding is None and not self.pad_if_needed

    def check(self, fields: Fields) -> None:
        super().check(fields)
        if not self.only_moves:
            self._pad.check(fields)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        height, width = self.size
        left, top, right, bottom = self._pad.padding
        spare_x, spare_y = canvas.widths + left + right - width, canvas.heights + top + bottom - height
        lack_x, lack_y = np.maximum(0, -spare_x), np.maximum(0, -spare_y)
        lacking = np.flatnonzero(lack_x + lack_y)
        if len(lacking) and not self.pad_if_needed:
            row = lacking[0]
            raise ValueError(
                f"RandomCrop({self.size}) is larger than an image of {canvas.heights[row]} x "
                f"{canvas.widths[row]}; Resize first, or set pad_if_needed=True"
            )
        if len(lacking) or any(self._pad.padding):
            self._pad.add(canvas, left + lack_x, top + lack_y, right + lack_x, bottom + lack_y)
        crop_anywhere(canvas, width, height, draws)


@dataclass
class RandomResizedCrop(_ToSize):
    scale: Any = (0.08, 1.0)
    ratio: Any = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool | None = True
    region = Region.SHARE

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scale = arguments.span(self.scale, "scale")
        self.ratio = arguments.span(self.ratio, "ratio", 1e-6)
        self.interpolation = arguments.filter_names(self.interpolation)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        widths, heights = canvas.widths, canvas.heights
        places = draws.uniform(2)
        narrowest, widest = map(math.log, self.ratio)
        width, height, failed = first_fit(
            widths, heights, self.scale, lambda shape: np.exp(narrowest + shape * (widest - narrowest)), draws
        )
        left, top = (places * (widths - width + 1, heights - height + 1)).astype(np.int64)
        # What is left when ten tries fail: the largest central crop of an allowed ratio.
        for row in failed.nonzero()[0].tolist():
            across, down = widths.item(row), heights.item(row)
            width[row] = max(1, round(min(across, down * self.ratio[1])))
            height[row] = max(1, round(min(down, across / self.ratio[0])))
            left[row], top[row] = (across - width[row]) // 2, (down - height[row]) // 2
        canvas.crop(left, top, width, height, inside=True)
        resize(canvas, self.size[1], self.size[0], self.interpolation, draws)


@dataclass
class RandomHorizontalFlip(Transform):
    p: float = 0.5
    only_moves = moves = True
    _vertical = False

    def __post_init__(self) -> None:
        self.p = arguments.probability(self.p)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        canvas.flip(draws.chance(self.p), self._vertical)


@dataclass
class RandomVerticalFlip(RandomHorizontalFlip):
    _vertical = True


def first_fit(
    widths: np.ndarray,
    heights: np.ndarray,
    scale: tuple[float, float],
    ratios: Callable[[np.ndarray], np.ndarray],
    draws: Draws,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first of ten random sizes that fits each image, and where none does, which keeps the image's.

    `scale` bounds the share of the area, and `ratios` makes widths over heights from uniform draws.
    """
    shares, shapes = draws.uniform(2 * _TRIES).reshape(_TRIES, 2, -1).swapaxes(0, 1)
    area, ratio = widths * heights * (scale[0] + shares * (scale[1] - scale[0])), ratios(shapes)
    width, height = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (width <= widths) & (height <= heights) & (width * height > 0)
    first = fits.argmax(axis=0), np.arange(len(widths))
    found = fits[first]
    width, height = np.where(found, width[first], widths), np.where(found, height[first], heights)
    return width.astype(np.int64), height.astype(np.int64), ~found


def resize(
    canvas: Canvas, width: Numbers, height: Numbers, filters: str | tuple[str, ...], draws: Draws
) -> None:
    """With one filter, or with one of several for each image."""
    if isinstance(filters, str):
        canvas.resize(width, height, filters)
        return
    picks = draws.below(len(filters))
    widths, heights, _ = np.broadcast_arrays(width, height, picks)
    for number, filter in enumerate(filters):
        rows = np.flatnonzero(picks == number)
        canvas.on_rows(rows, partial(Canvas.resize, width=widths[rows], height=heights[rows], filter=filter))


def crop_anywhere(canvas: Canvas, width: Numbers, height: Numbers, draws: Draws) -> None:
    across, down = draws.uniform(2)
    left, top = across * (canvas.widths - width + 1), down * (canvas.heights - height + 1)
    canvas.crop(left.astype(np.int64), top.astype(np.int64), width, height, inside=True)


def _centre(spare: np.ndarray) -> np.ndarray:
    """torchvision rounds a crop's half pixel to even, and a border's down."""
    return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64))
