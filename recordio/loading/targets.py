"""Detection samples in the form that torchvision's models take."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from recordio.fields.arrays import Array, exactly
from recordio.fields.coordinates import BoxCount, BoxesField, KeypointsField
from recordio.fields.corners import to_corners
from recordio.fields.masks import MasksField
from recordio.fields.rows import Rows, image_names
from recordio.loading.collate import NoOpCollate

_LABEL_NAMES = ("labels", "classes", "label")
_ROLES = {"boxes": BoxesField, "masks": MasksField, "keypoints": KeypointsField}


@dataclass(frozen=True)
class DetectionCollate(NoOpCollate):
    """A list of float CHW images at their own sizes, and a list of `{"boxes", "labels", ...}`, unpadded.

    Boxes are corners in pixels, and one with no area is dropped with all that belongs to it. `labels` names
    the field of classes, if that is not "labels", "classes" or "label". torchvision keeps the label 0 for the
    background, so `label_offset` is added: by default 1 to a field called "classes", as COCO, YOLO, VOC
    and the `detection` kind give it, and 0 to others.
    """

    labels: str | None = None
    label_offset: int | None = None

    def __call__(self, samples: Sequence[Any]) -> NoReturn:
        raise TypeError("this needs the fields' types, so write Loader(..., collate=DetectionCollate())")

    def images_and_targets(self, rows: Rows, channels_first: bool) -> list[list[Any]]:
        """Of rows whose columns are lists of each sample's values."""
        roles = {role: name for role, kind in _ROLES.items() if (name := _only(rows, role, kind))}
        if len(images := image_names(rows.fields)) != 1 or "boxes" not in roles:
            raise ValueError(
                f"DetectionCollate needs one image and its boxes, and the fields are {list(rows.fields)}; "
                "declare plain arrays, as in fields={'boxes': recordio.Boxes.spec(format='xyxy')}"
            )
        if labels := self._labels_name(rows):
            roles["labels"] = labels
        counts = [name for name, field in rows.fields.items() if isinstance(field, BoxCount)]
        others = [name for name in rows.columns if name not in (*images, *counts, *roles.values())]
        names = dict(zip(others, others, strict=True)) | roles
        offset = self.offset(rows.fields)
        targets = [_target(rows, row, names, offset) for row in range(len(rows))]
        return [[_as_floats(image, channels_first) for image in rows.columns[images[0]]], targets]

    def offset(self, fields: Container[str]) -> int:
        """What is added to the stored labels."""
        return int(self._given_name(fields) == "classes") if self.label_offset is None else self.label_offset

    def _given_name(self, fields: Container[str]) -> str | None:
        return self.labels or next((name for name in _LABEL_NAMES if name in fields), None)

    def _labels_name(self, rows: Rows) -> str | None:
        """None where the objects are all of one class."""
        if self.labels is not None and self.labels not in rows.fields:
            raise ValueError(f"{self} names no field of {list(rows.fields)}")
        if name := self._given_name(rows.fields):
            return name
        arrays = {name: field for name, field in rows.fields.items() if isinstance(field, Array)}
        if others := [name for name, field in arrays.items() if not field.on_image and field.shape != ()]:
            raise ValueError(f"name the field of classes, as in DetectionCollate(labels={others[0]!r})")
        return None


def _only(rows: Rows, role: str, kind: type) -> str | None:
    names = [name for name, field in rows.fields.items() if isinstance(field, kind)]
    if len(names) > 1 and role not in names:
        raise ValueError(f"any of the fields {names} could be the {role}; call the one that is {role!r}")
    return role if role in names else next(iter(names), None)


def _target(rows: Rows, row: int, names: dict[str, str], offset: int) -> dict[str, Any]:
    """`names` has the field for each of the target's keys."""
    target = {key: rows.columns[name][row] for key, name in names.items()}
    fields: Any = {key: rows.fields[name] for key, name in names.items()}
    boxes = np.reshape(() if target["boxes"] is None else target["boxes"], (-1, 4))
    target["boxes"] = boxes = to_corners(boxes, fields["boxes"].format).astype(np.float32)
    if "labels" in target:
        labels = np.reshape(() if target["labels"] is None else target["labels"], -1)
        target["labels"] = exactly(labels, np.int64, "the label") + offset
    else:
        target["labels"] = np.ones(len(boxes), np.int64)
    own = ["boxes", "labels"]
    if isinstance(fields.get("masks"), MasksField):
        masks = fields["masks"].blank() if target["masks"] is None else target["masks"]
        target["masks"], own = (masks != 0).view(np.uint8), [*own, "masks"]
    if isinstance(fields.get("keypoints"), KeypointsField):
        points = fields["keypoints"].blank() if target["keypoints"] is None else target["keypoints"]
        target["keypoints"], own = _with_visibility(points), [*own, "keypoints"]
    if odd := [key for key in own if len(target[key]) != len(boxes)]:
        raise ValueError(
            f"sample {rows.ids[row] if rows.ids is not None else row} has {len(boxes)} boxes, but "
            f"{len(target[odd[0]])} {odd[0]}"
        )
    # torchvision refuses a box with no area, which is what one that has left the image becomes.
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for key, value in target.items():
        if key in own or (getattr(fields[key], "ragged", False) and _has_rows(value, len(boxes))):
            target[key] = value[kept]
    return target


def _has_rows(value: Any, count: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape[:1] == (count,)


def _with_visibility(points: np.ndarray) -> np.ndarray:
    points = points[None] if points.ndim == 2 else points
    whole = np.ones((*points.shape[:-1], 3), np.float32)
    whole[..., : points.shape[-1]] = points
    return whole


def _as_floats(image: Any, channels_first: bool) -> np.ndarray:
    """As `ToTensor` would leave it, unless the recipe has converted it already."""
    image = np.atleast_3d(image)
    image = image if channels_first else image.transpose(2, 0, 1)
    if image.dtype.kind != "u":
        return image
    return np.divide(image, np.iinfo(image.dtype).max, dtype=np.float32, order="C")
