"""The one walk over the records of a `.rec`: by their lengths, in bounded memory.

Searching for the magic would not do: SageMaker's writer leaves it inside payloads.
"""

import errno
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import CorruptRecordError
from recordio.records import framing
from recordio.records.framing import LENGTH_BITS, LENGTH_MASK, MAGIC, WORD
from recordio.records.rereading import read_checked
from recordio.storage.files import File

_RUNS_SKIPPED = 64  # Large records are not held in memory, so a run of them can be this many times longer.


class Run(NamedTuple):
    """Neighbouring records. Record i is `bounds[i]:bounds[i + 1]`, counted from `start`."""

    file: File
    start: int
    bounds: np.ndarray
    data: bytes | None  # From `start`, unless the records were found by their headers alone.

    @property
    def offsets(self) -> np.ndarray:
        return self.bounds[:-1] + self.start

    @property
    def sizes(self) -> np.ndarray:
        """Stored bytes, framing included."""
        return np.diff(self.bounds)

    def checksums(self) -> np.ndarray:
        if self.data is not None:
            return framing.checksums(self.data, self.bounds)
        # Reading the headers alone would keep a disk from streaming, so the next run is asked for too.
        self.file.expect(self.start, 2 * int(self.bounds[-1]))
        sums = map(partial(stored_checksum, self.file), self.offsets.tolist(), self.sizes.tolist())
        return np.fromiter(sums, np.uint32)

    def stored(self) -> Iterator[bytes]:
        for begin, end in pairwise(self.bounds.tolist()):
            yield (
                self.file.read(self.start + begin, end - begin) if self.data is None else self.data[begin:end]
            )

    def payloads(self) -> Iterable[bytes]:
        if (data := self.data) is None:
            spans = pairwise((self.start + self.bounds).tolist())
            return (framing.read_record(self.file.read, *span)[0] for span in spans)
        starts, lengths = (
            self.bounds[:-1] + 8,
            np.frombuffer(data, WORD, len(data) // 4)[self.bounds[:-1] // 4 + 1],
        )
        if lengths.max() > LENGTH_MASK:  # Some are stored in parts.
            return map(framing.unframe, self.stored())
        return [
            data[start:end] for start, end in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        ]


def scan(file: File, start: int = 0, end: int | None = None) -> Iterator[Run]:
    """The records from `start` to `end`. Bad framing raises, with its offset, after all that is before it.

    Runs begin short and grow, so that taking a few records costs little.
    """
    end = file.size if end is None else end
    step, large = file.request_bytes, False
    while start < end:
        data = None if large else _read_window(file, start, min(step, end - start))
        bounds = None if data is None else _bounds_within(data)
        if bounds is None or len(bounds) == 1:  # The record is larger than the window, or damaged.
            data, bounds = None, _bounds_by_headers(file, start, end, step * _RUNS_SKIPPED if large else 1)
        yield Run(file, start, bounds, data)
        start, step = start + int(bounds[-1]), min(2 * step, 2 * file.run_bytes)
        large = _are_large(file, bounds[-17:])


def payloads(file: File, start: int = 0) -> Iterator[bytes]:
    """Each record from `start` on. Damage raises in its turn."""
    return chain.from_iterable(map(Run.payloads, scan(file, start)))


def stored_checksum(file: File, offset: int, size: int) -> int:
    crc = framing.CRC_SEED
    for chunk in file.chunks(file.run_bytes, offset, offset + size):
        crc = crc32(chunk, crc)
    return crc


def _are_large(file: File, bounds: np.ndarray | list[int]) -> bool:
    """Whether asking for each header would cost less than reading through these records."""
    return bool(bounds[-1] - bounds[0] >= file.request_bytes * (len(bounds) - 1))


def _read_window(file: File, start: int, size: int) -> bytes | None:
    """None if the disk cannot read all of it, as the records before the bad sector may be sound."""
    try:
        return file.read(start, size)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return None


def _bounds_by_headers(file: File, start: int, end: int, most: int) -> np.ndarray:
    """The bounds of at least one record, and of more until they pass `most` bytes or become small."""
    try:
        first = read_checked(file, start, file.run_bytes, lambda: framing.skip_record(file.read, start, end))
    except CorruptRecordError as error:
        advice = "`recordio repair` copies the intact records to a new file."
        if start == 0 and file.read(0, min(4, file.size)) != framing.MAGIC_BYTES:
            advice = "This may not be a RecordIO file."
        raise CorruptRecordError(f"{error.reason}. {advice}", file.path, offset=start) from None
    bounds = [start, first]
    while bounds[-1] < min(end, start + most) and (len(bounds) < 17 or _are_large(file, bounds[-17:])):
        try:
            bounds.append(framing.skip_record(file.read, bounds[-1], end))
        except (CorruptRecordError, OSError):
            break  # The next run begins with it, and raises.
    return np.array(bounds) - start


def _bounds_within(data: bytes) -> np.ndarray:
    """The bounds of the records that lie whole in `data`, from its start to the first that does not."""
    words = np.frombuffer(data, WORD, len(data) // 4)
    heads = np.flatnonzero(words[:-1] == MAGIC)
    if not len(heads) or heads[0]:
        return np.zeros(1, np.int64)
    lengths = words[heads + 1]
    ends = heads + 2 + ((lengths & LENGTH_MASK) + 3 >> 2)
    # Nearly always each magic begins a whole record that ends at the next. The others are walked singly.
    odd = np.flatnonzero((lengths >> LENGTH_BITS != 0) | (ends != np.append(heads[1:], -1)))
    runs, at = [np.zeros(1, np.int64)], 0
    while True:
        stop = odd[odd.searchsorted(at)]
        runs.append(4 * ends[at:stop])
        try:
            end = framing.skip_record(
                lambda offset, size: data[offset : offset + size], 4 * int(heads[stop]), len(data)
            )
        except CorruptRecordError:
            break
        runs.append(np.array([end]))
        at = int(heads.searchsorted(end // 4))
        if at == len(heads) or 4 * heads[at] != end:
            break
    return np.concatenate(runs)
