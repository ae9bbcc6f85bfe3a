"""SPDL's pipeline of threads, around torchvision's decoder and transforms, which release the GIL."""

import random

import torch
from spdl.pipeline import PipelineBuilder

from tools.bench.contenders.common import BATCH, ImageEpoch
from tools.bench.contenders.pytorch import Samples
from tools.bench.timing import THREADS


class _Epochs:
    def __init__(self, path, work):
        self._samples, self._shuffles = Samples(path, work), work != "eval"

    def __iter__(self):
        count = len(self._samples)
        pipeline = (
            PipelineBuilder()
            .add_source(random.sample(range(count), count) if self._shuffles else range(count))
            .aggregate(BATCH)
            .pipe(self._batch, concurrency=THREADS)
            .add_sink(3)
            .build(num_threads=THREADS)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=120)

    def _batch(self, positions):
        return torch.stack([self._samples[position][0] for position in positions])


def loader(path, work):
    torch.set_num_threads(1)
    return ImageEpoch(_Epochs(path, work), lambda batch: batch)
