"""Reading objects: near ranges merged, long ones cut up, all fetched in parallel."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from recordio.errors import RecordIOError
from recordio.storage import pool
from recordio.storage.base import File, Item, Result, is_web
from recordio.storage.cache import BLOCK, Cache
from recordio.storage.options import Options
from recordio.storage.stores import Object

_GAP = 1 << 16  # Fetching this much that is not wanted costs less than another request.
_PIECE = 1 << 22


class RemoteFile(File):
    """One version of an object. Every reply is checked to be of that version."""

    request_bytes = 1 << 20
    run_bytes = 1 << 24

    def __init__(self, url: str, options: Options) -> None:
        self.path, self._object = url, Object(url, options)
        self._cache = Cache.of(self._object.options)
        self.version = self._object.head()
        self.size = self.version.size

    @classmethod
    def optional(cls, url: str, options: Options) -> Self | None:
        try:
            return cls(url, options)
        except (FileNotFoundError, PermissionError):  # S3 says 403 to whoever may not list the bucket.
            return None

    def read(self, offset: int, size: int) -> bytes:
        data = _scratch(size)
        self.read_into(offset, data)
        return bytes(data)

    def read_into(self, offset: int, out: memoryview) -> None:
        self.check_open()
        if offset + len(out) > self.version.size:
            raise RecordIOError(f"{self.path} ends before byte {offset + len(out):,}")
        fetch = self._fetch_cached if self._cache else self._fetch
        if len(out) > _PIECE:
            list(self.map(lambda at: fetch(offset + at, out[at : at + _PIECE]), range(0, len(out), _PIECE)))
        elif len(out):
            fetch(offset, out)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return pool.overlap(function, items)

    def forget(self, offset: int, size: int) -> bool:
        if self._cache:
            for number in _blocks(offset, min(size, self.version.size - offset)):
                self._cache.drop(self._cache_name, number)
        return True  # With or without a cache, the fault may have been one reply's.

    def neighbour(self, name: str) -> File | None:
        path, mark, query = self.path.partition("?") if is_web(self.path) else (self.path, "", "")
        return self.optional(f"{posixpath.dirname(path)}/{name}{mark}{query}", self._object.options)

    @property
    def _cache_name(self) -> str:
        return f"{self.path} {self.version}"

    def _fetch_cached(self, offset: int, out: memoryview) -> None:
        assert self._cache
        cache, name = self._cache, self._cache_name
        blocks = {number: cache.get(name, number) for number in _blocks(offset, len(out))}
        if missing := [number for number, block in blocks.items() if block is None]:
            fetched = _scratch(min((missing[-1] + 1) * BLOCK, self.version.size) - missing[0] * BLOCK)
            self._fetch(missing[0] * BLOCK, fetched)
            for number in missing:
                blocks[number] = fresh = fetched[(number - missing[0]) * BLOCK :][:BLOCK]
                cache.put(name, number, fresh)
        for number, block in blocks.items():
            assert block is not None
            _copy_overlap(block, number * BLOCK, out, offset)

    def _fetch(self, offset: int, out: memoryview) -> None:
        try:
            self._object.read_into(self.version, offset, out)
        except FileNotFoundError:
            raise RecordIOError(f"{self.path} vanished while it was open") from None


def _blocks(offset: int, size: int) -> range:
    return range(offset // BLOCK, (offset + size - 1) // BLOCK + 1)


def _scratch(size: int) -> memoryview:
    return np.empty(size, np.uint8).data


def _copy_overlap(source: memoryview, source_offset: int, out: memoryview, offset: int) -> None:
    """Copy what two ranges of a file, which begin at those offsets, have in common."""
    low, high = max(source_offset, offset), min(source_offset + len(source), offset + len(out))
    out[low - offset : high - offset] = source[low - source_offset : high - source_offset]


def read_ranges(
    files: Sequence[File], which: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[bounds[i]:bounds[i + 1]]` from `offsets[i]` of file `which[i]`, sorted by file and offset."""
    ends = offsets + np.diff(bounds)
    other_file = which[1:] != which[:-1]
    apart = np.flatnonzero(other_file | (offsets[1:] - ends[:-1] > _GAP)) + 1
    # Neighbours are copied as one run.
    firsts = np.append(0, np.flatnonzero(other_file | (offsets[1:] != ends[:-1])) + 1)
    runs = list(
        zip(
            offsets[firsts].tolist(),
            bounds[firsts].tolist(),
            np.diff(bounds[np.append(firsts, -1)]).tolist(),
            strict=True,
        )
    )
    cuts = [0, *firsts.searchsorted(apart).tolist(), len(runs)]
    requests: list[tuple[File, int, int, list[tuple[int, int, int]]]] = []
    for first, last in pairwise(cuts):
        file, near = files[which[firsts[first]]], runs[first:last]
        start, end = near[0][0], max(offset + size for offset, _, size in near)
        pieces: list[list[tuple[int, int, int]]] = [[] for _ in range(start, end, _PIECE)]
        for run in near:
            for number in range((run[0] - start) // _PIECE, (run[0] + run[2] - 1 - start) // _PIECE + 1):
                pieces[number].append(run)
        requests += [
            (file, at, min(at + _PIECE, end), piece)
            for at, piece in zip(range(start, end, _PIECE), pieces, strict=True)
        ]
    view = out.data

    def fetch(request: tuple[File, int, int, list[tuple[int, int, int]]]) -> None:
        file, start, end, wanted = request
        offset, place, size = wanted[0]
        if len(wanted) == 1 and offset <= start and end <= offset + size:
            file.read_into(start, view[place + start - offset : place + end - offset])
            return
        file.read_into(start, data := _scratch(end - start))
        for offset, place, size in wanted:
            _copy_overlap(data, start, view[place : place + size], offset)

    list(pool.overlap(fetch, [request for request in requests if request[3]]))
