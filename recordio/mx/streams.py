"""A `.rec` as MXNet sees one without an index: every record, in the order of the file."""

import os
from collections.abc import Iterator

from recordio.errors import CorruptRecordError
from recordio.records import framing
from recordio.records.framing import HEADER, MAGIC
from recordio.records.journal import open_committed
from recordio.records.names import Names
from recordio.records.reader import Reader
from recordio.storage.files import File, is_url, open_file

_WINDOW, _REMOTE_WINDOW = 1 << 16, 1 << 23


def open_rec(path: str) -> File:
    return open_file(path) if is_url(path) else open_committed(Names.of(path)).rec


def vouched_for(path: str) -> Reader | None:
    """A reader that checks what it reads, if a manifest on the disk lists the whole file in order."""
    if is_url(path) or not os.path.exists(Names.of(path).manifest):
        return None
    reader = Reader(path)
    return reader if reader.manifest and lists_everything(reader) else None


def lists_everything(reader: Reader) -> bool:
    """Certain with a manifest. An `.idx` holds no sizes, so only a few of its records were measured."""
    offsets, sizes = reader.offsets, reader.table.columns.sizes
    in_order = bool((offsets[1:] > offsets[:-1]).all())
    return in_order and not reader.table.gaps and int(sizes.sum()) == reader.file.size


def payloads(file: File, offset: int = 0) -> Iterator[bytes]:
    """The records from `offset` on. Damage raises in its turn."""
    widest = step = _REMOTE_WINDOW if file.remote else _WINDOW
    unpack = HEADER.unpack_from
    while offset < file.size:
        window = file.read(offset, min(step, file.size - offset))
        at, size = 0, len(window) & ~3
        while at + 8 <= size:
            magic, length = unpack(window, at)
            end = at + 8 + length  # The flag of a split record takes this past any window.
            if magic != MAGIC or end > size:
                break
            yield window[at + 8 : end]
            at = end + 3 & ~3
        offset += at
        if not at:
            try:
                payload, offset = framing.read_record(file.read, offset, file.size)
            except CorruptRecordError as error:
                reason = f"{error.reason}; `recordio repair` copies the intact records to a new file"
                raise CorruptRecordError(reason, file.path, offset=offset) from None
            step = 0 if len(payload) > widest // 8 and not file.remote else widest
            yield payload
