"""Reading one record by the general path: whether split, large, followed by a gap, or damaged."""

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.records import framing
from recordio.records.rereading import read_checked
from recordio.records.table import Table
from recordio.storage.files import File

DOUBTFUL_SIZE = 1 << 22  # A size this large from an .idx may be a gap, and is checked against the header.

_UNCHECKED_ADVICE = (
    "The file is damaged, or its .idx is not its own: see `recordio verify` and `recordio index`."
)
_CHECKED_ADVICE = (
    "`recordio verify` lists all damage. "
    "If the change was meant, run `recordio index --force`, or pass manifest=False."
)


def read_payload(file: File, table: Table, position: int) -> bytes:
    columns = table.columns
    if not columns.sizes[position]:
        table.load(np.array([position]))
    offset, size = int(columns.offsets[position]), int(columns.sizes[position])
    crc = None if columns.crcs is None else int(columns.crcs[position])
    large = size > largest_copied(file)

    def read() -> bytes:
        if crc is None and (table.gaps or large):
            return framing.read_record(file.read, offset, offset + size)[0]
        if crc is not None and large and (payload := _read_large(file, offset, size, crc)):
            return payload
        return checked_payload(file.read(offset, size), crc)

    try:
        return read_checked(file, offset, size, read)
    except CorruptRecordError as error:
        table.forget_idx()
        reason = f"{error.reason}. {_UNCHECKED_ADVICE if crc is None else _CHECKED_ADVICE}"
        raise CorruptRecordError(reason, file.path, table.key(position), offset) from None


def largest_copied(file: File) -> int:
    """Up to this stored size, copying a payload out of its framing costs less than asking for it apart."""
    return 4 * file.request_bytes


def checked_payload(stored: framing.Bytes, crc: int | None) -> bytes:
    if crc is not None and framing.checksum(stored) != crc:
        raise CorruptRecordError("the record fails its checksum")
    return framing.unframe(stored)


def _read_large(file: File, offset: int, size: int, crc: int) -> bytes | None:
    """A whole, sound record, read straight into its bytes object."""
    header = file.read(offset, 8)
    length = framing.HEADER.unpack(header)[1]
    if length > framing.LENGTH_MASK or framing.stored_size(length) != size:
        return None
    payload = file.read(offset + 8, length)
    padding = file.read(offset + 8 + length, -length & 3) if length & 3 else b""
    return payload if framing.checksum(header, payload, padding) == crc else None
