"""The served folder: what a name means in it, and that nothing outside it is opened or named."""

import glob
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from cachetools import Cache, LRUCache

from recordio import limits
from recordio.loading.dataset import READING, Dataset
from recordio.loading.requests import SENT_OPENING
from recordio.records.journal import STAGED
from recordio.records.listing import Listing, list_files
from recordio.records.names import Names
from recordio.records.shards import Block
from recordio.service.refusals import Refusal, limit
from recordio.sources.base import Subset
from recordio.sources.opening import open_source
from recordio.storage.files import is_url

# Checking a thousand files for changes is slow, so it may take at most this share of the time.
_STAT_TIME_SHARE = 0.02
_LOCKS = 64

Stamps = dict[str, tuple[Any, ...]]


class _Bounded(Subset):
    """Limits each read by its true size, as weights can pick the largest records every time."""

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        stored = int(self.stored_sizes(positions).sum())
        limit("the size of the records to read", stored, limits.MAX_SERVED_BATCH_BYTES, "lower batch_size")
        return super().read(positions, compiled)


def _open(files: list[str], options: dict[str, Any]) -> Dataset:
    reading = {name: options.pop(name) for name in READING if name in options}
    samples = open_source(files, **options)
    return Dataset(_Bounded(samples.whole, samples.chosen), **reading)


class Opened:
    """A dataset, and the state that its files were in. Its files close when the last request lets go."""

    def __init__(self, dataset: Dataset, stamps: Stamps) -> None:
        self.dataset, self.stamps = dataset, stamps
        self.trusted_until = 0.0


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = os.path.realpath(path)
        if not os.path.isdir(self._root):
            raise NotADirectoryError(f"{os.fspath(path)} is not a folder")
        self._prefix = os.path.join(self._root, "")
        self._opened: LRUCache[str, Opened] = LRUCache(limits.MAX_SERVED_DATASETS)
        self._lock, self._opening = threading.Lock(), [threading.Lock() for _ in range(_LOCKS)]

    def open(self, names: Sequence[str], options: dict[str, Any], fresh: bool = True) -> Opened:
        """Unless `fresh`, a change of the last moments may be overlooked."""
        opening = {name: options[name] for name in SENT_OPENING if name in options}
        key = repr((names, opening))
        with self._opening[hash(key) % _LOCKS]:
            with self._lock:
                known = self._opened.get(key)
            if known and not fresh and time.monotonic() < known.trusted_until:
                return known
            began = time.thread_time()
            files = self._files(names)
            stamps = {path: _stamp(path) for path in files}
            cost = time.thread_time() - began
            if known is None or known.stamps != stamps:
                known = Opened(_open(files, opening), stamps)
            known.trusted_until = time.monotonic() + (cost / _STAT_TIME_SHARE if len(files) > 1 else 0)
            with self._lock:
                self._opened[key] = known
            return known

    def still_open(self) -> list[Opened]:
        with self._lock:
            return list(contents(self._opened).values())

    def listing(self) -> Iterator[str]:
        """The name of each `.rec` file. Hidden files, and links to folders, are passed over."""
        for folder, subfolders, files in os.walk(self._root):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in sorted(files):
                path = os.path.join(folder, name)
                if name.lower().endswith(".rec") and not name.startswith(".") and self._holds(path):
                    yield self.hide(path)

    def hide(self, text: str) -> str:
        """The text, with its paths as a client would name them."""
        return text if self._root == os.sep else text.replace(self._prefix, "").replace(self._root, ".")

    def _files(self, names: Sequence[str]) -> list[str]:
        limit("the number of names", len(names), limits.MAX_SERVED_FILES)
        files: list[str] = []
        for name in names:
            files += self._find(name)
            limit("the number of files", len(files), limits.MAX_SERVED_FILES)
        return files

    def _find(self, name: str) -> list[str]:
        if is_url(name) or os.path.isabs(name) or os.pardir in name.split("/") or name.count("**") > 1:
            rule = "a name is a path under the served folder, with no URL, no '..' and one '**' at most"
            raise Refusal(403, f"{name!r} is refused: {rule}", PermissionError)
        path = os.path.normpath(self._prefix + name)
        if not os.path.lexists(path):
            path = os.path.normpath(glob.escape(self._prefix) + name)
        try:
            found = list_files(path) if self._holds(self._prefix + name) else Listing([], [])
        except FileNotFoundError:
            found = Listing([], [])
        inside = [
            *map(self._holds_dataset, found.files),
            *(self._holds(gap.path or "") for gap in found.gaps),
        ]
        # A missing file and a link that leads outside get one message, or it would reveal what exists there.
        if not inside or not all(inside):
            message = f"there is no {name!r} under the served folder, or it has a link that leads outside"
            raise Refusal(404, message, FileNotFoundError)
        return found.complete()

    def _holds_dataset(self, path: str) -> bool:
        """A linked `.rec` may be read with the index or manifest beside any link on its way."""
        for names in Names.along_links(path):
            own, folder = names[:4], os.path.dirname(names.rec)
            nearby = [*own, *(name + STAGED for name in own), os.path.join(folder, "property")]
            if not all(map(self._holds, [folder, *filter(os.path.islink, nearby)])):
                return False
        return True

    def _holds(self, path: str) -> bool:
        return os.path.join(os.path.realpath(path), "").startswith(self._prefix)


def contents(cache: LRUCache[Any, Any]) -> dict[Any, Any]:
    """The entries of a cache. Its own `items()` would mark each as recently used."""
    return {key: Cache.__getitem__(cache, key) for key in cache}


def _stamp(path: str) -> tuple[Any, ...]:
    found = [os.stat(name) for name in Names.for_reading(path)[:4] if os.path.exists(name)]
    return tuple((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in found)
