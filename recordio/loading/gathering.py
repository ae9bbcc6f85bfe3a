"""Evaluation that cannot miscount: one output for each sample, in the dataset's order, on every rank."""

import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recordio.batch import DataBatch
from recordio.errors import RecordIOError
from recordio.fields.payload import pack_fields, unpack_fields
from recordio.loading.adapting import Adapter
from recordio.loading.iterator import RecordIter
from recordio.transforms.tensors import on_host

# If Gloo's thread is the last to hold an operation, it takes the GIL to free the tensors, which aborts a
# program that is exiting by then. So the latest operations are held here too.
_gloo_operations: deque[Any] = deque(maxlen=16)


def gather(loader: RecordIter, function: Callable[[Any], Any]) -> Any:
    """Run `function` on each batch of a whole epoch, and return its outputs' rows in the dataset's order.

    `loader` is a `RecordIter`, or the `Loader` for PyTorch or JAX. `function` gets what a loop over it would.
    It returns an array or a tensor with a row for each of the batch's, a list with a value for each, or a
    tuple or dict of those. The result has the same form, with NumPy arrays, and no filler.
    With several parts, every rank must call this, and every rank gets the whole result.
    """
    loader = getattr(loader, "unprepared", loader)  # As `recordio.accelerate.prepare` wraps it.
    if not isinstance(loader, RecordIter):
        raise TypeError(
            f"gather takes a RecordIter or one of recordio's Loaders, not {type(loader).__name__}"
        )
    len(loader)  # A loader may only now learn its parts.
    loader.reset()
    if loader.state_dict()["consumed"]:  # It was resumed in mid-epoch.
        loader.set_epoch(loader.epoch + 1)
    schedule = loader.schedule
    if not schedule.size:
        raise ValueError(f"{loader} has no samples to gather")
    if not schedule.once or schedule.discarded:
        raise ValueError(
            "gather needs each sample once, which weights, most samplers, a Mix's shares and dropping the "
            "last batch prevent; evaluate with a loader that has none of them"
        )
    exchange = _exchanger() if schedule.num_parts > 1 else None
    loop = loader.loop(with_filler_batches=True) if isinstance(loader, Adapter) else loader
    steps = [_step(loader, given, function) for given in loop]
    if exchange:
        # Ranks that share a part, as when a model is split among them, bring the same rows.
        message = pack_fields({"part": schedule.part_index, "steps": steps})
        parts = {part["part"]: part["steps"] for part in map(unpack_fields, exchange(message))}
        steps = [step for own in parts.values() for step in own]
    positions = np.concatenate([step["positions"] for step in steps])
    if len(missing := np.flatnonzero(np.bincount(positions, minlength=schedule.size) != 1)):
        cause = (
            f"skipped as damaged: {loader.skipped[0]}"
            if loader.skipped
            else "skipped, or dealt differently by some rank"
        )
        raise RecordIOError(
            f"{len(missing)} of {schedule.size} samples did not come exactly once, the first at position "
            f"{missing[0]}; it was {cause}. Evaluate on dataset.subset(...) of the good ones"
        )
    return _joined([step["outputs"] for step in steps if len(step["positions"])], np.argsort(positions))


def _step(loader: RecordIter, given: Any, function: Callable[[Any], Any]) -> dict[str, Any]:
    batch: Any = loader.batch if isinstance(loader, Adapter) else given
    # A rank with no real rows runs the function on filler, as a model may need all its ranks in each call.
    outputs = _real_rows(function(given), batch, getattr(loader, "own_rows", None))
    return {"positions": batch.position[: batch.size], "outputs": outputs}


def _real_rows(output: Any, batch: DataBatch, own_rows: Callable[[Any], Any] | None) -> list[Any]:
    """A tagged tree, as msgpack would not keep tuples apart from lists."""
    if isinstance(output, Mapping):
        return ["dict", {name: _real_rows(entry, batch, own_rows) for name, entry in output.items()}]
    if isinstance(output, tuple):
        return ["tuple", {at: _real_rows(entry, batch, own_rows) for at, entry in enumerate(output)}]
    rows = output if isinstance(output, list) else on_host(own_rows(output) if own_rows else output)
    count = len(rows) if isinstance(rows, list) or np.ndim(rows) else None
    if count not in (batch.size, len(batch.index)):
        found = "a single value" if count is None else f"{count} rows"
        raise ValueError(
            f"the function returned {found} for a batch of {len(batch.index)} rows; return an array or list "
            "with an entry for each row, or a tuple or dict of them, and reduce after gathering"
        )
    if isinstance(rows, list) or rows.dtype.kind not in "biufc":
        return ["list", [_plain(row) for row in rows[: batch.size]]]
    # A copy, so that a view does not keep its whole batch alive.
    return ["array", rows[: batch.size].copy()]


def _plain(value: Any) -> Any:
    """One row's value, the same whether or not it then passes between ranks."""
    if isinstance(value, Mapping):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if not hasattr(value, "dtype"):
        return value
    array = on_host(value)
    return array.copy() if array.ndim else array.item()


def _joined(trees: list[Any], order: np.ndarray) -> Any:
    kind, contents = trees[0][0], [content for _, content in trees]
    if kind in ("dict", "tuple"):
        joined = {name: _joined([content[name] for content in contents], order) for name in contents[0]}
        return joined if kind == "dict" else tuple(joined.values())
    if kind == "array":
        if len(shapes := sorted({content.shape[1:] for content in contents})) > 1:
            raise ValueError(
                f"the function returned rows of {shapes[0]} and {shapes[-1]}; return them as a list"
            )
        return np.concatenate(contents)[order]
    rows = [row for content in contents for row in content]
    return [rows[at] for at in order.tolist()]


def _exchanger() -> Callable[[bytes], list[bytes]]:
    """How to get every rank's bytes, by the framework that the program has set up. Nothing is pickled."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        all_gather = _torch_all_gather
    elif jax and jax.distributed.is_initialized():
        all_gather = _jax_all_gather
    else:
        raise ValueError("gathering several parts needs torch.distributed or jax.distributed to be set up")

    def exchange(message: bytes) -> list[bytes]:
        sizes = all_gather(np.array([len(message)], "<u8").view(np.uint8)).view("<u8")[:, 0].tolist()
        messages = all_gather(np.frombuffer(bytearray(message).ljust(max(sizes), b"\0"), np.uint8))
        return [padded[:size].tobytes() for padded, size in zip(messages, sizes, strict=True)]

    return exchange


def _torch_all_gather(own: np.ndarray) -> np.ndarray:
    import torch
    from torch import distributed

    # For instance "cuda:nccl", or "cpu:gloo,cuda:nccl".
    devices = [pair.split(":")[0] for pair in distributed.get_backend_config().split(",")]
    tensor = torch.from_numpy(own).to("cpu" if "cpu" in devices else devices[0])
    everyone = [torch.empty_like(tensor) for _ in range(distributed.get_world_size())]
    operation: Any = distributed.all_gather(everyone, tensor, async_op=True)
    operation.wait()
    gathered = np.stack([each.cpu().numpy() for each in everyone])
    if tensor.is_cpu:
        _gloo_operations.append(operation)
        for each in (tensor, *everyone):
            each.set_(torch.UntypedStorage())  # So that the operation holds no memory.
    return gathered


def _jax_all_gather(own: np.ndarray) -> np.ndarray:
    from jax.experimental import multihost_utils

    return np.array(multihost_utils.process_allgather(own))
