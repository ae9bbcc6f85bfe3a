"""The served folder: what a name means in it, and that nothing outside it is opened or named."""

import glob
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from cachetools import Cache, LRUCache

from recordio import limits
from recordio.errors import CorruptRecordError
from recordio.loading.dataset import READING, Dataset
from recordio.loading.requests import PATHS, SENT_OPENING
from recordio.records.listing import Listing, match_files
from recordio.records.shards import Block
from recordio.service import quotas
from recordio.service.refusals import Refusal, limit
from recordio.sources.base import Subset
from recordio.sources.discovery import discover
from recordio.sources.opening import is_folder_of_files, open_as, recognise
from recordio.sources.options import Opening
from recordio.sources.trees import is_hidden
from recordio.storage import system
from recordio.storage.boundary import ABSENT, Boundary
from recordio.storage.braces import expand_braces
from recordio.storage.paths import is_rooted, slashed

# Checking a thousand files for changes is slow, so it may take at most this share of the time.
_STAT_TIME_SHARE = 0.02
_LOCKS = 64


class _Bounded(Subset):
    """Limits each read by its true size, as weights can pick the largest records every time."""

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        quotas.check_read(self, positions)
        return super().read(positions, compiled)


class Opened:
    """A dataset, and what it was opened from. Its files close when the last request lets go."""

    def __init__(self, dataset: Dataset, named: str | Listing, opening: Opening) -> None:
        self.dataset, self.named, self.opening = dataset, named, opening
        self.trusted_until = 0.0


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._boundary = Boundary(path)
        self._root, self._prefix, self._holds = (
            self._boundary.folder,
            self._boundary.prefix,
            self._boundary.holds,
        )
        if not os.path.isdir(self._root):
            raise NotADirectoryError(f"{os.fspath(path)} is not a folder")
        separator = f"[/{re.escape(os.sep)}]"
        parts = map(re.escape, self._root.rstrip("/").split("/"))
        self._named = re.compile(f"{separator.join(parts)}({separator})?")
        self._opened: LRUCache[str, Opened] = LRUCache(limits.MAX_SERVED_DATASETS)
        self._lock, self._opening = threading.Lock(), [threading.Lock() for _ in range(_LOCKS)]

    def open(
        self, names: Sequence[str], options: dict[str, Any], fresh: bool = True, salvage: bool = False
    ) -> Opened:
        """Unless `fresh`, a change of the last moments may be overlooked.

        With `salvage`, a `.rec` that is cut off gives the records that it still has, and a note.
        """
        given = {name: options[name] for name in SENT_OPENING if name in options}
        with self._lock:
            was_cut = salvage and repr((names, given, True)) in self._opened
        try:
            # An intact dataset that is both browsed and served is opened once.
            return self._current(names, given, fresh, was_cut)
        except CorruptRecordError:
            if was_cut or not salvage:
                raise
        return self._current(names, given, fresh, True)

    def _current(self, names: Sequence[str], given: dict[str, Any], fresh: bool, salvage: bool) -> Opened:
        key = repr((names, given, salvage))
        with self._opening[hash(key) % _LOCKS]:
            with self._lock:
                known = self._opened.get(key)
            if known and not fresh and time.monotonic() < known.trusted_until:
                return known
            began = time.thread_time()
            is_same = known is not None and not known.opening.changed()
            if known and is_same and isinstance(known.named, Listing):
                is_same = known.named == self._files(names)
            cost = time.thread_time() - began
            if known is None or not is_same:
                known = self._open(names, dict(given), salvage)
            is_one_file = isinstance(known.named, Listing) and len(known.named.files) == 1
            known.trusted_until = time.monotonic() + (0 if is_one_file else cost / _STAT_TIME_SHARE)
            with self._lock:
                self._opened[key] = known
            return known

    def still_open(self) -> list[Opened]:
        with self._lock:
            return list(contents(self._opened).values())

    def listing(self) -> Iterator[str]:
        """The name of each file or folder that looks like a dataset."""
        return (slashed(self.hide(path)) for path in discover(self._root) if self._holds(path))

    def hide(self, text: str) -> str:
        """The text, with its paths as a client would name them."""
        return text if self._root == "/" else self._named.sub(lambda found: "" if found[1] else ".", text)

    def _open(self, names: Sequence[str], options: dict[str, Any], salvage: bool) -> Opened:
        reading = {name: options.pop(name) for name in READING if name in options}
        if options.pop("allow_outside", False):
            raise Refusal(
                403, "allow_outside is refused: a server reads only its own folder", PermissionError
            )
        for option in PATHS:
            if isinstance(name := options.get(option), str):
                options[option] = self._path(name)
                self._not_hidden(name)
        if not isinstance(options.get("root"), str | None) or not isinstance(
            options.get("classes"), str | list | None
        ):
            raise TypeError("root is a name under the served folder, and classes is that or a list of names")
        opening = Opening(boundary=self._boundary, salvage=salvage, **options)
        folder = self._path(names[0])
        if len(names) == 1 and self._holds(folder) and is_folder_of_files(folder, opening):
            named: str | Listing = folder
        else:
            named = self._files(names)
        try:
            format, paths = recognise(named, opening)
            for path in paths if format != "rec" else ():
                self._not_hidden(self.hide(path))
            source = open_as(format, paths, opening)
        except FileNotFoundError as error:
            if error.strerror != ABSENT:
                raise
            raise _absent(self.hide(error.filename)) from None
        whole, chosen = (source.whole, source.chosen) if isinstance(source, Subset) else (source, None)
        return Opened(Dataset(_Bounded(whole, chosen), **reading), named, opening)

    def _files(self, names: Sequence[str]) -> Listing:
        limit("the number of names", len(names), limits.MAX_SERVED_FILES)
        files: list[str] = []
        for name in names:
            is_literal = self._holds(path := self._path(name)) and os.path.lexists(path)
            for each in [name] if is_literal else expand_braces(name, limits.MAX_SERVED_FILES):
                files += self._find(each)
                limit("the number of files", len(files), limits.MAX_SERVED_FILES)
        return Listing(files, [])

    def _path(self, name: str) -> str:
        if is_rooted(name) or os.pardir in slashed(name).split("/") or name.count("**") > 1:
            rule = "a name is a path under the served folder, with no URL, no '..' and one '**' at most"
            raise Refusal(403, f"{name!r} is refused: {rule}", PermissionError)
        if "\0" in name:
            raise ValueError("a name cannot have a NUL in it")
        return slashed(os.path.normpath(self._prefix + name))

    def _not_hidden(self, name: str) -> str:
        """An error about a table quotes a line of it, and a file such as `.env` is no dataset."""
        parts = slashed(self.hide(system.long_name(self._prefix + name))).split("/")
        if is_hidden("/".join(part for part in parts if part not in (os.curdir, os.pardir))):
            raise _absent(name)
        return name

    def _find(self, name: str) -> list[str]:
        if not os.path.lexists(path := self._path(name)):
            path = os.path.normpath(glob.escape(self._prefix) + name)
        try:
            found = match_files(path) if self._holds(self._prefix + name) else Listing([], [])
        except FileNotFoundError:
            found = Listing([], [])
        inside = [*map(self._holds, found.files), *(self._holds(gap.path or "") for gap in found.gaps)]
        if not inside or not all(inside):
            raise _absent(name)
        return found.complete()


def _absent(name: str) -> Refusal:
    # A missing file and a link that leads outside get one message, or it would reveal what exists there.
    message = f"there is no {name!r} under the served folder, or it has a link that leads outside"
    return Refusal(404, message, FileNotFoundError)


def contents(cache: LRUCache[Any, Any]) -> dict[Any, Any]:
    """The entries of a cache. Its own `items()` would mark each as recently used."""
    return {key: Cache.__getitem__(cache, key) for key in cache}
