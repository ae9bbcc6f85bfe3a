"""Which samples are of which class, for any kind of label. Damage costs only the samples that have it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.depiction import label_field, labels_in, name_of
from recordio.fields.base import TextList
from recordio.sources.base import Source

NO_LABEL, UNREADABLE = "(no label)", "(unreadable)"
_RUN = 1 << 20


class Census:
    """The classes in the order of their labels, then any others: NaN, fractions, no label and unreadable.

    Class i has `ids[i]`, which is its label as text, `names[i]`, and `counts[i]` samples.
    """

    def __init__(self, source: Source) -> None:
        labels, owners, others = _gather(source)
        is_text = labels.dtype.kind in "OU"
        with np.errstate(invalid="ignore"):
            if not is_text and 2 * np.count_nonzero(labels % 1 == 0) < len(labels):  # They are measurements.
                labels, owners = labels[:0], owners[:0]
        declared = np.array(source.classes or [], object) if is_text else np.arange(len(source.classes or ()))
        values, numbers = np.unique(np.concatenate([labels, declared]), return_inverse=True)
        # Sorted by class and then by position, with a sample once in each of its classes.
        span = max(1, len(source))
        pairs = np.sort(numbers[: len(labels)] * span + owners)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        others = {name: positions for name, positions in others.items() if len(positions)}
        self.classes = len(values)
        self.ids = [f'"{value}' if is_text else name_of(value, None) for value in values.tolist()] + [*others]
        self.names = [name_of(value, source.classes) for value in values.tolist()] + [*others]
        self.counts = np.append(
            np.bincount(pairs // span, minlength=len(values)), np.array([*map(len, others.values())], int)
        )
        self._members = np.concatenate([pairs % span, *others.values()])
        self._ends = np.cumsum(self.counts)

    def find(self, text: str) -> int | None:
        """The class with this id, or else this name."""
        return next((each.index(text) for each in (self.ids, self.names) if text in each), None)

    def members(self, number: int) -> np.ndarray:
        return self._members[self._ends[number] - self.counts[number] : self._ends[number]]


def _gather(source: Source) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Every label, the sample that has each, and the samples that have none."""
    labels, owners, unlabelled = [], [np.empty(0, int)], [np.empty(0, int)]
    unreadable: list[int] = []
    name = label_field(source.fields or {})
    are_lists = source.kind == "detection" or name != "label" or bool(source.classes)
    of_objects = name != "label" and any(own.type == "boxes" for own in (source.fields or {}).values())
    labels_of = _of_objects if of_objects else labels_in
    for positions, column in _readable(source, name, unreadable) if name else ():
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf":
            flat, counts = column, np.ones(len(column), int)
        else:
            each = [labels_of(value, source.classes) for value in column]
            every = [label for own in each for label in own]
            is_text = any(isinstance(label, str) for label in every)
            if not (is_text or are_lists or max(map(len, each)) <= 1):  # Vectors, which name no classes.
                continue
            flat, counts = np.array(every, object if is_text else None), np.array([*map(len, each)])
        labels += [flat] if len(flat) and flat.dtype.kind != "c" else []
        owners += [np.repeat(positions, counts)] if flat.dtype.kind != "c" else []
        unlabelled.append(positions[counts == 0])
    others = {NO_LABEL: np.concatenate(unlabelled), UNREADABLE: np.sort(np.array(unreadable, int))}
    return np.concatenate(labels or [np.empty(0)]), np.concatenate(owners), others


def _of_objects(value: Any, names: Sequence[str] | None) -> list[Any]:
    """A class for each object. `labels_in` would take [0, 0, 1] for a flag for each of three names."""
    return [label for label in labels_in(value, None) if not names or label != -1]


def _readable(source: Source, name: str, unreadable: list[int]) -> Iterator[tuple[np.ndarray, Any]]:
    """Runs of positions in order, each with its labels."""
    waiting = [np.arange(at, min(at + _RUN, len(source))) for at in reversed(range(0, len(source), _RUN))]
    while waiting:
        positions = waiting.pop()
        try:
            column: Any = (
                None if isinstance((source.fields or {})[name], TextList) else source.labels(positions)
            )
            if column is None:
                column = [value for rows in source.scan(positions) for value in rows.columns[name]]
            yield (
                positions,
                column.tolist() if getattr(column, "dtype", np.dtype(int)).kind == "U" else column,
            )
        except DamagedRows as damage:
            # A scan stops at its first damage, so cutting there reads nothing more than twice.
            unreadable += positions[list(damage.reasons)].tolist()
            rest = np.split(np.delete(positions, list(damage.reasons)), [min(damage.reasons)])
            waiting += filter(len, reversed(rest))
