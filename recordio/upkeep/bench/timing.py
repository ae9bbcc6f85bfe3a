"""Timing whole passes over samples, so that no work is done ahead of the clock or left behind it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recordio import workers
from recordio.loading.dataset import Dataset
from recordio.loading.iterator import RecordIter
from recordio.sources.base import Source

Item = TypeVar("Item")

_ROUNDS = 3
_MOST_SAMPLES_A_PASS = 1 << 20


class Timing(NamedTuple):
    samples: int
    seconds: float
    cpu_seconds: float = 0.0
    # A loader's seconds for each sample, summed over its threads.
    reading: float = 0.0
    decoding: float = 0.0

    @property
    def rate(self) -> float:
        return self.samples / self.seconds


class Contender(NamedTuple):
    # Times so many samples, going round the same few again if need be.
    run: Callable[[int], Timing]
    distinct: int
    # The samples that give each thread one batch.
    unit: int


def race(contenders: Mapping[Any, Contender], seconds: float) -> dict[Any, Timing]:
    """The best pass of each, in about `seconds` each. They take turns, so other programs slow all alike."""
    passes: dict[Any, list[Timing]] = {name: [] for name in contenders}
    for _ in range(1 + _ROUNDS):
        for name, (run, distinct, unit) in contenders.items():
            # Two passes at least, as the first may compile the kernel of a step that is seldom drawn.
            if len(done := passes[name]) < 2 or sum(each.seconds for each in done) < seconds:
                wanted = min(done[-1].rate * seconds / _ROUNDS, _MOST_SAMPLES_A_PASS) if done else 0
                samples = distinct * max(1, round(wanted / distinct))
                done.append(run(unit * math.ceil(samples / unit)))
    return {name: max(done, key=lambda each: each.rate) for name, done in passes.items()}


def clocked(samples: int, work: Iterator[Any]) -> Timing:
    began, cpu_began = time.perf_counter(), time.process_time()
    for _ in work:
        pass
    return Timing(samples, time.perf_counter() - began, time.process_time() - cpu_began)


def loading(dataset: Dataset, threads: int, batch_size: int, **options: Any) -> Contender:
    def run(samples: int) -> Timing:
        repeated = dataset.subset(np.arange(samples) % len(dataset))
        with RecordIter(repeated, batch_size, threads=threads, **options) as loader:
            timing, stats = clocked(samples, iter(loader)), loader.stats
        return timing._replace(reading=stats.reading / samples, decoding=stats.decoding / samples)

    return Contender(run, len(dataset), batch_size * threads)


def reading(
    source: Source, batches: Sequence[np.ndarray], threads: int, compiled: bool, seconds: float
) -> Timing:
    """Fetching stored bytes and nothing else, for as many of the batches as fit in the time."""

    def read(positions: np.ndarray) -> tuple[int, float]:
        began = time.perf_counter()
        source.read(positions, compiled)
        return len(positions), time.perf_counter() - began

    # Each read has its own clock, since starting the threads can take longer than all the reads.
    counts, times = zip(*workers.ordered_map(read, within(seconds, batches), threads, threads), strict=True)
    return Timing(sum(counts), sum(times) / min(threads, len(times)))


def within(seconds: float, items: Sequence[Item]) -> Iterator[Item]:
    """The first item, and the others until the time is up."""
    deadline = time.perf_counter() + seconds
    return chain(items[:1], takewhile(lambda _: time.perf_counter() < deadline, items[1:]))
