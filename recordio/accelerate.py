"""A `Loader` as Accelerate, and so Hugging Face's Trainer, expects a prepared `DataLoader` to be."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather, pad_across_processes, recursively_apply

from recordio.torch import Loader

__all__ = ["prepare"]


def prepare(accelerator: Accelerator, loader: Loader) -> "PreparedLoader":
    """The loader to iterate over under this accelerator. It gives this rank's batches, on its device.

    Within its loops a prepared scheduler takes one step for each of the optimizer's, so size schedules from
    `len(loader)`. Accumulation ends with the epoch, `gather_for_metrics` gives each sample once, `save_state`
    keeps the loader's place, and `skip_first_batches` reads nothing that it skips.
    """
    loader = getattr(loader, "unprepared", loader)
    if not isinstance(loader, Loader):
        raise TypeError(
            f"this prepares a recordio.torch.Loader, not {type(loader).__name__}; "
            "give anything else to accelerator.prepare()"
        )
    if loader.follows_ranks:
        _check_plain_data_parallel(accelerator, loader)
    if loader.device is None and accelerator.device_placement and accelerator.device.type != "cpu":
        loader.device = accelerator.device
    # Accelerate gathers only tensors of one size, as its own loaders repeat samples to fill the last step.
    accelerator.gather = partial(_gather, accelerator)
    accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator)
    return accelerator.prepare_data_loader(PreparedLoader(accelerator, loader))


class PreparedLoader:
    """Has the attributes and methods of its `Loader`, which is `unprepared`."""

    # What Accelerate reads. It is to be left as it is, to be saved by `save_state`, and has no repeated rows.
    _is_accelerate_prepared, use_stateful_dataloader, remainder = True, True, 0

    def __init__(self, accelerator: Accelerator, loader: Loader) -> None:
        steps = _Steps(self)
        vars(self).update(
            unprepared=loader,
            _accelerator=accelerator,
            # `skip_first_batches` makes a DataLoader of these. Its own generator spares the global one.
            batch_sampler=steps,
            collate_fn=steps.take,
            generator=torch.Generator(),
            prefetch_factor=None,
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "unprepared":
            raise AttributeError(name)
        return getattr(self.unprepared, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.unprepared, name, value)

    def __len__(self) -> int:
        return len(self.unprepared)

    def __iter__(self) -> Iterator[Any]:
        loop, state = self.unprepared.loop(), self._accelerator.gradient_state
        # An earlier loop may still be held, and end at any time. Only the latest counts.
        vars(self)["_latest"] = latest = id(loop)
        state._remove_dataloader(self)
        state._add_dataloader(self)
        try:
            _pace_schedulers(self._accelerator)
            yield from loop
        finally:
            if self._latest == latest and state.initialized:
                state._remove_dataloader(self)
                _pace_schedulers(self._accelerator)

    def __repr__(self) -> str:
        return f"PreparedLoader({self.unprepared!r})"

    @property
    def end_of_dataloader(self) -> bool:
        return not self.unprepared.steps_left

    @property
    def total_batch_size(self) -> int:
        return self.unprepared.schedule.stride

    @property
    def total_dataset_length(self) -> int:
        return self.unprepared.schedule.size


class _Steps:
    """A batch sampler that asks the dataset for nothing. Its `take`, as the `collate_fn`, gives the batch.

    So a DataLoader that skips some of its steps begins the loader's loop at the first that it does not.
    """

    def __init__(self, loader: PreparedLoader) -> None:
        self._loader, self._step = loader, 0
        self._loop: Any = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        self._loop = None
        try:
            for step in range(len(self)):
                self._step = step
                yield []
            # Only a loop that has met its end has surely used up its epoch.
            next(self._loop or iter(()), None)
        finally:
            self._loop = None

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def take(self, nothing: list[Any]) -> Any:
        if self._loop is None:
            self._loader.reset()
            self._loader.set_epoch(self._loader.epoch, self._step)
            self._loop = iter(self._loader)
        return next(self._loop)


def _check_plain_data_parallel(accelerator: Accelerator, loader: Loader) -> None:
    if accelerator.split_batches:
        raise ValueError(
            "a Loader's batch_size is one rank's, so it cannot follow split_batches=True; leave that out, "
            "and write Loader(..., batch_size // accelerator.num_processes)"
        )
    config = accelerator.parallelism_config
    splits_model = config is not None and config.non_data_parallel_size > 1
    if splits_model or loader.schedule.num_parts != accelerator.num_processes:
        raise ValueError(
            "this Accelerator's processes are not torch.distributed's ranks, each with samples of its own; "
            "write Loader(..., num_parts=DATA_PARALLEL_SIZE, part_index=DATA_PARALLEL_RANK)"
        )


def _active(accelerator: Accelerator) -> PreparedLoader | None:
    """The loader of the innermost loop, if it is one of these."""
    loader = accelerator.gradient_state.active_dataloader
    return loader if isinstance(loader, PreparedLoader) else None


def _pace_schedulers(accelerator: Accelerator) -> None:
    """Accelerate steps a scheduler once for each process, as an unprepared `len` counts all their steps."""
    for scheduler in accelerator._schedulers:
        scheduler.split_batches = accelerator.split_batches or _active(accelerator) is not None


def _gather(accelerator: Accelerator, tensors: Any) -> Any:
    if accelerator.num_processes == 1:
        return type(accelerator).gather(accelerator, tensors)
    return recursively_apply(_gather_uneven, tensors, error_on_other_type=True)


def _gather_uneven(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.atleast_1d(tensor)
    counts = gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
    if min(counts) == max(counts):
        return gather(tensor)
    padded = gather(pad_across_processes(tensor)).split(max(counts))
    return torch.cat([rows[:count] for rows, count in zip(padded, counts, strict=True)])


def _gather_for_metrics(accelerator: Accelerator, input_data: Any, use_gather_object: bool = False) -> Any:
    # A short batch too, for which the Trainer repeats its loss `batch_size` times.
    if (
        (loader := _active(accelerator)) is not None
        and loader.batch
        and loader.batch.size < loader.batch_size
    ):
        # Before cutting, as Accelerate would take an emptied list for tensors, on that rank alone.
        use_gather_object = use_gather_object or not _is_all_tensors(input_data)
        input_data = _without_filler(input_data, loader.batch_size, loader.batch.size)
    return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)


def _is_all_tensors(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_all_tensors, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, torch.Tensor)


def _without_filler(value: Any, rows: int, real: int) -> Any:
    """Cuts each tensor, and each list of other values, that has an entry for every row of a full batch."""
    if _is_all_tensors(value):
        return recursively_apply(
            lambda tensor: tensor[:real] if tensor.shape[:1] == (rows,) else tensor, value
        )
    return value[:real] if isinstance(value, list | tuple) and len(value) == rows else value
