"""Interrupts, signal handlers, forks, other threads and other loops: none may lose a sample or hang."""

import random
import signal
import subprocess
import sys
import threading
from itertools import islice

import pytest

from recordio import Chunks, RecordIter, mx
from tests.support import ROOT, needs_posix


def positions(batches):
    return [position for batch in batches for position in batch.unpadded().position.tolist()]


def run(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120, cwd=ROOT
    )
    return done.returncode, done.stdout.strip(), done.stderr.strip()


@pytest.fixture
def alarms():
    """Calls a function soon, as a signal's handler, if the loader's own code is running then."""

    def soon(function):
        def handler(number, frame):
            if frame.f_globals.get("__name__", "").startswith(("recordio", "threading")):
                function()

        signal.signal(signal.SIGPROF, handler)
        signal.setitimer(signal.ITIMER_PROF, delays.uniform(1e-6, 0.004))

    def quiet():
        signal.signal(signal.SIGPROF, signal.SIG_IGN)

    delays = random.Random(0)
    yield soon, quiet
    quiet()


def plain(path, shuffle):
    batches = RecordIter(path, 1, shuffle=shuffle)
    return lambda: iter(batches), lambda batch: batch.position.tolist()


def pytorchs(path, shuffle):
    batches = pytest.importorskip("recordio.torch").Loader(path, 1, shuffle=shuffle)
    return lambda: iter(batches), lambda batch: batch[1].tolist()


def mxnets(path, shuffle):
    batches = mx.io.ImageRecordIter(path_imgrec=path, batch_size=1, data_shape=(3, 4, 4), shuffle=shuffle)
    return lambda: batches.reset() or batches, lambda batch: [int(batch.index[0]) - 1000]


@needs_posix
@pytest.mark.parametrize(
    ("face", "shuffle"), [(plain, True), (plain, Chunks(3, 2)), (pytorchs, True), (mxnets, True)]
)
def test_a_loop_that_goes_on_after_an_interrupt_misses_nothing(forty, alarms, face, shuffle):
    (begin, numbers), (soon, quiet), interrupts = face(forty, shuffle), alarms, 0

    def interrupt():
        raise KeyboardInterrupt

    while interrupts < 40:
        loop, seen = begin(), []
        soon(interrupt)
        while True:
            try:
                for batch in loop:
                    seen.append(batch)
                break
            except KeyboardInterrupt:
                interrupts += 1
        quiet()
        assert sorted(n for batch in seen for n in numbers(batch)) == list(range(40))


@needs_posix
def test_a_signal_handler_may_save_and_close(forty, alarms):
    (soon, quiet), closings = alarms, 0
    while closings < 20:
        batches, seen, saved = RecordIter(forty, 1, shuffle="chunks"), [], []
        loop = iter(batches)
        soon(
            lambda it=batches, saved=saved, seen=seen: (
                saved.extend([it.state_dict(), len(seen)]),
                it.close(),
            )
        )
        try:
            for batch in loop:
                seen += batch.position.tolist()
        except ValueError as error:
            assert "closed" in str(error)
        quiet()
        if saved:
            closings += 1
            assert 40 * saved[0]["epoch"] + saved[0]["consumed"] == saved[1]


@pytest.mark.parametrize("shared", [lambda batches: batches, iter])
def test_threads_that_share_a_loader_share_its_samples(forty, shared):
    source, seen = shared(RecordIter(forty, 1, shuffle=True)), []
    threads = [
        threading.Thread(target=lambda: seen.extend(positions(iter(source.__next__, None)))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(40))


@pytest.mark.parametrize("shuffle", [True, Chunks(3, 2)])
def test_loops_over_one_loader_leave_each_other_alone(forty, shuffle):
    batches = RecordIter(forty, 2, shuffle=shuffle)
    epochs = [positions(batches.batches(epoch)) for epoch in range(3)]
    together = []
    for step in zip(batches, batches, batches.batches(2), strict=True):
        together.append(step)
        assert len(list(islice(batches.batches(7), 1))) == 1 and batches.provide_data
    assert [positions(own) for own in zip(*together, strict=True)] == epochs
    assert positions(batches) == epochs[2]


def test_training_may_outlive_the_main_thread(forty):
    script = f"""
import threading, recordio
def train():
    threading.main_thread().join()
    batches = recordio.RecordIter({str(forty)!r}, 8, shuffle="chunks")
    print(sum(len(batch) for _ in range(2) for batch in batches))
threading.Thread(target=train).start()
"""
    assert run(script) == (0, "80", "")


def test_a_function_that_never_returns_does_not_outlast_an_interrupt(forty):
    script = f"""
import _thread, signal, threading, recordio
signal.signal(signal.SIGINT, signal.default_int_handler)
def stall(image):
    _thread.interrupt_main()
    threading.Event().wait()
list(recordio.RecordIter({str(forty)!r}, 8, threads=1, transform=stall))
"""
    assert run(script)[2].endswith("KeyboardInterrupt")


@needs_posix
def test_a_fork_among_busy_threads_can_load(forty):
    script = f"""
import os, signal, warnings, recordio
warnings.simplefilter("ignore")
batches = recordio.RecordIter({str(forty)!r}, 1, shuffle=recordio.Chunks(2, 2), threads=4)
for epoch in range(40):
    batches.set_epoch(epoch)
    batches.next()
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(len(list(iter(batches.next, None))))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 39
"""
    assert run(script) == (0, "", "")
