"""The options that decide a batch, checked once."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from recordio.arguments import at_least, one_of
from recordio.fields.declaring import CHANNELS
from recordio.limits import MAX_FILLER_ROWS
from recordio.loading.collate import NoOpCollate, Stack
from recordio.loading.dataset import Dataset
from recordio.order import LAST_BATCH_MODES, Buckets, Chunks, ClassBatches, Repeat, Schedule
from recordio.order.buckets import BucketSchedule
from recordio.order.parts import Interleaved
from recordio.order.samplers import check_sampler
from recordio.storage.options import StorageOptions
from recordio.transforms.arguments import dtype_of, whole_numbers

# Options that say how to open the files, which `Dataset` takes.
OPENING = {
    name: parameter.default
    for name, parameter in inspect.signature(Dataset).parameters.items()
    if name not in ("source", "transform", "channels")
}

OTHER_LOADERS_NAMES = {
    "num_workers": "threads",
    "num_threads": "threads",
    "preprocess_threads": "threads",
    "drop_last": 'last_batch="discard"',
    "drop_remainder": 'last_batch="discard"',
    "round_batch": "last_batch",
    "last_batch_handle": "last_batch",
    "collate_fn": "collate",
    "world_size": "num_parts",
    "num_shards": "num_parts",
    "rank": "part_index",
    "shard_id": "part_index",
    "pin_memory": "recordio.torch.Loader(device=...)",
}


@dataclass
class Options:
    """See `RecordIter`."""

    batch_size: int = 32
    data_shape: tuple[int, ...] | None = None
    transform: Any = None
    layout: str = "NCHW"
    channels: str | None = None
    label_dtype: Any = None
    shuffle: bool | str | Chunks = False
    seed: int = 0
    weights: Any = None
    sampler: Any = None
    last_batch: str = "pad"
    pad_value: Any = None
    num_parts: int = 1
    part_index: int = 0
    on_error: str = "raise"
    max_skipped: int = 100
    collate: Any = None

    def __post_init__(self) -> None:
        for name, least in (
            ("batch_size", 1),
            ("num_parts", 1),
            ("part_index", 0),
            ("max_skipped", 0),
            ("seed", 0),
        ):
            setattr(self, name, at_least(name, getattr(self, name), least))
        if self.part_index >= self.num_parts:
            raise ValueError(
                f"part_index counts from 0, so {self.part_index} is not one of {self.num_parts} parts"
            )
        if self.seed >= 2**64:
            raise ValueError(f"seed is below 2**64, not {self.seed}")
        one_of("layout", self.layout, ("NCHW", "NHWC"))
        one_of("channels", self.channels, (None, *CHANNELS))
        one_of("last_batch", self.last_batch, LAST_BATCH_MODES)
        one_of("on_error", self.on_error, ("raise", "skip"))
        if self.last_batch == "partial" and self.num_parts > 1:
            raise ValueError('last_batch="partial" would leave parts with unequal steps; use "pad"')
        if self.label_dtype is not None:
            if (dtype := dtype_of(self.label_dtype)).kind not in "biuf":
                raise ValueError(f"label_dtype is a type of number, not {self.label_dtype!r}")
            self.label_dtype = dtype.name
        self._check_order()
        self._check_shape()
        self.collate = self.collate or Stack
        if isinstance(self.collate, type) and issubclass(self.collate, Stack | NoOpCollate):
            self.collate = self.collate()
        if not callable(self.collate):
            raise TypeError(
                f"collate is Stack, NoOpCollate or a function of a list of samples, not {self.collate!r}"
            )

    def schedule(
        self, size: int, epoch: int = 0, once: bool = True, buckets: Sequence[int] | None = None
    ) -> Schedule:
        """For an epoch of about `size` slots. `buckets` are the counts of samples for `Buckets`."""
        sampler, dealing = self.sampler, (self.batch_size, self.num_parts, self.part_index, self.last_batch)
        schedule = Schedule(size, *dealing, once and self.weights is None)
        if isinstance(sampler, ClassBatches):
            schedule = Schedule(size + -size % schedule.stride, *dealing, False)
        elif isinstance(sampler, Repeat):
            schedule = Interleaved(size, *dealing, sampler.copies == 1)
        elif isinstance(sampler, Buckets):
            shuffle = (self.seed, epoch) if self.shuffle else None
            schedule = BucketSchedule(size, *dealing, True, sampler.sizes, buckets or (), shuffle)
        if size and not schedule.steps():
            raise ValueError(
                f"dropping the last batch would drop all {size} samples, as a step takes {schedule.stride}; "
                "lower batch_size, or leave out drop_last and last_batch"
            )
        if size and self.last_batch != "partial" and self.batch_size - size > MAX_FILLER_ROWS:
            raise ValueError(
                f"batch_size={self.batch_size} would add over {MAX_FILLER_ROWS} rows of filler to {size} "
                'samples; for one batch of them all, use last_batch="partial"'
            )
        schedule.check_even()
        return schedule

    def _check_order(self) -> None:
        if isinstance(self.shuffle, int | np.bool_):
            self.shuffle = bool(self.shuffle)
        if not isinstance(self.shuffle, Chunks):
            one_of("shuffle", self.shuffle, (False, True, "chunks"))
        if self.sampler is not None:
            self._check_sampler()
        if self.weights is None:
            return
        if not isinstance(self.shuffle, bool):
            raise ValueError("weights draw from the whole dataset, so they cannot go with chunks")
        if isinstance(self.weights, str):
            one_of("weights", self.weights, ("balanced",))
        else:
            self.weights = np.array(self.weights, np.float64)
            if self.weights.ndim != 1 or not (0 < self.weights.sum() < np.inf and self.weights.min() >= 0):
                raise ValueError("weights are one finite number for each sample, none negative and not all 0")

    def _check_sampler(self) -> None:
        check_sampler(self.sampler)
        if self.weights is not None or not isinstance(self.shuffle, bool):
            raise ValueError("a sampler decides the whole order, so it cannot go with weights or chunks")
        if isinstance(self.sampler, ClassBatches) and self.batch_size % self.sampler.per_class:
            raise ValueError(f"batch_size={self.batch_size} is no multiple of per_class in {self.sampler}")
        if isinstance(self.sampler, Buckets) and self.data_shape is not None:
            raise ValueError("Buckets decides each batch's size; leave data_shape out, or use channels=")

    def _check_shape(self) -> None:
        if self.data_shape is None:
            return
        self.data_shape = whole_numbers(self.data_shape, "data_shape, (C, H, W),", (3,), least=1)
        named = {1: "gray", 3: "BGR" if self.channels == "BGR" else "RGB", 4: "RGBA"}.get(self.data_shape[0])
        if self.channels not in (None, "RGB", named):
            raise ValueError(f"channels={self.channels!r} does not fit data_shape={self.data_shape}")
        self.channels = named


def split_options(given: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options of a batch, and those of opening the files that are not their defaults."""
    opening = {name: given[name] for name, default in OPENING.items() if given[name] != default}
    if "storage_options" in opening:
        opening["storage_options"] = StorageOptions.of(opening["storage_options"])
    return Options(**{field.name: given[field.name] for field in fields(Options)}), opening
