"""The order of `Buckets`: each bucket is dealt as a dataset of its own, and their steps are shuffled."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from recordio.lazy import cached_property
from recordio.order.groups import Groups
from recordio.order.parts import Schedule
from recordio.order.shuffles import Permutation, Sequential
from recordio.order.slots import SAMPLES, STEPS, Order
from recordio.randomness import key_of

_RUN = 1 << 20


def nearest_buckets(buckets: Sequence[tuple[int, int]], sizes: np.ndarray) -> np.ndarray:
    """For each (height, width), the bucket nearest in aspect, and among those of one aspect, in area."""
    heights, widths = np.array(buckets, np.float64).T
    aspects, firsts, kinds = np.unique(heights / widths, return_index=True, return_inverse=True)
    found = np.empty(len(sizes), np.int32)
    for first in range(0, len(sizes), _RUN):
        height, width = np.maximum(sizes[first : first + _RUN], 1.0).T
        kind = _nearest(aspects, height / width)
        found[first : first + _RUN] = firsts[kind]
        for shared in np.flatnonzero(np.bincount(kinds) > 1):
            own, rows = np.flatnonzero(kinds == shared), np.flatnonzero(kind == shared)
            own = own[np.argsort(heights[own])]
            found[first + rows] = own[_nearest((heights * widths)[own], height[rows] * width[rows])]
    return found


def _nearest(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """By ratio. It takes no logarithm, whose last bit differs between machines."""
    return np.searchsorted(np.sqrt(ascending[:-1] * ascending[1:]), values)


@dataclass(frozen=True)
class BucketSchedule(Schedule):
    """One epoch's schedule. Each bucket has a run of slots, and each step lies within one bucket."""

    sizes: Sequence[tuple[int, int]] = ()
    # The samples of each size.
    counts: Sequence[int] = ()
    # The seed and the epoch, if the steps are shuffled.
    shuffle: tuple[int, int] | None = None

    def steps(self, start: int = 0) -> range:
        return range(start, self._first_steps[-1] * self.stride, self.stride)

    def has_step(self, step: int) -> bool:
        return step in self.steps()

    @property
    def discarded(self) -> int:
        return sum(own.discarded for own in self._buckets)

    def span(self, step: int) -> range:
        bucket, number = self._turn(step)
        span, first = self._buckets[bucket].span(number * self.stride), self._first_slots[bucket]
        return range(first + span.start, first + span.stop)

    def size_of(self, step: int) -> tuple[int, int]:
        return self.sizes[self._turn(step)[0]]

    def check_even(self, start: int = 0) -> None:
        for size, own in zip(self.sizes, self._buckets, strict=True):
            try:
                own.check_even()
            except ValueError as error:
                raise ValueError(f"in the bucket {size}, {error}. Or leave that size out") from None

    def _turn(self, step: int) -> tuple[int, int]:
        """The bucket, and which of its steps this is."""
        turn = int(self._turns[np.array([step // self.stride])][0])
        bucket = bisect_right(self._first_steps, turn) - 1
        return bucket, turn - self._first_steps[bucket]

    @cached_property
    def _buckets(self) -> list[Schedule]:
        return [Schedule(count, self.batch_size, self.num_parts, 0, self.last_batch) for count in self.counts]

    @cached_property
    def _first_steps(self) -> list[int]:
        return [0, *accumulate(len(own.steps()) for own in self._buckets)]

    @cached_property
    def _first_slots(self) -> list[int]:
        return [0, *accumulate(self.counts)]

    @cached_property
    def _turns(self) -> Order:
        return (
            Permutation(self._first_steps[-1], key_of(*self.shuffle, STEPS)) if self.shuffle else Sequential()
        )


class BucketOrder:
    def __init__(self, buckets: Groups, shuffle: tuple[int, int] | None) -> None:
        self._buckets = buckets
        self._within: list[Order] = [
            Permutation(count, key_of(*shuffle, SAMPLES, number)) if shuffle else Sequential()
            for number, count in enumerate(np.diff(buckets.starts).tolist())
        ]

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        starts, members = self._buckets.starts, np.empty_like(slots)
        numbers = starts.searchsorted(slots, "right") - 1
        for number in set(numbers.tolist()):
            rows = numbers == number
            members[rows] = starts[number] + self._within[number][slots[rows] - starts[number]]
        return self._buckets.positions(members)
