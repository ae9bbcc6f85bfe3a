"""Samples on their way to a batch, held as named columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from recordio.buffers import BufferPool
from recordio.workers import check_cancelled

_USERS = "_recordio_users"


class DamagedRows(Exception):
    """Some rows cannot be loaded. Whoever knows their files turns this into `CorruptRecordError`."""

    def __init__(self, reasons: dict[int, str]) -> None:
        self.reasons = reasons

    def within(self, rows: Sequence[int] | np.ndarray) -> "DamagedRows":
        """The same damage in a larger run, of which `rows` were the ones at work."""
        return DamagedRows({int(rows[at]): why for at, why in self.reasons.items()})


def call_users(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Marks what a user's function raises, so that trying the rows again cannot hide it."""
    check_cancelled()
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        vars(error)[_USERS] = True
        raise


def is_users(error: Exception) -> bool:
    return _USERS in vars(error)


def each_row(function: Callable[[int], Any], rows: Sequence[int]) -> list[Any]:
    """`function` of each row, where a ValueError means that the row is damaged."""
    results, reasons = [], {}
    for row in rows:
        try:
            results.append(function(row))
        except ValueError as error:
            reasons[row] = str(error)
    if reasons:
        raise DamagedRows(reasons)
    return results


@dataclass
class Rows:
    """A column is an array with a row for each sample, or a list while the samples may differ in shape."""

    columns: dict[str, Any]
    # How one sample is given to a user: a "dict", a "tuple", or its "single" column's value.
    form: str = "dict"
    # The columns that hold images, and those that hold masks for the first of them.
    images: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    # Whether the images have been through the pipeline's conversion to float32.
    converted: bool = False
    channels_first: bool = False
    ids: np.ndarray | None = None
    extras: list[bytes] | None = None
    # Columns whose shape varies: the shape to pad to (None where the batch decides), and with what.
    ragged: dict[str, tuple[Sequence[int | None], Any]] = field(default_factory=dict)
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    # How many rows at the end are filler.
    filler: int = 0
    # Where a step on arrays finds the memory for a new batch.
    pool: BufferPool | None = None

    @classmethod
    def of(cls, samples: Sequence[Any]) -> "Rows":
        """Columns from samples that are all dicts, all tuples or all anything else."""
        first = samples[0]
        if not isinstance(first, dict | tuple):
            return cls({"data": list(samples)}, "single")
        keys: Any = list(first) if isinstance(first, dict) else range(len(first))
        for sample in samples:
            same = isinstance(sample, dict if isinstance(first, dict) else tuple) and len(sample) == len(
                first
            )
            if not same or (isinstance(first, dict) and sample.keys() != first.keys()):
                raise ValueError(
                    "the samples of one batch differ in their fields; collate=NoOpCollate allows it"
                )
        columns = [[sample[key] for sample in samples] for key in keys]
        if isinstance(first, dict):
            return cls(dict(zip(keys, columns, strict=True)))
        names = ("data", "label") if len(first) == 2 else [f"data{key}" for key in keys]
        return cls(dict(zip(names, columns, strict=True)), "tuple")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, rows: slice) -> "Rows":
        return replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            ids=None if self.ids is None else self.ids[rows],
            extras=self.extras and self.extras[rows],
            lengths={name: lengths[rows] for name, lengths in self.lengths.items()},
        )

    def samples(self) -> list[Any]:
        columns = [map(plain, column) for column in self.columns.values()]
        if self.form == "dict":
            return [dict(zip(self.columns, values, strict=True)) for values in zip(*columns, strict=True)]
        return list(columns[0] if self.form == "single" else zip(*columns, strict=True))

    def planes(self, name: str) -> list[np.ndarray]:
        """A CHW view of each image in a column, for changing it in place."""
        return [image if self.channels_first else image.transpose(2, 0, 1) for image in self.columns[name]]

    def change(self, name: str, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace a column through a function that takes any number of rows at once."""
        column = self.columns[name]
        if isinstance(column, list):
            self.columns[name] = [function(np.asarray(value)[None])[0] for value in column]
        else:
            self.columns[name] = function(column)


def broadcast(value: Any, shape: Sequence[int], what: str, sample_axes: int = 0) -> np.ndarray:
    """A view of `value` in `shape`, by NumPy's rules. Its first `sample_axes` axes stand aside."""
    value, shape = np.asarray(value), tuple(shape)
    kept, own = value.shape[:sample_axes], value.shape[sample_axes:]
    try:
        return np.broadcast_to(value.reshape(kept + (1,) * (len(shape) - len(own)) + own), kept + shape)
    except ValueError:
        raise ValueError(f"{what} has shape {own}, which cannot be broadcast to {shape}") from None


_PYTHON_NUMBERS = frozenset(map(np.dtype, (bool, np.int64, np.float64)))


def plain(value: Any) -> Any:
    """A value for a user: arrays writable, and numbers Python's own where stacking gives the dtype back."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.ndim == 0:
        return value.item() if value.dtype in _PYTHON_NUMBERS else np.asarray(value)[()]
    return value if value.flags.writeable else value.copy()
