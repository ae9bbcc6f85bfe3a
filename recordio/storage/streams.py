"""A `File` as one of Python's own, for the libraries that read those."""

import io
from typing import Any

from recordio.storage.base import File


class FileStream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(0, self._file.size - self._at)]
        self._file.read_into(self._at, out)
        self._at += len(out)
        return len(out)

    def readall(self) -> bytes:
        return self.read(max(0, self._file.size - self._at)) or b""
