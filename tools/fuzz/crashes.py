"""Kills writers and fails their system calls, then checks that each dataset is as before or as after.

python -m tools.fuzz.crashes [--kills 500] [--seed 0]
"""

import argparse
import contextlib
import errno
import itertools
import multiprocessing
import os
import random
import stat
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from recordio.records.framing import MAGIC_BYTES
from recordio.records.reader import Reader
from recordio.records.reindex import copy_index, replace_index
from recordio.records.shards import Shards
from recordio.records.writer import RecordWriter

OPERATIONS = ("create", "overwrite", "append", "append to a lone .rec", "merge", "index")
FAULTS = ("fails once", "keeps failing", "dies")
_CALLS = ("write", "fsync", "replace", "rename", "unlink")
_DIED = 99

State = list[tuple[int, bytes]] | None


class Trial:
    """A dataset in a folder of its own, and one operation on it."""

    def __init__(self, folder: str, operation: str, rng: random.Random) -> None:
        self.path, self.operation = Path(folder, "set", "a.rec"), operation
        old = [rng.randbytes(rng.randrange(90)) for _ in range(20)]
        sizes = [rng.randrange(9000) for _ in range(150)] + [200_000, 0]
        self.new = [MAGIC_BYTES * (size % 9 == 0) + rng.randbytes(size) for size in sizes]
        self.source = Path(folder, "source.rec")
        self.path.parent.mkdir()
        if operation == "merge":
            _write(self.source, self.new)
        elif operation != "create":
            _write(self.path, old)
        if operation in ("append to a lone .rec", "index"):
            self.path.with_suffix(".manifest").unlink()
            self.path.with_suffix(".idx").unlink()
        self.before = self.state()
        after = old + self.new if "append" in operation else old if operation == "index" else self.new
        self.after = list(enumerate(after))

    def run(self) -> None:
        if self.operation == "index":
            with replace_index(self.path) as index:
                copy_index(Reader(self.path), index)
        elif self.operation == "merge":
            with RecordWriter(self.path) as out:
                for run in np.array_split(np.arange(len(self.new)), 3):
                    out.write_block(Shards.open(self.source).read_block(run))
        else:
            _write(
                self.path,
                self.new,
                append="append" in self.operation,
                overwrite=self.operation == "overwrite",
            )

    def state(self, **options: Any) -> State:
        try:
            reader = Reader(self.path, **options)
        except FileNotFoundError:
            return None
        return list(zip(reader.keys, reader, strict=True))

    def check(self) -> str:
        """Which state the dataset is in. It must also take the next write, and be tidy after it."""
        left = sorted(os.listdir(self.path.parent))
        found = self.state()
        assert found in (self.before, self.after), f"{self.operation} left a third state: {left}"
        assert self.state(manifest=False) == found, f"{self.operation} left a wrong .idx: {left}"
        assert sorted(os.listdir(self.path.parent)) == left, "reading changed the folder"
        _write(self.path, [b"next"], append=True)
        assert self.state() == [*(found or []), (len(found or []), b"next")], f"no recovery from {left}"
        assert sorted(os.listdir(self.path.parent)) == ["a.idx", "a.manifest", "a.rec"]
        return "after" if found == self.after else "before"


def _write(path: Path, payloads: list[bytes], **options: bool) -> None:
    with RecordWriter(path, **options) as out:
        for payload in payloads:
            out.write(payload)


def _start(function: Callable[..., object], *arguments: Any) -> multiprocessing.Process:
    (child := multiprocessing.Process(target=function, args=arguments)).start()
    return child


@contextlib.contextmanager
def _faulty(fault: str, at: int) -> Iterator["itertools.count[int]"]:
    """From call number `at`, break the system calls that change files. A broken write gets halfway."""
    calls = itertools.count()

    def broken(name: str) -> Callable[..., Any]:
        real = getattr(os, name)

        def call(*arguments: Any) -> Any:
            number = next(calls)
            if number < at or (number > at and fault == "fails once"):
                return real(*arguments)
            if name == "write" and stat.S_ISREG(os.fstat(arguments[0]).st_mode):
                real(arguments[0], arguments[1][: len(arguments[1]) // 2])
            if fault == "dies":
                os._exit(_DIED)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return call

    with mock.patch.multiple(os, **{name: broken(name) for name in _CALLS}):
        yield calls


def _run_broken(trial: Trial, fault: str, at: int) -> int:
    """Returns the number of calls that were made."""
    # With a reader, since Windows has another way of replacing a file that is open.
    with Reader(trial.path) if trial.before else contextlib.nullcontext(), _faulty(fault, at) as calls:
        try:
            trial.run()
        except OSError as error:
            assert error.errno == errno.ENOSPC
        else:
            assert trial.state() == trial.after, f"{trial.operation} hid the failure of call {at}"
        return next(calls)


def break_every_call(operation: str, fault: str, seed: int = 0) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        count = _run_broken(Trial(folder, operation, random.Random(seed)), fault, 10**9)
    outcomes: Counter[str] = Counter()
    for at in range(count):
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(folder, operation, random.Random(seed))
            if fault == "dies":
                (child := _start(_run_broken, trial, fault, at)).join()
                assert child.exitcode == _DIED
            else:
                _run_broken(trial, fault, at)
            outcomes[trial.check()] += 1
    return outcomes


def _announce_and_run(trial: Trial, ready: Any) -> None:
    ready.set()
    trial.run()


def kill_at_random(kills: int, seed: int = 0) -> Counter[str]:
    """Kill that many writers at work. A run that ends before its signal is checked, but not counted."""
    rng, outcomes = random.Random(seed), Counter[str]()
    spans = dict.fromkeys(OPERATIONS, 0.02)
    while outcomes.total() < kills:
        operation = rng.choice(OPERATIONS)
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(folder, operation, rng)
            child = _start(_announce_and_run, trial, ready := multiprocessing.Event())
            assert ready.wait(60)
            time.sleep(rng.uniform(0, spans[operation]))
            child.kill()
            child.join()
            status = child.exitcode
            assert status is not None and status <= 0
            outcome = trial.check()
        # The moments follow the operation's own length, on any machine.
        spans[operation] *= 1.05 if status else 0.8
        outcomes[outcome] += bool(status)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for operation, fault in itertools.product(OPERATIONS, FAULTS):
        print(f"{operation}, each call {fault}: {dict(break_every_call(operation, fault, arguments.seed))}")
    print(f"killed at random: {dict(kill_at_random(arguments.kills, arguments.seed))}")


if __name__ == "__main__":
    main()
