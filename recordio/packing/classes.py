"""Which number each class name gets, so that a training set and its validation set agree."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recordio.errors import RecordIOError
from recordio.records.reader import Reader
from recordio.storage.files import is_url
from recordio.tables import Table

Classes = str | os.PathLike[str] | Sequence[str]

_HEADING = re.compile(r"(class(es)?|labels?|categor(y|ies)|names?)([ _]?names?)?:?", re.IGNORECASE)


def given_classes(classes: Classes, storage_options: dict[str, Any] | None = None) -> list[str]:
    """Names in label order: as given, from a dataset's manifest, or from the lines of a text file."""
    if not isinstance(classes, str | os.PathLike):
        names = list(classes)
    elif os.fspath(classes).lower().endswith(".rec"):
        with Reader(classes, storage_options=storage_options) as dataset:
            names = dataset.meta.get("classes") or []
    else:
        names = _listed_names(classes)
    if not names or len(set(names)) < len(names):
        raise RecordIOError(f"{classes}: {'a class is named twice' if names else 'no class names there'}.")
    return names


def check_known(found: Sequence[str], numbering: Sequence[str], source: str) -> None:
    known = set(numbering)
    if unknown := [name for name in found if name not in known]:
        raise RecordIOError(
            f"{source}: {_some(unknown)} not among the classes given ({_some(numbering)}). "
            "Rename the folders, or give --classes a text file that names every class."
        )


def check_neighbours(output: str, names: Sequence[str]) -> None:
    """Refuse a numbering that a dataset in the same folder contradicts."""
    if is_url(output):
        return
    for manifest in sorted(Path(output).parent.glob("*.manifest")):
        neighbour = manifest.with_suffix(".rec")
        if neighbour.name == Path(output).name:
            continue
        try:
            with Reader(neighbour) as dataset:
                theirs = dataset.meta.get("classes") or []
        except (RecordIOError, OSError):
            continue  # A damaged neighbour is no reason not to pack.
        if clash := disagreement(names, output, theirs, str(neighbour)):
            raise RecordIOError(
                f"{clash} Choose: --classes {neighbour} uses its numbering; --new-classes numbers afresh."
            )


def disagreement(ours: Sequence[str], output: str, theirs: Sequence[str], other: str) -> str | None:
    """A sentence on the first name that the two number differently, if there is one."""
    labels = {name: label for label, name in enumerate(ours)}
    for label, name in enumerate(theirs):
        if labels.get(name, label) != label:
            return f"{name!r} would be label {labels[name]} in {output}, but is {label} in {other}."
    return None


def _listed_names(path: str | os.PathLike[str]) -> list[str]:
    """A heading or a comment that was taken for a class would shift every label."""
    names: list[str] = []
    with Table(path) as table:
        for text in table.lines():
            line = text.strip()
            if not names and _HEADING.fullmatch(line):
                raise RecordIOError(
                    f"{path}, line {table.number}: {line!r} may be a heading. "
                    "Remove it, or quote it if it is a class."
                )
            if len(line) > 2 and line[0] == line[-1] == '"':
                names.append(line[1:-1].replace('""', '"'))
            elif line and not line.startswith("# "):
                names.append(line)
    return names


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
