"""An epoch is a row of slots. Each has a sample, and random numbers of its own."""

from typing import Protocol

import numpy as np

from recordio.randomness import Draws, key_of, keyed

# Separate streams of one (seed, epoch).
SAMPLES, CHUNKS, WINDOWS, AUGMENTATION, STEPS, CLASSES, PASSES = range(7)


def draws_for(seed: int, epoch: int, slots: np.ndarray) -> Draws:
    return Draws(keyed(key_of(seed, epoch, AUGMENTATION), slots))


class Order(Protocol):
    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        """The position of the sample in each slot."""
