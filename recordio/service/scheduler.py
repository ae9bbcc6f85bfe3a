"""On the event loop: takes on work or says that the server is busy, and gives equal requests one reply."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from cachetools import TTLCache

from recordio import limits
from recordio.loading import wire
from recordio.service.jobs import Reply
from recordio.service.metrics import Metrics
from recordio.service.refusals import Refusal
from recordio.workers import Pool

Result = TypeVar("Result")

# Finished replies are kept for a client that asks for the same batches a little later.
_SHARED_SECONDS, _SHARED_BYTES = 10, 128 << 20
_LEAST_REPLY_BYTES = 1 << 17  # What a smaller reply counts as, which bounds their number.
_SIDE_THREADS = 4


class Scheduler:
    def __init__(self, threads: int, max_requests: int, metrics: Metrics) -> None:
        # Separate pools, so that scanning a dataset or drawing the page holds up no batch, and the reverse.
        self._batch_threads = Pool(threads)
        self._job_threads, self._other_threads = Pool(_SIDE_THREADS), Pool(_SIDE_THREADS)
        self._max_requests, self._metrics = max_requests, metrics
        self._requests = self._bytes = 0
        self._making: dict[Hashable, asyncio.Future[Reply]] = {}
        self._made: TTLCache[Hashable, Reply] = TTLCache(
            _SHARED_BYTES, _SHARED_SECONDS, getsizeof=lambda reply: max(reply.nbytes, _LEAST_REPLY_BYTES)
        )
        metrics.under_way.set_function(lambda: self._requests)
        metrics.reserved.set_function(lambda: self._bytes)

    @contextlib.contextmanager
    def reserve(self, requests: int = 0, nbytes: int = 0) -> Iterator[None]:
        """Hold a share of the server's requests and memory, or refuse as busy."""
        if self._requests + requests > self._max_requests or self._bytes + nbytes > limits.MAX_SERVED_MEMORY:
            raise Refusal(wire.BUSY, f"the server is busy with {self._requests} requests; try again shortly")
        self._requests, self._bytes = self._requests + requests, self._bytes + nbytes
        try:
            yield
        finally:
            self._requests, self._bytes = self._requests - requests, self._bytes - nbytes

    async def run(self, function: Callable[[], Result], for_batches: bool = False) -> Result:
        threads = self._job_threads if for_batches else self._other_threads
        return await _submit(threads, function)

    async def shared(self, key: Hashable, make: Callable[[], Reply]) -> Reply:
        """`make()`, unless a request with the same key is being answered or has just been."""
        reply, making = self._made.get(key), self._making.get(key)
        if reply or making:
            self._metrics.shared.inc()
        else:
            making = self._making[key] = _submit(self._batch_threads, make)
            making.add_done_callback(partial(self._keep, key))
        # Shielded, as one client that leaves must not cancel the others' work.
        return reply or await asyncio.shield(making)  # type: ignore[arg-type]

    def close(self) -> None:
        for threads in (self._batch_threads, self._job_threads, self._other_threads):
            threads.close()

    def _keep(self, key: Hashable, done: asyncio.Future[Reply]) -> None:
        del self._making[key]
        if not done.cancelled() and not done.exception():
            self._metrics.made.inc(done.result().samples)
            if done.result().nbytes <= _SHARED_BYTES:
                self._made[key] = done.result()


def _submit(threads: Pool, function: Callable[[], Result]) -> asyncio.Future[Result]:
    threads.submit(partial(_resolve, future := Future[Result](), function))
    return asyncio.wrap_future(future)


def _resolve(future: Future[Result], function: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
            del future  # The error's traceback holds this frame, and would make a cycle.
