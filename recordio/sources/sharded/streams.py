"""Our files as the streams that other libraries read, and compressed files as plain ones."""

import io
import os
import tempfile
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import IO, Any

from recordio import workers
from recordio.errors import RecordIOError
from recordio.limits import MAX_ARCHIVE_RATIO, MAX_SMALL_ARCHIVE_BYTES
from recordio.sources.progress import scanning
from recordio.storage import system
from recordio.storage.files import File
from recordio.storage.streams import FileStream

# Unpacked files are kept up to these totals, and the last two always.
_UNPACKED_BYTES, _UNPACKED_FILES = 2 << 30, 32

# Told each offset up to which a file has been read.
Reached = Callable[[int], None]
# The plain content of a file, from a stream of it.
Unpack = Callable[[File, IO[bytes]], Iterator[bytes]]


class _Watched(FileStream):
    def __init__(self, file: File, reached: Reached) -> None:
        super().__init__(file)
        self._reached = reached

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self._reached(self.tell())
        return count


def buffered(file: File, reached: Reached | None = None, window: int | None = None) -> IO[bytes]:
    """For going through a file from its start, `window` bytes at a time."""
    stream = _Watched(file, reached) if reached else FileStream(file)
    return io.BufferedReader(stream, max(1, min(file.size, window or file.run_bytes)))


def check_expansion(path: str, member: str, unpacked: int, packed: int) -> None:
    """Refuse an archive of `packed` bytes that, up to and with `member`, holds too many more."""
    if unpacked > max(MAX_SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_RATIO * packed):
        raise RecordIOError(
            f"{path}: with {member} it unpacks to {unpacked:,} bytes, over the limit of "
            f"{MAX_ARCHIVE_RATIO:,} times its size. If that is right, store it without compression or holes."
        )


class _Copy:
    """A nameless temporary file, which lasts for as long as this does."""

    def __init__(self, folder: str | None, pieces: Iterator[bytes]) -> None:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(pieces)
            self.size, self.fd = file.tell(), os.dup(file.fileno())
        weakref.finalize(self, os.close, self.fd)


class Scratch:
    """Unpacked copies, in `folder`. The least recently used is dropped, and made again if needed."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._lock = folder, workers.Lock()
        self._held: OrderedDict[Unpacked, _Copy] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self._folder,)

    def copy_of(self, unpacked: "Unpacked") -> _Copy:
        """Keep the result for as long as its descriptor is in use."""
        with self._lock:
            if unpacked not in self._held:
                while len(self._held) >= _UNPACKED_FILES or (
                    len(self._held) > 1 and sum(each.size for each in self._held.values()) > _UNPACKED_BYTES
                ):
                    self._held.popitem(last=False)
                self._held[unpacked] = _Copy(self._folder, unpacked.pieces())
            self._held.move_to_end(unpacked)
            return self._held[unpacked]

    def drop(self, unpacked: "Unpacked") -> None:
        with self._lock:
            self._held.pop(unpacked, None)


class Unpacked(File):
    """What `unpack` makes of a file that can only be read from its start."""

    def __init__(self, packed: File, unpack: Unpack, scratch: Scratch) -> None:
        self.path, self._packed, self._unpack, self._scratch = packed.path, packed, unpack, scratch
        self.size = scratch.copy_of(self).size

    def pieces(self) -> Iterator[bytes]:
        with scanning(f"unpacking {self.path}", "B") as advance:
            for piece in self._unpack(self._packed, buffered(self._packed)):
                advance(len(piece))
                yield piece

    def read(self, offset: int, size: int) -> bytes:
        self.read_into(offset, memoryview(data := bytearray(size)))
        return bytes(data)

    def read_into(self, offset: int, out: memoryview) -> None:
        self.check_open()
        copy = self._scratch.copy_of(self)
        if system.pread_into(copy.fd, out, offset) != len(out):
            raise RecordIOError(f"{self.path} changed while it was open; open it again")

    def neighbour(self, name: str) -> File | None:
        return self._packed.neighbour(name)

    def close(self) -> None:
        super().close()
        self._scratch.drop(self)
        self._packed.close()
