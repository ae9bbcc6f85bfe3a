"""The `.manifest` file: a row for each record, in checksummed pages, then a footer that describes them."""

import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import msgpack
import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import CorruptRecordError
from recordio.records.framing import MAX_STORED_BYTES
from recordio.records.idx import INTEGER_LINES, format_lines
from recordio.records.keys import IntKeys, Key, Keys, RangeKeys, TextKeys, is_run, key_text
from recordio.records.rereading import read_checked
from recordio.storage.files import File, LocalFile

ROW = np.dtype([("offset", "<i8"), ("key", "<i8"), ("size", "<u4"), ("crc", "<u4")])
PAGE_ROWS = 1024
PAGE_BYTES = PAGE_ROWS * ROW.itemsize
REMEDY = (
    "If the change was meant, write a new manifest with `recordio index`; "
    "to read without checksums, pass manifest=False."
)

_MAGIC = b"RECMANIF"
_VERSION = 1
_HEAD = struct.Struct("<8sQ")
_TAIL = struct.Struct("<II")  # The footer's length and CRC.
_READ_WHOLE = 1 << 18
_FIELDS: dict[str, Any] = {
    "count": int,
    "rec_size": int,
    "idx_size": int,
    "idx_crc": int,
    "page_crcs": bytes,
    "key_type": str,
    "first_key": int | None,
    "text_size": int,
    "text_crc": int,
    "meta": dict,
}


class Manifest:
    """Opening reads only the footer. Rows are read, and checked, a page at a time."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._whole: bytes | None = None
        footer = read_checked(file, 0, file.size, self._read_footer)
        self.count: int = footer["count"]
        self.rec_size: int = footer["rec_size"]
        self.idx_size: int = footer["idx_size"]
        self.idx_crc: int = footer["idx_crc"]
        self.meta: dict[Any, Any] = footer["meta"]
        self._footer = footer
        self._page_crcs = np.frombuffer(footer["page_crcs"], "<u4")

    def release_file(self) -> None:
        """Call this once a reader is open, to give up the descriptor if the manifest is all in memory."""
        if not isinstance(self.file, LocalFile):
            return
        if self._whole is not None:
            self.file.close()
        else:
            self.file.replaceable = True  # After an append, our rows are where they were.

    def describes(self, idx: File) -> bool:
        """Whether this is the very `.idx` that was written with the manifest."""
        crc = 0
        for chunk in idx.chunks(idx.run_bytes) if idx.size == self.idx_size else ():
            crc = crc32(chunk, crc)
        return (idx.size, crc) == (self.idx_size, self.idx_crc)

    def fingerprint(self) -> str:
        content = [self._footer[name] for name in ("count", "page_crcs", "text_crc", "key_type")]
        return hashlib.blake2b(msgpack.packb([*content, self.meta]), digest_size=16).hexdigest()

    def rows(self, first_page: int, end_page: int) -> np.ndarray:
        start, stop = first_page * PAGE_ROWS, min(end_page * PAGE_ROWS, self.count)
        data = self._read_summed(
            _HEAD.size + start * ROW.itemsize,
            (stop - start) * ROW.itemsize,
            lambda data: _page_crcs(data) == self._page_crcs[first_page:end_page].tolist(),
            "a page fails its checksum",
        )
        rows = np.frombuffer(data, ROW)
        offsets, sizes = rows["offset"], rows["size"].astype(np.int64)
        wrong = (offsets < 0) | (offsets > self.rec_size - sizes) | ((offsets | sizes) & 3 != 0)
        if (wrong | (sizes < 8) | (sizes > MAX_STORED_BYTES)).any():
            raise self._damaged("a row is impossible")
        return rows

    def all_rows(self) -> Iterator[np.ndarray]:
        step = self.file.run_bytes // PAGE_BYTES
        for page in range(0, len(self._page_crcs), step):
            yield self.rows(page, page + step)

    def key(self, position: int) -> Key:
        """One key, without reading all of them if that can be helped."""
        if self._footer["text_size"] or self._footer["first_key"] is not None:
            return self.keys()[position]
        page, row = divmod(position, PAGE_ROWS)
        return int(self.rows(page, page + 1)["key"][row])

    def keys(self) -> Keys:
        footer = self._footer
        if footer["text_size"]:
            text = self._read_summed(
                _HEAD.size + self.count * ROW.itemsize,
                footer["text_size"],
                lambda text: crc32(text) == footer["text_crc"] and text.count(b"\n") == self.count,
                "the keys fail their checksum",
            )
            if footer["key_type"] != "str" and not INTEGER_LINES.fullmatch(text):
                raise self._damaged("its integer keys are not integers")
            return TextKeys(text, str if footer["key_type"] == "str" else int)
        if footer["first_key"] is not None:
            return RangeKeys(footer["first_key"], self.count)
        values, at = np.empty(self.count, np.int64), 0
        for rows in self.all_rows():
            values[at : at + len(rows)] = rows["key"]
            at += len(rows)
        return IntKeys(values)

    def _read(self, offset: int, size: int) -> bytes:
        return self.file.read(offset, size) if self._whole is None else self._whole[offset : offset + size]

    def _read_summed(self, offset: int, size: int, is_sound: Callable[[bytes], bool], why: str) -> bytes:
        if self._whole is not None:
            if is_sound(data := self._whole[offset : offset + size]):
                return data
            if not self.file.forget(offset, size):
                raise self._damaged(why)

        def read() -> bytes:
            if not is_sound(data := self.file.read(offset, size)):
                raise self._damaged(why)
            return data

        return read_checked(self.file, offset, size, read)

    def _damaged(self, why: str) -> CorruptRecordError:
        return CorruptRecordError(f"the manifest is damaged or was replaced: {why}. {REMEDY}", self.file.path)

    def _read_footer(self) -> dict[str, Any]:
        if self.file.size <= _READ_WHOLE:
            self._whole = self.file.read(0, self.file.size)
        end = self.file.size - _TAIL.size
        if end < _HEAD.size:
            raise self._damaged("it is cut off")
        magic, version = _HEAD.unpack(self._read(0, _HEAD.size))
        if magic != _MAGIC:
            raise self._damaged("it does not begin as ours do")
        if version != _VERSION:
            raise CorruptRecordError(
                f"it has version {version}, which needs a later release. {REMEDY}", self.file.path
            )
        size, crc = _TAIL.unpack(self._read(end, _TAIL.size))
        if size > end - _HEAD.size or crc32(packed := self._read(end - size, size)) != crc:
            raise self._damaged("its footer fails its checksum")
        try:
            footer = msgpack.unpackb(packed, strict_map_key=False)
            valid = all(isinstance(footer[name], kind) for name, kind in _FIELDS.items())
        except (ValueError, TypeError, KeyError):
            valid = False
        if not (
            valid
            and min(footer["count"], footer["text_size"]) >= 0
            and _HEAD.size + footer["count"] * ROW.itemsize + footer["text_size"] == end - size
            and len(footer["page_crcs"]) == 4 * -(-footer["count"] // PAGE_ROWS)
        ):
            raise self._damaged("its footer does not describe it")
        return footer


def _page_crcs(data: bytes | bytearray) -> list[int]:
    view, step = memoryview(data), PAGE_BYTES
    return [crc32(view[at : at + step]) for at in range(0, len(view), step)]


class IndexWriter:
    """Writes an `.idx` and its manifest as the records come, keeping nothing for each but text keys."""

    def __init__(self, idx: BinaryIO, manifest: BinaryIO) -> None:
        self._idx, self._manifest = idx, manifest
        self._count = self._idx_size = self._idx_crc = 0
        self._first_key: int | None = 0
        self._key_type = "int"
        self._text: bytearray | None = None
        self._page = bytearray()
        self._page_crcs: list[int] = []
        manifest.write(_HEAD.pack(_MAGIC, _VERSION))

    def add(self, keys: np.ndarray | Sequence[Key], offsets: np.ndarray, sizes: Any, crcs: Any) -> None:
        if not len(keys):
            return
        keys = self._note_keys(keys)
        rows = np.empty(len(keys), ROW)
        rows["offset"], rows["size"], rows["crc"] = offsets, sizes, crcs
        rows["key"] = keys if isinstance(keys, np.ndarray) else [_row_key(key) for key in keys]
        self._page += rows.data.cast("B")
        self._write_pages(len(self._page) - len(self._page) % PAGE_BYTES)
        lines = format_lines(keys, offsets)
        self._idx.write(lines)
        self._idx_size, self._idx_crc = self._idx_size + len(lines), crc32(lines, self._idx_crc)
        self._count += len(keys)

    def finish(self, rec_size: int, meta: dict[Any, Any]) -> None:
        self._write_pages(len(self._page))
        text = self._text or b""
        footer = {
            "count": self._count,
            "rec_size": rec_size,
            "idx_size": self._idx_size,
            "idx_crc": self._idx_crc,
            "page_crcs": np.array(self._page_crcs, "<u4").tobytes(),
            "key_type": self._key_type,
            "first_key": self._first_key,
            "text_size": len(text),
            "text_crc": crc32(text),
            "meta": meta,
        }
        packed = msgpack.packb(footer)
        # Refuses what could be written but not read, such as a tuple as a map's key.
        msgpack.unpackb(packed, strict_map_key=False)
        self._manifest.write(text)
        self._manifest.write(packed + _TAIL.pack(len(packed), crc32(packed)))

    def _write_pages(self, size: int) -> None:
        pages = self._page[:size]
        self._page_crcs += _page_crcs(pages)
        self._manifest.write(pages)
        del self._page[:size]

    def _note_keys(self, keys: np.ndarray | Sequence[Key]) -> np.ndarray | Sequence[Key]:
        """The keys, as an int64 array if they fit one."""
        if isinstance(keys[0], str):
            self._key_type = "str"
        elif isinstance(keys, np.ndarray) or -(2**63) <= min(keys) <= max(keys) < 2**63:  # type: ignore[operator]
            keys = np.asarray(keys, np.int64)
        if isinstance(keys, np.ndarray):
            first = self._first_key if self._count else int(keys[0])
            self._first_key = first if first is not None and is_run(keys, first + self._count) else None
        elif self._text is None:
            self._first_key, self._text = None, self._earlier_keys()
        if self._text is not None:
            self._text += key_text(keys)
        return keys

    def _earlier_keys(self) -> bytearray:
        self._manifest.seek(_HEAD.size)
        return bytearray(key_text(np.frombuffer(self._manifest.read() + self._page, ROW)["key"].tolist()))


def _row_key(key: Key) -> int:
    return key if isinstance(key, int) and -(2**63) <= key < 2**63 else 0
