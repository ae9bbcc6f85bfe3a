"""Listing folders, on a disk or in a store, in little memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse, islice
from operator import attrgetter
from typing import NamedTuple

from recordio.storage.base import identity
from recordio.storage.options import Options

_name = attrgetter("name")


class Listed(NamedTuple):
    """One folder. A broken link counts as a file, so that it is not lost in silence."""

    path: str  # Relative to the top, and ending in a slash unless it is the top.
    joined: str  # Its files' names in order, each followed by a NUL. A million strings would take 60 MB more.
    file_count: int
    folders: list[str]

    @classmethod
    def of(cls, path: str, files: Iterable[str] = (), folders: Iterable[str] = ()) -> "Listed":
        ordered = sorted(files)
        ordered.append("")
        return cls(path, "\0".join(ordered), len(ordered) - 1, sorted(folders))

    @property
    def files(self) -> list[str]:
        return self.joined.split("\0")[:-1]


def walk(
    top: str, enters: Callable[[str], bool] = lambda path: True, on_file: Callable[[int], None] | None = None
) -> Iterator[Listed]:
    """Each folder, depth first and sorted. Links are followed unless they lead back up.

    `enters` is asked about each folder before it is listed. One that cannot be read raises.
    `on_file` is told of each few thousand files.
    """
    waiting = [("", frozenset[object]())]
    while waiting:
        folder, above = waiting.pop()
        path = os.path.join(top, folder)
        if enters(path) and (own := identity(path)) not in above:
            yield (listed := _list(path, folder, on_file))
            above |= {own}
            waiting += [(f"{folder}{name}/", above) for name in reversed(listed.folders)]


def walk_store(url: str, options: Options) -> list[Listed]:
    """As `walk`, from one listing of all the objects under a URL."""
    from recordio.storage.stores import Object

    prefix = url.partition("://")[2].partition("/")[2].rstrip("/")
    return arranged(path[len(prefix) :].lstrip("/") for path in Object(url, options).list(prefix, deep=True))


def arranged(paths: Iterable[str]) -> list[Listed]:
    """Relative paths of files, as `walk` would find them."""
    files: dict[tuple[str, ...], list[str]] = defaultdict(list)
    folders: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths:
        *parts, name = path.split("/")
        if (own := tuple(parts)) not in files:
            for depth, part in enumerate(own):
                folders[own[:depth]].add(part)
        files[own].append(name)
    return [
        Listed.of("/".join((*own, "")), set(files[own]) - folders[own] - {""}, folders[own])
        for own in sorted({*files, *folders})
    ]


def _list(path: str, relative: str, on_file: Callable[[int], None] | None) -> Listed:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(path) as entries:
        while some := list(islice(entries, 4096)):
            try:
                inner = list(filter(os.DirEntry.is_dir, some))
            except OSError:  # A link that leads to itself, or through a folder that is closed to us.
                inner = list(filter(os.path.isdir, some))
            folders += map(_name, inner)
            files += map(_name, filterfalse(set(inner).__contains__, some) if inner else some)
            if on_file:
                on_file(len(some) - len(inner))
    return Listed.of(relative, files, folders)
