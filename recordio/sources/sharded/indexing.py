"""A file's index: found by scanning it, kept in the user's cache, and written beside it on request.

docs/formats.md has the stored form.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from isal.isal_zlib import crc32

from recordio import serial, workers
from recordio.errors import RecordIOError
from recordio.limits import MAX_SMALL_ARCHIVE_BYTES
from recordio.sources.options import Opening
from recordio.sources.progress import scanning
from recordio.sources.sharded.notices import notify
from recordio.sources.sharded.streams import Reached
from recordio.storage import pool, system
from recordio.storage.files import File, LocalFile, is_url, is_web, stamp
from recordio.storage.remote import RemoteFile
from recordio.storage.stores import Object

Item = TypeVar("Item")
Result = TypeVar("Result")

SIDECAR = ".recordio.idx"

_MAGIC = b"recordio-index/1"
_SPANS, _SPAN_BYTES, _SMALL_FILE_BYTES = 6, 1 << 13, 1 << 18
# Two writes this close together may leave the same time on a file: where it counts seconds, and elsewhere.
_COARSE_TICK_NS, _TICK_NS = 2 * 10**9, 2 * 10**7
_LONG_DOWNLOAD_BYTES = 1 << 28


class Index(NamedTuple):
    tables: dict[str, np.ndarray]
    # Plain data.
    meta: dict[str, Any]

    @property
    def digest(self) -> bytes:
        digest = hashlib.blake2b(serial.dumps(self.meta), digest_size=16)
        for table in self.tables.values():
            digest.update(f"{len(table)} {crc32(table.view(np.uint8).data)}".encode())
        return digest.digest()


@dataclass(frozen=True)
class Scanner:
    """How one format is indexed. `name` must change whenever `scan` would give another result."""

    name: str
    dtypes: Mapping[str, np.dtype]
    scan: Callable[[File, Reached], Index]
    # Whether a stored index can be that of a file of this size. It may raise as `_MALFORMED` does.
    is_possible: Callable[[Index, int], bool]


_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecordIOError)


def for_each(function: Callable[[Item], Result], items: Iterable[Item], paths: Sequence[str]) -> list[Result]:
    """Work on several files: at once if they are URLs, as each takes several round trips."""
    return list((pool.overlap if any(map(is_url, paths)) else map)(function, items))


def indexes_of(files: Sequence[File], scanner: Scanner, opening: Opening) -> list[Index]:
    found = for_each(lambda file: _stored_index(file, scanner, opening), files, [file.path for file in files])
    unknown = [file for file, index in zip(files, found, strict=True) if index is None]
    remote = sum(file.size for file in unknown if isinstance(file, RemoteFile))
    if remote > _LONG_DOWNLOAD_BYTES:
        notify(
            opening,
            f"{unknown[0].path} has no index, so {remote / 1e9:,.1f} GB are downloaded to find the samples, "
            "once on each machine. `recordio index` writes an index beside each file, which spares that.",
        )
    scanned = iter(_scan_all(unknown, scanner))
    return [index or next(scanned) for index in found]


def write_sidecar(file: File, scanner: Scanner, opening: Opening) -> tuple[str, Index]:
    """Scan the file anew. Returns the sidecar's path, and the index in it."""
    if is_web(file.path):
        raise ValueError(f"{file.path}: a web server is read only; index the file where it is stored")
    path, modified = file.path + SIDECAR, _modified(file)
    [index] = _scan_all([file], scanner)
    content = _pack(index, scanner, size=file.size, spans=spans_checksum(file), modified=modified)
    if is_url(path):
        Object(path, opening.storage_options).put(content)
    else:
        _replace(path, content, modified)
    return path, index


def _scan_all(files: Sequence[File], scanner: Scanner) -> list[Index]:
    """One at a time, since each scan of an object already reads it in parallel."""
    if not files:
        return []
    with scanning(f"indexing {files[0].path}", "B", sum(file.size for file in files)) as advance:

        def scan(file: File) -> Index:
            done = 0

            def reached(offset: int) -> None:
                nonlocal done
                advance(max(0, offset - done))
                done = max(done, offset)

            index = _scan(file, scanner, reached)
            reached(file.size)
            return index

        return list(map(scan, files))


def _stored_index(file: File, scanner: Scanner, opening: Opening) -> Index | None:
    """The index of the file as it is now, if the cache or a sidecar has it."""
    if not isinstance(file, LocalFile | RemoteFile):
        return None
    with contextlib.suppress(OSError, *_MALFORMED), open(_cache_path(file, scanner), "rb") as cached:
        content = _unpack(cached.read())
        if content["stamp"] == _stamp(file):
            return _index_in(content, scanner, file)
    return _from_sidecar(file, scanner, opening)


def _scan(file: File, scanner: Scanner, reached: Reached) -> Index:
    """Read the file for its index, and keep that in the cache if it can be written."""
    if not isinstance(file, LocalFile | RemoteFile):
        return scanner.scan(file, reached)
    before, settled = _stamp(file), _has_settled(file)
    index = scanner.scan(file, reached)
    # The time of the last change also moves when a file is renamed or linked, which does no harm.
    if (after := _stamp(file))[:3] != before[:3]:
        raise RecordIOError(f"{file.path} changed while it was being read; open it when it is complete")
    if settled and after == before:
        path = _cache_path(file, scanner)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            _replace(path, _pack(index, scanner, stamp=before))
    return index


def spans_checksum(file: File) -> int:
    """Of a small file, or of a few spans of a larger one, from its first byte to its last."""
    if file.size <= _SMALL_FILE_BYTES:
        return crc32(file.read(0, file.size))
    starts = [number * (file.size - _SPAN_BYTES) // (_SPANS - 1) for number in range(_SPANS)]
    return crc32(b"".join(file.map(lambda start: file.read(start, _SPAN_BYTES), starts)))


def _from_sidecar(file: File, scanner: Scanner, opening: Opening) -> Index | None:
    path, mark, query = file.path.partition("?") if is_web(file.path) else (file.path, "", "")
    if (sidecar := opening.optional(path + SIDECAR + mark + query)) is None:
        return None
    with contextlib.closing(sidecar):
        fits = sidecar.size <= max(file.size, MAX_SMALL_ARCHIVE_BYTES)
        data, written = sidecar.read(0, sidecar.size * fits), _modified(sidecar)
    spans = spans_checksum(file)
    try:
        content = _unpack(data)
        if content["format"] != scanner.name:
            return None
        # A sidecar is given its file's time. While it has that, it is no copy, so the file's time can tell.
        rewritten = written is not None and written == content["modified"] != _modified(file)
        if not rewritten and (content["size"], content["spans"]) == (file.size, spans):
            return _index_in(content, scanner, file)
        reason = "the file has changed"
    except _MALFORMED:
        reason = "it is damaged"
    notify(opening, f"{path}{SIDECAR} was not used, as {reason}. `recordio index` renews it.")
    return None


def _pack(index: Index, scanner: Scanner, **about: Any) -> bytes:
    tables = {name: table.view(np.uint8).data for name, table in index.tables.items()}
    body = serial.dumps({"format": scanner.name, **about, "meta": index.meta, "tables": tables})
    return _MAGIC + crc32(body).to_bytes(4, "little") + body


def _unpack(data: bytes) -> dict[str, Any]:
    body = memoryview(data)[len(_MAGIC) + 4 :]
    if not data.startswith(_MAGIC + crc32(body).to_bytes(4, "little")):
        raise ValueError("it fails its checksum")
    return serial.loads(body)


def _index_in(content: dict[str, Any], scanner: Scanner, file: File) -> Index:
    tables = {name: np.frombuffer(content["tables"][name], dtype) for name, dtype in scanner.dtypes.items()}
    if not scanner.is_possible(index := Index(tables, content["meta"]), file.size):
        raise ValueError("it cannot be this file's")
    return index


def _cache_path(file: File, scanner: Scanner) -> str:
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("RECORDIO_INDEX_DIR") or os.path.join(users, "recordio", "indexes")
    place = file.path if is_url(file.path) else os.path.realpath(file.path)
    return os.path.join(
        folder, hashlib.blake2b(repr((place, scanner.name)).encode(), digest_size=16).hexdigest()
    )


def _stamp(file: LocalFile | RemoteFile) -> list[Any]:
    """Another whenever the file's content is."""
    if isinstance(file, RemoteFile):
        return [*file.version, file.version.etag or spans_checksum(file)]
    return list(stamp(_status(file)))


def _has_settled(file: File) -> bool:
    """Whether any later write will change the file's stamp. It waits a moment if that is enough."""
    if not isinstance(file, LocalFile):
        return True
    changed = system.changed_ns(_status(file))
    age = time.time_ns() - changed
    if changed % 10**9 == 0:
        return abs(age) > _COARSE_TICK_NS
    if abs(age) < _TICK_NS:
        workers.pause((_TICK_NS - age) / 1e9)
    return True


def _modified(file: File) -> int | None:
    return _status(file).st_mtime_ns if isinstance(file, LocalFile) else None


def _status(file: LocalFile) -> os.stat_result:
    descriptor = file.descriptor()
    return os.fstat(descriptor.fd)


def _replace(path: str, content: bytes, modified: int | None = None) -> None:
    """Readers see the old file or the new one, whoever else is writing it."""
    staged = f"{path}.{os.urandom(8).hex()}.new"
    try:
        with open(staged, "xb") as file:
            file.write(content)
        if modified is not None:
            os.utime(staged, ns=(modified, modified))
        system.replace(staged, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(staged)
