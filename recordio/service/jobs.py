"""A job is a dataset under some options. Jobs are only a cache: every request names its own in full."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache

from recordio import limits, workers
from recordio.arguments import at_least
from recordio.buffers import BufferPool
from recordio.loading import requests, wire
from recordio.loading.builder import BatchBuilder
from recordio.loading.collator import RenderedStep
from recordio.loading.dataset import Dataset
from recordio.loading.stats import Stats
from recordio.records.blocks import Block
from recordio.service import quotas
from recordio.service.folder import Folder, Opened, contents
from recordio.service.refusals import Refusal, limit
from recordio.sources.mix import Mix, Mixed
from recordio.transforms.enlarging import enlarging_up_to

_UNPACKED_GROWTH = 64  # The most that a byte of msgpack takes as Python objects.
# Clients are advised to ask for about this much at once, which makes the cost of a request small.
_BYTES_A_REQUEST, _ROWS_A_REQUEST = 40 << 20, 2048


@dataclass
class Reply:
    pieces: list[wire.Buffer]
    samples: int = 0

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))


class Job:
    def __init__(self, folder: Folder, opened: Opened, data: dict[str, Any], threads: int) -> None:
        quotas.check_data(data)
        options, self._folder, self.opened = requests.options_from_data(data), folder, opened
        self.kept_bytes = quotas.kept_bytes(opened.dataset, options)
        self.builder = builder = BatchBuilder(
            opened.dataset, options, threads, Stats(), BufferPool(), convert=False
        )
        self.step_bytes = quotas.step_bytes(opened.dataset, builder)
        self._schedule = builder.schedule_of(0)
        all_steps = len(self._schedule.steps())
        self._pace = builder.pace(None, pieces=math.ceil(threads / max(1, all_steps)))
        self._guard = workers.when_dropped(partial(self._pace.ahead.close, 0))
        most = min(_BYTES_A_REQUEST // self.step_bytes, _ROWS_A_REQUEST // options.batch_size)
        steps = max(1, min(most, all_steps // (4 * threads)))
        # Here, as some of it is read from the files, which the event loop must not wait for.
        self.description = self._describe(steps)

    def _describe(self, steps: int) -> dict[str, Any]:
        dataset, output = self.opened.dataset, self.builder.pipeline.output
        facts = {
            name: getattr(dataset.survey if name == "has_class_labels" else dataset, name)
            for name in wire.FACTS
        }
        plan = {name: getattr(output, name) for name in ("channels_first", "bgr", "fit")}
        plan |= {"steps": steps, "step_bytes": self.step_bytes, "counts": self.builder.epochs.counts}
        plan["end"] = self._schedule.steps().stop
        return facts | {"samples": len(dataset), "plan": plan}

    def check(self, epoch: Any, steps: Any) -> None:
        limit("the epoch", at_least("epoch", epoch, 0), 2**63 - 1)
        if not isinstance(steps, list) or not steps:
            raise TypeError("steps is a list of the first slot of each step")
        options = self.builder.options
        limit("the number of rows", len(steps) * options.batch_size, limits.MAX_SERVED_ROWS)
        limit("the size of these steps", len(steps) * self.step_bytes, limits.MAX_SERVED_BATCH_BYTES)
        for step in steps:
            if not self._schedule.has_step(at_least("a step", step, 0)):
                raise ValueError(f"no step begins at slot {step} of {self._schedule.size}")

    def render(self, epoch: int, steps: Sequence[int]) -> list[RenderedStep]:
        rows = len(steps) * self.builder.options.batch_size
        with enlarging_up_to(limits.MAX_SERVED_BATCH_BYTES // (3 * rows)):
            return self.builder.render(self._pace, epoch, steps)

    def reply(self, epoch: int, steps: Sequence[int]) -> Reply:
        began = time.perf_counter()
        made, channels_first = self.render(epoch, steps), self.builder.pipeline.output.channels_first
        data = [wire.step_to_data(step, channels_first, self._folder.hide) for step in made]
        pieces = wire.frame({"drafts": data, "seconds": time.perf_counter() - began})
        return Reply(pieces, sum(len(step.rows) - step.rows.filler for step in made))


class Jobs:
    def __init__(self, folder: Folder, threads: int) -> None:
        self._folder, self._threads = folder, threads
        least = math.ceil(limits.MAX_SERVED_CACHE_BYTES / limits.MAX_SERVED_JOBS)
        self._jobs: LRUCache[bytes, Job] = LRUCache(
            limits.MAX_SERVED_CACHE_BYTES, lambda job: max(least, job.kept_bytes)
        )
        # Each lives as long as a job has it, and keeps its sources alive, so their ids in its key are theirs.
        self._mixes: WeakValueDictionary[str, _OpenedMix] = WeakValueDictionary()
        self._lock = threading.Lock()

    def find(self, request: Any) -> Job:
        """The job that a request names. One that gives a fingerprint is refused if the files differ."""
        names, data = _names_and_options(request)
        expected = request.get("fingerprint")
        opened = self._open(names, data, fresh=expected is None)
        if expected not in (None, opened.dataset.fingerprint):
            opened = self._open(names, data, fresh=True)
        if expected not in (None, opened.dataset.fingerprint):
            raise Refusal(
                wire.CHANGED,
                f"this copy of {self._folder.hide(opened.dataset.source.name)} ({len(opened.dataset)} "
                "samples) differs from the one that the iterator was opened on, or has changed since; open a "
                "new RecordIter",
            )
        weights = data.get("weights")
        short = requests.weights_reference(weights) if isinstance(weights, np.ndarray) else weights
        key = b"".join(wire.frame([names, data | {"weights": short}]))
        with self._lock:
            job = self._jobs.get(key)
        if job is None or job.opened is not opened:
            if isinstance(weights, dict):
                raise Refusal(wire.WEIGHTS_UNKNOWN, "these weights are not known here; send the array")
            job = Job(self._folder, opened, data, self._threads)
            job.kept_bytes += _UNPACKED_GROWTH * len(key)
            with self._lock:
                # Another request may have made the same one meanwhile, and only one job can share its work.
                other = self._jobs.get(key)
                job = self._jobs[key] = other if other and other.opened is opened else job
                self._forget_all_but(self._folder.still_open())
        return job

    def _open(self, names: Any, data: dict[str, Any], fresh: bool) -> Opened:
        """Each source of a Mix is opened as any other dataset is, so the same rules confine it."""
        if isinstance(names, list):
            return self._folder.open(names, data, fresh)
        limit("the number of sources in a Mix", len(names["sources"]), limits.MAX_SERVED_MIX_SOURCES)
        sources = [self._folder.open(own, data, fresh) for own in names["sources"]]
        key = repr((names, list(map(id, sources))))
        with self._lock:
            mix = self._mixes.get(key)
        if mix is None:
            mix = _OpenedMix(Mix(zip(sources, names["shares"], strict=True), names.get("length")))
            with self._lock:
                mix = self._mixes.setdefault(key, mix)
        return mix

    def _forget_all_but(self, current: list[Opened]) -> None:
        for key, job in contents(self._jobs).items():
            if not all(source in current for source in _sources(job.opened)):
                del self._jobs[key]


class _BoundedMix(Mixed):
    """Limits a read as a whole, since each source limits only its own share."""

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        quotas.check_read(self, positions)
        return super().read(positions, compiled)


class _OpenedMix(Opened):
    def __init__(self, mix: Mix) -> None:
        self.sources, reading = mix.sources, mix.sources[0].dataset.reading
        mixed = _BoundedMix(mix, [source.dataset.source for source in mix.sources], reading.upright)
        self.dataset = Dataset(mixed, fields=reading.declared, upright=reading.upright, depth=reading.depth)


def _names_and_options(request: Any) -> tuple[Any, dict[str, Any]]:
    match request:
        case {"dataset": names, "options": dict(data)} if _are_names(names):
            return names, data
        case {"dataset": {"sources": [*sources], "shares": [*shares]} as mix, "options": dict(data)}:
            if len(sources) == len(shares) and all(map(_are_names, sources)):
                return mix, data
    raise TypeError("a request is a map with `dataset`, a list of names or a Mix, and `options`, a map")


def _are_names(names: Any) -> bool:
    return isinstance(names, list) and bool(names) and all(type(name) is str for name in names)


def _sources(opened: Opened) -> list[Opened]:
    return opened.sources if isinstance(opened, _OpenedMix) else [opened]
