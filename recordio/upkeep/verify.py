"""Checking all of a dataset: its framing, its index, its checksums and, on request, its images."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from recordio.cores import default_threads
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records import framing
from recordio.records.keys import Key
from recordio.records.listing import UNFINISHED, UNFINISHED_REASON, Listing, given_paths
from recordio.records.reader import Reader
from recordio.records.shards import Block, Shards
from recordio.sources.opening import check_options, open_as, recognise
from recordio.sources.options import AmbiguousSource, Opening
from recordio.storage.files import PathLike
from recordio.upkeep.checking import SourceCheck, duplicates_among
from recordio.upkeep.claims import Claims, Fault
from recordio.upkeep.duplicates import Duplicates
from recordio.upkeep.reading import STEP, Progress, are_distinct, runs
from recordio.upkeep.salvage import intact_records, salvage
from recordio.workers import ordered_map

_DECODED_AT_ONCE = 64


@dataclass
class Report:
    records: int = 0
    faults: list[Fault] = field(default_factory=list)
    duplicates: list[list[tuple[str, Key | None]]] = field(default_factory=list)  # Each one's file and key.
    notes: list[str] = field(default_factory=list)
    of_records: bool = True  # Whether the files are `.rec`, which the toolbox can mend.


def verify(
    source: PathLike | Sequence[PathLike],
    *,
    decode: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Read everything and change nothing. Duplicates are sought across all the files, and are not faults.

    `options` are those with which `Dataset` opens a source.
    """
    opening, gaps = Opening(storage_options=storage_options, **options), list[CorruptRecordError]()
    threads, found = threads or default_threads(), _sources(given_paths(source), opening, gaps)
    if {format for format, _ in found} == {"rec"}:
        check_options("rec", opening)
        paths = [path for _, own in found for path in own]
        return _verify_records(Listing(paths, gaps), decode, threads, progress, storage_options)
    report = Report(faults=[Fault.of(gap, "") for gap in gaps], notes=opening.notes, of_records=False)
    with ExitStack() as stack:
        checks = []
        for format, paths in found:
            try:
                checks.append(SourceCheck(stack.enter_context(open_as(format, paths, opening)), decode))
            except AmbiguousSource:
                raise
            except RecordIOError as error:
                report.faults.append(Fault.of(error, paths[0]))
        total = sum(len(check.source) for check in checks)
        for count, faults in chain.from_iterable(check.run(threads) for check in checks):
            report.records += count
            report.faults += faults
            if progress:
                progress(report.records, total)
        report.duplicates = duplicates_among(checks)
    return report


def _sources(
    paths: list[str], opening: Opening, gaps: list[CorruptRecordError]
) -> list[tuple[str, list[str]]]:
    """Each one's format and files. Folders or tables, such as `train` and `val`, are each a source."""
    with suppress(AmbiguousSource):
        format, files = recognise(paths, opening, gaps)
        if len(paths) == 1 or format not in ("table", "coco", "yolo"):
            return [(format, files)]
    gaps.clear()
    return [recognise(path, opening, gaps) for path in paths]


def _verify_records(
    listing: Listing,
    decode: bool,
    threads: int,
    progress: Progress | None,
    storage_options: dict[str, Any] | None,
) -> Report:
    paths, gaps = listing
    faults = [Fault.of(gap, "") for gap in gaps]
    marks = filter(os.path.exists, (path + UNFINISHED for path in paths))  # Of files that were named, too.
    faults += [Fault(mark, None, None, UNFINISHED_REASON) for mark in marks]
    report = Report(faults=list(dict.fromkeys(faults)))
    opened = [_open(path, storage_options, report) for path in paths]
    readers = [reader for reader in opened if reader is not None]
    if not readers:
        return report
    with closing(Shards(readers)) as shards:
        duplicates = Duplicates(shards)
        for reader, first in zip(readers, shards.first.tolist(), strict=False):
            check = _Check(reader, first, duplicates, decode)
            jobs = runs(check.shards, range(len(reader)), _DECODED_AT_ONCE if decode else STEP)
            with closing(ordered_map(check, jobs, threads)) as results:
                for count, faults in results:
                    report.records += count
                    report.faults += faults
                    if progress:
                        progress(report.records, len(shards))
            report.faults += check.conclude(report.notes)
        report.duplicates = [[shards.locate(at)[:2] for at in group] for group in duplicates.groups()]
    return report


def _open(path: str, storage_options: dict[str, Any] | None, report: Report) -> Reader | None:
    """A reader, if the file's index and manifest are sound. If not, all is reported from a slower walk."""
    claims = Claims(path, storage_options)
    try:
        with warnings.catch_warnings(action="ignore"):  # An index that stops early is a fault here.
            reader = Reader(path, storage_options=storage_options)
        distinct = are_distinct([reader.keys])
        reader.table.load()
    except RecordIOError as error:
        found = salvage(claims)
        refusal, losses = Fault.of(error, path), list(found.losses(path))
        report.faults += dict.fromkeys([refusal, *claims.faults, *losses])
        report.records += len(found.rows)
        report.notes.append(f"{path} does not open, so its images and duplicates were not looked at.")
        return None
    if not distinct:
        report.faults += _repeated_keys(reader)
    if claims.idx is None:
        report.notes.append(f"{path} has no .idx. `recordio index` writes one.")
    elif claims.manifest and not claims.idx_is_the_manifests():
        # A reader takes a large index on its size alone.
        listed = claims.by_idx()
        same = listed and np.array_equal(listed.offsets, reader.offsets)
        if not (listed and same and listed.keys.as_type(str) == reader.keys.as_type(str)):
            report.faults.append(Fault(claims.names.idx, None, None, "it does not match the manifest"))
    if claims.manifest is None:
        report.notes.append(
            f"{path} has no checksums, so damage inside a record may pass. `recordio index` adds them."
        )
    return reader


def _repeated_keys(reader: Reader) -> Iterator[Fault]:
    for position, key in enumerate(reader.keys):
        if reader.keys.position(key) != position:
            yield Fault(reader.path, key, int(reader.offsets[position]), "a later record has the same key")


class _Check:
    """Of one file. Called with runs of positions, on several threads."""

    def __init__(
        self,
        reader: Reader,
        first: int,
        duplicates: Duplicates,
        decode: bool,
    ) -> None:
        self.shards = Shards([reader])
        self._reader, self._first, self._duplicates = reader, first, duplicates
        self._gaps: list[tuple[int, int]] = []
        self._decoding = None
        if decode and len(reader):
            from recordio.upkeep.decoding import Decoding  # With all the transforms, which take a while.

            self._decoding = Decoding.of_records(self.shards)

    def __call__(self, run: np.ndarray) -> tuple[int, list[Fault]]:
        block = self.shards.read_block(run)
        faults = {row: Fault.of(error, self._reader.path) for row, error in block.errors.items()}
        self._duplicates.add(run + self._first, block)
        if self._reader.manifest is None:
            self._find_gaps(run, block)
        if self._decoding:
            for row, reason in self._decoding(run, block).items():
                faults[row] = Fault(*self.shards.locate(int(run[row])), reason)
        return len(run), [faults[row] for row in sorted(faults)]

    def conclude(self, notes: list[str]) -> Iterator[Fault]:
        """Account for the bytes that belong to no listed record."""
        reader, columns = self._reader, self._reader.table.columns
        if reader.manifest is not None:
            if (unlisted := reader.file.size - int(columns.sizes.sum(dtype=np.int64))) > 0:
                notes.append(f"{reader.path} has {unlisted:,} bytes that its index leaves out, unchecked.")
            return
        gaps = [(0, int(columns.offsets.min(initial=reader.file.size))), *sorted(self._gaps)]
        unlisted_records: list[int] = []
        for start, end in (gap for gap in gaps if gap[0] < gap[1]):
            found = intact_records(reader.file, None, start, end)
            unlisted_records += found.offsets
            yield from found.losses(reader.path)
        if unlisted_records:
            reason = f"the index leaves out this record ({len(unlisted_records):,} in all)"
            yield Fault(reader.path, None, unlisted_records[0], reason)

    def _find_gaps(self, run: np.ndarray, block: Block) -> None:
        file, columns = self._reader.file, self._reader.table.columns
        # A record takes 8 bytes more than its payload, rounded up to 4, unless it is split in parts.
        for row in np.flatnonzero(block.sizes + 11 & ~3 != columns.sizes[run]).tolist():
            if row not in block.errors:
                offset = int(columns.offsets[run[row]])
                end = offset + int(columns.sizes[run[row]])
                self._gaps.append((framing.skip_record(file.read, offset, end), end))
