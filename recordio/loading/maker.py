"""Makes batches as a pure function of the dataset, the options, the epoch and the step."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice, pairwise

import numpy as np

from recordio.buffers import BufferPool
from recordio.errors import RecordIOError
from recordio.images import kernels
from recordio.lazy import cached_property
from recordio.loading.collate import Stack
from recordio.loading.finishing import Draft, Finisher
from recordio.loading.options import Options
from recordio.loading.prefetch import PREFETCH_BYTES, Run
from recordio.loading.readahead import ReadAhead
from recordio.loading.sampling import Sampler
from recordio.loading.stats import Stats
from recordio.order import Chunked, draws_for
from recordio.rows import DamagedRows, Rows
from recordio.samples.dataset import Dataset
from recordio.samples.recognition import spread_of
from recordio.transforms.base import Size
from recordio.transforms.pipeline import Output, Pipeline

DEFAULT_SIZE = (224, 224)

# A job takes several small steps at once, so that Python's cost for each call is shared by many rows.
_JOB_BYTES = 40 << 20
_MOST_IMAGES_A_JOB, _MOST_ROWS_A_JOB = 256, 2048


class Maker:
    """Safe to call from many threads. With `convert=False`, drafts keep their images in 8 bits."""

    def __init__(
        self, dataset: Dataset, options: Options, threads: int, stats: Stats, *, convert: bool = True
    ) -> None:
        self.dataset, self.options, self._threads, self._stats = dataset, options, threads, stats
        self.schedule = options.schedule(len(dataset))
        self.pipeline = Pipeline([dataset.transform, options.transform])
        self.pool = BufferPool()
        self._channels = dataset.channels if options.channels == "RGB" else options.channels
        self._sampler = Sampler(dataset, options, self.schedule)
        self._convert = convert
        self._read_with(compiled=False)
        size = self.pipeline.image_size(None)
        if options.data_shape and size and size != options.data_shape[1:]:
            raise ValueError(f"the transform gives images of {size}, but data_shape is {options.data_shape}")

    @property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint

    @cached_property
    def output(self) -> Output:
        stacked = isinstance(self.options.collate, Stack)
        first = self.options.layout == "NCHW" and (stacked or self.pipeline.converts)
        return Output(first, self._channels == "BGR", self._fit(), self._convert, pool=self.pool)

    @cached_property
    def finish(self) -> Finisher:
        return Finisher(self.options, self.pipeline, self.output)

    def start(self, epoch: int, wanted: range | None) -> Run:
        shards, options, threads = self.dataset.shards, self.options, self._threads
        stored = shards.nbytes // max(1, len(shards))
        has_images = self.dataset.layout.has_images
        self._read_with(has_images and kernels.expect(len(self.dataset), len(self.dataset) * stored))
        if has_images:
            pixels = math.prod(self.pipeline.image_size(self.output.fit) or (512, 512))
            made, most_rows = 3 * pixels * (4 if self.pipeline.converts else 1), _MOST_IMAGES_A_JOB
        else:
            made, most_rows = stored, _MOST_ROWS_A_JOB
        row_bytes = stored + made
        steps = min(_JOB_BYTES // max(1, row_bytes), most_rows) // options.batch_size
        steps = max(1, min(steps, len(self.schedule.steps()) // (2 * threads)))
        if self.pipeline.has_functions or self.dataset.kind == "decoded":
            # A user's function may be slow, and should not run far ahead of the loop.
            steps = max(1, min(steps, 16 // options.batch_size))
        jobs = min(threads + 1, max(2, PREFETCH_BYTES // max(1, steps * options.batch_size * row_bytes)))
        busy = max(1, min(jobs, len(self.schedule.steps())))
        self.output = replace(self.output, pieces=math.ceil(threads / busy))
        ahead = self.read_ahead(wanted)
        return Run(partial(self.drafts, epoch, ahead=ahead), steps, threads, jobs, ahead.close)

    def read_ahead(self, steps: range | None) -> ReadAhead:
        dataset = self.dataset
        return ReadAhead(self._read, lambda at: dataset.shards.stored_sizes(dataset.records_at(at)), steps)

    def drafts(self, epoch: int, steps: Sequence[int], ahead: ReadAhead) -> list[Draft]:
        slotted = [self.schedule.slots(step) for step in steps]
        slots = np.fromiter(chain.from_iterable(chain.from_iterable(slotted)), np.int64)
        try:
            rows, positions = self._load(epoch, slots, ahead)
        except DamagedRows:
            return [self._around_damage(epoch, real, filler, ahead) for real, filler in slotted]
        except (OSError, MemoryError, RecordIOError):
            raise
        except Exception as error:
            if len(steps) == 1:
                self._blame(error, epoch, slots)
            raise
        drafts, first = [], 0
        for real, filler in slotted:
            own = slice(first, first := first + len(real) + len(filler))
            drafts.append(self._draft(rows[own], epoch, slots[own], positions[own], len(filler)))
        return drafts

    def close(self) -> None:
        self.pool.clear()

    def _draft(self, rows: Rows, epoch: int, slots: np.ndarray, positions: np.ndarray, filler: int) -> Draft:
        if filler:
            rows.filler, positions[-filler:] = filler, len(self.dataset)
        return Draft(rows, epoch, slots, positions)

    def _positions(self, epoch: int, slots: np.ndarray) -> np.ndarray:
        return self._sampler.order(epoch)[slots % len(self.dataset)]

    def _read_with(self, compiled: bool) -> None:
        # Not a method: a cycle through `self` would keep a dropped iterator's memory until a collection.
        self._read = partial(self.dataset.read, compiled=compiled)

    def _load(self, epoch: int, slots: np.ndarray, ahead: ReadAhead | None = None) -> tuple[Rows, np.ndarray]:
        began = time.perf_counter()
        order, positions = self._sampler.order(epoch), self._positions(epoch, slots)
        if ahead and isinstance(order, Chunked):
            block = ahead.block(order, slots, positions, slots < len(self.dataset))
        else:
            block = self._read(positions)
        read = time.perf_counter()
        draws = draws_for(self.options.seed, epoch, slots)
        rows = self.dataset.render(block, draws, self.pipeline, self.output, self._channels)
        if rows.ids is None:
            rows.ids = positions.astype(np.uint64)
        self._stats.add_work(read - began, time.perf_counter() - read)
        return rows, positions

    def _blame(self, error: Exception, epoch: int, slots: np.ndarray) -> None:
        """Note the first record that fails alone in the same way, as a user's function cannot name it."""
        for slot in slots[:, None]:
            try:
                self._load(epoch, slot)
            except Exception as again:
                if repr(again) == repr(error):
                    position = int(self._positions(epoch, slot)[0])
                    error.add_note(str(self.dataset.damage(position, f"raised for sample {position}")))
                    return

    def _around_damage(self, epoch: int, real: range, filler: range, ahead: ReadAhead) -> Draft:
        """Load one step again and again, each time with more filler in place of what proved damaged."""
        damaged: dict[int, str] = {}
        own = dict(zip(real, self._positions(epoch, np.array(real, np.int64)).tolist(), strict=True))
        while True:
            good = [slot for slot, position in own.items() if position not in damaged]
            skipped = [self.dataset.damage(at, damaged[at]) for at in own.values() if at in damaged]
            if skipped and self.options.on_error == "raise":
                raise skipped[0]
            missing = len(real) + len(filler) - len(good)
            slots = np.array([*good, *islice(self._spare_slots(epoch, filler.start, damaged), missing)])
            try:
                rows, positions = self._load(epoch, slots, ahead)
            except DamagedRows as damage:
                at = self._positions(epoch, slots)
                damaged |= {int(at[row]): reason for row, reason in damage.reasons.items()}
            else:
                return replace(self._draft(rows, epoch, slots, positions, missing), skipped=skipped)

    def _spare_slots(self, epoch: int, first: int, damaged: dict[int, str]) -> Iterator[int]:
        """Filler slots whose samples are not known to be damaged."""
        passed_over = 0
        for slot in count(first):
            position = int(self._positions(epoch, np.array([slot]))[0])
            passed_over = passed_over + 1 if position in damaged else 0
            if not passed_over:
                yield slot
            elif passed_over > min(len(self.dataset), self.options.max_skipped + self.options.batch_size):
                reason = f"{damaged[position]}, and no intact record was found to stand in for it"
                raise self.dataset.damage(position, reason)

    def _fit(self) -> Size | None:
        """The size that images are first brought to, when no transform decides it."""
        options, dataset = self.options, self.dataset
        asked = (options.data_shape[1], options.data_shape[2]) if options.data_shape else None
        if self.pipeline.sets_size or not dataset.layout.has_images:
            return asked
        if not asked and not isinstance(options.collate, Stack):
            return None
        if asked and not self.pipeline.has_functions:
            return asked
        shared = dataset.shared_size()
        size = asked or shared or DEFAULT_SIZE
        if size != shared and self.pipeline.has_functions and self._functions_set_the_size(shared):
            return None
        return size

    def _functions_set_the_size(self, stored: Size | None) -> bool:
        """Only running a user's function shows whether it resizes, in which case it needs whole images."""
        positions = spread_of(self.dataset.shards, len(self.dataset))
        shapes = set()
        for position in positions:
            # Whatever goes wrong here is raised again in its own batch.
            with contextlib.suppress(Exception):
                block, draws = (
                    self._read(np.array([position])),
                    draws_for(self.options.seed, 0, positions[:1]),
                )
                rows = self.dataset.render(block, draws, self.pipeline, Output(False), self._channels)
                shapes.add(np.shape(rows.columns[rows.images[0]][0]))
            if len(shapes) > 1 or (shapes and stored):
                break
        return len(shapes) == 1 and all(sides != stored for sides in pairwise(shapes.pop()))
