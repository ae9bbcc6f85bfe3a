"""An iterator's place as small JSON, and the check that it fits another iterator."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from isal.isal_zlib import crc32

from recordio.arguments import at_least
from recordio.loading.options import Options
from recordio.loading.prefetch import Producer
from recordio.order import Buckets, Chunks, ClassBatches, Schedule
from recordio.order.samplers import sampler_to_data

_VERSION = 1
_DEALING = ("batch_size", "num_parts", "last_batch")


def save(options: Options, producer: Producer, epoch: int, consumed: int) -> dict[str, Any]:
    """`consumed` names the next step by the slots before it over all parts, so every part saves the same."""
    shuffle = Chunks() if options.shuffle == "chunks" else options.shuffle
    weights, sampler = options.weights, options.sampler
    state = {
        "version": _VERSION,
        "epoch": epoch,
        "consumed": consumed,
        "dataset": producer.fingerprint,
        "seed": options.seed,
        "shuffle": asdict(shuffle) if isinstance(shuffle, Chunks) else shuffle,
        "weights": weights if weights is None or isinstance(weights, str) else crc32(weights.data),
        **{name: getattr(options, name) for name in _DEALING},
    }
    if callable(sampler):
        return state | {"sampler": "function", "order": producer.order_checksum(epoch) if consumed else None}
    return state if sampler is None else state | {"sampler": sampler_to_data(sampler)}


def load(state: Mapping[str, Any], options: Options, producer: Producer) -> tuple[int, int]:
    """The epoch and its next step. Raises ValueError if samples would be missed or repeated."""
    ours = save(options, producer, 0, 0)
    needed = ours.keys() - {"sampler", "order"}
    if not isinstance(state, Mapping) or state.get("version") != _VERSION or not needed <= state.keys():
        raise ValueError(f"this is not a state from RecordIter.state_dict(), version {_VERSION}")
    epoch, consumed = (at_least(f"a state's {name}", state[name], 0) for name in ("epoch", "consumed"))
    changed = ValueError(
        "this state was saved on another dataset or Mix, or before this one changed; use set_epoch()"
    )
    if not producer.had_fingerprint(str(state["dataset"])):
        raise changed
    for name in ("sampler", "seed", "shuffle", "weights"):
        if state.get(name) != ours.get(name):
            raise ValueError(f"this state was saved with {name}={state.get(name)!r}, not {ours.get(name)!r}")
    if not consumed:
        return epoch, 0
    if state.get("order") != producer.order_checksum(epoch):
        raise ValueError(
            f"the sampler gives another order for epoch {epoch} than when this state was saved; seed it by "
            "the epoch alone, or use set_epoch()"
        )
    schedule = producer.schedule_of(epoch)
    consumed = _next_step(state, consumed, options, schedule)
    if consumed > max(schedule.size, schedule.steps().stop):
        raise changed
    return epoch, consumed


def _next_step(state: Mapping[str, Any], consumed: int, options: Options, schedule: Schedule) -> int:
    """The step at which to go on, where the state may have dealt the slots in another way."""
    differing = [name for name in _DEALING if state[name] != getattr(options, name)]
    if not differing:
        return consumed
    batch_size, parts = (at_least(f"a state's {name}", state[name], 1) for name in _DEALING[:2])
    before = Schedule(schedule.size, batch_size, parts, 0, state["last_batch"])
    by_steps = isinstance(options.sampler, Buckets | ClassBatches)
    if by_steps or not isinstance(options.shuffle, bool):
        last, name = schedule.size - schedule.size % schedule.stride, differing[0]
        both_spread = name == "last_batch" and {state[name], options.last_batch} == {"spread", "even"}
        if both_spread and not by_steps and before.span(last) == schedule.span(last):
            return consumed
        raise ValueError(
            f"with {type(options.sampler).__name__ if by_steps else 'chunks'}, {name} cannot change from "
            f"{state[name]!r} to {getattr(options, name)!r} in mid-epoch; finish the epoch as it was, or "
            "use set_epoch()"
        )
    consumed = before.span(consumed).start
    schedule.check_even(consumed)
    return consumed
