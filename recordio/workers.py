"""The package's only threads: pools that survive Ctrl-C, signal handlers, forks and the main thread's end.

`concurrent.futures` will not do. An interrupt can leave its locks held, it refuses work once the main thread
has ended, and at exit it waits for ever on a stalled job. Here each step that the caller's thread takes is
one call into C, which an interrupt cannot split.
"""

import _thread
import atexit
import contextvars
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long a closed pool's jobs are waited for. One that has stalled is then left to end by itself.
GRACE_SECONDS = 1.0
# How soon a waiting thread notices that its work is no longer wanted.
_POLL_SECONDS = 0.05

# Python's switch interval and ours, in microseconds.
_USUAL_INTERVAL, _SHORT_INTERVAL = 5000, 100
_wanting_short_interval: set[object] = set()

_current = threading.local()
_pool_of_thread: dict[threading.Thread, "Pool"] = {}


class Cancelled(BaseException):
    """The work is no longer wanted. Not an Exception, so that no retry or fallback takes it for a fault."""


class Lock:
    """A reentrant lock for `with`, which is free in a forked child and in an unpickled copy."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()

    # Properties, so that `with` calls the C methods: an interrupt in a Python method could leak the lock.
    @property
    def __enter__(self) -> Callable[[], Any]:
        return self._own().__enter__

    @property
    def __exit__(self) -> Callable[..., None]:
        return self._own().__exit__

    def _own(self) -> threading.RLock:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, threading.RLock())


class Task(Generic[Result]):
    """A call that a pool's thread makes."""

    def __init__(self, call: Callable[[], Result], pool: "Pool") -> None:
        self._unclaimed, self._pool, self._pid = [call], pool, os.getpid()
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._abandoned = False
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def done(self) -> bool:
        return self._outcome is not None

    def result(self) -> Result:
        """Raises what the call raised, or `Cancelled` once this task or the waiting one is unwanted."""
        while self._outcome is None:
            check_cancelled()
            if self.unwanted():
                raise Cancelled
            if self._unfinished.acquire(timeout=_POLL_SECONDS):
                self._unfinished.release()
        value, error = self._outcome
        if error is None:
            return value
        try:
            raise error
        finally:
            del self, error  # Else the traceback holds them in a cycle, and all that the job held.

    def cancel(self) -> bool:
        """Whether the call will never begin. One that has begun gets `Cancelled` when it next waits."""
        self._abandoned = True
        return self.claim() is not None

    def claim(self) -> Callable[[], Result] | None:
        """The call, for the one thread that asks first."""
        try:
            return self._unclaimed.pop()
        except IndexError:
            return None

    def unwanted(self) -> bool:
        return self._abandoned or self._pool.closed or self._pid != os.getpid()

    def run(self) -> None:
        if self.unwanted() or (call := self.claim()) is None:
            return
        _current.task = self
        try:
            self._outcome = call(), None
        except BaseException as error:
            self._outcome = None, error
        _current.task = None
        self._unfinished.release()
        del self, call  # An error's traceback holds this frame.


class Pool:
    """Up to `threads` daemon threads, started as they are needed, and afresh in a forked child."""

    def __init__(self, threads: int) -> None:
        self.size, self.closed = threads, False
        self._lock, self._deadline = Lock(), 0.0
        self._begin()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Task[Result]:
        if self._pid != os.getpid():
            with self._lock:
                if self._pid != os.getpid():
                    self._begin()
        task = Task(partial(function, *arguments), self)
        if self.closed:
            return task
        self._queue.put(task)
        if len(self._threads) < self.size and self._queue.qsize() >= len(self._idle):
            # `Thread.start` can deadlock if it is interrupted, and only the main thread ever is.
            _thread.start_new_thread(self._add_thread, ())
        return task

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
    ) -> Generator[Result, None, None]:
        """Yield `function(item)` in order, with `ahead` calls under way. Errors surface in their turn."""
        waiting, pending = iter(items), deque[Task[Result]]()
        try:
            for item in islice(waiting, ahead or 2 * self.size):
                pending.append(self.submit(function, item))
            while pending:
                pending[0].result()  # While it is still listed, so that an interrupt cancels it too.
                yield pending.popleft().result()
                # Not before: the caller has only now let go of the result before last, and its memory.
                for item in islice(waiting, 1):
                    pending.append(self.submit(function, item))
        finally:
            while pending:
                pending.pop().cancel()

    def close(self, seconds: float = GRACE_SECONDS) -> None:
        """Cancel every task, and wait for the threads until `seconds` after the first call of this."""
        self.closed = True
        self._queue.put(None)
        self._deadline = self._deadline or time.monotonic()
        if self._pid != os.getpid() or getattr(_current, "pool", None) is self:
            return  # A fork has none of the threads, and the garbage collector may call this on one of them.
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            while thread.is_alive() and time.monotonic() < self._deadline + seconds:
                thread.join(_POLL_SECONDS)

    def _begin(self) -> None:
        self._queue: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle: list[None] = []
        self._pid = os.getpid()

    def _add_thread(self) -> None:
        # Dropped here, as dropping a Thread runs a weak reference's callback, which swallows an interrupt.
        for ended in [thread for thread in list(_pool_of_thread) if not thread.is_alive()]:
            _pool_of_thread.pop(ended, None)
        with self._lock:
            if self.closed or len(self._threads) >= self.size:
                return
            thread = threading.Thread(target=self._work, name="recordio", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The system allows no more threads, so this one does the work.
                self.size = len(self._threads)
            else:
                self._threads.append(thread)
                _pool_of_thread[thread] = self
                return
        self._work()

    def _work(self) -> None:
        _current.pool = self
        while True:
            self._idle.append(None)
            task = self._queue.get()
            self._idle.pop()
            if task is None:
                self._queue.put(None)
                return
            task.run()
            del task


@atexit.register
def _close_pools() -> None:
    """A daemon thread that is still inside a library when Python ends can crash the process."""
    pools = set(_pool_of_thread.copy().values())
    for seconds in (0, GRACE_SECONDS):
        for pool in pools:
            pool.close(seconds)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def check_cancelled() -> None:
    """Raise `Cancelled` if this thread works on a task that is no longer wanted."""
    if (task := getattr(_current, "task", None)) and task.unwanted():
        raise Cancelled


def pause(seconds: float) -> None:
    """Sleep, unless this thread's task is cancelled meanwhile."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, _POLL_SECONDS))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Generator[Result, None, None]:
    """`Pool.map` on threads of its own, which end when the generator ends or is closed or dropped."""
    pool = Pool(threads)
    guard = when_dropped(pool.close)
    try:
        yield from pool.map(function, items, ahead)
    finally:
        guard.close()


def share(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. Inside a pool's task, the pool's idle threads take some."""
    pool = getattr(_current, "pool", None)
    if pool is None or len(items) < 2:
        return [function(item) for item in items]
    offered = [pool.submit(contextvars.copy_context().run, function, item) for item in items]
    try:
        # Doing here whatever nobody has begun means that no task ever waits on the queue.
        own = {at: call() for at, task in enumerate(offered) if (call := task.claim())}
        return [own[at] if at in own else task.result() for at, task in enumerate(offered)]
    finally:
        for task in offered:
            task.cancel()


def when_dropped(cleanup: Callable[[], object]) -> Generator[None, None, None]:
    """An object that calls `cleanup` when it is closed or dropped.

    Python ignores what a finaliser raises, so a Ctrl-C that lands in `cleanup` is sent again afterwards.
    """

    def interrupt_soon() -> None:
        time.sleep(0.01)
        _thread.interrupt_main()

    def guard() -> Generator[None, None, None]:
        try:
            yield
        except GeneratorExit:
            try:
                cleanup()
            except KeyboardInterrupt:
                _thread.start_new_thread(interrupt_soon, ())

    next(started := guard())
    return started


def shorten_switch_interval(user: object) -> None:
    """A job takes the GIL several times, and beside a busy Python thread would wait 5 ms for each.

    The interval stays short until every user has restored it. One that the program chose is left alone.
    """
    if _wanting_short_interval or _switch_interval() == _USUAL_INTERVAL:
        _wanting_short_interval.add(user)
    if _switch_interval() == _USUAL_INTERVAL:
        sys.setswitchinterval(_SHORT_INTERVAL / 1e6)


def restore_switch_interval(user: object) -> None:
    if _wanting_short_interval == {user} and _switch_interval() == _SHORT_INTERVAL:
        sys.setswitchinterval(_USUAL_INTERVAL / 1e6)
    _wanting_short_interval.discard(user)


def _switch_interval() -> int:
    return round(sys.getswitchinterval() * 1e6)
