"""Changing a dataset's three files so that a kill at any moment leaves the old state or the new."""

import contextlib
import errno
import os
from typing import BinaryIO

from recordio.errors import RecordIOError
from recordio.records.journal import (
    STAGED,
    Committed,
    Journal,
    committed,
    open_staged,
    present_journal,
    present_name,
)
from recordio.records.names import Names, is_json
from recordio.storage import system
from recordio.storage.files import PathLike, open_file, open_optional
from recordio.storage.locks import Lock
from recordio.storage.writing import WholeWrites


class Transaction:
    """Holds the lock from the start, and first finishes or undoes what a dead writer left."""

    def __init__(self, path: str) -> None:
        self.names = Names.of(os.path.abspath(path))
        if os.path.isdir(path) or not os.path.basename(path):
            raise IsADirectoryError(errno.EISDIR, "a dataset needs a file's name, not a folder's", path)
        if self.names.idx == self.names.rec + ".idx" and os.path.exists(path + ".rec"):
            raise FileExistsError(
                errno.EEXIST, f"{path} would share its index; choose another name", path + ".rec"
            )
        if (manifest := open_optional(self.names.manifest)) and is_json(manifest):
            raise FileExistsError(errno.EEXIST, "This is another program's file; move it away", manifest.path)
        os.makedirs(os.path.dirname(self.names.rec), exist_ok=True)
        self._lock = Lock(self.names.lock, self.names.rec)
        self._files: list[BinaryIO] = []
        self._extended = False
        try:
            self._settle()
        except BaseException:
            self._lock.release()
            raise

    def exists(self) -> bool:
        return os.path.lexists(self.names.rec)

    def stage(self, name: str) -> BinaryIO:
        """A new file that takes the place of `name` on commit."""
        system.check_replaceable(name)  # Now, and not after hours of writing.
        file = self._open(name + STAGED, "x+b")
        with contextlib.suppress(FileNotFoundError):  # A private dataset stays private.
            system.copy_permissions(self.names.rec, name + STAGED)
        return file

    def extend(self) -> BinaryIO:
        """The `.rec`, to be written at its end."""
        self._refuse_link("appending", "append to the original, or to a copy")
        file, self._extended = self._open(self.names.rec, "ab"), True
        self._write_journal(Journal.before_append(open_file(self.names.rec)))
        return file

    def commit(self) -> None:
        for file in self._files:
            file.flush()
            system.sync(file.fileno())
            file.close()
        if not self._lock.is_held():
            raise RecordIOError(
                f"{self.names.rec}: another writer took the lock while this one was suspended"
            )
        staged = open_staged(self.names)
        if os.path.exists(self.names.rec):
            self._sync_folder()
            self._write_journal(Journal.before_renames(self._open_plain(), list(staged.values())))
        self._rename_staged([name for name, file in staged.items() if file])
        self._remove_leftovers()

    def close(self) -> None:
        """Undo whatever is not committed. What cannot be undone now is left to the journal."""
        try:
            for file in self._files:
                with contextlib.suppress(OSError):
                    file.close()
            with contextlib.suppress(OSError):
                if self._lock.is_held():  # Else the files are another writer's by now.
                    self._settle()
        finally:
            self._lock.release()

    def _open(self, path: str, mode: str) -> BinaryIO:
        # Unbuffered, so that a forked child has nothing of ours to flush.
        self._files.append(WholeWrites(path, mode))
        return self._files[-1]

    def _settle(self) -> None:
        """Make the plain names the committed state, and remove all else."""
        names = self.names
        if (aside := present_journal(names)) != names.journal:
            system.replace(aside, names.journal)
        if (aside := present_name(names.rec)) != names.rec:
            system.replace(aside, names.rec)
        system.remove_displaced([name + ending for name in names[:4] for ending in ("", STAGED)])
        if os.path.exists(names.rec) and (journal := open_optional(names.journal)):
            plain = self._open_plain()
            if state := committed(names, journal, plain, open_staged(names).get):
                if state is plain:
                    self._cut_back(state.rec.size)
                pairs = zip(names, plain, state, strict=False)
                self._rename_staged([name for name, old, new in pairs if new is not old])
        elif not self.exists() and os.path.exists(names.rec + STAGED):
            # A new dataset whose .rec never appeared: those of its files that did appear are ours.
            _remove(*(name for name in names[1:3] if not os.path.exists(name + STAGED)))
        self._remove_leftovers()

    def _open_plain(self) -> Committed:
        names = self.names
        return Committed(open_file(names.rec), open_optional(names.idx), open_optional(names.manifest))

    def _cut_back(self, size: int) -> None:
        if os.path.getsize(self.names.rec) > size:
            if not self._extended:  # Under its other name, the append may have been committed.
                self._refuse_link("undoing its unfinished append", "put a copy of it in its place")
            with open(self.names.rec, "r+b") as file:
                file.truncate(size)
                system.sync(file.fileno())

    def _refuse_link(self, change: str, advice: str) -> None:
        if os.path.islink(rec := self.names.rec) or os.stat(rec).st_nlink > 1:
            raise RecordIOError(
                f"{rec} is a link, and {change} would also change the file under its other name; {advice}"
            )

    def _rename_staged(self, chosen: list[str]) -> None:
        for name in (self.names.idx, self.names.manifest, self.names.rec):
            if name in chosen:
                system.replace(name + STAGED, name)
                if name != self.names.idx:
                    self._sync_folder()

    def _remove_leftovers(self) -> None:
        if _remove(self.names.journal):
            self._sync_folder()
        _remove(*(name + STAGED for name in self.names[:4]))

    def _write_journal(self, journal: Journal) -> None:
        with WholeWrites(self.names.journal + STAGED, "wb") as file:
            file.write(journal.encode())
            system.sync(file.fileno())
        system.replace(self.names.journal + STAGED, self.names.journal)
        self._sync_folder()

    def _sync_folder(self) -> None:
        system.sync_folder(os.path.dirname(self.names.rec))


def _remove(*paths: str) -> bool:
    present = [path for path in paths if os.path.lexists(path)]
    for path in present:
        system.remove(path)
    return bool(present)


def drop_manifest(path: PathLike) -> None:
    """Before writing a `.rec` from its start by other means: remove what would describe the old one."""
    for at, names in enumerate(Names.along_links(path)):
        if at and not (os.path.exists(names.manifest) or os.path.exists(names.journal)):
            continue  # Where a link leads, there may be no right to make a lock.
        lock = Lock(names.lock, names.rec)
        try:
            if (manifest := open_optional(names.manifest)) and not is_json(manifest):
                _remove(names.manifest)
            _remove(names.journal, *(name + STAGED for name in names[:4]))
        finally:
            lock.release()
