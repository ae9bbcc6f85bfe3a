"""Reading many small files whole, into one buffer. No descriptor outlives its read."""

import errno
import os
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from recordio import native
from recordio.buffers import BufferPool
from recordio.errors import RecordIOError
from recordio.limits import MAX_RECORD_BYTES, MAX_SERVED_BATCH_BYTES
from recordio.storage import pool
from recordio.storage.base import is_url
from recordio.storage.boundary import Boundary
from recordio.storage.local import open_within_limit
from recordio.storage.options import Options, StorageOptions
from recordio.storage.remote import RemoteFile

GAP = 4  # Free bytes before each file, which begins at a multiple of this.
_SPARE = 64  # The decoder may look this far past the last file.
_PADDING = [bytes(GAP + more) for more in range(4)]
_LONGEST_PATH = 4096  # PATH_MAX, which `realpath` may fill.
_MOST_AT_FIRST = 1 << 28
# What is wrong with one file, and so may be skipped. Anything else, such as a failing disk, is raised.
_OF_ONE_FILE = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO}


class Contents(NamedTuple):
    """File i is `data[starts[i]:starts[i] + sizes[i]]`, unless `reasons` says why it cannot be read."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    reasons: dict[int, str]


class WholeFiles:
    """An empty path stands for no file, and gives no bytes."""

    def __init__(self, storage_options: Options = None, boundary: Boundary | None = None) -> None:
        self._options, self._boundary = StorageOptions.of(storage_options), boundary

    def read(self, paths: Sequence[bytes], expected_bytes: int = 0, compiled: bool = False) -> Contents:
        """`compiled` allows Numba, to read them all without the GIL."""
        joined = np.frombuffer(bytearray(b"\0").join([*paths, b""]), np.uint8)
        path_starts, remote = np.append(0, np.flatnonzero(joined == 0) + 1), _any_url(paths)
        kernels = native.load("recordio.storage.whole_reads") if compiled and not remote else None
        if kernels is None or len(path_starts) != len(paths) + 1:
            return self._joined((pool.overlap if remote else map)(self._attempt, paths))
        inside = np.array(bytearray(os.fsencode(self._boundary.prefix) if self._boundary else b""), np.uint8)
        real = np.empty(_LONGEST_PATH + len(inside), np.uint8)
        starts, sizes = np.full(len(paths) + 1, GAP, np.int64), np.zeros(len(paths), np.int64)
        data, at = _buffer(min(2 * expected_bytes + 8 * len(paths), _MOST_AT_FIRST)), 0
        reasons: dict[int, str] = {}
        while True:
            room = data[:-_SPARE][: starts[at] + MAX_RECORD_BYTES]
            at = kernels.read_files(joined, path_starts, inside, real, room, starts, sizes, at, GAP)
            if at == len(paths):
                self._check_total(int(starts[at]))
                return Contents(_with_room(data, starts[at], 0), starts[:-1], sizes, reasons)
            if isinstance(file := self._attempt(paths[at]), str):
                reasons[at], file = file, b""
            start, sizes[at] = int(starts[at]), len(file)
            self._check_total(start + len(file))
            data = _with_room(data, start, len(file))
            data.data[start : start + len(file)] = file
            starts[at + 1], at = start + (len(file) + 3 & ~3) + GAP, at + 1

    def _joined(self, attempts: Iterable[bytes | str]) -> Contents:
        parts, sizes, reasons, total = [_PADDING[0]], [], {}, 0
        for at, file in enumerate(attempts):
            if isinstance(file, str):
                reasons[at], file = file, b""
            parts += file, _PADDING[-len(file) & 3]
            sizes.append(len(file))
            self._check_total(total := total + len(file))
        data, own = (
            np.frombuffer(bytearray().join([*parts, bytes(_SPARE)]), np.uint8),
            np.array(sizes, np.int64),
        )
        return Contents(data, np.cumsum(GAP + (own + 3 & ~3)) - (own + 3 & ~3), own, reasons)

    def sizes(self, paths: Sequence[bytes]) -> np.ndarray:
        """0 for a file that cannot be read."""
        return np.fromiter((pool.overlap if _any_url(paths) else map)(self._size, paths), np.int64)

    def _check_total(self, total: int) -> None:
        if self._boundary and total > MAX_SERVED_BATCH_BYTES:
            raise ValueError(
                f"the size of the files to read is over the limit of {MAX_SERVED_BATCH_BYTES:,}; "
                "lower batch_size"
            )

    def _size(self, encoded: bytes) -> int:
        path = os.fsdecode(encoded)
        if self._boundary and not self._boundary.holds(path):
            return 0
        try:
            if is_url(path):
                return RemoteFile(path, self._options).size
            status = os.stat(path)
        except (OSError, ValueError):
            return 0
        return status.st_size if stat.S_ISREG(status.st_mode) else 0

    def _attempt(self, encoded: bytes) -> bytes | str:
        """The file's bytes, or what is wrong with it."""
        if not (path := os.fsdecode(encoded)):
            return b""
        if "\0" in path:
            return "its name has a NUL in it"
        try:
            if self._boundary:
                self._boundary.check(path)
            return self._fetch(path) if is_url(path) else _read(path)
        except _Unreadable as error:
            return str(error)
        except OSError as error:
            if error.errno in _OF_ONE_FILE or (error.errno == errno.EACCES and not is_url(path)):
                return str(error.strerror)
            raise

    def _fetch(self, url: str) -> bytes:
        file = RemoteFile(url, self._options)
        return file.read(0, _checked(file.size))


class _Unreadable(RecordIOError):
    pass


def _buffer(size: int) -> np.ndarray:
    return BufferPool().empty((size + _SPARE + GAP + 3 & ~3,))


def _with_room(data: np.ndarray, used: int, more: int) -> np.ndarray:
    if used + more + _SPARE + 2 * GAP <= len(data):
        return data
    larger = _buffer(2 * int(used) + more + 2 * GAP)
    larger[: min(used, len(data))] = data[:used]
    return larger


def _any_url(paths: Sequence[bytes]) -> bool:
    return b"://" in b"".join(paths) and any(is_url(os.fsdecode(path)) for path in paths)


def _checked(size: int) -> int:
    if size > MAX_RECORD_BYTES:
        raise _Unreadable(f"too large for one record, whose limit is {MAX_RECORD_BYTES:,} bytes")
    return size


def _read(path: str) -> bytes:
    descriptor = open_within_limit(path)
    status = os.fstat(descriptor.fd)
    if not stat.S_ISREG(status.st_mode):
        raise _Unreadable("not a regular file")
    size = _checked(status.st_size)
    data = os.read(descriptor.fd, size + 1)
    while len(data) < size and (more := os.read(descriptor.fd, size + 1 - len(data))):
        data += more
    if len(data) != size:
        raise _Unreadable("the file changed while it was being read")
    return data
