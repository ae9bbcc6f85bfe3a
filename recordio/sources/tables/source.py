"""Images that a table names, with labels as an image record would hold them."""

from collections.abc import Sequence

import numpy as np

from recordio.arguments import at_least, one_of
from recordio.errors import RecordIOError
from recordio.fields.base import Fields
from recordio.sources.columns import Column, Ragged, Texts
from recordio.sources.loose import LooseFiles
from recordio.sources.options import Opening
from recordio.sources.rec.detection import detection_fields, object_rows
from recordio.sources.rec.header import pack_header
from recordio.sources.rec.labelled import ImageFormat

_EXACT_IN_FLOAT32 = 2**24


class ListedImages(LooseFiles):
    """`stored_labels` are as the table gives them, and `lines` say where. `ids` are a list's indexes."""

    def __init__(
        self,
        path: str,
        root: str,
        names: Texts,
        labels: Ragged,
        lines: Sequence[int],
        opening: Opening,
        classes: list[str] | None = None,
        ids: np.ndarray | None = None,
    ) -> None:
        self.path, self.lines = path, np.asarray(lines)
        self.stored_labels = Ragged(self._as_float32(labels), labels.lengths)
        if odd := set(labels.rows_of(np.flatnonzero(~np.isfinite(labels.values))).tolist()):
            # Some sets mark an unknown label so, but it is also how a missing value is exported.
            opening.warn(
                f"Rows with a NaN or infinite label, kept as they are: {len(odd):,}, "
                f"from line {self.lines[min(odd)]} of {path}."
            )
        kind, fields, columns = self._as_boxes(opening) or self._as_labels(opening)
        super().__init__(repr(path), kind, fields, root, {"image": names}, columns, opening, classes, ids)

    def error(self, row: int, cause: object) -> RecordIOError:
        return RecordIOError(f"{self.path}, line {self.lines[row]}: {cause}.")

    def _as_float32(self, labels: Ragged) -> np.ndarray:
        for at in np.flatnonzero(np.abs(labels.values) >= _EXACT_IN_FLOAT32).tolist():
            try:
                pack_header(labels.values[at], 0)
            except ValueError as error:
                raise self.error(int(labels.rows_of(at)), error) from None
        with np.errstate(over="ignore"):
            return labels.values.astype(np.float32)

    def _as_labels(self, opening: Opening) -> tuple[str, Fields, dict[str, Column]]:
        labels, widths = self.stored_labels, self.stored_labels.lengths
        widest = int(widths.max())
        if opening.label_width is not None:
            if widest > at_least("label_width", opening.label_width, 1):
                raise self.error(int(widths.argmax()), f"it has {widest} labels, more than label_width")
            widest = opening.label_width
        vary = int(widths.min()) < widest
        column = labels if vary else labels.values if widest == 1 else labels.values.reshape(-1, widest)
        return "images", ImageFormat(widest, vary).fields, {"label": column}

    def _as_boxes(self, opening: Opening) -> tuple[str, Fields, dict[str, Column]] | None:
        """A list is of boxes if most of its labels are laid out so. Then all must be."""
        one_of("box_units", opening.box_units, ("fractions", "pixels"))
        labels = self.stored_labels
        # `pack` copies the labels as they are, whatever they mean.
        if (
            opening.kind == "images"
            or opening.packing
            or (not opening.kind and np.median(labels.lengths) < 2)
        ):
            return None
        objects, faults = [], {}
        for row, label in enumerate(np.split(labels.values, labels.bounds[1:-1])):
            try:
                rows = object_rows(label)
                objects.append(rows[rows[:, 0] >= 0, :5])
            except ValueError as error:
                faults[row] = str(error)
                if opening.kind is None and 4 * len(faults) > len(labels):
                    return None
        counts = np.array(list(map(len, objects)), np.int64)
        if opening.kind is None and not counts.any():
            return None
        if faults:
            raise self.error(min(faults), f"{faults[min(faults)]}; kind='images' reads them as plain labels")
        every = np.concatenate(objects)
        columns: dict[str, Column] = {
            "boxes": Ragged(every[:, 1:].copy(), counts),
            "classes": Ragged(every[:, 0].copy(), counts),
            "count": counts,
        }
        return "detection", detection_fields(int(counts.max()), opening.box_units == "pixels"), columns
