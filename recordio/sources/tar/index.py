"""Scanning a tar file: where its members lie, and which of them share a name up to its first dot."""

import io
import math
import re
from array import array
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import RecordIOError
from recordio.fields.arrays import as_array
from recordio.limits import MAX_RECORD_BYTES
from recordio.sources.npy import StoredArray
from recordio.sources.sharded.indexing import Index, Scanner
from recordio.sources.sharded.streams import Reached
from recordio.sources.tar.archives import BLOCK, PIECE_BYTES, Member, as_plain_tar, plain_members
from recordio.sources.trees import LeftOut, as_text
from recordio.storage.files import File

# A member's extent is its headers, its content and the padding. `crc` is of all but the first word of that,
# which leaves room for checking many members in one pass.
MEMBER = np.dtype(
    [("start", "<i8"), *((name, "<u4") for name in ("head", "size", "crc", "group", "extension"))]
)
# The members that share a key. `label` is NaN unless one is a `cls` that holds an integer.
GROUP = np.dtype([("label", "<f8"), ("folder", "<u4")])
UNCHECKED_BYTES = 4

_COLUMNS = len(MEMBER.descr)
_METADATA = re.compile(r"__[^/]*__(/|$)")
_LONGEST_LABEL = 64


def split_name(name: str) -> tuple[str, str]:
    """The sample's key and the extension. A hidden file has no extension."""
    folder, slash, file = name.rpartition("/")
    stem, _, extension = file.partition(".")
    return folder + slash + stem, extension if stem and not _METADATA.match(name) else ""


def extents(members: np.ndarray) -> np.ndarray:
    return members["head"] + (members["size"].astype(np.int64) + (BLOCK - 1) & -BLOCK)


def texts(index: Index, name: str) -> list[str]:
    """The index's "keys", "folders" or "extensions"."""
    return index.tables[name].tobytes().decode().split("\0")[:-1]


def unpack(file: File, stream: IO[bytes]) -> Iterator[bytes]:
    last_key, total = None, 0

    def is_wanted(name: str, size: int) -> bool:
        """A sample that is too large is refused at once, and not after the rest has filled the disk."""
        nonlocal last_key, total
        key = split_name(name)[0]
        last_key, total = key, size + total * (key == last_key)
        return _is_wanted(file.path, name, total)

    return as_plain_tar(file, stream, is_wanted)


def _is_wanted(path: str, name: str, size: int) -> bool:
    key, extension = split_name(name)
    if extension and size > MAX_RECORD_BYTES:
        raise RecordIOError(
            f"{path}: with {name}, sample {key} is too large for one record, "
            f"whose limit is {MAX_RECORD_BYTES:,} bytes."
        )
    return bool(extension)


class _Scan:
    def __init__(self, path: str) -> None:
        self._path, self._left_out = path, LeftOut()
        self._members = array("q")  # Rows of MEMBER's fields, with the number of a run for the group.
        self._keys: list[str] = []  # Of each run: neighbours that share a key.
        self._labels = array("d")
        self._in_run: set[str] = set()
        self._extensions: dict[str, int] = {}
        self._links: dict[int, tuple[str, str]] = {}  # By row: its name and its target's.
        # For each extension of arrays, dtype and number of axes: how many there are, and their shape.
        self._arrays: dict[tuple[str, str, int], tuple[int, list[int | None]]] = {}

    def add(self, member: Member, stream: IO[bytes]) -> None:
        if not ((member.is_file or member.same_as) and _is_wanted(self._path, member.name, member.size)):
            self._left_out.add(as_text(member.name))
            return
        key, extension = split_name(member.name)
        if not self._keys or key != self._keys[-1]:
            self._keys.append(key)
            self._labels.append(math.nan)
            self._in_run.clear()
        if (lower := extension.lower()) in self._in_run:
            raise RecordIOError(f"{self._path}: {member.name} is there twice.")
        self._in_run.add(lower)
        crc = 0
        if member.same_as:
            self._links[len(self._members) // _COLUMNS] = member.name, member.same_as
        else:
            crc, content = _read(member, stream)
            if lower == "cls":
                self._labels[-1] = _label(content, member.size)
            elif lower.rpartition(".")[2] == "npy":
                self._note_array(lower, content, member.size)
        number = self._extensions.setdefault(extension, len(self._extensions))
        self._members.extend((member.start, member.head, member.size, crc, len(self._keys) - 1, number))

    def index(self) -> Index:
        rows = np.asarray(self._members).reshape(-1, _COLUMNS)
        members = np.rec.fromarrays(rows.T, MEMBER).view(np.ndarray)
        self._follow_links(members)
        firsts, group_of_run = np.unique(self._first_runs(members), return_inverse=True)
        members["group"] = group_of_run[members["group"]]
        keys, folders = [self._keys[run] for run in firsts.tolist()], dict[str, int]()
        groups = np.empty(len(keys), GROUP)
        groups["label"] = np.nan
        np.fmax.at(groups["label"], group_of_run, np.asarray(self._labels))
        groups["folder"] = [folders.setdefault(key.rpartition("/")[0], len(folders)) for key in keys]
        tables = {"members": members[members["group"].argsort(kind="stable")], "groups": groups}
        for name, own in ("keys", keys), ("folders", folders), ("extensions", self._extensions):
            joined = "".join(as_text(text).replace("\0", "\\0") + "\0" for text in own)
            tables[name] = np.frombuffer(joined.encode(), np.uint8)
        arrays = [[as_text(own), dtype, *seen] for (own, dtype, _), seen in self._arrays.items()]
        return Index(tables, {"arrays": arrays, "left_out": [self._left_out.count, self._left_out.first]})

    def _first_runs(self, members: np.ndarray) -> np.ndarray:
        """For each run, the one that began its sample: an earlier one of its key, if that lacks its files."""
        firsts = np.arange(len(self._keys))
        if len(set(self._keys)) == len(self._keys):
            return firsts
        lowered = np.unique([own.lower() for own in self._extensions], return_inverse=True)[1]
        extensions = lowered[members["extension"]].tolist()
        bounds = members["group"].searchsorted(np.arange(len(firsts) + 1)).tolist()
        latest: dict[str, tuple[int, set[int]]] = {}
        for run, key in enumerate(self._keys):
            own = set(extensions[bounds[run] : bounds[run + 1]])
            if key in latest and own.isdisjoint(latest[key][1]):
                firsts[run] = latest[key][0]
                latest[key][1].update(own)
            else:
                latest[key] = run, own
        return firsts

    def _follow_links(self, members: np.ndarray) -> None:
        if not self._links:
            return
        extensions = list(self._extensions)
        places = enumerate(zip(members["group"].tolist(), members["extension"].tolist(), strict=True))
        rows = {
            f"{self._keys[run]}.{extensions[own]}": row
            for row, (run, own) in places
            if row not in self._links
        }
        for row, (name, target) in self._links.items():
            if target not in rows:
                raise RecordIOError(f"{self._path}: {name} is a link to {target}, which is in no sample.")
            for column in ("start", "head", "size", "crc"):
                members[column][row] = members[column][rows[target]]
            if split_name(name)[1].lower() == split_name(target)[1].lower() == "cls":
                self._labels[members["group"][row]] = self._labels[members["group"][rows[target]]]

    def _note_array(self, extension: str, content: memoryview, size: int) -> None:
        if found := _array_type(bytes(content[: 12 + int.from_bytes(content[8:10], "little")]), size):
            dtype, shape = found
            count, known = self._arrays.get((extension, dtype, len(shape)), (0, shape))
            sides = [ours if ours == theirs else None for ours, theirs in zip(known, shape, strict=True)]
            self._arrays[extension, dtype, len(shape)] = count + 1, sides


def _read(member: Member, stream: IO[bytes]) -> tuple[int, memoryview]:
    """The member's checksum, and the start of its content."""
    stream.seek(member.start)
    left = member.extent
    first = memoryview(stream.read(min(left, PIECE_BYTES)))
    crc = crc32(first[UNCHECKED_BYTES:])
    for start in range(PIECE_BYTES, left, PIECE_BYTES):
        crc = crc32(stream.read(min(PIECE_BYTES, left - start)), crc)
    return crc, first[member.head :]


def _label(content: memoryview, size: int) -> float:
    try:
        return float(int(bytes(content[:size]))) if size <= _LONGEST_LABEL else math.nan
    except ValueError:
        return math.nan


@lru_cache(256)
def _array_type(head: bytes, size: int) -> tuple[str, list[Any]] | None:
    """None for an array that cannot be read, which is reported with its sample."""
    try:
        stored = StoredArray(io.BytesIO(head), size, "it")
        return as_array(np.empty(0, stored.dtype)).dtype.name, list(stored.shape)
    except (ValueError, TypeError):
        return None


def _scan(file: File, reached: Reached) -> Index:
    scan = _Scan(file.path)
    for member, stream in plain_members(file, reached):
        scan.add(member, stream)
    return scan.index()


def _is_possible(index: Index, size: int) -> bool:
    members, groups = index.tables["members"], index.tables["groups"]
    keys, folders, extensions = (len(texts(index, name)) for name in ("keys", "folders", "extensions"))
    LeftOut(*index.meta["left_out"]).notes()
    steps = np.diff(members["group"].astype(np.int64), prepend=-1)
    return bool(
        all(
            np.dtype(dtype).kind in "biufc" and count and list(shape) == shape
            for _, dtype, count, shape in index.meta["arrays"]
        )
        and steps.sum() == keys == len(groups)
        and (steps[:1] == 1).all()
        and ((steps == 0) | (steps == 1)).all()
        and (groups["folder"] < folders).all()
        and (members["extension"] < extensions).all()
        and ((members["head"] % BLOCK == 0) & (members["head"] > 0)).all()
        and ((members["start"] >= 0) & (members["start"] <= size - extents(members))).all()
    )


_TEXTS = dict.fromkeys(("keys", "folders", "extensions"), np.dtype(np.uint8))
SCANNER = Scanner("tar/1", {"members": MEMBER, "groups": GROUP, **_TEXTS}, _scan, _is_possible)
