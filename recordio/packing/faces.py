"""Writing the records and the `property` file that make a run of images an InsightFace set."""

import os
from functools import partial

import numpy as np

from recordio.records.writer import RecordWriter
from recordio.sources.rec.header import pack_header
from recordio.storage.files import is_url
from recordio.storage.paths import join


def face_keys(labels: np.ndarray) -> np.ndarray | range:
    """The key of each image: from 1, with each person's together."""
    if _is_sorted(labels):
        return range(1, len(labels) + 1)
    keys = np.empty(len(labels), np.int64)
    keys[np.argsort(labels, kind="stable")] = np.arange(1, len(labels) + 1)
    return keys


def write_identities(writer: RecordWriter, labels: np.ndarray) -> list[str]:
    """Follow the images, which have `face_keys`, with key 0 and each person's range. Returns notes."""
    ordered = labels if _is_sorted(labels) else np.sort(labels)
    first = len(labels) + 1
    bounds = _rounded_down(np.concatenate([[1], np.flatnonzero(ordered[1:] != ordered[:-1]) + 2, [first]]))
    people = len(bounds) - 1
    write = partial(RecordWriter.write, writer)  # `Writer.write` refuses raw bytes among images.
    write(pack_header(_rounded_down([first, first + people]), 0), 0)
    for person in range(people):
        write(pack_header(bounds[person : person + 2], first + person), first + person)
    if first + people <= 2**24:
        return []
    return ["Past 2^24 images float32 rounds the key ranges. Each image's own label is exact."]


def write_property(output: str, labels: np.ndarray, size: tuple[int, int]) -> list[str]:
    """Write `classes,height,width` beside the set. A folder has one such file, so it may be another's."""
    line = f"{int(labels.max()) + 1},{size[1]},{size[0]}"
    path = join(os.path.dirname(output), "property")
    if is_url(output):
        return [f"For InsightFace, add {path} with the line {line}."]
    try:
        with open(path, "x", encoding="ascii") as file:
            file.write(line)
    except FileExistsError:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            if file.read(100).strip() != line:
                return [f"{path} was left alone. For {output} it should read {line}."]
    return []


def _is_sorted(labels: np.ndarray) -> bool:
    return bool((labels[1:] >= labels[:-1]).all())


def _rounded_down(keys: np.ndarray | list[int]) -> np.ndarray:
    """Keys as float32. Were one rounded up, a range of images could include an identity record."""
    rounded = np.asarray(keys).astype(np.float32)
    return np.where(rounded > np.asarray(keys), np.nextafter(rounded, np.float32(0)), rounded)
