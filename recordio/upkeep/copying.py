"""Copying records to a new dataset in bulk, checked on the way."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from recordio.images import codec
from recordio.packing import faces
from recordio.packing.engine import Summary
from recordio.packing.memory import map_within
from recordio.records.reader import as_positions
from recordio.records.shards import Block, Shards
from recordio.records.writer import RecordWriter
from recordio.sources.rec.header import split_header
from recordio.sources.rec.labelled import Headers
from recordio.sources.rec.summary import extend_summary
from recordio.upkeep.reading import IMAGE_KINDS, Positions, Progress, runs
from recordio.workers import Pool

# The next runs are read and checked while this one is written.
_READ_AHEAD_BYTES = 48 << 20


def summarise_labels(meta: dict[Any, Any], before: int, block: Block) -> None:
    """As `Writer` does for each record, but for the block that follows the first `before`."""
    headers = Headers(block)
    if (headers.bodies > block.sizes).any():
        meta.pop("labels", None)
        return
    narrowest, widest = int(headers.widths.min()), int(headers.widths.max())
    labels = headers.nth_labels() if widest == 1 else headers.all_labels()
    extend_summary(meta, before, len(block), labels.data, narrowest, widest)


class Copier:
    """Fills one writer. Given `face_labels`, those of all that is to come, it makes an InsightFace set."""

    def __init__(
        self,
        writer: RecordWriter,
        kind: str,
        *,
        keep_keys: bool = True,
        face_labels: np.ndarray | None = None,
        advance: Callable[[int], None],
    ) -> None:
        self.summary = Summary(writer.path)
        self._writer, self._keep_keys, self._advance = writer, keep_keys, advance
        self._has_labels = kind in IMAGE_KINDS and face_labels is None
        self._face_labels = face_labels
        self._face_keys = None if face_labels is None else faces.face_keys(face_labels)

    def copy(
        self, shards: Shards, positions: Positions, edit: Callable[[Block], Block] | None = None
    ) -> None:
        """Add the records at `positions` of one file. Damage raises."""
        (reader,) = shards.readers

        def read(run: np.ndarray) -> tuple[np.ndarray, Block]:
            block = shards.read_block(run)
            if block.errors:
                raise block.errors[min(block.errors)]
            return run, edit(block) if edit else block

        sized = ((run, int(shards.stored_sizes(run).sum())) for run in runs(shards, positions))
        with closing(Pool(1)) as pool:
            for run, block in map_within(pool, read, sized, _READ_AHEAD_BYTES):
                keys = reader.keys.take(run) if self._keep_keys else None
                if self._face_keys is not None:
                    keys = as_positions(self._face_keys[self.summary.records :][: len(run)])
                self._writer.write_block(block, keys)
                if self._has_labels:
                    summarise_labels(self._writer.meta, self.summary.records, block)
                self.summary.records += len(run)
                self._advance(len(run))

    def finish(self) -> Summary:
        if self._face_labels is not None:
            self.summary.notes += faces.write_identities(self._writer, self._face_labels)
        self.summary.classes = self._writer.meta.get("classes")
        return self.summary


def inherited(meta: dict[Any, Any]) -> dict[Any, Any]:
    """The metadata of a manifest that also holds for any subset of its records."""
    return {name: value for name, value in meta.items() if name != "labels"}


def progress_counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    return advance


def image_size(payloads: Sequence[bytes]) -> tuple[int, int]:
    """The size of the first of these image records that has one, for a `property` file."""
    for payload in payloads:
        try:
            return codec.describe(split_header(payload)[-1])[1:]
        except (codec.ImageError, ValueError):
            continue
    return 0, 0
