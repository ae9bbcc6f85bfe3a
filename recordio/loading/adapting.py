"""What the loaders for PyTorch and JAX share: batches in their samples' form, sent one step ahead."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from recordio.batch import DataBatch
from recordio.errors import CorruptRecordError
from recordio.loading.cursor import Cursor, Loop, Supplier
from recordio.loading.dataset import Dataset
from recordio.loading.iterator import RecordIter
from recordio.loading.options import Options
from recordio.loading.prefetch import Made, Prefetcher

_CURES = "use padded=True and leave the filler out by its mask, or evaluate with recordio.gather"


class Adapter(RecordIter):
    """A `RecordIter` that gives what a framework's loop expects: its arrays, and never a batch of no rows."""

    # The latest batch without its arrays: its index, position, extras and lengths.
    batch: DataBatch | None = None
    _last_batch: str
    # Why some part would get a batch of no rows, if the schedule has said so.
    _uneven: str | None = None

    def __init__(self, *, drop_last: bool, padded: bool, lengths: bool, **options: Any) -> None:
        last_batch = options["last_batch"] = options["last_batch"] or (
            "discard" if drop_last else self._last_batch
        )
        if drop_last and last_batch != "discard":
            raise ValueError(f"drop_last=True contradicts last_batch={last_batch!r}")
        if last_batch == "spread" and not padded:
            options["last_batch"] = "even"
        self._keeps_filler, self._with_lengths = padded, lengths
        self._finds_label_dtype = isinstance(options["label_dtype"], str) and options["label_dtype"] == "auto"
        super().__init__(**options | {"label_dtype": None} if self._finds_label_dtype else options)

    def __iter__(self) -> Iterator[Any]:
        return self.loop()

    def loop(self, with_filler_batches: bool = False) -> Loop:
        """What `for` goes through. With `with_filler_batches`, a step with no real row here gives filler."""
        with self._lock:
            self._leave_loop()
            if self._options.num_parts > 1 and self._only_peeked:
                self._go_to(self.epoch, self._cursor.steps.start)
            self.reset()
        return Loop(self._claim, self._next_or_filler if with_filler_batches else self._next)

    def __repr__(self) -> str:
        return super().__repr__().replace("RecordIter", type(self).__name__, 1)

    def _send(self, arrays: Any) -> Callable[[], Any]:
        """Start moving a batch's arrays to the framework. What this returns gives them when called."""
        raise NotImplementedError

    @property
    def _sends_ahead(self) -> bool:
        """Whether moving takes time that the loop's step could hide."""
        return True

    @property
    def _only_peeked(self) -> bool:
        return self._cursor.taken == 1 and not self._cursor.ended

    def _connect(self, options: Options, dataset: Any) -> None:
        try:
            super()._connect(options, dataset)
        except ValueError as error:
            if options.last_batch != "even" or self._keeps_filler:
                raise
            # Only a plain loop is refused, as `gather` copes with an empty part. Other errors come again.
            super()._connect(replace(options, last_batch="spread"), dataset)
            self._options, self._uneven = options, str(error)
        else:
            self._uneven = None

    def _completed(self, options: Options) -> Options:
        facts = self.dataset.survey if isinstance(self.dataset, Dataset) else self.dataset
        return (
            replace(options, label_dtype="int64")
            if self._finds_label_dtype and facts.has_class_labels
            else options
        )

    def _next(self, cursor: Cursor) -> Any:
        if self._keeps_filler:
            return super()._next(cursor)
        self._check_open()
        self._refresh()
        return cursor.next(Supplier(self._prefetch_real_rows, self._take_real_rows, self._account))

    def _next_or_filler(self, cursor: Cursor) -> Any:
        return super()._next(cursor)

    def _prefetch_real_rows(self, epoch: int, steps: range) -> Prefetcher:
        """Every rank refuses, and before its first step, so that none is left waiting."""
        schedule, parts = self._producer.schedule_of(epoch), self._options.num_parts
        if self._uneven:
            raise ValueError(self._uneven)
        if schedule.dealt(steps[-1], parts - 1) == schedule.dealt(steps[-1], parts):
            raise ValueError(f"the last step has no row for some of {parts} parts; {_CURES}")
        return self._prefetch(epoch, steps)

    def _take_real_rows(self, prefetcher: Prefetcher) -> Made:
        made = self._take(prefetcher)
        if not made.batch.is_empty:
            return made
        if self._options.num_parts == 1:
            return made._replace(deliver=None)
        if not made.skipped:
            raise ValueError(f"a step has no row for part {self._options.part_index}; {_CURES}")
        last = made.skipped[-1]
        reason = f"{last.reason}. That leaves this rank no row for a step that the others take; {_CURES}"
        raise CorruptRecordError(reason, last.path, last.key, last.offset)

    def _take(self, prefetcher: Prefetcher) -> Made:
        made = prefetcher.take(self._start_sending, self._sends_ahead)
        assert made.deliver is not None
        arrays, self.batch = made.deliver()
        return made._replace(deliver=lambda: arrays)

    def _start_sending(self, batch: DataBatch) -> Callable[[], Any]:
        arrays, bare = self._send(self._shaped(batch)), replace(batch, data=[], names=())
        return lambda: (arrays(), bare)

    def _shaped(self, batch: DataBatch) -> Any:
        named = self._producer.pipeline.grouped(dict(zip(batch.names or (), batch.data, strict=False)))
        shaped: Any = tuple(named.values() if batch.names else batch.data)
        if batch.names is None:
            shaped = batch.data
        elif batch.form == "single":
            shaped = shaped[0]
        elif batch.form == "dict":
            shaped = named
        after: list[Any] = [batch.lengths] * self._with_lengths + [batch.mask] * self._keeps_filler
        if not after:
            return shaped
        return (*shaped, *after) if isinstance(shaped, tuple) else (shaped, *after)


def each_value(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of everything inside these dicts, tuples and lists. Text and bytes columns become lists."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc" and value.dtype.name != "bfloat16":
        return value.tolist()
    if type(value) is dict:
        return {name: each_value(function, entry) for name, entry in value.items()}
    if type(value) in (tuple, list):
        return type(value)(each_value(function, entry) for entry in value)
    return function(value)
