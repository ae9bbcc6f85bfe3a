"""Which order a dataset is gone through in, for each epoch."""

import numpy as np

from recordio import order
from recordio.loading.options import Options
from recordio.order import Order
from recordio.rows import DamagedRows
from recordio.samples.dataset import Dataset


class Sampler:
    def __init__(self, dataset: Dataset, options: Options, schedule: order.Schedule) -> None:
        self._options, self._schedule = options, schedule
        self._record_bytes = dataset.shards.nbytes // max(1, len(dataset.shards))
        self._cumulative = None if options.weights is None else np.cumsum(_weights(dataset, options))
        self._recent: dict[int, Order] = {}

    def order(self, epoch: int) -> Order:
        """The same object for all of an epoch's jobs, which share what it has worked out."""
        if (known := self._recent.get(epoch)) is None:
            for old in list(self._recent)[:-1]:
                self._recent.pop(old, None)
            known = self._recent.setdefault(epoch, self._order(epoch))
        return known

    def _order(self, epoch: int) -> Order:
        shuffle, seed = self._options.shuffle, self._options.seed
        if self._cumulative is not None:
            return order.Weighted(self._cumulative, seed, epoch)
        if isinstance(shuffle, bool):
            return order.shuffled(self._schedule.size, seed, epoch) if shuffle else order.Sequential()
        how = shuffle if isinstance(shuffle, order.Chunks) else order.Chunks()
        return order.Chunked(how, self._schedule, self._record_bytes, seed, epoch)


def _weights(dataset: Dataset, options: Options) -> np.ndarray:
    if not isinstance(options.weights, str):
        if len(options.weights) != len(dataset):
            raise ValueError(
                f"there are {len(options.weights)} weights for the {len(dataset)} samples of {dataset}"
            )
        return options.weights
    intact = np.ones(len(dataset), bool)
    while True:
        try:
            labels = dataset.layout.labels(dataset.shards, dataset.records_at(np.flatnonzero(intact)))
            break
        except DamagedRows as damage:
            positions = np.flatnonzero(intact)[list(damage.reasons)]
            if (
                options.on_error == "raise"
                or len(dataset) - intact.sum() + len(positions) > options.max_skipped
            ):
                raise dataset.damage(positions[0], next(iter(damage.reasons.values()))) from None
            intact[positions] = False
    if not isinstance(labels, np.ndarray) or labels.ndim != 1:
        raise ValueError(f'weights="balanced" needs one label for each sample, which {dataset} lacks')
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    # A record whose label is damaged belongs to no class, so it is never drawn.
    weights = np.zeros(len(dataset))
    weights[intact] = 1 / counts[classes]
    return weights
