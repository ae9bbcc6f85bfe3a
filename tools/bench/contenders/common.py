"""What every contender is given alike.

The image workloads end in float32 NCHW batches, normalised by ImageNet's mean and deviation:

train   shuffle, random resized crop to 224 (area 0.08 to 1, aspect 3/4 to 4/3), random mirror
recipe  the same, then RandAugment and random erasing
eval    shorter side to 256, centre crop to 224
face    shuffle, random mirror, 112 x 112 as stored
tiny    the same at 32 x 32
"""

import os
import random
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tools.bench.timing import Work

MEAN, STD = (123.68, 116.78, 103.94), (58.4, 57.12, 57.38)
BATCH = 64
SIDES = {"train": 224, "recipe": 224, "eval": 224, "face": 112, "tiny": 32}
_FRAME, _HEADER = 8, 24


class Records:
    """The least that a peer needs to read our image files: one read a record, and no checks."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        with open(index_of(path)) as index:
            self._offsets = [int(line.split()[1]) for line in index] + [os.path.getsize(path)]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def image(self, position: int) -> bytes:
        start, end = self._offsets[position : position + 2]
        stored = os.pread(self._descriptor, end - start, start)
        return stored[_FRAME + _HEADER : _FRAME + struct.unpack_from("<I", stored, 4)[0]]


def index_of(path: str) -> str:
    return str(Path(path).with_suffix(".idx"))


def files_of(path: str) -> list[str]:
    return sorted(map(str, Path(path).glob("*.rec"))) or [path]


def count_of(path: str) -> int:
    return sum(Path(index_of(file)).read_bytes().count(b"\n") for file in files_of(path))


def epoch(batches: Iterable, size=len) -> Work:
    """One pass over a loader. The count is of what it delivered."""
    return lambda: sum(map(size, batches))


class ImageEpoch:
    """One pass over a loader of images. The first also notes how they look, to be compared with ours.

    `images_of` gives a batch's images: anything that NumPy can take as an array, in NCHW or NHWC.
    """

    def __init__(self, batches: Iterable, images_of, size=None) -> None:
        self._batches, self._images_of = batches, images_of
        self._size = size or (lambda batch: len(images_of(batch)))
        self.look: dict | None = None

    def __call__(self) -> int:
        if self.look is not None:
            return sum(map(self._size, self._batches))
        import numpy as np

        # Only a few numbers are kept of each image, so that the check adds nothing to the peak memory.
        means, deviations = [], []
        for batch in self._batches:
            images = np.asarray(self._images_of(batch))[: self._size(batch)]
            images = images if images.shape[1] == 3 else images.transpose(0, 3, 1, 2)
            form, step = f"{images.dtype}{list(images.shape[1:])}", max(1, images.shape[2] // 8)
            thumbnails = images[:, :, step // 2 :: step, step // 2 :: step].astype(np.float64)
            means.append(thumbnails.mean((2, 3)))
            deviations.append(thumbnails.std((2, 3)))
        seen = np.concatenate(means)
        self.look = {
            "form": form,
            "count": len(seen),
            # Of each channel; then how much each image varies in itself, and how much they differ.
            "levels": [*seen.mean(0).tolist(), np.concatenate(deviations).mean(), seen.mean(1).std()],
        }
        return len(seen)


class Repeated:
    """An epoch of a loader that has no end: `count` calls of `take`."""

    def __init__(self, take, count: int) -> None:
        self._take, self._count = take, count

    def __iter__(self) -> Iterator:
        return (self._take() for _ in range(self._count))


def scratch(name: str) -> str:
    """A path that goes when this call ends."""
    return os.path.join(tempfile.gettempdir(), name)


def payloads(size: int, count: int) -> Iterator[bytes]:
    """No two are alike."""
    noise = random.Random(0).randbytes(size - 8)
    return (key.to_bytes(8, "little") + noise for key in range(count))


def small_samples(count: int) -> Iterator[dict]:
    import numpy as np

    rng = np.random.default_rng(0)
    return ({"features": rng.random(256, np.float32), "label": key % 1000} for key in range(count))


def reading(pattern: str, count: int, *, one, many=None, everything=None) -> Work:
    """Raw records through a store's own three ways: "random", "batched" (256 a call) and "sequential"."""
    if pattern == "sequential":
        return lambda: sum(1 for _ in everything())
    order = random.Random(0).sample(range(count), min(count, 200 * 256))
    if pattern == "random":
        return lambda: sum(1 for _ in map(one, order))
    batches = [order[first : first + 256] for first in range(0, len(order), 256)]
    return epoch(batches, lambda batch: len(many(batch)))
