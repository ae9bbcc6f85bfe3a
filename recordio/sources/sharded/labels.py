"""Samples of one image and one label, which give the batches that a `.rec` of them gives."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields
from recordio.fields.images import EncodedImages, ImageField
from recordio.fields.rows import Rows
from recordio.sources.classes import given_classes, labels_of
from recordio.sources.options import Opening

FIELDS: Fields = {"image": ImageField(), "label": Array(dtype="float32", shape=())}
KEEP_THEM = 'kind="fields" keeps such samples'


class Labels:
    """Each sample's label, held in memory. NaN marks a sample that lacks its label or its image.

    `names` are those of the stored numbers, which `classes=` then renumbers.
    """

    def __init__(self, stored: np.ndarray, names: list[str] | None, opening: Opening, source: str) -> None:
        self.classes, numbers = numbering(stored, names, opening, source)
        stored = renumbered(stored, numbers)
        with np.errstate(over="ignore"):
            self._values = stored.astype(np.float32)
        self._inexact = np.flatnonzero((np.floor(stored) == stored) & (self._values != stored))
        self._values[self._inexact] = np.nan

    def at(self, positions: np.ndarray, why_missing: Callable[[int], str]) -> np.ndarray:
        """Raises `DamagedRows`."""
        labels = self._values[positions]
        if np.count_nonzero(missing := np.isnan(labels)):
            inexact = np.isin(positions, self._inexact)
            too_large = f"its label is too large for float32 to hold exactly; {KEEP_THEM}"
            raise DamagedRows(
                {
                    row: too_large if inexact[row] else why_missing(int(positions[row]))
                    for row in np.flatnonzero(missing).tolist()
                }
            )
        return labels


def labelled_rows(
    images: EncodedImages, labels: np.ndarray, positions: np.ndarray, extras: list[bytes] | None = None
) -> Rows:
    columns = {"image": images, "label": labels}
    return Rows(FIELDS, columns, len(positions), "tuple", positions.astype(np.uint64), extras)


def as_stored(values: np.ndarray, field: Field | None) -> np.ndarray | None:
    """Labels that an index has as float64, in their field's dtype. None if they may differ from the field."""
    if type(field) is not Array or field.shape != () or field.optional or not (np.abs(values) < 2**53).all():
        return None
    return values.astype(field.dtype)


def chosen(option: str, given: Any, usual: Iterable[str], names: Collection[str], path: str) -> str | None:
    """The name that an option gives, or else the first usual one that is there."""
    if given is not None and given not in names:
        raise ValueError(f"{option}={given!r} is not in {path}, which has {list(names)[:50]}")
    return given or next((name for name in usual if name in names), None)


def numbering(
    stored: np.ndarray, names: list[str] | None, opening: Opening, source: str
) -> tuple[list[str] | None, np.ndarray | None]:
    """The classes after `classes=`, and each stored number's new one if they may differ."""
    if opening.classes is None:
        return names, None
    given = given_classes(opening.classes, opening)
    if names is None:
        return given, None
    used = np.unique(stored[(stored >= 0) & (stored < len(names))]).astype(np.int64)
    new = {name: number for number, name in enumerate(given)}
    numbers = np.array([new.get(name, -1) for name in names], np.int64)
    numbers[used] = labels_of([names[number] for number in used.tolist()], given, source)
    return given, numbers


def renumbered(stored: np.ndarray, numbers: np.ndarray | None) -> np.ndarray:
    """Labels that name no class, such as a test set's -1, stay."""
    if numbers is None:
        return stored
    named, labels = (stored >= 0) & (stored < len(numbers)), stored.copy()
    labels[named] = numbers[stored[named].astype(np.int64)]
    return labels
