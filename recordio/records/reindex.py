"""Writing the `.idx` and manifest of records that are already there."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.idx import REBUILD
from recordio.records.manifest import IndexWriter
from recordio.records.names import Names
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
        for target in Names.along_links(path)[1:]:
            if os.path.exists(target.journal):
                raise RecordIOError(
                    f"{path} leads to {target.rec}, whose last write is unfinished; index that"
                )
        index = IndexWriter(transaction.stage(names.idx), transaction.stage(names.manifest))
        yield index
        index.finish(os.path.getsize(names.rec), {} if meta is None else meta)
        transaction.commit()


def copy_index(reader: Reader, index: IndexWriter) -> None:
    """Add a reader's records to `index`, summing them if it has no manifest."""
    offsets, keys = reader.offsets, reader.keys
    sizes, crcs = reader.table.columns.sizes, reader.table.columns.crcs
    if crcs is None:
        sizes, crcs = _sum_listed(reader)
    for start in range(0, len(reader), _STEP):
        part = np.arange(start, min(start + _STEP, len(reader)))
        index.add(keys.take(part), offsets[part], sizes[part], crcs[part])


def _sum_listed(reader: Reader) -> tuple[np.ndarray, np.ndarray]:
    offsets = reader.offsets
    order = None if (offsets[1:] >= offsets[:-1]).all() else offsets.argsort()
    sizes, crcs = np.zeros(len(offsets), np.uint32), np.zeros(len(offsets), np.uint32)
    for run in scan(reader.file):
        found = run.offsets
        start, stop = offsets.searchsorted([found[0], found[-1] + 1], sorter=order)
        rows = slice(start, stop) if order is None else order[start:stop]
        at = slice(None) if np.array_equal(offsets[rows], found) else found.searchsorted(offsets[rows])
        sizes[rows], crcs[rows] = run.sizes[at] * (found[at] == offsets[rows]), run.checksums()[at]
    if not sizes.all():
        row = int(sizes.argmin())
        raise CorruptRecordError(
            f"no record starts here. {REBUILD}", reader.path, reader.keys[row], int(offsets[row])
        )
    return sizes, crcs
