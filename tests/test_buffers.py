import weakref

import numpy as np

from recordio import buffers
from recordio.buffers import BufferPool


def test_pools_share_memory_once_every_view_is_gone():
    BufferPool().clear()
    first = BufferPool().empty((1 << 20,))
    address, view = first.ctypes.data, first[5:]
    del first
    other = BufferPool().empty((1 << 20,))
    assert other.ctypes.data != address
    del view
    assert BufferPool().empty((1 << 20,)).ctypes.data == address


def test_idle_memory_has_one_budget_whatever_the_pools_and_sizes():
    pools = [BufferPool() for _ in range(60)]
    for megabytes, pool in enumerate(pools, 1):
        held = [pool.empty((megabytes << 20,)) for _ in range(2)]
        del held
        assert buffers.idle_bytes() <= max(buffers.IDLE_BYTES + (3 * megabytes << 20), 7 * megabytes << 20)
    pools[0].clear()


def test_a_size_in_use_keeps_as_many_as_were_lent_at_once():
    pool, rounds = BufferPool(), []
    for _ in range(2):
        batches = [pool.empty((40 << 20,)) for _ in range(12)]
        rounds.append({batch.ctypes.data for batch in batches})
        del batches
        pool.empty((len(rounds) << 20,))
        assert buffers.idle_bytes() >= 12 * 40 << 20
    assert rounds[0] == rounds[1]
    pool.clear()


def test_sizes_that_take_turns_keep_their_buffers_until_they_are_left():
    made = []
    pool = BufferPool(allocate=lambda size: made.append(size) or np.empty(size, np.uint8))
    sizes, held = [megabytes << 20 for megabytes in (10, 12, 14, 16, 20, 24, 28)], []
    for size in sizes:
        held.append([pool.empty((size,)) for _ in range(3)].pop())
    for size in sizes:
        pool.empty((size,))
    assert len(made) == 3 * len(sizes) and buffers.idle_bytes() > buffers.IDLE_BYTES
    for _ in range(300):
        pool.empty((1 << 20,))
    pool.empty((2 << 20,))
    assert buffers.idle_bytes() <= buffers.IDLE_BYTES + (2 << 20)
    pool.clear()


def test_what_comes_back_after_clearing_is_freed():
    made = []

    def allocate(size):
        memory = np.empty(size, np.uint8)
        made.append(weakref.ref(memory))
        return memory

    pool = BufferPool(allocate=allocate)
    arrays = [pool.empty((1 << 20,)) for _ in range(5)]
    pool.clear()
    del arrays
    assert [reference() for reference in made] == [None] * 5


def test_large_buffers_that_vary_in_size_share_one_set():
    pool = BufferPool()
    pool.clear()
    for megabytes in (40, 50, 60, 45, 70, 55, 40):
        pool.empty((megabytes << 20,))
        assert buffers.idle_bytes() <= 80 << 20
    pool.clear()
