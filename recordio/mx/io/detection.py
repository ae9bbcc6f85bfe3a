"""`ImageDetRecordIter`'s steps on 8-bit images, which move the boxes with them."""

from functools import partial
from typing import Any, cast

import numpy as np

from recordio import transforms as T
from recordio.arguments import one_of
from recordio.mx.io import effects
from recordio.mx.io.augment import ResizeShort, Step, between
from recordio.mx.io.labels import Objects
from recordio.mx.io.parameters import CROP_BOUNDS, Parameters
from recordio.randomness import Draws
from recordio.transforms.base import Size, Transform
from recordio.transforms.canvas import Canvas

_LEAST_EXPANSION = 1.05
_COLOURS = ("hue", "illumination", "saturation", "contrast")


def detection_steps(p: Parameters) -> list[Transform]:
    one_of("resize_mode", p.resize_mode, ("force", "fit", "shrink"))
    one_of("crop_emit_mode", p.crop_emit_mode, ("center", "overlap"))
    mirror = T.RandomHorizontalFlip(min(1, max(0, p.rand_mirror_prob)))
    return [*[ResizeShort(p)] * (p.resize > 0), *[mirror] * (mirror.p > 0), Reframe(p)]


class Reframe(Step):
    """Recolour, expand, crop and resize. Colours change after the crop, so that only it gets decoded."""

    sets_size = True

    def __init__(self, p: Parameters) -> None:
        super().__init__(p)
        self._samplers = Samplers(p) if p.rand_crop_prob > 0 and p.num_crop_sampler > 0 else None

    def output_size(self, size: Size | None) -> Size:
        return self.p.data_shape[1:]

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        p, size = self.p, np.array([canvas.widths, canvas.heights])
        corner = np.zeros_like(size)  # Where the image lies in the frame.
        if p.rand_pad_prob > 0 and p.max_pad_scale > 1:
            scale = between(1, p.max_pad_scale, draws.uniform(1)[0])
            spare = size * (scale - 1) * (draws.chance(p.rand_pad_prob) & (scale >= _LEAST_EXPANSION))
            before = spare * draws.uniform(2)
            corner = before.astype(np.int64)
            frame = size + corner + (spare - before).astype(np.int64)
            self._crop(canvas, -corner, frame, (frame > size).any(axis=0))
        if self._samplers:
            start, frame, cropped = self._samplers.choose(canvas, draws.branch(0))
            self._crop(canvas, start, frame, cropped)
            corner = corner - start
        chances = np.array([[getattr(p, f"random_{change}_prob")] for change in _COLOURS])
        recolour = []
        if chances.any():
            most = np.array([[getattr(p, f"max_random_{change}")] for change in _COLOURS])
            amounts = most * (2 * draws.uniform(4) - 1) * (draws.uniform(4) < chances)
            seen = np.vstack([corner, corner + size]).clip(0)
            recolour = [
                partial(_recolour, *how) for how in zip(seen.T.tolist(), amounts.T.tolist(), strict=True)
            ]
        self._place(canvas, draws, recolour)

    def _place(self, canvas: Canvas, draws: Draws, recolour: list[Any]) -> None:
        """The last resize, and the border that fills the rest of the image's place."""
        p, size = self.p, np.array([canvas.widths, canvas.heights], np.float32)
        room = np.array([[p.data_shape[2]], [p.data_shape[1]]], np.float32)
        ratio = (room / size).min(axis=0, initial=1 if p.resize_mode == "shrink" else np.inf)
        size = np.broadcast_to(room, size.shape) if p.resize_mode == "force" else ratio * size
        width, height = np.maximum(1, size.astype(np.int64))
        self.resize(canvas, width, height, draws, recolour)
        _objects(canvas).frames = np.stack([width, height], axis=1)
        canvas.crop(0, 0, p.data_shape[2], p.data_shape[1], (p.fill_value,))

    def _crop(self, canvas: Canvas, start: np.ndarray, size: np.ndarray, changed: np.ndarray) -> None:
        """This drops no box, and clips none in an image that it leaves alone."""
        canvas.crop(start[0], start[1], size[0], size[1], (self.p.fill_value,))
        boxes = _objects(canvas)
        clipped = boxes.table[:, :4].clip(0, np.tile(size.T, 2)[boxes.owners])
        boxes.table[:, :4] = np.where(changed[boxes.owners, None], clipped, boxes.table[:, :4])


def _objects(canvas: Canvas) -> Objects:
    return cast(Objects, canvas.annotations["label"])


class Samplers:
    """SSD's crop samplers. All the trials of one sampler for each image are judged at once."""

    def __init__(self, p: Parameters) -> None:
        self._p = p
        self._trials = self._each("max_crop_trials")
        self._bounds = {
            name: np.array([self._each(f"min_crop_{name}"), self._each(f"max_crop_{name}")])
            for name in ("scales", "aspect_ratios", *CROP_BOUNDS)
        }
        for name, (low, high) in self._bounds.items():
            if (low < 0).any() or (low > high).any() or (name == "scales" and high.max() > 1):
                raise ValueError(f"min_ and max_crop_{name} are no range: {low.tolist()}, {high.tolist()}")

    def choose(self, canvas: Canvas, draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each crop's corner and size, and which images got one. Drops the boxes that do not survive."""
        boxes, size = _objects(canvas), np.array([canvas.widths, canvas.heights])
        wanted = draws.chance(self._p.rand_crop_prob)
        trying, crops = wanted.copy(), np.repeat([[0.0], [0.0], [1.0], [1.0]], len(canvas), axis=1)
        objects = boxes.table[:, :4].T / np.tile(size, (2, 1))[:, boxes.owners]
        kept = np.ones(len(boxes.owners), bool)
        for turn, samplers in enumerate(np.argsort(draws.bits(len(self._trials)), axis=0)):
            if not len(rows := np.flatnonzero(trying)):
                break
            own = np.flatnonzero(trying[boxes.owners])
            owners = rows.searchsorted(boxes.owners[own])
            tried = self._propose(samplers[rows], size[0, rows] / size[1, rows], draws.branch(turn)[rows])
            meets, survives = self._judge(tried[:, :, owners], objects[:, None, own], samplers[rows][owners])
            ends = owners.searchsorted(np.arange(len(rows) + 1))
            accepted = (_any_within(meets, ends) & _any_within(survives, ends)) | (ends[1:] == ends[:-1])
            accepted &= np.arange(len(accepted))[:, None] < self._trials[samplers[rows]]
            first, found = accepted.argmax(axis=0), accepted.any(axis=0)
            crops[:, rows[found]] = tried[:, first, np.arange(len(rows))][:, found]
            kept[own] = survives[first[owners], np.arange(len(own))] | ~found[owners]
            trying[rows[found]] = False
        boxes.keep(kept)
        start, extent = (crops[:2] * size).astype(np.int64), ((crops[2:] - crops[:2]) * size).astype(np.int64)
        return start, np.maximum(1, extent), wanted & ~trying

    def _propose(self, samplers: np.ndarray, aspects: np.ndarray, draws: Draws) -> np.ndarray:
        """[corners, trials, images], as fractions."""
        trials = max(1, int(self._trials.max()))
        shares = draws.uniform(4 * trials).reshape(4, trials, -1)
        least, most = self._bounds["scales"][:, samplers]
        scale = between(least, most, shares[0]) + 1e-12
        low, high = self._bounds["aspect_ratios"][:, samplers] / aspects
        stretch = np.sqrt(between(np.maximum(low, scale**2), np.minimum(high, scale**-2), shares[1]))
        extent = np.minimum(1, [scale * stretch, scale / stretch])
        start = shares[2:] * (1 - extent)
        return np.concatenate([start, start + extent])

    def _judge(self, crops: np.ndarray, objects: np.ndarray, samplers: np.ndarray) -> tuple[Any, Any]:
        """For [trials, objects]: whether the object meets its sampler's bounds, and whether it survives."""
        shared = (
            (np.minimum(crops[2:], objects[2:]) - np.maximum(crops[:2], objects[:2])).clip(0).prod(axis=0)
        )
        crop_area, area = ((corners[2:] - corners[:2]).prod(axis=0) for corners in (crops, objects))
        covered = np.minimum(1, shared / np.maximum(area, 1e-30))
        measures = shared / (crop_area + area - shared), np.minimum(1, shared / crop_area), covered
        meets = np.ones(shared.shape, bool)
        for name, measure in zip(CROP_BOUNDS, measures, strict=True):
            low, high = self._bounds[name][:, samplers]
            meets &= (low <= measure) & (measure <= high)
        if self._p.crop_emit_mode == "overlap":
            return meets, covered > self._p.emit_overlap_thresh
        centres = (objects[:2] + objects[2:]) / 2
        return meets, ((crops[:2] <= centres) & (centres < crops[2:])).all(axis=0)

    def _each(self, name: str) -> np.ndarray:
        values, count = getattr(self._p, name), self._p.num_crop_sampler
        if len(values) not in (1, count):
            raise ValueError(f"{name} has {len(values)} values, but num_crop_sampler is {count}")
        return np.resize(values, count)


def _any_within(flags: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each run of columns between neighbouring `ends`."""
    counts = np.zeros((len(flags), flags.shape[1] + 1), np.int32)
    np.cumsum(flags, axis=1, out=counts[:, 1:])
    return counts[:, ends[1:]] > counts[:, ends[:-1]]


def _recolour(seen: list[int], amounts: list[float], frame: np.ndarray) -> np.ndarray:
    """Change the image within the frame, and not the fill around it."""
    left, top, right, bottom = seen
    image, shifts, contrast = frame[top:bottom, left:right], list(map(int, amounts[:3])), amounts[3]
    if image.size and any(shifts):
        image[...] = effects.shift_hls(image, *shifts)
    if image.size and abs(contrast) > 1e-3:
        image[...] = effects.multiply(image, 1 + contrast)
    return frame
