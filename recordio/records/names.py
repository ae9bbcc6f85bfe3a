"""The names of a dataset's files."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from recordio.storage.files import File, PathLike, identity, is_web

_MOST_LINKS = 40  # As many as Linux follows.


class Names(NamedTuple):
    """The files of one dataset."""

    rec: str
    idx: str
    manifest: str
    journal: str
    lock: str

    @classmethod
    def of(cls, path: PathLike) -> "Names":
        path = os.fsdecode(path)
        name, mark, query = path.partition("?") if is_web(path) else (path, "", "")
        # Only `.rec` is dropped, or `a.pb` and `a.rec.part001` would take the files of `a.rec`.
        stem = name[:-4] if name.lower().endswith(".rec") else name
        others = f"{stem}.idx", f"{stem}.manifest", f"{name}.journal", f"{name}.lock"
        return cls(path, *(other + mark + query for other in others))

    @classmethod
    def along_links(cls, path: PathLike) -> list["Names"]:
        """The names of `path`, then of each file that it leads to as a symbolic link, or a chain of them."""
        found = [cls.of(path)]
        while len(found) <= _MOST_LINKS and os.path.islink(link := found[-1].rec):
            folder, name = os.path.split(os.path.join(os.path.dirname(link), os.readlink(link)))
            found.append(cls.of(os.path.join(os.path.realpath(folder), name)))
        return found

    @classmethod
    def for_reading(cls, path: PathLike) -> "Names":
        """The files that describe `path`. A link that lacks its own has those of the file that it leads to.

        Links are followed one at a time: a download cache keeps the index beside a link to a nameless blob.
        """
        chain = cls.along_links(path)
        for names in chain:
            if names is chain[-1] or os.path.exists(names.manifest) or os.path.exists(names.journal):
                break
        nearer = (other.idx for other in chain[: chain.index(names)] if os.path.exists(other.idx))
        return names._replace(rec=chain[0].rec, idx=next(nearer, names.idx))

    @property
    def idx_of_manifest(self) -> str:
        return ".idx".join(self.manifest.rsplit(".manifest", 1))


def refuse_overlap(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise ValueError if writing the dataset `output` would replace one of `inputs`, under any name."""
    written = {identity(name) for name in Names.of(output)[:3]}
    for path in inputs:
        if identity(os.fsdecode(path)) in written:
            raise ValueError(f"the output {output} would replace the input {path}; choose another name")


def is_json(file: File) -> bool:
    """SageMaker also calls its lists of JSON `train.manifest`. No single flipped bit makes ours look so."""

    def begins_so() -> bool:
        return file.read(0, min(file.size, 1)) in (b"{", b"[")

    return begins_so() and (not file.forget(0, 1) or begins_so())  # One bad reply must not end all checking.
