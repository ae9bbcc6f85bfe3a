"""An iterator's place as small JSON, and the check that it fits another iterator."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from isal.isal_zlib import crc32

from recordio.arguments import at_least
from recordio.loading.options import Options
from recordio.order import Chunks, Schedule

_VERSION = 1


def save(options: Options, fingerprint: str, epoch: int, consumed: int) -> dict[str, Any]:
    """`consumed` counts the epoch's slots over all parts, so every part saves the same state."""
    shuffle = Chunks() if options.shuffle == "chunks" else options.shuffle
    weights = options.weights
    return {
        "version": _VERSION,
        "epoch": epoch,
        "consumed": consumed,
        "dataset": fingerprint,
        "seed": options.seed,
        "shuffle": asdict(shuffle) if isinstance(shuffle, Chunks) else shuffle,
        "weights": weights if weights is None or isinstance(weights, str) else crc32(weights.data),
        "batch_size": options.batch_size,
        "num_parts": options.num_parts,
        "last_batch": options.last_batch,
    }


def load(state: Mapping[str, Any], options: Options, fingerprint: str, size: int) -> tuple[int, int]:
    """The epoch and the slots consumed. Raises ValueError if samples would be missed or repeated."""
    ours = save(options, fingerprint, 0, 0)
    if not isinstance(state, Mapping) or state.get("version") != _VERSION or not ours.keys() <= state.keys():
        raise ValueError(f"this is not a state from RecordIter.state_dict(), version {_VERSION}")
    epoch, consumed = (at_least(f"a state's {name}", state[name], 0) for name in ("epoch", "consumed"))
    if state["dataset"] != fingerprint or consumed > size:
        raise ValueError(
            "this state was saved on another dataset, or before this one changed; use set_epoch()"
        )
    for name in ("seed", "shuffle", "weights"):
        if state[name] != ours[name]:
            raise ValueError(f"this state was saved with {name}={state[name]!r}, not {ours[name]!r}")
    if consumed and isinstance(ours["shuffle"], dict):
        for name in ("batch_size", "num_parts", "last_batch"):
            if state[name] != ours[name]:
                raise ValueError(
                    f"with chunks, {name} cannot change from {state[name]!r} to {ours[name]!r} in mid-epoch; "
                    "finish the epoch as it was, or use set_epoch()"
                )
    dealing = [state["batch_size"], state["num_parts"], 0, state["last_batch"]]
    if consumed and dealing != [options.batch_size, options.num_parts, 0, options.last_batch]:
        at_least("a state's batch_size", dealing[0], 1), at_least("a state's num_parts", dealing[1], 1)
        consumed = Schedule(size, *dealing).span(consumed).start
        schedule = Schedule(size, options.batch_size, options.num_parts, 0, options.last_batch)
        schedule.check_even(consumed)
    return epoch, consumed
