"""Finding the records of a `.rec` by walking their lengths, in bounded memory.

Searching for the magic would not do: SageMaker's writer leaves it inside payloads.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import CorruptRecordError
from recordio.records import framing
from recordio.records.framing import LENGTH_BITS, LENGTH_MASK, MAGIC, WORD
from recordio.storage.files import File

_WINDOW = 1 << 20
_REMOTE_WINDOW = 1 << 24
_WORTH_SKIPPING = 1 << 15  # Records this large are found faster one at a time, by their headers.
_SKIPPED_BYTES = 1 << 26


class Found(NamedTuple):
    """A run of neighbouring records."""

    offsets: np.ndarray  # int64
    sizes: np.ndarray  # int64: stored bytes, framing included
    crcs: np.ndarray | None  # uint32


def scan(file: File, *, checksums: bool = False, start: int = 0) -> Iterator[Found]:
    """Yield the records from `start` on. Bad framing raises, with its offset, after all that is before it."""
    step = _REMOTE_WINDOW if file.remote else _WINDOW
    window = np.empty(min(step, file.size), np.uint8).data
    skipping, hinted = False, 0
    while start < file.size:
        crcs = None
        if skipping:
            if checksums:  # Else reading the headers alone would keep a disk from streaming.
                hinted = max(hinted, start)
                file.expect(hinted, start + 2 * _SKIPPED_BYTES - hinted)
                hinted = start + 2 * _SKIPPED_BYTES
            bounds = _walk_large(file, start)
        else:
            data = window[: min(step, file.size - start)]
            file.read_into(start, data)
            bounds = _walk_window(data)
            if checksums and len(bounds) > 1:
                crcs = framing.checksums(data, bounds)
        if len(bounds) == 1:  # The record is larger than the window, or damaged.
            bounds = np.array([0, _skip(file, start) - start])
        offsets, sizes = bounds[:-1] + start, np.diff(bounds)
        if checksums and crcs is None:
            crcs = np.fromiter(
                map(partial(stored_checksum, file), offsets.tolist(), sizes.tolist()), np.uint32
            )
        yield Found(offsets, sizes, crcs)
        start += int(bounds[-1])
        skipping = not file.remote and sizes[-16:].mean() >= _WORTH_SKIPPING


def stored_checksum(file: File, offset: int, size: int) -> int:
    crc = framing.CRC_SEED
    for chunk in file.chunks(_REMOTE_WINDOW if file.remote else 1 << 18, offset, offset + size):
        crc = crc32(chunk, crc)
    return crc


def _skip(file: File, offset: int) -> int:
    try:
        return framing.skip_record(file.read, offset, file.size)
    except CorruptRecordError as error:
        advice = "`recordio repair` copies the intact records to a new file."
        if offset == 0 and file.read(0, min(4, file.size)) != framing.MAGIC_BYTES:
            advice = "This may not be a RecordIO file."
        raise CorruptRecordError(f"{error.reason}. {advice}", file.path, offset=offset) from None


def _walk_large(file: File, start: int) -> np.ndarray:
    """The bounds, from `start`, of records found by their headers alone, until some are small."""
    bounds = [start]
    while bounds[-1] < file.size and bounds[-1] - start < _SKIPPED_BYTES:
        try:
            bounds.append(framing.skip_record(file.read, bounds[-1], file.size))
        except CorruptRecordError:
            break
        if len(bounds) > 16 and bounds[-1] - bounds[-16] < 4 * _WORTH_SKIPPING:
            break
    return np.array(bounds) - start


def _walk_window(data: memoryview) -> np.ndarray:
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
