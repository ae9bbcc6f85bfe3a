"""`RecordIter`: epochs, prefetching and resuming, over any source of batches."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from recordio import workers
from recordio.arguments import at_least, keywords_of, suggesting
from recordio.batch import DataBatch, DataDesc
from recordio.buffers import BufferPool
from recordio.cores import default_threads
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.lazy import cached_property
from recordio.loading import state as states
from recordio.loading.builder import BatchBuilder
from recordio.loading.collator import Collator
from recordio.loading.cursor import Cursor, Loop, Supplier
from recordio.loading.dataset import Channels, Dataset
from recordio.loading.options import OTHER_LOADERS_NAMES, Options, split_options
from recordio.loading.prefetch import Made, Prefetcher, Producer, make_batches
from recordio.loading.stats import Stats
from recordio.order import Chunks, LastBatch, Schedule

if TYPE_CHECKING:
    from recordio.loading.client import Service


class RecordIter:
    """Batches from record files: each sample once an epoch, and a true count of the filler.

    `source` is a path or URL, a list of them, a glob, a folder or a `Dataset`. docs/reference.md
    explains each option. `threads` never changes a result.

    With `service`, a server's URL or several, `source` names files under the folder that they serve, and
    the same batches are made there. It is an error if one takes over `timeout` seconds (30). `token`
    defaults to RECORDIO_TOKEN, and `ca_file` to the system's certificates.
    """

    # A `Dataset`; or with `service`, only its length, kind, classes and schema.
    dataset: Any

    _keeps_filler = True

    @suggesting(OTHER_LOADERS_NAMES)
    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        *,
        transform: Any = None,
        data_shape: Sequence[int] | None = None,
        layout: Literal["NCHW", "NHWC"] = "NCHW",
        channels: Channels | None = None,
        label_dtype: Any = None,
        shuffle: bool | Literal["chunks"] | Chunks = False,
        seed: int = 0,
        weights: Any = None,
        sampler: Any = None,
        epoch: int = 0,
        last_batch: LastBatch = "pad",
        pad_value: Any = None,
        num_parts: int = 1,
        part_index: int = 0,
        threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int = 100,
        collate: Any = None,
        fields: Mapping[str, Any] | None = None,
        upright: bool = True,
        depth: Literal[8, 16] | None = None,
        format: str | None = None,
        root: str | os.PathLike[str] | None = None,
        image: str | None = None,
        label: str | Sequence[str] | None = None,
        classes: Any = None,
        annotations: Sequence[str] | None = None,
        allow_outside: bool = False,
        decode: Callable[[bytes], Any] | None = None,
        kind: str | None = None,
        label_width: int | None = None,
        box_units: Literal["fractions", "pixels"] = "fractions",
        manifest: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        service: str | Sequence[str] | None = None,
        token: str | None = None,
        timeout: float | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._options, self._opening = split_options(keywords_of(locals()))
        self._threads = None if threads is None else at_least("threads", threads, 1)
        self._service: Service | None = None
        self._owns_dataset = not isinstance(source, Dataset)
        if service is not None:
            # Here, so that a local loader does not import HTTP and TLS.
            from recordio.loading import client

            self._service = client.Service.of(service, token, timeout, ca_file)
            self.dataset = client.open_served(source, self._options, self._opening, self._service)
        elif self._opening and not self._owns_dataset:
            raise TypeError(f"{', '.join(self._opening)} must be given to the Dataset, which is open already")
        else:
            self._threads = self._threads or default_threads()
            self.dataset = Dataset(source, **self._opening) if self._owns_dataset else source
        self.stats, self._closed, self._lock = Stats(), False, workers.Lock()
        self._running: set[Prefetcher] = set()
        self._connect(self._completed(self._options), self.dataset)
        self._cursor = self._cursor_at(0, range(0))
        self._go_to(at_least("epoch", epoch, 0))

    def next(self) -> DataBatch:
        """The next batch. At the epoch's end it raises StopIteration, until `reset()`."""
        return self._next(self._cursor)

    __next__ = next

    def next_as(self, convert: Callable[[DataBatch], Any]) -> Any:
        """`convert(self.next())`, except that an interrupt in `convert` does not lose the batch."""
        self._check_open()
        self._refresh()

        def take(prefetcher: Prefetcher) -> Made:
            return prefetcher.take(lambda batch: partial(convert, batch), send_next=False)

        return self._cursor.next(Supplier(self._prefetch, take, self._account))

    def __iter__(self) -> Iterator[DataBatch]:
        with self._lock:
            self._leave_loop()
            self.reset()
        return Loop(self._claim, self._next)

    def __len__(self) -> int:
        """The steps in a whole epoch, the same on every part."""
        return len(self.schedule.steps())

    def reset(self) -> None:
        """Start the next epoch, unless nothing has been read from this one."""
        cursor = self._cursor
        if self._options.num_parts > 1 and cursor.taken == 1 < len(cursor.steps):
            # Often one rank alone looks at a batch, and it must not move an epoch ahead of the others.
            self._go_to(cursor.epoch, cursor.steps.start)
        elif cursor.used:
            self._go_to(cursor.epoch + 1)

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        """Go to the start of an epoch, or past its first `step` batches.

        Straight after `load_state_dict`, its own epoch with no `step` keeps the place.
        """
        epoch = at_least("epoch", epoch, 0)
        if step is not None:
            steps = self._schedule_of(epoch).steps()
            self._go_to(epoch, steps[at_least("step", step, 0) :].start)
        elif epoch != self.epoch or self._cursor.used:
            self._go_to(epoch)

    def set_transform(self, transform: Any) -> None:
        """Take another recipe from the next batch on. The place and the order stay as they are."""
        self._check_open()
        options, dataset = replace(self._options, transform=transform), self.dataset
        if self._service is not None:
            from recordio.loading import client

            dataset = client.open_served(dataset, options, self._opening, self._service)
            if dataset.fingerprint != self.dataset.fingerprint:
                raise RecordIOError(f"{dataset.name} has changed on the server; make a new loader")
        self._reconnect(options, dataset)

    @property
    def transform(self) -> Any:
        """The loader's own recipe, which runs after its dataset's. Assigning it is `set_transform`."""
        return self._options.transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        self.set_transform(transform)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the batches delivered. After an epoch's last, it means the next epoch."""
        cursor = self._cursor
        left = cursor.left
        place = (cursor.epoch + 1, 0) if not left and cursor.used else (cursor.epoch, left.start)
        return states.save(self._options, self._producer, *place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._go_to(*states.load(state, self._options, self._producer))

    def batches(self, epoch: int, steps: slice = slice(None), consumed: int = 0) -> Iterator[DataBatch]:
        """Some of an epoch's steps, with no effect on this iterator's place. For dealing steps to workers."""
        cursor = self._cursor_at(epoch, self._schedule_of(epoch).steps(consumed)[steps])
        return Loop(lambda: cursor, self._next)

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    @property
    def steps_left(self) -> int:
        """How many of this epoch's batches are still to come."""
        return len(self._cursor.left)

    @property
    def skipped(self) -> list[CorruptRecordError]:
        """The records that this epoch has passed over so far, with on_error="skip"."""
        return [error for errors in list(self._skipped_by_step.values()) for error in errors]

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def schedule(self) -> Schedule:
        """How many slots this epoch has, and how they are dealt to steps and parts."""
        return self._schedule_of(self.epoch)

    @property
    def options(self) -> dict[str, Any]:
        """`RecordIter(source, **options)` gives the same batches."""
        # storage_options may hold keys.
        opening = {name: value for name, value in self._opening.items() if name != "storage_options"}
        return (
            vars(self._options)
            | opening
            | {"threads": self._threads}
            | (self._service.options if self._service else {})
        )

    @property
    def provide_data(self) -> list[DataDesc]:
        self._refresh()
        return [desc for desc in self._described if desc.name != "softmax_label"]

    @property
    def provide_label(self) -> list[DataDesc]:
        self._refresh()
        return [desc for desc in self._described if desc.name == "softmax_label"]

    def join(self) -> None:
        """Stop prefetching and wait for the threads. The place is kept, and `next()` starts them again."""
        self._stop(math.inf)

    def close(self) -> None:
        """Stop the threads, and close the files that this iterator opened. A signal handler may call it."""
        self._closed = True
        self._stop(workers.GRACE_SECONDS)
        self._producer.close()
        if self._owns_dataset:
            self.dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RecordIter({self.dataset!r}, batch_size={self.batch_size}, epoch={self.epoch})"

    def __getstate__(self) -> dict[str, Any]:
        made_again = ("_producer", "_collator", "_running")
        state = {name: value for name, value in vars(self).items() if name not in made_again}
        return state | {"_cursor": copy.copy(self._cursor)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=set())
        self._connect(self._options, self.dataset)

    def _connect(self, options: Options, dataset: Any) -> None:
        """Make batches with these from now on. If they are refused, nothing changes."""
        producer: Producer
        if self._service is None:
            revision = dataset.revision
            producer = BatchBuilder(dataset, options, self._threads or 1, self.stats, self._pool())
        else:
            from recordio.loading.client import Client

            given = dataset, options, self._opening, self._service
            revision, producer = None, Client(*given, self._threads, self.stats, self._pool())
        self._collator = Collator(options, producer.pipeline, self._keeps_filler)
        self.stats.functions = producer.pipeline.function_seconds
        self._options, self.dataset, self._producer, self._revision = options, dataset, producer, revision

    def _reconnect(self, options: Options, dataset: Any) -> None:
        """As `_connect`, and drop the batches that were made ahead. Every loop keeps its place."""
        with self._lock:
            old = self._producer
            self._connect(options, dataset)
            vars(self).pop("_described", None)
        self._stop(workers.GRACE_SECONDS)
        old.close()

    def _refresh(self) -> None:
        """Follow a change of the dataset's transform."""
        if self._revision is not None and self._revision != self.dataset.revision:
            self._reconnect(self._options, self.dataset)

    def _schedule_of(self, epoch: int) -> Schedule:
        return self._producer.schedule_of(epoch)

    def _completed(self, options: Options) -> Options:
        """The options, with any that depend on the dataset."""
        return options

    def _pool(self) -> BufferPool:
        """Where batches' memory comes from."""
        return BufferPool()

    def _cursor_at(self, epoch: int, steps: range) -> Cursor:
        return Cursor(epoch, steps, self._options.max_skipped)

    def _go_to(self, epoch: int, consumed: int = 0) -> None:
        self._cursor.move(epoch, self._producer.schedule_of(epoch).steps(consumed))
        self._skipped_by_step = self._cursor.skipped_by_step

    def _leave_loop(self) -> None:
        """A loop that is under way keeps its cursor, and this iterator goes on with a copy."""
        if self._cursor.in_loop:
            self._cursor = copy.copy(self._cursor)
            self._cursor.ended = self._cursor.begun and not self._cursor.taken

    def _claim(self) -> Cursor:
        with self._lock:
            if self._cursor.in_loop:
                self._leave_loop()
                self.reset()
            self._cursor.in_loop = self._cursor.begun = True
            return self._cursor

    def _next(self, cursor: Cursor) -> Any:
        self._check_open()
        self._refresh()
        return cursor.next(Supplier(self._prefetch, self._take, self._account))

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"this {type(self).__name__} is closed")

    def _prefetch(self, epoch: int, steps: range, stats: Stats | None = None) -> Prefetcher:
        self._check_open()
        run = self._producer.start(epoch, steps)
        make = partial(make_batches, run.render, self._collator, stats or self.stats)
        return Prefetcher(run, make, steps, self._running)

    def _take(self, prefetcher: Prefetcher) -> Made:
        return prefetcher.take(_unchanged, send_next=False)

    def _account(self, cursor: Cursor, batch: DataBatch, waited: float, worked: float) -> None:
        self._skipped_by_step = cursor.skipped_by_step
        self.stats.add_batch(batch.size, waited, worked)

    def _stop(self, seconds: float) -> None:
        for prefetcher in list(self._running):
            prefetcher.stop(seconds)

    @cached_property
    def _described(self) -> list[DataDesc]:
        """From a real batch, as only that shows what a user's functions make. The names are MXNet's."""
        if steps := self.schedule.steps()[:1]:
            prefetcher = self._prefetch(self.epoch, steps, Stats())
            try:
                batch = prefetcher.take(_unchanged, send_next=False).batch
            finally:
                prefetcher.stop()
            renamed = {"image": "data", "label": "softmax_label"}
            return [
                DataDesc(
                    renamed.get(name, name),
                    array.shape,
                    array.dtype.type,
                    self._options.layout if array.ndim == 4 else "N",
                )
                for name, array in zip(batch.names or (), batch.data, strict=False)
            ]
        return []


def _unchanged(batch: DataBatch) -> Callable[[], DataBatch]:
    return lambda: batch
