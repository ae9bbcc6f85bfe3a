"""Reading many small files whole, into one buffer. No descriptor outlives its read."""

import errno
import os
import stat
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recordio import native
from recordio.buffers import BufferPool
from recordio.limits import MAX_RECORD_BYTES, MAX_SERVED_BATCH_BYTES
from recordio.storage import pool, system
from recordio.storage.base import is_url
from recordio.storage.boundary import Boundary
from recordio.storage.local import open_within_limit
from recordio.storage.options import Options, StorageOptions
from recordio.storage.paths import decode
from recordio.storage.remote import RemoteFile

GAP = 4  # Free bytes before each file, which begins at a multiple of this.
_SPARE = 64  # The decoder may look this far past the last file.
_LONGEST_PATH = 4096  # PATH_MAX, which `realpath` may fill.
_MOST_AT_FIRST = 1 << 28
# What is wrong with one file, and so may be skipped. Anything else, such as a failing disk, is raised.
_OF_A_FILE = {errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO}
_TOO_LARGE = f"too large for one record, whose limit is {MAX_RECORD_BYTES:,} bytes"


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

    def read(
        self, paths: Sequence[bytes], expected_bytes: int = 0, compiled: bool = False, most: int | None = None
    ) -> Contents:
        """`compiled` allows Numba, to read them all without the GIL. `most` cuts files on a disk short."""
        urls = self._urls(paths)
        fetched = dict(zip(urls, pool.overlap(self._fetch, urls.values()), strict=True)) if urls else {}
        expected_bytes = sum(map(len, fetched.values())) or expected_bytes * 3 // 2
        out = _Filling(len(paths), expected_bytes, pooled=compiled, bounded=self._boundary is not None)
        in_bulk = self._bulk_reader(paths, out) if compiled and not urls and most is None else None
        reasons, at = {}, 0
        while (at := in_bulk(at) if in_bulk else at) < len(paths):
            file: bytes | str | int | None = fetched.pop(at, None)
            if file is None:
                file = self._read_local(paths[at], out, at, most)
            elif isinstance(file, bytes):
                out.room(at, len(file))[:-1] = file
                file = len(file)
            if isinstance(file, str):
                reasons[at], file = file, 0
            out.end(at, file)
            at += 1
        out.room(at, 0)
        return Contents(out.data, out.starts[:-1], out.sizes, reasons)

    def sizes(self, paths: Sequence[bytes]) -> np.ndarray:
        """0 for a file that cannot be read."""
        if self._urls(paths):
            return np.fromiter(pool.overlap(self._size_anywhere, paths), np.int64)
        return np.fromiter(map(self._size, paths), np.int64)

    def _urls(self, paths: Sequence[bytes]) -> dict[int, str]:
        if self._boundary or b"://" not in b"".join(paths):
            return {}
        return {at: path for at, path in enumerate(map(decode, paths)) if is_url(path)}

    def _bulk_reader(self, paths: Sequence[bytes], out: "_Filling") -> Any:
        """A function that reads on from a file, and returns the first that is missing, odd or has no room."""
        kernels = native.load("recordio.storage.whole_reads") if os.name == "posix" else None
        joined = np.frombuffer(bytearray(b"\0").join([*paths, b""]), np.uint8)
        starts = np.append(0, np.flatnonzero(joined == 0) + 1)
        if kernels is None or len(starts) != len(paths) + 1:
            return None
        inside = np.array(bytearray(os.fsencode(self._boundary.prefix) if self._boundary else b""), np.uint8)
        real = np.empty(_LONGEST_PATH + len(inside), np.uint8)

        def read(first: int) -> int:
            room = out.data[:-_SPARE][: out.starts[first] + MAX_RECORD_BYTES]
            return kernels.read_files(joined, starts, inside, real, room, out.starts, out.sizes, first, GAP)

        return read

    def _read_local(self, path: bytes, out: "_Filling", at: int, most: int | None) -> int | str:
        """The file's size, or what is wrong with it."""
        if not path or 0 in path:
            return "its name has a NUL in it" if path else 0
        try:
            if self._boundary:
                self._boundary.check(decode(path))
            descriptor = open_within_limit(path)
        except OSError as error:
            if error.errno in _OF_A_FILE:
                return str(error.strerror)
            raise
        status = os.fstat(descriptor.fd)
        size = status.st_size if most is None else min(most, status.st_size)
        if not stat.S_ISREG(status.st_mode) or size > MAX_RECORD_BYTES:
            return _TOO_LARGE if stat.S_ISREG(status.st_mode) else "not a regular file"
        room = out.room(at, size)  # With a byte more, which shows a file that grew.
        done = system.pread_into(descriptor.fd, room, 0)
        while done < size and (more := system.pread_into(descriptor.fd, room[done:], done)):
            done += more
        return size if done == size or done > size == most else "the file changed while it was being read"

    def _fetch(self, url: str) -> bytes | str:
        try:
            file = RemoteFile(url, self._options)
        except FileNotFoundError as error:
            return str(error.strerror or "No such file")
        return _TOO_LARGE if file.size > MAX_RECORD_BYTES else file.read(0, file.size)

    def _size(self, path: bytes) -> int:
        if self._boundary and not self._boundary.holds(decode(path)):
            return 0
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return 0
        return status.st_size if stat.S_ISREG(status.st_mode) else 0

    def _size_anywhere(self, path: bytes) -> int:
        if not is_url(url := decode(path)):
            return self._size(path)
        file = RemoteFile.optional(url, self._options)
        return file.size if file else 0


class _Filling:
    """A buffer that grows as files are put in it, each after the one before."""

    def __init__(self, count: int, expected_bytes: int, pooled: bool, bounded: bool) -> None:
        self.starts, self.sizes = np.full(count + 1, GAP, np.int64), np.zeros(count, np.int64)
        self._empty: Any = BufferPool().empty if pooled else np.empty
        self._bounded = bounded
        self._allocate(min(expected_bytes + 2 * GAP * count, _MOST_AT_FIRST))

    def room(self, at: int, size: int) -> memoryview:
        """For a file and one byte more."""
        start = self.starts.item(at)
        if self._bounded and start + size > MAX_SERVED_BATCH_BYTES:
            raise ValueError(
                f"the size of the files to read is over the limit of {MAX_SERVED_BATCH_BYTES:,}; "
                "lower batch_size"
            )
        if start + size + _SPARE + 2 * GAP > len(self._view):
            filled = self.data[:start]
            self._allocate(start * 3 // 2 + size)
            self.data[: len(filled)] = filled
        return self._view[start : start + size + 1]

    def end(self, at: int, size: int) -> None:
        self.sizes[at], self.starts[at + 1] = size, self.starts.item(at) + (size + 3 & ~3) + GAP

    def _allocate(self, size: int) -> None:
        self.data: np.ndarray = self._empty((size + _SPARE + 3 * GAP & ~3,), np.uint8)
        self._view = self.data.data
