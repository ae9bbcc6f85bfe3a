"""The one packer: samples are sized, read and converted on threads, and come back in their order.

Each of the three stages learns how much memory the next will take, so all work in flight is bounded by bytes.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from recordio.cores import default_threads
from recordio.errors import RecordIOError
from recordio.images import kernels
from recordio.images.codec import ImageError
from recordio.packing.conversion import Conversion, Memory, Outcome
from recordio.packing.memory import batches, malloc_retaining, map_within, trim_malloc
from recordio.packing.payloads import Payloads
from recordio.sources.intact import parse_intact, true_sizes
from recordio.workers import Pool

DEFAULT_MEMORY_MB = 256

_BATCH_ITEMS, _BATCH_BYTES = 256, 16 << 20
_DECODED_ITEMS = 2  # Reading decodes masks, which take far more room than their files.
_WORTH_TRIMMING_BYTES = 64 << 20
# After the first bad image the search goes on this far, so that one run names several.
_LOOK_FURTHER = 512
_NAMED_IN_AN_ERROR = 20

Progress = Callable[[int, int | None], None]  # Called with the count done and the total, if it is known.


@dataclass
class Summary:
    """What was written, what was not, and what the user should know."""

    path: str
    records: int = 0
    classes: list[str] | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Each one's name, and why.
    notes: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Sample:
    """A sample on its way through the stages."""

    position: int
    content: Outcome  # The image that is converted, or why the sample is bad.
    rest: Any = None  # What else its record holds.
    memory: Memory | None = None  # What converting it takes, if that is to be done.


_Batch = tuple[list[_Sample], int]  # With the bytes that its next stage takes.


@dataclass
class Engine:
    conversion: Conversion
    threads: int | None = None
    skip_bad: bool = False
    progress: Progress | None = None
    memory_mb: int = DEFAULT_MEMORY_MB

    def copy(self, payloads: Payloads, positions: np.ndarray, summary: Summary) -> None:
        """Write these samples in this order. Raises at the end if the result must not be kept."""
        threads, memory = self.threads or default_threads(), self.memory_mb * 10**6
        done = 0
        give_up = None
        with malloc_retaining(memory // 4 // (threads + 1)), closing(Pool(threads)) as pool:
            for batch in self._converted(payloads, positions, pool, memory):
                for sample in batch:
                    fault = None if isinstance(sample.content, bytes) else str(sample.content)
                    if isinstance(sample.content, bytes) and give_up is None:
                        fault = payloads.write(sample.position, sample.content, sample.rest)
                        summary.records += fault is None
                    if fault is not None:
                        summary.skipped.append((payloads.describe(sample.position), fault))
                        give_up = None if self.skip_bad else give_up or done + _LOOK_FURTHER
                    sample.content, sample.rest = b"", None  # The stages still refer to their last batches.
                done += len(batch)
                if give_up is not None and done >= give_up:
                    break
                if self.progress:
                    self.progress(done, len(positions))
        self.conclude(summary)

    def _converted(
        self, payloads: Payloads, positions: np.ndarray, pool: Pool, memory: int
    ) -> Iterator[list[_Sample]]:
        for_files, for_pixels = memory // 6, memory * 4 // 5

        def per_batch(budget: int) -> int:
            """Small enough that every thread has a batch, with a few more waiting."""
            return min(budget // (pool.size + 4), _BATCH_BYTES)

        def cut(run: np.ndarray) -> list[tuple[list[int], int]]:
            # Each is in memory twice while it is read.
            sizes = zip(run.tolist(), (2 * true_sizes(payloads.source, run)).tolist(), strict=True)
            return list(
                batches(sizes, per_batch(for_files), _DECODED_ITEMS if payloads.has_masks else _BATCH_ITEMS)
            )

        runs = ((positions[at : at + _BATCH_ITEMS], 0) for at in range(0, len(positions), _BATCH_ITEMS))
        read_batch = partial(_read, payloads, self.conversion, per_batch(for_pixels))
        read = map_within(pool, read_batch, chain.from_iterable(map_within(pool, cut, runs, 0)), for_files)
        converter = _Converter(self.conversion, len(positions), 2 * per_batch(for_pixels))
        ready = ((batch, batch[1]) for batch in chain.from_iterable(read))
        return map_within(pool, converter.convert, ready, for_pixels)

    def conclude(self, summary: Summary) -> None:
        """Raise if anything was left out unasked, or if nothing is left."""
        if summary.records and (self.skip_bad or not summary.skipped):
            return
        lines = [f"  {name}: {why}" for name, why in summary.skipped[:_NAMED_IN_AN_ERROR]]
        if len(summary.skipped) > len(lines):
            lines.append("  and more")
        if not lines:
            raise RecordIOError(f"{summary.path} was not written: there is nothing to pack.")
        advice = "None could be packed." if self.skip_bad else "Mend them, or use `recordio pack --skip-bad`."
        raise RecordIOError("\n".join([f"{summary.path} was not written. Unreadable:", *lines, advice]))


def _read(payloads: Payloads, conversion: Conversion, batch_bytes: int, wanted: list[int]) -> list[_Batch]:
    source, positions = payloads.source, np.array(wanted, np.int64)
    intact, rows, faults = parse_intact(source, source.read(positions), positions)
    parts = iter(payloads.take_apart(rows, intact) if rows else ())
    samples, needs = [], []
    for position in wanted:
        sample, held, scratch = _Sample(position, b""), 0, 0
        try:
            if position in faults:
                where = source.locate(position)[0] if faults[position].startswith("No such") else None
                raise ImageError(faults[position] + f": {where!r}" * bool(where))
            image, sample.rest = next(parts)
            held, scratch = payloads.check(sample.rest), 0
            if image == b"":
                raise ImageError("the file is empty")
            if image is not None:
                sample.content, sample.memory = image, conversion.memory(image)
                more, scratch = sample.memory or (len(image), 0)
                held += more
        except ImageError as error:
            sample.content = ImageError(str(error))  # A new one, as a traceback would hold the file's bytes.
        samples.append(sample)
        needs.append((held, scratch))
    # A batch decodes one image at a time, but part of each scratch counts, so that no batch takes long.
    sized = ((at, held + scratch // 8) for at, (held, scratch) in enumerate(needs))
    return [
        ([samples[at] for at in some], sum(needs[at][0] for at in some) + max(needs[at][1] for at in some))
        for some, _ in batches(sized, batch_bytes, _BATCH_ITEMS)
    ]


class _Converter:
    """Converts batches, and frees the kernels' scratch memory when their sizes change.

    The kernels keep it for the next image, where the budget does not count it.
    """

    def __init__(self, conversion: Conversion, total: int, ordinary_bytes: int) -> None:
        self._conversion, self._total = conversion, total
        self._ordinary_bytes = self._latest_bytes = ordinary_bytes

    def convert(self, batch: _Batch) -> list[_Sample]:
        images, size = batch[0], max(batch[1], self._ordinary_bytes)
        waiting = [image for image in images if image.memory]
        files = [image.content for image in waiting if isinstance(image.content, bytes)]
        self._release_scratch_unless_like(size)
        if size > _WORTH_TRIMMING_BYTES:
            trim_malloc()
        self._latest_bytes = size
        for image, outcome in zip(waiting, self._conversion(files, self._total), strict=True):
            image.content = outcome if isinstance(outcome, bytes) else ImageError(str(outcome))
        self._release_scratch_unless_like(size)  # Other batches have begun meanwhile.
        return images

    def _release_scratch_unless_like(self, size: int) -> None:
        if not 0.8 < size / self._latest_bytes < 1.25:
            kernels.release_memory()
