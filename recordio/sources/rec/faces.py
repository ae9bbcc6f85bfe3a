"""InsightFace's sets: images whose class is their first label, among records that only list key ranges."""

import contextlib
import os
import re
from typing import Any

import numpy as np

from recordio.records.names import Names
from recordio.records.reader import Reader
from recordio.records.shards import Shards
from recordio.sources.rec.header import HEADER
from recordio.sources.rec.labelled import Headers, ImageFormat, stored_labels
from recordio.storage.files import File, is_url, open_optional
from recordio.storage.paths import join

# A range record is a header and two labels. Its framing takes 8 bytes more, or a few more if it is split.
_RANGE_BYTES = HEADER.size + 8
_MOST_STORED_BYTES = 2 * _RANGE_BYTES


class FaceFormat(ImageFormat):
    kind = "faces"

    def __init__(self, identities: int | None) -> None:
        super().__init__()
        # How many people the files list, if they do.
        self.identities = identities

    def label_columns(self, headers: Headers) -> dict[str, Any]:
        return {"label": headers.nth_labels()}

    def labels(self, shards: Shards, records: np.ndarray) -> np.ndarray:
        widths, values = stored_labels(shards, records)
        return values[np.cumsum(widths) - widths]


def range_records(reader: Reader) -> np.ndarray:
    """The positions of key 0 and the identity records; none if the file is laid out otherwise.

    They are told by their empty bodies. The ranges that they hold are rounded past 2**24, so never used.
    """
    shards, count = Shards([reader]), len(reader)
    ends = np.unique([0, count - 1])[:count]
    if not len(_ranges_among(shards, ends)):
        # Key 0 may lie anywhere, but looking a key up costs a pass over all of them.
        with contextlib.suppress(KeyError):
            ends = np.array([reader.position_of(0)]) if 0 < count < 1 << 20 else ends[:0]
        if not len(_ranges_among(shards, ends)):
            return ends[:0]
    pieces = np.array_split(np.arange(count), 1 + count // (1 << 20))
    return np.concatenate([_ranges_among(shards, piece) for piece in pieces])


def declared_property(rec: File) -> tuple[int, int, int] | None:
    """The classes, height and width in the `property` file beside a set, or beside what it is a link to."""
    linked = [] if is_url(rec.path) else Names.along_links(rec.path)[1:]
    beside_links = (open_optional(join(os.path.dirname(names.rec), "property")) for names in linked)
    file = rec.neighbour("property") or next(filter(None, beside_links), None)
    text = file.read(0, min(file.size, 64)).decode("utf-8-sig", "replace") if file else ""
    found = re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*", text)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


def _ranges_among(shards: Shards, positions: np.ndarray) -> np.ndarray:
    small = positions[shards.stored_sizes(positions) <= _MOST_STORED_BYTES]
    if not len(small):
        return small
    block = shards.read_block(small)
    headers = Headers(block)
    first, end = headers.nth_labels(0), headers.nth_labels(1)
    is_range = (block.sizes == _RANGE_BYTES) & (headers.flags == 2) & (first >= 1) & (end >= first)
    return small[is_range]
