"""Several `.rec` files as one numbered run of records."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from recordio.lazy import cached_property
from recordio.records.blocks import Block, BlockReader
from recordio.records.keys import Key
from recordio.records.listing import find_files
from recordio.records.names import Names
from recordio.records.reader import Reader, as_positions
from recordio.storage.files import Options, PathLike, is_url
from recordio.storage.pool import overlap

__all__ = ["Block", "Shards", "find_files"]


class Shards:
    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = list(readers)
        self._blocks = BlockReader([reader.file for reader in readers], [reader.table for reader in readers])
        self.first = self._blocks.first
        self.nbytes = sum(reader.file.size for reader in readers)
        # As for a File, by the slowest of them.
        self.request_bytes = max(reader.file.request_bytes for reader in readers)
        self.run_bytes = max(reader.file.run_bytes for reader in readers)

    @classmethod
    def open(
        cls, source: PathLike | Iterable[PathLike], *, manifest: bool = True, storage_options: Options = None
    ) -> "Shards":
        """Open what `find_files` finds. URLs are opened in parallel, as each takes several round trips."""
        paths = find_files(source, storage_options)
        open_one = partial(Reader, manifest=manifest, storage_options=storage_options)
        return cls(list(overlap(open_one, paths) if any(map(is_url, paths)) else map(open_one, paths)))

    def __len__(self) -> int:
        return int(self.first[-1])

    def __getitem__(self, position: int) -> bytes:
        number, position = self._blocks.split(position)
        return self.readers[number][position]

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.readers,)

    @cached_property
    def fingerprint(self) -> str:
        return _joined(self.readers)

    def fingerprint_ignoring_links(self) -> str:
        """As release 0.1 saved it in states: there, a linked file had only the index beside the link."""
        return _joined(map(_without_links, self.readers))

    def locate(self, position: int) -> tuple[str, Key, int]:
        """The path, key and offset of a record, for a message."""
        number, position = self._blocks.split(range(len(self))[position])
        reader = self.readers[number]
        reader.table.load(np.array([position]))
        return reader.path, reader.table.key(position), int(reader.table.columns.offsets[position])

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        """Bytes on disk, framing included: an upper bound where an `.idx` skips records."""
        return self._blocks.stored_sizes(as_positions(positions))

    def read_block(self, positions: np.ndarray, *, compiled: bool = False) -> Block:
        """The checked payloads at `positions`. `compiled` allows Numba, to read them all without the GIL."""
        return self._blocks.read(as_positions(positions), compiled=compiled)

    def read_heads(self, positions: np.ndarray, size: int) -> Block:
        """At most the first `size` bytes of each payload, with no checksum verified."""
        return self._blocks.read(as_positions(positions), head=size)

    def close(self) -> None:
        for reader in self.readers:
            reader.close()
        self._blocks.pool.clear()


def _joined(readers: Iterable[Reader]) -> str:
    fingerprints = " ".join(reader.fingerprint for reader in readers)
    return hashlib.blake2b(fingerprints.encode(), digest_size=16).hexdigest()


def _without_links(reader: Reader) -> Reader:
    """The same records in the same order, described by the files beside its own name alone."""
    names = Names.of(reader.path)
    if is_url(reader.path) or names == Names.for_reading(reader.path):
        return reader
    plain = Reader(reader.path, index=names.idx if os.path.exists(names.idx) else False, manifest=False)
    return plain if np.array_equal(plain.offsets, reader.offsets) else reader
