"""Makes batches as a pure function of the dataset, the options, the epoch and the step."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice, pairwise

import numpy as np
from isal.isal_zlib import crc32
from PIL import Image

from recordio.buffers import BufferPool
from recordio.damage import DamagedRows
from recordio.errors import RecordIOError
from recordio.fields.rows import Rows, image_names
from recordio.images import kernels
from recordio.loading.collate import Stack
from recordio.loading.collator import RenderedStep
from recordio.loading.dataset import Dataset
from recordio.loading.dealing import Dealer, deal, dealing_ahead
from recordio.loading.options import Options
from recordio.loading.plan import Plan
from recordio.loading.prefetch import PREFETCH_BYTES, Run
from recordio.loading.readahead import ReadAhead
from recordio.loading.sampling import Epochs
from recordio.loading.stats import Stats
from recordio.order import Buckets, Chunked, Schedule, draws_for
from recordio.order.buckets import BucketSchedule
from recordio.transforms.base import Size
from recordio.transforms.pipeline import Pipeline
from recordio.transforms.rendering import Output

# A job takes several small steps at once, so that Python's cost for each call is shared by many rows.
_JOB_BYTES = 40 << 20
_MOST_IMAGES_A_JOB, _MOST_ROWS_A_JOB = 256, 2048
# A user's function may be slow, and should not run far ahead of the loop.
_MOST_ROWS_WITH_FUNCTIONS = 16
_UNKNOWN_SIZE = (512, 512)


@dataclass(frozen=True)
class Pace:
    """How one run of steps is read and shared among threads, none of which changes a result."""

    compiled: bool
    pieces: int
    ahead: ReadAhead
    dealer: Dealer | None = None


class BatchBuilder:
    """Safe to call from many threads. With `convert=False`, images stay as they are stored, for the wire."""

    def __init__(
        self,
        dataset: Dataset,
        options: Options,
        threads: int,
        stats: Stats,
        pool: BufferPool,
        convert: bool = True,
    ) -> None:
        self.options, self.source, self._threads, self._stats = options, dataset.source, threads, stats
        self._plans = _plans(dataset, options, pool, convert)
        # With `Buckets`, the largest one's. They differ only in the size.
        self.plan = self._plans[max(self._plans, key=lambda size: math.prod(size or ()))]
        self.pipeline = self.plan.pipeline
        self.epochs = Epochs(dataset, options)

    @property
    def fingerprint(self) -> str:
        return self.source.fingerprint

    def had_fingerprint(self, fingerprint: str) -> bool:
        return self.source.had_fingerprint(fingerprint)

    def schedule_of(self, epoch: int) -> Schedule:
        return self.epochs[epoch].schedule

    def order_checksum(self, epoch: int) -> int | None:
        order = self.epochs[epoch].order
        return crc32(order.data) if isinstance(order, np.ndarray) else None

    def start(self, epoch: int, steps: range) -> Run:
        batch_size, threads, stored = self.options.batch_size, self._threads, self.source.mean_bytes
        made, most_rows = stored, _MOST_ROWS_A_JOB
        if self.plan.image_files:
            pixels = self.pipeline.output_pixels(_UNKNOWN_SIZE)
            made, most_rows = 3 * pixels * (4 if self.pipeline.converts else 1), _MOST_IMAGES_A_JOB
        if self.pipeline.has_functions or self.plan.fields is None:
            most_rows = _MOST_ROWS_WITH_FUNCTIONS
        all_steps = len(self.schedule_of(epoch).steps())
        steps_a_job = min(_JOB_BYTES // max(1, stored + made), most_rows) // batch_size
        steps_a_job = max(1, min(steps_a_job, all_steps // (2 * threads)))
        jobs = min(threads + 1, max(2, PREFETCH_BYTES // max(1, steps_a_job * batch_size * (stored + made))))
        pace = self.pace(steps, pieces=math.ceil(threads / max(1, min(jobs, all_steps))))
        # An order of chunks keeps only its latest window's shuffle, which looking ahead would replace.
        if not isinstance(self.epochs[epoch].order, Chunked):
            pace = replace(pace, dealer=dealing_ahead(self.epochs[epoch], steps))
        return Run(partial(self.render, pace, epoch), steps_a_job, threads, jobs, pace.ahead.close)

    def pace(self, steps: range | None, pieces: int) -> Pace:
        """For a large job, this loads the kernels. `steps` are those that will be asked for, if known."""
        source = self.source
        compiled = bool(self.plan.image_files) and kernels.expect(
            len(source), len(source) * source.mean_bytes
        )
        return Pace(
            compiled, pieces, ReadAhead(partial(source.read, compiled=compiled), source.stored_sizes, steps)
        )

    def render(self, pace: Pace, epoch: int, steps: Sequence[int]) -> list[RenderedStep]:
        schedule = self.schedule_of(epoch)
        if not isinstance(schedule, BucketSchedule):
            return self._render(pace, self.plan, epoch, steps)
        by_size: dict[Size, list[int]] = {}
        for step in steps:
            by_size.setdefault(schedule.size_of(step), []).append(step)
        made: dict[int, RenderedStep] = {}
        for size, own in by_size.items():
            made |= zip(own, self._render(pace, self._plans[size], epoch, own), strict=True)
            _check_size(made[own[0]].rows, size)
        return [made[step] for step in steps]

    def _render(self, pace: Pace, plan: Plan, epoch: int, steps: Sequence[int]) -> list[RenderedStep]:
        dealt = pace.dealer(steps) if pace.dealer else deal(self.epochs[epoch], steps)
        slots = np.concatenate([step.slots for step in dealt])
        positions = np.concatenate([step.positions for step in dealt])
        # Jobs are sized by the mean record, and these may be far larger.
        if len(steps) > 1 and self.source.stored_sizes(positions).sum() > 2 * _JOB_BYTES:
            return [made for step in steps for made in self._render(pace, plan, epoch, [step])]
        try:
            rows = self._load(pace, plan, epoch, slots, positions)
        except DamagedRows:
            return [self._around_damage(pace, plan, epoch, step.real, step.filler) for step in dealt]
        except (OSError, MemoryError, RecordIOError):
            raise
        except Exception as error:
            if len(steps) == 1:
                self._name_the_sample(error, pace, plan, epoch, slots)
            raise
        made, first = [], 0
        for step in dealt:
            own = slice(first, first := first + len(step.slots))
            own_rows = rows[own] if len(steps) > 1 else rows
            made.append(self._step(own_rows, epoch, slots[own], positions[own], len(step.filler)))
        return made

    def close(self) -> None:
        self.pipeline.output.pool.clear()

    def _step(
        self, rows: Rows, epoch: int, slots: np.ndarray, positions: np.ndarray, filler: int
    ) -> RenderedStep:
        if filler:
            rows.filler, positions[-filler:] = filler, len(self.source)
        return RenderedStep(rows, epoch, slots, positions)

    def _load(
        self,
        pace: Pace,
        plan: Plan,
        epoch: int,
        slots: np.ndarray,
        positions: np.ndarray,
        afresh: Collection[int] = (),
    ) -> Rows:
        """The positions in `afresh` are not taken from what was read ahead."""
        began = time.perf_counter()
        if isinstance(order := self.epochs[epoch].order, Chunked):
            staged = slots < len(self.source)
            if afresh:
                staged &= ~np.isin(positions, list(afresh))
            block = pace.ahead.block(order, slots, positions, staged)
        else:
            block = self.source.read(positions, pace.compiled)
        read = time.perf_counter()
        rows = plan.render(block, positions, draws_for(self.options.seed, epoch, slots), pace.pieces)
        if rows.ids is None:
            rows.ids = positions.astype(np.uint64)
        self._stats.add_work(read - began, time.perf_counter() - read)
        return rows

    def _name_the_sample(
        self, error: Exception, pace: Pace, plan: Plan, epoch: int, slots: np.ndarray
    ) -> None:
        """Note the first sample that fails alone in the same way, as a user's function cannot name it."""
        for slot in slots[:, None]:
            position = self.epochs[epoch].positions(slot)
            try:
                self._load(pace, plan, epoch, slot, position)
            except Exception as again:
                if repr(again) == repr(error):
                    error.add_note(str(self.source.damage(position[0], f"raised for sample {position[0]}")))
                    return

    def _around_damage(self, pace: Pace, plan: Plan, epoch: int, real: range, filler: range) -> RenderedStep:
        """Load one step again and again, each time with more filler in place of what proved damaged."""
        damaged: dict[int, str] = {}
        tried: set[int] = set()
        own = dict(zip(real, self.epochs[epoch].positions(np.array(real, np.int64)).tolist(), strict=True))
        while True:
            good = [slot for slot, position in own.items() if position not in damaged]
            skipped = [self.source.damage(at, damaged[at]) for at in own.values() if at in damaged]
            if skipped and self.options.on_error == "raise":
                raise skipped[0]
            missing = len(real) + len(filler) - len(good)
            slots = np.array([*good, *islice(self._spare_slots(epoch, filler.start, damaged), missing)])
            positions = self.epochs[epoch].positions(slots)
            try:
                rows = self._load(pace, plan, epoch, slots, positions, tried)
            except DamagedRows as damage:
                for position, reason in damage.within(positions).reasons.items():
                    # The fault may lie in a cached copy, or in one reply of a store.
                    if position in tried or not self.source.forget(position):
                        damaged[position] = reason
                    tried.add(position)
            else:
                return replace(self._step(rows, epoch, slots, positions, missing), skipped=skipped)

    def _spare_slots(self, epoch: int, first: int, damaged: dict[int, str]) -> Iterator[int]:
        """Filler slots whose samples are not known to be damaged."""
        passed_over = 0
        for slot in count(first):
            position = int(self.epochs[epoch].positions(np.array([slot]))[0])
            passed_over = passed_over + 1 if position in damaged else 0
            if not passed_over:
                yield slot
            elif passed_over > min(
                self.schedule_of(epoch).size, self.options.max_skipped + self.options.batch_size
            ):
                reason = f"{damaged[position]}, and no intact record was found to stand in for it"
                raise self.source.damage(position, reason)


def _check_size(rows: Rows, size: Size) -> None:
    """Only what a recipe makes shows whether its functions and views keep a bucket's size."""
    for name in image_names(rows.fields):
        for image in rows.columns[name].items[:1]:
            shape = image.size[::-1] if isinstance(image, Image.Image) else tuple(np.shape(image))
            if size not in pairwise(shape):
                raise ValueError(f"the transform made an image of {shape} from the {size} of its bucket")


def _plans(dataset: Dataset, options: Options, pool: BufferPool, convert: bool) -> dict[Size | None, Plan]:
    """One for each size of `Buckets`, or else one under None."""
    recipe, stacked, shape = (
        Pipeline([dataset.transform, options.transform]),
        isinstance(options.collate, Stack),
        options.data_shape,
    )
    channels_first = options.layout == "NCHW" and (stacked or recipe.converts)
    plan = dataset.plan(
        Pipeline(recipe.steps, Output(channels_first, convert=convert, pool=pool)), options.channels
    )
    if isinstance(options.sampler, Buckets):
        return {size: plan.cropped(size) for size in options.sampler.sizes}
    if shape and recipe.image_size not in (None, shape[1:]):
        raise ValueError(f"the transform gives images of {recipe.image_size}, but data_shape is {shape}")
    for name in image_names(plan.fields or {})[: bool(shape and not options.channels)]:
        if shape and (bands := getattr((plan.fields or {})[name], "channels", 0)) not in (0, shape[0]):
            raise ValueError(
                f"data_shape is (C, H, W) in either layout, and these images have C={bands}, not {shape}"
            )
    return {None: plan.fitted((shape[1], shape[2]) if shape else None, stacked, dataset.survey)}
