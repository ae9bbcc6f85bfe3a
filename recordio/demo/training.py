"""A training loop and an evaluation loop, written as a user of the loader would write them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recordio import transforms as T
from recordio.demo.network import Network
from recordio.loading.iterator import RecordIter

EPOCHS, BATCH_SIZE, SIDE = 19, 16, 32
_RATE = 0.003
_OPTIONS: dict[str, Any] = {"batch_size": BATCH_SIZE, "layout": "NHWC", "label_dtype": "int64"}


class Evaluation(NamedTuple):
    batches: int
    padding: int
    # How often each of the dataset's samples was counted.
    counted: np.ndarray
    right: int


def train(network: Network, path: Path, seed: int = 0) -> Iterator[float]:
    """Yields each epoch's mean loss."""
    augment = [
        T.RandomResizedCrop(SIDE, scale=(0.5, 0.75), ratio=(0.9, 1.1)),
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
    ]
    with RecordIter(path, shuffle=True, seed=seed, transform=augment, **_OPTIONS) as batches:
        for epoch in range(EPOCHS):
            rate, total = _RATE * min(1, 2 * (1 - epoch / EPOCHS)), 0.0
            for batch in batches:
                images, labels = batch.unpadded().data
                total += network.learn(images, labels, rate) * batch.size
            yield total / len(batches.dataset)


def evaluate(network: Network, path: Path) -> Evaluation:
    with RecordIter(path, transform=[T.Resize(SIDE), T.CenterCrop(SIDE)], **_OPTIONS) as batches:
        counted, right, padding = np.zeros(len(batches.dataset), np.int64), 0, 0
        for batch in batches:
            real = batch.unpadded()
            images, labels = real.data
            right += int((network.predict(images) == labels).sum())
            np.add.at(counted, real.position, 1)
            padding += batch.num_batch_padd
        return Evaluation(len(batches), padding, counted, right)
