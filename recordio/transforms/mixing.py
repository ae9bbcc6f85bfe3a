"""MixUp and CutMix, which blend each real row of a batch with the real row before it."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from recordio.fields.arrays import Array
from recordio.fields.base import Fields, Listed
from recordio.fields.rows import Rows, annotation_names, image_names
from recordio.randomness import Dice, Draws
from recordio.transforms import arguments
from recordio.transforms.base import Transform
from recordio.transforms.distributions import dirichlet


class _Smoothed(Array):
    """The type of labels that have been smoothed, which a second mixer must not do again."""


@dataclass(kw_only=True)
class Mixer(Transform):
    """Labels become float32 rows of `num_classes` shares. `labels_getter` may name the labels' field.

    `label_smoothing` is the share of each label that is spread evenly over all the classes.
    """

    alpha: float = 1.0
    num_classes: int | None = None
    labels_getter: str = "default"
    label_smoothing: float = 0.0
    on_values = True

    def __post_init__(self) -> None:
        self.alpha = arguments.positive(self.alpha, "alpha")
        self.label_smoothing = arguments.share(self.label_smoothing, "label_smoothing")
        if self.num_classes is not None:
            self.num_classes = arguments.whole_number(self.num_classes, "num_classes", 1)
        if not isinstance(self.labels_getter, str):
            raise TypeError(f"labels_getter is the name of the labels' field, not {self.labels_getter!r}")

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} works on a loader's batches: put it last in its transform")

    def mix(self, images: np.ndarray, share: float, dice: Dice) -> float:
        """Change NCHW `images` in place, keeping about `share` of each. Returns the share kept."""
        raise NotImplementedError

    @property
    def labels_name(self) -> str:
        return "label" if self.labels_getter == "default" else self.labels_getter

    def check(self, fields: Fields) -> None:
        images, me = image_names(fields), type(self).__name__
        if annotation_names(fields):
            raise ValueError(f"{me} cannot mix masks or boxes")
        if not images or self.labels_name not in fields:
            raise ValueError(
                f"{me} needs images and a field {self.labels_name!r}; these samples have {list(fields)}"
            )
        for name in [*images, self.labels_name]:
            if fields[name].optional or isinstance(fields[name], Listed):
                raise ValueError(
                    f"{me} needs one image and one label in every sample, and {name!r} is {fields[name]}"
                )

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        real = len(rows) - rows.filler
        labels = self.soften(rows)
        if real < 2:
            return
        for name in image_names(rows.fields):
            dice, column = draws[:1].dice()[0], rows.columns[name]
            images = column.items[:real]
            kept = self.mix(
                images if column.channels_first else images.transpose(0, 3, 1, 2),
                dirichlet(dice, self.alpha, 2)[0],
                dice,
            )
        _blend(labels[:real], kept)

    def soften(self, rows: Rows) -> np.ndarray:
        """Give the labels the form that mixing leaves, which a batch needs even if it does not mix."""
        name, me = self.labels_name, type(self).__name__
        labels = rows.columns[name]
        if isinstance(labels, list) or isinstance(rows.columns[image_names(rows.fields)[0]].items, list):
            raise ValueError(f"{me} works on stacked batches: give it to a loader with the default collate")
        if labels.ndim == 1:
            labels = self._one_hot(labels)
        if labels.ndim != 2 or self.num_classes not in (None, labels.shape[1]):
            raise ValueError(f"{self} needs a class number or a share for each class, not {labels.shape[1:]}")
        labels = rows.columns[name] = labels.astype(np.float32)
        if self.label_smoothing and not isinstance(rows.fields[name], _Smoothed):
            labels *= 1 - self.label_smoothing
            labels += self.label_smoothing / labels.shape[1]
            rows.retype(name, _Smoothed(dtype="float32", shape=labels.shape[1:]))
        return labels

    def _one_hot(self, labels: np.ndarray) -> np.ndarray:
        if self.num_classes is None:
            raise ValueError(f"{type(self).__name__} needs num_classes, since the labels are class numbers")
        hot = labels[:, None] == np.arange(self.num_classes)
        if not (known := hot.any(axis=1)).all():
            raise ValueError(f"the label {labels[~known][0]} is not one of num_classes={self.num_classes}")
        return hot


class MixUp(Mixer):
    """A weighted mean of two images. 8-bit images are rounded."""

    def mix(self, images: np.ndarray, share: float, dice: Dice) -> float:
        _blend(images, share)
        return share


class CutMix(Mixer):
    """A rectangle of one image, pasted on another."""

    def mix(self, images: np.ndarray, share: float, dice: Dice) -> float:
        height, width = images.shape[2:]
        reach = math.sqrt(1 - share) / 2

        def stretch(side: int) -> slice:
            centre, half = dice.below(side), int(reach * side)
            return slice(max(0, centre - half), centre + half)

        patches = images[:, :, stretch(height), stretch(width)]
        patches[...] = np.roll(patches, 1, axis=0)
        return 1 - math.prod(patches.shape[2:]) / (height * width)


def _blend(values: np.ndarray, share: float) -> None:
    """In place, and in groups of rows that fit the cache: the whole batch's temporaries cost far more."""
    precision = np.promote_types(values.dtype, np.float32).type
    group = max(1, (1 << 17) // values[0].size)
    last = values[-1:].copy()
    for stop in range(len(values), 0, -group):
        start = max(0, stop - group)
        others = values[start - 1 : stop - 1] if start else np.concatenate([last, values[: stop - 1]])
        mixed = others * precision(1 - share)
        mixed += values[start:stop] * precision(share)
        values[start:stop] = np.rint(mixed, out=mixed) if values.dtype.kind in "biu" else mixed
