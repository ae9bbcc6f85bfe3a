"""`ImageRecordIter`'s steps on 8-bit images, as transforms for the engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio import transforms as T
from recordio.arguments import at_least
from recordio.damage import DamagedRows
from recordio.fields.motion import scaling
from recordio.images import opencv
from recordio.mx.io import effects
from recordio.mx.io.parameters import Parameters, ignore
from recordio.randomness import Dice, Draws
from recordio.transforms.arguments import span
from recordio.transforms.base import Size, Transform
from recordio.transforms.canvas import Canvas, Numbers
from recordio.transforms.enlarging import refuse_huge
from recordio.transforms.geometric import crop_anywhere, first_fit

# The principal components of ImageNet's colours, a row for each of R, G and B, times their eigenvalues.
LIGHTING = np.multiply(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]], [55.46, 4.794, 1.148]
)
LUMA = np.array([0.299, 0.587, 0.114])


def image_steps(p: Parameters) -> list[Transform]:
    """Everything up to normalising and mirroring."""
    low = 1 - p.max_aspect_ratio if p.min_aspect_ratio is None else p.min_aspect_ratio
    aspect = span(
        (low, 2 - low if p.min_aspect_ratio is None else p.max_aspect_ratio), "the aspect range", -1
    )
    scale = span((p.min_random_scale, p.max_random_scale), "min_ and max_random_scale", 1e-6)
    if p.rotate < -1:
        ignore(f"rotate={p.rotate} is negative (a clockwise turn is rotate={p.rotate % 360})")
    stretch = (1.0, 1.0) if p.random_resized_crop else aspect
    turns = p.max_rotate_angle > 0 or p.rotate > 0 or p.rotate_list or p.max_shear_ratio > 0
    warps = turns or {*scale, *stretch} != {1} or (p.min_img_size, p.max_img_size) != (0, 1e10)
    wanted: list[tuple[Any, Any]] = [
        (p.resize > 0, lambda: ResizeShort(p)),
        (warps, lambda: Affine(p, stretch)),
        (p.pad > 0, lambda: T.Pad(p.pad, p.fill_value)),
        (True, lambda: _crop(p, aspect)),
        (
            p.brightness or p.contrast or p.saturation,
            lambda: T.ColorJitter(p.brightness, p.contrast, p.saturation),
        ),
        (p.random_h or p.random_s or p.random_l, lambda: ShiftHLS(p)),
        (p.pca_noise > 0, lambda: Lighting(p)),
    ]
    return [make() for needed, make in wanted if needed]


def _crop(p: Parameters, aspect: tuple[float, float]) -> Transform:
    square = (p.min_crop_size, p.max_crop_size) != (-1, -1)
    if p.random_resized_crop:
        if p.rand_crop or square or {p.min_random_scale, p.max_random_scale} != {1}:
            raise ValueError("random_resized_crop cannot go with rand_crop, crop sizes or random scales")
        area = span((p.min_random_area, p.max_random_area), "min_ and max_random_area")
        if {*area, *aspect} != {1}:
            return ResizedCrop(p, area, span(aspect, "the aspect range"))
    if square:
        at_least("max_crop_size", p.max_crop_size, at_least("min_crop_size", p.min_crop_size, 1))
    return SquareCrop(p) if square else PlainCrop(p)


@dataclass
class Step(Transform):
    p: Parameters

    def methods(self, draws: Draws) -> list[int]:
        if self.p.inter_method == opencv.RANDOM:
            return (draws.uniform(1)[0] * 5).astype(int).tolist()
        return [self.p.inter_method] * len(draws)

    def resize(
        self, canvas: Canvas, width: Numbers, height: Numbers, draws: Draws, first: Sequence[Any] = ()
    ) -> None:
        """`first` may hold a function for each image, to go through on the way."""
        widths, heights = canvas.widths, canvas.heights
        methods = self.methods(draws)
        width, height = (np.broadcast_to(np.maximum(1, side), len(canvas)) for side in (width, height))
        if not (first or ((width != widths) | (height != heights)).any()):
            return
        refuse_huge(width, height, "resized")
        changes = first or [np.asarray] * len(canvas)
        canvas.map(
            lambda image, change, *how: opencv.resize(change(image), *how),
            changes,
            width.tolist(),
            height.tolist(),
            methods,
        )
        if canvas.annotations:
            canvas.project(scaling(len(canvas), (width / widths, height / heights), (0, 0)))


class ResizeShort(Step):
    def output_size(self, size: Size | None) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        height, width = T.Resize(self.p.resize).target(canvas.heights, canvas.widths)
        self.resize(canvas, width, height, draws)


@dataclass
class Affine(Step):
    stretch: tuple[float, float]

    def output_size(self, size: Size | None) -> None:
        return None

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        p = self.p
        turning, shearing, scaling, stretching = draws.uniform(4)
        most = max(0, p.max_rotate_angle)
        angles = np.array(p.rotate_list or ([p.rotate] if p.rotate > 0 else range(-most, most + 1)))
        angle = np.radians(angles[(turning * len(angles)).astype(int)])
        shear = (2 * shearing - 1) * p.max_shear_ratio
        scale = between(p.min_random_scale, p.max_random_scale, scaling)
        ratio = between(*self.stretch, stretching)
        across = 2 * scale / (1 + ratio)
        down, cos, sin = ratio * across, np.cos(angle), np.sin(angle)
        linear = np.array(
            [
                [across * cos - shear * down * sin, across * sin + shear * down * cos],
                [-down * sin, down * cos],
            ]
        )
        before = np.array([canvas.widths, canvas.heights])
        after = np.maximum(p.min_img_size, np.minimum(p.max_img_size, np.float32(scale * before)))
        shift = (after - (linear * before).sum(axis=1)) / 2
        matrices = np.concatenate([linear, shift[:, None]], axis=1).transpose(2, 0, 1).astype(np.float32)
        width, height = np.maximum(1, after.astype(np.int64))
        refuse_huge(width, height, "resized")
        fills = [p.fill_value] * len(canvas)
        canvas.map(effects.warp, matrices, width.tolist(), height.tolist(), self.methods(draws), fills)


class PlainCrop(Step):
    """An image that is too small is enlarged first. A large one is never shrunk."""

    sets_size = True

    def output_size(self, size: Size | None) -> Size:
        return self.p.data_shape[1:]

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        _, height, width = self.p.data_shape
        if (short := (heights := canvas.heights) < height).any():
            self.resize(
                canvas, _grown(canvas.widths, height, heights, short), np.maximum(height, heights), draws
            )
        if (narrow := (widths := canvas.widths) < width).any():
            self.resize(
                canvas, np.maximum(width, widths), _grown(canvas.heights, width, widths, narrow), draws
            )
        self.crop(canvas, width, height, draws)

    def crop(self, canvas: Canvas, width: Numbers, height: Numbers, draws: Draws) -> None:
        if self.p.rand_crop:
            crop_anywhere(canvas, width, height, draws)
        else:
            canvas.crop((canvas.widths - width) // 2, (canvas.heights - height) // 2, width, height)


class SquareCrop(PlainCrop):
    def apply(self, canvas: Canvas, draws: Draws) -> None:
        p, sides = self.p, np.minimum(canvas.widths, canvas.heights)
        if small := np.flatnonzero(sides < p.max_crop_size).tolist():
            reason = f"pixels, under max_crop_size={p.max_crop_size}; lower that, or set resize="
            raise DamagedRows({row: f"its shorter side has {sides[row]} {reason}" for row in small})
        side = between(p.min_crop_size, p.max_crop_size + 1, draws.uniform(1)[0]).astype(np.int64)
        self.crop(canvas, side, side, draws)
        self.resize(canvas, p.data_shape[2], p.data_shape[1], draws)


@dataclass
class ResizedCrop(PlainCrop):
    """Unlike torchvision's, its ratio is uniform and inverted half the time, and it falls back on a crop."""

    area: tuple[float, float]
    aspect: tuple[float, float]

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        def ratios(shape: np.ndarray) -> np.ndarray:
            inverted, rest = np.divmod(2 * shape, 1)
            ratio = np.maximum(1e-9, between(*self.aspect, rest))
            return np.where(inverted, 1 / ratio, ratio)

        width, height, failed = first_fit(canvas.widths, canvas.heights, self.area, ratios, draws.branch(0))
        crop_anywhere(canvas, width, height, draws)
        _, rows, columns = self.p.data_shape
        self.resize(canvas, np.where(failed, width, columns), np.where(failed, height, rows), draws)
        if failed.any():
            super().apply(canvas, draws)


class ShiftHLS(Step):
    def apply(self, canvas: Canvas, draws: Draws) -> None:
        shares = (draws.uniform(3) + 4 * draws.uniform(3)) / 5
        most = np.array([[self.p.random_h], [self.p.random_l], [self.p.random_s]])
        shifts = (most * (2 * shares - 1)).astype(int).T.tolist()
        canvas.map(lambda image, shift: effects.shift_hls(_array(image), *shift), shifts)


class Lighting(Step):
    def apply(self, canvas: Canvas, draws: Draws) -> None:
        def change(image: np.ndarray, dice: Dice) -> np.ndarray:
            noise = LIGHTING @ [dice.normal() * self.p.pca_noise for _ in range(3)]
            amounts = LUMA[None] @ noise if image.shape[2] == 1 else noise
            return effects.add(image, list(map(math.floor, amounts)))

        canvas.map(lambda image, dice: change(_array(image), dice), draws.dice())


@dataclass
class Reseeded(Transform):
    """A step whose draws depend on `seed_aug` too."""

    step: Transform
    seed: int

    def __post_init__(self) -> None:
        self.on_values, self.sets_size = self.step.on_values, self.step.sets_size

    def output_size(self, size: Size | None) -> Size | None:
        return self.step.output_size(size)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        self.step.apply(canvas, draws.branch(self.seed))

    def apply_values(self, rows: Any, draws: Draws) -> None:
        self.step.apply_values(rows, draws.branch(self.seed))


def between(low: Any, high: Any, share: Any) -> Any:
    return low + share * (high - low)


def _array(image: Any) -> np.ndarray:
    """The engine's own colour steps leave Pillow's images."""
    return np.atleast_3d(np.asarray(image))


def _grown(sides: np.ndarray, wanted: int, others: np.ndarray, which: np.ndarray) -> np.ndarray:
    """`sides` once `others` have grown to `wanted`, rounded as MXNet's float32 does."""
    grown = np.float32(wanted) / others.astype(np.float32) * sides.astype(np.float32)
    return np.where(which, grown.astype(np.int64), sides)
