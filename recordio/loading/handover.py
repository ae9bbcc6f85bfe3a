"""How a `Dataset`'s images become a batch in PyTorch's `DataLoader`, with no copy and no fresh memory.

PyTorch would stack them into new shared memory, whose page faults cost more than decoding them did. So a
worker renders into shared memory that it keeps, and `default_collate` is taught to know its rows.
"""

import math
import os
import sys
import weakref
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from recordio import workers
from recordio.buffers import BufferPool
from recordio.storage import shared_memory

_WORTH_SHARING = 1 << 20
# More than a DataLoader has under way by default. A program that holds more batches gets PyTorch's own.
_MOST_SEGMENTS = 8


class _Segment:
    """Shared memory that is free when no array here, and no tensor in any process, is over it."""

    def __init__(self, size: int) -> None:
        self.size, self._memory = size, shared_memory.SharedMemory(size)
        self.address = np.frombuffer(self._memory.buffer, np.uint8).ctypes.data
        self._array: Any = lambda: None

    def is_free(self) -> bool:
        return self._array() is None and not self._memory.is_lent()

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        # NumPy makes it the base of every view.
        owner = np.frombuffer(self._memory.buffer, dtype, math.prod(shape))
        self._array = weakref.ref(owner)
        return owner.reshape(shape)

    def lend(self, size: int) -> Any:
        """Its first bytes as a tensor, which passes between processes as it is."""
        import torch

        with self._memory.lend() as lent:
            storage = torch.UntypedStorage._new_shared_fd_cpu(lent.fileno(), size)  # type: ignore[attr-defined]
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


class _Segments:
    """Those of one worker."""

    def __init__(self) -> None:
        self._all: list[_Segment] = []
        self._lock = workers.Lock()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray | None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _WORTH_SHARING:
            return None
        with self._lock:
            free = [segment for segment in self._all if segment.is_free()]
            if fitting := [segment for segment in free if segment.size >= size]:
                return fitting[0].array(shape, dtype)
            self._all = [segment for segment in self._all if segment not in free]
            if len(self._all) == _MOST_SEGMENTS:
                return None
            self._all.append(_Segment(size))
            return self._all[-1].array(shape, dtype)

    def beginning_with(self, array: np.ndarray) -> _Segment | None:
        return next((segment for segment in self._all if segment.address == array.ctypes.data), None)


_by_process: dict[int, _Segments] = {}
# Batches that have been rendered and not yet collated, by their address.
_uncollated: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class HandoverPool(BufferPool):
    """Notes each batch of images. In a `DataLoader`'s worker, the main process can map their memory."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        if len(shape) != 4 or shape[0] < 2:
            return super().empty(shape, dtype)
        shared = segments.empty(shape, dtype) if (segments := _segments()) else None
        batch = super().empty(shape, dtype) if shared is None else shared
        if isinstance(batch.base, np.ndarray):  # Which lives for as long as any of its rows.
            _uncollated[batch.ctypes.data] = batch.base
        return batch


def torch_is_loaded() -> bool:
    return "torch.utils.data" in sys.modules


def in_worker() -> bool:
    return torch_is_loaded() and sys.modules["torch.utils.data"].get_worker_info() is not None


@cache
def extend_default_collate() -> None:
    """Through the table that PyTorch has for this. Arrays pass through the entry for tensors too."""
    import torch
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[torch.Tensor] = partial(_collate, default_collate_fn_map[torch.Tensor])


def _segments() -> _Segments | None:
    if not shared_memory.AVAILABLE or not in_worker():
        return None
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), _Segments())


def _collate(pytorchs: Any, rows: Any, **options: Any) -> Any:
    """Gives what `pytorchs` would."""
    import torch

    if not _are_large_and_alike(rows):
        return pytorchs(rows, **options)

    def shaped(data: Any) -> Any:
        return data.view(rows[0].dtype).view(len(rows), *rows[0].shape)

    whole, segments, size = _whole(rows), _segments(), len(rows) * rows[0].nbytes
    if whole is not None and not in_worker():
        return shaped(torch.from_numpy(whole))
    if segments and whole is not None and (segment := segments.beginning_with(whole)):
        return shaped(segment.lend(size))
    if segments and (room := segments.empty((size,), np.uint8)) is not None:
        torch.stack(rows, out=shaped(torch.from_numpy(room)))
        return shaped(segments.beginning_with(room).lend(size))  # type: ignore[union-attr]
    return pytorchs(rows, **options)


def _are_large_and_alike(rows: Any) -> bool:
    import torch

    first = rows[0]
    return all(
        type(row) is torch.Tensor
        and (row.is_cpu, row.layout, row.is_nested, row.requires_grad) == (True, torch.strided, False, False)
        and (row.shape, row.dtype) == (first.shape, first.dtype)
        and (row.is_floating_point() or row.dtype in (torch.uint8, torch.uint16))
        and len(rows) * row.nbytes >= _WORTH_SHARING
        for row in rows
    )


def _whole(rows: Any) -> np.ndarray | None:
    """The bytes of the batch whose rows these are, in order. It is given once, so no two results share it."""
    start, size = rows[0].data_ptr(), rows[0].nbytes
    batch = _uncollated.pop(start, None)
    in_order = all(row.is_contiguous() and row.data_ptr() == start + at * size for at, row in enumerate(rows))
    if batch is None or batch.nbytes != size * len(rows) or not in_order:
        return None
    return batch.reshape(-1).view(np.uint8)
