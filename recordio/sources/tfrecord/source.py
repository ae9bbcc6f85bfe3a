"""TFRecord files as sources: of payloads, of labelled images, or of every feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordio.damage import each_row
from recordio.fields.base import Field, Fields, Listed, Text
from recordio.fields.images import EncodedImage, EncodedImages, ImageField
from recordio.fields.rows import Rows
from recordio.records.blocks import Block
from recordio.sources.options import Opening
from recordio.sources.rec.formats import PayloadFormat
from recordio.sources.sharded import labels
from recordio.sources.sharded.indexing import Index
from recordio.sources.sharded.source import ShardedSource, words
from recordio.sources.tfrecord import example, framing
from recordio.storage.files import File


class Records(ShardedSource):
    """Each record's payload, as `format` reads it."""

    def __init__(
        self, files: Sequence[File], indexes: Sequence[Index], format: PayloadFormat | None = None
    ) -> None:
        tables = [index.tables["records"] for index in indexes]
        super().__init__(files, list(map(len, tables)), [index.digest for index in indexes])
        self.records, self._format = np.concatenate(tables), format or PayloadFormat()
        self.kind, self.fields = self._format.kind, self._format.fields

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.records["size"][positions].astype(np.int64) + framing.FRAME_BYTES

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        records = self.records[positions]
        which = self.file_numbers(positions)
        sizes = self.stored_sizes(positions)
        data, starts, _ = self.fetch(which, records["start"], sizes, compiled)
        block = Block(data, starts + framing.HEAD.size, sizes - framing.FRAME_BYTES)
        as_indexed = words(data)[starts + sizes - 4] == records["crc"]
        if not (as_indexed.all() and framing.all_intact(data, starts, sizes)):
            for row, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
                if not framing.is_intact(data.data[start : start + size]):
                    self.mark(block, row, positions[row], "it fails its checksum")
                elif not as_indexed[row]:
                    self.mark(
                        block,
                        row,
                        positions[row],
                        "it has changed since the file was indexed; run `recordio index`",
                    )
        return block

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        return self._format.parse(block)

    def locate(self, position: int) -> tuple[str, int, int]:
        number, record = self.split(position)
        return self.files[number].path, record, int(self.records["start"][position])


class LabelledImages(Records):
    """The index has each image's place and its label, so no Example is parsed."""

    def __init__(
        self, files: Sequence[File], indexes: Sequence[Index], names: list[str] | None, opening: Opening
    ) -> None:
        super().__init__(files, indexes)
        self._labels = labels.Labels(self.records["label"], names, opening, self.name)
        self.kind, self.fields, self.classes = "images", labels.FIELDS, self._labels.classes

    def labels(self, positions: np.ndarray) -> np.ndarray:
        return self._labels.at(positions, self._why_missing)

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        records = self.records[positions]
        images = EncodedImages(
            block.data, block.starts + records["image"], records["image_size"].astype(np.int64)
        )
        return labels.labelled_rows(images, self.labels(positions), positions)

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages:
        records = self.records[positions]
        starts = records["start"] + framing.HEAD.size + records["image"]
        return self.heads(positions, starts, records["image_size"], size)

    def _why_missing(self, position: int) -> str:
        block = self.read(np.array([position]))
        if block.errors:
            return block.errors[0].reason
        try:
            found = sorted(example.features(block[0], len(block[0])))
        except ValueError as error:
            return str(error)
        return f"it has {', '.join(found)[:200]}, but not one image and one label; {labels.KEEP_THEM}"


class Examples(Records):
    """Each feature is a field, which is None in the records that lack it."""

    fields: Fields

    def __init__(
        self,
        files: Sequence[File],
        indexes: Sequence[Index],
        fields: Fields,
        label: str | None,
        names: list[str] | None,
        opening: Opening,
    ) -> None:
        super().__init__(files, indexes)
        self.kind, self.fields, self._label = "fields", fields, label
        self.classes, self._numbers = labels.numbering(self.records["label"], names, opening, self.name)

    def labels(self, positions: np.ndarray) -> Any:
        stored = labels.renumbered(self.records["label"][positions], self._numbers)
        known = labels.as_stored(stored, self.fields.get("label")) if self._label == "label" else None
        return super().labels(positions) if known is None else known

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        payloads = block.payloads()
        samples = each_row(lambda row: self._sample(payloads[row]), range(len(block)))
        return Rows(
            self.fields, {name: [sample[name] for sample in samples] for name in self.fields}, len(block)
        )

    def _sample(self, data: bytes) -> dict[str, Any]:
        found, sample = example.features(data, len(data)), dict[str, Any]()
        for name, field in self.fields.items():
            sample[name] = value = _value(field, found[name], data) if name in found else None
            if not (field.fits(value) if name in found else field.optional):
                raise ValueError(f"its feature {name!r} is not {field}, as in the other records")
        if self._label and sample.get(self._label) is not None:
            sample[self._label] = labels.renumbered(sample[self._label], self._numbers)
        return sample


def _value(field: Field, feature: example.Feature, data: bytes) -> Any:
    if feature.kind != example.BYTES:
        numbers = feature.numbers(data)
        return numbers.reshape(()) if len(numbers) == 1 and getattr(field, "shape", None) == () else numbers
    item = field.item if isinstance(field, Listed) else type(field)
    values: list[Any] = [data[start:end] for _, start, end in feature.spans]
    if item in (Text, ImageField):
        values = [value.decode() if item is Text else EncodedImage(value) for value in values]
    return values[0] if len(values) == 1 and not isinstance(field, Listed) else values
