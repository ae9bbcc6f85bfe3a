"""Passing over a whole dataset in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from recordio.records.keys import IntKeys, Keys, RangeKeys
from recordio.records.shards import Shards
from recordio.sources.rec.header import HEADER
from recordio.sources.rec.labelled import Headers

Positions = np.ndarray | range
Progress = Callable[[int, int | None], None]  # Called with the count done and the total.

IMAGE_KINDS = ("images", "faces", "detection")
STEP = 1 << 14
_LEAST_RUN_BYTES = 1 << 23


def steps(positions: Positions) -> Iterator[np.ndarray]:
    for start in range(0, len(positions), STEP):
        part = positions[start : start + STEP]
        yield np.arange(part.start, part.stop, part.step) if isinstance(part, range) else part


def runs(shards: Shards, positions: Positions, most: int = STEP) -> Iterator[np.ndarray]:
    """`positions`, cut into runs of a few megabytes and at most one record more."""
    budget = max(_LEAST_RUN_BYTES, shards.run_bytes)
    for part in steps(positions):
        groups = shards.stored_sizes(part).cumsum() // budget + np.arange(len(part)) // most
        yield from np.split(part, np.flatnonzero(np.diff(groups)) + 1)


def payloads(shards: Shards, positions: Positions) -> Iterator[bytes | None]:
    """Each record's payload, or None if it is damaged."""
    for run in runs(shards, positions):
        block = shards.read_block(run)
        yield from (None if row in block.errors else block[row] for row in range(len(run)))


def first_labels(shards: Shards, positions: Positions) -> np.ndarray:
    """Each image record's first label, from its header alone and with no checksum verified."""
    labels, done = np.empty(len(positions), np.float32), 0
    for part in steps(positions):
        block = shards.read_heads(part, HEADER.size + 4)
        if block.errors:
            raise block.errors[min(block.errors)]
        labels[done : done + len(part)] = Headers(block).nth_labels()
        done += len(part)
    return labels


def are_distinct(key_sets: Sequence[Keys]) -> bool:
    """Whether these keys can stand together in one file."""
    key_sets = [keys for keys in key_sets if len(keys)]
    if all(isinstance(keys, RangeKeys) for keys in key_sets):
        ends = sorted((keys[0], keys[-1]) for keys in key_sets)
        return all(before[1] < after[0] for before, after in zip(ends, ends[1:], strict=False))  # noqa: RUF007
    if all(isinstance(keys, RangeKeys | IntKeys) for keys in key_sets):
        values = np.empty(sum(map(len, key_sets)), np.int64)
        done = 0
        for keys in key_sets:
            for part in steps(range(len(keys))):
                values[done : done + len(part)] = keys.take(part)
                done += len(part)
        values.sort()
        return not (values[1:] == values[:-1]).any()
    seen: set[Any] = {key for keys in key_sets for key in keys}
    return len({keys.type for keys in key_sets}) == 1 and len(seen) == sum(map(len, key_sets))


def are_classes(labels: np.ndarray) -> bool:
    return bool(np.isfinite(labels).all() and (labels == np.floor(labels)).all())
