"""What the loader, the service and the toolbox need of a dataset, whatever holds it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from isal.isal_zlib import crc32

from recordio.buffers import BufferPool
from recordio.damage import DamagedRows
from recordio.errors import CorruptRecordError
from recordio.fields.base import Fields
from recordio.fields.images import EncodedImages
from recordio.fields.rows import Rows
from recordio.fields.schema import Schema, describe
from recordio.lazy import cached_property
from recordio.records.blocks import SPARE, Block

_SPREAD_SAMPLES, _SPREAD_BYTES = 32, 32 << 20
_SPREAD_CHUNKS = 3
_FRAMING = 64  # Bytes between records that are not worth leaving out of a copy.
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
    # If runs of samples can only be read whole: the first position of each. They are then the chunks.
    chunk_starts: np.ndarray | None = None
    # If reading at random is very slow: what to tell a user who asks for such an order.
    random_access_warning: str | None = None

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

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages | None:
        """About the first `size` bytes of each image in a field, unchecked, if that is cheaper than `read`.

        A row for which they cannot be had is empty.
        """
        return None

    def forget(self, position: int) -> bool:
        """Drop any cached copy of a sample that proved damaged. True if a new read may give other bytes."""
        return False

    def had_fingerprint(self, fingerprint: str) -> bool:
        """Whether this is its fingerprint, or was in an earlier release."""
        return fingerprint == self.fingerprint

    def stored_sample(self, position: int) -> Any:
        """One sample's stored values as a dict or tuple, or None if only `parse` gives them.

        It spares a lone sample the cost of columns. If it raises ValueError, `parse` explains or copes.
        """
        return None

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
        positions, starts = spread_of(len(self), self.mean_bytes), self.chunk_starts
        if starts is not None and len(starts) > _SPREAD_CHUNKS:  # Each that is touched is read whole.
            bounds, each = np.append(starts, len(self)), -(-len(positions) // _SPREAD_CHUNKS)
            chosen = np.linspace(0, len(starts) - 1, _SPREAD_CHUNKS).astype(np.int64)
            positions = np.unique(np.linspace(bounds[chosen], bounds[chosen + 1] - 1, each).astype(np.int64))
        return self.intact_rows(self.read(positions), positions, {})

    def intact_rows(
        self, block: Block, positions: np.ndarray, damaged: dict[int, str]
    ) -> tuple[np.ndarray, Rows | None]:
        """As `rows`, of the samples that can be parsed, with their positions. `damaged` gets the others."""
        while len(positions):
            try:
                return positions, self.rows(block, positions)
            except DamagedRows as damage:
                damaged |= damage.within(positions).reasons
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
        self.random_access_warning = whole.random_access_warning
        if whole.chunk_starts is not None:
            self.chunk_starts = self._starts_of(whole.chunk_starts)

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

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages | None:
        return self.whole.image_heads(self.in_whole(positions), name, size)

    def forget(self, position: int) -> bool:
        return self.whole.forget(int(self.chosen[position]))

    def stored_sample(self, position: int) -> Any:
        return self.whole.stored_sample(int(self.chosen[position]))

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        return self.whole.locate(int(self.chosen[position]))

    @cached_property
    def fingerprint(self) -> str:
        return self.whole.fingerprint + self._suffix

    def had_fingerprint(self, fingerprint: str) -> bool:
        of_whole = fingerprint.removesuffix(self._suffix)
        return of_whole != fingerprint and self.whole.had_fingerprint(of_whole)

    def close(self) -> None:
        self.whole.close()

    @cached_property
    def _suffix(self) -> str:
        chosen = repr(self.chosen).encode() if isinstance(self.chosen, range) else self.chosen.data
        return f"-{crc32(chosen):08x}"

    def _starts_of(self, starts: np.ndarray) -> np.ndarray | None:
        """The whole's chunks as positions here, unless its samples have been reordered."""
        chosen = self.chosen
        if isinstance(chosen, range):
            found = np.maximum(0, -((chosen.start - starts) // chosen.step)) if chosen.step > 0 else None
        else:
            found = chosen.searchsorted(starts) if (chosen[1:] >= chosen[:-1]).all() else None
        return None if found is None else np.unique(found[found < len(chosen)])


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


def rows_by_number(numbers: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each number that occurs, such as a file's, with the rows that have it."""
    order = numbers.argsort(kind="stable")
    ranked = numbers[order]
    # `np.split` and `np.diff` would take several times as long on a batch's few rows.
    cuts = [0, *((ranked[1:] != ranked[:-1]).nonzero()[0] + 1).tolist(), len(order)]
    return [(ranked.item(start), order[start:end]) for start, end in pairwise(cuts) if end > start]


def select(block: Block, rows: np.ndarray) -> Block:
    """Some rows of a block, in its memory."""
    damaged = enumerate(rows.tolist()) if block.errors else ()
    errors = {at: block.errors[row] for at, row in damaged if row in block.errors}
    return Block(block.data, block.starts[rows], block.sizes[rows], errors)


def interleave(pieces: list[tuple[np.ndarray, Block]], count: int) -> Block:
    """A new block of `count` rows, with a copy of each piece's records at its rows."""
    starts, sizes, end = np.empty(count, np.int64), np.empty(count, np.int64), 0
    errors: dict[int, CorruptRecordError] = {}
    copies: list[tuple[Any, list[tuple[int, int, int]]]] = []
    for rows, block in pieces:
        if not len(rows):
            continue
        low, high = int(block.starts.min()) & ~3, int((block.starts + block.sizes).max())
        rooms = block.sizes + 3 & ~3
        if high - low <= int(rooms.sum()) + _FRAMING * len(rows):  # They lie together, so one copy does.
            starts[rows] = block.starts + (end - low)
            copies.append((block.data, [(end, low, high - low)]))
            end += high - low + 3 & ~3
        else:
            starts[rows] = tos = end + np.cumsum(rooms) - rooms
            spans = zip(tos.tolist(), block.starts.tolist(), block.sizes.tolist(), strict=True)
            copies.append((block.data, list(spans)))
            end += int(rooms.sum())
        sizes[rows] = block.sizes
        errors |= {int(rows[at]): error for at, error in block.errors.items()}
    joined = Block(BufferPool().empty((end + SPARE,)), starts, sizes, errors)
    joined.data[-SPARE:] = 0
    for data, own in copies:
        # NumPy lets go of the GIL for a large copy, and a memoryview is quicker for a small one.
        out, data = (joined.data, data) if len(own) == 1 else (joined.data.data, data.data)
        for to, start, size in own:
            out[to : to + size] = data[start : start + size]
    return joined
