import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from recordio.order import Chunked, Chunks, Schedule, draws_for
from recordio.order.buckets import BucketOrder
from recordio.order.classes import ClassOrder
from recordio.order.groups import Groups
from recordio.order.shares import MixedOrder
from recordio.order.shuffles import Permutation, permuted, shuffled
from recordio.randomness import Dice, key_of, keyed


@given(st.integers(0, 90), st.integers(1, 9), st.integers(1, 6), st.sampled_from(["pad", "spread"]))
def test_parts_share_out_every_slot_once(size, batch_size, parts, mode):
    schedules = [Schedule(size, batch_size, parts, part, mode) for part in range(parts)]
    dealt = [each.slots(step) for step in schedules[0].steps() for each in schedules]
    assert [slot for real, _ in dealt for slot in real] == list(range(size))
    assert [slot for _, filler in dealt for slot in filler] == list(range(size, len(dealt) * batch_size))
    assert {len(real) + len(filler) for real, filler in dealt} <= {batch_size}


def test_spreading_leaves_no_part_empty_while_there_are_samples():
    assert [len(Schedule(21, 4, 4, part, "spread").slots(16)[0]) for part in range(4)] == [2, 1, 1, 1]


@pytest.mark.parametrize("size", [1, 2, 1000, 65536, 65537, 300_007])
def test_a_permutation_holds_each_position_once(size):
    assert np.array_equal(np.sort(Permutation(size, 5)[np.arange(size)]), np.arange(size))


def test_a_large_shuffle_mixes_like_a_true_one():
    size = 1_000_000
    order = shuffled(size, 0, 0)[np.arange(size)]
    spread = order.reshape(-1, 64).mean(axis=1).std()
    assert spread == pytest.approx(size / np.sqrt(12 * 64), rel=0.03)
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.005


def test_a_seed_does_not_replay_another_an_epoch_later():
    slots = np.arange(100)
    assert shuffled(100, 1, 0)[slots].tolist() != shuffled(100, 0, 1)[slots].tolist()


def test_orders_and_draws_never_change():
    """Saved states and other machines depend on these very numbers."""
    assert Dice(0).bits() == 0xE220A8397B1DCDAF  # SplitMix64's published first output.
    assert key_of(1, 2) == 5886236958684341581
    assert shuffled(10, 0, 0)[np.arange(10)].tolist() == [2, 1, 9, 5, 7, 0, 8, 3, 4, 6]
    assert shuffled(10**9, 3, 1)[np.arange(3)].tolist() == [736195199, 954584786, 828932283]
    assert draws_for(0, 0, np.arange(2)).branch(1).bits(1).tolist() == [
        [13977138079232353827, 8824861599022866726]
    ]


@given(
    st.integers(1, 150),
    st.integers(1, 7),
    st.integers(1, 4),
    st.sampled_from(["pad", "spread", "even"]),
    st.builds(
        Chunks,
        st.none() | st.integers(1, 20),
        st.integers(1, 4),
        *[st.sampled_from(["random", "sequential"])] * 2,
    ),
)
def test_chunks_give_each_sample_once(size, batch_size, parts, mode, how):
    assume(mode != "even" or size >= parts * -(-size // (batch_size * parts)))
    order = Chunked(how, Schedule(size, batch_size, parts, 0, mode), 100, 0, 0)
    assert sorted(order[np.arange(size)].tolist()) == list(range(size))


def test_each_sampler_does_its_own_half():
    def order(chunks, samples):
        return Chunked(Chunks(10, 2, chunks, samples), Schedule(100, 5), 100, 0, 0)[np.arange(100)]

    assert order("sequential", "sequential").tolist() == list(range(100))
    runs = order("random", "sequential").reshape(10, 10)
    assert (np.diff(runs) == 1).all() and runs[:, 0].tolist() != sorted(runs[:, 0])
    windows = order("sequential", "random").reshape(5, 20)
    assert np.sort(windows).ravel().tolist() == list(range(100)) != windows.ravel().tolist()


def test_chunks_may_be_a_sources_own():
    starts = np.array([0, 3, 30, 31, 70])
    order = Chunked(Chunks(samples="sequential"), Schedule(100, 5), 100, 0, 1, starts)[np.arange(100)]
    assert sorted(order) == list(range(100)) != order.tolist()
    assert set(order[1:][np.diff(order) != 1]) <= set(starts)


def test_small_shuffles_are_even():
    count = 24_000
    keys = keyed(1, np.arange(count))
    for size in (1, 2, 3, 4, 5, 17):
        places = np.array([permuted(np.full(count, at), np.full(count, size), keys) for at in range(size)])
        assert (np.arange(size) == np.sort(places, 0).T).all()
        assert np.bincount(places[0]) == pytest.approx(count / size, rel=0.1)


def test_the_samplers_orders_never_change():
    classes = Groups.of(np.array([3, 1, 1, 2, 3, 3, 1, 2, 2, 3], np.int32))
    assert ClassOrder(classes, 2, 4, 10, 0, 1)[np.arange(12)].tolist() == [0, 9, 1, 2, 8, 3, 4, 5, 6, 1, 7, 8]
    mixed = MixedOrder([3, 9], [5, 7], True, 0, 1)
    assert mixed[np.arange(12)].tolist() == [
        9,
        2,
        1,
        5,
        11,
        7,
        10,
        4,
        2,
        3,
        0,
        2,
    ]
    assert BucketOrder(classes, (0, 1))[np.arange(10)].tolist() == [1, 6, 2, 7, 3, 8, 5, 0, 4, 9]
