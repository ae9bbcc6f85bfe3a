"""The files that an iterator's paths name, and their records."""

import contextlib
import glob
import os
import posixpath
import re
import warnings
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.mx import streams
from recordio.records import framing
from recordio.records.listing import UNFINISHED, list_files
from recordio.records.reader import Reader
from recordio.records.shards import Block, Shards, find_files
from recordio.storage.files import is_url

# Past this size, finding the records takes too long to do at each start.
_ALWAYS_SCANNED_BYTES = 1 << 30


def matching(source: str, in_folder: str | None = None) -> list[str]:
    """Paths joined by `;`, each a file, a folder, or a regular expression or glob for a file's name.

    A folder stands for its `.rec` files, or for those that match `in_folder`.
    """
    found: list[str] = []
    for path in filter(None, source.split(";")):
        if os.path.isdir(path):
            found += find_files(os.path.join(glob.escape(path), in_folder) if in_folder else path)
        else:
            found += _by_expression(path) or find_files(path)
    if not found:
        raise ValueError(f"{source!r} names no file")
    return found


def open_records(source: str, index: str) -> Shards:
    """The records that `index` lists, in its order. Without one, all of them, in the files' order."""
    paths = matching(source)
    if not index:
        readers = [_every_record(path) for path in paths]
        return (Shards if all(reader.manifest for reader in readers) else _Gapless)(readers)
    if len(paths) > 1:
        raise ValueError(f"path_imgidx describes one file, but path_imgrec names {len(paths)}; leave it out")
    return Shards([Reader(paths[0], index=index)])


class _Gapless(Shards):
    """Each record that is read must end where the next begins, so an epoch cannot pass over one."""

    def read_block(self, positions: np.ndarray, *, compiled: bool = False) -> Block:
        block, allotted = super().read_block(positions, compiled=compiled), self.stored_sizes(positions)
        # A record takes 8 bytes more than its payload, rounded up to 4, unless it is split in parts.
        for row in (block.sizes + 11 & ~3 != allotted).nonzero()[0].tolist():
            if row not in block.errors:
                self._check_end(int(positions[row]), int(allotted[row]))
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return _Gapless, (self.readers,)

    def _check_end(self, position: int, allotted: int) -> None:
        path, _, offset = self.locate(position)
        file = self.readers[int(self.first.searchsorted(position, "right")) - 1].file
        end = framing.skip_record(file.read, offset, file.size)
        if end < offset + allotted:
            raise RecordIOError(
                f"{path}: the .idx beside it leaves out what lies at offset {end}. For every record, run "
                "`recordio index --all`; for only those listed, give that file as path_imgidx."
            )


def _by_expression(path: str) -> list[str]:
    folder, pattern = posixpath.split(path)  # On Windows too, a backslash belongs to the expression.
    if is_url(path) or os.path.exists(path):
        return []
    try:
        fits, listing = re.compile(pattern).fullmatch, list_files(os.path.join(glob.escape(folder), "*"))
    except (re.error, OSError):
        return []
    for gap in listing.gaps:
        if fits(os.path.basename(str(gap.path)).removesuffix(UNFINISHED)):
            raise gap
    return [file for file in listing.files if fits(os.path.basename(file))]


def _every_record(path: str) -> Reader:
    """An `.idx` that lies beside the file was not asked for, so it may save time but not choose records."""
    if (reader := streams.vouched_for(path)) is not None:
        return reader
    if is_url(path) or os.path.getsize(path) > _ALWAYS_SCANNED_BYTES:
        # The reader warns of an index that stops short.
        with contextlib.suppress(CorruptRecordError, UserWarning), warnings.catch_warnings(action="error"):
            if streams.lists_everything(reader := Reader(path)):
                return reader
    return Reader(path, index=False)
