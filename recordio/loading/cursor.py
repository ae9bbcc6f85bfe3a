"""A place in an epoch, from which each batch is taken once, whatever interrupts and threads do."""

import copy
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from recordio import workers
from recordio.batch import DataBatch
from recordio.errors import CorruptRecordError
from recordio.loading.prefetch import Made, Prefetcher


class Supplier(NamedTuple):
    """The loader's side of taking a batch. A cursor does not keep it, so dropping a loader stops its work."""

    # Of an epoch and its steps.
    prefetch: Callable[[int, range], Prefetcher]
    # With no `deliver`, the step is passed over.
    take: Callable[[Prefetcher], Made]
    # Told of each batch, and of the seconds that the loop waited for it and worked before asking.
    account: Callable[["Cursor", DataBatch, float, float], None]


class Cursor:
    def __init__(self, epoch: int, steps: range, max_skipped: int) -> None:
        self._max_skipped, self._lock = max_skipped, workers.Lock()
        # Whether a loop is going through it, which another loop must not disturb.
        self.in_loop = False
        self._prefetcher: Prefetcher | None = None
        self._guard: Generator[None, None, None] | None = None
        self.move(epoch, steps)

    def move(self, epoch: int, steps: range) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        self._ready: list[Any] | None = None  # The next batch, made but not yet taken.
        self.epoch, self.steps, self.taken, self.ended = epoch, steps, 0, False
        # Whether a loop has begun since this place was set, even if it has taken nothing yet.
        self.begun = False
        self.skipped_by_step: dict[int, list[CorruptRecordError]] = {}
        self._delivered_at: float | None = None
        if prefetcher:
            prefetcher.stop()

    @property
    def left(self) -> range:
        return self.steps[self.taken :]

    @property
    def used(self) -> bool:
        return bool(self.taken or self.ended)

    def next(self, supplier: Supplier) -> Any:
        asked = time.perf_counter()
        while True:
            try:
                with self._lock:
                    ready = self._ready or self._make_ready(supplier, asked)
            except BaseException:
                self.stop()
                raise
            # Python runs signal handlers and switches threads only at calls and loops. There are none from
            # here to the caller, so a batch is counted if and only if it is delivered.
            if ready is not None and ready is self._ready:
                self._ready = None
                self.taken += 1
                return ready[0]

    def stop(self) -> None:
        """End the threads. The place is kept."""
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher:
            prefetcher.stop()
        self._guard = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the place, and none of the work under way."""
        idle = dict.fromkeys(("_prefetcher", "_guard", "_ready", "_delivered_at"))
        own = {"in_loop": False, "_lock": workers.Lock(), "skipped_by_step": copy.copy(self.skipped_by_step)}
        return vars(self) | idle | own

    def _make_ready(self, supplier: Supplier, asked: float) -> list[Any] | None:
        """None if the step is passed over, or a signal handler or another thread stopped the work."""
        left, prefetcher = self.left, self._prefetcher
        if not left:
            self.ended = True
            raise StopIteration
        if prefetcher is None or not prefetcher.is_at(left):
            self._prefetcher = prefetcher = supplier.prefetch(self.epoch, left)
            self._guard = workers.when_dropped(prefetcher.stop)
        try:
            batch, skipped, deliver = supplier.take(prefetcher)
        except workers.Cancelled:
            if not prefetcher.stopped:
                raise
            return None
        ready, now = [deliver()] if deliver else None, time.perf_counter()
        if self._prefetcher is not prefetcher:
            return None
        if skipped:
            self._note_skipped(left[0], skipped)
        if ready is None:
            self.taken += 1
            return None
        self._ready = ready
        supplier.account(self, batch, now - asked, max(0, asked - (self._delivered_at or asked)))
        self._delivered_at = now
        if len(left) == 1:
            self.stop()
        return ready

    def _note_skipped(self, step: int, skipped: list[CorruptRecordError]) -> None:
        allowed = self._max_skipped - sum(len(own) for at, own in self.skipped_by_step.items() if at != step)
        if len(skipped) > allowed:
            last = skipped[allowed]
            reason = f"{last.reason}. That is over max_skipped={self._max_skipped}; run `recordio verify`"
            raise CorruptRecordError(reason, last.path, last.key, last.offset)
        self.skipped_by_step[step] = skipped


class Loop:
    """One `for` over a loader. Its threads end when it does, or when it is dropped, as by `break`.

    It is no generator, since an interrupt would end one, and two threads cannot share one.
    """

    def __init__(self, claim: Callable[[], Cursor], take: Callable[[Cursor], Any]) -> None:
        """`claim` gives its cursor, when the first batch is asked for."""
        self._claim, self._take, self._lock = claim, take, workers.Lock()
        self._cursor: Cursor | None = None
        self._guard: Generator[None, None, None] | None = None
        self._over = False

    def __iter__(self) -> "Loop":
        return self

    def __next__(self) -> Any:
        if self._over:
            raise StopIteration
        if self._cursor is None:
            with self._lock:
                if self._cursor is None:
                    self._cursor = cursor = self._claim()
                    self._guard = workers.when_dropped(lambda: _release(cursor))
        try:
            return self._take(self._cursor)
        except StopIteration:
            self.close()
            raise

    def close(self) -> None:
        self._over, self._guard = True, None


def _release(cursor: Cursor) -> None:
    cursor.in_loop = False
    cursor.stop()
