"""What a spread of a dataset's samples shows that its types do not. It is read once, and decodes no image."""

from dataclasses import dataclass

import numpy as np

from recordio.fields.arrays import Array, Marked
from recordio.fields.declaring import Reading, Traits, traits_of
from recordio.fields.images import EncodedImages
from recordio.fields.rows import image_names
from recordio.lazy import cached_property
from recordio.sources.base import Source
from recordio.transforms.base import Size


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
