"""What a dataset's samples show that their types do not. Each fact is read once, and no image is decoded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio import workers
from recordio.damage import DamagedRows
from recordio.fields.arrays import Array, Marked
from recordio.fields.declaring import Reading, Traits, traits_of
from recordio.fields.images import EncodedImages
from recordio.fields.rows import image_names
from recordio.lazy import cached_property
from recordio.order.groups import NO_GROUP, Groups
from recordio.sources.base import Source
from recordio.sources.sizes import image_sizes
from recordio.transforms.base import Size

_LABELS_A_RUN = 1 << 18


@dataclass(frozen=True)
class Findings:
    positions: list[int]
    # For each image field, each sample's images.
    images: dict[str, list[list[Traits]]]
    # For each field that holds arrays, each sample's shape and bytes.
    arrays: dict[str, list[tuple[tuple[int, ...], int]]]
    whole_labels: bool


class Survey:
    def __init__(self, source: Source, reading: Reading) -> None:
        self._source, self._reading = source, reading
        # A pass over all samples may take minutes, in which a server's clients ask again and again.
        self._passing = workers.Lock()

    @cached_property
    def findings(self) -> Findings:
        positions, rows = self._source.spread()
        if rows is None:
            return Findings([], {}, {}, False)
        names = image_names(self._reading.declare(rows.fields))
        images = {name: traits_of(rows, name, self._reading.upright) for name in names}
        arrays = {
            name: [
                (np.shape(each), np.asarray(each).nbytes)
                for each in column
                if isinstance(each, np.ndarray | Marked)
            ]
            for name, column in rows.columns.items()
            if not isinstance(column, EncodedImages)
        }
        labels = rows.columns.get("label", [()])
        whole = all(isinstance(label, np.floating) and float(label).is_integer() for label in labels)
        return Findings(positions.tolist(), images, arrays, whole)

    @property
    def sizes(self) -> tuple[np.ndarray, dict[int, str]]:
        """The (height, width) of every sample's first image, and why each damaged sample has none."""
        with self._passing:
            return self._sizes

    @property
    def classes(self) -> tuple[Groups, dict[int, str]] | None:
        """The samples of each label, and why each damaged sample has none. None unless each has one label."""
        with self._passing:
            return self._classes

    @cached_property
    def _sizes(self) -> tuple[np.ndarray, dict[int, str]]:
        stored = self._source.fields
        if stored is None:
            stored = getattr(self._source.spread()[1], "fields", None)
        if not len(self._source):
            return np.zeros((0, 2), np.int32), {}
        if not (names := image_names(self._reading.declare(stored or {}, wants_images=True))):
            raise ValueError(f"{self._source.name} has no images, so it has no sizes")
        return image_sizes(self._source, names[0], self._reading.upright)

    @cached_property
    def _classes(self) -> tuple[Groups, dict[int, str]] | None:
        keys, damaged = np.full(len(self._source), NO_GROUP, np.int32), dict[int, str]()
        unusual = False
        for positions, labels in self._labels(damaged):
            if not isinstance(labels, np.ndarray) or labels.ndim != 1:
                return None
            if unusual := not _fit_keys(labels):
                break
            keys[positions] = labels
        if unusual:  # Such as text. These are sorted all at once, which takes far more memory.
            positions, labels = map(np.concatenate, zip(*self._labels(damaged), strict=True))
            keys[positions] = np.unique(labels, return_inverse=True)[1]
        return Groups.of(keys), damaged

    def _labels(self, damaged: dict[int, str]) -> Iterator[tuple[np.ndarray, Any]]:
        """Runs of intact samples' positions, with their labels. `damaged` gets the others."""
        for first in range(0, len(self._source), _LABELS_A_RUN):
            positions = np.arange(first, min(len(self._source), first + _LABELS_A_RUN))
            while len(positions):
                try:
                    yield positions, self._source.labels(positions)
                    break
                except DamagedRows as damage:
                    damaged |= damage.within(positions).reasons
                    positions = np.delete(positions, list(damage.reasons))

    def traits(self, name: str) -> list[Traits]:
        return [traits for own in self.findings.images.get(name, ()) for traits in own]

    def shared_size(self, name: str) -> Size | None:
        """The one size that the field's images share, if they do."""
        sizes = {(traits.height, traits.width) for traits in self.traits(name)}
        return sizes.pop() if len(sizes) == 1 else None

    def extremes(self, name: str) -> list[int]:
        """The positions of the samples whose images are the smallest, largest, widest and tallest."""
        found = zip(self.findings.images.get(name, ()), self.findings.positions, strict=False)
        at = {(own[0].height, own[0].width): position for own, position in found if own}
        measures = (lambda size: size[0] * size[1], lambda size: size[0] / size[1])
        return sorted({at[pick(at, key=measure)] for pick in (min, max) for measure in measures if at})

    @property
    def has_class_labels(self) -> bool:
        """Whether each label is one class's number."""
        fields = self._source.fields or {}
        if not isinstance(label := fields.get("label"), Array) or label.shape != ():
            return self._source.kind == "detection"
        if self._source.kind in ("images", "faces") and label.dtype == "float32":
            # A header stores every label as float32, so only the values tell classes from measurements.
            return self.findings.whole_labels
        return self._source.kind != "protobuf" and np.dtype(label.dtype).kind in "iu"


def _fit_keys(labels: np.ndarray) -> bool:
    if (
        labels.dtype.kind not in "biuf"
        or not -NO_GROUP < float(labels.min()) <= float(labels.max()) < NO_GROUP
    ):
        return False
    return bool((labels.astype(np.int32) == labels).all())
