"""Dropping boxes, with the masks, keypoints and labels of their objects."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields, TextList
from recordio.fields.coordinates import BoxCount, BoxesField
from recordio.fields.corners import MovingBoxes
from recordio.fields.declaring import Undeclared
from recordio.fields.masks import MaskField
from recordio.fields.rows import Rows
from recordio.randomness import Draws
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas


@dataclass
class SanitizeBoundingBoxes(Transform):
    """Drops boxes that are too small or lie outside the image, with their rows of `Masks` and `Keypoints`.

    `labels_getter` names the other fields that have a row for each box, or is None. By default they are
    `classes` and the arrays or lists with "label" in their names.
    """

    min_size: float = 1.0
    min_area: float = 1.0
    labels_getter: Any = "default"
    only_moves = True

    def __post_init__(self) -> None:
        if not (self.min_size >= 1 and self.min_area >= 1):
            raise ValueError(f"min_size and min_area are at least 1, not {self.min_size} and {self.min_area}")
        given = self.labels_getter
        if not (given is None or isinstance(given, str)):
            if not isinstance(given, Collection) or not all(isinstance(name, str) for name in given):
                raise TypeError(f"labels_getter is a field's name, a list of them, or None, not {given!r}")
            self.labels_getter = tuple(given)

    def labels(self, fields: Fields) -> list[str]:
        given = self.labels_getter
        if given != "default":
            return [given] if isinstance(given, str) else list(given or ())
        named = (name for name in fields if "label" in str(name).lower() or name == "classes")
        return [name for name in named if _has_rows(fields[name])]

    def check(self, fields: Fields) -> None:
        for field in fields.values():
            if isinstance(field, Undeclared) and field.kind != "Mask":
                raise field.refusal(type(self).__name__)
        boxes = [name for name, field in fields.items() if isinstance(field, BoxesField)]
        if len(boxes) != 1:
            raise ValueError(
                f"SanitizeBoundingBoxes needs one field of Boxes, and these have {boxes or 'none'}"
            )
        if unknown := set(self.labels(fields)) - set(fields):
            raise ValueError(f"labels_getter names {sorted(unknown)}, but the fields are {list(fields)}")
        for name in [*boxes, *self.labels(fields)]:
            field = fields[name]
            if isinstance(field, BoxesField) and field.shape == (4,):
                raise ValueError(f"{name!r} is one box, which cannot be dropped; store it as [n, 4]")
            if not (_has_rows(field) or field.on_image) or isinstance(field, MaskField):
                raise ValueError(
                    f"labels_getter names {name!r}, which is {field} and has no row for each box"
                )

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        for boxes in canvas.annotations.values():
            if isinstance(boxes, MovingBoxes):
                # Rounded as the result will be, so that a box on the image's edge is not a hair outside it.
                corners = boxes.table[:, :4].astype(boxes.dtype)
                low, high = corners[:, :2], corners[:, 2:]
                inside = (low >= 0) & (high <= boxes.limits(canvas.widths, canvas.heights))
                sound = (inside & (high - low >= self.min_size)).all(axis=1)
                boxes.drop(~sound | ((high - low).prod(axis=1) < self.min_area))


def drop_objects(rows: Rows, boxes: str, kept: list[np.ndarray], labels: Collection[str]) -> None:
    """Keep only some of each sample's boxes, with their rows of `labels` and of the per-object fields."""
    everywhere = np.ones(len(rows), bool)
    for name, field in rows.fields.items():
        if name == boxes or name in labels or field.per_object():
            there = rows.present.get(name, everywhere) & rows.present.get(boxes, everywhere)
            values = zip(rows.columns[name], kept, there.tolist(), strict=True)
            rows.columns[name] = [_keep(name, value, own) if has else value for value, own, has in values]
            if isinstance(field, Array) and not field.ragged:
                rows.retype(name, replace(field, shape=(None, *(field.shape or ())[1:])))
    count_boxes(rows)


def count_boxes(rows: Rows) -> None:
    """Bring any `BoxCount` up to date."""
    boxes = [rows.columns[name] for name, field in rows.fields.items() if isinstance(field, BoxesField)]
    for name, field in rows.fields.items():
        if isinstance(field, BoxCount) and boxes:
            rows.columns[name] = np.array([len(own) for own in boxes[0]])


def _keep(name: str, value: Any, kept: np.ndarray) -> Any:
    listed = isinstance(value, list)
    if (count := len(value) if listed or np.ndim(value) else "no") != len(kept):
        raise ValueError(
            f"a sample has {len(kept)} boxes, but its {name!r} has {count} rows, so they cannot be dropped "
            "together; labels_getter names the fields that have a row for each box"
        )
    return list(compress(value, kept)) if listed else np.asarray(value)[kept]


def _has_rows(field: Field) -> bool:
    """One number or text describes the whole image."""
    return isinstance(field, TextList) or (
        isinstance(field, Array) and field.shape != () and not field.on_image
    )
