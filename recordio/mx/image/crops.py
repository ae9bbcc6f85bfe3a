"""`ImageDetIter`'s random crops and borders, which are tried until one suits the image's objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.mx.io.augment import between
from recordio.mx.io.labels import Objects
from recordio.randomness import Draws
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas


@dataclass
class CropObjects(Transform):
    """Each object that a crop touches must be covered enough, and one that is barely covered is dropped.

    `settings` are the least cover, the ranges of aspect and area, the cover to drop at, and the tries.
    """

    p: float
    settings: tuple[Any, ...]

    def __post_init__(self) -> None:
        lists = [each if isinstance(each, list) else [each] for each in self.settings]
        count = max(map(len, lists))
        if any(len(each) not in (1, count) for each in lists):
            raise ValueError(f"the crop's settings are lists of different lengths: {self.settings}")
        self._samplers = list(zip(*(each * (count // len(each)) for each in lists), strict=True))

    def output_size(self, size: Any) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        objects: Objects = canvas.annotations["label"]  # type: ignore[assignment]
        sizes = np.stack([canvas.widths, canvas.heights], axis=1)
        frames, kept = np.hstack([0 * sizes, sizes]), np.ones(len(objects.table), bool)
        samplers = (draws.uniform(1)[0] * len(self._samplers)).astype(int)
        cropped = np.zeros(len(canvas), bool)
        for row in np.flatnonzero(draws.chance(self.p)).tolist():
            least, aspects, areas, dropped_at, tries = self._samplers[samplers[row]]
            crops = _crops(sizes[row], aspects, areas, draws[row : row + 1].uniform(4 * tries).reshape(4, -1))
            boxes = objects.table[objects.owners == row, None, :4]
            shared = (
                np.minimum(boxes[..., 2:], crops[:, 2:]) - np.maximum(boxes[..., :2], crops[:, :2])
            ).clip(0)
            cover = shared.prod(axis=2) / (boxes[..., 2:] - boxes[..., :2]).prod(axis=2)
            suits = ((cover == 0) | (cover > least)).all(axis=0) & (cover > dropped_at).any(axis=0)
            if suits.any():
                frames[row], cropped[row] = crops[suits.argmax()], True
                kept[objects.owners == row] = cover[:, suits.argmax()] > dropped_at
        objects.keep(kept)
        sizes = frames[:, 2:] - frames[:, :2]
        canvas.crop(*frames[:, :2].T, *sizes.T)
        rows = cropped[objects.owners]
        objects.table[rows, :4] = objects.table[rows, :4].clip(0, np.tile(sizes, 2)[objects.owners[rows]])


@dataclass
class PadObjects(Transform):
    """The image, somewhere on a larger one of a random area and aspect."""

    p: float
    aspects: Any
    areas: Any
    tries: int
    fill: Any

    def output_size(self, size: Any) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        widths, heights = canvas.widths, canvas.heights
        shapes, shares = draws.uniform(2 * self.tries).reshape(2, self.tries, -1)
        aspect = between(*_span(self.aspects), shapes)
        most = np.rint(np.sqrt(_span(self.areas)[1] * widths * heights / aspect))
        least = np.rint(np.sqrt(widths * heights / aspect))
        least = np.where(np.rint(least * aspect) < widths, (widths + 0.499999) // aspect, least)
        height = _whole_between(np.maximum(least, heights), most, shares)
        width = np.rint(height * aspect)
        fits = (height - heights >= 2) & (width - widths >= 2) & draws.chance(self.p)
        first = fits.argmax(axis=0), np.arange(len(canvas))
        size = np.where(fits[first], (width[first], height[first]), (widths, heights)).astype(np.int64)
        left, top = (draws.uniform(2) * (size - (widths, heights) + 1)).astype(np.int64)
        canvas.crop(-left, -top, size[0], size[1], tuple(np.ravel(self.fill).astype(int).tolist()))


def _crops(size: np.ndarray, aspects: Any, areas: Any, draws: np.ndarray) -> np.ndarray:
    """The corners of those tries that lie in the image and have an allowed area."""
    width, height = size
    aspect, (least, most) = between(*_span(aspects), draws[0]), np.multiply(_span(areas), width * height)
    tallest = np.rint(np.sqrt(most / aspect))
    tallest = np.where(np.rint(tallest * aspect) > width, (width + 0.4999999) // aspect, tallest)
    heights = _whole_between(np.rint(np.sqrt(least / aspect)), np.minimum(tallest, height), draws[1])
    sizes = np.array([np.rint(heights * aspect), heights])
    corners = np.floor(draws[2:] * ([[width], [height]] - sizes + 1))
    area = sizes.prod(axis=0)
    allowed = (max(2, least) <= area) & (area <= most) & (sizes[0] <= width)
    return np.vstack([corners, corners + sizes]).T[allowed].astype(np.int64)


def _whole_between(low: np.ndarray, high: np.ndarray, draws: np.ndarray) -> np.ndarray:
    low = np.minimum(low, high)
    return low + np.floor(draws * (high - low + 1))


def _span(given: Any) -> tuple[float, float]:
    values = np.ravel(given).astype(float).tolist()
    if len(values) > 2 or not 0 < values[0] <= values[-1]:
        raise ValueError(f"a range of aspects or areas is one number or (low, high), above 0, not {given!r}")
    return values[0], values[-1]
