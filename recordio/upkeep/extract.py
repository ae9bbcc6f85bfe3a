"""Records back to files: images in class folders, with a list that packs to the same records."""

import errno
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from recordio import serial
from recordio.errors import CorruptRecordError
from recordio.fields.base import Field, TextList
from recordio.fields.coordinates import BoxesField, KeypointsField
from recordio.fields.images import EncodedImage, ImageList
from recordio.fields.payload import unpack_fields
from recordio.images import codec
from recordio.packing.engine import Summary
from recordio.records.keys import Key
from recordio.sources.details import Detail, write_details
from recordio.sources.lists import format_row
from recordio.sources.opening import open_records
from recordio.sources.rec.extras import split_extra
from recordio.sources.rec.header import split_header
from recordio.sources.rec.source import RecordSamples
from recordio.sources.trees import IMAGE_SUFFIXES, has_suffix
from recordio.storage.files import PathLike, is_url
from recordio.storage.paths import safe_name
from recordio.upkeep.reading import IMAGE_KINDS, Progress, are_distinct, runs

_NO_CLASS = "images"


def extract(
    source: PathLike,
    folder: PathLike,
    *,
    skip_bad: bool = False,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Summary:
    """Write each sample under `folder`, which must be new or empty. No file is ever replaced.

    Images go to CLASS/NAME with their original bytes. Other samples become KEY.bin, or a file for each field.
    """
    if is_url(folder := os.fspath(folder)):
        raise ValueError(f"{folder} is a URL. Extract to a folder on this machine, and upload that.")
    if os.path.lexists(folder) and os.listdir(folder):
        raise FileExistsError(errno.ENOTEMPTY, "Extract to a new or empty folder", folder)
    with open_records(source, storage_options=storage_options) as dataset:
        os.makedirs(folder, exist_ok=True)
        extraction = _Extraction(dataset, folder, skip_bad, progress)
        (extraction.images if dataset.kind in IMAGE_KINDS else extraction.others)()
    return extraction.summary


def create_file(path: str, data: bytes | memoryview) -> None:
    """A new file, or after a full disk or Ctrl-C none: part of an image would pass for the whole."""
    try:
        with open(path, "xb") as file:
            file.write(data)
    except FileExistsError:
        raise
    except BaseException as error:
        with suppress(OSError):  # It may not have been made.
            os.remove(path)
        if isinstance(error, OSError):
            error.filename = path
        raise


class _Extraction:
    def __init__(
        self, dataset: RecordSamples, folder: str, skip_bad: bool, progress: Progress | None
    ) -> None:
        self.summary = Summary(folder, classes=dataset.classes)
        self._dataset, self._skip_bad, self._progress = dataset, skip_bad, progress
        self._class_folders: dict[float | None, str] = {}

    def images(self) -> None:
        dataset = self._dataset
        stem = safe_name(os.path.basename(dataset.shards.readers[0].path).removesuffix(".rec"))
        path = os.path.join(self.summary.path, f"{stem}.lst")
        key_sets = [reader.keys for reader in dataset.shards.readers]
        keep_keys = are_distinct(key_sets)
        keys_fit = keep_keys and all(
            type(key) is int and 0 <= key < 2**64 for keys in key_sets for key in keys
        )
        # The list gets its name last, since part of one would pack without complaint.
        with (
            open(path + ".partial", "x", encoding="utf-8", newline="") as rows,
            write_details(path, dataset.classes, dataset.kind == "faces") as details,
        ):
            for position, key, payload in self._records():
                try:
                    flag, label, id, id2, body = split_header(payload)
                    image, extra = split_extra(body)
                except ValueError as error:
                    self._bad(CorruptRecordError(str(error), *dataset.shards.locate(position)))
                    continue
                labels = label.tolist() if isinstance(label, np.ndarray) else [label]
                name = self._write(self._class_folder(labels), _image_name(key, image, extra), image)
                index = int(key) if keys_fit else position
                rows.write(format_row(index, map(_spelled, labels), name))
                detail = Detail(key if keep_keys else index, id, id2, flag == 1, bytes(body[len(image) :]))
                if detail != (index, index, 0, False, b""):
                    details.add(index, detail)
                self.summary.records += 1
        os.rename(path + ".partial", path)
        self.summary.notes.append(f"`recordio pack {path} OUT.rec` packs them again.")

    def others(self) -> None:
        fields = self._dataset.fields or {}
        if any(isinstance(field, BoxesField | KeypointsField) for field in fields.values()):
            # Their arrays do not show the boxes' format, or which keypoints are pairs.
            self._write("", "schema.json", json.dumps(self._dataset.schema, indent=1).encode())
        for position, key, payload in self._records():
            files = [("bin", payload)]
            if self._dataset.kind == "fields":
                try:
                    values = unpack_fields(payload)
                    files = [file for n in values for file in _field_files(n, fields.get(n), values[n])]
                except ValueError as error:
                    self._bad(CorruptRecordError(str(error), *self._dataset.shards.locate(position)))
                    continue
            for ending, data in files:
                self._write("", safe_name(f"{key}.{ending}"), data)
            self.summary.records += 1

    def _records(self) -> Iterator[tuple[int, Key, bytes]]:
        shards, done = self._dataset.shards, 0
        for run in runs(shards, self._dataset.chosen):
            block = shards.read_block(run)
            files = shards.first.searchsorted(run, "right") - 1
            keys: list[Key] = []
            for file in np.unique(files).tolist():
                some = shards.readers[file].keys.take(run[files == file] - shards.first[file])
                keys += some.tolist() if isinstance(some, np.ndarray) else some
            for row, (position, key) in enumerate(zip(run.tolist(), keys, strict=True)):
                if row in block.errors:
                    self._bad(block.errors[row])
                else:
                    yield position, key, block[row]
            done += len(run)
            if self._progress:
                self._progress(done, len(self._dataset))

    def _bad(self, error: CorruptRecordError) -> None:
        if not self._skip_bad:
            advice = "--skip-bad extracts the rest, to an empty folder."
            raise CorruptRecordError(f"{error.reason}\n{advice}", error.path, error.key, error.offset)
        self.summary.skipped.append((f"key {error.key!r}", error.reason))

    def _class_folder(self, labels: list[float]) -> str:
        is_class = (len(labels) == 1 or self._dataset.kind == "faces") and labels[0].is_integer()
        label = labels[0] if is_class else None
        if label not in self._class_folders:
            names = self._dataset.classes or []
            name = (
                _NO_CLASS
                if label is None
                else names[int(label)]
                if 0 <= label < len(names)
                else f"{label:.0f}"
            )
            # Names that differ may come out the same, by being made safe or on a disk that ignores case.
            for candidate in _candidates(safe_name(name).replace(".lst", "_lst"), ""):
                with suppress(FileExistsError):
                    os.mkdir(os.path.join(self.summary.path, candidate))
                    self._class_folders[label] = candidate + "/"
                    break
        return self._class_folders[label]

    def _write(self, subfolder: str, name: str, data: bytes | memoryview) -> str:
        for candidate in _candidates(*os.path.splitext(name), self.summary.records):
            with suppress(FileExistsError):
                create_file(os.path.join(self.summary.path, subfolder + candidate), data)
                break
        return subfolder + candidate


def _candidates(stem: str, suffix: str, number: int = 2) -> Iterator[str]:
    yield stem + suffix
    while True:
        yield f"{stem}-{number}{suffix}"
        number += 1


def _image_name(key: Key, image: memoryview, extra: bytes) -> str:
    name = str(key)
    with suppress(ValueError):
        stored = serial.loads(extra) if extra else None
        if isinstance(stored, dict) and isinstance(stored.get("name"), str):
            name = re.split(r"[/\\]", stored["name"])[-1] or name
    name = safe_name(name)
    return name if has_suffix(name, IMAGE_SUFFIXES) else f"{name}.{_suffix(image)}"


def _suffix(image: bytes | memoryview) -> str:
    if image[:3] == b"\xff\xd8\xff":
        return "jpg"
    try:
        return (
            "png" if image[:4] == b"\x89PNG" else codec.describe(image)[0].lower().replace("jpeg2000", "jp2")
        )
    except codec.ImageError:
        return "bin"


def _spelled(label: float) -> str:
    """The shortest text that reads back as the same float32."""
    return f"{label:.0f}" if label.is_integer() else str(np.float32(label))


def _field_files(name: str, field: Field | None, value: Any) -> list[tuple[str, bytes]]:
    """Each file's ending and bytes. A missing value has none."""
    if value is None:
        return []
    if isinstance(field, TextList):
        return [(f"{name}.json", json.dumps(list(value), ensure_ascii=False).encode())]
    if isinstance(field, ImageList):
        return [file for at, image in enumerate(value) for file in _field_files(f"{name}.{at}", None, image)]
    if isinstance(value, EncodedImage):
        return [(f"{name}.{_suffix(value.data)}", value.data)]
    if isinstance(value, str | bytes):
        return [(f"{name}.txt", value.encode()) if isinstance(value, str) else (f"{name}.bin", value)]
    out = io.BytesIO()
    np.save(out, np.asarray(value), allow_pickle=False)
    return [(f"{name}.npy", out.getvalue())]
