"""Dropping boxes, with the masks, keypoints and labels of their objects."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordio.fields.arrays import Array
from recordio.fields.base import Fields
from recordio.fields.coordinates import BoxCount, BoxesField, MovingBoxes
from recordio.fields.declaring import Undeclared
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
        if self.labels_getter != "default":
            return (
                [self.labels_getter]
                if isinstance(self.labels_getter, str)
                else list(self.labels_getter or ())
            )
        # One number or text describes the whole image.
        single = (name for name, field in fields.items() if _is_single(field) or field.on_image)
        return [name for name in fields.keys() - single if "label" in name.lower() or name == "classes"]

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

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        for boxes in canvas.annotations.values():
            if isinstance(boxes, MovingBoxes):
                # Rounded as the result will be, so that a box on the image's edge is not a hair outside it.
                corners = boxes.table[:, :4].astype(boxes.field.dtype)
                low, high, limits = (
                    corners[:, :2],
                    corners[:, 2:],
                    boxes.limits(canvas.widths, canvas.heights),
                )
                sound = (high - low >= self.min_size) & (low >= 0) & (high <= limits)
                boxes.drop(~sound.all(axis=1) | ((high - low).prod(axis=1) < self.min_area))


def drop_objects(rows: Rows, boxes: str, kept: list[np.ndarray], labels: Collection[str]) -> None:
    """Keep only some of each sample's boxes, with their rows of `labels` and of the per-object fields."""
    for name, field in rows.fields.items():
        if isinstance(field, BoxCount):
            rows.columns[name] = np.array([np.count_nonzero(own) for own in kept])
        elif name == boxes or name in labels or field.per_object():
            there = rows.present.get(name, np.ones(len(rows), bool)).tolist()
            values = zip(rows.columns[name], kept, there, strict=True)
            rows.columns[name] = [_keep(name, value, own) if has else value for value, own, has in values]
            if isinstance(field, Array) and not field.ragged:
                rows.retype(name, replace(field, shape=(None, *(field.shape or ())[1:])))


def _keep(name: str, value: Any, kept: np.ndarray) -> Any:
    if (count := len(value) if isinstance(value, list) or np.ndim(value) else None) != len(kept):
        raise ValueError(
            f"a sample has {len(kept)} boxes, but its {name!r} has {'no' if count is None else count} rows, "
            "so they cannot be dropped together; labels_getter names the fields that have a row for each box"
        )
    return (
        [each for each, keep in zip(value, kept, strict=True) if keep]
        if isinstance(value, list)
        else np.asarray(value)[kept]
    )


def _is_single(field: Any) -> bool:
    example = getattr(field, "example", None) or field
    return field.type in ("text", "bytes", "image") or getattr(example, "shape", None) == ()
