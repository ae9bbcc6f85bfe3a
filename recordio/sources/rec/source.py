"""One or more `.rec` files as a source."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from recordio.fields.images import EncodedImages
from recordio.fields.rows import Rows
from recordio.records.shards import Block, Shards
from recordio.sources.base import Source, Subset, select, spread_of
from recordio.sources.rec.formats import PayloadFormat

_MOST_KEPT_BYTES = 16 << 20
_looked_at: WeakKeyDictionary[Shards, tuple[np.ndarray, Block]] = WeakKeyDictionary()


class RecordSource(Source):
    """Every record of `shards`, read as `format`."""

    def __init__(self, shards: Shards, format: PayloadFormat, classes: list[str] | None = None) -> None:
        self.shards, self.format, self.classes = shards, format, classes
        self.kind, self.fields, readers = format.kind, format.fields, shards.readers
        self.name = repr(readers[0].path) + f" and {len(readers) - 1} more" * (len(readers) > 1)
        self.mean_bytes = mean_bytes(shards)

    def __len__(self) -> int:
        return len(self.shards)

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        return self.shards.read_block(positions, compiled=compiled)

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        return self.format.parse(block)

    def stored_sample(self, position: int) -> Any:
        return self.format.sample(self.shards[position])

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.shards.stored_sizes(positions)

    def labels(self, positions: np.ndarray) -> Any:
        quickly = self.format.labels(self.shards, positions)
        return super().labels(positions) if quickly is None else quickly

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages | None:
        return self.format.image_heads(self.shards, positions, name, size)

    def forget(self, position: int) -> bool:
        reader = self.shards.readers[self.shards.first.searchsorted(position, "right") - 1]
        if reader.table.columns.crcs is not None:  # The bytes were checked, and read again if they failed.
            return False
        return reader.file.forget(
            self.locate(position)[2] or 0, int(self.stored_sizes(np.array([position]))[0])
        )

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        return self.shards.locate(position)

    @property
    def fingerprint(self) -> str:
        return self.shards.fingerprint

    def had_fingerprint(self, fingerprint: str) -> bool:
        return fingerprint == self.fingerprint or fingerprint == self.shards.fingerprint_ignoring_links()

    def close(self) -> None:
        self.shards.close()


class RecordSamples(Subset):
    """The records that are samples: in a face set, not those that list its identities."""

    whole: RecordSource

    def spread(self) -> tuple[np.ndarray, Rows | None]:
        positions = spread_of(len(self), self.mean_bytes)
        records = self.in_whole(positions)
        kept, block = _looked_at.pop(self.shards, (records[:0], None))
        if block is None or not np.isin(records, kept).all():
            return super().spread()
        return self.intact_rows(select(block, kept.searchsorted(records)), positions, {})

    @property
    def shards(self) -> Shards:
        return self.whole.shards

    @property
    def format(self) -> PayloadFormat:
        return self.whole.format


def mean_bytes(shards: Shards) -> int:
    return shards.nbytes // max(1, len(shards))


def keep_for_spread(shards: Shards, records: np.ndarray, block: Block) -> None:
    """Spare a loader reading again the records by which its files were recognised. Only the last are kept."""
    _looked_at.clear()
    if block.data.nbytes <= _MOST_KEPT_BYTES:
        _looked_at[shards] = records, block
