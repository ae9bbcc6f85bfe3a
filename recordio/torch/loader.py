"""The loader for PyTorch, which follows the ranks and the epochs of whatever trains with it."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NoReturn

import torch
from torch.utils.data import get_worker_info

from recordio.arguments import at_least, keywords_of, suggesting
from recordio.buffers import BufferPool
from recordio.cores import default_threads
from recordio.lazy import cached_property
from recordio.loading.adapting import each_value
from recordio.loading.builder import BatchBuilder
from recordio.loading.cursor import Loop
from recordio.loading.dataset import Channels
from recordio.loading.notebook import DisplayedAdapter
from recordio.loading.options import Options
from recordio.loading.prefetch import Prefetcher
from recordio.loading.stats import Stats
from recordio.order import Chunks, LastBatch, Schedule
from recordio.torch.dataloaders import OPTION_ADVICE, as_source, refuse_sampler
from recordio.torch.processes import Processes
from recordio.torch.tensors import GpuCopy, each_tensor, pinned_memory
from recordio.transforms.tensors import as_tensor

_PREPARE = "loader = recordio.accelerate.prepare(accelerator, loader)"
_NO_DATASET = (
    "a Loader gives whole batches, and is no dataset for a DataLoader or a Trainer. Iterate over it, with "
    "Loader(..., num_workers=2) if you need processes; it has state_dict() of its own. Under Accelerate "
    f"write `{_PREPARE}`, and return that from a Trainer's get_train_dataloader(). Or give the framework "
    "recordio.Dataset(source, transform)"
)


class Loader(DisplayedAdapter):
    """Batches of tensors in their samples' form: a tuple such as `(images, labels)`, or a dict.

    There is no filler, so the last batch may be short. `padded=True` keeps the filler, and adds a mask of
    the real rows; `lengths=True` adds a dict of padded fields' true lengths, before the mask.
    Class labels are int64. The parts are those of `torch.distributed`, unless `num_parts` is given.
    `num_workers` makes the batches in so many processes, for when your own Python functions are the limit.
    The other options, and the methods, are those of `RecordIter`.
    """

    # Lightning reads this of whatever has a `sampler`.
    batch_sampler = None

    _last_batch = "spread"

    @suggesting(OPTION_ADVICE)
    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        *,
        drop_last: bool = False,
        padded: bool = False,
        lengths: bool = False,
        device: Any = None,
        num_workers: int = 0,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        transform: Any = None,
        data_shape: Sequence[int] | None = None,
        layout: Literal["NCHW", "NHWC"] = "NCHW",
        channels: Channels | None = None,
        label_dtype: Any = "auto",
        shuffle: bool | Literal["chunks"] | Chunks = False,
        seed: int = 0,
        weights: Any = None,
        sampler: Any = None,
        epoch: int = 0,
        last_batch: LastBatch | None = None,
        pad_value: Any = None,
        num_parts: int | None = None,
        part_index: int | None = None,
        threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int = 100,
        collate: Any = None,
        fields: Mapping[str, Any] | None = None,
        upright: bool = True,
        depth: Literal[8, 16] | None = None,
        format: str | None = None,
        root: str | os.PathLike[str] | None = None,
        image: str | None = None,
        label: str | Sequence[str] | None = None,
        classes: Any = None,
        annotations: Sequence[str] | None = None,
        allow_outside: bool = False,
        decode: Callable[[bytes], Any] | None = None,
        kind: str | None = None,
        label_width: int | None = None,
        box_units: Literal["fractions", "pixels"] = "fractions",
        manifest: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        service: str | Sequence[str] | None = None,
        token: str | None = None,
        timeout: float | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        options = keywords_of(locals()) | {"source": as_source(source)}
        refuse_sampler(sampler)
        for own in ("device", "num_workers", "persistent_workers", "multiprocessing_context"):
            del options[own]
        self._processes = None
        if at_least("num_workers", num_workers, 0):
            if service is not None:
                raise ValueError("with service= the servers make the batches, so leave num_workers out")
            self._processes = Processes(num_workers, persistent_workers, multiprocessing_context)
        # Whether its parts are those of `torch.distributed`, as no `num_parts` was given.
        self.follows_ranks = num_parts is None
        self._device, self._pid, self._ranks = _named_in_full(device), os.getpid(), _ranks()
        self._given_part, self._shares_cores = part_index, threads is None and service is None
        options |= self._parts() if num_parts is None else {"part_index": part_index or 0}
        super().__init__(**options)

    def __iter__(self) -> Iterator[Any]:
        self._check_not_accelerated()
        return self.loop()

    def loop(self, with_filler_batches: bool = False) -> Loop:
        self._check_not_in_worker()
        self._follow_ranks()
        return super().loop(with_filler_batches)

    def next(self) -> Any:
        self._check_not_accelerated()
        self._check_not_in_worker()
        self._follow_ranks()
        return self._next(self._cursor)

    __next__ = next

    def __getitem__(self, index: Any) -> NoReturn:
        """A `DataLoader`, or a trainer that takes this for a dataset, ends up here."""
        raise RuntimeError(_NO_DATASET)

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        # Accelerate's DataLoaders tell their dataset the epoch, and may fail obscurely before they index it.
        accelerate = _accelerate()
        if accelerate and getattr(accelerate.GradientState().active_dataloader, "dataset", None) is self:
            raise RuntimeError(_NO_DATASET)
        super().set_epoch(epoch, step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._follow_ranks()
        super().load_state_dict(state)

    def close(self) -> None:
        super().close()
        if self._processes:
            self._processes.close()

    @property
    def sampler(self) -> "_EpochSetter":
        """For code that calls `loader.sampler.set_epoch(epoch)`, as Lightning does."""
        return _EpochSetter(self)

    @property
    def options(self) -> dict[str, Any]:
        self._follow_ranks()
        return super().options

    @property
    def device(self) -> torch.device | None:
        """Where the tensors are put, from the next batch on."""
        return self._device

    @device.setter
    def device(self, device: Any) -> None:
        self._device = _named_in_full(device)
        vars(self).pop("_stream", None)
        self._reconnect(self._options, self.dataset)

    def __getstate__(self) -> dict[str, Any]:
        self._follow_ranks()
        return {name: value for name, value in super().__getstate__().items() if name != "_stream"}

    def _schedule_of(self, epoch: int) -> Schedule:
        self._follow_ranks()
        return super()._schedule_of(epoch)

    def _parts(self) -> dict[str, Any]:
        count, rank = self._ranks
        return {"num_parts": count, "part_index": rank if self._given_part is None else self._given_part}

    def _follow_ranks(self) -> None:
        """Take this rank's share of the samples and cores, as ranks may start after the loader is made."""
        ranks = _ranks()
        # A DataLoader's spawned worker cannot see the ranks of its parent.
        if ranks == self._ranks or self._closed or get_worker_info():
            return
        with self._lock:
            before, self._ranks = self._ranks, ranks
            try:
                if self._shares_cores:
                    self._threads = default_threads()
                options = replace(self._options, **self._parts()) if self.follows_ranks else self._options
                self._deal_anew(options)
            except BaseException:
                self._ranks = before
                raise

    def _deal_anew(self, options: Options) -> None:
        if options is self._options:
            return self._reconnect(options, self.dataset)
        if self._only_peeked:
            self._go_to(self.epoch, self._cursor.steps.start)
        self.reset()
        state = self.state_dict()
        self._reconnect(options, self.dataset)
        self._go_to(self.epoch)
        self.load_state_dict(state)

    def _check_not_accelerated(self) -> None:
        accelerate = _accelerate()
        if self.follows_ranks and accelerate and accelerate.PartialState().num_processes > 1:
            raise RuntimeError(
                "under an Accelerator of several processes, schedules and metrics would miscount these "
                f"batches. Write `{_PREPARE}`, or deal them yourself with num_parts and part_index"
            )

    def _check_not_in_worker(self) -> None:
        if get_worker_info() and (self.follows_ranks or self._pid != os.getpid()):
            raise RuntimeError(
                "in a DataLoader's workers, each copy of a Loader would give the same samples, epoch after "
                "epoch. Leave the DataLoader out and write Loader(..., num_workers=2). To split by worker "
                "yourself, make it in the worker: Loader(..., num_parts=workers, part_index=id, epoch=epoch)"
            )

    @property
    def _on_cuda(self) -> bool:
        return self._device is not None and self._device.type == "cuda"

    @property
    def _sends_ahead(self) -> bool:
        return self._on_cuda

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)

    def _pool(self) -> BufferPool:
        # Worker processes must not touch CUDA, so their batches are pinned as they arrive.
        return BufferPool() if self._processes else self._pool_for_device()

    def _pool_for_device(self) -> BufferPool:
        return BufferPool(allocate=partial(pinned_memory, self._device)) if self._on_cuda else BufferPool()

    def _reconnect(self, options: Options, dataset: Any) -> None:
        super()._reconnect(options, dataset)
        if self._processes:
            self._processes.close()

    def _prefetch(self, epoch: int, steps: range, stats: Stats | None = None) -> Prefetcher:
        if not self._processes:
            return super()._prefetch(epoch, steps, stats)
        self._check_open()
        assert isinstance(self._producer, BatchBuilder)
        run, make = self._processes.start(
            self._producer, self._collator, epoch, steps, stats or self.stats, self._pool_for_device()
        )
        return Prefetcher(run, make, steps, self._running)

    def _send(self, arrays: Any) -> Callable[[], Any]:
        tensors = each_value(as_tensor, arrays)
        if self._on_cuda:
            return GpuCopy(tensors, self._stream)
        if self._device is not None:
            tensors = each_tensor(lambda tensor: tensor.to(self._device), tensors)
        return lambda: tensors


class _EpochSetter:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _ranks() -> tuple[int, int]:
    """How many there are, and which this is."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size(), torch.distributed.get_rank()
    # What torchrun sets, for a loader that is used before the process group is made.
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    return 1, 0


def _accelerate() -> Any:
    """The module of Accelerate's shared state, if the program has made an `Accelerator`."""
    state = sys.modules.get("accelerate.state")
    return state if state and state.is_initialized() else None


def _named_in_full(device: Any) -> torch.device | None:
    if device is None:
        return None
    named = torch.device(device)
    return torch.device("cuda", torch.cuda.current_device()) if named == torch.device("cuda") else named
