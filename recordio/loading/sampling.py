"""Which order a dataset is gone through in, for each epoch."""

import numpy as np

from recordio import order
from recordio.damage import DamagedRows
from recordio.loading.options import Options
from recordio.order import Order, shuffles
from recordio.sources.base import Source


class Sampler:
    def __init__(self, source: Source, options: Options, schedule: order.Schedule) -> None:
        self._options, self._schedule = options, schedule
        self._record_bytes = source.mean_bytes
        self._cumulative = None if options.weights is None else np.cumsum(_weights(source, options))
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
            return shuffles.Weighted(self._cumulative, seed, epoch)
        if isinstance(shuffle, bool):
            return shuffles.shuffled(self._schedule.size, seed, epoch) if shuffle else shuffles.Sequential()
        how = shuffle if isinstance(shuffle, order.Chunks) else order.Chunks()
        return order.Chunked(how, self._schedule, self._record_bytes, seed, epoch)


def _weights(source: Source, options: Options) -> np.ndarray:
    if not isinstance(options.weights, str):
        if len(options.weights) != len(source):
            raise ValueError(
                f"there are {len(options.weights)} weights for the {len(source)} samples of {source.name}"
            )
        return options.weights
    intact = np.ones(len(source), bool)
    while True:
        try:
            labels = source.labels(np.flatnonzero(intact))
            break
        except DamagedRows as damage:
            positions = np.flatnonzero(intact)[list(damage.reasons)]
            if (
                options.on_error == "raise"
                or len(source) - intact.sum() + len(positions) > options.max_skipped
            ):
                raise source.damage(positions[0], next(iter(damage.reasons.values()))) from None
            intact[positions] = False
    if not isinstance(labels, np.ndarray) or labels.ndim != 1:
        raise ValueError(f'weights="balanced" needs one label for each sample, which {source.name} lacks')
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    # A record whose label is damaged belongs to no class, so it is never drawn.
    weights = np.zeros(len(source))
    weights[intact] = 1 / counts[classes]
    return weights
