"""Row groups in memory, for the columns that cannot be read by range."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordio import workers
from recordio.fields.images import ImageField
from recordio.sources.parquet import pages, thrift
from recordio.sources.parquet.columns import Column
from recordio.sources.parquet.files import ParquetShard

# Row groups are kept up to this, and the last two always.
CACHE_BYTES = 1 << 27

_LOCKS = 16
_FEW_ROWS = 4


class RowGroup:
    """Images are left in their pages where that can be done, as pyarrow would copy each several times."""

    def __init__(self, shard: ParquetShard, number: int, columns: Sequence[Column]) -> None:
        self._images: dict[str, tuple[memoryview, np.ndarray]] = {}
        for column in columns:
            if isinstance(column.field, ImageField) and (leaf := shard.bytes_leaf(column.stored)) is not None:
                with contextlib.suppress(*thrift.MALFORMED):  # Then pyarrow reads it, or names the fault.
                    self._images[column.name] = _in_pages(shard, number, leaf)
        # With each repeat of a dictionary's entry counted, which the footer's sizes do not.
        self.image_bytes = sum(int(places[:, 1].clip(0).sum()) for _, places in self._images.values())
        shard.check_size(number, self.image_bytes)
        leaves = shard.leaves([column.stored for column in columns if column.name not in self._images])
        self._table = next(shard.read(leaves, [number])) if leaves else pa.table({})
        self.nbytes = self._table.get_total_buffer_size() + sum(
            len(data) for data, _ in self._images.values()
        )

    def values(self, columns: Sequence[Column], rows: np.ndarray) -> list[list[Any]]:
        """For each column, those rows' values as Python's own."""
        tops = {name: _taken(self._table[name], rows) for name in self._table.column_names}
        values = []
        for column in columns:
            if column.name in self._images:
                data, places = self._images[column.name]
                values.append(
                    [None if size < 0 else data[at : at + size] for at, size in places[rows].tolist()]
                )
            else:
                values.append(list(map(column.pick, tops[column.keys[0]])))
        return values


class GroupCache:
    """Row groups by number. Threads that want the same one wait for a single read."""

    def __init__(self) -> None:
        self._groups: OrderedDict[int, RowGroup] = OrderedDict()
        self._bytes, self._lock, self._reading = 0, workers.Lock(), [workers.Lock() for _ in range(_LOCKS)]

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupCache, ()

    def get(self, number: int, read: Callable[[int], RowGroup]) -> RowGroup:
        with self._reading[number % _LOCKS]:
            with self._lock:
                if number in self._groups:
                    self._groups.move_to_end(number)
                    return self._groups[number]
            group = read(number)
            with self._lock:
                self._groups[number] = group
                self._bytes += group.nbytes
                while len(self._groups) > 2 and self._bytes > CACHE_BYTES:
                    self._bytes -= self._groups.popitem(last=False)[1].nbytes
            return group


def _in_pages(shard: ParquetShard, group: int, leaf: int) -> tuple[memoryview, np.ndarray]:
    """A column's pages, unpacked, and each row's offset and size in them."""
    chunk = shard.chunks[group, leaf]
    data = pages.unpacked(shard.file, *shard.extent(group, leaf), int(chunk["codec"]), int(chunk["size"]))
    rows, top_level = shard.first[group + 1] - shard.first[group], shard.top_level(leaf)
    return data, pages.Values(pa.BufferReader(data)).of_chunk(0, len(data), int(rows), top_level)


def _taken(column: Any, rows: np.ndarray) -> list[Any]:
    if len(rows) <= _FEW_ROWS:
        return [column[row].as_py() for row in rows.tolist()]
    return column.take(rows).to_pylist()
