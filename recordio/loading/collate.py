"""How samples become a batch's `data`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.fields.arrays import Array, exactly, is_number
from recordio.fields.base import Padding
from recordio.fields.rows import Rows, Untyped


@dataclass(frozen=True)
class Stack:
    """One array for each field. Fields whose length varies are padded, and `batch.lengths` has the true ones.

    They are padded with `fill` to the batch's longest, or to `length`. A longer one is an error unless
    `truncate`. `length` and `fill` may be dicts by field name. Text and bytes become object arrays.
    """

    length: int | Mapping[str, int] | None = None
    fill: Any = None
    truncate: bool = False

    def __call__(self, samples: Sequence[Any]) -> list[np.ndarray]:
        rows = Rows.of(samples)
        rows.fields = dict.fromkeys(rows.fields, Untyped())
        self.stack(rows, rows.columns)
        return list(rows.columns.values())

    def stack(self, rows: Rows, names: Collection[str]) -> dict[str, np.ndarray]:
        """Make one array of each of these columns, and return the lengths of their rows."""
        for given in (self.length, self.fill):
            if isinstance(given, Mapping) and (unknown := set(given) - set(rows.columns)):
                raise ValueError(f"{self} names {sorted(unknown)}, but the fields are {list(rows.columns)}")
        lengths, found = self._lengths(rows), {}
        for name in names:
            field, fill = (
                rows.fields[name],
                self.fill.get(name) if isinstance(self.fill, Mapping) else self.fill,
            )
            array, own = field.stack(
                name, rows.columns[name], Padding(lengths.get(name), fill, self.truncate)
            )
            if (
                own is None
                and rows.form == "dict"
                and array.ndim > 1
                and isinstance(field, Array)
                and not field.on_image
            ):
                own = np.full(len(array), array.shape[1])
            if name in rows.present and isinstance(field, Array) and array.dtype != object:
                array[~rows.present[name]] = exactly(
                    field.fill if fill is None else fill, array.dtype, "the fill"
                )
                own = None if own is None else (own.T * rows.present[name]).T
            rows.columns[name] = array
            if own is not None:
                found[name] = own
        return found

    def _lengths(self, rows: Rows) -> Mapping[str, int]:
        """The fields that take a `length`, even if this batch's samples happen to agree in theirs."""
        if self.length is None or isinstance(self.length, Mapping):
            return self.length or {}
        if ragged := [name for name, field in rows.fields.items() if field.ragged]:
            return dict.fromkeys(ragged, self.length)
        others = (
            name for name, field in rows.fields.items() if isinstance(field, Array) and not field.on_image
        )
        arrays = [name for name in others if is_number(first := rows.columns[name][0]) and np.ndim(first)]
        if len(arrays) > 1:
            raise ValueError(
                f"length={self.length} could mean any of the fields {arrays}; name those to pad, "
                f"as in Stack(length={{{arrays[0]!r}: {self.length}}})"
            )
        return dict.fromkeys(arrays, self.length)


@dataclass(frozen=True)
class NoOpCollate:
    """The samples as a list, as a `Dataset` gives them, so they may differ in size."""

    def __call__(self, samples: Sequence[Any]) -> list[Any]:
        return list(samples)
