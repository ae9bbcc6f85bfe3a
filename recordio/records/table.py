"""Where each record lies, as flat columns, from a manifest, an `.idx` or a scan; and whether they fit."""

import mmap
import warnings
from array import array
from itertools import chain, pairwise
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.lazy import cached_property
from recordio.records import framing
from recordio.records.idx import REBUILD, read_idx
from recordio.records.keys import Key, Keys, RangeKeys, sorted_rows
from recordio.records.manifest import PAGE_BYTES, PAGE_ROWS, REMEDY, Manifest
from recordio.records.rereading import read_checked
from recordio.records.scan import scan, stored_checksum
from recordio.storage.files import File

_PROBES = 9
_STEP = 1 << 16


class Columns:
    """Offsets, stored sizes and checksums. A size of 0 marks a row that is not loaded yet."""

    def __init__(self, offsets: np.ndarray, sizes: np.ndarray, crcs: np.ndarray | None = None) -> None:
        self.offsets, self.sizes, self.crcs = offsets, sizes, crcs

    @classmethod
    def unloaded(cls, count: int) -> "Columns":
        # Anonymous shared memory costs nothing until touched, and a row that one fork loads serves all.
        memory = mmap.mmap(-1, 16 * count) if count > 4096 else bytearray(16 * count)
        offsets, rest = np.frombuffer(memory, np.int64, count), np.frombuffer(memory, np.uint32)[2 * count :]
        return cls(offsets, rest[:count], rest[count:])

    def part(self, start: int, stop: int) -> "Columns":
        crcs = None if self.crcs is None else self.crcs[start:stop]
        return Columns(self.offsets[start:stop], self.sizes[start:stop], crcs)

    def fill(self, offsets: np.ndarray, sizes: np.ndarray, crcs: np.ndarray | None) -> None:
        self.offsets[:] = offsets
        if self.crcs is not None and crcs is not None:
            self.crcs[:] = crcs
        self.sizes[:] = sizes  # Last, as it tells other threads that the row is there.


class Table:
    """A table that is all in memory."""

    def __init__(self, keys: Keys, columns: Columns, *, gaps: bool = False, idx: File | None = None) -> None:
        self.keys, self.columns = keys, columns
        self.gaps = gaps  # Whether the index was seen to skip records, so that sizes are only upper bounds.
        self._idx = idx

    def forget_idx(self) -> None:
        """For when a record is not where it is listed, as a bad copy of the `.idx` may be in a cache."""
        if self._idx:
            self._idx.forget(0, self._idx.size)

    def key(self, position: int) -> Key:
        return self.keys[position]

    def load(self, positions: np.ndarray | None = None, into: Columns | None = None) -> None:
        """Make sure of the rows at `positions`, or of all, in our own columns or in others."""
        if into is not None:
            into.fill(self.columns.offsets, self.columns.sizes, self.columns.crcs)


class PagedTable(Table):
    """A table that is read from the manifest as it is needed."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.columns, self.gaps = manifest, Columns.unloaded(manifest.count), False
        self._idx = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PagedTable, (self.manifest,)

    @cached_property
    def keys(self) -> Keys:  # type: ignore[override]
        return self.manifest.keys()

    def key(self, position: int) -> Key:
        return self.keys[position] if "keys" in vars(self) else self.manifest.key(position)

    def load(self, positions: np.ndarray | None = None, into: Columns | None = None) -> None:
        columns = into or self.columns
        file = self.manifest.file
        group = max(4, 3 * file.request_bytes // (2 * PAGE_BYTES))  # Pages read together.
        step = group * PAGE_ROWS
        if positions is None:
            missing = [
                at for at in range(0, len(columns.sizes), step) if not columns.sizes[at : at + step].all()
            ]
        else:
            missing = sorted(set((positions[columns.sizes[positions] == 0] // step * step).tolist()))

        def load_pages(start: int) -> None:
            rows = self.manifest.rows(start // PAGE_ROWS, start // PAGE_ROWS + group)
            columns.part(start, start + step).fill(rows["offset"], rows["size"], rows["crc"])

        list(file.map(load_pages, missing))


def from_manifest(rec: File, idx: File | None, manifest: Manifest) -> Table:
    def mismatch(file: File, why: str) -> CorruptRecordError:
        return CorruptRecordError(f"does not match {manifest.file.path}: {why}. {REMEDY}", file.path)

    if rec.size != manifest.rec_size:
        raise mismatch(rec, f"it has {rec.size:,} bytes, not {manifest.rec_size:,}")
    # One damaged record is reported when it is read. If all that are sampled fail, this is another file.
    rows = (
        manifest.rows(at // PAGE_ROWS, at // PAGE_ROWS + 1)[at % PAGE_ROWS]
        for at in _evenly_spaced(manifest.count)
    )
    if manifest.count > 2 and not any(
        _is_intact(rec, *row[["offset", "size", "crc"]].item()) for row in rows
    ):
        raise mismatch(rec, "its records are different")
    table = PagedTable(manifest)
    if idx is not None and not _is_same_text(idx, manifest):
        # Its line ends may have been converted, which changes nothing.
        try:
            keys, offsets = read_idx(idx)
        except CorruptRecordError as error:
            raise mismatch(idx, error.reason.removesuffix(f". {REBUILD}")) from None
        table.load()
        if not np.array_equal(offsets, table.columns.offsets) or keys.as_type(str) != table.keys.as_type(str):
            raise mismatch(idx, "it lists other keys or offsets")
    return table


def _is_intact(rec: File, offset: int, size: int, crc: int) -> bool:
    if not (intact := stored_checksum(rec, offset, size) == crc) and rec.forget(offset, size):
        return stored_checksum(rec, offset, size) == crc
    return intact


def _is_same_text(idx: File, manifest: Manifest) -> bool:
    """A long `.idx` is compared by size alone, as nothing that is read depends on it."""
    # The dearer a request, the less is worth reading: 32 MiB from a disk, and 1 MiB from a store.
    too_long_to_sum = idx.size > (1 << 40) // idx.request_bytes
    return idx.size == manifest.idx_size if too_long_to_sum else manifest.describes(idx)


def from_other_idx(rec: File, idx: File, manifest: Manifest) -> Table:
    """The records that `idx` chooses, with the checksums that the manifest has for them."""
    known = from_manifest(rec, None, manifest)
    known.load()
    keys, offsets = _read_listed(rec, idx)
    columns = known.columns
    order = np.argsort(columns.offsets, kind="stable")
    unknown = ~np.isin(offsets, columns.offsets)
    if unknown.any():
        at = int(unknown.argmax())
        reason = f"{manifest.file.path} knows no such record, so this may be another file's index. {REMEDY}"
        raise CorruptRecordError(reason, idx.path, keys[at], int(offsets[at]))
    rows = order[columns.offsets.searchsorted(offsets, sorter=order)]
    assert columns.crcs is not None
    return Table(keys, Columns(offsets, columns.sizes[rows], columns.crcs[rows]))


def from_scan(rec: File) -> Table:
    offsets, sizes = array("q"), array("I")
    for run in scan(rec):
        offsets.frombytes(run.offsets.tobytes())
        sizes.frombytes(run.sizes.astype(np.uint32).tobytes())
    columns = Columns(np.frombuffer(offsets, np.int64), np.frombuffer(sizes, np.uint32))
    return Table(RangeKeys(0, len(offsets)), columns)


def from_idx(rec: File, idx: File) -> Table:
    keys, offsets = _read_listed(rec, idx)
    sizes = _distances(offsets, rec.size)
    if not len(offsets):
        return Table(keys, Columns(offsets, sizes))

    def slack(at: int) -> int:
        """The bytes between a record and the next one listed, or -1 if there is no such record."""
        offset, end = int(offsets[at]), int(offsets[at]) + int(sizes[at])
        try:
            return end - read_checked(rec, offset, 8, lambda: framing.skip_record(rec.read, offset, end))
        except CorruptRecordError:
            return -1

    def foreign(at: int, why: str) -> CorruptRecordError:
        return CorruptRecordError(f"{why}. {REBUILD}", idx.path, keys[at], int(offsets[at]))

    last, final = int(offsets.argmax()), len(offsets) - 1
    probes = sorted({*_evenly_spaced(len(offsets)), last})
    slacks = dict(zip(probes, rec.map(slack, probes), strict=True))
    if idx.read(idx.size - 1, 1).isdigit() and (
        0 < offsets[final] < offsets[last] and (slacks[final] < 0 or offsets[final] in offsets[:final])
    ):
        raise foreign(final, "the last line seems to be cut off")
    # A few damaged records are for the reads to report.
    failed = [at for at in probes if slacks[at] < 0]
    if len(failed) > max(1, len(probes) // 2):
        raise foreign(failed[-1], f"{rec.path} has no record there: the index is stale, or another file's")
    gaps = any(slacks[at] > 0 for at in probes if at != last)
    if slacks[last] > 0 and not gaps and offsets.min() == 0:
        warn_of_short_idx(rec, idx)
    return Table(keys, Columns(offsets, sizes), gaps=gaps, idx=idx)


def warn_of_short_idx(rec: File, idx: File) -> None:
    warnings.warn(
        f"{idx.path} stops before the end of {rec.path}, whose later records are left out. "
        "If it is stale, rebuild it with `recordio index`.",
        stacklevel=2,
    )


def _read_listed(rec: File, idx: File) -> tuple[Keys, np.ndarray]:
    keys, offsets = read_idx(idx)
    if not len(offsets) and rec.size:
        raise CorruptRecordError(f"lists no records, though {rec.path} is not empty. {REBUILD}", idx.path)
    if len(offsets) and (offsets.max() > rec.size - 8 or np.bitwise_or.reduce(offsets) & 3):
        at = int(((offsets > rec.size - 8) | (offsets & 3 != 0)).argmax())
        reason = (
            f"no record of {rec.path} ({rec.size:,} bytes) can start there: "
            f"the index is stale or another file's, or the records are cut off. {REBUILD}"
        )
        raise CorruptRecordError(reason, idx.path, keys[at], int(offsets[at]))
    return keys, offsets


def _distances(offsets: np.ndarray, end: int) -> np.ndarray:
    """The bytes from each offset to the next greater one: at least its record's stored size."""
    sizes = np.empty(len(offsets), np.uint32)
    ascending = (offsets[1:] > offsets[:-1]).all()
    pieces = (
        (slice(at, at + _STEP) for at in range(0, len(offsets), _STEP)) if ascending else sorted_rows(offsets)
    )
    for rows, next_rows in pairwise(chain(pieces, [None])):
        assert rows is not None
        part = offsets[rows]
        bounds = np.append(part, end if next_rows is None else offsets[next_rows][0])
        following = bounds[1:]
        if (following == part).any():  # A record is listed twice.
            following = bounds[part.searchsorted(part, "right")]
        sizes[rows] = np.minimum(following - part, framing.MAX_STORED_BYTES) & ~3
    return sizes


def _evenly_spaced(count: int) -> list[int]:
    return sorted({step * (count - 1) // (_PROBES - 1) for step in range(_PROBES)}) if count else []
