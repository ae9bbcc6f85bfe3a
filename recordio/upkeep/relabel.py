"""Giving the classes in a block of records other numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Fields
from recordio.fields.payload import pack_fields, unpack_fields
from recordio.records.shards import Block
from recordio.sources.rec import detection
from recordio.sources.rec.header import HEADER
from recordio.sources.rec.labelled import Headers
from recordio.sources.rec.source import RecordSamples
from recordio.upkeep.reading import STEP, are_classes

_LARGEST_HEADER_LABEL = 2**24


class Relabel:
    """Edits blocks in place: by `table` if given, else by adding `shift`. Negative labels stay."""

    def __init__(self, source: RecordSamples, shift: int = 0, table: np.ndarray | None = None) -> None:
        self._path, self._kind = source.shards.readers[0].path, source.kind
        self._shift, self._table, self._class_fields = shift, table, _class_fields(source.fields or {})
        self.classes = 0  # One more than the largest label seen, before any change.

    def __call__(self, block: Block) -> Block:
        with self._explained():
            (self._fields if self._kind == "fields" else self._headers)(block)
        if self._shift or self._table is not None:
            block.crcs = None
        return block

    def all_of(self, labels: np.ndarray) -> np.ndarray:
        """Renumber a whole file's labels, in place."""
        with self._explained():
            for start in range(0, len(labels), STEP):
                self._in_place(labels[start : start + STEP])
        return labels

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            reason = f"{self._path}: its classes cannot be renumbered, as {error}."
            raise RecordIOError(f"{reason} --labels keep copies them as they are.") from None

    def _map(self, labels: np.ndarray) -> np.ndarray:
        if not are_classes(labels):
            raise ValueError("a label is not a whole number")
        self.classes = max(self.classes, int(labels.max(initial=-1)) + 1)
        if self._table is not None and self.classes > len(self._table):
            raise ValueError(f"label {self.classes - 1} has no name")
        old = labels.astype(np.int64)
        new = np.where(old < 0, old, old + self._shift if self._table is None else self._table[old.clip(0)])
        limit = np.iinfo(labels.dtype).max if labels.dtype.kind in "iu" else _LARGEST_HEADER_LABEL
        if new.max(initial=0) > limit:
            raise ValueError(f"{labels.dtype} cannot hold label {new.max()}")
        return new.astype(labels.dtype)

    def _headers(self, block: Block) -> None:
        headers, floats = Headers(block), block.data.view("<f4")
        if (headers.bodies > block.sizes).any():
            raise ValueError("a record is too short for its header")
        firsts = (block.starts + np.where(headers.flags, HEADER.size, 4)) >> 2
        if self._kind == "detection":
            for first, width in zip(firsts.tolist(), headers.widths.tolist(), strict=True):
                self._in_place(detection.object_rows(floats[first : first + width])[:, 0])
        elif self._kind == "images" and headers.widths.max() > 1:
            raise ValueError("its records have several labels")
        else:
            floats[firsts] = self._map(floats[firsts])

    def _in_place(self, labels: np.ndarray) -> None:
        labels[:] = self._map(labels)

    def _fields(self, block: Block) -> None:
        if not self._class_fields:
            raise ValueError("its samples have no field `label` of one number, or `labels` beside boxes")
        for row, start in enumerate(block.starts.tolist()):
            fields = unpack_fields(block[row])
            given = [name for name in self._class_fields if isinstance(fields.get(name), np.ndarray)]
            payload = pack_fields(fields | {name: self._map(fields[name]) for name in given})
            if len(payload) != block.sizes[row]:
                raise ValueError("a sample was not written by this package")
            block.data.data[start : start + len(payload)] = payload


def _class_fields(fields: Fields) -> list[str]:
    """Without objects, a row of labels may be tokens or shares, so only a single `label` is a class."""
    objects = any(field.type == "boxes" or field.per_object() for field in fields.values())
    return [
        name
        for name in (("label", "labels", "classes") if objects else ("label",))
        if type(field := fields.get(name)) is Array
        and len(field.shape or ()) <= objects
        and np.dtype(field.dtype).kind in "iuf"
    ]
