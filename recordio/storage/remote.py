"""Reading objects: near ranges merged, long ones cut up, all fetched in parallel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from recordio.errors import RecordIOError
from recordio.storage import stores
from recordio.storage.cache import BLOCK, Cache
from recordio.storage.files import File, Item, Options, Result
from recordio.storage.options import StorageOptions
from recordio.workers import ordered_map

REQUESTS = 32  # In flight for one call.
_GAP = 1 << 16  # Fetching this much that is not wanted costs less than another request.
_PIECE = 1 << 22


class RemoteFile(File):
    """One version of an object. Every reply is checked to be of that version."""

    remote = True
    request_bytes = 1 << 20
    run_bytes = 1 << 24

    def __init__(self, url: str, options: Options) -> None:
        self.path, self.options = url, StorageOptions.of(options)
        self._cache = Cache.of(dict(self.options))
        self.version = stores.head(url, self.options)
        self.size = self.version.size

    def read(self, offset: int, size: int) -> bytes:
        pieces = [
            (start, min(start + _PIECE, offset + size)) for start in range(offset, offset + size, _PIECE)
        ]
        return b"".join(_in_parallel(lambda piece: self.fetch(*piece), pieces))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return _in_parallel(function, list(items))

    def forget(self, offset: int, size: int) -> bool:
        for number in range(offset // BLOCK, (offset + size - 1) // BLOCK + 1) if self._cache else ():
            assert self._cache
            self._cache.drop(f"{self.path} {self.version}", number)
        return True  # With or without a cache, the fault may have been one reply's.

    def fetch(self, start: int, end: int) -> memoryview:
        """A range of modest length, through the cache if there is one."""
        self.check_open()
        cache = self._cache
        if cache is None:
            return self._request(start, end)
        name, numbers = f"{self.path} {self.version}", range(start // BLOCK, (end - 1) // BLOCK + 1)
        blocks = {number: cache.get(name, number) for number in numbers}
        if missing := [number for number in numbers if blocks[number] is None]:
            fetched = self._request(missing[0] * BLOCK, min((missing[-1] + 1) * BLOCK, self.size))
            for number in missing:
                blocks[number] = block = fetched[(number - missing[0]) * BLOCK :][:BLOCK]
                cache.put(name, number, block)
        return memoryview(b"".join(filter(None, blocks.values())))[start % BLOCK :][: end - start]

    def _request(self, start: int, end: int) -> memoryview:
        try:
            return memoryview(stores.get(self.path, self.options, self.version, start, end))
        except FileNotFoundError:
            raise RecordIOError(f"{self.path} vanished while it was open") from None


def _in_parallel(function: Any, items: Sequence[Any]) -> Iterator[Any]:
    return ordered_map(function, items, REQUESTS) if len(items) > 1 else map(function, items)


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
        data = (
            file.fetch(start, end)
            if isinstance(file, RemoteFile)
            else memoryview(file.read(start, end - start))
        )
        for offset, place, size in wanted:
            low, high = max(offset, start), min(offset + size, end)
            view[place + low - offset : place + high - offset] = data[low - start : high - start]

    list(_in_parallel(fetch, requests))
