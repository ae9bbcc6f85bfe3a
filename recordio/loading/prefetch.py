"""Making an epoch's batches on threads, ahead of the loop that takes them."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from recordio import workers
from recordio.batch import DataBatch
from recordio.damage import is_users
from recordio.errors import CorruptRecordError
from recordio.loading.collator import RenderedStep
from recordio.loading.stats import Stats
from recordio.order import Schedule
from recordio.transforms.pipeline import Pipeline

PREFETCH_BYTES = 1 << 30


@dataclass(frozen=True)
class Run:
    """How to make some of an epoch's steps. Runs of one producer share nothing that they could disturb."""

    render: Callable[[Sequence[int]], list[RenderedStep]]
    steps_a_job: int
    threads: int
    jobs_ahead: int
    # Ends any reading in the background, waiting at most so many seconds.
    stop: Callable[[float], None] = lambda seconds: None


class Producer(Protocol):
    """Where a loader's batches come from: this process, or a server."""

    pipeline: Pipeline

    @property
    def fingerprint(self) -> str: ...

    def had_fingerprint(self, fingerprint: str) -> bool: ...

    def schedule_of(self, epoch: int) -> Schedule: ...

    def order_checksum(self, epoch: int) -> int | None:
        """Of the positions that a user's sampler gave, which nothing else in a state can vouch for."""

    def start(self, epoch: int, steps: range) -> Run: ...

    def close(self) -> None: ...


class Made(NamedTuple):
    batch: DataBatch
    skipped: list[CorruptRecordError]
    # Gives what the loop gets for this batch.
    deliver: Callable[[], Any] | None = None


class Prefetcher:
    """Once `take` has raised, it gives no more. Only `stop` may be called from a signal handler."""

    def __init__(
        self,
        run: Run,
        make: Callable[[range], list[Made | Exception]],
        steps: range,
        running: set["Prefetcher"],
    ) -> None:
        """`make` does one job, as `make_batches` does. This is in `running` until it is stopped."""
        self._run, self._running = run, running
        self._pool, self._pid = workers.Pool(self._run.threads), os.getpid()
        size = self._run.steps_a_job
        jobs = (steps[at : at + size] for at in range(0, len(steps), size))
        self._results = self._pool.map(make, jobs, self._run.jobs_ahead)
        self._made: deque[Made | Exception] = deque()
        self._left = steps

    def is_at(self, steps: range) -> bool:
        """Whether these are the steps that it will give."""
        return self._left == steps and not self._pool.closed and self._pid == os.getpid()

    @property
    def stopped(self) -> bool:
        return self._pool.closed

    def take(self, send: Callable[[DataBatch], Callable[[], Any]], send_next: bool) -> Made:
        """The next batch. `send` starts moving one to a device, and with `send_next` the one after it too."""
        if self not in self._running:
            self._running.add(self)
            workers.shorten_switch_interval(self._pool)
        left, self._left = self._left, range(0)  # So that an interrupt below cannot leave it out of step.
        for at in range(min(len(left), 1 + send_next)):
            if at == len(self._made):
                if not (job := next(self._results, [])):
                    raise workers.Cancelled
                self._made += job
            if isinstance(made := self._made[at], Exception):
                break
            if made.deliver is None:
                try:
                    self._made[at] = made._replace(deliver=send(made.batch))
                except Exception as error:  # It is raised in its own turn.
                    self._made[at] = error
                    break
        if isinstance(made := self._made.popleft(), StopIteration):
            raise RuntimeError("a function raised StopIteration, which would end the epoch early") from made
        if isinstance(made, Exception):
            raise made
        self._left = left[1:]
        return made

    def stop(self, seconds: float = workers.GRACE_SECONDS) -> None:
        self._pool.close(0)
        self._run.stop(seconds)
        self._pool.close(seconds)
        with contextlib.suppress(ValueError):  # `take` is under way, and ends by itself.
            self._results.close()
        workers.restore_switch_interval(self._pool)
        self._running.discard(self)


def make_batches(
    render: Callable[[Sequence[int]], list[RenderedStep]],
    collate: Callable[[RenderedStep], DataBatch],
    stats: Stats,
    steps: Sequence[int],
) -> list[Made | Exception]:
    """The batches up to the first that fails, and its error, so that how steps are grouped never shows."""
    made: list[Made | Exception] = []
    users_error = None
    try:
        try:
            rendered: Any = render(steps)
        except Exception as error:
            if len(steps) == 1:
                raise
            users_error = error if is_users(error) else None
            rendered = (each for step in steps for each in render([step]))
        began = time.perf_counter()
        for step in rendered:
            made.append(Made(collate(step), step.skipped))
        stats.add_work(decoding=time.perf_counter() - began)
    except Exception as error:
        made.append(error)
        return made
    # A function that failed only the first time has still failed.
    return [users_error] if users_error else made
