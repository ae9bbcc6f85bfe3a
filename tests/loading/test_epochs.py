import gc
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import pytest

from recordio import Dataset, RecordIter
from recordio import transforms as T
from tests.support import contents, needs_posix


@pytest.fixture
def our_threads():
    """Those that this test starts. An earlier one may have left idle threads in the pool for stores."""
    before = set(threading.enumerate())
    return lambda: [
        each for each in threading.enumerate() if each.name.startswith("recordio") and each not in before
    ]


def test_next_stops_until_reset(ten):
    batches = RecordIter(ten, 4)
    assert [batches.next().pad, next(batches).pad, batches.next().pad] == [0, 0, 2]
    for _ in range(2):
        with pytest.raises(StopIteration):
            batches.next()
    batches.reset()
    batches.reset()
    assert (batches.epoch, batches.next().targets[0]) == (1, 0)


def test_a_capped_loop_sees_new_data_each_time(forty):
    batches = RecordIter(forty, 4, shuffle=True)
    assert len({tuple(next(iter(batches)).index) for _ in range(3)}) == 3
    assert batches.epoch == 2


def test_it_starts_at_the_epoch_and_step_that_are_given(forty):
    third = list(map(contents, RecordIter(forty, 8, shuffle=True).batches(3)))
    batches = RecordIter(forty, 8, shuffle=True, epoch=3)
    assert list(map(contents, batches)) == third and next(iter(batches)) and batches.epoch == 4
    batches.set_epoch(3, step=2)
    assert batches.steps_left == 3 and list(map(contents, batches)) == third[2:]


@pytest.mark.parametrize("how", ["method", "attribute", "dataset"])
def test_a_new_recipe_holds_from_the_next_batch(forty, how):
    small, large = T.RandomResizedCrop(2), [T.RandomResizedCrop(5), T.ToTensor()]
    before, after = (RecordIter(forty, 4, shuffle=True, transform=each) for each in (small, large))
    dataset = Dataset(forty, small if how == "dataset" else None)
    batches = RecordIter(dataset, 4, shuffle=True, transform=None if how == "dataset" else small)
    assert batches.provide_data == before.provide_data
    loop = iter(batches)
    found = list(islice(loop, 3))
    if how == "method":
        batches.set_transform(large)
    else:
        (dataset if how == "dataset" else batches).transform = large
    assert list(map(contents, [*found, *loop])) == list(map(contents, [*list(before)[:3], *list(after)[3:]]))
    assert list(map(contents, batches)) == list(map(contents, after))
    assert batches.provide_data == after.provide_data


def test_a_recipe_that_is_refused_changes_nothing(ten):
    batches = RecordIter(ten, 4, data_shape=(3, 2, 2))
    with pytest.raises(ValueError, match="data_shape is"):
        batches.set_transform(T.CenterCrop(3))
    assert batches.transform is None and batches.next().data[0].shape == (4, 3, 2, 2)


def test_a_peek_on_one_rank_keeps_ranks_together(forty):
    batches = RecordIter(forty, 4, shuffle=True, num_parts=2)
    peeked = next(iter(batches))
    assert contents(next(islice(batches, 2))) == contents(peeked)
    list(islice(batches, 2))
    assert batches.epoch == 0
    next(iter(batches))
    assert batches.epoch == 1


@pytest.mark.parametrize("shuffle", [True, "chunks"])
def test_leaving_a_loop_leaves_nothing_running(forty, shuffle, our_threads):
    gc.collect()
    batches = RecordIter(forty, 2, threads=3, shuffle=shuffle)
    for _ in batches:
        assert our_threads()
        break
    assert not our_threads()
    batches.next()
    batches.join()
    assert not our_threads()
    batches.next()
    del batches
    assert not our_threads()


def test_a_closed_iterator_says_so_and_spares_a_given_dataset(ten):
    dataset = Dataset(ten)
    with RecordIter(dataset) as batches:
        assert batches.dataset is dataset
    with pytest.raises(ValueError, match="closed"):
        list(batches)
    assert dataset[3][1] == 3


@needs_posix
def test_ctrl_c_ends_the_process(forty):
    script = f"""
import time, recordio
slow = lambda image: time.sleep(0.02) or image
while True:
    for batch in recordio.RecordIter({str(forty)!r}, 2, transform=slow):
        print(flush=True)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    interruptible = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([sys.executable, "-c", script], preexec_fn=interruptible, **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].strip().endswith(b"KeyboardInterrupt")


def test_a_threads_error_is_raised_at_its_own_batch(forty, our_threads):
    unlucky = Dataset(forty)[9][0]

    def check(image):
        if np.array_equal(image, unlucky):
            raise KeyError("mine")
        return image

    seen = []
    with pytest.raises(KeyError, match="mine"):
        seen.extend(
            batch.index[0] for batch in RecordIter(forty, 2, transform=check, on_error="skip", threads=1)
        )
    assert seen == [1000, 1002, 1004, 1006] and not our_threads()


def test_stop_iteration_in_a_users_function_does_not_end_the_epoch(ten):
    with pytest.raises(RuntimeError):
        RecordIter(ten, transform=lambda image: next(iter(()))).next()


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_goes_on_in_a_forked_child_and_a_pickled_copy(forty):
    batches = RecordIter(forty, 4, shuffle="chunks")
    batches.next()
    copy, context = pickle.loads(pickle.dumps(batches)), multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(
        target=lambda: results.put([contents(batches.next()) for _ in range(9)]), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert (
        results.get()
        == [contents(copy.next()) for _ in range(9)]
        == [contents(batches.next()) for _ in range(9)]
    )


def test_it_describes_itself(ten):
    batches = RecordIter(ten, 4, shuffle=True, layout="NHWC", label_dtype="int64")
    assert batches.provide_data == [("data", (4, 4, 6, 3))]
    assert batches.provide_label == [("softmax_label", (4,))] and batches.provide_label[0].dtype == np.int64
    assert contents(RecordIter(ten, **batches.options).next()) == contents(batches.next())


def test_stats_count_and_blame(ten):
    batches = RecordIter(ten, 4, transform=lambda image: time.sleep(0.002) or image)
    list(batches)
    stats = batches.stats
    assert (stats.batches, stats.samples) == (3, 10) and stats.decoding >= 0.02 and stats.reading > 0
    stats.waiting, stats.working, stats.reading = 5, 1, 0
    assert stats.limit == "<lambda>" and "<lambda> is a Python function" in str(stats)
    stats.decoding += 100
    assert stats.limit == "decoding"
    stats.working = 500
    assert "The limit is the model." in str(stats)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_workers": 2}, "use threads"),
        ({"drop_last": True}, "discard"),
        ({"shufle": True}, "use shuffle"),
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 2.5}, "whole number"),
        ({"num_parts": 2, "part_index": 2}, "counts from 0"),
        ({"shuffle": "yes"}, "one of"),
        ({"data_shape": (224, 224, 3)}, r"\(C, H, W\)"),
        ({"weights": [1, 2]}, "2 weights for the 10"),
        ({"transform": "flip"}, "or a function"),
    ],
)
def test_bad_options_are_explained(ten, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RecordIter(ten, **options)


def test_the_switch_interval_is_short_only_while_loading(ten):
    gc.collect()
    usual = sys.getswitchinterval()
    assert {sys.getswitchinterval() < usual for _ in islice(RecordIter(ten, 2), 3)} == {True}
    assert sys.getswitchinterval() == usual
    sys.setswitchinterval(0.002)
    try:
        assert {sys.getswitchinterval() for _ in RecordIter(ten, 2)} == {0.002}
    finally:
        sys.setswitchinterval(usual)
