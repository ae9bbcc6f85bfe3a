"""Random numbers as arithmetic on (seed, epoch, slot), the same on any thread, machine or NumPy version."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

# SplitMix64's constants (Steele, Lea and Flood, 2014).
_GAMMA, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MASK = 2**64 - 1
_UNIT = 2.0**-53
_ROUNDS: Any = (30, _FIRST), (27, _SECOND), 31
# NumPy takes twice as long over a small array if it must first convert the number beside it.
_ARRAY_ROUNDS = [[np.array(each, np.uint64) for each in pair] for pair in _ROUNDS[:2]] + [
    np.array(31, np.uint64)
]


def scramble(value: Any) -> Any:
    """A bijection that looks random, of a 64-bit int or of each item of a uint64 array."""
    whole = isinstance(value, int)
    *rounds, last = _ROUNDS if whole else _ARRAY_ROUNDS
    for shift, factor in rounds:
        value = (value ^ value >> shift) * factor
        if whole:
            value &= _MASK
    return value ^ value >> last


def key_of(*numbers: int) -> int:
    """One 64-bit key. Chained, not added, so that seed 1 does not replay seed 0 an epoch later."""
    key = 0
    for number in numbers:
        key = scramble((key + _GAMMA ^ number) & _MASK)
    return key


def keyed(key: int, counters: np.ndarray) -> np.ndarray:
    """The uint64 outputs number `counters` of the stream that `key` names."""
    return scramble(counters.astype(np.uint64) * _GAMMA + key)


# A recipe asks for the same ones in every batch.
_branch_key = lru_cache(4096)(key_of)


@lru_cache(4096)
def _steps(used: int, count: int) -> np.ndarray:
    return np.array([(used + at) * _GAMMA & _MASK for at in range(1, count + 1)], np.uint64)[:, None]


class Draws:
    """A stream of random numbers for each row of a batch. Every call moves all the streams on."""

    def __init__(self, seeds: np.ndarray, used: int = 0) -> None:
        self._seeds, self._used = seeds, used

    def __len__(self) -> int:
        return len(self._seeds)

    def __getitem__(self, rows: slice | np.ndarray) -> "Draws":
        return Draws(self._seeds[rows], self._used)

    def branch(self, number: int) -> "Draws":
        """Streams of their own, so that what one transform draws never shifts what another gets."""
        return Draws(self._seeds, _branch_key(self._used, number))

    def bits(self, count: int) -> np.ndarray:
        """uint64[count, rows]."""
        steps = _steps(self._used, count)
        self._used += count
        return scramble(steps + self._seeds)

    def uniform(self, count: int) -> np.ndarray:
        """float64[count, rows], from 0 up to but not including 1."""
        return (self.bits(count) >> 11) * _UNIT

    def between(self, low: float, high: float) -> np.ndarray:
        """float64[rows]."""
        return low + self.uniform(1)[0] * (high - low)

    def below(self, count: int) -> np.ndarray:
        """int64[rows], from 0 up to but not including `count`."""
        return (self.uniform(1)[0] * count).astype(np.int64)

    def chance(self, probability: float) -> np.ndarray:
        """bool[rows]."""
        return self.uniform(1)[0] < probability

    def dice(self) -> list["Dice"]:
        """For work done one sample at a time."""
        return [Dice(seed) for seed in self.bits(1)[0].tolist()]

    def row_dice(self) -> "RowDice":
        """The numbers that `dice` would give, for all the rows at once."""
        return RowDice(self.bits(1)[0])


class RowDice:
    """A `Dice` for each row. Each method throws them all `count` times, and gives [count, rows].

    `where` says which of those throws take place. The others use up nothing, and their values mean nothing.
    """

    def __init__(self, seeds: np.ndarray) -> None:
        self._states = seeds

    def __len__(self) -> int:
        return len(self._states)

    def bits(self, count: int, where: np.ndarray | None = None) -> np.ndarray:
        throws = np.arange(1, count + 1)[:, None] if where is None else where.cumsum(axis=0)
        states = throws.astype(np.uint64) * _GAMMA + self._states
        if count:
            self._states = states[-1]
        return scramble(states)

    def uniform(self, count: int) -> np.ndarray:
        return (self.bits(count) >> 11) * _UNIT

    def below(self, limits: Sequence[int], where: np.ndarray | None = None) -> np.ndarray:
        """One throw for each limit. Limits are under 2**32."""
        bits, factors = self.bits(len(limits), where), np.array(limits, np.uint64)[:, None]
        # The top half of a 128-bit product.
        return ((bits >> 32) * factors + ((bits & 0xFFFFFFFF) * factors >> 32) >> 32).astype(np.int64)

    def orders(self, count: int) -> np.ndarray:
        """The numbers below `count` in a random order, by Fisher and Yates's shuffle."""
        orders, rows = np.arange(count).repeat(len(self)).reshape(count, len(self)), np.arange(len(self))
        for last, other in zip(range(count - 1, 0, -1), self.below(range(count, 1, -1)), strict=True):
            orders[other, rows], orders[last] = orders[last].copy(), orders[other, rows]
        return orders


class Dice:
    """One sample's random numbers."""

    def __init__(self, seed: int) -> None:
        self._state = seed

    def bits(self) -> int:
        self._state = (self._state + _GAMMA) & _MASK
        return int(scramble(self._state))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * (self.bits() >> 11) * _UNIT

    def below(self, count: int) -> int:
        return self.bits() * count >> 64

    def normal(self) -> float:
        return math.sqrt(-2 * math.log(1 - self.uniform())) * math.cos(math.tau * self.uniform())

    def generator(self) -> np.random.Generator:
        """For users' own functions. Our transforms avoid it, as NumPy may change its streams."""
        return np.random.Generator(np.random.PCG64(self.bits()))
