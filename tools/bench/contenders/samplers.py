"""recordio's samplers, beside a plain shuffle that does the same work on each image."""

import io

import numpy as np
from PIL import Image

import recordio
from recordio.fields.arrays import Array
from recordio.fields.rows import Rows
from recordio.randomness import keyed
from recordio.records.blocks import SPARE, Block
from recordio.sources.base import Source
from tools.bench import timing
from tools.bench.contenders import ours
from tools.bench.contenders.common import BATCH, Records, epoch

# Of about one area, as a diffusion model's are.
_BUCKETS = [(224, 224), (192, 256), (256, 192), (160, 304), (304, 160)]


def sampled(path, work, sampler):
    samplers = {
        "classes": recordio.ClassBatches(4),
        "repeat": recordio.Repeat(3),
        "function": lambda epoch: np.random.default_rng(epoch).permutation(len(samples)),
    }
    samples = recordio.Dataset(path)
    return epoch(recordio.RecordIter(samples, BATCH, **ours.options(work, sampler=samplers.get(sampler))))


def mixed(path, work):
    samples = recordio.Dataset(path)
    third = len(samples) // 3
    mix = recordio.Mix({samples[:third]: 1, samples[third:]: 2})
    return epoch(recordio.RecordIter(mix, BATCH, **ours.options(work)))


def bucketed(path, sampler=True):
    """Without the sampler, each bucket's images are a dataset of their own, fitted to its size."""
    options = ours.options("face", last_batch="partial")
    batches = recordio.RecordIter(path, BATCH, sampler=recordio.Buckets(_BUCKETS), **options)
    if sampler:
        return epoch(batches)
    members = {}
    for batch in batches:
        members.setdefault(batch.data[0].shape[1:], []).extend(batch.position)
    each = [
        epoch(recordio.RecordIter(batches.dataset.subset(sorted(own)), BATCH, data_shape=shape, **options))
        for shape, own in members.items()
    ]
    return lambda: sum(run() for run in each)


def sizes(path):
    return lambda: len(recordio.Dataset(path).sizes)


def sizes_by_pillow(path):
    def size(data):
        image = Image.open(io.BytesIO(data))
        return image.size[:: 1 if image.getexif().get(0x0112, 1) > 4 else -1]

    records = Records(path)
    return epoch(range(len(records)), lambda position: bool(size(records.image(position))))


class _Labels(Source):
    """Samples that are only a label, worked out from the position, so that nothing but the order costs."""

    name, kind, mean_bytes, fingerprint = "labels", "fields", 0, ""

    def __init__(self, count, classes):
        self._count, self._classes, self.fields = count, classes, {"label": Array(dtype="int64", shape=())}

    def __len__(self):
        return self._count

    def labels(self, positions):
        return (keyed(0, positions) % self._classes).astype(np.int64)

    def read(self, positions, compiled=False):
        return Block(np.zeros(SPARE, np.uint8), positions * 0, positions * 0)

    def parse(self, block, positions):
        return Rows(self.fields, {"label": self.labels(positions)}, len(positions))

    def stored_sizes(self, positions):
        return positions * 0

    def locate(self, position):
        return self.name, position, None

    def close(self):
        pass


def first_class_batch(count):
    def first():
        batch = recordio.RecordIter(_Labels(count, count // 20), 128, sampler=recordio.ClassBatches(4)).next()
        if len(set(batch.targets.tolist())) != 32:
            raise RuntimeError("the batch does not hold 32 classes")
        return len(batch)

    return timing.once(first)
