"""NAME.details: what a list cannot say of the records that `extract` made it from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from recordio.errors import RecordIOError
from recordio.limits import MAX_MSGPACK_ITEMS, MAX_RECORD_BYTES
from recordio.sources.options import Opening
from recordio.storage.files import is_web

_VERSION = 1
_RAW = "surrogateescape"  # A key need not be UTF-8.


class Detail(NamedTuple):
    """A record's key, ids and extra. Stored only if packing its row of the list would give others."""

    key: int | str
    id: int
    id2: int
    array_label: bool
    trailer: bytes


@dataclass
class Details:
    classes: list[str] | None = None
    faces: bool = False
    records: dict[int, Detail] = field(default_factory=dict)  # By the index in the list.


def details_path(list_path: str) -> str:
    return os.path.splitext(list_path)[0] + ".details"


def read_details(list_path: str, opening: Opening, records: bool = True) -> Details:
    path = details_path(list_path)
    if is_web(path) or not opening.optional(path):
        return Details()
    with opening.stream(path) as file:
        items = msgpack.Unpacker(
            file, max_buffer_size=MAX_RECORD_BYTES, max_array_len=MAX_MSGPACK_ITEMS, unicode_errors=_RAW
        )
        try:
            head = items.unpack()
            if head["version"] != _VERSION:
                raise ValueError(f"version {head['version']}")
            details = Details(head["classes"], head["faces"])
            while records and (row := items.unpack()) is not None:
                index, key, is_text, *rest = row
                details.records[index] = Detail(key if is_text else int(key), *rest)
        except (msgpack.UnpackException, ValueError, TypeError, KeyError) as error:
            raise RecordIOError(
                f"{path}: unreadable ({error!r}). Remove it to pack the list alone."
            ) from None
    return details


class DetailsWriter:
    def __init__(self, file: Any) -> None:
        self._file = file

    def add(self, index: int, detail: Detail) -> None:
        # Keys go as text, since they may pass 64 bits.
        self._file.write(
            msgpack.packb(
                [index, str(detail.key), isinstance(detail.key, str), *detail[1:]], unicode_errors=_RAW
            )
        )


@contextmanager
def write_details(list_path: str, classes: list[str] | None, faces: bool) -> Iterator[DetailsWriter]:
    with open(details_path(list_path), "xb") as file:
        file.write(msgpack.packb({"version": _VERSION, "classes": classes, "faces": faces}))
        yield DetailsWriter(file)
        file.write(msgpack.packb(None))  # So that a cut-off file is noticed.
