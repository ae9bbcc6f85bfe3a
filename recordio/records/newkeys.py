"""The keys that a writer has given out: all integers or all strings, and none twice."""

import operator
from array import array
from typing import Any

import numpy as np

from recordio.records.keys import Key, Keys, RangeKeys, is_run


class NewKeys:
    """Rising integers cost nothing to check. Only a key out of order calls for a set of them."""

    def __init__(self, existing: Keys | None = None) -> None:
        self._existing = existing or RangeKeys(0, 0)
        self.type: Any = self._existing.type if existing else None
        self.next = 0  # The largest so far, plus one.
        if existing and self.type is int:
            is_range = isinstance(existing, RangeKeys)
            self.next = (existing[-1] if is_range else int(np.asarray(existing).max())) + 1
        # The keys given out are those from `_run_start` up to `next`, and the earlier ones:
        # in `_listed` while nothing had to be looked up, and in `_set` from then on.
        self._run_start = self.next
        self._listed = array("q")
        self._set: set[Key] | None = None
        self._unchecked = False

    def take(self, key: Any) -> Key:
        if key is None:
            if self.type is str:
                raise ValueError("this file has string keys, so each record needs one: pass key=")
            key = self.next
        key = _valid(key)
        first = self.type is None
        self._expect(type(key))
        if isinstance(key, int) and (first or key >= self.next):
            if key != self.next:
                self._end_run(key)
            self.next = key + 1
            return key
        taken = self._as_set()
        if key in taken or key in self._existing or (isinstance(key, int) and key >= self._run_start):
            raise _repeated(key)
        taken.add(key)
        return key

    def take_many(self, keys: np.ndarray) -> None:
        """Note int64 keys. A repeat among them is found by `check`."""
        if self.type is None:
            self._run_start = self.next = int(keys[0])
        self._expect(int)
        if is_run(keys, self.next):
            self.next += len(keys)
        elif self._set is not None:
            for key in keys.tolist():
                self.take(key)
        else:
            self._end_run(max(self.next, int(keys.max()) + 1))
            self._listed.frombytes(keys.tobytes())
            self._unchecked = True

    def check(self) -> None:
        if not self._unchecked:
            return
        keys = np.frombuffer(self._listed, np.int64)
        keys.sort()
        repeats = keys[1:][keys[1:] == keys[:-1]]
        if not len(repeats) and self._existing:
            repeats = keys[np.isin(keys, np.asarray(self._existing))]
        if len(repeats):
            raise _repeated(int(repeats[0]))
        self._unchecked = False

    def _expect(self, kind: type) -> None:
        if self.type not in (None, kind):
            raise ValueError(
                f"this file's keys are of type {self.type.__name__}, and cannot mix with {kind.__name__}"
            )
        self.type = kind

    def _end_run(self, start: int) -> None:
        run = range(self._run_start, self.next)
        if self._set is None and -(2**63) <= run.start <= run.stop < 2**63:
            self._listed.extend(run)
        else:
            self._as_set().update(run)
        self._run_start = self.next = start

    def _as_set(self) -> set[Key]:
        if self._set is None:
            self.check()
            self._set, self._listed = set(self._listed), array("q")
        return self._set


def _valid(key: Any) -> Key:
    if not isinstance(key, str):
        try:
            return int(operator.index(key))
        except TypeError:
            raise TypeError(f"a key is an integer or a string, not {key!r}") from None
    if not key or key != key.strip().lstrip("\ufeff") or "\t" in key or "\n" in key or "\r" in key:
        raise ValueError(f"the key {key!r} is empty, or has a tab, a line break or a space at an end")
    key.encode(errors="surrogateescape")
    return str(key)


def _repeated(key: Key) -> ValueError:
    return ValueError(f"the key {key!r} is already in this file")
