"""One `.rec` file as a sequence of payloads."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import RecordIOError
from recordio.lazy import cached_property
from recordio.records import table as tables
from recordio.records.blocks import BlockReader
from recordio.records.framing import CRC_SEED, HEADER, MAGIC
from recordio.records.journal import Committed, open_committed
from recordio.records.keys import Key, Keys
from recordio.records.manifest import Manifest
from recordio.records.names import Names, is_json
from recordio.records.rereading import read_checked
from recordio.records.single import largest_copied, read_payload
from recordio.storage.files import File, Options, PathLike, identity, is_url, open_file

_RUN_RECORDS = 1 << 13
_BLOCK_COST = 3 << 19  # Setting up a block takes as long as reading this many bytes.
_WORTH_A_BLOCK = 2  # Records up to `request_bytes` divided by this are read faster together.
_unpack_header = HEADER.unpack_from


class Reader(Sequence[bytes]):
    """The payloads of a `.rec` file or URL, in the order of its index.

    The index is the manifest, else NAME.idx or the file given as `index`, else a scan of the records,
    which `index=False` asks for whatever lies beside them.
    With a manifest every read is checksummed; `manifest=False` ignores it. Keys are integers if they all
    look so, unless `key_type` says otherwise. A reader is safe in threads and after a fork, and pickles.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        index: PathLike | Literal[False] | None = None,
        manifest: bool = True,
        key_type: Callable[[Any], Any] | None = None,
        storage_options: Options = None,
    ) -> None:
        names = Names.for_reading(path)
        self.path = names.rec
        self.file, idx, manifest_file = open_dataset(names, storage_options)
        self.indexed = idx is not None  # Whether an .idx lies beside it.
        if index is False:
            idx = manifest_file = None
        elif index is not None and (idx is None or identity(os.fsdecode(index)) != identity(names.idx)):
            idx = open_file(index, storage_options)
        self.manifest = (
            Manifest(manifest_file) if manifest and manifest_file and not is_json(manifest_file) else None
        )
        if idx is None:
            self.table = self._read_table(names, None)
        else:
            self.table = read_checked(idx, 0, idx.size, lambda: self._read_table(names, idx))
            idx.close()
        if self.manifest:
            self.manifest.release_file()
        self.meta: dict[Any, Any] = self.manifest.meta if self.manifest else {}
        self._key_type = key_type
        self._prepare()

    def _read_table(self, names: Names, idx: File | None) -> tables.Table:
        rec, manifest = self.file, self.manifest
        if manifest is None:
            return tables.from_idx(rec, idx) if idx else tables.from_scan(rec)
        if idx is None or identity(idx.path) == identity(names.idx_of_manifest):
            return tables.from_manifest(rec, idx, manifest)
        table = tables.from_other_idx(rec, idx, manifest)
        sizes, offsets = table.columns.sizes, table.columns.offsets
        # Beside a link, an index that nobody asked for may be an old copy of the file's own.
        if idx.path == names.idx and len(sizes) and sizes.sum() == offsets[-1] + sizes[-1] < rec.size:
            tables.warn_of_short_idx(rec, idx)
        return table

    def _prepare(self) -> None:
        # Memoryviews give Python integers several times faster than arrays do.
        columns = self.table.columns
        self._offsets, self._sizes = columns.offsets.data, columns.sizes.data
        self._crcs = None if columns.crcs is None else columns.crcs.data
        self._direct = 0 if self.table.gaps else largest_copied(self.file)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: vars(self)[name]
            for name in ("path", "file", "indexed", "manifest", "table", "meta", "_key_type")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, position: Any) -> Any:
        try:
            size = self._sizes[position]
            is_direct = size <= self._direct and size >= 8
        except IndexError:
            raise IndexError(
                f"{self.path} has {len(self)} records, and none at position {position}"
            ) from None
        except TypeError:
            if type(position) is slice:
                return Slice(self, range(len(self))[position])
            raise TypeError(f"a position is an integer, not {position!r}; get() finds a key") from None
        if is_direct:
            stored, crcs = self.file.read(self._offsets[position], size), self._crcs
            magic, length = _unpack_header(stored)
            # The checksum covers the magic.
            is_sound = magic == MAGIC if crcs is None else crc32(stored, CRC_SEED) == crcs[position]
            if is_sound and 8 <= size - length < 12:
                return stored[8 : 8 + length]
        return read_payload(self.file, self.table, range(len(self))[position])

    def __iter__(self) -> Iterator[bytes]:
        return iter(self[:])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Reader({self.path!r}, {len(self)} records)"

    @cached_property
    def keys(self) -> Keys:
        try:
            return self.table.keys.as_type(self._key_type)
        except ValueError as error:
            raise RecordIOError(
                f"{self.path} has a key of another type ({error}); pass key_type=str"
            ) from None

    @property
    def offsets(self) -> np.ndarray:
        """Where each record begins in the file."""
        self.table.load()
        offsets = self.table.columns.offsets.view()
        offsets.flags.writeable = False
        return offsets

    @cached_property
    def fingerprint(self) -> str:
        """The same for a copy. Without a manifest it covers the offsets and a sample of the bytes."""
        if self.manifest and isinstance(self.table, tables.PagedTable):
            return self.manifest.fingerprint()
        columns, size = self.table.columns, self.file.size
        digest = hashlib.blake2b(f"{size} {crc32(columns.offsets.data)}".encode(), digest_size=16)
        if columns.crcs is not None:
            digest.update(columns.crcs.data)
        else:
            span = min(size, 1 << 15)
            for start in sorted({step * (size - span) // 15 for step in range(16)}):
                digest.update(crc32(self.file.read(start, span)).to_bytes(4))
        return digest.hexdigest()

    def get(self, key: Key) -> bytes:
        """The payload with this key: the later one if it is listed twice. An unknown key is a KeyError."""
        position = self.keys.position(key)
        return self[position if position >= 0 else self.position_of(key)]

    def position_of(self, key: Key) -> int:
        position = self.keys.position(key)
        if position < 0:
            raise KeyError(key)
        return position

    def read_many(self, positions: Iterable[int]) -> list[bytes]:
        """The payloads at `positions`. Neighbours are one read, and an object store is asked in parallel."""
        wanted = as_positions(positions)
        if len(wanted) * self.file.request_bytes < _BLOCK_COST:
            return [self[position] for position in wanted.tolist()]
        return list(chain.from_iterable(self._runs(np.where(wanted < 0, wanted + len(self), wanted))))

    def close(self) -> None:
        self.file.close()
        if self.manifest:
            self.manifest.file.close()

    @cached_property
    def _blocks(self) -> BlockReader:
        return BlockReader([self.file], [self.table])

    def _runs(self, positions: np.ndarray | range) -> Iterator[Iterable[bytes]]:
        """The payloads, a cache-sized run at a time. A damaged record raises in its turn."""
        for start in range(0, len(positions), _RUN_RECORDS):
            part = as_positions(positions[start : start + _RUN_RECORDS])
            ends = self._blocks.stored_sizes(part).cumsum()
            runs = np.split(part, np.flatnonzero(np.diff(ends // self.file.run_bytes)) + 1)
            if ends[-1] > self.file.request_bytes // _WORTH_A_BLOCK * len(part):
                yield from (self.file.map(self.__getitem__, run.tolist()) for run in runs)
                continue
            for run in runs:
                block = self._blocks.read(run)
                yield map(block.__getitem__, range(len(run))) if block.errors else block.payloads()


def open_dataset(names: Names, storage_options: Options = None) -> Committed:
    """The `.rec`, `.idx` and manifest of one committed state, on a disk or in a store."""
    if not is_url(names.rec):
        return open_committed(names)
    from recordio.records.upload import open_uploaded

    return open_uploaded(names, storage_options)


class Slice(Sequence[bytes]):
    """Some of a reader's records, read when they are asked for."""

    def __init__(self, reader: Reader, positions: range) -> None:
        self._reader, self._positions = reader, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, at: Any) -> Any:
        chosen = self._positions[at]
        return Slice(self._reader, chosen) if isinstance(chosen, range) else self._reader[chosen]

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self._reader._runs(self._positions))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Slice | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(
            ours == theirs for ours, theirs in zip(self, other, strict=True)
        )

    def __repr__(self) -> str:
        return f"Slice({self._reader.path!r}, {self._positions})"


def as_positions(positions: Iterable[int]) -> np.ndarray:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    array = positions if isinstance(positions, np.ndarray) else np.array(list(positions))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"positions are a flat run of integers, not {array.dtype}{list(array.shape)}")
    return array.astype(np.int64, copy=False)
