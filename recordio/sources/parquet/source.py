"""Parquet files as sources: of labelled images, or of every column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordio.fields.arrays import Array
from recordio.fields.base import Fields
from recordio.fields.images import EncodedImages
from recordio.fields.payload import pack_fields
from recordio.fields.rows import Rows
from recordio.records.blocks import Block
from recordio.sources.options import Opening
from recordio.sources.parquet.columns import Column
from recordio.sources.parquet.files import ParquetShard
from recordio.sources.parquet.rows import ParquetRows
from recordio.sources.rec.formats import StructuredFormat
from recordio.sources.sharded import labels
from recordio.sources.sharded.indexing import for_each

_NO_IMAGE = "its image is null, or only a path. `datasets` embeds the files with `embed_table_storage`"


class LabelledImages(ParquetRows):
    """A sample's payload is its image."""

    kind, fields = "images", labels.FIELDS

    def __init__(
        self, shards: Sequence[ParquetShard], image: Column, label: Column, opening: Opening
    ) -> None:
        super().__init__(shards, [image], opening)
        stored, names = _stored_labels(shards, label)
        self._image, self._labels = image.name, labels.Labels(stored, names, opening, self.name)
        self.classes = self._labels.classes
        self.depends_on(stored)

    def labels(self, positions: np.ndarray) -> np.ndarray:
        return self._labels.at(positions, lambda _: f"its label is null or NaN; {labels.KEEP_THEM}")

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        reasons: dict[int, str] = {}
        if self.places:
            block = self.read_ranged(self._image, positions, compiled)
        else:
            values, reasons = self.read_grouped(positions)
            data, bounds = self.joined([image or b"" for image in values[self._image]])
            block = Block(data, bounds[:-1], np.diff(bounds))
        for row in np.flatnonzero(block.sizes == 0).tolist():
            if row not in block.errors:
                self.mark(block, row, positions[row], reasons.get(row, _NO_IMAGE))
        return block

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        images = EncodedImages(block.data, block.starts, block.sizes)
        return labels.labelled_rows(images, self.labels(positions), positions)


class Table(ParquetRows):
    """Each column is a field. A sample's payload is what `Writer.write_sample` would store."""

    kind = "fields"
    fields: Fields

    def __init__(
        self,
        shards: Sequence[ParquetShard],
        columns: Sequence[Column],
        label: Column | None,
        opening: Opening,
    ) -> None:
        super().__init__(shards, columns, opening)
        self._columns, self.fields = columns, {column.name: column.field for column in columns}
        self._format, self._label = StructuredFormat(self.fields), label
        self._stored, names = np.empty(0), list(label.classes) if label and label.classes else None
        if label and isinstance(label.field, Array) and label.field.shape == ():
            self._stored = _stored_labels(shards, label)[0]
            self.depends_on(self._stored)
        self.classes, self._numbers = labels.numbering(self._stored, names, opening, self.name)

    def labels(self, positions: np.ndarray) -> Any:
        if not (len(self._stored) and self._label and self._label.name == "label"):
            return super().labels(positions)
        known = labels.as_stored(labels.renumbered(self._stored[positions], self._numbers), self._label.field)
        return super().labels(positions) if known is None else known

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        values, reasons = self.read_grouped(positions)
        for name, places in self.places.items():
            ranged = self.read_ranged(name, positions, compiled)
            reasons |= {row: error.reason for row, error in ranged.errors.items()}
            present = (places["size"][positions] >= 0).tolist()
            values[name] = [
                own if there else None for own, there in zip(ranged.payloads(), present, strict=True)
            ]
        payloads = []
        for row in range(len(positions)):
            try:
                payloads.append(b"" if row in reasons else self._payload(values, row))
            except ValueError as error:
                reasons[row] = str(error)
                payloads.append(b"")
        data, bounds = self.joined(payloads)
        block = Block(data, bounds[:-1], np.diff(bounds))
        for row, reason in sorted(reasons.items()):
            self.mark(block, row, positions[row], reason)
        return block

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        return self._format.parse(block)

    def _payload(self, values: dict[str, list[Any]], row: int) -> bytes:
        sample = {column.name: column.value(values[column.name][row]) for column in self._columns}
        if self._numbers is not None and self._label and sample[self._label.name] is not None:
            sample[self._label.name] = labels.renumbered(sample[self._label.name], self._numbers)
        return pack_fields(sample)


def _stored_labels(shards: Sequence[ParquetShard], label: Column) -> tuple[np.ndarray, list[str] | None]:
    """Each row's number or NaN, and the classes. Text is numbered in sorted order."""

    def of_shard(shard: ParquetShard) -> list[Any]:
        shard.group_bytes(leaves := shard.leaves([label.stored]))
        tables = shard.read(leaves, np.flatnonzero(np.diff(shard.first)).tolist())
        return [chunk for table in tables for chunk in _flat(table).chunks]

    arrays = [
        own for each in for_each(of_shard, shards, [shard.file.path for shard in shards]) for own in each
    ]
    names = None if label.classes is None else list(label.classes)
    if isinstance(label.field, Array):
        numbers = [own.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for own in arrays]
    else:
        arrays = [own.dictionary_encode() for own in arrays]
        names = sorted({name for own in arrays for name in own.dictionary.to_pylist()})
        known = {name: float(number) for number, name in enumerate(names)}
        numbers = [
            pa.array([known[name] for name in own.dictionary.to_pylist()], pa.float64())
            .take(own.indices)
            .to_numpy(zero_copy_only=False)
            for own in arrays
        ]
    return np.concatenate([np.empty(0), *numbers]), names


def _flat(table: Any) -> Any:
    """The one column of plain values in a table."""
    while pa.types.is_struct(table[0].type):
        table = table.flatten()
    return table[0]
