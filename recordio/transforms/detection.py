"""The crops, borders and changes of scale that detectors are trained with, and steps on their boxes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.coordinates import Boxes, BoxesField
from recordio.fields.corners import MovingBoxes, from_corners, to_corners
from recordio.fields.rows import Rows, image_fields
from recordio.randomness import Draws
from recordio.transforms import arguments, fills
from recordio.transforms.base import Region, Size, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.geometric import Rescale

_USUAL_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
# torchvision tries for ever, which never ends for a sample with no box unless an option is 1.
_MOST_ROUNDS = 50


@dataclass
class RandomIoUCrop(Transform):
    """SSD's crop, which holds a box's centre and overlaps that box by one of `sampler_options`.

    An option of 1 leaves the image whole. A box whose centre is left out becomes four zeros.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Any = None
    trials: int = 40
    sets_size = moves = only_moves = True

    def __post_init__(self) -> None:
        self.min_scale, self.max_scale = arguments.span((self.min_scale, self.max_scale), "the scale", most=1)
        self.min_aspect_ratio, self.max_aspect_ratio = arguments.span(
            (self.min_aspect_ratio, self.max_aspect_ratio), "the aspect ratio"
        )
        given = _USUAL_OVERLAPS if self.sampler_options is None else self.sampler_options
        self.sampler_options = tuple(np.ravel(given).astype(float).tolist())
        if not self.sampler_options:
            raise ValueError("sampler_options needs at least one overlap")
        self.trials = arguments.whole_number(self.trials, "trials", 1)

    def check(self, fields: Fields) -> None:
        super().check(fields)
        images = image_fields(fields)
        if len(images) != 1 or any(field.ragged for field in images.values()):
            raise ValueError(f"RandomIoUCrop takes one image a sample, and these have {list(images)}")
        boxes = [name for name, field in fields.items() if isinstance(field, BoxesField)]
        if len(boxes) != 1:
            raise ValueError(f"RandomIoUCrop needs one field of Boxes, and these have {boxes or 'none'}")

    def output_size(self, size: Size | None) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        boxes = next((each for each in canvas.annotations.values() if isinstance(each, MovingBoxes)), None)
        if boxes is None:
            raise ValueError(
                "RandomIoUCrop needs boxes: give it to a loader or a Dataset whose samples have them"
            )
        centres = (boxes.table[:, :2] + boxes.table[:, 2:4]) / 2
        crops, cropped = self._choose(canvas, boxes, centres, draws)
        left_out = cropped[boxes.owners] & ~_holds(crops.T[boxes.owners].T, centres.T)
        boxes.table[left_out, :4] = -1  # The crop then finds them outside the image.
        canvas.crop(*crops[:2], *(crops[2:] - crops[:2]))

    def _choose(
        self, canvas: Canvas, boxes: MovingBoxes, centres: np.ndarray, draws: Draws
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each image's left, top, right and bottom, and which images are cropped at all."""
        sides = np.array([canvas.widths, canvas.heights])
        crops, cropped = np.vstack([0 * sides, sides]), np.zeros(len(canvas), bool)
        trying = np.bincount(boxes.owners, minlength=len(canvas)) > 0
        for turn in range(_MOST_ROUNDS):
            own = draws.branch(turn)
            least = np.take(self.sampler_options, own.below(len(self.sampler_options)))
            trying &= least < 1
            if not len(rows := np.flatnonzero(trying)):
                break
            tried, shaped = self._candidates(sides[:, None, rows], own[rows])
            theirs = np.flatnonzero(trying[boxes.owners])
            owners = np.searchsorted(rows, boxes.owners[theirs])
            facing = tried[:, :, owners]
            suits = _holds(facing, centres[theirs].T[:, None])
            suits &= _overlaps(facing, boxes.table[theirs, :4].T[:, None]) >= least[rows][owners]
            good = shaped & np.logical_or.reduceat(suits, np.searchsorted(owners, range(len(rows))), axis=1)
            found = np.flatnonzero(good.any(axis=0))
            crops[:, rows[found]] = tried[:, good.argmax(axis=0)[found], found]
            cropped[rows[found]], trying[rows[found]] = True, False
        return crops, cropped

    def _candidates(self, sides: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Crops as `[4, trials, images]`, and which have an allowed aspect."""
        shares, places = draws.uniform(4 * self.trials).reshape(2, 2, self.trials, -1)
        sizes = (sides * (self.min_scale + (self.max_scale - self.min_scale) * shares)).astype(np.int64)
        starts = ((sides - sizes) * places).astype(np.int64)
        width, height = sizes
        shaped = (self.min_aspect_ratio * height <= width) & (width <= self.max_aspect_ratio * height)
        return np.concatenate([starts, starts + sizes]), shaped


@dataclass
class RandomZoomOut(Transform):
    """Puts the image anywhere on a ground of `fill`, whose sides are `side_range` times as long."""

    fill: Any = 0
    side_range: Any = (1.0, 4.0)
    p: float = 0.5
    mask_fill: int = 0
    sets_size = moves = True
    region = Region.PIXELS

    def __post_init__(self) -> None:
        self.fill, self.p = fills.values_of(self.fill), arguments.probability(self.p)
        self.side_range = arguments.span(self.side_range, "side_range", 1)

    def check(self, fields: Fields) -> None:
        super().check(fields)
        fills.check(fields, self.fill, self.mask_fill)

    def output_size(self, size: Size | None) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        before = np.array([canvas.widths, canvas.heights])
        after = (before * np.where(draws.chance(self.p), draws.between(*self.side_range), 1)).astype(np.int64)
        left, top = ((after - before) * draws.uniform(2)).astype(np.int64)
        canvas.crop(-left, -top, after[0], after[1], self.fill, self.mask_fill)


@dataclass
class ScaleJitter(Rescale):
    """Fits the image inside `target_size`, times a factor from `scale_range`.

    As in torchvision, the first side of `target_size` bounds the width, and the second the height.
    """

    target_size: Any
    scale_range: Any = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.target_size = arguments.size_of(self.target_size)
        self.scale_range = arguments.span(self.scale_range, "scale_range")

    def sides(self, widths: np.ndarray, heights: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        fitting = np.minimum(self.target_size[0] / widths, self.target_size[1] / heights)
        # In float32, as in torchvision: the rounding decides a side that comes out whole.
        factors = np.multiply(fitting, draws.between(*self.scale_range), dtype=np.float32)
        return widths.astype(np.float32) * factors, heights.astype(np.float32) * factors


@dataclass
class RandomShortestSize(Rescale):
    """The shorter side becomes one of `min_size`, or less if the longer would then pass `max_size`."""

    min_size: Any
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.min_size = tuple(
            arguments.whole_number(side, "min_size", 1) for side in np.ravel(self.min_size).tolist() or [None]
        )
        if self.max_size is not None:
            self.max_size = arguments.whole_number(self.max_size, "max_size", 1)

    def sides(self, widths: np.ndarray, heights: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        factors = np.take(self.min_size, draws.below(len(self.min_size))) / np.minimum(widths, heights)
        if self.max_size is not None:
            factors = np.minimum(factors, self.max_size / np.maximum(widths, heights))
        return widths * factors, heights * factors


@dataclass
class RandomResize(Rescale):
    """The shorter side becomes any length from `min_size` up to, but not including, `max_size`."""

    min_size: int
    max_size: int
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.min_size = arguments.whole_number(self.min_size, "min_size", 1)
        self.max_size = arguments.whole_number(self.max_size, "max_size", self.min_size + 1)

    def sides(self, widths: np.ndarray, heights: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        wanted = self.min_size + draws.below(self.max_size - self.min_size)
        shorter = np.minimum(widths, heights)
        return wanted * widths // shorter, wanted * heights // shorter


@dataclass
class ClampBoundingBoxes(Transform):
    """Cuts boxes to their image, as every crop and warp does too."""

    only_moves = keeps_pixels = True

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        for boxes in canvas.annotations.values():
            if isinstance(boxes, MovingBoxes):
                boxes.clip(canvas.widths, canvas.heights)


@dataclass
class ConvertBoundingBoxFormat(Transform):
    """Gives every field of boxes in `format`: "xyxy", "xywh" or "cxcywh"."""

    format: Any
    only_moves = keeps_pixels = True

    def __post_init__(self) -> None:
        self.format = Boxes.spec(self.format).format

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        """Boxes move as corners whatever their format, so the work waits for `convert`."""

    def convert(self, rows: Rows) -> None:
        for name, field in rows.fields.items():
            if isinstance(field, BoxesField):
                corners = (to_corners(boxes, field.format) for boxes in rows.columns[name])
                rows.columns[name] = [from_corners(own, self.format) for own in corners]
                rows.retype(name, replace(field, format=self.format))


def _holds(crops: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The first axis is that of the coordinates, here and in `_overlaps`."""
    return np.logical_and.reduce((crops[:2] < points) & (points < crops[2:]))


def _overlaps(crops: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = (np.minimum(crops[2:], boxes[2:]) - np.maximum(crops[:2], boxes[:2])).clip(0).prod(axis=0)
    areas = (crops[2:] - crops[:2]).prod(axis=0) + (boxes[2:] - boxes[:2]).prod(axis=0)
    return shared / np.maximum(areas - shared, 1e-9)
