"""The members of a tar file, within limits. Python's `tarfile` trusts every size that a header claims."""

import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, Self

from recordio.errors import RecordIOError

MAX_ARCHIVE_RATIO = 2**11  # Twice what gzip and zip can reach.
MAX_SMALL_ARCHIVE_BYTES = 2**28  # What any archive may unpack to, however small it is.
MAX_TAR_HEADER_BYTES = 2**16

_PAX_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_PAX_RECORD = re.compile(rb"(\d{1,9}) [^=]+=")
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{256}")
_END = bytes(2 * tarfile.BLOCKSIZE)
_PIECE_BYTES = 1 << 20
# What `tarfile` and the decompressors raise on bad data. Those of gzip and bzip2 raise a plain OSError.
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, IndexError, RecursionError)


def check_expansion(path: str, member: str, unpacked: int, packed: int) -> None:
    """Refuse an archive of `packed` bytes that, up to and with `member`, holds too many more."""
    if unpacked > max(MAX_SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_RATIO * packed):
        raise RecordIOError(
            f"{path}: with {member} it unpacks to {unpacked:,} bytes, over the limit of "
            f"{MAX_ARCHIVE_RATIO:,} times its size. If that is right, store it without compression or holes."
        )


def tar_members(path: str) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Each member, with its content in pieces, which must be read before the next member or not at all."""
    packed, unpacked, place = os.path.getsize(path), 0, "at its start"

    def explained(error: Exception) -> Exception:
        if isinstance(error, OSError) and error.errno:
            return error
        return RecordIOError(f"{path}: not a whole tar file, {place} ({error}).")

    def pieces(member: tarfile.TarInfo) -> Iterator[bytes]:
        try:
            file: Any = tar.extractfile(member)
            for start in range(0, member.size, _PIECE_BYTES):
                yield file.read(min(_PIECE_BYTES, member.size - start))
        except (*_DAMAGE, OSError) as error:
            raise explained(error) from None

    try:
        with tarfile.open(path, tarinfo=_CheckedTarInfo) as tar:
            while (member := tar.next()) is not None:
                tar.members.clear()  # type: ignore[attr-defined]  # Or memory grows with the archive.
                place = f"in or after {member.name[:200]}"
                stored = tar.offset - member.offset_data
                _check_sizes(member, stored)
                unpacked += member.offset_data - member.offset + max(stored, member.size * member.isfile())
                check_expansion(path, member.name, unpacked, packed)
                yield member, pieces(member)
            # The library takes a cut between two members, or a damaged header, for the end.
            file: Any = tar.fileobj
            file.seek(tar.offset)
            # Reading on, past the padding, has the decompressor verify its checksum.
            if not file.read(_PIECE_BYTES).startswith(_END):
                raise tarfile.ReadError(f"cut off or damaged at byte {tar.offset}")
    except _LongHeader:
        raise RecordIOError(
            f"{path}: a member's headers, {place}, are over the limit of {MAX_TAR_HEADER_BYTES:,} bytes."
        ) from None
    except (*_DAMAGE, OSError) as error:
        raise explained(error) from None


def _check_sizes(member: tarfile.TarInfo, stored: int) -> None:
    """Negative sizes, or a sparse member's runs out of order, would have the library go back for ever."""
    runs: Any = member.sparse or []
    edges = [0, *(edge for start, size in runs if size for edge in (start, start + size)), member.size]
    if stored < 0 or edges != sorted(edges) or sum(size for _, size in runs) > stored:
        raise tarfile.ReadError("its sizes are impossible")


class _LongHeader(Exception):
    pass


class _CheckedTarInfo(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:  # type: ignore[override]
        file = tar.fileobj
        if isinstance(file, _HeaderReader):  # The library calls this again after each extended header.
            return super().fromtarfile(tar)
        # Global pax headers apply to every later member, so they count as part of each.
        inherited = sum(len(key) + len(value) + 4 for key, value in tar.pax_headers.items())
        tar.fileobj = _HeaderReader(file, MAX_TAR_HEADER_BYTES - inherited)
        try:
            return super().fromtarfile(tar)
        finally:
            tar.fileobj = file

    def _proc_member(self, tar: Any) -> Self:
        """The hook that `tarfile` offers to subclasses, between a header block and what follows it."""
        tar.fileobj.pax_is_next = self.type in _PAX_TYPES
        return super()._proc_member(tar)  # type: ignore[misc]


class _HeaderReader:
    """Stands in for a tar file while the headers of one member are parsed."""

    def __init__(self, file: IO[bytes], allowed: int) -> None:
        self._file, self._allowed, self.tell = file, allowed, file.tell
        self.pax_is_next = False

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._allowed:
            raise _LongHeader
        self._allowed -= size
        data = self._file.read(size)
        if self.pax_is_next:
            _check_pax(data.rstrip(b"\0"))
        self.pax_is_next = False
        return data


def _check_pax(records: bytes) -> None:
    """Before Python 3.11.10, `tarfile` takes quadratic time and memory over malformed records."""
    at = 0
    while record := _PAX_RECORD.match(records, at):
        at += int(record[1])
        if at <= record.end():
            break
    if record or _LONG_NUMBER.search(records):
        raise tarfile.ReadError("a pax header is malformed")
