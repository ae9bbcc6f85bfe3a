"""Making a loader's batches in worker processes, where users' Python functions do not share one GIL.

Each of the loader's threads hands a job to an idle worker and waits for its batches. With chunks the worker
asks that thread for its records, so that a chunk is read once however many workers draw on it.
"""

import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import socket
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.util import register_after_fork
from typing import Any

import numpy as np
import torch

from recordio import workers
from recordio.buffers import BufferPool
from recordio.loading.builder import BatchBuilder
from recordio.loading.collator import Collator
from recordio.loading.prefetch import Made, Run, make_batches
from recordio.loading.readahead import ReadAhead
from recordio.loading.stats import Stats
from recordio.randomness import key_of
from recordio.records.blocks import Block
from recordio.sources.base import interleave
from recordio.storage import system

_POLL_SECONDS = 0.05
# Smaller arrays travel inside the pickle, and larger ones straight from and into their own memory.
_LEAST_BYTES_APART = 1 << 16

Batches = list[Made | Exception]


class Processes:
    """`count` workers for each loop. They end with it, unless they are `persistent`."""

    def __init__(self, count: int, persistent: bool, context: Any) -> None:
        self._count, self._persistent = count, persistent
        self._method = context if isinstance(context, str | None) else context.get_start_method()
        multiprocessing.get_context(self._method)  # Refuses an unknown one.
        self._kept: deque[_Worker] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, (self._count, self._persistent, self._method)

    def start(
        self,
        builder: BatchBuilder,
        collator: Collator,
        epoch: int,
        steps: range,
        stats: Stats,
        pool: BufferPool,
    ) -> tuple[Run, Callable[[range], Batches]]:
        """The run of these steps, and the function that does one of its jobs."""
        run, ahead = builder.start(epoch, steps), builder.pace(steps, 1).ahead
        count = min(self._count, -(-len(steps) // run.steps_a_job))
        idle = deque(self._kept.pop() for _ in range(len(self._kept)))
        idle = deque(worker for worker in idle if worker.serves(builder))
        idle += [_Worker(self._method, builder, collator, stats) for _ in range(count - len(idle))]
        # The order of chunks, as the first worker to ask sent it. Reading ahead knows it by its identity.
        orders: dict[int, Any] = {}

        def read(order: Any, *wanted: np.ndarray) -> Block:
            block = ahead.block(orders.setdefault(epoch, order), *wanted)
            # A copy, as these records lie among all the others that are open.
            return interleave([(np.arange(len(block.sizes)), block)], len(block.sizes))

        def make(job: range) -> Batches:
            try:
                worker = idle.popleft()
            except IndexError:  # One has died, or the loop has ended.
                return [RuntimeError("a worker process of this Loader has ended")]
            try:
                batches, spent = worker.make(epoch, job, read, pool)
            except BaseException:
                worker.end()
                raise
            idle.append(worker)
            stats.merge(spent)
            return batches

        def stop(seconds: float) -> None:
            for each in (run.stop, ahead.close):
                each(seconds)
            with contextlib.suppress(IndexError):
                while worker := idle.popleft():
                    self._kept.append(worker) if self._persistent else worker.end()

        return replace(run, threads=count, jobs_ahead=2 * count, stop=stop), make

    def close(self) -> None:
        self._kept.clear()


class _Worker:
    """One process, which is killed when this is ended or dropped."""

    def __init__(self, method: str | None, builder: BatchBuilder, collator: Collator, stats: Stats) -> None:
        self._builder, self._parent = builder, os.getpid()
        self._socket, theirs = system.socket_pair()
        # If a child kept this end open, the worker would not see its parent die.
        register_after_fork(self._socket, socket.socket.close)
        context: Any = multiprocessing.get_context(method)
        self._process = context.Process(target=_serve, args=(theirs, builder, collator, stats), daemon=True)
        self._guard = workers.when_dropped(partial(_kill, self._parent, self._process, self._socket))
        with theirs:
            self._process.start()

    def serves(self, builder: BatchBuilder) -> bool:
        if callable(builder.options.sampler):  # Only a new worker has this epoch's order from its parent.
            return False
        return builder is self._builder and self._parent == os.getpid() and self._process.is_alive()

    def make(
        self, epoch: int, job: range, read: Callable[..., Block], pool: BufferPool
    ) -> tuple[Batches, Stats]:
        answer: Any = epoch, job
        while True:
            try:
                _send(self._socket, answer)
                while not wait([self._socket], _POLL_SECONDS):
                    workers.check_cancelled()
                finished, message = _receive(self._socket, pool)
            except (EOFError, ConnectionError):
                self._process.join(workers.GRACE_SECONDS)
                raise RuntimeError(
                    f"a worker process of this Loader ended with the status {self._process.exitcode}; it may "
                    "have run out of memory, or crashed in a transform. Try num_workers=0 to see"
                ) from None
            if finished:
                return message
            try:
                answer = read(*message)
            except Exception as error:  # The worker raises it, so that it comes at its own batch.
                answer = _portable(error)

    def end(self) -> None:
        self._guard.close()


def _kill(parent: int, process: Any, connection: socket.socket) -> None:
    connection.close()
    if parent == os.getpid() and process.pid:
        process.kill()
        process.join(workers.GRACE_SECONDS)


class _ParentsReadAhead(ReadAhead):
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def block(self, order: Any, slots: np.ndarray, positions: np.ndarray, real: np.ndarray) -> Block:
        _send(self._connection, (False, (order, slots, positions, real)))
        if isinstance(answer := _receive(self._connection, BufferPool()), Exception):
            raise answer
        return answer


def _serve(connection: socket.socket, builder: BatchBuilder, collator: Collator, stats: Stats) -> None:
    """`stats` is this process's copy of those that `builder` adds to."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which may go on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A trainer's handler is inherited.
    torch.set_num_threads(1)
    pace, options = builder.pace(None, 1), builder.options
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            epoch, job = _receive(connection, BufferPool())
            _seed_globally(key_of(options.seed, epoch, job.start, options.part_index))
            render = partial(builder.render, replace(pace, ahead=_ParentsReadAhead(connection)), epoch)
            stats.clear_work()
            made = make_batches(render, collator, stats, job)
            made = [_portable(each) if isinstance(each, Exception) else each for each in made]
            try:
                _send(connection, (True, (made, stats)))
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                error.add_note("with num_workers, what transforms and collate return must be picklable")
                _send(connection, (True, ([_portable(error)], stats)))


def _seed_globally(key: int) -> None:
    """Else a function that draws from these would draw alike in all forked workers, and in every epoch."""
    random.seed(key)
    np.random.seed(divmod(key, 2**32))
    torch.default_generator.manual_seed(key)


def _portable(error: Exception) -> Exception:
    """With its traceback as a note, and as a RuntimeError if it cannot pass between processes."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In process {os.getpid()}:\n{trace}")
    return error


def _send(connection: socket.socket, message: Any) -> None:
    apart: list[memoryview] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (small := buffer.raw().nbytes < _LEAST_BYTES_APART):
            apart.append(buffer.raw())
        return small

    pickled = pickle.dumps(message, 5, buffer_callback=keep_inside)
    sizes = np.array([1 + len(apart), len(pickled), *map(len, apart)], np.int64)
    connection.sendall(sizes.tobytes() + pickled)
    for part in apart:
        connection.sendall(part)


def _receive(connection: socket.socket, pool: BufferPool) -> Any:
    def filled(array: np.ndarray) -> np.ndarray:
        room = array.data.cast("B")
        while room:
            if not (count := connection.recv_into(room, 0, socket.MSG_WAITALL)):
                raise EOFError
            room = room[count:]
        return array

    sizes = filled(np.empty(filled(np.empty(1, np.int64))[0], np.int64))
    pickled, *apart = (filled(pool.empty((size,))) for size in sizes.tolist())
    return pickle.loads(pickled.data, buffers=apart)
