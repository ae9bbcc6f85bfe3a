"""Reading and checking many records at once, with no Python for each."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from recordio.buffers import BufferPool
from recordio.errors import CorruptRecordError
from recordio.records import framing
from recordio.records.framing import LENGTH_BITS, LENGTH_MASK, MAGIC, WORD
from recordio.records.single import DOUBTFUL_SIZE, checked_payload, read_payload
from recordio.records.table import Columns, Table
from recordio.storage.files import File
from recordio.storage.ranges import RangeReader

SPARE = 64


@dataclass
class Block:
    """Payload i is `data[starts[i]:starts[i] + sizes[i]]`. Damaged rows are in `errors`, with size 0."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    errors: dict[int, CorruptRecordError] = field(default_factory=dict)
    crcs: np.ndarray | None = None  # As stored, so that a copy need not sum each record again.

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:
        row = range(len(self))[row]
        if row in self.errors:
            raise self.errors[row]
        start = int(self.starts[row])
        return self.data[start : start + int(self.sizes[row])].tobytes()

    def payloads(self) -> list[bytes]:
        """Every row, a damaged one as empty."""
        spans = zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True)
        if len(self.data) < 2048 * len(self):  # Slices of bytes are made faster than views.
            data = self.data.tobytes()
            return [data[start:end] for start, end in spans]
        view = self.data.data
        return [view[start:end].tobytes() for start, end in spans]

    def stored(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray] | None:
        """As `frame_many` of the payloads, if they still lie framed, back to back, with no magic inside."""
        bounds = np.append(self.starts - 8, self.starts[-1] + (self.sizes[-1] + 3 & ~3))
        if bounds[0] < 0 or not np.array_equal(np.diff(bounds), self.sizes + 11 & ~3):
            return None
        words, heads = self.data.view(WORD), bounds >> 2
        if not (
            (words[heads[:-1]] == MAGIC).all()
            and np.array_equal(words[heads[:-1] + 1], self.sizes)
            and np.count_nonzero(words[heads[0] : heads[-1]] == MAGIC) == len(self)
        ):
            return None
        crcs = self.crcs
        if crcs is None or not framing.all_match(words, heads, crcs):  # The payloads may have been edited.
            crcs = framing.checksums(self.data.data, bounds)
        return [self.data[bounds[0] : bounds[-1]]], bounds - bounds[0], crcs


class BlockReader:
    """The records of one or more files as one numbered run."""

    def __init__(self, files: Sequence[File], tables: Sequence[Table]) -> None:
        self._files, self._tables = files, tables
        self._first = [0, *accumulate(len(table.columns.sizes) for table in tables)]
        self.first = np.array(self._first, np.int64)
        self._bases = np.array([0, *accumulate(file.size for file in files)], np.int64)
        self._columns = tables[0].columns if len(tables) == 1 else Columns.unloaded(self._first[-1])
        self._summed = [table.columns.crcs is not None for table in tables]
        self._all_summed, self._any_summed = all(self._summed), any(self._summed)
        self._gaps = any(table.gaps for table in tables)
        self._ranges = RangeReader(files)
        self.pool = BufferPool()

    def split(self, position: int) -> tuple[int, int]:
        """Which file holds a position, and where in it."""
        number = bisect_right(self._first, position) - 1
        return number, position - self._first[number]

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        if (
            len(positions)
            and not 0 <= positions[positions.argmin()] <= positions[positions.argmax()] < self._first[-1]
        ):
            raise IndexError(f"a position is out of range for {self._first[-1]} records")
        sizes = self._columns.sizes[positions]
        if np.count_nonzero(sizes) < len(sizes):
            missing = np.sort(positions[sizes == 0])
            cuts = missing.searchsorted(self.first).tolist()
            for number in np.flatnonzero(np.diff(cuts)).tolist():
                first, end = self._first[number : number + 2]
                wanted = missing[cuts[number] : cuts[number + 1]] - first
                self._tables[number].load(
                    wanted, None if len(self._tables) == 1 else self._columns.part(first, end)
                )
            sizes = self._columns.sizes[positions]
        return sizes.astype(np.int64)

    def read(self, positions: np.ndarray, *, head: int | None = None, compiled: bool = False) -> Block:
        """The records at `positions`, or only the first `head` bytes of each, unchecked."""
        sizes = self.stored_sizes(positions)
        if not len(positions):
            return Block(np.zeros(SPARE, np.uint8), sizes, sizes)
        which, offsets = self._which(positions), self._columns.offsets[positions]
        order = _sorting(offsets if len(self._files) == 1 else offsets + self._bases[which])
        if order is not None:
            positions, which, offsets, sizes = positions[order], which[order], offsets[order], sizes[order]
        if head is not None:
            block = self._read_heads(positions, which, offsets, sizes, head)
        else:
            if not self._all_summed and (self._gaps or sizes[sizes.argmax()] > DOUBTFUL_SIZE):
                sizes = self._without_gaps(which, offsets, sizes, compiled)
            block = self._read_whole(positions, which, offsets, sizes, compiled)
        if order is None:
            return block
        rows = np.empty_like(order)
        rows[order] = np.arange(len(order))
        errors = dict(sorted((int(order[row]), error) for row, error in block.errors.items()))
        crcs = None if block.crcs is None else block.crcs[rows]
        return Block(block.data, block.starts[rows], block.sizes[rows], errors, crcs)

    def _which(self, positions: np.ndarray) -> np.ndarray:
        if len(self._files) == 1:
            return positions * 0
        return self.first.searchsorted(positions, "right") - 1

    def _fetch(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, compiled: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """A buffer of the ranges back to back, their bounds, and the two words with which each begins."""
        bounds = np.zeros(len(sizes) + 1, np.int64)
        sizes.cumsum(out=bounds[1:])
        data = self.pool.empty((int(bounds[-1]) + SPARE,))
        data.data[-SPARE:] = bytes(SPARE)
        self._ranges.read(which, offsets, bounds, data, compiled=compiled)
        words, heads = data.view(WORD), bounds[:-1] >> 2
        return data, bounds, words[heads], words[1:][heads].astype(np.int64)

    def _without_gaps(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, compiled: bool
    ) -> np.ndarray:
        _, _, magics, lengths = self._fetch(which, offsets, np.minimum(sizes, 8), compiled)
        true_sizes = np.where(magics == MAGIC, (lengths & LENGTH_MASK) + 11 & ~3, 8)
        return np.where(np.array(self._summed)[which], sizes, np.minimum(sizes, true_sizes))

    def _read_whole(
        self, positions: np.ndarray, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, compiled: bool
    ) -> Block:
        data, bounds, magics, lengths = self._fetch(which, offsets, sizes, compiled)
        block = Block(data, bounds[:-1] + 8, lengths)
        # With a flag set, the length word is larger than any whole record.
        odd = (magics != MAGIC) | (lengths + 11 & ~3 != sizes) | (lengths > LENGTH_MASK)
        if self._any_summed and self._columns.crcs is not None:
            block.crcs = self._columns.crcs[positions]
            if not (self._all_summed and framing.all_match(data.view(WORD), bounds >> 2, block.crcs)):
                odd |= (framing.checksums(data.data, bounds) != block.crcs) & np.array(self._summed)[which]
        for row in odd.nonzero()[0].tolist() if np.count_nonzero(odd) else ():
            crc = int(block.crcs[row]) if block.crcs is not None and self._summed[which[row]] else None
            try:  # A split record can be joined from what was read.
                payload = checked_payload(block.data.data[bounds[row] : bounds[row + 1]], crc)
            except CorruptRecordError:
                payload = self._read_again(block, row, int(positions[row]))
            _place(block, row, payload, int(sizes[row]) - 8)
        return block

    def _read_heads(
        self, positions: np.ndarray, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, head: int
    ) -> Block:
        # Reading small records whole makes neighbours one read.
        wanted = framing.stored_size(head)
        taken = np.where(sizes <= wanted + 512, sizes, wanted)
        data, bounds, magics, lengths = self._fetch(which, offsets, taken, compiled=False)
        block = Block(data, bounds[:-1] + 8, np.minimum(lengths, head))
        for row in np.flatnonzero(
            (magics != MAGIC) | (lengths >> LENGTH_BITS != 0) | (lengths + 8 > sizes)
        ).tolist():
            _place(block, row, self._read_again(block, row, int(positions[row]))[:head], head)
        return block

    def _read_again(self, block: Block, row: int, position: int) -> bytes:
        """A payload by the general path, or nothing and an error in the block."""
        number, position = self.split(position)
        try:
            return read_payload(self._files[number], self._tables[number], position)
        except CorruptRecordError as error:
            block.errors[row] = error.with_traceback(None)
            return b""


def _place(block: Block, row: int, payload: bytes, room: int) -> None:
    if len(payload) > max(room, 0):  # Only its first part was read.
        block.starts[row] = len(block.data)
        block.data = np.concatenate(
            [block.data, np.zeros(framing.stored_size(len(payload)) + SPARE, np.uint8)]
        )
    start, block.sizes[row] = int(block.starts[row]), len(payload)
    block.data.data[start : start + len(payload)] = payload


def _sorting(places: np.ndarray) -> np.ndarray | None:
    """The order that sorts `places`, or None if they are sorted."""
    if not np.count_nonzero(places[1:] < places[:-1]):
        return None
    return places.argsort()
