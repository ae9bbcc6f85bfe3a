"""What the record iterators make of a record: MXNet's labels, and its way of decoding."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.damage import DamagedRows, each_row
from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Padding, Sizes
from recordio.fields.corners import Corners
from recordio.fields.images import MODES, EncodedImages, ImageField
from recordio.images.pictures import Pictures
from recordio.mx import decoding
from recordio.sources.lists import read_list
from recordio.sources.rec.detection import object_rows
from recordio.sources.rec.labelled import Headers, ImageFormat

# A detection label begins with the image's channels, height and width, and the count of what follows.
DETECTION_PREFIX = 4


class ListedLabels:
    """The labels of a `.lst` file, by id."""

    def __init__(self, path: str) -> None:
        ids, widths, lines, values = array("Q"), array("q"), array("q"), array("f")
        for row in read_list(path):
            ids.append(row.id)
            widths.append(len(row.labels))
            lines.append(row.line)
            values.extend(row.labels)
        if not ids:
            raise RecordIOError(f"{path} lists no labels")
        order = np.argsort(ids, kind="stable")
        self.path, self._values, self._ids = path, np.asarray(values), np.asarray(ids)[order]
        self.widths, self._ends = np.asarray(widths)[order], np.cumsum(widths)[order]
        for at in np.flatnonzero(self._ids[1:] == self._ids[:-1]).tolist():
            if not np.array_equal(self._label(at), self._label(at + 1)):
                first, second = (lines[row] for row in order[at : at + 2])
                raise RecordIOError(
                    f"{path}: lines {first} and {second} give id {self._ids[at]} other labels"
                )

    def of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many labels each id has, and all of them end to end. Raises `DamagedRows`."""
        places = self._ids.searchsorted(ids).clip(max=len(self._ids) - 1)
        if missing := np.flatnonzero(self._ids[places] != ids).tolist():
            raise DamagedRows({row: f"its id, {ids[row]}, is not in {self.path}" for row in missing})
        return self.widths[places], np.concatenate([self._label(at) for at in places.tolist()])

    def every_label(self) -> list[np.ndarray]:
        return list(map(self._label, range(len(self._ids))))

    def _label(self, at: int) -> np.ndarray:
        return self._values[self._ends[at] - self.widths[at] : self._ends[at]]


class _Image(ImageField):
    surveyed = False

    def decoder(self, images: EncodedImages) -> Pictures:
        return decoding.pictures(*images, MODES[self.channels], self.upright)


class Labelled(ImageFormat):
    """Each record has `width` labels. With `first_only`, as in a face set, only its first counts."""

    def __init__(self, width: int, listed: ListedLabels | None, first_only: bool = False) -> None:
        super().__init__(width)
        self.fields = self.fields | {"image": _Image()}
        self.listed, self.first_only = listed, first_only

    def label_columns(self, headers: Headers) -> dict[str, Any]:
        if self.listed is None and self.width == 1 and (self.first_only or headers.flags.max() <= 1):
            return {"label": headers.nth_labels()}
        return {"label": self.shaped(*self.labels_of(headers))}

    def labels_of(self, headers: Headers) -> tuple[np.ndarray, np.ndarray]:
        listed = self.listed
        widths, values = listed.of(headers.ids) if listed else (headers.widths, headers.all_labels())
        if self.width > 0 and (wrong := np.flatnonzero(widths != self.width).tolist()):
            where = f" in {listed.path}" if listed else ""
            raise DamagedRows(
                {row: f"it has {widths[row]} labels{where}, but label_width is {self.width}" for row in wrong}
            )
        return widths, values


class Detected(Labelled):
    """Each record has `width` labels, or any number if that is below 1."""

    def __init__(self, width: int, listed: ListedLabels | None, label: "DetectionLabel") -> None:
        super().__init__(width, listed)
        self.fields, self._room = self.fields | {"label": label}, label.length - DETECTION_PREFIX

    def label_columns(self, headers: Headers) -> dict[str, Any]:
        widths, values = self.labels_of(headers)
        if wide := np.flatnonzero(widths > self._room).tolist():
            raise DamagedRows({row: f"its {widths[row]} labels do not fit in {self._room}" for row in wide})
        return {"label": np.split(values, np.cumsum(widths)[:-1])}


@dataclass(frozen=True, kw_only=True)
class DetectionLabel(Array):
    """MXNet's label: `DETECTION_PREFIX` values, the stored label with its objects moved, then `fill`."""

    on_image = True
    length: int
    channels: int

    def load(self, values: Any, sizes: Sizes) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each stored label, with its objects as corners in pixels, the class, and any other values."""
        assert sizes is not None
        stored = each_row(lambda row: object_rows(values[row]), range(len(values)))
        column, widest = [], max(objects.shape[1] for objects in stored)
        for label, objects, scale in zip(values, stored, sizes[:, [1, 0, 1, 0]].astype(float), strict=True):
            boxes = np.zeros((len(objects), widest))
            boxes[:, :4] = objects[:, 1:5] * scale
            boxes[:, 4] = objects[:, 0]
            boxes[:, 5 : objects.shape[1]] = objects[:, 5:]
            # Some lists pad with rows of -1.
            column.append((label, boxes[(objects[:, 0] >= 0) | (objects[:, 3] > objects[:, 1])]))
        return column

    def follow(self, column: Any) -> "Objects":
        return Objects(self, column)

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, None]:
        return np.array(column), None


class Objects(Corners):
    """The boxes of MXNet's detection labels, which its steps clip and drop by rules of their own."""

    # Each image's width and height, once it has its last size. It may not fill its place in the batch.
    frames: np.ndarray

    def __init__(self, field: DetectionLabel, column: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        self.field, self._stored = field, [label for label, _ in column]
        super().__init__([boxes for _, boxes in column])

    def keep(self, kept: np.ndarray) -> None:
        self.table, self.owners = self.table[kept], self.owners[kept]

    def column(self) -> np.ndarray:
        labels = np.full((len(self._stored), self.field.length), self.field.fill, np.float32)
        for label, stored, boxes, (width, height) in zip(
            labels, self._stored, self.parts, self.frames.tolist(), strict=True
        ):
            head, each = map(int, stored[:2].tolist())
            first, count = DETECTION_PREFIX + head, head + each * len(boxes)
            label[:first] = self.field.channels, height, width, count, *stored[:head].tolist()
            objects = label[first : DETECTION_PREFIX + count].reshape(-1, each)
            objects[:, 0], objects[:, 5:] = boxes[:, 4], boxes[:, 5:each]
            objects[:, 1:5] = boxes[:, :4] / (width, height, width, height)
        return labels
