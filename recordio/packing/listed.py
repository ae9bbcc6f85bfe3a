"""Packing a list: its own indexes are the keys, and `extract` may have left details beside it."""

from array import array

import numpy as np

from recordio.errors import RecordIOError
from recordio.fields.rows import Rows
from recordio.images import codec
from recordio.packing import faces
from recordio.packing.payloads import ImageRecords
from recordio.sources.details import Detail, Details
from recordio.sources.rec.detection import object_rows
from recordio.sources.rec.header import pack_header, split_header
from recordio.sources.rec.writer import Writer
from recordio.sources.tables.source import ListedImages


class ListRecords(ImageRecords):
    source: ListedImages

    def __init__(
        self,
        source: ListedImages,
        writer: Writer,
        details: Details,
        with_names: bool = False,
        renumber: bool = False,
        max_labels: int | None = None,
    ) -> None:
        super().__init__(source, writer, with_names)
        assert source.ids is not None
        self._ids, self._details, self._renumber, self._max_labels = source.ids, details, renumber, max_labels
        # Extras are found by a row's index, so indexes must be unique even if they are then renumbered.
        if not renumber or any(detail.trailer for detail in details.records.values()):
            self._check_unique()

    def labels(self, rows: Rows, positions: np.ndarray) -> list[np.ndarray]:
        return [label[: self._max_labels] for label in self.source.stored_labels[positions]]

    def frame(self, position: int, label: np.ndarray, extra: bytes) -> tuple[int | str, bytes, bytes]:
        index = int(self._ids[position])
        detail = self._details.records.get(index) or Detail(index, index, 0, False, self.trailer(position))
        if self._renumber:
            detail = detail._replace(key=self.first_key + position, id=self.first_key + position)
        stored = label if len(label) > 1 or detail.array_label else label.item()
        return detail.key, pack_header(stored, detail.id, detail.id2), detail.trailer

    def check_boxes(self) -> None:
        """One label that is no detection label would keep a detection set from loading."""
        labels = self.source.stored_labels
        for row, label in enumerate(np.split(labels.values, labels.bounds[1:-1])):
            try:
                object_rows(label)
            except ValueError as error:
                raise self.source.error(row, f"{self.writer.path} holds boxes, but {error}") from None

    def _check_unique(self) -> None:
        ordered = np.sort(self._ids)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            first, second = self.source.lines[self._ids == repeated[0]][:2]
            raise RecordIOError(
                f"{self.source.path}: lines {first} and {second} both have the index {repeated[0]}, so one "
                "would hide the other. Give each row its own or, if the list has no extras, use "
                "`recordio pack --renumber`."
            )


class FaceRecords(ListRecords):
    """An InsightFace set: each person's images together, with keys from 1, and then the identities."""

    def ordered(self, positions: np.ndarray) -> np.ndarray:
        self._people, self._last_image = array("f"), b""
        labels = self.source.stored_labels
        return positions[np.argsort(labels.values[labels.bounds[positions]], kind="stable")]

    def write(self, position: int, image: bytes, rest: tuple[int | str, bytes, bytes]) -> str | None:
        self._people.append(np.ravel(split_header(rest[1])[1])[0])
        self._last_image = image
        return super().write(position, image, (len(self._people), *rest[1:]))

    def finish(self) -> list[str]:
        people = np.asarray(self._people)
        self.writer.meta.pop("labels", None)
        notes = faces.write_identities(self.writer, people)
        return notes + faces.write_property(self.writer.path, people, codec.describe(self._last_image)[1:])
