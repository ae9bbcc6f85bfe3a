"""Iterators over other iterators."""

from contextlib import suppress
from typing import Any

from recordio.batch import DataDesc
from recordio.mx.io.protocol import BatchIter, DataBatch
from recordio.workers import Pool, Task, when_dropped


class ResizeIter(BatchIter):
    """`size` batches an epoch. The inner iterator is reset whenever it runs out."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _take(self) -> DataBatch:
        if self.cur >= self.size:
            raise StopIteration
        batch = _next_or_none(self.data_iter)
        if batch is None:
            self.data_iter.reset()
            batch = _next_or_none(self.data_iter)
        if batch is None:
            raise ValueError(f"the inner iterator has no batches, so it cannot give {self.size}")
        self.cur += 1
        return batch


class PrefetchingIter(BatchIter):
    """Runs each iterator one batch ahead, on a thread, and joins their arrays. Their errors are raised here.

    `rename_data` and `rename_label` hold a dict of old names to new for each iterator.
    """

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        if not self.iters:
            raise ValueError("PrefetchingIter needs at least one iterator")
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(self.provide_data[0][1][0])
        self._pool = Pool(len(self.iters))
        self._guard = when_dropped(self._pool.close)
        self._coming: list[Task[DataBatch | None]] = []

    @property
    def provide_data(self) -> list[Any]:
        return _renamed([inner.provide_data for inner in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return _renamed([inner.provide_label for inner in self.iters], self.rename_label)

    def reset(self) -> None:
        for coming in self._coming:
            with suppress(Exception):  # A reset discards the prefetched batch, and its error too.
                coming.result()
        self._coming = []
        for inner in self.iters:
            inner.reset()

    def _take(self) -> DataBatch:
        self._coming = self._coming or self._ask()
        batches = [batch for coming in self._coming if (batch := coming.result()) is not None]
        if not batches:
            raise StopIteration
        if len(batches) < len(self.iters) or len({batch.pad for batch in batches}) > 1:
            raise ValueError("the iterators differ in their number of batches or in their padding")
        self._coming = self._ask()
        data = [array for batch in batches for array in batch.data]
        label = [array for batch in batches for array in batch.label or ()]
        first = batches[0]
        return DataBatch(data, label, first.pad, first.index, None, self.provide_data, self.provide_label)

    def _ask(self) -> list[Task[DataBatch | None]]:
        return [self._pool.submit(_next_or_none, inner) for inner in self.iters]


def _next_or_none(batches: Any) -> DataBatch | None:
    try:
        return batches.next()
    except StopIteration:
        return None


def _renamed(described: list[Any], renames: Any) -> list[Any]:
    if renames is None:
        return [desc for descs in described for desc in descs or ()]
    return [
        DataDesc(names.get(desc[0], desc[0]), desc[1], **getattr(desc, "__dict__", {}))
        for descs, names in zip(described, renames, strict=True)
        for desc in descs or ()
    ]
