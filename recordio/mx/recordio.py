"""`mx.recordio`: record files by MXNet's calls, and the header of an image record."""

import contextlib
import errno
import os
from collections import namedtuple
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Self

import numpy as np

from recordio.errors import RecordIOError
from recordio.images import opencv
from recordio.images.codec import ImageError
from recordio.mx import decoding, streams
from recordio.mx.index import KeyList, Offsets
from recordio.mx.names import advise
from recordio.records import framing
from recordio.records.reader import Reader
from recordio.records.scan import payloads
from recordio.records.transaction import drop_manifest
from recordio.sources.rec.header import HEADER, pack_header, split_header
from recordio.storage.files import PathLike, is_url
from recordio.storage.paths import future_identity
from recordio.storage.writing import WholeWrites

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]
__getattr__ = advise(__name__)

IRHeader = namedtuple("IRHeader", ["flag", "label", "id", "id2"])


class MissingFileError(RecordIOError, FileNotFoundError):
    """MXNet raises MXNetError for a missing `.rec`, and FileNotFoundError for a missing `.idx`."""


class MXRecordIO:
    """Reads (`flag` "r") or replaces ("w") a `.rec` file, one record after another.

    A record is in the file when `write` returns, so a process may end without `close()`.
    """

    _size: int

    def __init__(self, uri: PathLike, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f'flag is "r" or "w", not {flag!r}; to add records, see recordio.Writer')
        self.uri, self.flag, self.writable, self.is_open = os.fsdecode(uri), flag, flag == "w", False
        self._payloads: Iterator[bytes] | None = None
        self._files = contextlib.ExitStack()
        self.open()

    def open(self) -> None:
        self.close()
        self.pid = os.getpid()
        try:
            self._open_to_write() if self.writable else self._open_to_read()
        except FileNotFoundError as error:
            raise MissingFileError(errno.ENOENT, error.strerror, error.filename) from None
        self.is_open = True

    def close(self) -> None:
        self.is_open, self._payloads = False, None
        self._files.close()

    def reset(self) -> None:
        """A reader rewinds. A writer empties its file, as in MXNet."""
        self.open()

    def read(self) -> bytes | None:
        """The next payload, or None at the end."""
        if self._payloads is None:
            self._expect("r")
            self._payloads = self._resume()
        try:
            return next(self._payloads, None)
        except BaseException as error:
            # Else the next call would find a finished generator, and take that for the file's end.
            self._payloads = _Failing(error)
            raise

    def write(self, buf: Any) -> None:
        if not (self.writable and self.is_open and self.pid == os.getpid()):
            self._expect("w")
        stored = framing.frame(buf if type(buf) is bytes else memoryview(buf).tobytes())
        self._size = _append(self._out, stored, self._size)

    def tell(self) -> int:
        """The offset at which the next record will be written."""
        self._expect("w")
        return self._size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "is_open", False) and self.writable:
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The copy starts at the file's beginning."""
        if self.writable:
            raise TypeError("a writer cannot be pickled or copied; give each process a file of its own")
        opened = ("_payloads", "_files", "_file", "_checked", "_reader", "keys", "idx")
        return {name: value for name, value in vars(self).items() if name not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _files=contextlib.ExitStack(), _payloads=None)
        if self.is_open:
            self.open()

    def _open_to_read(self) -> None:
        self._checked = streams.vouched_for(self.uri)
        if self._checked is None:
            self._file = streams.open_rec(self.uri)
        self._files.callback((self._file if self._checked is None else self._checked).close)

    def _open_to_write(self) -> None:
        if is_url(self.uri):
            raise ValueError(f"{self.uri}: write to object storage with recordio.Writer")
        drop_manifest(self.uri)
        self._out, self._size = self._files.enter_context(WholeWrites(self.uri, "w")), 0

    def _resume(self) -> Iterator[bytes]:
        return payloads(self._file) if self._checked is None else iter(self._checked)

    def _expect(self, flag: str) -> None:
        if self.flag != flag:  # MXNet asserts this.
            raise AssertionError(f"{self.uri} was opened with {self.flag!r}, and this call needs {flag!r}")
        if not self.is_open:
            raise ValueError(f"{self.uri} is closed")
        if self.writable and self.pid != os.getpid():
            raise RuntimeError(f"the writer of {self.uri} belongs to the process that opened it")


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. `read_idx` is safe in threads and after a fork."""

    keys: Any
    idx: Any
    _idx_size: int
    # The position that was last sought, and how many records have been read from there.
    _place: tuple[int, int] | None

    def __init__(
        self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fsdecode(idx_path), key_type
        super().__init__(uri, flag)

    def read_idx(self, idx: Any) -> bytes:
        """The payload with this key. `read` goes on after it."""
        if self.writable or not self.is_open:
            self._expect("r")
        reader = self._reader
        position = reader.position_of(idx)
        self._payloads, self._place = None, (position, 1)
        return reader[position]

    def seek(self, idx: Any) -> None:
        """Make `read` go on from the record with this key."""
        self._expect("r")
        self._payloads, self._place = None, (self._reader.position_of(idx), 0)

    def write_idx(self, idx: Any, buf: Any) -> None:
        if not self.writable:
            self._expect("w")
        key, offset = self.key_type(idx), self._size
        text = str(key)
        if type(key) is not int and (not text or text != text.strip() or set(text) & set("\t\r\n")):
            raise ValueError(f"the key {key!r} is empty, or has a tab, a line break or a space at an end")
        line = f"{text}\t{offset}\n".encode("utf-8", "surrogateescape")
        self.write(buf)
        self._idx_size = _append(self.fidx, line, self._idx_size)
        self.idx[key] = offset
        self.keys.append(key)

    def _open_to_read(self) -> None:
        try:
            reader = Reader(self.uri, index=self.idx_path, key_type=self.key_type)
        except RecordIOError:
            if self.idx_path.endswith(".rec") and self.uri.endswith(".idx"):
                raise RecordIOError(
                    f"the index comes first: give {self.uri}, and then {self.idx_path}"
                ) from None
            raise
        self._reader = self._files.enter_context(reader)
        self.keys, self.idx = KeyList(reader.keys), Offsets(reader)
        self._place = None
        self._all_listed: bool | None = None

    def _open_to_write(self) -> None:
        if future_identity(self.idx_path) == future_identity(self.uri):
            raise ValueError(f"the index and the records need a file each, not both {self.uri}")
        super()._open_to_write()
        self.fidx, self._idx_size = self._files.enter_context(WholeWrites(self.idx_path, "w")), 0
        self.keys, self.idx = [], {}

    def _resume(self) -> Iterator[bytes]:
        reader = self._reader
        position, taken = self._place or (-1, 1)
        if not taken:
            yield reader[position]
        if self._all_listed is None:
            self._all_listed = reader.manifest is not None and streams.lists_everything(reader)
        if self._all_listed:
            yield from reader[position + 1 :]
        elif position < 0:
            yield from payloads(reader.file)
        else:
            yield from islice(payloads(reader.file, int(reader.offsets[position])), 1, None)


class _Failing(Iterator[bytes]):
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __next__(self) -> bytes:
        raise self._error


def pack(header: Any, s: Any) -> bytes:
    """The header's `flag` is worked out from its label. A label that float32 would change is refused."""
    _, label, id, id2 = header
    return pack_header(label, id, id2) + memoryview(s)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    fields = HEADER.unpack_from(s)
    if not fields[0]:
        return tuple.__new__(IRHeader, fields), s[HEADER.size :]
    *header, body = split_header(s)
    return IRHeader(*header), bytes(body)  # type: ignore[arg-type]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`img` is in BGR order. For PNG, `quality` is the zlib level."""
    cv2 = opencv.cv2()
    jpeg, png = [cv2.IMWRITE_JPEG_QUALITY, quality], [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)]
    settings = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(img_fmt.lower(), [])
    done, encoded = cv2.imencode(img_fmt, np.asarray(img), settings)
    if not done:
        raise ValueError(f"an array of shape {np.shape(img)} cannot be encoded as {img_fmt}")
    return pack(header, encoded)


def unpack_img(s: bytes, iscolor: int = -1, *, upright: bool | None = None) -> tuple[IRHeader, np.ndarray]:
    """BGR pixels: -1 as stored, 1 colour, 0 gray. Unless `upright` says, 1 and 0 apply EXIF rotation."""
    header, body = unpack(s)
    try:
        pixels = decoding.unpack_img(bytes(body), iscolor, upright)
    except ImageError as error:
        raise ImageError(f"the record with id {header.id}: {error}") from None
    return header, pixels[:, :, 0] if pixels.shape[2] == 1 else pixels


def _append(file: WholeWrites, data: bytes, size: int) -> int:
    """Write all of `data` after the file's `size` bytes, or none of it. Returns the new size."""
    try:
        if (done := os.write(file.fileno(), data)) < len(data):
            file.write(data[done:])
        return size + len(data)
    except BaseException:
        with contextlib.suppress(OSError):
            file.truncate(file.seek(size))
        raise
