"""WebDataset, where the files that share a name up to its first dot are one sample."""

import io
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from recordio import serial
from recordio.damage import each_row
from recordio.errors import RecordIOError
from recordio.fields.arrays import Array, as_array
from recordio.fields.base import Bytes, Field, Fields, Text
from recordio.fields.images import EncodedImage, EncodedImages, ImageField
from recordio.fields.masks import Mask, MaskField
from recordio.fields.rows import Rows
from recordio.images import codec, headers
from recordio.limits import MAX_FILES_IN_SAMPLE, MAX_JSON_BYTES, MAX_RECORD_BYTES
from recordio.records.blocks import Block
from recordio.sources.classes import given_classes
from recordio.sources.npy import StoredArray
from recordio.sources.options import Opening
from recordio.sources.sharded import labels
from recordio.sources.tar.catalog import Catalog
from recordio.sources.tar.members import MemberSource
from recordio.storage.files import File

_INTEGERS = {"cls", "cls2", "class", "count", "index", "inx", "id"}
_TEXTS = {"txt", "text", "transcript", "json", "jsn"}
MASK_NAME = re.compile(r"(^|[._])(mask|seg|segmentation)[._]")


def open_webdataset(
    files: Sequence[File], contents: Sequence[object], catalog: Catalog, opening: Opening
) -> MemberSource:
    """Images with labels if half of the samples are one image and a `cls`, with no array. Else fields."""
    lowered = [extension.lower() for extension in catalog.extensions]
    is_array = np.array([_suffix(extension) == "npy" for extension in lowered], bool)
    labelled = (catalog.per_group(catalog.is_image) == 1) & (catalog.per_group(is_array) == 0)
    has_label = catalog.per_group(np.array([extension == "cls" for extension in lowered], bool)) > 0
    if opening.kind == "images" or (not opening.kind and 2 * (labelled & has_label).sum() >= len(labelled)):
        return LabelledImages(files, contents, catalog, labelled, opening)
    return NamedFiles(files, contents, catalog, opening)


class _Groups(MemberSource):
    def __init__(self, files: Sequence[File], contents: Sequence[object], catalog: Catalog) -> None:
        counts = np.bincount(catalog.members["group"], minlength=len(catalog.groups))
        super().__init__(files, contents, catalog, counts.cumsum() - counts, counts.astype(np.int32))
        self.extensions = [extension.lower() for extension in catalog.extensions]
        sizes = np.bincount(catalog.members["group"], catalog.members["size"])
        for position in np.flatnonzero((sizes > MAX_RECORD_BYTES) | (counts > MAX_FILES_IN_SAMPLE))[:1]:
            path, key, _ = self.locate(position)
            raise RecordIOError(
                f"{path}: sample {key} is too large for one record, whose limits are "
                f"{MAX_RECORD_BYTES:,} bytes and {MAX_FILES_IN_SAMPLE:,} files."
            )

    def listed(self, position: int) -> list[str]:
        """A sample's extensions."""
        members = self.catalog.members[self.members_of(np.array([position]))[0]]
        return [self.extensions[number] for number in members["extension"].tolist()]


class LabelledImages(_Groups):
    """A sample's other files are its extra."""

    kind, fields = "images", labels.FIELDS

    def __init__(
        self,
        files: Sequence[File],
        contents: Sequence[object],
        catalog: Catalog,
        one_image: np.ndarray,
        opening: Opening,
    ) -> None:
        super().__init__(files, contents, catalog)
        stored = np.where(one_image, catalog.groups["label"], np.nan)
        self._labels = labels.Labels(stored, None, opening, self.name)
        self.classes = self._labels.classes
        self._is_extra = ~catalog.is_image & np.array([own != "cls" for own in self.extensions], bool)

    def labels(self, positions: np.ndarray) -> np.ndarray:
        return self._labels.at(positions, self._why_missing)

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        found = self.labels(positions)
        members, starts, bounds = self.contents(block, positions)
        images = self.catalog.is_image[members["extension"]]
        column = EncodedImages(block.data, starts[images], members["size"][images].astype(np.int64))
        extras = None
        if len(members) > 2 * len(positions):
            others = self._is_extra[members["extension"]]
            files = _files(block, members[others], starts[others], np.append(0, others.cumsum())[bounds])
            extras = each_row(lambda row: self._extra(files[row]), range(len(files)))
        return labels.labelled_rows(column, found, positions, extras)

    def _extra(self, files: list[tuple[int, bytes]]) -> bytes:
        try:
            named = ((self.extensions[number], data) for number, data in files)
            extra = {own: _json(data) if own == "json" else _value(own, data) for own, data in named}
            return serial.dumps(extra) if extra else b""
        except (OverflowError, RecursionError) as error:
            raise ValueError(f"its other files cannot be kept as an extra ({error})") from None

    def _why_missing(self, position: int) -> str:
        if "cls" in (own := self.listed(position)) and np.isnan(self.catalog.groups["label"][position]):
            return "its cls is not an integer"
        return f"it has {', '.join(own)}, where most samples have one image and a cls; {labels.KEEP_THEM}"


class NamedFiles(_Groups):
    """Each file is a field, which is None in the samples that lack it."""

    kind = "fields"
    fields: Fields

    def __init__(
        self, files: Sequence[File], contents: Sequence[object], catalog: Catalog, opening: Opening
    ) -> None:
        super().__init__(files, contents, catalog)
        self._names = _field_names(self.extensions, catalog)
        fields = {}
        for number in sorted(range(len(self._names)), key=self.extensions.__getitem__):
            fields[self._names[number]] = _field(self.extensions[number], catalog.is_image[number], catalog)
        if len(fields) > MAX_FILES_IN_SAMPLE:
            raise RecordIOError(
                f"{self.name} has over {MAX_FILES_IN_SAMPLE:,} extensions, each of them a field."
            )
        number_of = {name: number for number, name in enumerate(fields)}
        of_member = np.array([number_of[name] for name in self._names], np.int64)[
            catalog.members["extension"]
        ]
        counts = np.bincount(of_member, minlength=len(fields))
        # A stray file, such as a README, must not make every field optional.
        usual = 2 * counts[of_member] > len(self)
        self._stray = usual.any() & (np.bincount(catalog.members["group"], usual) == 0)
        counts = np.bincount(of_member[~self._stray[catalog.members["group"]]], minlength=len(fields))
        self.fields = {
            name: replace(field, optional=bool(count < len(self) - self._stray.sum()))
            for (name, field), count in zip(fields.items(), counts, strict=True)
            if count
        }
        if opening.classes is not None:
            self.classes = given_classes(opening.classes, opening)

    def holds_images(self, name: str) -> np.ndarray:
        return np.array(self._names) == name

    def labels(self, positions: np.ndarray) -> Any:
        known = labels.as_stored(self.catalog.groups["label"][positions], self.fields.get("label"))
        return super().labels(positions) if known is None else known

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        files = _files(block, *self.contents(block, positions))
        samples = each_row(lambda row: self._sample(files[row], positions[row]), range(len(files)))
        columns = {name: [sample.get(name) for sample in samples] for name in self.fields}
        return Rows(self.fields, columns, len(samples))

    def _sample(self, files: list[tuple[int, bytes]], position: int) -> dict[str, Any]:
        if self._stray[position]:
            usual = ", ".join(self.fields)
            raise ValueError(
                f"it has only {', '.join(self.listed(position))}, where most samples have {usual}"
            )
        _check_masks([data for own, data in files if type(self.fields[self._names[own]]) is MaskField])
        sample: dict[str, Any] = {}
        for number, data in files:
            field = self.fields[name := self._names[number]]
            if isinstance(field, ImageField | MaskField):
                sample[name] = (EncodedImage if isinstance(field, ImageField) else Mask)(data)
                continue
            value = _value(self.extensions[number], data)
            try:
                sample[name] = value = as_array(value) if isinstance(field, Array) else value
            except TypeError:
                raise ValueError(f"its {self.extensions[number]} is not numbers within 64 bits") from None
            if not field.fits(value):
                raise ValueError(f"its {name} is {Array.of(value)}, where most samples have {field.spell()}")
        if len(sample) < len(files) or (len(files) < len(self.fields) and self._lacks(sample)):
            raise ValueError(
                f"its files, {', '.join(self.listed(position))}, give one field twice or lack one"
            )
        return sample

    def _lacks(self, sample: dict[str, Any]) -> bool:
        return any(not field.optional and name not in sample for name, field in self.fields.items())


def _field_names(extensions: list[str], catalog: Catalog) -> list[str]:
    """Each extension's field. Images drop their format, so that a set may mix formats, unless they clash."""
    short = [
        (own.rpartition(".")[0] or "image") if is_image else "label" if own == "cls" else own
        for own, is_image in zip(extensions, catalog.is_image, strict=True)
    ]
    names, numbers = np.unique(short, return_inverse=True)
    pairs = catalog.members["group"].astype(np.int64) * len(names) + numbers[catalog.members["extension"]]
    pairs.sort()
    twice = np.bincount(pairs[1:][pairs[1:] == pairs[:-1]] % len(names), minlength=len(names))
    often = twice > len(catalog.groups) // 100  # A rare clash is a fault of its sample.
    others = {name for name, is_image in zip(short, catalog.is_image, strict=True) if not is_image}
    return [
        own
        if (often[number] or name in others) and (is_image or own != "cls" or "label" in extensions)
        else name
        for own, name, number, is_image in zip(extensions, short, numbers, catalog.is_image, strict=True)
    ]


def _field(extension: str, is_image: bool, catalog: Catalog) -> Field:
    if is_image:
        return MaskField() if MASK_NAME.search(extension) else ImageField()
    if _suffix(extension) == "npy":
        dtype, shape = catalog.arrays.get(extension, ("float64", ()))
        return Array(dtype=dtype, shape=shape)
    if _suffix(extension) in _INTEGERS:
        return Array(dtype="int64", shape=())
    return Text() if _suffix(extension) in _TEXTS else Bytes()


def _files(
    block: Block, members: np.ndarray, starts: np.ndarray, bounds: np.ndarray
) -> list[list[tuple[int, bytes]]]:
    """For each sample, its members' extensions and contents."""
    view = block.data.data
    spans = zip(members["extension"].tolist(), starts.tolist(), members["size"].tolist(), strict=True)
    files = [(extension, view[start : start + size].tobytes()) for extension, start, size in spans]
    return [files[first:end] for first, end in pairwise(bounds.tolist())]


def _suffix(extension: str) -> str:
    return extension.rpartition(".")[2]


def _value(extension: str, data: bytes) -> Any:
    """Nothing is unpickled."""
    suffix = _suffix(extension)
    try:
        if suffix in _INTEGERS:
            return int(data)
        if suffix in _TEXTS:
            return data.decode("utf-8-sig")
    except ValueError:
        raise ValueError(f"its {extension} is not {'UTF-8' if suffix in _TEXTS else 'an integer'}") from None
    return StoredArray(io.BytesIO(data), len(data), f"its {extension}").whole() if suffix == "npy" else data


def _json(data: bytes) -> Any:
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"its json is over the limit of {MAX_JSON_BYTES:,} bytes")
    try:
        return json.loads(data)
    except ValueError as error:
        raise ValueError(f"its json is malformed ({error})") from None


def _check_masks(files: list[bytes]) -> None:
    try:
        masks = list(map(headers.read, files))
    except codec.ImageError as error:
        raise ValueError(f"its mask is not an image: {error}") from None
    if sum(mask.width * mask.height * mask.bands * mask.dtype.itemsize for mask in masks) > MAX_RECORD_BYTES:
        raise ValueError(f"its masks, decoded, are over the limit of {MAX_RECORD_BYTES:,} bytes")
