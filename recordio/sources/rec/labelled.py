"""Image records, as MXNet lays them out: a header, labels, then the encoded image."""

import copy
from collections.abc import Callable, Iterator
from itertools import chain, starmap
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from isal.isal_zlib import crc32

from recordio.damage import DamagedRows, each_row
from recordio.fields.arrays import Array
from recordio.fields.base import Fields
from recordio.fields.images import EncodedImages, ImageField
from recordio.fields.rows import Rows
from recordio.records.reader import Reader
from recordio.records.shards import Block, Shards
from recordio.sources.base import rows_by_number
from recordio.sources.rec import extras
from recordio.sources.rec.formats import PayloadFormat, blocks
from recordio.sources.rec.header import HEADER, split_header

LABEL_FILL = -1

_HEADS_A_READ, _RECORDS_A_TABLE = 1 << 15, 1 << 20
_HEADER_WORDS = HEADER.size // 4

# Where each record's labels begin, or None if each has one; and all of them end to end.
_Labels = tuple[np.ndarray | None, np.ndarray]
# A file's labels can only be checked all together, so they are kept for as long as it is open.
_labels_read: WeakKeyDictionary[Reader, _Labels] = WeakKeyDictionary()


class Headers:
    """The headers of a block's records, as arrays."""

    def __init__(self, block: Block) -> None:
        self._words, self._at = block.data.view("<u4"), block.starts >> 2
        self.flags = self._words[self._at].astype(np.int64)
        self.widths = np.maximum(self.flags, 1)
        # Where each body begins in its payload.
        self.bodies = HEADER.size + 4 * self.flags

    @property
    def ids(self) -> np.ndarray:
        return self._words[self._at + 2] | self._words[self._at + 3].astype(np.uint64) << 32

    def nth_labels(self, nth: int = 0) -> np.ndarray:
        return self._words[self._first_label() + nth].view("<f4")

    def all_labels(self) -> np.ndarray:
        """Every record's labels, end to end."""
        return self._words[_spans(self._first_label(), self.widths)].view("<f4")

    def _first_label(self) -> np.ndarray:
        return self._at + np.where(self.flags, _HEADER_WORDS, 1)


class ImageFormat(PayloadFormat):
    """`width` is the most labels that a record has. If they `vary`, batches pad them with -1."""

    kind = "images"
    fields: Fields

    def __init__(self, width: int = 1, vary: bool = False) -> None:
        self.width, self.vary = width, vary
        label = Array(dtype="float32", shape=())
        if vary or width > 1:
            label = Array(dtype="float32", shape=(None if vary else width,), capacity=width, fill=LABEL_FILL)
        self.fields = {"image": ImageField(), "label": label}

    def parse(self, block: Block) -> Rows:
        headers = Headers(block)
        if short := [row for row, lacks in enumerate((headers.bodies > block.sizes).tolist()) if lacks]:
            each_row(lambda row: split_header(block[row]), short)
        starts, sizes = block.starts + headers.bodies, block.sizes - headers.bodies
        found = _take_extras(block.data, starts, sizes)
        columns = {"image": EncodedImages(block.data, starts, sizes), **self.label_columns(headers)}
        return Rows(self.fields, columns, len(block), "tuple", headers.ids, found)

    def sample(self, payload: bytes) -> Any:
        flag, label, _, _, body = split_header(payload)
        if self.kind != "faces" and (type(self) is not ImageFormat or self.vary or self.width > 1):
            return None
        if self.kind != "faces" and flag > 1:
            raise ValueError("it has several labels")
        return extras.split_extra(body)[0], np.float32(np.ravel(label)[0] if flag else label)

    def label_columns(self, headers: Headers) -> dict[str, Any]:
        values = headers.nth_labels() if max(headers.flags.tolist()) <= 1 else headers.all_labels()
        return {"label": self.shaped(headers.widths, values)}

    def labels(self, shards: Shards, records: np.ndarray) -> np.ndarray | list[np.ndarray]:
        return self.shaped(*stored_labels(shards, records))

    def image_heads(self, shards: Shards, records: np.ndarray, name: str, size: int) -> EncodedImages:
        block = shards.read_heads(records, HEADER.size + size)
        bodies = np.minimum(Headers(block).bodies, block.sizes)
        return EncodedImages(block.data, block.starts + bodies, block.sizes - bodies)

    def shaped(self, widths: np.ndarray, values: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """One label is a number, as in MXNet."""
        if not self.vary and (widths == self.width).all():
            return values if self.width == 1 else values.reshape(-1, self.width)
        if (widths > self.width).any():
            advice = f"labels, where at most {self.width} were expected; give the most as label_width="
            raise DamagedRows(
                {
                    row: f"it has {widths[row]} {advice}"
                    for row in np.flatnonzero(widths > self.width).tolist()
                }
            )
        return np.split(values, np.cumsum(widths)[:-1])


def stored_labels(shards: Shards, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many labels each record has, and all of them end to end. Raises `DamagedRows`."""
    if not len(records):
        return np.empty(0, np.int64), np.empty(0, np.float32)
    first, last = shards.first.searchsorted([records.min(), records.max()], "right") - 1
    if first == last and (own := _labels_of_file(shards.readers[first]))[0] is None:
        return np.ones(len(records), np.int64), own[1][records - shards.first[first]]
    files = shards.first.searchsorted(records, "right") - 1
    pieces = [(rows, _labels_of_file(shards.readers[number])) for number, rows in rows_by_number(files)]
    starts, widths = records - shards.first[files], np.ones(len(records), np.int64)
    for rows, (bounds, _) in pieces:
        if bounds is not None:
            starts[rows], widths[rows] = bounds[starts[rows]], bounds[starts[rows] + 1] - bounds[starts[rows]]
    if not widths.all():
        raise DamagedRows(
            dict.fromkeys(np.flatnonzero(widths == 0).tolist(), "it is damaged, so its label is unknown")
        )
    ends = np.cumsum(widths)
    found = np.empty(ends[-1], np.float32)
    for rows, (_, values) in pieces:
        found[_spans(ends[rows] - widths[rows], widths[rows])] = values[_spans(starts[rows], widths[rows])]
    return widths, found


def _spans(starts: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The ranges of these widths, end to end."""
    total = widths.sum()
    if total == len(widths) and widths.all():
        return starts
    return np.arange(total) + np.repeat(starts - np.cumsum(widths) + widths, widths)


def extremes(
    shards: Shards, records: np.ndarray, measure: Callable[[Headers], np.ndarray]
) -> tuple[int, int]:
    """The least and most of something that intact records' headers and first two labels tell."""
    size = HEADER.size + 8
    values = np.concatenate([measure(Headers(block)) for block in _heads(shards, records, size)])
    ranked = records[np.argsort(values, kind="stable")]

    def first_intact(candidates: np.ndarray) -> int:
        # Heads are read unchecked, and damage must not shape the batches.
        for at in range(len(candidates)):
            block = shards.read_block(candidates[at : at + 1])
            if not block.errors and (headers := Headers(block)).bodies[0] <= block.sizes[0]:
                return int(measure(headers)[0])
        return 1

    return first_intact(ranked), first_intact(ranked[::-1])


def _labels_of_file(reader: Reader) -> _Labels:
    """A damaged record has no labels. Whole records are read only if nothing else can vouch for the heads."""
    if (labels := _labels_read.get(reader)) is None:
        summary = reader.meta.get("labels") or {}
        if reader.manifest is None or summary.get("count") == len(reader):
            labels = _gather_labels(_heads_with_labels(reader))
        if labels is None or (reader.manifest and crc32(labels[1]) != summary["crc"]):
            labels = _gather_labels(chain.from_iterable(starmap(blocks, _runs(reader))))
        _labels_read[reader] = labels
    return labels


def _gather_labels(source: Iterator[Block]) -> _Labels:
    widths, values = [np.zeros(1, np.uint8)], bytearray()
    for block in source:
        headers = Headers(block)
        headers.widths[headers.bodies > block.sizes] = 0
        widths.append(headers.widths.astype(np.min_scalar_type(headers.widths.max())))
        values += headers.all_labels().data
    flat = np.frombuffer(values, "<f4")
    if all((own == 1).all() for own in widths[1:]):
        return None, flat
    bounds = np.concatenate(widths, dtype=np.uint32 if len(flat) < 2**32 else np.int64)
    return np.cumsum(bounds, out=bounds), flat


def _runs(reader: Reader) -> Iterator[tuple[Shards, np.ndarray]]:
    """All of a file's records. A copy of a manifest's table starts empty, so the index is not kept whole."""
    for first in range(0, len(reader), _RECORDS_A_TABLE):
        passing, end = copy.copy(reader), min(len(reader), first + _RECORDS_A_TABLE)
        passing.table = copy.copy(reader.table) if len(reader) > _RECORDS_A_TABLE else reader.table
        shards = Shards([passing])
        for at in range(first, end, _HEADS_A_READ):
            yield shards, np.arange(at, min(end, at + _HEADS_A_READ))


def _heads_with_labels(reader: Reader) -> Iterator[Block]:
    size = HEADER.size + 16
    for shards, some in _runs(reader):
        block = shards.read_heads(some, size)
        bodies = Headers(block).bodies
        needed = int(bodies[bodies <= shards.stored_sizes(some)].max(initial=0))
        yield block if needed <= size else shards.read_heads(some, needed)


def _heads(shards: Shards, records: np.ndarray, size: int) -> Iterator[Block]:
    for first in range(0, len(records), _HEADS_A_READ):
        yield shards.read_heads(records[first : first + _HEADS_A_READ], size)


def _take_extras(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> list[bytes] | None:
    """Each row's extra, if any has one. Shortens `sizes` to the images."""
    last_bytes = data[starts + sizes - 1].tobytes()
    if extras.MAGIC[-1] not in last_bytes:
        return None

    def take(row: int) -> bytes:
        image, extra = extras.split_extra(data.data[starts[row] : starts[row] + sizes[row]])
        sizes[row] = len(image)
        return extra

    return each_row(take, range(len(sizes)))
