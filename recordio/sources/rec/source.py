"""One or more `.rec` files as a source."""

from typing import Any

import numpy as np

from recordio.fields.rows import Rows
from recordio.records.shards import Block, Shards
from recordio.sources.base import Source, Subset
from recordio.sources.rec.formats import PayloadFormat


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

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.shards.stored_sizes(positions)

    def labels(self, positions: np.ndarray) -> Any:
        quickly = self.format.labels(self.shards, positions)
        return super().labels(positions) if quickly is None else quickly

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        return self.shards.locate(position)

    @property
    def fingerprint(self) -> str:
        return self.shards.fingerprint

    def close(self) -> None:
        self.shards.close()


class RecordSamples(Subset):
    """The records that are samples: in a face set, not those that list its identities."""

    whole: RecordSource

    @property
    def shards(self) -> Shards:
        return self.whole.shards

    @property
    def format(self) -> PayloadFormat:
        return self.whole.format


def mean_bytes(shards: Shards) -> int:
    return shards.nbytes // max(1, len(shards))
