"""Orders over a whole dataset: as stored, shuffled, or drawn by weight."""

import math

import numpy as np

from recordio.lazy import cached_property
from recordio.order.slots import SAMPLES
from recordio.randomness import Draws, key_of, keyed

_SORTED_UP_TO = 1 << 16
_FEISTEL_ROUNDS = 4


class Sequential:
    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return slots


class Permutation:
    """A shuffle of range(size) that needs no memory however large it is."""

    def __init__(self, size: int, key: int) -> None:
        self._size, self._key = size, key

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        # A Feistel network mixes poorly on a small square, where sorting is cheap.
        if self._size <= _SORTED_UP_TO:
            return self._sorted[slots]
        positions = self._feistel(slots)
        while (outside := positions >= self._size).any():
            positions[outside] = self._feistel(positions[outside])
        return positions

    @cached_property
    def _sorted(self) -> np.ndarray:
        # The keys are distinct, so every sorting algorithm gives this result.
        return np.argsort(keyed(self._key, np.arange(self._size)))

    def _feistel(self, values: np.ndarray) -> np.ndarray:
        side = math.isqrt(self._size - 1) + 1
        left, right = np.divmod(values.astype(np.uint64), side)
        for number in range(_FEISTEL_ROUNDS):
            left, right = right, (left + (keyed(key_of(self._key, number), right) >> 1)) % side
        return (left * side + right).astype(np.int64)


def shuffled(size: int, seed: int, epoch: int) -> Permutation:
    return Permutation(size, key_of(seed, epoch, SAMPLES))


class Weighted:
    """Each slot drawn afresh, with replacement. `cumulative` is the running sum of the weights."""

    def __init__(self, cumulative: np.ndarray, seed: int, epoch: int) -> None:
        self._cumulative, self._key = cumulative, key_of(seed, epoch, SAMPLES)

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        points = Draws(keyed(self._key, slots)).uniform(1)[0] * self._cumulative[-1]
        return np.searchsorted(self._cumulative, points, "right")
