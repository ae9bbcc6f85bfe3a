"""Iterators over arrays in memory."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from recordio.arguments import at_least, one_of
from recordio.batch import DataDesc
from recordio.errors import RecordIOError
from recordio.mx.io import parameters
from recordio.mx.io.csvfiles import read_numbers
from recordio.mx.io.files import matching
from recordio.mx.io.protocol import BatchIter, DataBatch, SingleIter
from recordio.mx.ndarray import NDArray, array

Named = list[tuple[str, NDArray]]


class NDArrayIter(BatchIter):
    """`data` and `label` are each an array, a list or a dict, sorted by name. NumPy's become float32.

    With "roll_over", the rows left at an epoch's end lead the next. `shuffle` uses `np.random`.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(at_least("batch_size", batch_size, 1))
        one_of("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.layout = layout
        lengths = {name: values.shape[self._axis(values)] for name, values in self.data + self.label}
        if not self.data or len(set(lengths.values())) > 1:
            raise ValueError(f"there must be data, and every array needs the same rows, not {lengths}")
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.num_data = lengths[self.data[0][0]]
        self._shuffler, self._order = np.arange(self.num_data), np.arange(self.num_data)
        self.hard_reset()

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def reset(self) -> None:
        # roll_over carries an unfilled last batch into the next epoch, and on again if that reads nothing.
        left = self._rows[self._taken :]
        if self.last_batch_handle != "roll_over":
            self._begin(left[:0])
        elif self._taken or self._ended:
            self._begin(left if len(left) < self.batch_size else left[:0])
        else:
            self._begin(left[: len(left) - self.num_data])

    def hard_reset(self) -> None:
        """As `reset`, forgetting any rows that were to roll over."""
        self._begin(self._order[:0])

    def _begin(self, carried: np.ndarray) -> None:
        if self.shuffle:  # In these two steps, a seed gives the order that it gave in MXNet.
            np.random.shuffle(self._shuffler)
            self._order = self._order[self._shuffler]
        self._rows, self._taken, self._ended = np.concatenate([carried, self._order]), 0, False

    def _take(self) -> DataBatch:
        first, end = self._taken, self._taken + self.batch_size
        pad = max(0, end - len(self._rows))
        if first >= len(self._rows) or (pad and self.last_batch_handle != "pad"):
            self._ended = True
            raise StopIteration
        rows = self._rows.take(np.arange(first, end), mode="wrap") if pad else self._rows[first:end]
        self._taken = end
        data, label = (
            [values.take(rows, self._axis(values)) for _, values in named]
            for named in (self.data, self.label)
        )
        return DataBatch(data, label, pad, self._index(rows))

    def _index(self, rows: np.ndarray) -> Any:
        return None

    def _axis(self, values: np.ndarray) -> int:
        """The batch's axis. An array with too few for the layout, as labels often are, has it first."""
        axis = DataDesc.get_batch_axis(self.layout)
        return axis if 0 <= axis < values.ndim else 0

    def _described(self, named: Named) -> list[DataDesc]:
        descs = []
        for name, values in named:
            shape = list(values.shape)
            shape[self._axis(values)] = self.batch_size
            descs.append(DataDesc(name, tuple(shape), values.dtype.type, self.layout))
        return descs


class CSVIter(SingleIter, NDArrayIter):
    """A row of numbers for each sample. Labels are 0 without `label_csv`, and `index` is the row's number."""

    def __init__(self, **given: Any) -> None:
        p = parameters.parse("CSVIter", parameters.CSV, given)
        one_of("dtype", p.dtype, ("float32", "int32", "int64"))
        data = _read(p.data_csv, p.data_shape, p.dtype)
        if p.label_csv == "NULL":
            label = np.zeros((len(data), *p.label_shape), p.dtype).view(NDArray)
        else:
            label = _read(p.label_csv, p.label_shape, p.dtype)
        if len(data) != len(label):
            raise RecordIOError(f"{p.data_csv} has {len(data)} rows, but {p.label_csv} has {len(label)}")
        label = label[:, 0] if p.label_shape == (1,) else label
        super().__init__(data, label, p.batch_size, data_name=p.data_name, label_name=p.label_name)

    def _index(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.uint64)


def _read(source: str, shape: tuple[int, ...], dtype: str) -> NDArray:
    parts = [read_numbers(path, math.prod(shape), dtype) for path in matching(source, "*")]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(-1, *shape).view(NDArray)


def _named(given: Any, name: str) -> Named:
    if not isinstance(given, Mapping):
        arrays = given if isinstance(given, list | tuple) else [] if given is None else [given]
        given = {name if len(arrays) == 1 else f"_{at}_{name}": each for at, each in enumerate(arrays)}
    return [(name, _as_ndarray(name, given[name])) for name in sorted(given)]


def _as_ndarray(name: str, given: Any) -> NDArray:
    if isinstance(given, NDArray):
        return given
    source = np.asarray(given)
    if not source.ndim:
        raise TypeError(f"{name} is an array with a row for each sample, not {given!r}")
    values = array(source)
    if source.dtype.kind in "iu" and source.itemsize > 2 and (values.astype(source.dtype) != source).any():
        warnings.warn(f"float32 changes integers in {name}; pass mx.nd.array(..., dtype=...)", stacklevel=4)
    return values
