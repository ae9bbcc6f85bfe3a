"""Mixes the files of a dataset from any moments of several writes, as copies made meanwhile would.

python -m tools.fuzz.copies [--mixes 5000] [--seed 0]
"""

import argparse
import contextlib
import itertools
import os
import random
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from recordio.errors import RecordIOError
from recordio.records.reader import Reader
from recordio.records.reindex import copy_index, replace_index
from recordio.records.transaction import Transaction
from recordio.records.writer import RecordWriter

# "edit" overwrites with a file of the same size and the same ends.
OPERATIONS = ("append", "overwrite", "edit", "index")
_PLAIN = ("a.rec", "a.idx", "a.manifest")

Files = dict[str, bytes]


class History:
    """The folder before each system call of some writes, and each state that was committed."""

    def __init__(self, operations: Sequence[str], rng: random.Random) -> None:
        self.moments: list[Files] = []
        self.states: list[Any] = []
        self.settled: list[Files] = []
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "a.rec")
            for number, operation in enumerate(["overwrite", *operations]):
                calls = {
                    name: self._watching(name, folder) for name in ("write", "fsync", "replace", "unlink")
                }
                with mock.patch.multiple(os, **calls):
                    _change(path, operation, number, rng)
                self.states.append(_state(path))
                self.settled.append(_files(folder))

    def _watching(self, name: str, folder: str) -> Callable[..., Any]:
        real = getattr(os, name)

        def call(*arguments: Any) -> Any:
            if (files := _files(folder)) not in self.moments[-1:]:
                self.moments.append(files)
            return real(*arguments)

        return call


def _change(path: Path, operation: str, number: int, rng: random.Random) -> None:
    if operation == "index":
        with replace_index(path, {"write": number}) as index:
            copy_index(Reader(path), index)
        return
    payloads = [rng.randbytes(rng.randrange(900, 1100)) for _ in range(20)]
    if operation == "edit":
        payloads = list(Reader(path))
        payloads[8] = rng.randbytes(len(payloads[8]))
    with RecordWriter(path, append=operation == "append", overwrite=operation != "append") as out:
        out.meta["write"] = number
        for payload in payloads:
            out.write(payload)


def _files(folder: str) -> Files:
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def _state(path: Path) -> Any:
    with Reader(path) as reader:
        return reader.meta, list(reader)


def _read_and_recover(files: Files) -> tuple[Any, Files]:
    """What a reader finds, or None if it refuses; and the files once a writer has tidied up."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        warnings.catch_warnings(action="ignore"),
    ):
        path, found = Path(folder, "a.rec"), None
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        with contextlib.suppress(RecordIOError):
            found = _state(path)
        with contextlib.suppress(RecordIOError):
            Transaction(str(path)).close()
        assert found is None or _state(path) == found, f"recovery changed what is read from {sorted(files)}"
        return found, _files(folder)


def copy_twice(operations: Sequence[str], seed: int = 0) -> int:
    """One copy at each moment, and another on top after the last write, which must be what is there."""
    history = History(operations, random.Random(seed))
    for number, moment in enumerate(history.moments):
        found, recovered = _read_and_recover(moment | history.settled[-1])
        assert found == history.states[-1], f"{operations}: the copy at {number} hides the last write"
        assert recovered == history.settled[-1], f"{operations}: the copy at {number} was recovered wrongly"
    return len(history.moments)


def mix_at_random(mixes: int, seed: int = 0) -> Counter[str]:
    """Each file from a moment of its own, perhaps half copied. No whole dataset may give way to an older."""
    rng, outcomes = random.Random(seed), Counter[str]()
    for number in range(mixes):
        if number % 50 == 0:
            history = History(rng.choices(OPERATIONS, k=3), rng)
        files, near = {}, rng.randrange(len(history.moments))
        for name in sorted(set(itertools.chain(*history.moments))):
            moment = history.moments[near] if rng.random() < 0.6 else rng.choice(history.moments)
            if name in moment:
                cut = name.endswith(".new") and rng.random() < 0.1
                files[name] = moment[name][: len(moment[name]) // 2] if cut else moment[name]
        if rng.random() < 0.5 or not set(_PLAIN) <= set(files):
            files |= rng.choice(history.settled)
        found, recovered = _read_and_recover(files)
        assert found is None or found in history.states, f"mix {number} gave a state that never was"
        for at, whole in enumerate(history.settled):
            if all(files[name] == whole[name] for name in _PLAIN):
                assert found in history.states[at:], f"mix {number} hides a whole dataset"
            elif all(files[name] == whole[name] for name in ("a.rec", "a.manifest")):
                kept = [later["a.rec"] for later in history.settled[at:]]
                assert recovered["a.rec"] in kept, f"mix {number} lost records that the manifest lists"
        outcomes["refused" if found is None else "read"] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mixes", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    pairs = itertools.product(OPERATIONS, repeat=2)
    print("copied twice:", sum(copy_twice(pair, arguments.seed) for pair in pairs))
    print("mixed at random:", dict(mix_at_random(arguments.mixes, arguments.seed)))


if __name__ == "__main__":
    main()
