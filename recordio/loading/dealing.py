"""The slots and samples of an epoch's steps."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from recordio.loading.sampling import Epoch

_ROWS_A_PAGE, _MOST_STEPS_A_PAGE = 4096, 256


class Dealt(NamedTuple):
    """One part's rows in one step: its real slots, its filler slots, and both with their samples."""

    real: range
    filler: range
    slots: np.ndarray
    positions: np.ndarray


Dealer = Callable[[Sequence[int]], list[Dealt]]


def deal(epoch: Epoch, steps: Sequence[int]) -> list[Dealt]:
    ranges = list(map(epoch.schedule.slots, steps))
    slots = np.fromiter(chain.from_iterable(chain.from_iterable(ranges)), np.int64)
    positions, dealt, first = epoch.positions(slots), [], 0
    for real, filler in ranges:
        own = slice(first, first := first + len(real) + len(filler))
        dealt.append(Dealt(real, filler, slots[own], positions[own]))
    return dealt


def dealing_ahead(epoch: Epoch, steps: range) -> Dealer:
    """`deal` for some of `steps`, a page at a time: an order costs about as much for a row as for a page."""
    length = max(1, min(_ROWS_A_PAGE // epoch.schedule.batch_size, _MOST_STEPS_A_PAGE))

    @lru_cache(2)
    def page(number: int) -> list[Dealt]:
        return deal(epoch, steps[number * length : (number + 1) * length])

    return lambda wanted: [page(at // length)[at % length] for at in map(steps.index, wanted)]
