"""Several indexed files as one numbered run of samples."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from isal.isal_zlib import crc32

from recordio.buffers import BufferPool
from recordio.errors import RecordIOError
from recordio.fields.images import EncodedImages
from recordio.records.blocks import SPARE, Block
from recordio.sources.base import Source
from recordio.sources.options import Opening
from recordio.sources.sharded.indexing import for_each
from recordio.sources.sharded.streams import Scratch, Unpack, Unpacked
from recordio.storage.files import File
from recordio.storage.ranges import RangeReader


class ShardedSource(Source):
    """`counts` are the files' samples. `contents` tell the samples from any others, wherever they lie."""

    def __init__(self, files: Sequence[File], counts: Sequence[int], contents: Sequence[object]) -> None:
        self.files = list(files)
        self.name = repr(files[0].path) + f" and {len(files) - 1} more" * (len(files) > 1)
        # Each file's first position, and then the count of all.
        self.first = np.cumsum([0, *counts], dtype=np.int64)
        self._bases = np.cumsum([0, *(file.size for file in files)], dtype=np.int64)
        self.mean_bytes = int(self._bases[-1]) // max(1, len(self))
        self._contents = hashlib.blake2b(repr(contents).encode(), digest_size=16).hexdigest()
        self._ranges, self.pool = RangeReader(self.files), BufferPool()

    def __len__(self) -> int:
        return int(self.first[-1])

    @property
    def fingerprint(self) -> str:
        meaning = self._contents, self.kind, list(self.fields or ()), self.classes
        return hashlib.blake2b(repr(meaning).encode(), digest_size=16).hexdigest()

    def depends_on(self, values: np.ndarray) -> None:
        """Make these part of the fingerprint."""
        self._contents += f" {crc32(values.data):08x}"

    def close(self) -> None:
        for file in self.files:
            file.close()
        self.pool.clear()

    def file_numbers(self, positions: np.ndarray) -> np.ndarray:
        return self.first.searchsorted(positions, "right") - 1

    def split(self, position: int) -> tuple[int, int]:
        """Which file holds a position, and where in it."""
        number = int(self.first.searchsorted(position, "right")) - 1
        return number, position - int(self.first[number])

    def fetch(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, compiled: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ranges of the files, back to back in the order that they are stored.

        Returns the buffer, where each range begins in it, and that order.
        """
        order = (offsets + self._bases[which]).argsort(kind="stable")
        data, bounds = self.buffer(sizes[order])
        if len(order):
            self._ranges.read(which[order], offsets[order], bounds, data, compiled=compiled)
        starts = np.empty(len(order), np.int64)
        starts[order] = bounds[:-1]
        return data, starts, order

    def heads(
        self, positions: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, most: int
    ) -> EncodedImages:
        """The first bytes of one image of each sample, unchecked."""
        sizes = sizes.astype(np.int64).clip(0, most)
        data, starts, _ = self.fetch(self.file_numbers(positions), offsets, sizes, False)
        return EncodedImages(data, starts, sizes)

    def mark(self, block: Block, row: int, position: int, reason: str) -> None:
        """Say that a row of a block is damaged."""
        block.errors[row], block.sizes[row] = self.damage(position, reason), 0

    def buffer(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Room for a block's payloads, and their bounds in it."""
        bounds = np.zeros(len(sizes) + 1, np.int64)
        sizes.cumsum(out=bounds[1:])
        data = self.pool.empty((int(bounds[-1]) + SPARE,))
        data.data[-SPARE:] = bytes(SPARE)
        return data, bounds

    def joined(self, pieces: Sequence[bytes | memoryview]) -> tuple[np.ndarray, np.ndarray]:
        """As `buffer`, filled."""
        data, bounds = self.buffer(np.fromiter(map(len, pieces), np.int64, len(pieces)))
        view = data.data
        for start, piece in zip(bounds.tolist(), pieces, strict=False):
            view[start : start + len(piece)] = piece
        return data, bounds


def words(data: np.ndarray) -> np.ndarray:
    """The 32-bit word at each offset."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))


@contextmanager
def opened(paths: Sequence[str], opening: Opening) -> Iterator[list[File]]:
    """The files, which stay open unless an error is raised."""
    files = for_each(opening.open, paths, paths)
    try:
        yield files
    except BaseException:
        for file in files:
            file.close()
        raise


def unpacked(file: File, unpack: Unpack, scratch: Scratch, opening: Opening) -> File:
    """A plain copy of a compressed file. Only `pack` gets one: a shuffle would unpack it over and over."""
    if not opening.packing:
        raise RecordIOError(
            f"{file.path} is compressed, so it can only be read from its start. "
            "Copy it with `recordio pack`, or unpack it."
        )
    return Unpacked(file, unpack, scratch)
