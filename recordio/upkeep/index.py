"""Writing the `.idx` and manifest of a `.rec`, which is only read."""

import itertools
import os
import shutil
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.images import codec
from recordio.records import framing
from recordio.records.blocks import BlockReader
from recordio.records.keys import RangeKeys, int_keys
from recordio.records.manifest import PAGE_ROWS, IndexWriter
from recordio.records.names import Names
from recordio.records.reindex import replace_index
from recordio.records.scan import payloads, scan
from recordio.records.table import Columns, Table
from recordio.sources.rec.labelled import Headers
from recordio.storage.files import File, PathLike
from recordio.upkeep.claims import Claims, Listed
from recordio.upkeep.copying import summarise_labels
from recordio.upkeep.reading import Progress, steps

# With smaller records, reading them all for their labels costs no more than reading their headers.
_WORTH_A_LABEL_SUMMARY = 1 << 14
_HEAD_BYTES = 256


@dataclass
class Indexed:
    path: str
    records: int = 0
    notes: list[str] = field(default_factory=list)


def index(
    path: PathLike, *, force: bool = False, everything: bool = False, progress: Progress | None = None
) -> Indexed:
    """Keep the keys that there are, and give new ones to records added since.

    Checksums that fail are replaced only with `force`. An `.idx` that picks some of the records goes on
    doing so, unless `everything`.
    """
    meta: dict[Any, Any] = {}
    result = Indexed(os.fspath(path))
    with replace_index(path, meta) as writer:
        claims = Claims(path)
        records = _Scanned(claims.rec, progress)
        same_file = _check_sums(claims, records, force, result.notes)
        meta.update({name: value for name, value in claims.meta.items() if same_file and name != "labels"})
        listed = _usable_keys(claims, records, same_file, result.notes)
        if listed is None:
            listed = Listed(_fresh_keys(claims.rec, records), records.offsets)
        covered = _add(writer, records, listed)
        result.records = len(listed.offsets)
        # An index that has every record up to some point, or that was damaged, made no choice among them.
        if not covered.all():
            rest = np.flatnonzero(~covered)
            if everything or covered[: len(listed.offsets)].all() or claims.faults or result.notes:
                known = claims.by_manifest(checksums=False) if same_file else None
                _add_unlisted(writer, records, rest, listed, known)
                result.records += len(rest)
                result.notes.append(f"Records that the old index left out were added: {len(rest):,}.")
            else:
                result.notes.append(
                    f"The index leaves out {len(rest):,} records, as it did. --all adds them."
                )
        _summarise_labels(claims, records, listed, meta)
    result.notes[:0] = map(str, claims.faults)
    return result


class _Scanned:
    """Each record of a sound file, as its place and checksum, in 12 bytes."""

    def __init__(self, file: File, progress: Progress | None) -> None:
        bounds, crcs = array("q"), array("I")
        for run in scan(file):
            bounds.frombytes(run.offsets.tobytes())
            crcs.frombytes(run.checksums().tobytes())
            if progress:
                progress(bounds[-1], file.size)
        bounds.append(file.size)
        self.bounds, self.crcs = np.asarray(bounds), np.asarray(crcs)
        self.offsets = self.bounds[:-1]

    def __len__(self) -> int:
        return len(self.crcs)

    def places(self, offsets: np.ndarray) -> np.ndarray:
        """Which record begins at each offset, or -1."""
        first = int(self.offsets.searchsorted(offsets[0]))
        if np.array_equal(self.offsets[first : first + len(offsets)], offsets):
            return np.arange(first, first + len(offsets))
        at = self.offsets.searchsorted(offsets)
        return np.where((self.bounds[at] == offsets) & (at < len(self)), at, -1)


def _check_sums(claims: Claims, records: _Scanned, force: bool, notes: list[str]) -> bool:
    """Whether the manifest is about these records. Raises if one fails its checksum, unless `force`."""
    manifest = claims.manifest
    if manifest is None:
        return False
    failed, first = 0, None
    for page in range(-(-manifest.count // PAGE_ROWS)):
        with suppress(CorruptRecordError):  # A damaged page vouches for nothing.
            rows = manifest.rows(page, page + 1)
            at = records.places(rows["offset"])
            wrong = (at < 0) | (records.crcs[at] != rows["crc"]) if len(records) else at < 0
            if wrong.any() and first is None:
                first = page * PAGE_ROWS + int(wrong.argmax()), int(rows["offset"][wrong.argmax()])
            failed += int(wrong.sum())
    if first is not None and not force:
        reason = (
            f"this record is gone or fails its checksum ({failed:,} of {manifest.count:,} do). If the change "
            "was meant, --force replaces the checksums. If not, `recordio repair` copies the intact records."
        )
        raise CorruptRecordError(reason, claims.rec.path, manifest.key(first[0]), first[1])
    if failed:
        notes.append(f"Checksums that failed were replaced: {failed:,} of {manifest.count:,}.")
    return failed <= max(manifest.count // 2, manifest.count == 1)


def _usable_keys(claims: Claims, records: _Scanned, same_file: bool, notes: list[str]) -> Listed | None:
    """The `.idx` if all of it fits, else the manifest, else as much of the `.idx` as can be trusted."""
    if same_file and claims.idx_is_the_manifests():
        known = claims.by_manifest(checksums=False)
        if known is not None and _fitting(records, known) == len(known.offsets):
            return known
    faults = len(claims.faults)
    listed = claims.by_idx()
    fitting = 0 if listed is None else _fitting(records, listed)
    whole = listed is not None and fitting == len(listed.offsets) and len(claims.faults) == faults
    if whole and (fitting or not len(records)):
        return listed
    if claims.idx is not None and claims.idx.size:
        notes.append(f"The old index did not fit. It is kept as {_keep_copy(claims)}.")
    known = claims.by_manifest(checksums=False) if same_file else None
    if known is not None and _fitting(records, known) == len(known.offsets):
        return known
    if listed is None:
        return None
    possible = listed.offsets[listed.offsets >= 0]
    trusted = fitting > max(1, len(possible) // 2) or 0 < fitting == len(possible)
    if (
        trusted
        and len(listed.offsets) == len(records)
        and (listed.offsets == records.offsets).sum() == fitting
    ):
        return Listed(listed.keys, records.offsets)  # Lines are written in the records' order.
    if not trusted or listed.keys.type is str:
        return None
    rows = np.flatnonzero(records.places(listed.offsets) >= 0)
    return Listed(int_keys(np.asarray(listed.keys)[rows].astype(np.int64)), listed.offsets[rows])


def _fitting(records: _Scanned, listed: Listed) -> int:
    return sum(
        int((records.places(listed.offsets[part]) >= 0).sum()) for part in steps(range(len(listed.offsets)))
    )


def _keep_copy(claims: Claims) -> str:
    own = Names.of(claims.names.rec).idx  # Beside a link, as its new index is.
    copy = next(name for n in itertools.count(1) if not os.path.lexists(name := f"{own}.old{n}"))
    return shutil.copyfile(claims.names.idx, copy)


def _fresh_keys(file: File, records: _Scanned) -> Any:
    """Positions, as readers give a file with no index. InsightFace's ranges need the old keys: the ids."""
    if len(records) > 1:
        ends = [framing.read_record(file.read, int(records.offsets[at]), file.size)[0] for at in (0, -1)]
        if any(len(payload) == 32 and payload.startswith(b"\2\0\0\0") for payload in ends):
            ids = array("q", (int.from_bytes(payload[8:15], "little") for payload in payloads(file)))
            if np.array_equal(np.sort(ids), np.arange(len(ids))):
                return int_keys(np.asarray(ids))
    return RangeKeys(0, len(records))


def _add(writer: IndexWriter, records: _Scanned, listed: Listed) -> np.ndarray:
    covered = np.zeros(len(records), bool)
    for part in steps(range(len(listed.offsets))):
        at = records.places(listed.offsets[part])
        offsets = records.bounds[at]
        writer.add(listed.keys.take(part), offsets, records.bounds[at + 1] - offsets, records.crcs[at])
        covered[at] = True
    return covered


def _add_unlisted(
    writer: IndexWriter, records: _Scanned, rest: np.ndarray, listed: Listed, known: Listed | None
) -> None:
    """With the keys that the manifest has for them, or else new ones."""
    earlier: dict[int, Any] = {}
    if known is not None and known.keys.type is listed.keys.type:
        rows = np.flatnonzero(np.isin(known.offsets, records.offsets[rest])).tolist()
        earlier = {
            int(known.offsets[row]): key for row in rows if (key := known.keys[row]) not in listed.keys
        }
    spare: Iterator[Any] = (f"unlisted-{offset}" for offset in records.offsets[rest])
    if listed.keys.type is not str:
        spare = itertools.count(max(itertools.chain(earlier.values(), listed.keys), default=-1) + 1)
    for part in steps(rest):
        offsets = records.bounds[part]
        keys = [earlier[offset] if offset in earlier else next(spare) for offset in offsets.tolist()]
        writer.add(keys, offsets, records.bounds[part + 1] - offsets, records.crcs[part])


def _summarise_labels(claims: Claims, records: _Scanned, listed: Listed, meta: dict[Any, Any]) -> None:
    """Without this, a checksummed file's labels could be trusted only by reading all its images."""
    if claims.rec.size < _WORTH_A_LABEL_SUMMARY * len(records) or not 0 < len(listed.offsets) == len(records):
        return
    sizes = np.diff(records.bounds)[records.places(listed.offsets)].astype(np.uint32)
    blocks = BlockReader([claims.rec], [Table(listed.keys, Columns(listed.offsets, sizes))])
    summed: dict[str, Any] = {}
    for part in steps(range(len(records))):
        heads = blocks.read(part, head=_HEAD_BYTES)
        if heads.errors or not codec.is_image(heads[0][Headers(heads).bodies[0] :]):
            return
        summarise_labels(summed, int(part[0]), heads)
    meta.pop("labels", None)
    meta.update(summed)
