"""Sources of any kinds end to end, with one type for each field and one number for each class."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.fields import schema
from recordio.fields.arrays import Array, exactly
from recordio.fields.base import Field, Fields
from recordio.fields.coordinates import BoxesField
from recordio.fields.images import EncodedImage, EncodedImages
from recordio.fields.masks import MaskField
from recordio.fields.rows import Rows, as_samples, image_names
from recordio.records.blocks import Block
from recordio.sources.base import Source, interleave, rows_by_number, select
from recordio.sources.sizes import sizes_of

# The fields that hold classes' numbers.
_LABELS = ("label", "labels", "classes")

# Some rows of a whole, and what one source gives for them.
Pieces = list[tuple[np.ndarray, Any]]


class Joined(Source):
    """It closes only the sources in `owned`. `upright` is as the images will be read."""

    def __init__(self, parts: Sequence[Source], upright: bool, owned: Sequence[Source] = ()) -> None:
        self.parts, self._upright, self._owned = list(parts), upright, list(owned)
        self._first = np.array([0, *accumulate(map(len, parts))])
        self.name = " + ".join(part.name for part in parts[:3]) + " + ..." * (len(parts) > 3)
        # Structured samples that join images take their form. An empty source says nothing of its kind.
        filled = sorted(
            [part for part in parts if len(part)] or parts, key=lambda part: part.kind == "fields"
        )
        self._alike = len({part.kind for part in filled}) == 1
        self.kind = "images" if filled[0].kind == "faces" and not self._alike else filled[0].kind
        numbers: dict[str, int] = {}
        self._tables = [_numbered(part, numbers) for part in parts]
        self.classes = list(numbers) or None
        self.fields = _united_fields(filled, len(numbers))
        self.mean_bytes = sum(part.mean_bytes * len(part) for part in parts) // max(1, len(self))
        self.random_access_warning = next(filter(None, (part.random_access_warning for part in parts)), None)

    def __len__(self) -> int:
        return int(self._first[-1])

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        pieces = self._each(positions, lambda number, _, own: self.parts[number].read(own, compiled))
        return pieces[0][1] if len(pieces) == 1 else interleave(pieces, len(positions))

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        def parse(number: int, rows: np.ndarray, own: np.ndarray) -> Rows:
            return self._conformed(number, self.parts[number].parse(select(block, rows), own))

        pieces, count = self._each(positions, parse), len(positions)
        first = pieces[0][1]
        columns = {
            name: _merged([(rows, own.columns[name]) for rows, own in pieces], count)
            for name in self.fields or first.fields
        }
        if self.fields is None:
            return Rows.of(as_samples(first.form, columns))
        ids = positions.astype(np.uint64)
        for rows, own in pieces:
            if own.ids is not None:
                ids[rows] = own.ids
        extras = None
        if any(own.extras for _, own in pieces):
            extras = _merged([(rows, own.extras or [b""] * len(own)) for rows, own in pieces], count)
        return Rows(self.fields, columns, count, first.form if self._alike else "tuple", ids, extras)

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        pieces = self._each(positions, lambda number, _, own: self.parts[number].stored_sizes(own))
        return _merged(pieces, len(positions)) if pieces else positions

    def labels(self, positions: np.ndarray) -> Any:
        name = "classes" if self.kind == "detection" else "label"
        if name not in (self.fields or {}):
            return None
        pieces = self._each(
            positions, lambda number, _, own: self._relabelled(number, name, self.parts[number].labels(own))
        )
        return _merged(pieces, len(positions))

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages:
        def heads(number: int, _: np.ndarray, own: np.ndarray) -> Block:
            found = self.parts[number].image_heads(own, name, size)
            return Block(*(EncodedImages.joining([b""] * len(own)) if found is None else found))

        block = interleave(self._each(positions, heads), len(positions))
        return EncodedImages(block.data, block.starts, block.sizes)

    def forget(self, position: int) -> bool:
        part, own = self._part_at(position)
        return part.forget(own)

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        part, own = self._part_at(position)
        return part.locate(own)

    @property
    def fingerprint(self) -> str:
        joined = " ".join(part.fingerprint for part in self.parts)
        return hashlib.blake2b(joined.encode(), digest_size=16).hexdigest()

    def close(self) -> None:
        for part in self._owned:
            part.close()

    def _part_at(self, position: int) -> tuple[Source, int]:
        number = self._first.searchsorted(position, "right") - 1
        return self.parts[number], int(position - self._first[number])

    def _each(self, positions: np.ndarray, function: Callable[[int, np.ndarray, np.ndarray], Any]) -> Pieces:
        """`function` of each source's number, its rows among `positions`, and their positions in it."""
        pieces = []
        for number, rows in rows_by_number(self._first.searchsorted(positions, "right") - 1):
            try:
                pieces.append((rows, function(number, rows, positions[rows] - self._first[number])))
            except DamagedRows as damage:
                raise damage.within(rows) from None
        return pieces

    def _conformed(self, number: int, rows: Rows) -> Rows:
        """One source's stored values, as the joined fields have them."""
        for name, united in (self.fields or {}).items():
            own, column = rows.fields[name], rows.columns[name]
            if name in _LABELS and type(united) is Array:
                rows.columns[name] = self._relabelled(number, name, column)
            elif (
                isinstance(own, BoxesField)
                and isinstance(united, BoxesField)
                and own.fractions > united.fractions
            ):
                sizes = sizes_of(rows.columns[image_names(rows.fields)[0]], self._upright)[0]
                rows.columns[name] = own.load(column, sizes)
        return rows

    def _relabelled(self, number: int, name: str, labels: Any) -> Any:
        table, fields = self._tables[number], self.fields or {}
        dtype = getattr(fields[name], "dtype", None)
        if labels is None or dtype is None:
            return labels
        if not isinstance(labels, np.ndarray | np.generic):
            return [self._relabelled(number, name, each) for each in labels]
        try:
            labels = exactly(labels, dtype, "the label")
            if table is not None:
                named = (labels >= 0) & (labels < len(table))
                old = exactly(np.where(named, labels, 0), np.int64, "the label")
                labels = np.where(named, table[old], labels).astype(dtype)
        except ValueError as error:
            raise ValueError(f"{self.parts[number].name} cannot join the other sources: {error}") from None
        return labels


def _numbered(part: Source, numbers: dict[str, int]) -> np.ndarray | None:
    """Add a source's classes to `numbers`. Returns each label's new number, unless they all keep theirs."""
    table = np.array([numbers.setdefault(name, len(numbers)) for name in part.classes or ()], np.int64)
    if np.array_equal(table, np.arange(len(table))):
        return None
    fields = part.fields or {}
    labels = [own for name, own in fields.items() if name in _LABELS and type(own) is Array]
    # A fixed row of labels may be one-hot, and a mask's pixels may be classes too.
    unsure = any(own.shape not in ((), (None,)) for own in labels) or MaskField in map(type, fields.values())
    if unsure or not labels:
        raise ValueError(
            f"{part.name} numbers its classes otherwise than the sources before it, and only a `label` of "
            "classes' numbers, or the `classes` of boxes, can be renumbered; give them all the same classes"
        )
    return table


def _united_fields(parts: Sequence[Source], classes: int) -> Fields | None:
    united = parts[0].fields
    for part in parts[1:]:
        try:
            if united is None or part.fields is None:
                if united is not part.fields:
                    raise ValueError("only one of them has decode=")
            elif united.keys() != part.fields.keys():
                raise ValueError(f"its fields are {list(part.fields)}, not {list(united)}")
            else:
                pairs = {name: _reconciled(name, own, part.fields[name]) for name, own in united.items()}
                united = schema.widen(*({name: pair[at] for name, pair in pairs.items()} for at in (0, 1)))
        except ValueError as error:
            raise ValueError(f"{part.name} cannot be mixed with {parts[0].name}: {error}") from None
    for name, own in (united or {}).items():
        whole = name in _LABELS and type(own) is Array and np.dtype(own.dtype).kind in "iu"
        if united and whole and classes > np.iinfo(own.dtype).max:  # type: ignore[attr-defined]
            united = united | {name: replace(own, dtype="int64")}  # type: ignore[call-arg]
    return united


def _reconciled(name: str, ours: Field, theirs: Field) -> tuple[Field, Field]:
    """Two types without the differences that `Joined` can make up for."""
    if type(ours) is not type(theirs) or not (isinstance(ours, Array) and isinstance(theirs, Array)):
        return ours, theirs
    capacities: Any = ours.capacity, theirs.capacity
    shared: dict[str, Any] = {"capacity": None if None in capacities else max(capacities)}
    if isinstance(ours, BoxesField) and isinstance(theirs, BoxesField):
        shared["fractions"] = ours.fractions and theirs.fractions
    elif name in _LABELS and ours.dtype != theirs.dtype:
        floats = all(np.dtype(own.dtype).kind == "f" for own in (ours, theirs))
        shared["dtype"] = "float64" if floats else "int64"
    return replace(ours, **shared), replace(theirs, **shared)


def _merged(pieces: Pieces, count: int) -> Any:
    """One column with each piece's values at its rows."""
    columns = [column for _, column in pieces]
    if len(columns) == 1:
        return columns[0]
    places = np.concatenate([rows for rows, _ in pieces] or [np.arange(count)]).argsort()
    if columns and all(isinstance(own, EncodedImages) and own.data is columns[0].data for own in columns):
        starts, sizes = (np.concatenate([own[at] for own in columns])[places] for at in (1, 2))
        return EncodedImages(columns[0].data, starts, sizes)
    if all(isinstance(own, np.ndarray) for own in columns) and len({own.shape[1:] for own in columns}) == 1:
        return np.concatenate(columns)[places]
    values = [
        value
        for own in columns
        for value in (map(EncodedImage, own.files()) if isinstance(own, EncodedImages) else own)
    ]
    return [values[at] for at in places.tolist()]
