"""Reading any rows of Parquet files: uncompressed images by range, and the rest a row group at a time."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.fields.images import EncodedImages, ImageField
from recordio.records.blocks import Block
from recordio.sources.options import Opening
from recordio.sources.parquet import index
from recordio.sources.parquet.columns import Column
from recordio.sources.parquet.files import ParquetShard
from recordio.sources.parquet.groups import CACHE_BYTES, GroupCache, RowGroup
from recordio.sources.sharded.indexing import for_each, indexes_of, spans_checksum
from recordio.sources.sharded.source import ShardedSource, words

# A shuffle that reads up to this many times the data is not worth a warning.
_TOLERABLE = 3


class ParquetRows(ShardedSource):
    """The values of `columns`."""

    def __init__(self, shards: Sequence[ParquetShard], columns: Sequence[Column], opening: Opening) -> None:
        files = [shard.file for shard in shards]
        self.places, digests = _places(shards, columns, opening)
        spans = for_each(spans_checksum, files, [file.path for file in files])
        contents = [
            [shard.footer_crc for shard in shards],
            spans,
            digests,
            [column.name for column in columns],
        ]
        super().__init__(files, list(map(len, shards)), contents)
        self.shards, self._cache = shards, GroupCache()
        self.grouped = [column for column in columns if column.name not in self.places]
        stored = [column.stored for column in self.grouped]
        self._first_groups = np.cumsum([0, *(len(shard.first) - 1 for shard in shards)])
        self._group_starts = np.concatenate(
            [shard.first[:-1] + at for shard, at in zip(shards, self.first, strict=False)]
        )
        sizes = np.concatenate([shard.group_bytes(shard.leaves(stored)) for shard in shards])
        rows = np.diff(self._group_starts, append=len(self))
        # How many times the data is read if each sample costs its whole row group.
        times = float(sizes @ rows.astype(float)) / max(1, len(self) * self.mean_bytes)
        self._row_bytes = np.maximum(sizes // np.maximum(rows, 1), self._first_image_bytes(rows))
        ranged = sum(int(own["size"].clip(0).sum(dtype=np.int64)) for own in self.places.values())
        self.mean_bytes = (int(self._row_bytes @ rows) + ranged) // max(1, len(self))
        if sizes.sum() > CACHE_BYTES and np.count_nonzero(rows) > 2:
            self.chunk_starts = self._group_starts[rows > 0]
            if times > _TOLERABLE:
                self.random_access_warning = (
                    f"{self.name} is read a row group at a time, so this order reads up to {times:,.0f} "
                    'times the data. Pass shuffle="chunks", or copy it once with `recordio pack`.'
                )

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        sizes = self._row_bytes[self._groups(positions)]
        return sum((np.maximum(own["size"][positions], 0) for own in self.places.values()), sizes)

    def locate(self, position: int) -> tuple[str, int, None]:
        number, row = self.split(position)
        return self.files[number].path, row, None

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages | None:
        places = self.places.get(name) if self.kind == "fields" else next(iter(self.places.values()), None)
        if places is None:
            return None
        return self.heads(positions, places["start"][positions], places["size"][positions], size)

    def close(self) -> None:
        super().close()
        self._cache = GroupCache()

    def read_ranged(self, name: str, positions: np.ndarray, compiled: bool) -> Block:
        """A null has no bytes."""
        places = self.places[name][positions]
        sizes = np.maximum(places["size"], 0).astype(np.int64)
        offsets = np.maximum(places["start"] - 4, 0)
        data, starts, _ = self.fetch(self.file_numbers(positions), offsets, sizes + 4, compiled)
        block = Block(data, starts + 4, sizes)
        for row in np.flatnonzero((words(data)[starts] != sizes) & (places["size"] >= 0)).tolist():
            self.mark(
                block, row, positions[row], "the file has changed since it was indexed; run `recordio index`"
            )
        return block

    def read_grouped(self, positions: np.ndarray) -> tuple[dict[str, list[Any]], dict[int, str]]:
        """The other columns' values as Python's own, and why some rows have none."""
        values: dict[str, list[Any]] = {column.name: [None] * len(positions) for column in self.grouped}
        reasons: dict[int, str] = {}
        order = positions.argsort() if self.grouped else positions[:0]
        groups = self._groups(positions[order])
        within = positions[order] - self._group_starts[groups]
        for first, end in pairwise([*np.flatnonzero(np.diff(groups, prepend=-1)).tolist(), len(order)]):
            rows = order[first:end].tolist()
            try:
                group = self._cache.get(int(groups[first]), self._read_group)
            except CorruptRecordError as error:
                reasons |= dict.fromkeys(rows, error.reason)
                continue
            for own, found in zip(
                values.values(), group.values(self.grouped, within[first:end]), strict=True
            ):
                for row, value in zip(rows, found, strict=True):
                    own[row] = value
        return values, reasons

    def _first_image_bytes(self, rows: np.ndarray) -> int:
        """The first row group's mean. Images that repeat take far more in a batch than in a file."""
        if rows.any() and any(isinstance(column.field, ImageField) for column in self.grouped):
            with suppress(CorruptRecordError):
                group = int(np.flatnonzero(rows)[0])
                return self._cache.get(group, self._read_group).image_bytes // int(rows[group])
        return 0

    def _groups(self, positions: np.ndarray) -> np.ndarray:
        return self._group_starts.searchsorted(positions, "right") - 1

    def _read_group(self, group: int) -> RowGroup:
        number = int(self._first_groups.searchsorted(group, "right")) - 1
        return RowGroup(self.shards[number], group - int(self._first_groups[number]), self.grouped)


def _places(
    shards: Sequence[ParquetShard], columns: Sequence[Column], opening: Opening
) -> tuple[dict[str, np.ndarray], list[bytes]]:
    """For each column that every file holds uncompressed, where its values lie. Also the indexes' digests."""
    filled = [shard for shard in shards if len(shard)]
    leaves = {
        column.name: leaf
        for column in (columns if filled else ())
        if (leaf := filled[0].bytes_leaf(column.stored)) is not None
        and all(index.is_uncompressed(shard, leaf) for shard in filled)
    }
    indexes = indexes_of([shard.file for shard in filled], index.SCANNER, opening) if leaves else []
    places: dict[str, np.ndarray] = {}
    for name, leaf in leaves.items():
        found: list[Any] = [
            index.places(own, leaf, len(shard)) for own, shard in zip(indexes, filled, strict=True)
        ]
        if all(own is not None for own in found):
            places[name] = np.concatenate(found)
    return places, [own.digest for own in indexes]
