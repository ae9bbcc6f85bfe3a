"""The steps that the keywords of `ImageIter` and `ImageDetIter` stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio import transforms as T
from recordio.fields.rows import Rows
from recordio.images import opencv
from recordio.mx.image.crops import CropObjects, PadObjects
from recordio.mx.io.augment import LIGHTING, LUMA, ResizeShort, Step, between
from recordio.mx.io.normalise import Levels
from recordio.mx.io.parameters import Parameters
from recordio.randomness import Draws
from recordio.transforms.base import Size, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.geometric import first_fit

_MEAN, _STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
_GRAY = np.array([0.21, 0.72, 0.07])
_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Any]:
    """Steps for `ImageIter`'s `aug_list`, to which functions may be added."""
    if rand_resize and not rand_crop:
        raise ValueError("rand_resize needs rand_crop=True")
    p = _parameters(data_shape, resize, inter_method)
    return [
        *[ResizeShort(p)] * (resize > 0),
        CropToShape(p, bool(rand_crop), bool(rand_resize)),
        *[T.RandomHorizontalFlip()] * bool(rand_mirror),
        *_on_floats(mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray),
    ]


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[Any]:
    """Steps for `ImageDetIter`'s `aug_list`. The crop's five settings may be lists, one for each sampler."""
    p = _parameters(data_shape, resize, inter_method)
    steps: list[Any] = [ResizeShort(p)] * (resize > 0)
    if rand_crop > 0:
        settings = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CropObjects(rand_crop, settings))
    steps += [T.RandomHorizontalFlip()] * bool(rand_mirror)
    if rand_pad > 0:
        steps.append(PadObjects(rand_pad, aspect_ratio_range, area_range, max_attempts, pad_val))
    return [
        *steps,
        Stretch(p),
        *_on_floats(mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray),
    ]


@dataclass
class Stretch(Step):
    sets_size = True

    def output_size(self, size: Size | None) -> Size:
        return self.p.data_shape[1:]

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        self.resize(canvas, self.p.data_shape[2], self.p.data_shape[1], draws)


@dataclass
class CropToShape(Stretch):
    """A crop of `data_shape`, or as large a one of its aspect as a small image has, then resized to it."""

    anywhere: bool
    any_size: bool

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        widths, heights = canvas.widths, canvas.heights
        _, height, width = self.p.data_shape
        width = np.where(heights < height, width * heights / height, width)
        height = np.minimum(height, heights)
        width, height = np.minimum(width, widths), np.where(widths < width, height * widths / width, height)
        width, height = (np.maximum(1, side).astype(np.int64) for side in (width, height))
        centred = np.full(len(canvas), not self.anywhere)
        if self.any_size:
            *drawn, centred = first_fit(
                widths, heights, (0.08, 1), lambda shape: (4 / 3) ** (2 * shape - 1), draws
            )
            width, height = np.where(centred, (width, height), drawn)
        spare = np.array([widths - width, heights - height])
        left, top = np.where(centred, spare // 2, (draws.uniform(2) * (spare + 1)).astype(np.int64))
        canvas.crop(left, top, width, height)
        super().apply(canvas, draws)


@dataclass
class Recolour(Transform):
    """MXNet's changes of colour are affine and clip nothing, so an image takes one matrix and a shift."""

    strengths: tuple[float, ...]
    mean: np.ndarray
    std: np.ndarray
    on_values = True

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        *jitters, hue, lighting, gray = self.strengths
        for image, dice in zip(rows.columns["image"].planes(), draws.dice(), strict=True):
            brightness, contrast, saturation = (
                between(1 - most, 1 + most, dice.uniform()) for most in jitters
            )
            # Each of the three keeps or scales an image's luma alike, so their order changes nothing.
            matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
            shift = np.full(
                3, brightness * (1 - contrast) * LUMA @ image.mean(axis=(1, 2)) if jitters[1] else 0.0
            )
            if hue:
                angle = np.pi * dice.uniform(-hue, hue)
                cos, sin = np.cos(angle), np.sin(angle)
                turned = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
                matrix, shift = turned @ matrix, turned @ shift
            shift += LIGHTING @ [lighting * dice.normal() for _ in range(3)]
            if dice.uniform() < gray:
                matrix, shift = np.tile(_GRAY @ matrix, (3, 1)), np.full(3, _GRAY @ shift)
            matrix, shift = matrix / self.std[:, None], (shift - self.mean) / self.std
            image[...] = (
                np.tensordot(matrix.astype(np.float32), image, 1) + shift.astype(np.float32)[:, None, None]
            )


def _on_floats(mean: Any, std: Any, *strengths: float) -> list[Transform]:
    mean, std = _levels("mean", mean, _MEAN, 0), _levels("std", std, _STD, 1)
    return [Levels(0, 1), Recolour(strengths, mean, std)] if any(strengths) else [Levels(mean, std)]


def _levels(name: str, given: Any, usual: tuple[float, ...], neutral: float) -> np.ndarray:
    values = np.ravel(usual if given is True else neutral if given is None or given is False else given)
    if len(values) not in (1, 3):
        raise ValueError(f"{name} is True, or one or three numbers, not {given!r}")
    return np.broadcast_to(values.astype(float), 3)


def _parameters(data_shape: Sequence[int], resize: int, inter_method: int) -> Parameters:
    if inter_method not in opencv.METHODS:
        raise ValueError(f"inter_method is one of {opencv.METHODS}, not {inter_method!r}")
    return Parameters(data_shape=tuple(data_shape), resize=resize, inter_method=inter_method)
