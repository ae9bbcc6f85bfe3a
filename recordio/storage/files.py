"""Files to read by offset, on a disk or in an object store."""

import contextlib
import errno
import os
import re
import resource
import stat
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from isal.isal_zlib import crc32

from recordio.errors import RecordIOError

PathLike = str | os.PathLike[str]
Options = Mapping[str, Any] | None
Item = TypeVar("Item")
Result = TypeVar("Result")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_END_BYTES = 4096
_HINT_BYTES = 1 << 20


def is_url(path: PathLike) -> bool:
    return _URL.match(os.fsdecode(path)) is not None


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def ends_checksum(read: Callable[[int, int], bytes], size: int) -> int:
    """The CRC-32 of both ends of a file's first `size` bytes: a cheap sign of which file it is."""
    count = min(size, _END_BYTES)
    return crc32(read(0, count) + read(size - count, count))


def identity(path: str) -> object:
    """Equal for two names of one file."""
    if is_url(path):
        return path
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


class File(ABC):
    """The first `size` bytes of a file. It keeps no position, so threads and forks may share it."""

    path: str
    size: int
    remote = False
    closed = False
    options: Options = None
    # One more request takes as long as reading this many more bytes.
    request_bytes = 1 << 15
    # How much to read at a time when going through the file.
    run_bytes = 1 << 19

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes, or an error."""

    def read_into(self, offset: int, out: memoryview) -> None:
        out[:] = self.read(offset, len(out))

    def chunks(self, step: int = 1 << 18, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        for offset in range(start, end, step):
            yield self.read(offset, min(step, end - offset))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`function` of each item in order, where each call reads this file. Slow requests overlap."""
        return map(function, items)

    def expect(self, offset: int, size: int) -> None:  # noqa: B027
        """Say that these bytes are wanted soon."""

    def forget(self, offset: int, size: int) -> bool:
        """Drop any copy of these bytes, which failed a check. True if a new read may give others."""
        return False

    def neighbour(self, name: str) -> "File | None":
        """Another file of this folder, reached the same way, if there is one."""
        return open_optional(os.path.join(os.path.dirname(self.path), name), self.options)

    def close(self) -> None:
        self.closed = True

    def check_open(self) -> None:
        if self.closed:
            raise ValueError(f"{self.path} is closed")


class Descriptor:
    """Closed when the last user lets go, so that no thread reads from a number that was given out again."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: Any = os.close) -> None:
        close(self.fd)


class LocalFile(File):
    """Past half the process's limit on descriptors, the oldest files let go of theirs until next read."""

    _holders: deque["weakref.ref[LocalFile]"] = deque()  # noqa: RUF012

    def __init__(self, path: str, final_path: str | None = None) -> None:
        """`final_path` is the name that a staged file is about to take."""
        self.path, self._absolute = final_path or path, os.path.abspath(path)
        self.replaceable = False  # Set by a reader that checks all it reads, and can use a successor.
        self.held: Descriptor | None
        self._final = os.path.abspath(self.path)
        self.held, status = self._open(path)
        self.size, self._stamp = status.st_size, _stamp(status)
        self._ends = self.size, ends_checksum(self.read, self.size)
        self._register()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"held": None}

    def descriptor(self) -> Descriptor:
        """Keep the result for as long as its `fd` is in use."""
        return self.held or self._reopen()

    def read(self, offset: int, size: int) -> bytes:
        descriptor = self.held or self._reopen()
        data = os.pread(descriptor.fd, size, offset)
        if len(data) == size:
            return data
        rest = bytearray(size - len(data))
        self.read_into(offset + len(data), memoryview(rest))
        return data + rest

    def read_into(self, offset: int, out: memoryview) -> None:
        descriptor = self.held or self._reopen()
        while len(out):
            count = os.preadv(descriptor.fd, (out,), offset)
            if not count:
                raise RecordIOError(f"{self.path} shrank while it was open: byte {offset:,} is gone")
            out, offset = out[count:], offset + count

    def expect(self, offset: int, size: int) -> None:
        descriptor = self.descriptor()
        # Linux reads no more than its read-ahead window for one hint.
        for start in range(offset, offset + size, _HINT_BYTES) if hasattr(os, "posix_fadvise") else ():
            os.posix_fadvise(descriptor.fd, start, _HINT_BYTES, os.POSIX_FADV_WILLNEED)

    def limit(self, size: int) -> None:
        """Disregard what lies past `size`."""
        self.size, self._ends = size, (size, ends_checksum(self.read, size))

    def is_current(self) -> bool:
        """Whether the name still leads to this file, unchanged."""
        try:
            return _stamp(os.stat(self._absolute)) == self._stamp
        except FileNotFoundError:
            return False

    def close(self) -> None:
        self.closed, self.held = True, None

    def _open(self, path: str) -> tuple[Descriptor, os.stat_result]:
        # O_NONBLOCK, so that a named pipe is refused and not waited for.
        descriptor = Descriptor(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        status = os.fstat(descriptor.fd)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.path)
        if not stat.S_ISREG(status.st_mode):
            raise RecordIOError(f"{self.path} is not a regular file; save it to one first")
        return descriptor, status

    def _reopen(self) -> Descriptor:
        self.check_open()
        try:
            staged = self._absolute != self._final and os.path.exists(self._absolute)
            descriptor, status = self._open(self._absolute if staged else self._final)
        except FileNotFoundError:
            raise RecordIOError(f"{self.path} vanished while it was open") from None
        if _stamp(status) != self._stamp and not self.replaceable:
            # An append, or a copy on another machine, leaves our bytes as they were.
            size, ends = self._ends
            found = ends_checksum(lambda offset, count: os.pread(descriptor.fd, count, offset), size)
            if status.st_size < size or found != ends:
                raise RecordIOError(f"{self.path} changed while it was open; open it again")
        self.held = descriptor
        self._register()
        return descriptor

    def _register(self) -> None:
        # No lock, as one could be held across a fork: a deque's ends are atomic.
        holders, budget = self._holders, descriptor_budget()
        holders.append(weakref.ref(self))
        if len(holders) <= budget:
            return
        with contextlib.suppress(IndexError):
            for _ in range(len(holders)):
                reference = holders.popleft()
                if (file := reference()) and file.held:
                    holders.append(reference)
            if len(holders) > budget * 7 // 8:
                while len(holders) > budget * 3 // 4:
                    if file := holders.popleft()():
                        file.held = None


def descriptor_budget() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 16 if limit == resource.RLIM_INFINITY else min(limit // 2, 1 << 16)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def open_file(path: PathLike, storage_options: Options = None) -> File:
    """Open a path or URL for reading. A missing one raises FileNotFoundError."""
    path = os.fsdecode(path)
    if is_url(path):
        from recordio.storage.remote import RemoteFile

        return RemoteFile(path, storage_options)
    return LocalFile(path)


def open_optional(path: str, storage_options: Options = None) -> File | None:
    try:
        return open_file(path, storage_options)
    except FileNotFoundError:
        return None
    except PermissionError:
        if is_url(path):  # S3 says 403 for a missing key to whoever may not list the bucket.
            return None
        raise
