"""`RecordIter`: epochs, prefetching and resuming, over any source of batches."""

import os
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from recordio import workers
from recordio.batch import DataBatch, DataDesc
from recordio.errors import CorruptRecordError
from recordio.loading import state as states
from recordio.loading.maker import Maker, Source
from recordio.loading.options import at_least, split_options
from recordio.loading.stats import Stats
from recordio.order import Schedule
from recordio.rows import is_users
from recordio.samples.dataset import Dataset

if TYPE_CHECKING:
    from recordio.loading.endpoints import Service

Made = tuple[DataBatch, list[CorruptRecordError]]


class RecordIter:
    """Batches from record files: each sample once an epoch, and a true count of the filler.

    `source` is a path or URL, a list of them, a glob, a folder or a `Dataset`. The options are
    data_shape, transform, layout, channels, label_dtype, shuffle, seed, weights, last_batch, pad_value,
    num_parts, part_index, on_error, max_skipped and collate, and those of `Dataset`; docs/reference.md
    explains each. `threads` never changes a result.

    With `service`, a server's URL or several, `source` names files under the folder that they serve, and
    the same batches are made there. It is an error if one takes over `timeout` seconds (30). `token`
    defaults to RECORDIO_TOKEN, and `ca_file` to the system's certificates.
    """

    # A `Dataset`; or with `service`, only its length, kind, classes and schema.
    dataset: Any
    epoch: int
    # The records that this epoch has passed over so far, with on_error="skip".
    skipped: list[CorruptRecordError]
    _feed: Generator[Made, None, None] | None
    _feed_owner: int

    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        *,
        threads: int | None = None,
        service: str | Sequence[str] | None = None,
        token: str | None = None,
        timeout: float | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._options, self._opening = split_options({"batch_size": batch_size, **options})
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
            self._threads = self._threads or workers.default_threads()
            self.dataset = Dataset(source, **self._opening) if self._owns_dataset else source
        self.stats = Stats()
        self._closed = False
        self._connect()
        self._go_to(0)

    def next(self) -> DataBatch:
        """The next batch. At the epoch's end it raises StopIteration, until `reset()`."""
        if self._closed:
            raise ValueError("this RecordIter is closed")
        asked = time.perf_counter()
        if self._taken == len(self._steps):
            self._ended = True
            raise StopIteration
        if self._feed is None or self._feed_owner != os.getpid():
            self._feed = self._made(self.epoch, self._steps[self._taken :])
            self._feed_owner = os.getpid()
        try:
            batch, skipped = next(self._feed)
            if skipped:
                self._count_skipped(skipped)
        except BaseException:
            self.join()
            raise
        self._taken += 1
        if self._taken == len(self._steps):
            self.join()
        self._account(batch, asked)
        return batch

    __next__ = next

    def __iter__(self) -> Iterator[DataBatch]:
        self.reset()
        return self._loop()

    def __len__(self) -> int:
        """The steps in a whole epoch, the same on every part."""
        return len(self._source.schedule.steps())

    def reset(self) -> None:
        """Start the next epoch, unless nothing has been read from this one."""
        peeked = self._options.num_parts > 1 and self._taken == 1 < len(self._steps)
        if peeked:
            # Often one rank alone looks at a batch, and it must not move an epoch ahead of the others.
            self._go_to(self.epoch, self._steps.start)
        elif self._taken or self._ended:
            self._go_to(self.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Straight after `load_state_dict`, its own epoch keeps the place."""
        if at_least("epoch", epoch, 0) != self.epoch or self._taken or self._ended:
            self._go_to(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the batches delivered. After an epoch's last, it means the next epoch."""
        left = self._steps[self._taken :]
        over = not left and (self._taken or self._ended)
        place = (self.epoch + 1, 0) if over else (self.epoch, left.start)
        return states.save(self._options, self._source.fingerprint, *place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._go_to(*states.load(state, self._options, self._source.fingerprint, self._source.schedule.size))

    def batches(self, epoch: int, steps: slice = slice(None), consumed: int = 0) -> Iterator[DataBatch]:
        """Some of an epoch's steps, with no effect on this iterator's place. For dealing steps to workers."""
        self.join()
        self.skipped = []
        for batch, skipped in self._made(epoch, self._source.schedule.steps(consumed)[steps]):
            self._count_skipped(skipped)
            yield batch

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def schedule(self) -> Schedule:
        """How many samples an epoch has, and how they are dealt to steps and parts."""
        return self._source.schedule

    @property
    def options(self) -> dict[str, Any]:
        """`RecordIter(source, **options)` gives the same batches."""
        chosen = {field.name: getattr(self._options, field.name) for field in fields(self._options)}
        # storage_options may hold keys.
        opening = {name: value for name, value in self._opening.items() if name != "storage_options"}
        return (
            chosen | opening | {"threads": self._threads} | (self._service.options if self._service else {})
        )

    @property
    def provide_data(self) -> list[DataDesc]:
        return [desc for desc in self._described if desc.name != "softmax_label"]

    @property
    def provide_label(self) -> list[DataDesc]:
        return [desc for desc in self._described if desc.name == "softmax_label"]

    def join(self) -> None:
        """Stop prefetching and wait for the threads. The place is kept, and `next()` starts them again."""
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()

    def close(self) -> None:
        """Stop the threads, and close the files that this iterator opened."""
        self.join()
        self._closed = True
        self._source.close()
        if self._owns_dataset:
            self.dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RecordIter({self.dataset!r}, batch_size={self.batch_size}, epoch={self.epoch})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_source", "_feed", "_looping")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def _connect(self) -> None:
        if self._service is None:
            self._source: Source = Maker(self.dataset, self._options, self._threads or 1, self.stats)
        else:
            from recordio.loading.client import Client

            given = self.dataset, self._options, self._opening, self._service
            self._source = Client(*given, self._threads, self.stats)
        self._feed = None
        self._feed_owner = os.getpid()
        self._looping = object()

    def _made(self, epoch: int, steps: range) -> Generator[Made, None, None]:
        """Every batch that is delivered comes through here, where adapters convert it."""
        return _feed(self._source, epoch, steps, self.stats)

    def _go_to(self, epoch: int, consumed: int = 0) -> None:
        self.join()
        self.epoch, self._steps = epoch, self._source.schedule.steps(consumed)
        self._taken, self._ended = 0, False
        self._delivered_at: float | None = None
        self.skipped = []

    def _loop(self) -> Iterator[DataBatch]:
        """A generator, so that leaving the loop, however it happens, stops the threads."""
        self._looping = mine = object()
        try:
            while self._taken < len(self._steps) or self._closed:
                yield self.next()
            self._ended = True
        finally:
            if self._looping is mine:
                self.join()

    def _count_skipped(self, skipped: list[CorruptRecordError]) -> None:
        allowed = self._options.max_skipped - len(self.skipped)
        if len(skipped) > allowed:
            last = skipped[allowed]
            reason = (
                f"{last.reason}. That is over max_skipped={self._options.max_skipped}; run `recordio verify`"
            )
            raise CorruptRecordError(reason, last.path, last.key, last.offset)
        self.skipped += skipped

    def _account(self, batch: DataBatch, asked: float) -> None:
        stats, now = self.stats, time.perf_counter()
        stats.batches += 1
        stats.samples += batch.size
        stats.waiting += now - asked
        if self._delivered_at is not None:
            stats.working += asked - self._delivered_at
        self._delivered_at = now

    @cached_property
    def _described(self) -> list[DataDesc]:
        """From a real batch, as only that shows what a user's functions make. The names are MXNet's."""
        self.join()
        for batch, _ in _feed(self._source, 0, self._source.schedule.steps()[:1], Stats()):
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


def _feed(source: Source, epoch: int, steps: range, stats: Stats) -> Generator[Made, None, None]:
    steps_a_job, threads, ahead = source.start()
    jobs = (steps[at : at + steps_a_job] for at in range(0, len(steps), steps_a_job))
    results = workers.ordered_map(partial(_job, source, stats, epoch), jobs, threads, ahead)
    try:
        workers.shorten_switch_interval(results)
        for made, error in results:
            made.reverse()
            while made:
                yield made.pop()
            if error is not None:
                raise error
    finally:
        workers.restore_switch_interval(results)
        source.abandon()
        results.close()
        source.stop()


def _job(
    source: Source, stats: Stats, epoch: int, steps: Sequence[int]
) -> tuple[list[Made], Exception | None]:
    """The batches up to the first that fails, so that how steps are grouped never shows."""
    made: list[Made] = []
    users_error = None
    try:
        try:
            drafts: Any = source.drafts(epoch, steps)
        except Exception as error:
            if len(steps) == 1:
                raise
            users_error = error if is_users(error) else None
            drafts = (draft for step in steps for draft in source.drafts(epoch, [step]))
        began = time.perf_counter()
        for draft in drafts:
            made.append((source.finish(draft), draft.skipped))
        stats.add_work(decoding=time.perf_counter() - began)
    except Exception as error:
        return made, error
    # A function that failed only the first time has still failed.
    return ([] if users_error else made), users_error
