"""The order of `ClassBatches`, worked out slot by slot, so that an epoch needs no preparing."""

import numpy as np

from recordio.order.groups import Groups
from recordio.order.shuffles import Permutation, permuted
from recordio.order.slots import CLASSES, PASSES, STEPS
from recordio.randomness import key_of, keyed


class ClassOrder:
    """Rounds, in each of which every class gives the next `per_class` samples of a shuffled pass over it.

    Passes go on from one epoch to the next, so that in time a large class is seen whole.
    """

    def __init__(
        self, classes: Groups, per_class: int, batch_size: int, size: int, seed: int, epoch: int
    ) -> None:
        self._classes, self._per_class, self._per_batch = classes, per_class, batch_size // per_class
        self._shuffled = Permutation(len(classes), key_of(seed, epoch, CLASSES))
        self._rounds_key = key_of(seed, epoch, STEPS)
        self._classes_key, self._passes_key = key_of(seed, 0, PASSES), key_of(seed, 1, PASSES)
        self._first_round = epoch * -(-size // (per_class * len(classes))) % 2**62

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        turns, within = np.divmod(slots, self._per_class)
        rounds, places = np.divmod(turns, len(self._classes))
        classes = self._shuffled[self._reshuffled(rounds, places)]
        starts = self._classes.starts[classes]
        sizes = self._classes.starts[classes + 1] - starts
        # A pass's last turn is filled up from its first, which cannot repeat a sample of a large class.
        passes, turns = np.divmod(self._first_round + rounds, -(-sizes // self._per_class))
        keys = keyed(self._classes_key, classes) ^ keyed(self._passes_key, passes)
        members = permuted((turns * self._per_class + within) % sizes, sizes, keys)
        return self._classes.positions(starts + members)

    def _reshuffled(self, rounds: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Only a round's whole batches are shuffled anew, so one that spans two rounds has no class twice."""
        count = len(self._classes)
        head = -rounds * count % self._per_batch
        middle = (count - head) // self._per_batch * self._per_batch
        rows = np.flatnonzero((places >= head) & (places < head + middle))
        keys = keyed(self._rounds_key, rounds[rows])
        places[rows] = head[rows] + permuted((places - head)[rows], middle[rows], keys)
        return places
