"""What the payloads of a `.rec` mean. Here are the base, and the formats that have no header."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import numpy as np

from recordio.damage import call_users, each_row
from recordio.fields import schema
from recordio.fields.arrays import Array
from recordio.fields.base import Bytes, Fields
from recordio.fields.images import EncodedImages, ImageField
from recordio.fields.payload import SIGNATURE, array_spans, unpack_fields
from recordio.fields.rows import Rows
from recordio.records.shards import Block, Shards
from recordio.sources.base import runs_by_size

_FEWEST_TO_CUT = 4
# The first byte of msgpack's ext 8, 16 and 32, and the bytes that come before their data.
_EXTENSION_HEADERS = {b"\xc7": 3, b"\xc8": 4, b"\xc9": 6}


class PayloadFormat:
    """Records that mean nothing to us: each sample is its payload."""

    kind = "bytes"
    fields: Fields | None = {"data": Bytes()}  # noqa: RUF012

    def parse(self, block: Block) -> Rows:
        """Raises `DamagedRows`."""
        return Rows({"data": Bytes()}, {"data": block.payloads()}, len(block), "single")

    def sample(self, payload: bytes) -> Any:
        """See `Source.stored_sample`. A subclass that parses in its own way has none unless it says so."""
        return payload if type(self) is PayloadFormat else None

    def labels(self, shards: Shards, records: np.ndarray) -> Any:
        """The labels of these records, if there is a quicker way than parsing them. Raises `DamagedRows`."""
        return None

    def image_heads(self, shards: Shards, records: np.ndarray, name: str, size: int) -> EncodedImages | None:
        """See `Source`."""
        return None


class DecodedFormat(PayloadFormat):
    """Whatever a user's function makes of each payload."""

    kind, fields = "decoded", None

    def __init__(self, decode: Callable[[bytes], Any]) -> None:
        self._decode = decode

    def parse(self, block: Block) -> Rows:
        return Rows.of([call_users(self._decode, payload) for payload in block.payloads()])


class StructuredFormat(PayloadFormat):
    """What `Writer.write_sample` stores."""

    kind = "fields"
    fields: Fields
    unpack: Any = staticmethod(unpack_fields)

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._regular = self.kind == "fields" and all(
            type(field) is Array and not (field.ragged or field.optional) for field in fields.values()
        )

    def parse(self, block: Block) -> Rows:
        columns = self._cut_columns(block) if self._regular and len(block) >= _FEWEST_TO_CUT else None
        if columns is None:
            payloads = block.payloads()
            samples = each_row(lambda row: self._checked(payloads[row]), range(len(block)))
            columns = {name: [sample[name] for sample in samples] for name in self.fields}
        return Rows(self.fields, columns, len(block))

    def image_heads(self, shards: Shards, records: np.ndarray, name: str, size: int) -> EncodedImages | None:
        if self.kind != "fields" or type(self.fields[name]) is not ImageField:
            return None
        block = shards.read_heads(records, size)
        skipped = np.array([_image_start(head, name) for head in block.payloads()], np.int64)
        return EncodedImages(block.data, block.starts + skipped, (block.sizes - skipped) * (skipped > 0))

    def sample(self, payload: bytes) -> Any:
        return self._checked(payload)

    def _checked(self, payload: bytes) -> dict[str, Any]:
        values = self.unpack(payload)
        if not schema.fit(self.fields, values):
            schema.widen(self.fields, schema.fields_of(values))  # Names any difference but in lengths.
            raise ValueError(
                "its fields differ in shape or presence from those of the dataset's other records"
            )
        return values

    def _cut_columns(self, block: Block) -> dict[str, Any] | None:
        """Payloads that differ only in their arrays' values need one of them parsed, not each."""
        if block.sizes.min() != block.sizes.max():
            return None
        first, *_ = each_row(lambda row: self._checked(block[row]), [0])
        spans = array_spans(block[0])
        if spans is None:
            return None
        payloads = np.lib.stride_tricks.sliding_window_view(block.data, int(block.sizes[0]))
        between = [0, *(edge for span in spans.values() for edge in (span.start, span.stop))]
        for start, stop in zip(between[::2], between[1::2], strict=False):
            skeletons = payloads[block.starts, start:stop]
            if (skeletons != skeletons[0]).any():
                return None
        return {
            name: payloads[block.starts, spans[name]]
            .view(first[name].dtype)
            .reshape(len(block), *first[name].shape)
            for name in self.fields
        }


def _image_start(head: bytes, name: str) -> int:
    """Where a field's image begins in the head of a structured payload, or 0 if that does not show."""
    walker = msgpack.Unpacker(max_buffer_size=max(1, len(head)))
    walker.feed(head[len(SIGNATURE) :])
    with contextlib.suppress(ValueError, msgpack.UnpackException):
        for _ in range(walker.read_map_header()):
            if walker.unpack() == name:
                at = len(SIGNATURE) + walker.tell()
                return min(len(head), at + _EXTENSION_HEADERS.get(head[at : at + 1], -at))
            walker.skip()
    return 0


def blocks(shards: Shards, records: np.ndarray) -> Iterator[Block]:
    """These records, a few megabytes at a time."""
    return (shards.read_block(records[run]) for run in runs_by_size(shards.stored_sizes, records))
