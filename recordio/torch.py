"""PyTorch's face of the loader: `for images, labels in recordio.torch.Loader("train.rec", 64)`."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from recordio.arguments import at_least, keywords_of, suggesting
from recordio.batch import DataBatch
from recordio.buffers import BufferPool
from recordio.lazy import cached_property
from recordio.loading.adapting import Adapter, each_value
from recordio.loading.cursor import Cursor
from recordio.loading.dataset import Channels
from recordio.loading.options import OTHER_LOADERS_NAMES
from recordio.order import Chunks, LastBatch
from recordio.randomness import key_of

__all__ = ["Loader"]


class Loader(Adapter, IterableDataset[Any]):
    """Batches of tensors in their samples' form: a tuple such as `(images, labels)`, or a dict.

    There is no filler, so the last batch may be short. `padded=True` keeps the filler, and adds a mask of
    the real rows; `lengths=True` adds a dict of padded fields' true lengths, before the mask.
    Class labels are int64. The parts are those of `torch.distributed`, unless `num_parts` is given.
    The other options, and the methods, are those of `RecordIter`.
    """

    _last_batch = "spread"

    @suggesting(OTHER_LOADERS_NAMES)
    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        *,
        drop_last: bool = False,
        padded: bool = False,
        lengths: bool = False,
        device: Any = None,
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
        options = keywords_of(locals())
        del options["device"]
        self.device = None if device is None else torch.device(device)
        if self._on_cuda and self.device is not None and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._follows_world, self._shares_cores = num_parts is None, threads is None
        world = _world() if num_parts is None else {"num_parts": num_parts, "part_index": 0}
        options |= world if part_index is None else world | {"part_index": part_index}
        self._ledger, self._loops_here = _Ledger(), 0
        super().__init__(**options)

    def __iter__(self) -> Iterator[Any]:
        if worker := get_worker_info():
            self._loops_here += 1
            return self._work(worker, self._loops_here)
        if self._follows_world and _world()["num_parts"] > self.schedule.num_parts:
            raise RuntimeError(
                "this Loader was made before torch.distributed was set up, so every rank would read every "
                "sample; make it after init_process_group(), or pass num_parts=1 if that is meant"
            )
        return super().__iter__()

    def reset(self) -> None:
        if latest := self._ledger.latest():
            self._go_to(latest[0] + 1)
        super().reset()

    def set_epoch(self, epoch: int) -> None:
        if self._ledger.latest():
            self._go_to(at_least("epoch", epoch, 0))
        super().set_epoch(epoch)

    def _account(self, cursor: Cursor, batch: DataBatch, waited: float, worked: float) -> None:
        super()._account(cursor, batch, waited, worked)
        # For workers too, the epoch is now used, unless this is one part's peek.
        if cursor is self._cursor and cursor.taken + 1 == min(2, self.schedule.num_parts, len(cursor.steps)):
            self._ledger.begin_at(self.epoch + 1, 0)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Under a `DataLoader` with workers, `steps` must say how many batches its latest loop has given."""
        state, latest = super().state_dict(), self._ledger.latest()
        if latest is None:
            return state
        if steps is None:
            raise RuntimeError(
                "a DataLoader's workers do not tell how many batches were used: call state_dict(steps=N) "
                "with the count for this loop, or iterate over the Loader itself, which needs no workers"
            )
        epoch, consumed = latest
        left = self.schedule.steps(consumed)[at_least("steps", steps, 0) :]
        return state | (
            {"epoch": epoch, "consumed": left.start} if left else {"epoch": epoch + 1, "consumed": 0}
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_stream"}

    @property
    def _on_cuda(self) -> bool:
        return self.device is not None and self.device.type == "cuda"

    @property
    def _sends_ahead(self) -> bool:
        return self._on_cuda

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def _pool(self) -> BufferPool:
        return BufferPool(allocate=partial(_pinned, self.device)) if self._on_cuda else BufferPool()

    def _go_to(self, epoch: int, consumed: int = 0) -> None:
        super()._go_to(epoch, consumed)
        self._ledger.begin_at(epoch, consumed)

    def _send(self, arrays: Any) -> Callable[[], Any]:
        tensors = each_value(_as_tensor, arrays)
        if self._on_cuda:
            return _Copy(tensors, self._stream)
        if self.device is not None:
            tensors = _each_tensor(lambda tensor: tensor.to(self.device), tensors)
        return lambda: tensors

    def _work(self, worker: Any, loop: int) -> Iterator[Any]:
        """One `DataLoader` worker's steps. They are dealt in turn, as the `DataLoader` collects them."""
        if self._on_cuda:
            raise ValueError("a Loader on a GPU needs no DataLoader: iterate over it directly")
        if self._shares_cores and self._threads:
            self._threads, self._shares_cores = max(1, self._threads // worker.num_workers), False
            self._connect()
        # All the workers of one loop have one base seed. Persistent ones keep it, and count their loops.
        epoch, consumed = self._ledger.join(worker.id, key_of(worker.seed - worker.id, loop))
        yield from self.batches(epoch, slice(worker.id, None, worker.num_workers), consumed)


class _Copy:
    """Tensors on their way to a GPU, on a stream of their own."""

    def __init__(self, tensors: Any, stream: torch.cuda.Stream) -> None:
        self._device = stream.device
        with torch.cuda.stream(stream):
            self._copies = _each_tensor(self._start, tensors)
            done = stream.record_event()
        # The pool reuses memory once nothing holds it, so hold it until the copy ends, even an unwanted one.
        self._finish = weakref.finalize(self, lambda held: done.synchronize(), tensors)

    def __call__(self) -> Any:
        self._finish()
        current = torch.cuda.current_stream(self._device)
        # Else the next copy could take this memory while the step's kernels, still queued, need it.
        _each_tensor(lambda tensor: tensor.record_stream(current), self._copies)
        return self._copies

    def _start(self, tensor: torch.Tensor) -> torch.Tensor:
        pinned = tensor.pin_memory() if tensor.is_cpu else tensor
        return pinned.to(self._device, non_blocking=True)


class _Ledger:
    """Lets `DataLoader` workers, which hold copies of a loader, agree on each loop's epoch without a lock.

    Loops are numbered. A worker notes its loop's token and number in one word of shared memory. If another
    has noted that token with a number that it has not had itself, that is its loop; else a new one begins.
    """

    _EPOCH, _CONSUMED, _FIRST_LOOP, _WORKERS = range(4)
    _MOST_WORKERS = 1020

    def __init__(self) -> None:
        self._shared = torch.zeros(self._WORKERS + self._MOST_WORKERS, dtype=torch.int64).share_memory_()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._shared = state["_shared"].share_memory_()

    def begin_at(self, epoch: int, consumed: int) -> None:
        """Where the workers' next loop starts."""
        self._shared.numpy()[: self._WORKERS] = epoch, consumed, self._notes()[0].max() + 1

    def latest(self) -> tuple[int, int] | None:
        """Where the workers' latest loop started, if there has been one since `begin_at`."""
        loop = self._notes()[0].max()
        return self._start_of(loop) if loop >= self._shared.numpy()[self._FIRST_LOOP] else None

    def join(self, worker: int, token: int) -> tuple[int, int]:
        loops, tokens = self._notes()
        token %= 2**32
        begun = loops[(tokens == token) & (loops > loops[worker])]
        loop = int(begun.max() if len(begun) else loops.max() + 1)
        self._shared.numpy()[self._WORKERS + worker] = loop << 32 | token
        return self._start_of(loop)

    def _notes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(self._shared.numpy()[self._WORKERS :].copy(), 2**32)

    def _start_of(self, loop: int) -> tuple[int, int]:
        epoch, consumed, first = self._shared.numpy()[: self._WORKERS].tolist()
        return (epoch, consumed) if loop <= first else (epoch + int(loop) - first, 0)


def _world() -> dict[str, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {"num_parts": torch.distributed.get_world_size(), "part_index": torch.distributed.get_rank()}
    # What torchrun sets, for a loader that is made before the process group.
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return {"num_parts": int(os.environ["WORLD_SIZE"]), "part_index": int(os.environ["RANK"])}
    return {"num_parts": 1, "part_index": 0}


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    shareable = value.flags.writeable and min(value.strides, default=0) >= 0
    return torch.from_numpy(value if shareable else value.copy())


def _each_tensor(function: Callable[[torch.Tensor], Any], values: Any) -> Any:
    return each_value(lambda value: function(value) if isinstance(value, torch.Tensor) else value, values)


def _pinned(device: torch.device | None, size: int) -> np.ndarray:
    # A new thread's current GPU is the first, where every rank would then open a context.
    with torch.cuda.device(device):
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
