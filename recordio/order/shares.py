"""The order of a `Mix`: its sources in their shares, evenly through the epoch."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate

import numpy as np

from recordio.order.shuffles import permuted
from recordio.order.slots import PASSES, STEPS
from recordio.randomness import key_of, keyed

# Sources take their turns at random within so many slots, or a row of a batch would always be one source's.
_BLOCK = 64


def apportion(shares: Sequence[float], length: int) -> list[int]:
    """Whole numbers in these shares that add up to `length`, by the largest remainders."""
    total = sum(map(Fraction, shares))
    exact = [Fraction(share) * length / total for share in shares]
    counts = list(map(int, exact))
    for at in sorted(range(len(exact)), key=lambda at: -(exact[at] % 1))[: length - sum(counts)]:
        counts[at] += 1
    return counts


class MixedOrder:
    """Source i has `sizes[i]` samples, and gives `counts[i]` in each epoch, from where it had got to."""

    def __init__(
        self, sizes: Sequence[int], counts: Sequence[int], shuffle: bool, seed: int, epoch: int
    ) -> None:
        self._sizes, self._firsts = np.array(sizes), np.array([0, *accumulate(sizes)])
        self._counts, self._length, self._shuffle = counts, sum(counts), shuffle
        before = [divmod(epoch * count, max(1, size)) for count, size in zip(counts, sizes, strict=True)]
        self._passes, self._taken = np.array([(passes % 2**62, taken) for passes, taken in before]).T
        self._keys = keyed(key_of(seed, 0, PASSES), np.arange(len(sizes)))
        self._passes_key, self._blocks_key = key_of(seed, 1, PASSES), key_of(seed, epoch, STEPS)

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        sources, numbers = self._shuffled_turns(slots) if self._shuffle else self._turns(slots)
        sizes = self._sizes[sources]
        passes, places = np.divmod(self._taken[sources] + numbers, sizes)
        if self._shuffle:
            keys = self._keys[sources] ^ keyed(self._passes_key, self._passes[sources] + passes)
            places = permuted(places, sizes, keys)
        return self._firsts[sources] + places

    def _turns(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's source, and how many slots that has had before. Sources are halved again and again."""
        ends = np.array([0, *accumulate(self._counts)])
        low, high = np.zeros_like(slots), np.full_like(slots, len(self._counts))
        for _ in range((len(self._counts) - 1).bit_length()):
            middle = (low + high + 1) // 2
            first, both = ends[middle] - ends[low], ends[high] - ends[low]
            before = (slots * first + both // 2) // both
            in_first = (slots * first + first + both // 2) // both > before
            slots = np.where(in_first, before, slots - before)
            low, high = np.where(in_first, low, middle), np.where(in_first, middle, high)
        return low, slots

    def _shuffled_turns(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = np.unique(slots // _BLOCK)
        whole = (blocks[:, None] * _BLOCK + np.arange(_BLOCK)).ravel()
        whole = whole[whole < self._length]
        sources, numbers = self._turns(whole)
        moved = sources[np.lexsort((keyed(self._blocks_key, whole), whole // _BLOCK))]
        # Each source's own turns stay in their order, so that a pass ends before the next begins.
        numbers[moved.argsort(kind="stable")] = numbers[sources.argsort(kind="stable")]
        rows = whole.searchsorted(slots)
        return moved[rows], numbers[rows]
