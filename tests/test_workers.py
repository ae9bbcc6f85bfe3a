import os
import threading

import numpy as np
import pytest

from recordio import workers
from recordio.buffers import BufferPool


def test_results_keep_their_order_when_a_later_one_is_done_first():
    second_done = threading.Event()

    def work(number):
        second_done.set() if number == 1 else second_done.wait(10)
        return number

    assert list(workers.ordered_map(work, range(9), 2)) == list(range(9))


def test_an_error_surfaces_in_its_turn_and_ends_the_threads():
    before = threading.active_count()
    results = workers.ordered_map(lambda number: 6 // (3 - number), range(9), 3)
    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert threading.active_count() == before


def test_a_job_shares_its_work_with_idle_threads():
    together = threading.Barrier(3, timeout=10)

    def piece(number):
        together.wait()
        return number

    assert list(workers.ordered_map(lambda _: workers.share(piece, [4, 5, 6]), [0], 3)) == [[4, 5, 6]]


def test_closing_a_pool_frees_a_job_that_waits_on_a_stalled_one():
    requests, stall, waiting, seen = workers.Pool(1), threading.Event(), threading.Event(), []

    def job():
        request = requests.submit(stall.wait, 60)
        waiting.set()
        try:
            request.result()
        except workers.Cancelled:
            seen.append("cancelled")

    loader = workers.Pool(1)
    task = loader.submit(job)
    assert waiting.wait(30)
    loader.close(60)
    assert (seen, task.done(), stall.is_set()) == (["cancelled"], True, False)
    stall.set()
    requests.close()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_free_locks_and_threads_of_its_own():
    pool, lock, held, release = workers.Pool(1), workers.Lock(), threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            release.wait(60)

    parents = pool.submit(hold)
    assert held.wait(30)
    if not (child := os.fork()):
        try:
            with lock, pytest.raises(workers.Cancelled):
                parents.result()
            os._exit(pool.submit(abs, -7).result())
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    release.set()
    pool.close()


def test_an_interrupt_in_a_finaliser_is_not_lost():
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workers.when_dropped(interrupted)
        workers.pause(30)


def test_memory_is_reused_only_when_every_view_is_gone():
    pool = BufferPool()
    array = pool.empty((512, 512), np.float32)
    address, view = array.ctypes.data, array[5:].T
    del array
    other = pool.empty((512, 512), np.float32)
    assert other.ctypes.data != address
    del view
    assert pool.empty((512, 512), np.float32).ctypes.data == address
