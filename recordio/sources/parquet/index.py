"""Scanning a Parquet file for the places of its uncompressed images, so that each can be read alone."""

import contextlib

import numpy as np

from recordio.sources.parquet.files import ParquetShard
from recordio.sources.parquet.pages import Values
from recordio.sources.parquet.thrift import MALFORMED
from recordio.sources.sharded.indexing import Index, Scanner
from recordio.sources.sharded.streams import Reached, buffered
from recordio.storage.files import File, is_url

# A null has the size -1. A value's length is stored in the 4 bytes before `start`.
VALUE = np.dtype([("start", "<i8"), ("size", "<i4")])

_LOCAL_WINDOW = 1 << 12


def is_uncompressed(shard: ParquetShard, leaf: int) -> bool:
    return not shard.chunks["codec"][:, leaf].any()


def places(index: Index, leaf: int, rows: int) -> np.ndarray | None:
    """Of each of the leaf's values, if the index has them."""
    leaves, values = index.meta["leaves"], index.tables["values"]
    if leaf not in leaves or len(values) != rows * len(leaves):
        return None
    return values[leaves.index(leaf) * rows :][:rows]


def _scan(file: File, reached: Reached) -> Index:
    shard, found = ParquetShard(file), {}
    values = Values(buffered(file, reached, file.run_bytes if is_url(file.path) else _LOCAL_WINDOW))
    for leaf, path in enumerate(shard.paths):
        if shard.bytes_leaf(path) == leaf and is_uncompressed(shard, leaf):
            with contextlib.suppress(*MALFORMED):  # pyarrow then reads the column, or says what is wrong.
                found[leaf] = _of_leaf(shard, leaf, values)
    table = np.rec.fromarrays(np.concatenate([np.empty((0, 2), np.int64), *found.values()]).T, VALUE)
    return Index({"values": table.view(np.ndarray)}, {"leaves": list(found), "tails": values.crc})


def _of_leaf(shard: ParquetShard, leaf: int, values: Values) -> np.ndarray:
    found, last_end = [], 0
    for group, rows in enumerate(np.diff(shard.first).tolist()):
        if rows:
            start, end = shard.extent(group, leaf)
            if start < last_end:
                raise ValueError("row groups overlap")
            found.append(values.of_chunk(start, last_end := end, rows, shard.top_level(leaf)))
    return np.concatenate(found)


def _is_possible(index: Index, size: int) -> bool:
    values = index.tables["values"][index.tables["values"]["size"] >= 0]
    inside = (values["start"] >= 4) & (values["start"] <= size - values["size"].astype(np.int64))
    return type(index.meta["leaves"]) is list and bool(inside.all())


SCANNER = Scanner("parquet/1", {"values": VALUE}, _scan, _is_possible)
