"""What the loaders for PyTorch and JAX share: batches in their samples' form, sent one step ahead."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from recordio.batch import DataBatch
from recordio.loading.dataset import Dataset
from recordio.loading.iterator import RecordIter
from recordio.loading.options import Options
from recordio.loading.prefetch import Made, Prefetcher


class Adapter(RecordIter):
    """A `RecordIter` whose loop gets what a framework's loop expects."""

    # The latest batch without its arrays: its index, position, extras and lengths.
    batch: DataBatch | None = None
    _last_batch: str

    def __init__(self, *, drop_last: bool, padded: bool, lengths: bool, **options: Any) -> None:
        last_batch = options["last_batch"] = options["last_batch"] or (
            "discard" if drop_last else self._last_batch
        )
        if drop_last and last_batch != "discard":
            raise ValueError(f"drop_last=True contradicts last_batch={last_batch!r}")
        self._keeps_filler, self._with_lengths = padded, lengths
        self._finds_label_dtype = isinstance(options["label_dtype"], str) and options["label_dtype"] == "auto"
        super().__init__(**options | {"label_dtype": None} if self._finds_label_dtype else options)

    def __repr__(self) -> str:
        return super().__repr__().replace("RecordIter", type(self).__name__, 1)

    def _send(self, arrays: Any) -> Callable[[], Any]:
        """Start moving a batch's arrays to the framework. What this returns gives them when called."""
        raise NotImplementedError

    @property
    def _sends_ahead(self) -> bool:
        """Whether moving takes time that the loop's step could hide."""
        return True

    def _completed(self, options: Options) -> Options:
        facts = self.dataset.survey if isinstance(self.dataset, Dataset) else self.dataset
        return (
            replace(options, label_dtype="int64")
            if self._finds_label_dtype and facts.has_class_labels
            else options
        )

    def _take(self, prefetcher: Prefetcher) -> Made:
        made = prefetcher.take(self._start_sending, self._sends_ahead)
        assert made.deliver is not None
        arrays, self.batch = made.deliver()
        return made._replace(deliver=lambda: arrays)

    def _start_sending(self, batch: DataBatch) -> Callable[[], Any]:
        batch = batch if self._keeps_filler else batch.unpadded()
        arrays, bare = self._send(self._shaped(batch)), replace(batch, data=[], names=())
        return lambda: (arrays(), bare)

    def _shaped(self, batch: DataBatch) -> Any:
        shaped: Any = tuple(batch.data)
        if batch.names is None:
            shaped = batch.data
        elif batch.form == "single":
            shaped = batch.data[0]
        elif batch.form == "dict":
            shaped = dict(zip(batch.names, batch.data, strict=True))
        after: list[Any] = [batch.lengths] * self._with_lengths + [batch.mask] * self._keeps_filler
        if not after:
            return shaped
        return (*shaped, *after) if isinstance(shaped, tuple) else (shaped, *after)


def each_value(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of everything inside these dicts, tuples and lists. Text and bytes columns become lists."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        return value.tolist()
    if type(value) is dict:
        return {name: each_value(function, entry) for name, entry in value.items()}
    if type(value) in (tuple, list):
        return type(value)(each_value(function, entry) for entry in value)
    return function(value)
