"""What the loader, the service and the toolbox need of a dataset, whatever holds it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from isal.isal_zlib import crc32

from recordio.damage import DamagedRows
from recordio.errors import CorruptRecordError
from recordio.fields.base import Fields
from recordio.fields.rows import Rows
from recordio.fields.schema import Schema, describe
from recordio.lazy import cached_property
from recordio.records.blocks import Block

_SPREAD_SAMPLES, _SPREAD_BYTES = 32, 32 << 20
_SCAN_SAMPLES, _SCAN_BYTES = 1 << 16, 16 << 20


class Source(ABC):
    """Numbered samples. It is safe in threads and after a fork, and pickles.

    Positions are int64 arrays. Reading is apart from parsing, so that a loader can read far ahead.
    """

    # For messages.
    name: str
    # What its samples are, as `Dataset.kind` says.
    kind: str
    # The types of the stored values, or None if only a user's function can tell.
    fields: Fields | None
    # The names of the labels 0, 1, ...
    classes: list[str] | None = None
    # The stored bytes of a typical sample. Chunks are sized by it, so it is part of their order.
    mean_bytes: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        """Each sample's stored bytes, with damage in `errors`. `compiled` allows Numba."""

    @abstractmethod
    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        """The stored values in an undamaged block. Decodes no image. Raises `DamagedRows`."""

    @abstractmethod
    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        """About how many bytes `read` gives for each."""

    @abstractmethod
    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        """A sample's file, key and offset."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The same for a copy, wherever it lies, and another if the samples change."""

    @abstractmethod
    def close(self) -> None: ...

    def labels(self, positions: np.ndarray) -> Any:
        """An array, a list where labels vary in shape, or None. Raises `DamagedRows`."""
        if self.fields is None or "label" not in self.fields:
            return None
        field, labels = self.fields["label"], []
        for rows in self.scan(positions):
            labels += [label if label is None else np.array(label) for label in rows.columns["label"]]
        return labels if field.optional or getattr(field, "ragged", False) else np.array(labels)

    # What follows is the same for all sources.

    def rows(self, block: Block, positions: np.ndarray) -> Rows:
        """As `parse`, of a block that may be damaged."""
        if block.errors:
            raise DamagedRows({row: error.reason for row, error in block.errors.items()})
        return self.parse(block, positions)

    def scan(self, positions: np.ndarray) -> Iterator[Rows]:
        """The stored values of many samples, a few megabytes at a time. Raises `DamagedRows`."""
        for run in runs_by_size(self.stored_sizes, positions):
            try:
                yield self.rows(self.read(positions[run]), positions[run])
            except DamagedRows as damage:
                raise damage.within(range(run.start, run.stop)) from None

    def spread(self) -> tuple[np.ndarray, Rows | None]:
        """A few intact samples from all over the source, with their positions."""
        positions = spread_of(len(self), self.mean_bytes)
        block = self.read(positions)
        while len(positions):
            try:
                return positions, self.rows(block, positions)
            except DamagedRows as damage:
                intact = np.delete(np.arange(len(positions)), list(damage.reasons))
                positions, block = positions[intact], select(block, intact)
        return positions, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def schema(self) -> Schema | None:
        """The types of structured samples' fields, as plain data."""
        return describe(self.fields or {}) if self.kind in ("fields", "protobuf") else None

    def __repr__(self) -> str:
        return f"{self.name}, {len(self)} samples of {self.kind}"

    def damage(self, position: int, reason: str) -> CorruptRecordError:
        return CorruptRecordError(reason, *self.locate(int(position)))


class Subset(Source):
    """The samples of `whole` that are at `chosen`, in that order."""

    def __init__(self, whole: Source, chosen: np.ndarray | range | None = None) -> None:
        self.whole, self.chosen = whole, range(len(whole)) if chosen is None else chosen
        self.name, self.kind, self.fields = whole.name, whole.kind, whole.fields
        self.classes, self.mean_bytes = whole.classes, whole.mean_bytes

    def __len__(self) -> int:
        return len(self.chosen)

    def subset(self, positions: np.ndarray | slice) -> "Subset":
        if isinstance(positions, slice):
            sliced = self.chosen[positions]
            return Subset(self.whole, sliced if isinstance(sliced, range) else sliced.copy())
        return Subset(self.whole, self.in_whole(positions))

    def in_whole(self, positions: np.ndarray) -> np.ndarray:
        if isinstance(self.chosen, range):
            return self.chosen.start + positions * self.chosen.step
        return self.chosen[positions]

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        return self.whole.read(self.in_whole(positions), compiled)

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        return self.whole.parse(block, self.in_whole(positions))

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.whole.stored_sizes(self.in_whole(positions))

    def labels(self, positions: np.ndarray) -> Any:
        return self.whole.labels(self.in_whole(positions))

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        return self.whole.locate(int(self.chosen[position]))

    @cached_property
    def fingerprint(self) -> str:
        chosen = repr(self.chosen).encode() if isinstance(self.chosen, range) else self.chosen.data
        return f"{self.whole.fingerprint}-{crc32(chosen):08x}"

    def close(self) -> None:
        self.whole.close()


def spread_of(count: int, mean_bytes: int) -> np.ndarray:
    """A few positions below `count`, evenly spaced."""
    affordable = max(2, _SPREAD_BYTES // max(1, mean_bytes))
    return np.linspace(0, count - 1, min(count, _SPREAD_SAMPLES, affordable)).astype(np.int64)


def runs_by_size(stored_sizes: Any, positions: np.ndarray) -> Iterator[slice]:
    """Slices of `positions` whose samples come to a few megabytes."""
    for first in range(0, len(positions), _SCAN_SAMPLES):
        runs = np.cumsum(stored_sizes(positions[first : first + _SCAN_SAMPLES])) // _SCAN_BYTES
        starts = [first, *(first + 1 + np.flatnonzero(np.diff(runs))).tolist(), first + len(runs)]
        yield from map(slice, starts, starts[1:])


def select(block: Block, rows: np.ndarray) -> Block:
    """Some rows of a block, in its memory."""
    damaged = enumerate(rows.tolist()) if block.errors else ()
    errors = {at: block.errors[row] for at, row in damaged if row in block.errors}
    return Block(block.data, block.starts[rows], block.sizes[rows], errors)
