"""Scanning a TFRecord file: where its records and their images lie, their labels, and their features."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.images import headers
from recordio.limits import MAX_FEATURES
from recordio.sources.sharded.indexing import Index, Scanner
from recordio.sources.sharded.streams import Reached
from recordio.sources.tfrecord import framing
from recordio.sources.tfrecord.example import BYTES, DTYPES, Feature, features
from recordio.storage.files import File

IMAGE_KEYS = ("image/encoded", "image", "image_raw", "img")
LABEL_KEYS = ("image/class/label", "label", "class", "target")
CLASS_NAME_KEYS = ("image/class/synset", "image/class/text")

# `size` and `crc` are the payload's, and `image` is an offset in it. `label` is NaN if either is missing.
RECORD = np.dtype(
    [("start", "<i8"), *((name, "<u4") for name in ("size", "crc", "image", "image_size")), ("label", "<f8")]
)


@dataclass
class Usage:
    """How the records use one name for one kind of list."""

    records: int = 0
    shortest: int = 2**62
    longest: int = 0
    values: int = 0
    images: int = 0  # Values that begin as an image does.
    texts: int = 0  # Values that are UTF-8.

    def add(self, other: "Usage") -> None:
        self.shortest, self.longest = min(self.shortest, other.shortest), max(self.longest, other.longest)
        self.records += other.records
        self.values += other.values
        self.images += other.images
        self.texts += other.texts


def scanner(image: str | None = None, label: str | None = None) -> Scanner:
    name = "tfrecord/1" + f" {image!r} {label!r}" * bool(image or label)
    scan = partial(_scan, (image,) if image else IMAGE_KEYS, (label,) if label else LABEL_KEYS)
    return Scanner(name, {"records": RECORD}, scan, _is_possible)


def usages(indexes: Sequence[Index]) -> dict[str, tuple[int, Usage]]:
    """By name, in sorted order: the kind of list that most records have, and its use."""
    total: dict[tuple[str, int], Usage] = {}
    for index in indexes:
        for name, kind, *counts in index.meta["features"]:
            total.setdefault((name, kind), Usage()).add(Usage(*counts))
    ranked = sorted(total.items(), key=lambda item: (item[0][0], item[1].records))
    return {name: (kind, usage) for (name, kind), usage in ranked}


def _scan(image_keys: Sequence[str], label_keys: Sequence[str], file: File, reached: Reached) -> Index:
    rows, used, names, examples = array("d"), dict[tuple[str, int], Usage](), dict[int, str](), 0
    for start, data in framing.records(file, reached):
        size, crc, found = len(data) - 4, int.from_bytes(data[-4:], "little"), {}
        try:
            if crc == framing.masked_crc(memoryview(data)[:size]):
                found = features(data, size)
                numbers = {name: own.numbers(data) for name, own in found.items() if own.kind != BYTES}
                examples += 1
        except ValueError:
            found = {}  # It is reported when it is read.
        for name, own in found.items():
            usage = used.get((name, own.kind)) or used.setdefault((name, own.kind), Usage())
            _count(usage, own, data, len(own.spans if own.kind == BYTES else numbers[name]))
        if len(used) > MAX_FEATURES:
            reason = f"with this record, the file has over {MAX_FEATURES:,} features"
            raise CorruptRecordError(reason, file.path, offset=start)
        image = next((found[key] for key in image_keys if key in found), None)
        values: Any = next((numbers.get(key, ()) for key in label_keys if key in found), ())
        label, low, high = math.nan, 0, 0
        if image and image.kind == BYTES and len(image.spans) == 1:
            _, low, high = image.spans[0]
        if high and len(values) == 1:
            label = float(values[0])
            if label.is_integer() and 0 <= label < 2**20 and label not in names:
                names |= {int(label): name for name in _class_name(found, data)}
        rows.extend((start, size, crc, low, high - low, label))
    records = np.rec.fromarrays(np.asarray(rows).reshape(-1, len(RECORD.descr)).T, RECORD).view(np.ndarray)
    described = [[*key, *astuple(usage)] for key, usage in sorted(used.items())]
    return Index({"records": records}, {"features": described, "examples": examples, "classes": names})


def _count(usage: Usage, feature: Feature, data: bytes, length: int) -> None:
    usage.records += 1
    usage.values += length
    if not usage.shortest <= length <= usage.longest:
        usage.shortest, usage.longest = min(usage.shortest, length), max(usage.longest, length)
    for _, start, end in feature.spans if feature.kind == BYTES else ():
        if _is_text(data, start, end):
            usage.texts += 1
        elif headers.is_image(data[start : min(end, start + 32)]):
            usage.images += 1


def _is_text(data: bytes, start: int, end: int) -> bool:
    try:
        # A JPEG or PNG fails at its first byte, and so is not worth a copy.
        return not (start < end and data[start] in b"\xff\x89") and "\0" not in data[start:end].decode()
    except UnicodeDecodeError:
        return False


def _class_name(found: dict[str, Feature], data: bytes) -> list[str]:
    """One name or none."""
    spans = [
        span
        for key in CLASS_NAME_KEYS
        if key in found and found[key].kind == BYTES
        for span in found[key].spans
    ]
    return [data[start:end].decode(errors="replace") for _, start, end in spans if 0 < end - start < 1024][:1]


def _is_possible(index: Index, size: int) -> bool:
    records = index.tables["records"]
    ends = np.cumsum(records["size"].astype(np.int64) + framing.FRAME_BYTES)
    return (
        np.array_equal(np.append(records["start"], size), np.append(0, ends))
        and bool((records["image"].astype(np.int64) + records["image_size"] <= records["size"]).all())
        and all(kind in (BYTES, *DTYPES) and type(name) is str for name, (kind, _) in usages([index]).items())
        and all(0 <= label < 2**20 and type(name) is str for label, name in index.meta["classes"].items())
        and 0 <= index.meta["examples"] <= len(records)
    )
