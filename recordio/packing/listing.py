"""`im2rec --list`: numbering a folder's images, and dealing them into lists as MXNet does."""

import os
import random
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from recordio.errors import RecordIOError
from recordio.sources.lists import Row, format_row
from recordio.sources.trees import has_suffix
from recordio.storage import system
from recordio.storage.folders import walk

_MXNET_SEED = 100


def number_images(root: str, suffixes: Collection[str], recursive: bool) -> tuple[list[Row], list[str]]:
    """The rows, and the folder of each label: every folder that directly holds an image gets one."""
    suffixes = {"." + suffix.lower().lstrip("*.") for suffix in suffixes}
    rows: list[Row] = []
    folders: list[str] = []
    for listed in islice(walk(root), None if recursive else 1):
        folder, names = listed.path, listed.files
        label = (float(len(folders)),)
        paths = [folder + name for name in names if has_suffix(name, suffixes)]
        rows += [Row(index, label, path) for index, path in enumerate(paths, len(rows))]
        if paths:
            folders.append(folder.rstrip("/") or ".")
    if not rows:
        hint = "" if recursive else " Add --recursive to look in its folders."
        raise RecordIOError(f"{root}: no file ends in {', '.join(sorted(suffixes))}.{hint}")
    return rows, folders


def deal(
    rows: Sequence[Row], shuffle: bool, chunks: int, train_ratio: float, test_ratio: float
) -> Iterator[tuple[str, list[Row]]]:
    """The ending of each list's name, with its rows. Every row is in exactly one list."""
    rows = list(rows)
    if shuffle:
        random.Random(_MXNET_SEED).shuffle(rows)
    size = -(-len(rows) // chunks)
    for number in range(chunks):
        chunk = rows[number * size : (number + 1) * size]
        name = f"_{number}" if chunks > 1 else ""
        if train_ratio == 1 and not test_ratio:
            yield f"{name}.lst", chunk
            continue
        test_end = int(len(chunk) * test_ratio)
        train_end = len(chunk)
        if test_ratio:
            yield f"{name}_test.lst", chunk[:test_end]
        if train_ratio + test_ratio < 1:
            train_end = test_end + max(int(len(chunk) * train_ratio), train_ratio > 0)
            yield f"{name}_val.lst", chunk[train_end:]
        yield f"{name}_train.lst", chunk[test_end:train_end]


def write_list(path: str, rows: Sequence[Row]) -> None:
    """Replace `path` all at once, since half a list would pack without complaint."""
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(partial, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.writelines(format_row(row.id, (f"{x:f}" for x in row.labels), row.path) for row in rows)
        system.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)
