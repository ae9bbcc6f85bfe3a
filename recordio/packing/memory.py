"""Keeping threaded work within a number of bytes, whatever the sizes of its items."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from recordio.storage import system
from recordio.workers import Pool, Task

Item = TypeVar("Item")
Result = TypeVar("Result")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_GLIBC_MOST_RETAINED = 64 << 20


def map_within(
    pool: Pool, function: Callable[[Item], Result], sized: Iterable[tuple[Item, int]], budget: int
) -> Generator[Result, None, None]:
    """`function` of each item, in order. Each comes with its bytes, which count until its result is taken.

    Those under way add up to no more than `budget`. An item that is larger than that runs alone.
    """
    pending: deque[tuple[Task[Result], int]] = deque()
    held = 0
    for item, size in sized:
        while pending and (held + size > budget or len(pending) >= 2 * pool.size):
            held -= pending[0][1]
            yield pending.popleft()[0].result()
        pending.append((pool.submit(function, item), size))
        held += size
    while pending:
        yield pending.popleft()[0].result()


def batches(sized: Iterable[tuple[Item, int]], budget: int, most: int) -> Iterator[tuple[list[Item], int]]:
    """Runs of up to `most` items within `budget` bytes, each with its bytes. A larger item is alone."""
    batch: list[Item] = []
    total = 0
    for item, size in sized:
        if batch and total + size > budget:
            yield batch, total
            batch, total = [], 0
        batch.append(item)
        total += size
        if total >= budget or len(batch) == most:
            yield batch, total
            batch, total = [], 0
    if batch:
        yield batch, total


@contextmanager
def malloc_retaining(nbytes: int) -> Iterator[None]:
    """Have glibc keep up to `nbytes` of freed memory for each thread, and give back the rest.

    Once large blocks have been freed, it would keep up to 64 MiB for each (see mallopt(3)). It cannot be
    told to adapt again, so it is left at that.
    """
    mallopt = system.glibc("mallopt")

    def retain(size: int) -> None:
        mallopt(_M_TRIM_THRESHOLD, size)
        mallopt(_M_MMAP_THRESHOLD, size // 2)

    retain(min(nbytes, _GLIBC_MOST_RETAINED))
    try:
        yield
    finally:
        retain(_GLIBC_MOST_RETAINED)


def trim_malloc() -> None:
    """Give back the freed memory that lies between blocks still in use, which glibc never does by itself."""
    system.glibc("malloc_trim")(0)
