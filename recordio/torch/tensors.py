"""Arrays as tensors, and their way to a GPU."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from recordio.loading.adapting import each_value


class GpuCopy:
    """Tensors on their way to a GPU, on a stream of their own."""

    def __init__(self, tensors: Any, stream: torch.cuda.Stream) -> None:
        self._device = stream.device
        with torch.cuda.stream(stream):
            self._copies = each_tensor(self._start, tensors)
            done = stream.record_event()
        # The pool reuses memory once nothing holds it, so hold it until the copy ends, even an unwanted one.
        self._finish = weakref.finalize(self, lambda held: done.synchronize(), tensors)

    def __call__(self) -> Any:
        self._finish()
        current = torch.cuda.current_stream(self._device)
        # Else the next copy could take this memory while the step's kernels, still queued, need it.
        each_tensor(lambda tensor: tensor.record_stream(current), self._copies)
        return self._copies

    def _start(self, tensor: torch.Tensor) -> torch.Tensor:
        pinned = tensor.pin_memory() if tensor.is_cpu else tensor
        return pinned.to(self._device, non_blocking=True)


def each_tensor(function: Callable[[torch.Tensor], Any], values: Any) -> Any:
    return each_value(lambda value: function(value) if isinstance(value, torch.Tensor) else value, values)


def pinned_memory(device: torch.device | None, size: int) -> np.ndarray:
    # A new thread's current GPU is the first, where every rank would then open a context.
    with torch.cuda.device(device):
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
