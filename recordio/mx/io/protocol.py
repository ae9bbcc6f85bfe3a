"""What MXNet's iterators have in common."""

from dataclasses import dataclass
from typing import Any, Self

from recordio.loading.iterator import RecordIter


@dataclass(eq=False, repr=False)
class DataBatch:
    """`data` and `label` are lists of arrays, of which the last `pad` rows are filler."""

    data: Any
    label: Any = None
    pad: Any = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __post_init__(self) -> None:
        for name, arrays in (("data", self.data), ("label", self.label)):
            if not isinstance(arrays, list | tuple | None):  # MXNet asserts this.
                raise AssertionError(f"{name} is a list of arrays, not {type(arrays).__name__}")

    def __repr__(self) -> str:
        data, label = (
            [array.shape for array in arrays] if arrays else None for arrays in (self.data, self.label)
        )
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """Override `next`, or `iter_next` and the four getters. `for` does not rewind: call `reset()`."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Start the next epoch."""

    def iter_next(self) -> Any:
        """Move to the next batch, and say whether there is one."""

    def getdata(self) -> Any:
        """The current batch's arrays."""

    def getlabel(self) -> Any:
        """The current batch's labels."""

    def getindex(self) -> Any:
        """The ids of the current batch's rows."""

    def getpad(self) -> Any:
        """How many of the current batch's rows are filler."""


class BatchIter(DataIter):
    """An iterator that makes whole batches, in `_take`."""

    current_batch: DataBatch

    def _take(self) -> DataBatch:
        """The next batch. Raises StopIteration."""
        raise NotImplementedError

    def iter_next(self) -> bool:
        try:
            self.current_batch = self._take()
        except StopIteration:
            return False
        return True

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def getdata(self) -> Any:
        return self._current().data

    def getlabel(self) -> Any:
        return self._current().label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> Any:
        return self._current().pad

    def _current(self) -> DataBatch:
        if not hasattr(self, "current_batch"):
            raise ValueError("there is no batch yet: call next() or iter_next() first")
        return self.current_batch


class LoaderIter(BatchIter):
    """An iterator over the `RecordIter` in `loader`, whose dataset is its own to close."""

    loader: RecordIter

    def reset(self) -> None:
        self.loader.reset()

    def close(self) -> None:
        self.loader.close()
        self.loader.dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SingleIter(BatchIter):
    """Those that MXNet wrote in C++ have one array of each kind, and their getters give no lists."""

    def getdata(self) -> Any:
        return super().getdata()[0]

    def getlabel(self) -> Any:
        return super().getlabel()[0]
