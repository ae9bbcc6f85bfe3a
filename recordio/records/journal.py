"""Which bytes are a dataset's committed state, during a write or after one was cut short.

New files are staged as NAME.new. The journal names the committed state while the plain names do not:
before an append, the first `size` bytes of the `.rec`; once `staged`, each .new file that is still there.

A folder that is copied during a write, and again later, keeps a journal and .new files from the past
beside newer files. So a journal is obeyed only if the files around it are those that it was written for.
"""

import contextlib
import json
import os
from collections.abc import Callable
from typing import NamedTuple

from recordio.errors import CorruptRecordError
from recordio.records.idx import read_idx
from recordio.records.manifest import Manifest
from recordio.records.names import Names, is_json
from recordio.records.rereading import read_checked
from recordio.records.scan import stored_checksum
from recordio.records.table import from_manifest
from recordio.storage import system
from recordio.storage.files import File, LocalFile, ends_checksum, is_url

STAGED = ".new"
_ATTEMPTS = 50


class Journal(NamedTuple):
    size: int  # Of the committed records.
    ends_crc: int  # So that a journal left beside another file is never obeyed.
    staged: bool
    replaces: str | None = None  # In an object store: the version of the `.rec` that is not yet the new one.
    # On a disk: the `_stamp` of each file that may be renamed over, and of each that is staged.
    old_files: list[str] | None = None
    new_files: list[str] | None = None

    @classmethod
    def parse(cls, file: File) -> "Journal":
        def parsed() -> Journal:
            with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
                fields = json.loads(file.read(0, min(file.size, 1024)))
                if fields["version"] == 1 and fields["size"] >= 0:
                    size, ends_crc = int(fields["size"]), int(fields["ends_crc"])
                    stamps = [fields.get(name) and list(fields[name]) for name in cls._fields[-2:]]
                    return cls(size, ends_crc, bool(fields["staged"]), fields["replaces"], *stamps)
            raise CorruptRecordError(
                "the journal of an unfinished write is unreadable; move it away", file.path
            )

        return read_checked(file, 0, file.size, parsed)

    @classmethod
    def before_append(cls, rec: File) -> "Journal":
        return cls(rec.size, ends_checksum(rec.read, rec.size), False)

    @classmethod
    def before_renames(cls, old: "Committed", new: list[File | None]) -> "Journal":
        rec = new[0] or old.rec
        stamps = ([_stamp(file) for file in files if file] for files in (old, new))
        return cls(rec.size, ends_checksum(rec.read, rec.size), True, None, *stamps)

    def encode(self) -> bytes:
        return json.dumps({"version": 1, **self._asdict()}).encode() + b"\n"

    def begins(self, rec: File) -> bool:
        """Whether `rec` starts with the committed records."""
        return rec.size >= self.size and ends_checksum(rec.read, self.size) == self.ends_crc

    def describes(self, rec: File) -> bool:
        return (rec.size == self.size or not self.staged) and self.begins(rec)


class Committed(NamedTuple):
    rec: File
    idx: File | None
    manifest: File | None


def open_committed(names: Names) -> Committed:
    """The files of one committed state, even while a writer is at work. Writes nothing."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        file = _open(present_journal(names))
        try:
            rec = LocalFile(place := present_name(names.rec), names.rec)
        except FileNotFoundError:
            if attempts_left and (file or any(map(os.path.exists, (names.journal, names.rec)))):
                continue  # A writer was renaming it at that instant.
            raise
        idx, manifest = _open(names.idx), _open(names.manifest)
        is_staged = file is not None and Journal.parse(file).staged
        staged = open_staged(names) if is_staged else {}
        watched = {names.journal: file, names.idx: idx, names.manifest: manifest}
        if is_staged or not file:  # Else it is growing.
            watched[names.rec] = rec
        if place != names.rec and place != present_name(names.rec):
            continue  # It was moved aside, and its successor has taken its name since.
        # A journal may leave its plain name or take it meanwhile, so that is tried here and again below.
        if not file and (os.path.exists(names.journal) or present_journal(names) != names.journal):
            continue
        if all(each.is_current() if each else not os.path.exists(name) for name, each in watched.items()):
            break
    plain = Committed(rec, idx, manifest)
    return (committed(names, file, plain, staged.get) if file else None) or plain


def present_name(rec: str) -> str:
    """On some of Windows' file systems, a write moves an open `.rec` aside before the new takes its name."""
    aside = system.displaced(rec)
    return aside if aside != rec and os.path.exists(rec + ".journal") else rec


def present_journal(names: Names) -> str:
    """As `present_name`, for a journal that the next is about to replace."""
    return system.displaced(names.journal) if os.path.exists(names.journal + STAGED) else names.journal


def open_staged(names: Names) -> dict[str, File | None]:
    """The .new files, by the names that they are about to take."""
    rec = names.journal.removesuffix(".journal")  # Not `names.rec`, if that is a link to it.
    places = zip(names, (rec, names.idx, names.manifest), strict=False)
    return {name: _open(place + STAGED, name) for name, place in places}


def committed(
    names: Names, file: File, plain: Committed, staged: Callable[[str], File | None]
) -> Committed | None:
    """The state that the journal in `file` names, or None if it is stale and the plain files are the state.

    `staged(name)` opens NAME.new. During an append, `plain.rec` is limited to the committed records.
    """
    journal = Journal.parse(file)
    if not journal.staged:
        if journal.begins(plain.rec) and _lists_only(plain, journal.size):
            plain.rec.limit(journal.size)
            return plain
    else:
        ours = (
            each if each and (not journal.new_files or _stamp(each) in journal.new_files) else None
            for each in map(staged, names[:3])
        )
        if (new := _new_state(journal, plain, *ours)) and _may_replace(journal, file, plain, new):
            return new
    if journal.begins(plain.rec) or _manifest_of(plain.rec, plain.manifest):
        return None
    reason = (
        f"this journal of an unfinished write is not about the present {names.rec}. "
        "If the folder is a copy, copy it again; else remove the journal"
    )
    raise CorruptRecordError(reason, file.path)


def _lists_only(plain: Committed, size: int) -> bool:
    """Whether it is certain that neither the manifest nor the `.idx` knows of a record past `size`."""
    try:
        manifest = Manifest(plain.manifest) if plain.manifest and not is_json(plain.manifest) else None
        if manifest and manifest.rec_size > size:
            return False
        if plain.idx is None or (manifest and manifest.describes(plain.idx)):
            return True
        return bool((read_idx(plain.idx)[1] < size).all())
    except CorruptRecordError:
        return False


def _new_state(
    journal: Journal, plain: Committed, rec: File | None, idx: File | None, manifest: File | None
) -> Committed | None:
    """The files that a staged journal publishes. A .new file may be half copied, or of another write."""
    recs = [each for each in (plain.rec, rec) if each and journal.describes(each)]
    fitting = (_manifest_of(each, file) for file in (manifest, plain.manifest) for each in recs)
    found = next(filter(None, fitting), None)
    if found is None:
        return None
    old = _manifest_of(plain.rec, plain.manifest)
    if recs[0] is plain.rec and (len(recs) > 1 or (old and found.file is manifest)):
        # Writes that differ only in the middle of the file can be told apart only by their records.
        trusted = old if found.file is manifest else None
        recs = [each for each in recs if _all_intact(each, found, trusted if each is plain.rec else None)]
    idx = next((each for each in (idx, plain.idx) if each and found.describes(each)), None)
    if not recs or (idx is None and old):
        return None
    return Committed(recs[0], idx or plain.idx, found.file)


def _may_replace(journal: Journal, file: File, plain: Committed, new: Committed) -> bool:
    """Whether each file that would be renamed over is older than the journal, and not from a later write."""
    changed = [old for old, now in zip(plain, new, strict=True) if old and now and _stamp(old) != _stamp(now)]
    if journal.old_files:
        return all(_stamp(old) in journal.old_files for old in changed)
    # Release 0.1 did not list them, which leaves only the times to go by.
    whole = _manifest_of(plain.rec, plain.manifest)
    if not changed or whole is None:
        return True
    return not is_url(file.path) and os.path.getmtime(whole.file.path) <= os.path.getmtime(file.path)


def _manifest_of(rec: File, file: File | None) -> Manifest | None:
    """The manifest in `file`, if it is sound and about these records."""
    with contextlib.suppress(CorruptRecordError):
        if file:
            from_manifest(rec, None, manifest := Manifest(file))
            return manifest
    return None


def _all_intact(rec: File, manifest: Manifest, trusted: Manifest | None) -> bool:
    """Rows that `trusted` has too are taken on its word."""
    known = trusted.all_rows() if trusted else iter(())
    doubted = (rows for rows in manifest.all_rows() if rows.tobytes() != bytes(next(known, b"")))
    return all(
        stored_checksum(rec, at, size) == crc for rows in doubted for at, _, size, crc in rows.tolist()
    )


def _stamp(file: File) -> str:
    return f"{file.size} {ends_checksum(file.read, file.size)}"


def _open(path: str, final_path: str | None = None) -> LocalFile | None:
    try:
        return LocalFile(path, final_path)
    except FileNotFoundError:
        return None
