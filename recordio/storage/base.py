"""What every file offers, on a disk or in an object store."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from isal.isal_zlib import crc32

from recordio.storage import system

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")
Result = TypeVar("Result")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_END_BYTES = 4096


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
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)  # Some drives give 0.


def stamp(status: os.stat_result) -> tuple[int, int, int, int]:
    """Another whenever the file is written to or replaced. Each number fits in 64 bits."""
    return status.st_ino % 2**64, status.st_size, status.st_mtime_ns, system.changed_ns(status)


class File(ABC):
    """The first `size` bytes of a file. It keeps no position, so threads and forks may share it."""

    path: str
    size: int
    closed = False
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

    def limit(self, size: int) -> None:
        """Disregard what lies past `size`."""
        self.size = size

    def forget(self, offset: int, size: int) -> bool:
        """Drop any copy of these bytes, which failed a check. True if a new read may give others."""
        return False

    @abstractmethod
    def neighbour(self, name: str) -> "File | None":
        """Another file of this folder, reached the same way, if there is one."""

    def close(self) -> None:
        self.closed = True

    def check_open(self) -> None:
        if self.closed:
            raise ValueError(f"{self.path} is closed")
