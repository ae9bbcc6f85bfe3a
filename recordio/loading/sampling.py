"""Which order a dataset is gone through in, for each epoch."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from recordio.damage import call_users
from recordio.loading.dataset import Dataset
from recordio.loading.options import Options
from recordio.order import Buckets, Chunked, Chunks, ClassBatches, Order, Repeat, Schedule, shuffles
from recordio.order.buckets import BucketOrder, nearest_buckets
from recordio.order.classes import ClassOrder
from recordio.order.groups import Groups
from recordio.order.shares import MixedOrder
from recordio.sources.mix import Mixed

_EPOCHS_KEPT = 2


class Epoch(NamedTuple):
    schedule: Schedule
    order: Order

    def positions(self, slots: np.ndarray) -> np.ndarray:
        """The sample in each slot. Filler slots, which lie past the end, begin the order again."""
        return self.order[slots % self.schedule.size]


class Epochs:
    """What all epochs share is read when this is made, and what cannot work is refused then."""

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self._source, self._options, sampler = dataset.source, options, options.sampler
        self._recent: dict[int, Epoch] = {}
        self._mixed = _mixed(dataset, options)
        # What `Options.schedule` needs to know of the dataset. A server tells its clients.
        self.counts: dict[str, Any] = {"size": len(dataset), "once": True, "buckets": None}
        if mixed := self._mixed:
            self.counts |= {"size": sum(mixed.counts), "once": mixed.counts == list(map(len, mixed.parts))}
        elif isinstance(sampler, Buckets):
            keys = nearest_buckets(sampler.sizes, dataset.survey.sizes[0])
            self.counts["buckets"] = [int(np.count_nonzero(keys == at)) for at in range(len(sampler.sizes))]
            self._groups = Groups.of(keys)
        elif isinstance(sampler, ClassBatches):
            self._groups = _classes(dataset, options, "ClassBatches")
            if len(dataset) and len(self._groups) < (wanted := options.batch_size // sampler.per_class):
                raise ValueError(
                    f"a batch of {options.batch_size} needs {wanted} classes with {sampler}, but "
                    f"{self._source.name} has {len(self._groups)}; lower batch_size or raise per_class"
                )
        elif options.weights is not None:
            self._cumulative = np.cumsum(_weights(dataset, options))
        if not callable(sampler):
            options.schedule(**self.counts)
        at_random = options.shuffle is True or sampler is not None or options.weights is not None
        if at_random and self._source.random_access_warning:
            warnings.warn(self._source.random_access_warning, stacklevel=2)

    def __getitem__(self, epoch: int) -> Epoch:
        """The same objects for all of an epoch's jobs, which share what they have worked out."""
        if (known := self._recent.get(epoch)) is None:
            made = self._epoch(epoch)
            for old in list(self._recent)[: 1 - _EPOCHS_KEPT]:
                self._recent.pop(old, None)
            known = self._recent.setdefault(epoch, made)
        return known

    def _epoch(self, epoch: int) -> Epoch:
        if not callable(self._options.sampler):
            schedule = self._options.schedule(epoch=epoch, **self.counts)
            return Epoch(schedule, self._order(schedule, epoch) if schedule.size else shuffles.Sequential())
        positions, count = self._users_order(epoch), len(self._source)
        # Each rank calls it for itself, and samples would be lost if they disagreed.
        unproven = self._options.num_parts > 1 and not self._recent
        if unproven and not np.array_equal(positions, self._users_order(epoch)):
            raise ValueError(
                f"the sampler gave two different orders for epoch {epoch}, and every rank needs the "
                "same; seed it by the epoch, as in np.random.default_rng(epoch)"
            )
        once = len(positions) == count and bool(np.bincount(positions, minlength=count).all())
        return Epoch(self._options.schedule(len(positions), epoch, once), positions)

    def _order(self, schedule: Schedule, epoch: int) -> Order:
        options, size = self._options, schedule.size
        sampler, shuffle, seed = options.sampler, options.shuffle, options.seed
        if mixed := self._mixed:
            return MixedOrder(list(map(len, mixed.parts)), mixed.counts, bool(shuffle), seed, epoch)
        if isinstance(sampler, Buckets):
            return BucketOrder(self._groups, (seed, epoch) if shuffle else None)
        if isinstance(sampler, ClassBatches):
            samples = len(self._source)
            return ClassOrder(self._groups, sampler.per_class, options.batch_size, samples, seed, epoch)
        if isinstance(sampler, Repeat):
            return shuffles.Repeated(shuffles.shuffled(size, seed, epoch), sampler.copies)
        if options.weights is not None:
            return shuffles.Weighted(self._cumulative, seed, epoch)
        if isinstance(shuffle, bool):
            return shuffles.shuffled(size, seed, epoch) if shuffle else shuffles.Sequential()
        how = shuffle if isinstance(shuffle, Chunks) else Chunks()
        return Chunked(how, schedule, self._source.mean_bytes, seed, epoch, self._source.chunk_starts)

    def _users_order(self, epoch: int) -> np.ndarray:
        given, count = call_users(self._options.sampler, epoch), len(self._source)
        positions = np.asarray(list(given) if hasattr(given, "__next__") else given)
        if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
            found = f"{positions.dtype}{list(positions.shape)}" if positions.ndim else repr(given)
            raise TypeError(
                f"a sampler returns a flat array of whole numbers, but for epoch {epoch}, {found}"
            )
        if positions.size and not 0 <= positions.min() <= positions.max() < count:
            raise ValueError(
                f"the sampler gave position {positions.min() if positions.min() < 0 else positions.max()} "
                f"for epoch {epoch}, but {self._source.name} has {count} samples, counted from 0"
            )
        return positions.astype(np.int64)  # A copy, as the function may go on to change its array.


def _mixed(dataset: Dataset, options: Options) -> Mixed | None:
    mixed = dataset.source.whole
    if not isinstance(mixed, Mixed):
        return None
    if not isinstance(dataset.source.chosen, range) or dataset.source.chosen != range(len(mixed)):
        raise ValueError("a subset of a Mix has no shares; take subsets of its sources, and mix those")
    if options.sampler is not None or options.weights is not None or not isinstance(options.shuffle, bool):
        raise ValueError("a Mix decides the whole order, so it cannot go with a sampler, weights or chunks")
    return mixed


def _classes(dataset: Dataset, options: Options, user: str) -> Groups:
    """A sample whose label is damaged belongs to no class, so it is never drawn."""
    if dataset.survey.classes is None:
        raise ValueError(f"{user} needs one label for each sample, which {dataset.source.name} lacks")
    groups, damaged = dataset.survey.classes
    if damaged and (options.on_error == "raise" or len(damaged) > options.max_skipped or not len(groups)):
        raise dataset.source.damage(min(damaged), damaged[min(damaged)])
    return groups


def _weights(dataset: Dataset, options: Options) -> np.ndarray:
    if not isinstance(options.weights, str):
        if len(options.weights) != len(dataset):
            raise ValueError(
                f"there are {len(options.weights)} weights for the {len(dataset)} samples of "
                f"{dataset.source.name}"
            )
        return options.weights
    classes = _classes(dataset, options, 'weights="balanced"')
    counts, weights = np.diff(classes.starts), np.zeros(len(dataset))
    weights[classes.positions(np.arange(classes.starts[-1]))] = np.repeat(1 / counts, counts)
    return weights
