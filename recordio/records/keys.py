"""A dataset's keys as flat arrays: no Python object for each, and nothing that a fork would copy."""

import operator
import weakref
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from recordio import workers
from recordio.lazy import cached_property

Key = int | str
_STEP = 1 << 16
_SORTED_AT_ONCE = 1 << 21


class Keys(Sequence[Any]):
    """Keys in the index's order. They compare equal to a list of the same keys."""

    type: Callable[[Any], Any] = int

    @abstractmethod
    def position(self, key: Any) -> int:
        """Where `key` last stands, as in MXNet, or -1."""

    @abstractmethod
    def between(self, start: int, stop: int) -> list[Any]: ...

    def take(self, positions: np.ndarray) -> np.ndarray | list[Key]:
        """The keys at `positions`, as an int64 array where they are held so."""
        if is_run(positions, first := int(positions[0]) if len(positions) else 0):
            return self.between(first, first + len(positions))
        return [self[at] for at in positions.tolist()]

    def __getitem__(self, at: Any) -> Any:
        chosen = range(len(self))[at]
        if isinstance(chosen, int):
            return self.between(chosen, chosen + 1)[0]
        if chosen.step == 1:
            return self.between(chosen.start, max(chosen.start, chosen.stop))
        return [self[position] for position in chosen]

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _STEP):
            yield from self.between(start, min(start + _STEP, len(self)))

    def __contains__(self, key: object) -> bool:
        return self.position(key) >= 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Keys | list | tuple | range):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self), dtype or object)

    def __repr__(self) -> str:
        return f"Keys({repr(self[:6])[:-1]}{', ...' * (len(self) > 6)}])"

    def as_type(self, key_type: Callable[[Any], Any] | None) -> "Keys":
        """The keys as `key_type` makes them from their text."""
        if key_type is None or key_type is self.type:
            return self
        steps = range(0, len(self), _STEP)
        return TextKeys(
            b"".join(key_text(map(key_type, map(str, self[at : at + _STEP]))) for at in steps), key_type
        )


class RangeKeys(Keys):
    """Consecutive integers, the usual case, which need no memory."""

    def __init__(self, first: int, count: int) -> None:
        self.first, self._count = first, count

    def __len__(self) -> int:
        return self._count

    def position(self, key: Any) -> int:
        if type(key) is not int and (key := _integer(key)) is None:
            return -1
        key -= self.first
        return key if 0 <= key < self._count else -1

    def between(self, start: int, stop: int) -> list[int]:
        return list(range(self.first + start, self.first + stop))

    def take(self, positions: np.ndarray) -> np.ndarray:
        return self.first + positions

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.arange(self.first, self.first + self._count, dtype=dtype or np.int64)


class IntKeys(Keys):
    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._lookups = 0
        self._find: Callable[[int], int] | None = None
        _unprepared[id(self)] = self

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return IntKeys, (self.values,)

    def position(self, key: Any) -> int:
        if type(key) is not int and (key := _integer(key)) is None:
            return -1
        if self._find is None:
            # A few lookups, as for recognising a layout, are not worth a table.
            self._lookups += 1
            if self._lookups <= 8:
                found = np.flatnonzero(self.values == key)
                return int(found[-1]) if len(found) else -1
            self._find = self._finder()
        return self._find(key)

    def between(self, start: int, stop: int) -> list[int]:
        return self.values[start:stop].tolist()

    def take(self, positions: np.ndarray) -> np.ndarray:
        return self.values[positions]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def _finder(self) -> Callable[[int], int]:
        values = self.values
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        if high - low < min(2 * len(values) + 1024, 2**31):
            table = np.full(high - low + 1, -1, np.int32)
            for at in range(0, len(values), _STEP):
                part = values[at : at + _STEP]
                np.maximum.at(table, part - low, np.arange(at, at + len(part), dtype=np.int32))
            direct = table.data
            return lambda key: direct[key - low] if low <= key <= high else -1
        positions, done = np.empty(len(values), np.min_scalar_type(len(values))), 0
        for rows in sorted_rows(values):
            ordered = values[rows]
            if (ordered[1:] == ordered[:-1]).any():  # Of a repeated key, the later must come last.
                rows = rows[np.lexsort((rows, ordered))]
            positions[done : done + len(rows)] = rows
            done += len(rows)
        order, listed = positions.data, values.data

        def search(key: int) -> int:
            at = bisect_right(order, key, key=listed.__getitem__)
            return order[at - 1] if at and listed[order[at - 1]] == key else -1

        return search


class TextKeys(Keys):
    """Strings, or integers beyond 64 bits, as UTF-8 with a line feed after each."""

    def __init__(self, text: bytes, key_type: Callable[[Any], Any] = str) -> None:
        self.text, self.type = text, key_type
        self._bounds = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == 10) + 1)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return TextKeys, (self.text, self.type)

    def position(self, key: Any) -> int:
        key = _integer(key) if self.type is int else key
        if key is None or isinstance(key, str) != (self.type is str):
            return -1
        line = key_text([key])
        hashed, (hashes, order, bounds) = crc32(line[:-1]), self._sorted_hashes
        at = bisect_right(hashes, hashed) - 1
        while at >= 0 and hashes[at] == hashed:
            if self.text[bounds[order[at]] : bounds[order[at] + 1]] == line:
                return order[at]
            at -= 1
        return -1

    def between(self, start: int, stop: int) -> list[Any]:
        lines = self._lines(start, stop).decode(errors="surrogateescape").split("\n")[:-1]
        return lines if self.type is str else list(map(self.type, lines))

    def _lines(self, start: int, stop: int) -> bytes:
        return self.text[self._bounds[start] : self._bounds[stop]]

    @cached_property
    def _sorted_hashes(self) -> tuple[memoryview, memoryview, memoryview]:
        hashes = np.empty(len(self), np.uint32)
        for start in range(0, len(self), _STEP):
            stop = min(start + _STEP, len(self))
            hashes[start:stop] = list(map(crc32, self._lines(start, stop).split(b"\n")[:-1]))
        order = np.argsort(hashes, kind="stable")
        return hashes[order].data, order.data, self._bounds.data


_unprepared: "weakref.WeakValueDictionary[int, IntKeys]" = weakref.WeakValueDictionary()


def _prepare_for_fork() -> None:
    """Build the tables of keys that have been looked up, so that forked workers share them."""
    for keys in list(_unprepared.values()):
        if keys._lookups and keys._find is None:
            keys._find = keys._finder()


workers.at_fork(before=_prepare_for_fork)


def int_keys(values: np.ndarray) -> Keys:
    first = int(values[0]) if len(values) else 0
    return RangeKeys(first, len(values)) if is_run(values, first) else IntKeys(values)


def is_run(values: np.ndarray, first: int) -> bool:
    """Whether `values` count up by one from `first`."""
    if not len(values):
        return True
    ends_fit = int(values[0]) == first and int(values[-1]) == first + len(values) - 1
    return ends_fit and bool((values[1:] > values[:-1]).all())


def sorted_rows(values: np.ndarray) -> Iterator[np.ndarray]:
    """An argsort in pieces, so that it takes little memory. Equal values are in one piece, in any order."""
    if len(values) <= _SORTED_AT_ONCE:
        yield values.argsort()
        return
    sample = np.sort(values[:: len(values) // 4096])
    lows = np.unique(np.append(sample[::128], values.min())).tolist()
    parts = [(at, values[at : at + _STEP]) for at in range(0, len(values), _STEP)]
    for low, end in pairwise([*lows, int(values.max()) + 1]):
        rows = np.concatenate([at + np.flatnonzero((part >= low) & (part < end)) for at, part in parts])
        yield rows[values[rows].argsort()]


def key_text(keys: Any) -> bytes:
    return "".join([f"{key}\n" for key in keys]).encode(errors="surrogateescape")


def _integer(key: Any) -> int | None:
    """The integer that `key` equals: MXNet's users look up floats taken from labels."""
    try:
        return int(key) if int(key) == key else None
    except (TypeError, ValueError, OverflowError):
        return None
