"""MXNet's framing, and our checksum of it.

A record is one or more parts: the magic, `flag << 29 | length`, the data, and zeros up to a multiple of 4.
A payload is cut at each aligned copy of the magic, which the next part's own magic then stands for.
SageMaker may cut anywhere, and drops nothing.
A record's checksum is the CRC-32 of its stored bytes after the first magic.
"""

import io
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, repeat

import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import CorruptRecordError
from recordio.limits import MAX_RECORD_BYTES
from recordio.records import sagemaker

MAGIC = 0xCED7230A
MAGIC_BYTES = MAGIC.to_bytes(4, "little")
HEADER = struct.Struct("<II")
WORD = np.dtype("<u4")
LENGTH_BITS = 29
LENGTH_MASK = (1 << LENGTH_BITS) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)
PADDING = (b"", b"\0\0\0", b"\0\0", b"\0")  # By length % 4.
MAX_STORED_BYTES = 2 * MAX_RECORD_BYTES + 10  # A payload of nothing but magics doubles.

# crc32(MAGIC_BYTES, CRC_SEED) is 0, so crc32(stored, CRC_SEED) checks the magic along with the rest.
CRC_SEED = MAGIC ^ 0x6DD90A9D
# After bytes whose CRC is c, the word c ^ _CRC_RESET brings the CRC back to 0.
_CRC_RESET = np.uint32(0x6DD90A9D)

_SEARCH_WORDS = 1 << 17

Bytes = bytes | bytearray | memoryview


def frame(payload: Bytes) -> bytes:
    """The bytes that MXNet stores for a payload."""
    size = check_size(len(payload))
    cuts = aligned_magics(payload)
    if cuts:
        stored, start = bytearray(), 0
        for end in [*cuts, size]:
            flag = FIRST if start == 0 else LAST if end == size else MIDDLE
            stored += HEADER.pack(MAGIC, flag << LENGTH_BITS | end - start)
            stored += payload[start:end]
            start = end + 4
        stored += PADDING[size & 3]
        # If its parts make a SageMaker record, it would be read back as that, so it stays whole.
        if len(unframe(stored)) == size:
            return bytes(stored)
    return b"".join((HEADER.pack(MAGIC, size), payload, PADDING[size & 3]))


def frame_many(payloads: list[bytes]) -> tuple[list[bytes], np.ndarray, np.ndarray]:
    """The stored bytes of many payloads, each record's bounds in them, and its checksum."""
    lengths = list(map(len, payloads))
    pieces = [b""] * (3 * len(payloads))
    pieces[0::3] = map(HEADER.pack, repeat(MAGIC), lengths)
    pieces[1::3] = payloads
    pieces[2::3] = [PADDING[length & 3] for length in lengths]
    data, sizes = b"".join(pieces), np.fromiter(lengths, np.int64, len(lengths)) + 11 & ~3
    if np.count_nonzero(np.frombuffer(data, WORD) == MAGIC) != len(payloads):
        pieces = list(map(frame, payloads))
        data, sizes = b"".join(pieces), np.array(list(map(len, pieces)))
    bounds = np.append(0, sizes.cumsum())
    return [data], bounds, checksums(data, bounds)


def check_size(size: int) -> int:
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"a record holds at most {MAX_RECORD_BYTES:,} bytes, not {size:,}; split the sample")
    return size


def aligned_magics(payload: Bytes) -> list[int]:
    """The offsets at which a payload must be cut."""
    if len(payload) < 2048 and bytes(payload).find(MAGIC_BYTES) < 0:  # `find` is faster than `in`.
        return []
    words, cuts = np.frombuffer(payload, WORD, len(payload) // 4), []
    for start in range(0, len(words), _SEARCH_WORDS):
        if np.count_nonzero(found := words[start : start + _SEARCH_WORDS] == MAGIC):
            cuts += (4 * (start + np.flatnonzero(found))).tolist()
    return cuts


def read_record(read: Callable[[int, int], Bytes], offset: int, end: int) -> tuple[bytes, int]:
    """The payload at `offset`, and the offset of the next record.

    `read(offset, size)` gives stored bytes, and is asked for none past `end`.
    The CorruptRecordError for bad framing holds only a reason: the caller knows the place.
    """
    length, flag = _read_header(read, offset, end, first=True)
    if flag == WHOLE:
        return bytes(read(offset + 8, length)), offset + stored_size(length)
    bare, cuts = bytearray(), array("q")
    for start, length in parts(read, offset, end):
        bare += read(start + 8, length)
        cuts.append(len(bare))
    return _join(bare, cuts[:-1]), start + stored_size(length)


def _join(bare: bytearray, cuts: array) -> bytes:
    """The payload whose parts, back to back, are `bare`. MXNet's join is the rule."""
    # MXNet cuts at each aligned magic, and nowhere else.
    if any(cut & 3 for cut in cuts) or aligned_magics(bare):
        return bytes(bare)
    joined, start = bytearray(), 0
    for cut in cuts:
        joined += bare[start:cut] + MAGIC_BYTES
        start = cut
    joined += bare[start:]
    return bytes(bare if sagemaker.is_record(bare) and not sagemaker.is_record(joined) else joined)


def skip_record(read: Callable[[int, int], Bytes], offset: int, end: int) -> int:
    """The offset after the record at `offset`, from its headers alone."""
    for start, length in parts(read, offset, end):
        offset = start + stored_size(length)
    return offset


def parts(read: Callable[[int, int], Bytes], offset: int, end: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each part of the record at `offset`."""
    length, flag = _read_header(read, offset, end, first=True)
    joined = 0
    yield offset, length
    while flag not in (WHOLE, LAST):
        joined += stored_size(length) - 4
        offset += stored_size(length)
        length, flag = _read_header(read, offset, end, first=False)
        if joined + length > MAX_RECORD_BYTES:
            raise CorruptRecordError(f"the record's parts add up to more than {MAX_RECORD_BYTES:,} bytes")
        yield offset, length


def _read_header(read: Callable[[int, int], Bytes], offset: int, end: int, *, first: bool) -> tuple[int, int]:
    """The length and flag of a part that lies whole before `end`."""
    if offset + 8 > end:
        raise CorruptRecordError("the record is cut off")
    magic, word = HEADER.unpack(read(offset, 8))
    length, flag = word & LENGTH_MASK, word >> LENGTH_BITS
    if magic != MAGIC or flag not in ((WHOLE, FIRST) if first else (MIDDLE, LAST)):
        raise CorruptRecordError("no record starts here" if first else "a part of the record is missing")
    if offset + stored_size(length) > end:
        raise CorruptRecordError(f"the record is cut off, or its length ({length:,} bytes) is wrong")
    return length, flag


def stored_size(length: int) -> int:
    return (length + 11) & ~3


def unframe(stored: Bytes) -> bytes:
    """The payload of the record with which `stored` begins."""
    view = memoryview(stored)
    return read_record(lambda offset, size: view[offset : offset + size], 0, len(view))[0]


def checksum(*pieces: Bytes) -> int:
    """The checksum of a record's stored bytes, given whole or in pieces."""
    crc = CRC_SEED
    for piece in pieces:
        crc = crc32(piece, crc)
    return crc


def checksums(data: Bytes, bounds: np.ndarray) -> np.ndarray:
    """The checksum of each record `data[bounds[i]:bounds[i + 1]]`."""
    view = memoryview(data)
    records: Iterable[Bytes] = (view[start:end] for start, end in pairwise(bounds.tolist()))
    if bounds[-1] - bounds[0] < 2048 * len(bounds):
        # Small copies cost less than views, and these are made with no Python between them.
        records = map(io.BytesIO(view[bounds[0] : bounds[-1]]).read, (bounds[1:] - bounds[:-1]).tolist())
    return np.fromiter(map(crc32, records, repeat(CRC_SEED)), np.uint32, len(bounds) - 1)


def all_match(words: np.ndarray, bounds: np.ndarray, crcs: np.ndarray) -> bool:
    """Whether every record `words[bounds[i]:bounds[i + 1]]` has its checksum, in one pass of the CRC.

    The word after each record is swapped, during the pass, for one that resets a matching CRC to 0.
    So `words` must be writable and hold a word after the last record. The magics are not checked.
    """
    slots = bounds[1:]
    kept = words[slots]
    words[slots] = crcs ^ _CRC_RESET
    total = crc32(words[bounds[0] + 1 : bounds[-1] + 1].data)
    words[slots] = kept
    return total == 0
