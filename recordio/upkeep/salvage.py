"""Finding the intact records of a damaged file, and the place again after each hole."""

import errno
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.images import codec
from recordio.lazy import cached_property
from recordio.records import framing
from recordio.records.framing import MAGIC_BYTES
from recordio.records.scan import scan
from recordio.sources.rec.extras import split_extra
from recordio.sources.rec.header import split_header
from recordio.storage.files import File
from recordio.upkeep.claims import Claims, Fault, Listed
from recordio.upkeep.reading import Progress

UNLISTED = -1
_SEARCH_BYTES = 1 << 16
_SECTOR = 512
_LEAST_RUN, _SIZES_COMPARED = 3, 64  # To tell where in an index a run of records belongs.
_REPORT_EVERY = 1 << 10


@dataclass
class Salvage:
    """The intact records, in the file's order, and what became of the rest."""

    listed: Listed | None
    offsets: array = field(default_factory=lambda: array("q"))
    sizes: array = field(default_factory=lambda: array("I"))
    crcs: array = field(default_factory=lambda: array("I"))
    rows: array = field(default_factory=lambda: array("q"))  # Each one's place in `listed`, or UNLISTED.
    holes: list[tuple[int, int]] = field(default_factory=list)  # Where each begins and ends.
    doubtful: list[int] = field(default_factory=list)  # Offsets of records that may run into a hole.

    def losses(self, path: str) -> Iterator[Fault]:
        """Each listed record that was not found, and each hole that none of those accounts for."""
        lost = np.empty(0, np.int64)
        if self.listed is not None:
            missing = np.flatnonzero(~np.isin(np.arange(len(self.listed.offsets)), np.asarray(self.rows)))
            lost = self.listed.offsets[missing]
            for row, offset in zip(missing.tolist(), lost.tolist(), strict=True):
                yield Fault(path, self.listed.keys[row], offset, "the record is damaged or missing")
        explained = set(lost.tolist())
        for start, end in self.holes:
            if start not in explained:
                yield Fault(path, None, start, f"{end - start:,} bytes hold no intact record")


def salvage(claims: Claims, progress: Progress | None = None) -> Salvage:
    """Check the records against the manifest, else the `.idx`. One that is another file's is ignored."""
    for listing in (claims.by_manifest, claims.by_idx):
        if (listed := listing()) is None:
            continue
        found = intact_records(claims.rec, listed, progress=progress)
        if listed.crcs is None and found.holes:
            _follow_moves(found, listed)
        matched = np.count_nonzero(np.asarray(found.rows) != UNLISTED)
        # Any two files have a record at offset 0.
        if (
            matched > (listed.crcs is None)
            or matched == len(listed.offsets)
            or not _holds_others(found, claims)
        ):
            return found
        path = claims.names.idx if listed.crcs is None else claims.names.manifest
        claims.faults.append(Fault(path, None, None, "it describes another file, and was set aside"))
        claims.meta = claims.meta if listed.crcs is None else {}
    return intact_records(claims.rec, None, progress=progress)


def _follow_moves(found: Salvage, listed: Listed) -> None:
    """Dropped or added bytes move all that follows. With no checksums, a run is known by its sizes."""
    offsets, rows = np.asarray(found.offsets), np.asarray(found.rows)
    order = np.argsort(listed.offsets, kind="stable")
    sizes = np.diff(listed.offsets[order])
    by_size = np.argsort(sizes, kind="stable")
    ascending, moved = sizes[by_size], np.zeros(len(rows), bool)
    edges = [*offsets.searchsorted([end for _, end in found.holes]).tolist(), len(offsets)]
    for start, stop in pairwise(edges):
        if stop - start < _LEAST_RUN or (rows[start:stop] != UNLISTED).all():
            continue
        own = np.diff(offsets[start:stop])
        places = by_size[ascending.searchsorted(own[0]) : ascending.searchsorted(own[0], "right")]
        places = places[places + len(own) <= len(sizes)]
        for step, size in enumerate(own[:_SIZES_COMPARED].tolist()):
            places = places[sizes[places + step] == size]
        if len(places) == 1 and np.array_equal(sizes[places[0] :][: len(own)], own):
            rows[start:stop], moved[start:stop] = order[places[0] :][: stop - start], True
    # These only happened to land where a moved record used to be.
    rows[~moved & np.isin(rows, rows[moved])] = UNLISTED


def _holds_others(found: Salvage, claims: Claims) -> bool:
    """Whether the file is sound by itself, with records at other places than those listed."""
    assert found.listed is not None
    alone = intact_records(claims.rec, None)
    return not alone.holes and not np.isin(np.asarray(alone.offsets), found.listed.offsets).all()


def intact_records(
    file: File,
    listed: Listed | None,
    start: int = 0,
    end: int | None = None,
    progress: Progress | None = None,
) -> Salvage:
    end = file.size if end is None else end
    checker, found = _RecordChecker(file, listed, end), Salvage(listed)
    offset, hole = start, None
    while offset < end:
        for stored in checker.framed_from(offset):
            if (row := checker.row(offset, stored, found)) is None:
                break
            if hole is not None:
                found.holes.append((hole, offset))
                hole = None
            found.offsets.append(offset)
            found.sizes.append(len(stored))
            found.crcs.append(checker.crc)
            found.rows.append(row)
            offset += len(stored)
            if progress and len(found.rows) % _REPORT_EVERY == 0:
                progress(offset, end)
        if offset < end:
            hole = offset if hole is None else hole
            offset = checker.next_candidate(offset)
    if hole is not None:
        found.holes.append((hole, end))
    return found


class _RecordChecker:
    def __init__(self, file: File, listed: Listed | None, end: int) -> None:
        self._file, self._listed, self._end = file, listed, end
        offsets = np.empty(0, np.int64) if listed is None else listed.offsets
        self._order = np.argsort(offsets, kind="stable")
        self._offsets = offsets[self._order]
        self._taken = np.zeros(len(offsets), bool)
        self._alignment = 0  # Of the last record found. It changes only if bytes were dropped or added.
        self._listed_end = (
            0 if listed is None or listed.sizes is None else (offsets + listed.sizes).max(initial=0)
        )
        self.crc = 0

    def framed_from(self, offset: int) -> Iterator[bytes]:
        """The stored bytes of each record from `offset` on, for as long as the framing holds."""
        with suppress(CorruptRecordError), _bad_sectors_as_damage():
            for run in scan(self._file, offset, self._end):
                yield from run.stored()

    def row(self, offset: int, stored: bytes, found: Salvage) -> int | None:
        """The record's place in the listing, UNLISTED if it has none, or None if it is not intact."""
        self.crc = framing.checksum(stored)
        at = int(self._offsets.searchsorted(offset))
        row = int(self._order[at]) if at < len(self._offsets) and self._offsets[at] == offset else UNLISTED
        if self._listed is not None and self._listed.crcs is not None:
            summed = self._by_checksum(row, len(stored))
            if summed is not None:
                self._taken[summed], self._alignment = True, offset % 4
                return summed
            # Only a record that was added later, or left out of the index, has no checksum to fail.
            if row != UNLISTED or (
                offset < self._listed_end and (found.holes or not self._follows(found, offset))
            ):
                return None
        if self._is_inside_a_record(offset, at) or self._swallows_a_record(offset, stored):
            return None
        before_a_hole = not self._begins_a_record(offset + len(stored))
        if before_a_hole and (offset % 4 != self._alignment or not self._may_be_whole(offset, stored, found)):
            return None
        self._alignment = offset % 4
        return row

    def next_candidate(self, offset: int) -> int:
        start, size = offset + 1, _SEARCH_BYTES
        while start < self._end:
            try:
                at = self._read(start, min(size + 3, self._end - start)).find(MAGIC_BYTES)
            except CorruptRecordError:
                # A bad sector: close in on it, and then step over it.
                start, size = (start, size // 2) if size > 1 else (start + _SECTOR - start % _SECTOR, 1)
                continue
            if at >= 0:
                return start + at
            start, size = start + size, min(2 * size, _SEARCH_BYTES)
        return self._end

    def _read(self, offset: int, size: int) -> bytes:
        with _bad_sectors_as_damage():
            return self._file.read(offset, size)

    def _by_checksum(self, row: int, size: int) -> int | None:
        """The listed record with these bytes: the one at this offset, or else one that has moved here."""
        assert self._listed is not None and self._listed.crcs is not None and self._listed.sizes is not None
        crcs, sizes = self._listed.crcs, self._listed.sizes
        if row != UNLISTED and crcs[row] == self.crc and sizes[row] == size and not self._taken[row]:
            return row
        order, ordered = self._sorted_crcs
        crc = np.uint32(self.crc)
        alike = order[ordered.searchsorted(crc) : ordered.searchsorted(crc, "right")]
        alike = alike[(sizes[alike] == size) & ~self._taken[alike]]
        return int(alike[0]) if len(alike) else None

    @cached_property
    def _sorted_crcs(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._listed is not None and self._listed.crcs is not None
        order = np.argsort(self._listed.crcs, kind="stable")
        return order, self._listed.crcs[order]

    def _follows(self, found: Salvage, offset: int) -> bool:
        return offset == (found.offsets[-1] + found.sizes[-1] if found.offsets else 0)

    def _begins_a_record(self, offset: int) -> bool:
        with suppress(CorruptRecordError):
            return MAGIC_BYTES.startswith(self._read(offset, min(4, self._end - offset)))
        return False

    def _is_inside_a_record(self, offset: int, at: int) -> bool:
        """A payload may hold a whole record at an odd offset. The next listed one tells if all have moved."""
        if offset % 4 == self._alignment or at == len(self._offsets) or self._offsets[at] >= self._end:
            return False
        return self._begins_a_record(int(self._offsets[at]))

    def _swallows_a_record(self, offset: int, stored: bytes) -> bool:
        """Whether its length is too great, or bytes are gone from it, so that it takes in the next."""
        at = stored.find(MAGIC_BYTES, 8)
        while at >= 0:
            if at % 4 == 0 or not self._begins_a_record(offset + len(stored)):
                with suppress(CorruptRecordError):
                    end = framing.skip_record(self._read, offset + at, self._end)
                    if (at % 4 == 0 or end > offset + len(stored)) and self._begins_a_record(end):
                        return True
            at = stored.find(MAGIC_BYTES, at + 1)
        return False

    def _may_be_whole(self, offset: int, stored: bytes, found: Salvage) -> bool:
        """With no checksum, for a record that a hole follows: whether the hole seems to begin after it."""
        payload, end = framing.unframe(stored), offset + len(stored)
        *_, (last, length) = framing.parts(self._read, offset, end)
        if any(stored[last - offset + 8 + length :]):  # Padding is zeros.
            return False
        if (image := image_of(payload)) is not None:
            return _ends_well(image)
        with suppress(CorruptRecordError):
            if len(payload) >= 4 and len(set(stored[-4:] + self._read(end, min(4, self._end - end)))) == 1:
                return False
        found.doubtful.append(offset)
        return True


@contextmanager
def _bad_sectors_as_damage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        raise CorruptRecordError("the disk cannot read it") from None


def image_of(payload: bytes) -> memoryview | None:
    """What follows the header, if this is an image record."""
    with suppress(ValueError):
        body = split_header(payload)[-1]
        return body if codec.is_image(body) else None
    return None


def _ends_well(body: memoryview) -> bool:
    try:
        image = bytes(split_extra(body)[0])
        codec.check(image)
    except (ValueError, codec.ImageError):
        return False
    return not image.startswith(b"\xff\xd8") or image.endswith(b"\xff\xd9")
