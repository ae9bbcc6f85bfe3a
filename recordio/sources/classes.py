"""Which number each class name gets, so that a training set and its validation set agree."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from recordio.errors import RecordIOError
from recordio.records.reader import Reader
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.trees import (
    LOOSE_CLASS,
    SPLIT_NAMES,
    ImageTree,
    as_text,
    holds_an_image,
    is_hidden,
    is_split,
    mask_folders,
)
from recordio.storage.files import is_url
from recordio.storage.paths import absolute, join
from recordio.tables import PADDING, Table

Classes = str | os.PathLike[str] | Sequence[str]

_HEADING = re.compile(r"(class(es)?|labels?|categor(y|ies)|names?)([ _]?names?)?:?", re.IGNORECASE)
# A blank line or cell, a comment, a Markdown fence, or Excel's note of the separator.
_NO_NAME = re.compile(r'|""|# .*|```\w*|sep=.')


def number(found: Sequence[str], source: str, opening: Opening) -> tuple[list[str], np.ndarray]:
    """The names in label order, and the label of each of `found`: by `classes=`, or else in turn."""
    names = list(found) if opening.classes is None else given_classes(opening.classes, opening)
    labels = labels_of(found, names, source)
    if LOOSE_CLASS in found and len(found) > 1:
        opening.warn(f"{source}: images outside any class folder have label {names.index(LOOSE_CLASS)}.")
    return names, labels


def check_are_classes(found: Sequence[str], source: str, opening: Opening) -> None:
    """Refuse folders whose names say that they are something else, unless the user has said otherwise."""
    if opening.format == "folder" or opening.classes is not None:
        return
    advice = "If they are classes, pass format='folder' (--format) or classes=."
    named = [name for name in found if name != LOOSE_CLASS]
    if pair := mask_folders(named):
        raise AmbiguousSource(
            f"{source}: {' and '.join(pair)} look like images and their annotations. {advice}"
        )
    if named and all(map(is_split, named)):
        if not opening.packing:
            raise AmbiguousSource(f"{source}: its folders are {', '.join(named)}. Open each apart. {advice}")
        opening.notes.append(f"The classes are {', '.join(named)}. Did you mean to pack each apart?")


def check_siblings(folder: str, names: list[str], opening: Opening) -> None:
    """Refuse to number `val` if it lacks a class that `train` beside it has, as later labels would shift."""
    above, own = os.path.split(absolute(folder))
    if opening.classes is not None or opening.packing or not is_split(own):
        return
    others = SPLIT_NAMES if is_url(folder) or not opening.is_folder(above) else os.listdir(above)
    for other in sorted(join(above, name) for name in others if name != own and is_split(name)):
        if own.lower().startswith("train") and is_url(folder):
            break  # Listing a store is slow, and the validation set is the one to lack a class.
        if opening.is_folder(other) and not set(there := opening.top(other).folders) <= set(names):
            theirs = folder_classes(other, there, opening)
            if set(theirs) - set(names) and (clash := disagreement(names, folder, theirs, other)):
                raise AmbiguousSource(
                    f"{clash} Choose: classes={other!r} (--classes) uses its numbering; classes={folder!r} "
                    "numbers afresh; or give a list of all the names."
                )


def folder_classes(folder: str, inside: list[str], opening: Opening) -> list[str]:
    """The classes that opening the folder would find. On a disk, each is read only up to its first image."""
    if is_url(folder):
        return list(ImageTree(opening.walk(folder)).classes)
    return [
        as_text(name)
        for name in inside
        if not is_hidden(name) and holds_an_image(join(folder, name), opening)
    ] + [LOOSE_CLASS] * bool(ImageTree([opening.top(folder)]).count)


def given_classes(classes: Classes, opening: Opening) -> list[str]:
    """Names in label order: as given, or from a dataset's manifest, class folders or a text file's lines."""
    if not isinstance(classes, str | os.PathLike):
        names = list(classes)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(
                f"classes is a list of names, or the path of a .rec, folder or text file: {classes!r}"
            )
        names = list(map(str, names))
    elif (path := opening.admit(os.fspath(classes))).lower().endswith(".rec"):
        opening.admit_records(path)
        with Reader(path, storage_options=opening.storage_options) as dataset:
            names = dataset.meta.get("classes") or []
    elif opening.is_folder(path):
        names = folder_classes(path, opening.top(path).folders, opening)
    else:
        names = _listed_names(path, opening)
    if not names or len(set(names)) < len(names):
        raise RecordIOError(f"{classes}: {'a class is named twice' if names else 'no class names there'}.")
    return names


def labels_of(found: Sequence[str], numbering: Sequence[str], source: str) -> np.ndarray:
    """Each name's place in `numbering`, where it must be."""
    # macOS stores an accent apart from its letter, and people type the two as one.
    known = {normalize(form, name): label for form in ("NFC", "NFD") for label, name in enumerate(numbering)}
    known |= {name: label for label, name in enumerate(numbering)}
    if unknown := [name for name in found if name not in known]:
        raise RecordIOError(
            f"{source}: {_some(unknown)} not among the classes given ({_some(numbering)}). "
            "Rename them, or give classes= (--classes) a text file that names every class."
        )
    return np.array([known[name] for name in found], np.int64)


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


def _listed_names(path: str, opening: Opening) -> list[str]:
    """A heading or a comment that was taken for a class would shift every label."""
    names: list[str] = []
    with Table(path, stream=opening.stream(path)) as table:
        for text in table.lines():
            line = as_text(text.strip(PADDING).strip())
            if not names and _HEADING.fullmatch(line):
                raise RecordIOError(
                    f"{path}, line {table.number}: {line!r} may be a heading. "
                    "Remove it, or quote it if it is a class."
                )
            if len(line) > 2 and line[0] == line[-1] == '"':
                names.append(line[1:-1].replace('""', '"'))
            elif not _NO_NAME.fullmatch(line):
                names.append(line)
    return names


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
