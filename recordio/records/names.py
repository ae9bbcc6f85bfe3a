"""The names of a dataset's files."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from recordio.storage.files import File, PathLike, identity, is_web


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


def refuse_overlap(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise ValueError if writing the dataset `output` would replace one of `inputs`, under any name."""
    written = {identity(name) for name in Names.of(output)[:3]}
    for path in inputs:
        if identity(os.fsdecode(path)) in written:
            raise ValueError(f"the output {output} would replace the input {path}; choose another name")


def is_json(file: File) -> bool:
    """SageMaker also calls its lists of JSON `train.manifest`. No single flipped bit makes ours look so."""
    return file.read(0, min(file.size, 1)) in (b"{", b"[")
