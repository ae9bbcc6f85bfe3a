"""A TFRecord's frame: its length in 8 bytes, a checksum of that, the payload, and a checksum of that."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from crc32c import crc32c

from recordio.errors import CorruptRecordError
from recordio.limits import MAX_RECORD_BYTES
from recordio.sources.sharded.source import words
from recordio.sources.sharded.streams import Reached, buffered, check_expansion
from recordio.storage.files import File

HEAD = struct.Struct("<QI")
FRAME_BYTES = HEAD.size + 4

_MASK_DELTA = 0xA282EAD8
# After bytes whose CRC-32C is c, the word c ^ _CRC_RESET brings the CRC back to 0.
_CRC_RESET = 0x9BE09BAB
_PIECE_BYTES = 1 << 20


def masked_crc(data: Any) -> int:
    crc = crc32c(data)
    return (crc >> 15 | crc << 17) + _MASK_DELTA & 0xFFFFFFFF


def begins_a_record(head: bytes) -> bool:
    return len(head) >= HEAD.size and HEAD.unpack_from(head)[1] == masked_crc(head[:8])


def is_intact(record: bytes | memoryview) -> bool:
    """Of a record with its frame."""
    whole = HEAD.unpack_from(record) == (len(record) - FRAME_BYTES, masked_crc(record[:8]))
    return whole and int.from_bytes(record[-4:], "little") == masked_crc(record[HEAD.size : -4])


def all_intact(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> bool:
    """As `is_intact` of records that fill `data` from its start, in one pass of the CRC.

    During the pass, each stored checksum is swapped for the word that resets a matching CRC to 0.
    """
    at, slots = words(data), np.concatenate([starts + 8, starts + sizes - 4])
    stored = at[slots]
    rotated = stored - np.uint32(_MASK_DELTA)
    at[slots] = (rotated >> 17 | rotated << 15) ^ np.uint32(_CRC_RESET)
    total = crc32c(data.data[: sizes.sum()])
    at[slots] = stored
    return total == 0


def records(file: File, reached: Reached) -> Iterator[tuple[int, bytes]]:
    """Each record's offset, and its payload with the checksum after it, unchecked."""
    stream, at = buffered(file, reached), 0
    while at < file.size:
        head = stream.read(HEAD.size)
        size = int.from_bytes(head[:8], "little")
        if len(head) == HEAD.size and not begins_a_record(head):
            reason = "no TFRecord starts here, so the rest of the file cannot be read"
        elif size > MAX_RECORD_BYTES:
            reason = f"this record claims {size:,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
        elif at + size + FRAME_BYTES > file.size:
            reason = "the file is cut off within this record"
        else:
            yield at, stream.read(size + 4)
            at += size + FRAME_BYTES
            continue
        raise CorruptRecordError(reason, file.path, offset=at)


def is_compressed(file: File) -> bool:
    head = file.read(0, min(file.size, HEAD.size))
    return head.startswith(b"\x1f\x8b") and not begins_a_record(head)


def unpack(file: File, packed: IO[bytes]) -> Iterator[bytes]:
    unpacked = 0
    try:
        with gzip.open(packed) as stream:
            while piece := stream.read(_PIECE_BYTES):
                check_expansion(file.path, "its records", unpacked := unpacked + len(piece), file.size)
                yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        reason = f"not a whole gzip file, after {unpacked:,} bytes of its content ({error})"
        raise CorruptRecordError(reason, file.path) from None
