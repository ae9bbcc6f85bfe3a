"""Detection labels: `[A, B, ..., object, object]`, where an object is its class, corners and more."""

from typing import Any

import numpy as np

from recordio.damage import each_row
from recordio.fields.arrays import Array
from recordio.fields.base import Fields
from recordio.fields.coordinates import BoxCount, BoxesField
from recordio.fields.images import ImageField
from recordio.records.shards import Shards
from recordio.sources.rec.labelled import LABEL_FILL, Headers, ImageFormat, stored_labels


def detection_fields(most_boxes: int, in_pixels: bool) -> Fields:
    """The fields of the `detection` kind, whose batches all have room for `most_boxes`."""
    padded: dict[str, Any] = {"dtype": "float32", "capacity": most_boxes, "fill": LABEL_FILL}
    return {
        "image": ImageField(),
        "boxes": BoxesField(shape=(None, 4), fractions=not in_pixels, drops_lost=True, **padded),
        "classes": Array(shape=(None,), per_box=True, **padded),
        "count": BoxCount(dtype="int64", shape=()),
    }


class DetectionFormat(ImageFormat):
    """`width` is the most boxes that an image has. Corners are fractions of the image unless `in_pixels`."""

    kind = "detection"

    def __init__(self, width: int, in_pixels: bool) -> None:
        super().__init__(width)
        self.fields = detection_fields(width, in_pixels)

    def label_columns(self, headers: Headers) -> dict[str, Any]:
        objects = _each_objects(headers.widths, headers.all_labels())
        return {
            "boxes": [each[:, 1:5] for each in objects],
            "classes": [each[:, 0] for each in objects],
            "count": np.array([len(each) for each in objects]),
        }

    def labels(self, shards: Shards, records: np.ndarray) -> list[np.ndarray]:
        """Each image's classes."""
        return [each[:, 0] for each in _each_objects(*stored_labels(shards, records))]


def object_rows(label: np.ndarray) -> np.ndarray:
    """A row for each object, as stored. Raises ValueError if the label is not laid out for detection."""
    head, each = label[:2].tolist() if len(label) >= 2 else (0, 0)
    if (
        not (2 <= head <= len(label) and 5 <= each < 2**16 and head % 1 == each % 1 == 0)
        or (len(label) - head) % each
    ):
        raise ValueError(
            f"its {len(label)} labels, from {label[:2].tolist()}, are not laid out for detection"
        )
    return label[int(head) :].reshape(-1, int(each))


def box_capacity(headers: Headers) -> np.ndarray:
    with np.errstate(all="ignore"):
        count = (headers.flags - headers.nth_labels(0)) // headers.nth_labels(1)
    return np.where((count >= 0) & (count <= headers.flags), count, 0).astype(np.int64)


def _each_objects(widths: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """For each record, its objects as stored, but for the rows of -1 with which some lists pad."""
    labels = np.split(values, np.cumsum(widths)[:-1])
    stored = each_row(lambda row: object_rows(labels[row]), range(len(widths)))
    return [rows[rows[:, 0] >= 0] for rows in stored]
