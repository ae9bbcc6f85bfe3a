"""Large arrays whose memory is used again, but only once every view of them is gone.

All pools share the idle memory of the process. There is no lock, which a fork could inherit: each step
on a dict or a deque is atomic, and the worst that a race does is to free a buffer early.
"""

import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

# Before a new buffer is made, idle ones are freed down to this, but for those of the sizes in use.
IDLE_BYTES = 1 << 27
_SIZES_IN_USE = 2  # The last that were asked for. A loader takes turns with records and batches.
_LATELY = 256  # Requests.
_IDLE_BYTES_OF_A_SIZE = 1 << 30  # It has no more idle than it had lent at once.
_WORTH_POOLING = 1 << 18
_LARGE = 1 << 25
_CACHE_LINE = 64

Allocator = Callable[[int], np.ndarray]


class _Loan(weakref.ref):
    """Refers to the ticket of an array that was lent. When that is gone, it puts itself among the idle."""

    __slots__ = ("memory",)
    memory: np.ndarray


class _Ticket:
    """Keeps its loan alive until the loan has been told of its end. An array of NumPy 2.5 would not."""

    __slots__ = ("__weakref__", "loan")
    loan: _Loan


class _Lent(np.ndarray):
    """The base of a lent array, which keeps its ticket alive for just as long."""

    ticket: _Ticket


class _Idle(deque[_Loan]):
    """The idle buffers of one size."""

    last_asked = made = 0

    def is_busy(self, now: int) -> bool:
        """Some are on loan, and it was asked for lately: a batch's views take turns with many sizes."""
        return len(self) < min(self.made, self.maxlen or 0) and now - self.last_asked < _LATELY


_idle: dict[tuple[Allocator, int], _Idle] = {}
_requests = itertools.count(1)


def _ordinary(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


class BufferPool:
    """Spares the page faults of fresh memory. `allocate` makes uint8 arrays, pinned ones for instance."""

    def __init__(self, allocate: Allocator = _ordinary) -> None:
        self.allocate = allocate

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _WORTH_POOLING:
            return np.empty(shape, dtype)
        # Four sizes for each doubling let blocks of records, which vary a little, share their memory.
        rounded = size + -size % (1 << size.bit_length() - 3)
        key = _stand_in(self.allocate, rounded)
        try:
            idle = _idle[key]
            memory = idle.pop().memory
        except (KeyError, IndexError):
            key = self.allocate, rounded
            _trim(key)
            idle = _idle.setdefault(key, _Idle(maxlen=max(2, _IDLE_BYTES_OF_A_SIZE // rounded)))
            memory, idle.made = self.allocate(rounded + _CACHE_LINE), idle.made + 1
            memory = memory[-memory.ctypes.data % _CACHE_LINE :]
        idle.last_asked = next(_requests)
        # Through a memoryview, so that NumPy makes `owner`, not `memory`, the base of every view.
        lent = memory[:size].view(_Lent)
        owner = np.frombuffer(lent.data, dtype)
        # The callback is not Python code, in which a KeyboardInterrupt would be swallowed.
        ticket = lent.ticket = _Ticket()
        ticket.loan = _Loan(ticket, idle.append)
        ticket.loan.memory = memory
        return owner.reshape(shape)

    def clear(self) -> None:
        """Free the idle memory of this allocator, and what is lent as soon as it comes back."""
        for key in _idle.copy():
            if key[0] is self.allocate:
                _free(key)


def idle_bytes() -> int:
    return sum(size * len(idle) for (_, size), idle in _idle.copy().items())


def _stand_in(allocate: Allocator, size: int) -> tuple[Allocator, int]:
    """The size to lend: for a large one with none idle, one up to twice as large that has some."""
    if size < _LARGE or _idle.get((allocate, size)):
        return allocate, size
    idle = (key for key, idle in _idle.copy().items() if idle and key[0] is allocate)
    return allocate, min((other for _, other in idle if size < other <= 2 * size), default=size)


def _trim(wanted: tuple[Allocator, int]) -> None:
    """Free the sizes that were last asked for longest ago, until the rest fit the budget."""
    allocate, size = wanted
    for key, idle in _idle.copy().items() if size >= _LARGE else ():
        if key[0] is allocate and size <= 2 * key[1] < 2 * size:  # The new buffer can stand in for these.
            idle.clear()
    others = sorted(
        (pair for pair in _idle.copy().items() if pair[0] != wanted), key=lambda pair: pair[1].last_asked
    )
    now = next(_requests)
    unused = {key: key[1] * len(idle) for key, idle in others if not idle.is_busy(now)}
    for key, _ in others[:-_SIZES_IN_USE]:
        if sum(unused.values()) <= IDLE_BYTES:
            return
        if unused.pop(key, None) is not None:
            _free(key)


def _free(key: tuple[Allocator, int]) -> None:
    # Arrays that are still lent refer to this deque, so it lives until the last of them is gone.
    _idle.pop(key, _Idle()).clear()
