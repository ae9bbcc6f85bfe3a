"""Publishing a dataset to an object store, and opening what is published there.

Each object appears whole, and the `.rec` decides: a new dataset's comes last. To overwrite, the new index
and manifest go up as NAME.new with a journal, which takes effect the moment that the `.rec` is replaced.
"""

import contextlib
import errno
import os
import tempfile
from typing import BinaryIO

from recordio.errors import RecordIOError
from recordio.records.journal import STAGED, Committed, Journal, committed
from recordio.records.names import Names
from recordio.storage import pool, system
from recordio.storage.files import File, Options, ends_checksum, is_web, open_optional
from recordio.storage.options import StorageOptions
from recordio.storage.remote import RemoteFile
from recordio.storage.stores import Object
from recordio.storage.writing import WholeWrites


def open_uploaded(names: Names, options: Options) -> Committed:
    def open_one(url: str) -> File | None:
        return RemoteFile(url, options) if url == names.rec else open_optional(url, options)

    rec, idx, manifest, journal = pool.overlap(open_one, names[:4])
    assert isinstance(rec, RemoteFile)
    if journal and Journal.parse(journal).replaces is None:  # Copied from a disk during a write there.
        plain = Committed(rec, idx, manifest)
        return committed(names, journal, plain, lambda name: open_one(name + STAGED)) or plain
    if _is_in_effect(journal, rec):
        idx, manifest = open_one(names.idx + STAGED) or idx, open_one(names.manifest + STAGED) or manifest
    return Committed(rec, idx, manifest)


def _is_in_effect(file: File | None, rec: RemoteFile) -> bool:
    journal = Journal.parse(file) if file else None
    return journal is not None and journal.replaces not in (None, _tag(rec)) and journal.describes(rec)


def _tag(rec: RemoteFile) -> str | None:
    return rec.version.etag or rec.version.modified


class Upload:
    """Stands in for a Transaction. The files wait, nameless, in the temporary folder."""

    def __init__(self, url: str, options: Options) -> None:
        if is_web(url):
            raise ValueError(f"{url}: a web server is read only; write to s3://, gs:// or az://")
        self.names, self._options = Names.of(url), StorageOptions.of(options)
        self._may_read = False
        self._files: dict[str, BinaryIO] = {}

    def exists(self) -> bool:
        return self._existing() is not None

    def stage(self, name: str) -> BinaryIO:
        with tempfile.TemporaryFile() as file:
            self._files[name] = WholeWrites(os.dup(file.fileno()), "r+b")
        return self._files[name]

    def extend(self) -> BinaryIO:
        raise ValueError(f"{self.names.rec}: an object cannot be appended to; write another shard beside it")

    def commit(self) -> None:
        names, old = self.names, self._existing()
        sidecars = names.idx, names.manifest
        self._settle(old)
        for name in sidecars:
            self._put(name + STAGED if old else name, self._files[name])
        rec = self._files[names.rec]
        if old:
            size = os.fstat(rec.fileno()).st_size
            ends = ends_checksum(lambda offset, count: system.pread(rec.fileno(), count, offset), size)
            self._put(names.journal, Journal(size, ends, True, _tag(old)).encode())
        self._put(names.rec, rec)
        if old:
            for name in sidecars:
                self._put(name, self._files[name])
            self._forget_journal()

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _existing(self) -> RemoteFile | None:
        try:
            return RemoteFile(self.names.rec, self._options)
        except FileNotFoundError:
            return None
        except PermissionError:
            self._check_access()
            return None

    def _check_access(self) -> None:
        """To whoever may not list a bucket, S3 says 403 for a missing object, as for a forbidden one.

        If an object that we write beside it can be read, it meant the first.
        """
        if self._may_read:
            return
        probe = Object(self.names.lock, self._options)
        probe.put(b"")
        try:
            probe.head()
        except PermissionError:
            reason = "Writing needs the right to read too, to see whether the dataset exists"
            raise PermissionError(errno.EACCES, reason, self.names.rec) from None
        finally:
            with contextlib.suppress(PermissionError, RecordIOError):
                probe.delete()
        self._may_read = True

    def _settle(self, rec: RemoteFile | None) -> None:
        """Finish an overwrite that was cut short."""
        journal = open_optional(self.names.journal, self._options)
        if rec and _is_in_effect(journal, rec):
            for name in self.names[1:3]:
                if staged := open_optional(name + STAGED, self._options):
                    self._put(name, staged.read(0, staged.size))
        if journal:
            self._forget_journal()

    def _forget_journal(self) -> None:
        for url in (self.names.journal, self.names.idx + STAGED, self.names.manifest + STAGED):
            Object(url, self._options).delete()

    def _put(self, url: str, content: bytes | BinaryIO) -> None:
        Object(url, self._options).put(content)
