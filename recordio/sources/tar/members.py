"""Samples that are runs of a catalog's members: reading them, and checking them against the index."""

from collections.abc import Sequence

import numpy as np
from isal.isal_zlib import crc32

from recordio.fields.images import EncodedImages
from recordio.records import framing
from recordio.records.blocks import Block
from recordio.sources.sharded.source import ShardedSource
from recordio.sources.tar.catalog import Catalog
from recordio.sources.tar.index import UNCHECKED_BYTES, extents
from recordio.storage.files import File

_CHANGED = "differs from when the file was indexed. If that is no damage, run `recordio index` on it"


class MemberSource(ShardedSource):
    """Sample n is the members from `firsts[n]`, `counts[n]` of them. Its payload is their extents."""

    def __init__(
        self,
        files: Sequence[File],
        contents: Sequence[object],
        catalog: Catalog,
        firsts: np.ndarray,
        counts: np.ndarray,
    ) -> None:
        super().__init__(files, np.diff(firsts.searchsorted(catalog.first_members)).tolist(), contents)
        self.catalog, self.firsts, self.counts = catalog, firsts, counts

    def members_of(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The samples' members end to end, and each sample's bounds among them."""
        counts, bounds = self.counts[positions], np.zeros(len(positions) + 1, np.int64)
        counts.cumsum(out=bounds[1:])
        return np.arange(bounds[-1]) + (self.firsts[positions] - bounds[:-1]).repeat(counts), bounds

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        numbers, bounds = self.members_of(positions)
        return np.add.reduceat(extents(self.catalog.members[numbers]), bounds[:-1])

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        numbers, bounds = self.members_of(positions)
        members = self.catalog.members[numbers]
        sizes, which = extents(members), self.file_numbers(positions).repeat(self.counts[positions])
        data, starts, order = self.fetch(which, members["start"], sizes, compiled)
        ends = starts + sizes
        block = Block(data, starts[bounds[:-1]], np.add.reduceat(sizes, bounds[:-1]))
        words = np.append(0, ends[order]) >> 2
        if not framing.all_match(data.view(framing.WORD), words, members["crc"][order]):
            for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
                if crc32(data.data[start + UNCHECKED_BYTES : end]) != members["crc"][at]:
                    row = int(bounds.searchsorted(at, "right")) - 1
                    self.files[which[at]].forget(int(members["start"][at]), end - start)
                    self.mark(block, row, positions[row], f"{self.catalog.name(numbers[at])} {_CHANGED}")
        apart = starts[1:] != ends[:-1]
        apart[bounds[1:-1] - 1] = False
        if np.count_nonzero(apart):  # Members out of order, or a sample that is asked for twice.
            spans = zip(starts.tolist(), ends.tolist(), strict=True)
            block.data, edges = self.joined([data.data[start:end] for start, end in spans])
            block.starts = edges[bounds[:-1]]
        return block

    def contents(self, block: Block, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The samples' members, where each one's content begins in the block, and the samples' bounds."""
        numbers, bounds = self.members_of(positions)
        members = self.catalog.members[numbers]
        sizes = extents(members)
        starts = sizes.cumsum() - sizes
        starts += (block.starts - starts[bounds[:-1]]).repeat(self.counts[positions]) + members["head"]
        return members, starts, bounds

    def holds_images(self, name: str) -> np.ndarray:
        """Which of the catalog's extensions are those of an image field."""
        return self.catalog.is_image

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages:
        members = self.catalog.members[self.members_of(positions)[0]]
        own = self.holds_images(name)[members["extension"]]
        images = np.zeros(len(positions), members.dtype)
        images[np.arange(len(positions)).repeat(self.counts[positions])[own]] = members[own]
        return self.heads(positions, images["start"] + images["head"], images["size"], size)

    def locate(self, position: int) -> tuple[str, str, int]:
        member = self.catalog.members[self.firsts[position]]
        return (
            self.files[self.split(position)[0]].path,
            self.catalog.key(int(member["group"])),
            int(member["start"]),
        )
