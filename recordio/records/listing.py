"""Which record files a path, folder, glob or list stands for, and whether a set of shards is all there."""

import errno
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch, fnmatchcase
from typing import NamedTuple

from recordio.errors import CorruptRecordError
from recordio.records.journal import present_name
from recordio.records.names import Names
from recordio.storage.braces import expand_braces
from recordio.storage.files import Options, PathLike, is_url
from recordio.storage.paths import slashed

# After the name of each output of a split or of a pack on Ray, until all are there.
UNFINISHED = ".unfinished"
UNFINISHED_REASON = (
    "`recordio split` or `recordio.ray.pack` has not finished, so its outputs may be missing or older: "
    "run it again"
)

_IN_FOLDER = "[!.]*.[rR][eE][cC]"  # macOS leaves a hidden `._NAME.rec` beside each file that it copies.
_NOT_RECORDS = re.compile(
    r"(\.(idx(\.old\d+)?|manifest|journal|lock|new|unfinished|replaced|lst)|^property)$"
)
_SHARD = re.compile(r"(.*\D|)(\d{2,6})(-of-(0\d{1,5}|\d{5})(?:\.[^-]*)?)")


class Listing(NamedTuple):
    files: list[str]
    gaps: list[CorruptRecordError]  # A missing shard, or the mark of an unfinished split.

    def complete(self) -> list[str]:
        """The files, unless some that belong with them are not there."""
        if self.gaps:
            raise self.gaps[0]
        return self.files


Files = PathLike | Iterable[PathLike] | Listing


class _Matches(NamedTuple):
    files: list[str]
    pattern: str | None = None  # For the last part of a name. None if the file was named.
    marks: Iterable[str] = ()


def find_files(source: Files, storage_options: Options = None) -> list[str]:
    """The files of a path or URL, a glob, a folder (its `*.rec`), or a list of these. Matches are sorted.

    It is an error if a folder or glob lacks a numbered shard that it would match, or has an unfinished one.
    """
    return list_files(source, storage_options).complete()


def list_files(source: Files, storage_options: Options = None) -> Listing:
    """As `find_files`, but missing shards are returned and not raised."""
    if isinstance(source, Listing):
        return source
    return _listing([_match(path, storage_options) for path in given_paths(source)])


def match_files(pattern: str) -> Listing:
    """As `list_files` of one path, folder or glob, in which braces mean nothing."""
    return _listing([_match(pattern, None)])


def _listing(found: list[_Matches]) -> Listing:
    files = [file for matches in found for file in matches.files]
    marks = {mark for matches in found for mark in matches.marks}
    # An ".unfinished" file beside one output shows that other outputs are missing.
    shown = marks.intersection(file + UNFINISHED for file in files) or marks
    gaps = [CorruptRecordError(UNFINISHED_REASON, mark) for mark in sorted(shown)]
    gaps += (gap for gap in _missing_shards(found) if f"{gap.path}{UNFINISHED}" not in marks)
    return Listing(files, gaps)


def given_paths(source: PathLike | Iterable[PathLike]) -> list[str]:
    """The names in what a user gave, with braces expanded unless a file has that very name."""
    if isinstance(source, str | bytes | os.PathLike):
        return [path] if os.path.lexists(path := os.fsdecode(source)) else expand_braces(path)
    # A Reader and a Dataset are sequences too, but not of paths.
    if not isinstance(source, Iterable) or hasattr(source, "__enter__"):
        raise TypeError(f"expected a path, URL, glob or folder, or a list of them, not {source!r}")
    if not (paths := [path for item in source for path in given_paths(item)]):
        raise ValueError("the list of files is empty")
    return paths


def _match(path: str, storage_options: Options) -> _Matches:
    if is_url(path):
        from recordio.storage.stores import expand

        names, is_folder = expand(path, storage_options)
        if names == [path]:
            return _Matches(names)
        if not is_folder:
            names += expand(_with_marks(path), storage_options)[0]
    elif is_folder := os.path.isdir(path):
        names = [entry.path for entry in os.scandir(path) if not entry.is_dir()]
        written = [name.removesuffix(".journal") for name in names if name.endswith(".journal")]
        names += [name for name in written if present_name(name) != name]
    elif os.path.exists(present_name(path)):
        return _Matches([path])
    else:
        names = [
            name for each in (path, _with_marks(path)) for name in _glob(each) if not os.path.isdir(name)
        ]
    pattern = _IN_FOLDER if is_folder else os.path.basename(path)
    names = sorted({name for name in names if _fits(name.removesuffix(UNFINISHED), pattern)})
    files = [name for name in names if not _NOT_RECORDS.search(os.path.basename(name))]
    marks = [name for name in names if name.endswith(UNFINISHED)]
    if not files and not marks:
        reason = "No .rec file in this folder" if is_folder else "No such file or folder"
        raise FileNotFoundError(errno.ENOENT, reason, path)
    return _Matches(files if is_url(path) else _without_aliases(files), pattern, marks)


def _with_marks(pattern: str) -> str:
    return pattern if pattern.endswith("*") else pattern + UNFINISHED


def _fits(path: str, pattern: str) -> bool:
    """On Windows' disks, letter case does not count."""
    name = os.path.basename(path)
    return name == pattern or (fnmatchcase if is_url(path) else fnmatch)(name, pattern)


def _glob(pattern: str) -> list[str]:
    """As `glob`, but a part that is the name of a file, such as `run[1]`, means only that file."""
    drive, rest = os.path.splitdrive(pattern)
    parts = [part for part in slashed(rest).split("/") if part]
    paths = [drive + os.sep * slashed(rest).startswith("/")]
    for part in [*parts, "*"] if parts[-1:] == ["**"] else parts:
        if part == "**":
            paths = [folder for path in paths for folder in _folders_under(path)]
        else:
            paths = [os.path.join(path, name) for path in paths for name in _names_in(path, part)]
    return paths if parts else []


def _names_in(folder: str, pattern: str) -> list[str]:
    if os.path.lexists(os.path.join(folder, pattern)):
        return [pattern]
    return glob.glob(pattern, root_dir=folder or None)


def _folders_under(top: str) -> Iterator[str]:
    """`top` and all below it, each once however many links lead to it. Links are followed last."""
    seen, plain, linked = set[str](), [top], list[str]()
    while plain or linked:
        folder = (plain or linked).pop()
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            yield folder
            for name in sorted(glob.glob("*" + os.sep, root_dir=real), reverse=True):
                inner = os.path.join(folder, name.rstrip(os.sep))
                (linked if os.path.islink(inner) else plain).append(inner)


def _without_aliases(files: list[str]) -> list[str]:
    """One name for each dataset, its own if that matched. Numbered shards stay, even if they share bytes."""
    reals = list(map(os.path.realpath, files))
    if len(set(reals)) == len(files):
        return files
    chosen: dict[tuple[object, ...], str] = {}
    for file, real in zip(files, reals, strict=True):
        shard = _SHARD.fullmatch(os.path.basename(file))
        # Two links to one `.rec` may each have an `.idx` that picks other records.
        key = real, os.path.realpath(Names.for_reading(file).idx), shard and shard[2]
        if key not in chosen or real == os.path.abspath(file):
            chosen[key] = file
    return sorted(chosen.values())


def _shard_numbers(files: Iterable[str]) -> dict[tuple[str, str, str], dict[str, set[int]]]:
    """By what precedes and follows the number, and the count of shards: the numbers in each folder."""
    sets: dict[tuple[str, str, str], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for folder, name in map(os.path.split, files):
        if (shard := _SHARD.fullmatch(name)) and len(shard[2]) == len(shard[4]):
            sets[shard[1], shard[3], shard[4]][folder].add(int(shard[2]))
    return sets


def _missing_shards(found: list[_Matches]) -> Iterator[CorruptRecordError]:
    everywhere = _shard_numbers(file for matches in found for file in matches.files)
    for matches in found:
        for (head, tail, count), folders in _shard_numbers(matches.files).items() if matches.pattern else ():
            places = everywhere[head, tail, count]
            for folder in folders:
                # A set may be dealt over several folders. One that repeats a number holds another set.
                own = places[folder]
                there = own.union(*filter(own.isdisjoint, places.values()))
                first = int(int(count) in there and 0 not in there)  # Some writers count from 1.
                absent = (number for number in range(first, first + int(count)) if number not in there)
                names = (f"{head}{number:0{len(count)}}{tail}" for number in absent)
                if missing := [name for name in names if _fits(name, matches.pattern or "")]:
                    also = ", ".join(missing[1:4]) + f" and {len(missing) - 4:,} more" * (len(missing) > 4)
                    reason = (
                        f"this shard is missing{f', along with {also}' * bool(also)}. "
                        "To use only the shards that are there, give a list of their names."
                    )
                    yield CorruptRecordError(reason, os.path.join(folder, missing[0]))
