"""Files on a disk."""

import contextlib
import errno
import os
import stat
import weakref
from collections import OrderedDict
from typing import Any

from recordio.errors import RecordIOError
from recordio.storage import descriptors, system
from recordio.storage.base import File, ends_checksum
from recordio.storage.descriptors import Descriptor
from recordio.workers import pause

_HINT_BYTES = 1 << 20
_WAITS_FOR_A_DESCRIPTOR = (0, 0.001, 0.01, 0.1, 0.2, 0.5)
# By descriptor, oldest first. Each change is one call into C, so it needs no lock.
_holders: OrderedDict[int, "weakref.ref[LocalFile]"] = OrderedDict()


class LocalFile(File):
    """Past the process's budget of descriptors, the oldest files let go of theirs until next read."""

    def __init__(self, path: str, final_path: str | None = None) -> None:
        """`final_path` is the name that a staged file is about to take."""
        self.path, self._absolute = final_path or path, os.path.abspath(path)
        self.replaceable = False  # Set by a reader that checks all it reads, and can use a successor.
        self._final = os.path.abspath(self.path)
        descriptor, status = self._open(path)
        self.held: Descriptor | None = descriptor
        self.size, self._stamp = status.st_size, _stamp(status)
        self._ends = self.size, ends_checksum(self.read, self.size)
        self._register(descriptor)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"held": None}

    def descriptor(self) -> Descriptor:
        """Keep the result for as long as its `fd` is in use."""
        return self.held or self._reopen()

    def read(self, offset: int, size: int) -> bytes:
        descriptor = self.held or self._reopen()
        data = system.pread(descriptor.fd, size, offset)
        if len(data) == size:
            return data
        rest = bytearray(size - len(data))
        self.read_into(offset + len(data), memoryview(rest))
        return data + rest

    def read_into(self, offset: int, out: memoryview) -> None:
        descriptor = self.held or self._reopen()
        while len(out):
            count = system.pread_into(descriptor.fd, out, offset)
            if not count:
                raise RecordIOError(f"{self.path} shrank while it was open: byte {offset:,} is gone")
            out, offset = out[count:], offset + count

    def expect(self, offset: int, size: int) -> None:
        descriptor = self.descriptor()
        # Linux reads no more than its read-ahead window for one hint.
        for start in range(offset, offset + size, _HINT_BYTES):
            system.will_need(descriptor.fd, start, _HINT_BYTES)

    def neighbour(self, name: str) -> File | None:
        with contextlib.suppress(FileNotFoundError):
            return LocalFile(os.path.join(os.path.dirname(self.path), name))
        return None

    def limit(self, size: int) -> None:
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
        descriptor = open_within_limit(path)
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
            found = ends_checksum(lambda offset, count: system.pread(descriptor.fd, count, offset), size)
            if status.st_size < size or found != ends:
                raise RecordIOError(f"{self.path} changed while it was open; open it again")
        self.held = descriptor
        self._register(descriptor)
        return descriptor

    def _register(self, descriptor: Descriptor) -> None:
        _let_go(descriptors.files_to_keep(descriptor))
        _holders.pop(descriptor.fd, None)
        _holders[descriptor.fd] = weakref.ref(self)


def _let_go(keep: int) -> None:
    with contextlib.suppress(KeyError):
        while descriptors.count() > keep:
            if file := _holders.popitem(last=False)[1]():
                file.held = None


def open_within_limit(path: str | bytes) -> Descriptor:
    """The program may use more than its share. Ours then make room, as soon as their reads end."""
    for seconds in _WAITS_FOR_A_DESCRIPTOR:
        try:
            return Descriptor(system.open_to_read(path))
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
        _let_go(descriptors.count() // 2)
        pause(seconds)
    return Descriptor(system.open_to_read(path))


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
