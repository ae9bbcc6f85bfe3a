"""Orders over a whole dataset: as stored, shuffled, or drawn by weight."""

import math

import numpy as np

from recordio.lazy import cached_property
from recordio.order.slots import SAMPLES, Order
from recordio.randomness import Draws, key_of, keyed, scramble

_SORTED_UP_TO = 1 << 16
_FEISTEL_ROUNDS, _FEISTEL_ROUNDS_IF_SMALL = 4, 6
_ROUND_FACTOR = np.uint64(key_of(0) | 1)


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


def permuted(values: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each value's place in a shuffle of its own, of range(size) under its key. All have one length."""
    sides = np.sqrt(sizes - 1).astype(np.uint64) + np.uint64(1)
    places, rows = values.astype(np.uint64), np.arange(len(values))
    while len(rows):
        side, key = sides[rows], keys[rows]
        left, right = np.divmod(places[rows], side)
        for _ in range(_FEISTEL_ROUNDS_IF_SMALL):
            key = key * _ROUND_FACTOR
            left, right = right, (left + (scramble(key + right) >> 1)) % side
        places[rows] = found = left * side + right
        rows = rows[found >= sizes[rows]]
    return places.astype(np.int64)


def shuffled(size: int, seed: int, epoch: int) -> Permutation:
    return Permutation(size, key_of(seed, epoch, SAMPLES))


class Weighted:
    """Each slot drawn afresh, with replacement. `cumulative` is the running sum of the weights."""

    def __init__(self, cumulative: np.ndarray, seed: int, epoch: int) -> None:
        self._cumulative, self._key = cumulative, key_of(seed, epoch, SAMPLES)

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        points = Draws(keyed(self._key, slots)).uniform(1)[0] * self._cumulative[-1]
        return np.searchsorted(self._cumulative, points, "right")


class Repeated:
    """Each slot of another order, `copies` times in a row."""

    def __init__(self, order: Order, copies: int) -> None:
        self._order, self._copies = order, copies

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return self._order[slots // self._copies]
