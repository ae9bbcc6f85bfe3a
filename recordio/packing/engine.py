"""The one packer: images are sized, read and converted on threads, and come back in their order.

Each of the three stages learns how much memory the next will take, so all work in flight is bounded by bytes.
"""

import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

from recordio.cores import default_threads
from recordio.errors import RecordIOError
from recordio.images import kernels
from recordio.images.codec import ImageError
from recordio.limits import MAX_RECORD_BYTES
from recordio.packing.conversion import Conversion, Memory, Outcome
from recordio.packing.memory import batches, malloc_retaining, map_within, trim_malloc
from recordio.workers import Pool

DEFAULT_MEMORY_MB = 256

_BATCH_ITEMS, _BATCH_BYTES = 256, 16 << 20
_WORTH_TRIMMING_BYTES = 64 << 20
# After the first bad image the search goes on this far, so that one run names several.
_LOOK_FURTHER = 512
_NAMED_IN_AN_ERROR = 20

Progress = Callable[[int, int | None], None]  # Called with the count done and the total, if it is known.


class Item(NamedTuple):
    """An image to pack, and everything else in its record."""

    name: str  # For messages.
    source: str | bytes  # A path, or the bytes themselves.
    key: int | str
    header: bytes
    trailer: bytes = b""


@dataclass
class Summary:
    """What was written, what was not, and what the user should know."""

    path: str
    records: int = 0
    classes: list[str] | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)  # Each one's name, and why.
    notes: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Image:
    """An item on its way through the stages."""

    item: Item
    content: Outcome | None  # None until its file is read.
    size: int
    memory: Memory | None = None  # What converting it takes, if that is to be done.


_Batch = tuple[list[_Image], int]  # With the bytes that its next stage takes.


@dataclass
class Engine:
    conversion: Conversion
    threads: int | None = None
    skip_bad: bool = False
    progress: Progress | None = None
    memory_mb: int = DEFAULT_MEMORY_MB

    def payloads(
        self, items: Iterable[Item], total: int | None, summary: Summary
    ) -> Generator[tuple[Item, bytes], None, None]:
        """Each good item with its record's payload. Raises at the end if the result must not be kept."""
        threads, memory = self.threads or default_threads(), self.memory_mb * 10**6
        done = 0
        give_up = None
        with malloc_retaining(memory // 4 // (threads + 1)), closing(Pool(threads)) as pool:
            for batch in self._converted(items, total or 0, pool, memory):
                for image in batch:
                    if not isinstance(image.content, bytes):
                        summary.skipped.append((image.item.name, str(image.content)))
                        give_up = None if self.skip_bad else give_up or done + _LOOK_FURTHER
                    elif give_up is None:
                        summary.records += 1
                        yield image.item, b"".join((image.item.header, image.content, image.item.trailer))
                    image.content = None  # The stages still refer to their last batches.
                done += len(batch)
                if give_up is not None and done >= give_up:
                    break
                if self.progress:
                    self.progress(done, total)
        self.conclude(summary)

    def _converted(
        self, items: Iterable[Item], total: int, pool: Pool, memory: int
    ) -> Iterator[list[_Image]]:
        for_archives, for_files, for_pixels = memory // 32, memory // 8, memory * 4 // 5

        def per_batch(budget: int) -> int:
            """Small enough that every thread has a batch, with a few more waiting."""
            return min(budget // (pool.size + 4), _BATCH_BYTES)

        # A tar file's images are in memory already. Their items give them up, so that each is held once.
        images = (
            _Image(item, None, 0)
            if isinstance(item.source, str)
            else _Image(item._replace(source=b""), item.source, len(item.source))
            for item in items
        )
        listed = batches(((image, image.size) for image in images), per_batch(for_files), _BATCH_ITEMS)
        sized = map_within(pool, partial(_stat, per_batch(for_files)), listed, for_archives)
        read_batch = partial(_read, self.conversion, per_batch(for_pixels))
        read = map_within(pool, read_batch, chain.from_iterable(sized), for_files)
        converter = _Converter(self.conversion, total, 2 * per_batch(for_pixels))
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


def _stat(batch_bytes: int, images: list[_Image]) -> list[_Batch]:
    for image in images:
        if isinstance(path := image.item.source, bytes):
            continue
        try:
            status = os.stat(path)
        except OSError as error:
            image.content = ImageError(f"{error.strerror}: {path!r}")
            continue
        if not stat.S_ISREG(status.st_mode):
            image.content = ImageError("not a regular file")
        elif not 0 < status.st_size <= MAX_RECORD_BYTES:
            image.content = ImageError("too large for one record" if status.st_size else "the file is empty")
        else:
            image.size = status.st_size
    return list(batches(((image, image.size) for image in images), batch_bytes, _BATCH_ITEMS))


def _read(conversion: Conversion, batch_bytes: int, images: list[_Image]) -> list[_Batch]:
    for image in images:
        try:
            if image.content is None:
                image.content = _read_file(image.item.source, image.size)
            if isinstance(image.content, bytes):
                image.memory = conversion.memory(image.content)
        except OSError as error:
            image.content = ImageError(f"{error.strerror}: {image.item.source!r}")
        except ImageError as error:
            image.content = ImageError(str(error))  # A new one, as a traceback would hold the file's bytes.
    needs = [image.memory or (image.size, 0) for image in images]
    # A batch decodes one image at a time, but part of each scratch counts, so that no batch takes long.
    sized = ((at, held + scratch // 8) for at, (held, scratch) in enumerate(needs))
    return [
        ([images[at] for at in rows], sum(needs[at][0] for at in rows) + max(needs[at][1] for at in rows))
        for rows, _ in batches(sized, batch_bytes, _BATCH_ITEMS)
    ]


def _read_file(path: str | bytes, size: int) -> bytes:
    # Not blocking, in case a named pipe has taken the file's place.
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        data = os.read(file, size + 1)
        while len(data) < size and (more := os.read(file, size + 1 - len(data))):
            data += more
    finally:
        os.close(file)
    if len(data) != size:
        raise ImageError("the file changed while it was being packed")
    return data


class _Converter:
    """Converts batches, and frees the kernels' scratch memory when their sizes change.

    The kernels keep it for the next image, where the budget does not count it.
    """

    def __init__(self, conversion: Conversion, total: int, ordinary_bytes: int) -> None:
        self._conversion, self._total = conversion, total
        self._ordinary_bytes = self._latest_bytes = ordinary_bytes

    def convert(self, batch: _Batch) -> list[_Image]:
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
