"""Exact duplicates, in eight bytes a record: a cheap signature for all, and a digest for the few alike."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from isal.isal_zlib import crc32

from recordio.images import codec
from recordio.records import framing
from recordio.records.shards import Block, Shards
from recordio.sources.rec.extras import MAGIC as EXTRA_MAGIC
from recordio.sources.rec.extras import split_extra
from recordio.sources.rec.header import HEADER, split_header
from recordio.upkeep.reading import STEP, payloads

_MIX = np.uint64(0x9E3779B97F4A7C15)
_LOOKED_AT = 8


class Duplicates:
    """Image records are compared by their images alone, as their ids differ. Others are compared whole."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._position_bits = np.uint64(max(1, len(shards).bit_length()))
        # A signature with the position in its low bits, so that sorting in place is all it takes.
        self._entries = np.arange(len(shards), dtype=np.uint64)
        some = np.linspace(0, len(shards) - 1, min(len(shards), _LOOKED_AT)).astype(np.int64)
        self._images = any(codec.is_image(_image(payload or b"")) for payload in payloads(shards, some))

    def add(self, positions: np.ndarray, block: Block) -> None:
        """Safe on several threads at once."""
        sizes, signatures = (_image_signatures if self._images else _payload_signatures)(block)
        signatures = (signatures + sizes.astype(np.uint64)) * _MIX
        # Empty images and damaged records are duplicates of nothing.
        signatures[sizes == 0 if self._images else list(block.errors)] = 0
        self._entries[positions] |= signatures >> self._position_bits << self._position_bits

    def groups(self) -> list[list[int]]:
        """The positions of each set of equal records. Call it once."""
        self._entries.sort()
        found: dict[bytes, list[int]] = {}
        alike = np.sort(np.concatenate([np.empty(0, np.int64), *self._sharing_signatures()]))
        for position, payload in zip(alike.tolist(), payloads(self._shards, alike), strict=True):
            if payload is not None:
                digest = hashlib.sha256(_image(payload) if self._images else payload).digest()
                found.setdefault(digest, []).append(position)
        return [positions for positions in found.values() if len(positions) > 1]

    def _sharing_signatures(self) -> Iterator[np.ndarray]:
        bits = self._position_bits
        for start in range(0, len(self._entries), STEP):
            entries = self._entries[max(0, start - 1) : start + STEP + 1]
            same = (entries[1:] >> bits == entries[:-1] >> bits) & (entries[1:] >> bits != 0)
            alike = np.append(same, False) | np.append(False, same)
            own = slice(start > 0, (start > 0) + STEP)
            yield (entries[own][alike[own]] & (np.uint64(1) << bits) - np.uint64(1)).astype(np.int64)


def _image(payload: bytes) -> bytes:
    with suppress(ValueError):
        return bytes(split_extra(split_header(payload)[-1])[0])
    return b""


def _image_signatures(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Four words of an image's compressed data tell it from nearly all others."""
    words = block.data.view("<u4")
    starts = block.starts + HEADER.size + 4 * words[block.starts >> 2].astype(np.int64)
    ends = block.starts + block.sizes
    sizes = np.maximum(ends - starts, 0)
    for row in np.flatnonzero((block.data[ends - 1] == EXTRA_MAGIC[-1]) & (sizes > 0)).tolist():
        sizes[row] = len(_image(block[row]))
    lengths = sizes >> 2
    places = np.stack([lengths >> 1, lengths * 3 >> 2, lengths - 5, lengths - 2]).clip(0) + (starts >> 2)
    sampled = np.where(lengths > 0, words.take(places, mode="clip"), 0).astype(np.uint64)
    return sizes, (sampled[0] << 32 | sampled[1]) * _MIX ^ (sampled[2] << 32 | sampled[3]) * _MIX * _MIX


def _payload_signatures(block: Block) -> tuple[np.ndarray, np.ndarray]:
    crcs = block.crcs
    if crcs is None or not crcs.all():
        view, ends = block.data.data, (block.starts + (block.sizes + 3 & ~3)).tolist()
        sums = [
            crc32(view[start - 8 : end], framing.CRC_SEED)
            for start, end in zip(block.starts.tolist(), ends, strict=True)
        ]
        crcs = np.array(sums, np.uint32)
    return block.sizes, (crcs.astype(np.uint64) + np.uint64(1)) << 30
