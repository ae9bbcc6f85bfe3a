"""A `.rec` as MXNet sees one without an index: every record, in the order of the file."""

import os

from recordio.records.journal import open_committed
from recordio.records.names import Names
from recordio.records.reader import Reader
from recordio.storage.files import File, is_url, open_file


def open_rec(path: str) -> File:
    return open_file(path) if is_url(path) else open_committed(Names.for_reading(path)).rec


def vouched_for(path: str) -> Reader | None:
    """A reader that checks what it reads, if a manifest on the disk lists the whole file in order."""
    if is_url(path) or not os.path.exists(Names.for_reading(path).manifest):
        return None
    reader = Reader(path)
    return reader if reader.manifest and lists_everything(reader) else None


def lists_everything(reader: Reader) -> bool:
    """Certain with a manifest. An `.idx` holds no sizes, so only a few of its records were measured."""
    offsets, sizes = reader.offsets, reader.table.columns.sizes
    in_order = bool((offsets[1:] > offsets[:-1]).all())
    return in_order and not reader.table.gaps and int(sizes.sum()) == reader.file.size
