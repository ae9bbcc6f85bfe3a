"""Which bytes are a dataset's committed state, during a write or after one was cut short.

New files are staged as NAME.new. The journal names the committed state while the plain names do not:
before an append, the first `size` bytes of the `.rec`; once `staged`, each .new file that is still there.
"""

import contextlib
import errno
import json
import os
from typing import NamedTuple

from recordio.errors import CorruptRecordError
from recordio.records.names import Names
from recordio.storage.files import File, LocalFile, ends_checksum, open_optional

STAGED = ".new"
_ATTEMPTS = 50


class Journal(NamedTuple):
    size: int  # Of the committed records.
    ends_crc: int  # So that a journal left beside another file is never obeyed.
    staged: bool
    replaces: str | None = None  # In an object store: the version of the `.rec` that is not yet the new one.

    @classmethod
    def read(cls, names: Names) -> "Journal | None":
        file = open_optional(names.journal)
        return None if file is None else cls.parse(file)

    @classmethod
    def parse(cls, file: File) -> "Journal":
        try:
            fields = json.loads(file.read(0, min(file.size, 1024)))
            if fields["version"] == 1 and fields["size"] >= 0:
                return cls(
                    int(fields["size"]), int(fields["ends_crc"]), bool(fields["staged"]), fields["replaces"]
                )
        except (ValueError, TypeError, KeyError, OverflowError):
            pass
        raise CorruptRecordError("the journal of an unfinished write is unreadable; move it away", file.path)

    @classmethod
    def naming(cls, rec: File, *, staged: bool) -> "Journal":
        return cls(rec.size, ends_checksum(rec.read, rec.size), staged)

    def encode(self) -> bytes:
        return json.dumps({"version": 1, **self._asdict()}).encode() + b"\n"

    def describes(self, rec: File) -> bool:
        fits = rec.size == self.size if self.staged else rec.size >= self.size
        return fits and ends_checksum(rec.read, self.size) == self.ends_crc

    def check(self, rec: File, names: Names) -> None:
        if not self.describes(rec):
            reason = f"this journal of an unfinished write is not about the present {names.rec}; remove it"
            raise CorruptRecordError(reason, names.journal)


class Committed(NamedTuple):
    rec: File
    idx: File | None
    manifest: File | None


def open_committed(names: Names) -> Committed:
    """The files of one committed state, even while a writer is at work. Writes nothing."""
    for _ in range(_ATTEMPTS):
        journal = Journal.read(names)
        os.stat(names.rec)  # Whatever else is left, there is no dataset without it.
        rec, idx, manifest = files = [open_named(name, journal) for name in names[:3]]
        appending = journal is not None and not journal.staged
        if (
            rec
            and Journal.read(names) == journal
            and all(
                (appending and file is rec) or (file.is_current() if file else not os.path.exists(name))
                for name, file in zip(names, files, strict=False)
            )
        ):
            break
    if rec is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), names.rec)
    if journal:
        journal.check(rec, names)
        rec.limit(journal.size)
    return Committed(rec, idx, manifest)


def open_named(name: str, journal: Journal | None) -> LocalFile | None:
    for path in [name + STAGED, name] if journal and journal.staged else [name]:
        with contextlib.suppress(FileNotFoundError):
            return LocalFile(path, name)
    return None
