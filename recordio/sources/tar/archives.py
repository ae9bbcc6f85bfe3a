"""The members of a tar or zip file, within limits. Python's libraries trust the sizes in headers."""

import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, Self

from recordio.errors import RecordIOError
from recordio.limits import MAX_TAR_HEADER_BYTES
from recordio.sources.sharded.streams import Reached, buffered, check_expansion
from recordio.storage.files import File

BLOCK = tarfile.BLOCKSIZE
PIECE_BYTES = 1 << 20

_PAX_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_PAX_RECORD = re.compile(rb"(\d{1,9}) [^=]+=")
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{256}")
_PAX_TIMES = re.compile(rb"(?:\d\d [amc]time=[\d.]+\n)+")
# From a header's size: that, its checksum and its type, and then no prefix to its name.
_USTAR = re.compile(rb"([0-7]{11})[\0 ].{12}([0-7]{6})\0 (.).{100}ustar.{83}\0", re.DOTALL)
_END = bytes(2 * BLOCK)
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\0")
_ZIP = (b"PK\3\4", b"PK\5\6")
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_ENCRYPTED = 1  # A bit of a zip member's flags.
# What the libraries raise on bad data. Those for gzip and bzip2 raise a plain OSError.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, ValueError, IndexError, OverflowError, RecursionError, NotImplementedError, OSError),
)


class Member(NamedTuple):
    """A file or a link in a plain tar file."""

    name: str
    start: int  # Of its headers.
    head: int  # Their length.
    size: int
    is_file: bool = True
    same_as: str | None = None  # For a hard link, the earlier member that holds its content.

    @property
    def extent(self) -> int:
        """With its headers and its padding."""
        return self.head + (self.size + (BLOCK - 1) & -BLOCK)


class HasHoles(Exception):
    """A member is sparse, so its content is not one range of the file."""


def is_compressed(file: File) -> bool:
    head = file.read(0, min(file.size, BLOCK))
    if head.startswith(_ZSTANDARD):
        raise RecordIOError(f"{file.path} is compressed with Zstandard. Unpack it first, with `zstd -d`.")
    return head[257:262] != b"ustar" and (head.startswith(_ZIP) or _COMPRESSED.match(head) is not None)


def plain_members(file: File, reached: Reached) -> Iterator[tuple[Member, IO[bytes]]]:
    """Each member but the folders, and the file as a stream, which the caller may move."""
    stream, place = buffered(file, reached), _Place(file.path, "tar")
    for tar, info in _tar_members(file, stream, "r:", place):
        if info.sparse is not None:
            raise HasHoles
        if not info.isdir():
            head, same_as = info.offset_data - info.offset, info.linkname if info.islnk() else None
            yield Member(info.name, info.offset, head, info.size, info.isfile(), same_as), stream
        while not tar.pax_headers and (member := _ordinary_member(stream, tar.offset, file.size)):
            place.member, tar.offset = member.name, member.start + member.extent
            yield member, stream


def _ordinary_member(stream: IO[bytes], start: int, end: int) -> Member | None:
    """A whole file with a short name, in a tenth of the time that `tarfile` takes. That reads all others."""
    stream.seek(start)
    head, found = BLOCK, _ordinary_header(stream.read(BLOCK))
    if found and found[2] == tarfile.XHDTYPE and found[1] <= BLOCK:
        times = _PAX_TIMES.fullmatch(stream.read(BLOCK), 0, found[1])
        head, found = 3 * BLOCK, _ordinary_header(stream.read(BLOCK)) if times else None
    if not found or found[2] != tarfile.REGTYPE:
        return None
    member = Member(found[0].decode(tarfile.ENCODING, "surrogateescape"), start, head, found[1])
    return member if start + member.extent <= end else None


def _ordinary_header(block: bytes) -> tuple[bytes, int, bytes] | None:
    """The name, size and type."""
    if len(block) < BLOCK or not (found := _USTAR.match(block, 124)):
        return None
    # Adler-32 begins with the sum of the bytes, plus 1. A header's own sum counts as spaces.
    total = (zlib.adler32(block[156:], zlib.adler32(block[:148])) & 0xFFFF) - 1 + 8 * ord(" ")
    return (
        (block[:100].partition(b"\0")[0], int(found[1], 8), found[3]) if total == int(found[2], 8) else None
    )


def as_plain_tar(file: File, stream: IO[bytes], wanted: Callable[[str, int], bool]) -> Iterator[bytes]:
    """Any archive, as the bytes of a plain tar file. A file that is not `wanted` becomes a link."""
    is_zip = file.read(0, min(file.size, 4)) in _ZIP
    for info, pieces in (_zip_contents if is_zip else _tar_contents)(file, stream):
        plain = tarfile.TarInfo(info.name)
        if info.isfile() and wanted(info.name, info.size):
            plain.size = info.size
        elif info.islnk():
            plain.type, plain.linkname = tarfile.LNKTYPE, info.linkname
        else:
            plain.type = tarfile.DIRTYPE if info.isdir() else tarfile.SYMTYPE
        yield plain.tobuf(tarfile.GNU_FORMAT)
        if plain.size:
            yield from pieces
            yield bytes(-plain.size % BLOCK)
    yield _END


class _Place:
    """How far an archive has been read, for saying where it is damaged."""

    def __init__(self, path: str, kind: str) -> None:
        self._path, self._kind, self.member = path, kind, ""

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except (_LongHeader, *_DAMAGE) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            place = f"in or after {self.member[:200]}" if self.member else "at its start"
            if isinstance(error, _LongHeader):
                reason = f"a member's headers, {place}, are over the limit of {MAX_TAR_HEADER_BYTES:,} bytes"
            else:
                reason = f"not a whole {self._kind} file, {place} ({error})"
            raise RecordIOError(f"{self._path}: {reason}.") from None

    def pieces(self, open_member: Callable[[Any], Any], member: Any, size: int) -> Iterator[bytes]:
        with self.explaining():
            content = open_member(member)
            for start in range(0, size, PIECE_BYTES):
                if len(piece := content.read(wanted := min(PIECE_BYTES, size - start))) < wanted:
                    raise EOFError("it is cut off")
                yield piece


# With its content in pieces, which must be read before the next member or not at all.
_Members = Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]


def _tar_contents(file: File, stream: IO[bytes]) -> _Members:
    place = _Place(file.path, "tar")
    for tar, member in _tar_members(file, stream, "r:*", place):
        yield member, place.pieces(tar.extractfile, member, member.size)


def _tar_members(
    file: File, stream: IO[bytes], mode: Any, place: _Place
) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    unpacked = 0
    with place.explaining(), tarfile.open(fileobj=stream, mode=mode, tarinfo=_CheckedTarInfo) as tar:
        while True:
            start = tar.offset
            if (member := tar.next()) is None:
                break
            tar.members.clear()  # type: ignore[attr-defined]  # Or memory grows with the archive.
            place.member, stored = member.name, tar.offset - member.offset_data
            _check_sizes(member, stored)
            unpacked += member.offset_data - member.offset + max(stored, member.size * member.isfile())
            if mode == "r:" and tar.offset > file.size:
                raise tarfile.ReadError(f"cut off at byte {file.size}")
            check_expansion(file.path, member.name, unpacked, file.size)
            yield tar, member
        # The library takes a cut between two members, or a damaged header, for the end.
        plain: Any = tar.fileobj
        plain.seek(start)
        # Reading on, past the padding, has the decompressor verify its checksum.
        if not (rest := plain.read(PIECE_BYTES)).startswith(_END):
            raise tarfile.ReadError(f"cut off or damaged at byte {start}")
        if rest.lstrip(b"\0")[257:262] == b"ustar":
            raise tarfile.ReadError("another archive follows its end; keep the two in separate files")


def _zip_contents(file: File, stream: IO[bytes]) -> _Members:
    place, unpacked = _Place(file.path, "zip"), 0
    with place.explaining(), zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            place.member = member.filename
            # `zipfile` cannot unpack the other methods a little at a time.
            if (
                member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                or member.flag_bits & _ENCRYPTED
            ):
                raise RecordIOError(
                    f"{file.path}: {member.filename} is encrypted, or not deflated. Unzip it."
                )
            check_expansion(file.path, member.filename, unpacked := unpacked + member.file_size, file.size)
            info = tarfile.TarInfo(member.filename.replace("\\", "/"))
            info.size = member.file_size
            if info.name.endswith("/"):
                info.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(member.external_attr >> 16):
                info.type = tarfile.SYMTYPE
            yield info, place.pieces(archive.open, member, member.file_size)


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
