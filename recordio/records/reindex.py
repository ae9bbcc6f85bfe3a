"""Writing the `.idx` and manifest of records that are already there."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.records.idx import REBUILD
from recordio.records.keys import IntKeys, Keys, RangeKeys
from recordio.records.manifest import IndexWriter
from recordio.records.reader import Reader
from recordio.records.scan import scan
from recordio.records.transaction import Transaction
from recordio.storage.files import PathLike, is_url

_STEP = 1 << 14


@contextmanager
def replace_index(path: PathLike, meta: dict[Any, Any] | None = None) -> Iterator[IndexWriter]:
    """Replace both files at once with the rows added inside the `with`, and leave the `.rec` alone.

    The lock is held throughout, so read the dataset inside it. `meta` is saved as it is at the end.
    """
    if is_url(path):
        raise ValueError(f"{path}: only a local file can be indexed; copy it here first")
    os.stat(path)
    with closing(Transaction(os.fsdecode(path))) as transaction:
        names = transaction.names
        index = IndexWriter(transaction.stage(names.idx), transaction.stage(names.manifest))
        yield index
        index.finish(os.path.getsize(names.rec), {} if meta is None else meta)
        transaction.commit()


def copy_index(reader: Reader, index: IndexWriter, progress: Callable[[int], object] | None = None) -> None:
    """Add a reader's records to `index`, summing them if it has no manifest. `progress` gets bytes read."""
    offsets, keys = reader.offsets, reader.keys
    sizes, crcs = reader.table.columns.sizes, reader.table.columns.crcs
    if crcs is None:
        sizes, crcs = _sum_listed(reader, progress)
    for start in range(0, len(reader), _STEP):
        part = slice(start, start + _STEP)
        index.add(_some(keys, part), offsets[part], sizes[part], crcs[part])


def _some(keys: Keys, part: slice) -> Any:
    if isinstance(keys, RangeKeys):
        return keys.first + np.arange(*part.indices(len(keys)))
    return keys.values[part] if isinstance(keys, IntKeys) else keys[part]


def _sum_listed(reader: Reader, progress: Callable[[int], object] | None) -> tuple[np.ndarray, np.ndarray]:
    offsets = reader.offsets
    order = None if (offsets[1:] >= offsets[:-1]).all() else offsets.argsort()
    sizes, crcs = np.zeros(len(offsets), np.uint32), np.zeros(len(offsets), np.uint32)
    for found in scan(reader.file, checksums=True):
        assert found.crcs is not None
        start, stop = offsets.searchsorted([found.offsets[0], found.offsets[-1] + 1], sorter=order)
        rows = slice(start, stop) if order is None else order[start:stop]
        if np.array_equal(offsets[rows], found.offsets):
            sizes[rows], crcs[rows] = found.sizes, found.crcs
        else:
            at = found.offsets.searchsorted(offsets[rows])
            sizes[rows], crcs[rows] = found.sizes[at] * (found.offsets[at] == offsets[rows]), found.crcs[at]
        if progress:
            progress(int(found.sizes.sum()))
    if not sizes.all():
        row = int(sizes.argmin())
        raise CorruptRecordError(
            f"no record starts here. {REBUILD}", reader.path, reader.keys[row], int(offsets[row])
        )
    return sizes, crcs
