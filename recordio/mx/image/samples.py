"""The samples of `ImageIter` and `ImageDetIter`: from records or a list, decoded as `imdecode` does."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.damage import DamagedRows, each_row
from recordio.fields.arrays import Array
from recordio.fields.base import Field, Sizes
from recordio.fields.images import EncodedImages, ImageField
from recordio.images import codec, headers, opencv
from recordio.images.pictures import Pictures
from recordio.mx import decoding
from recordio.mx.io import files
from recordio.mx.io.labels import DetectionLabel, Labelled, ListedLabels, Objects
from recordio.sources.base import Source, Subset
from recordio.sources.columns import Ragged, Texts
from recordio.sources.lists import read_list
from recordio.sources.loose import LooseFiles
from recordio.sources.opening import open_records
from recordio.sources.options import Opening
from recordio.sources.paths import Locator
from recordio.sources.rec.detection import object_rows
from recordio.sources.rec.labelled import Headers, stored_labels
from recordio.sources.rec.source import RecordSource
from recordio.sources.tables.opening import check_root


class Samples:
    """Images with their labels, which may be of any width until `source` is told their type."""

    def __init__(
        self, records: str, index: str, listing: str, listed: Any, root: str, allow_outside: bool
    ) -> None:
        self._records = open_records(files.open_records(records, index), kind="faces") if records else None
        self._listed = ListedLabels(listing) if records and listing else None
        if self._records is not None:
            return
        if not listing and not isinstance(listed, list):
            raise ValueError("give path_imgrec, path_imglist, or imglist as a list of [label, path]")
        rows = [(row.id, row.labels, row.path) for row in read_list(listing)] if listing else _rows_of(listed)
        self._name, self._root = listing or "imglist", root or "."
        self._opening = Opening(allow_outside=allow_outside or not root)
        locate = Locator(self._root, self._opening)
        self._ids = np.array([row[0] for row in rows], np.uint64)
        self._paths = Texts.of(locate(row[2]) for row in rows)
        values = np.array([value for row in rows for value in row[1]], np.float32)
        self._labels = Ragged(values, [len(row[1]) for row in rows])

    def labels(self) -> Iterable[np.ndarray]:
        """Those that can be read. The others are reported when their samples are loaded."""
        if self._records is None:
            return self._labels[np.arange(len(self._labels))]
        if self._listed:
            return self._listed.every_label()
        records = self._records.in_whole(np.arange(len(self._records)))
        try:
            widths, values = stored_labels(self._records.shards, records)
        except DamagedRows as damage:
            widths, values = stored_labels(self._records.shards, np.delete(records, list(damage.reasons)))
        return np.split(values, np.cumsum(widths)[:-1])

    def source(self, label: Field, upright: bool | None) -> Source:
        fields = {"image": _Image(as_imdecode=upright is None), "label": label}
        if self._records is None:
            given = {"image": self._paths}, {"label": self._labels}, self._opening
            loose = LooseFiles(repr(self._name), "images", fields, self._root, *given, ids=self._ids)
            if len(loose):
                check_root(self._name, loose, self._root, self._opening, "path_root")
            return loose
        first_only = getattr(self._records.format, "identities", None) is not None
        format = _AnyLabels(0, self._listed, first_only and label.shape == ())  # type: ignore[attr-defined]
        format.fields = fields
        return Subset(RecordSource(self._records.shards, format), self._records.chosen)


class _AnyLabels(Labelled):
    def label_columns(self, headers: Headers) -> dict[str, Any]:
        if self.first_only and self.listed is None:
            return {"label": headers.nth_labels()[:, None]}
        widths, values = self.labels_of(headers)
        return {"label": np.split(values, np.cumsum(widths)[:-1])}


@dataclass(frozen=True, kw_only=True)
class _Image(ImageField):
    as_imdecode: bool
    surveyed = False

    def decoder(self, images: EncodedImages) -> Pictures:
        if not (self.as_imdecode and any(map(_may_be_turned, images.files()))):
            return decoding.pictures(*images, "RGB", self.upright and not self.as_imdecode)
        each = images.files()
        return Pictures.decoded(each_row(lambda row: _decoded(bytes(each[row])), range(len(each))))


class FixedLabel(Array):
    """Exactly as many numbers as its shape has."""

    def load(self, values: Any, sizes: Sizes) -> np.ndarray:
        shape: Any = self.shape or ()
        width = int(np.prod(shape))
        if wrong := [row for row, own in enumerate(values) if len(own) != width]:
            raise DamagedRows(
                {row: f"has {len(values[row])} values, but label_width is {width}" for row in wrong}
            )
        return np.reshape(values, (len(values), *shape))


class ObjectRows(DetectionLabel):
    """`length` rows of `channels` values: an object's class, corners as fractions and others, then -1."""

    def load(self, values: Any, sizes: Sizes) -> list[tuple[np.ndarray, np.ndarray]]:
        column = [
            (label, boxes[(boxes[:, 2:4] > boxes[:, :2]).all(axis=1)])
            for label, boxes in super().load(values, sizes)
        ]
        if wrong := [row for row, (label, _) in enumerate(column) if label[1] != self.channels]:
            raise DamagedRows(dict.fromkeys(wrong, f"does not have {self.channels} values for each object"))
        return column

    def follow(self, column: Any) -> Objects:
        return _MovingRows(self, column)


class _MovingRows(Objects):
    def column(self) -> np.ndarray:
        labels = np.full((len(self.frames), self.field.length, self.field.channels), -1, np.float32)
        for label, boxes, size in zip(labels, self.parts, self.frames, strict=True):
            if len(boxes) > len(label):
                raise ValueError(
                    f"a sample has {len(boxes)} objects, and label_shape has room for {len(label)}"
                )
            label[: len(boxes)] = as_label(boxes, size)
        return labels


def as_label(boxes: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """From corners in pixels and then the class, to the class and then corners as fractions of `size`."""
    return np.hstack([boxes[:, 4:5], boxes[:, :4] / np.tile(size, 2), boxes[:, 5:]]).astype(np.float32)


def from_label(label: Any, size: Sequence[int]) -> np.ndarray:
    label = np.asarray(label, np.float64)
    return np.hstack([label[:, 1:5] * np.tile(size, 2), label[:, :1], label[:, 5:]])


def label_shape(labels: Iterable[np.ndarray]) -> tuple[int, int]:
    """The most objects that a label has, and the values of each."""
    most, width = 0, 0
    for label in labels:
        try:
            rows = object_rows(label)
        except ValueError:
            continue
        most, width = max(most, int((rows[:, 3:5] > rows[:, 1:3]).all(axis=1).sum())), width or rows.shape[1]
    if not width:
        raise ValueError("no label is laid out for detection: [2, 5, class, left, top, right, bottom, ...]")
    return most, width


def _rows_of(listed: list[Any]) -> list[tuple[int, Any, str]]:
    return [(at, np.ravel(row[:-1]), os.fspath(row[-1])) for at, row in enumerate(listed, 1)]


def _may_be_turned(file: memoryview) -> bool:
    try:
        return file[6:10] != b"JFIF" and headers.read(file).orientation != 1
    except codec.ImageError:
        return False


def _decoded(data: bytes) -> np.ndarray:
    try:
        return decoding.imdecode(data, opencv.COLOUR, None, True)
    except codec.ImageError as error:
        raise ValueError(str(error)) from None
