"""recordio, through its own interfaces."""

import os
import platform
import threading
from itertools import islice

import numpy as np

import recordio
from recordio import transforms as T
from tools.bench import timing
from tools.bench.contenders.common import (
    BATCH,
    MEAN,
    STD,
    ImageEpoch,
    Records,
    epoch,
    payloads,
    reading,
    scratch,
    small_samples,
)
from tools.bench.timing import THREADS


def transform(work):
    normalize = T.Normalize([value / 255 for value in MEAN], [value / 255 for value in STD])
    if work == "eval":
        return [T.Resize(256), T.CenterCrop(224), normalize]
    if work in ("face", "tiny"):
        return [T.RandomHorizontalFlip(), normalize]
    cropped = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    if work == "recipe":
        return [*cropped, T.RandAugment(), normalize, T.RandomErasing(0.25)]
    return [*cropped, normalize]


def options(work, **others):
    return {"transform": transform(work), "shuffle": work != "eval", "threads": THREADS} | others


def loader(path, work, batch=BATCH, **others):
    return ImageEpoch(
        recordio.RecordIter(path, batch, **options(work, **others)), lambda batch: batch.data[0], len
    )


def with_avx2_alone(path, work):
    """As on a processor without AVX-512. Nothing has imported Numba yet."""
    if platform.machine() != "x86_64":
        return {"absent": "this is no x86 processor"}
    os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+bmi,+bmi2,+fma,+lzcnt,+movbe")
    return loader(path, work)


def torch_loader(path, work):
    from recordio.torch import Loader

    return ImageEpoch(Loader(path, BATCH, **options(work)), lambda batch: batch[0])


def jax_loader(path, work):
    import jax

    from recordio.jax import Loader

    return epoch(Loader(path, BATCH, **options(work)), lambda batch: len(jax.block_until_ready(batch)[0]))


def dataset(path, work, count, threads):
    samples = recordio.Dataset(path, transform(work))
    return epoch(range(count), lambda position: samples[position] is not None)


def beside_busy_thread(path, work):
    def spin():
        while True:
            pass

    run = loader(path, work)
    run()
    threading.Thread(target=spin, daemon=True).start()
    return run


def gil_share(path, work):
    from tools.bench.contenders.gil import share_held

    run = loader(path, work)
    run()
    return {"share": share_held(run, 0.5 if timing.QUICK else 8)}


def structured(path, batch):
    return epoch(recordio.RecordIter(path, batch, shuffle=True, threads=THREADS))


def classes_in_a_batch(path, count, open_chunks=None, shuffle=True):
    """The records stand for ImageNet's sorted by class: 1,000 classes, and 38 photographs to 4 MiB."""
    samples = recordio.Dataset(path, decode=len)[:count]
    shuffle = recordio.Chunks(38, open_chunks) if open_chunks else shuffle
    batches = islice(recordio.RecordIter(samples, 256, shuffle=shuffle), 200)
    return {"classes": np.mean([len(np.unique(batch.position * 1000 // count)) for batch in batches])}


def read(path, pattern):
    records = recordio.Reader(path)
    return reading(
        pattern, len(records), one=records.__getitem__, many=records.read_many, everything=records.__iter__
    )


def _writing(method, items):
    def run():
        with recordio.Writer(scratch("out.rec"), overwrite=True) as writer:
            write = getattr(writer, method)
            for item in items:
                write(item)
        return len(items)

    return run


def write(size, count):
    return _writing("write", list(payloads(size, count)))


def write_images(path):
    records = Records(path)
    return _writing("write_image", [records.image(position) for position in range(len(records))])


def write_samples(count):
    return _writing("write_sample", list(small_samples(count)))


def opening(path):
    """With a read, so that nothing is merely put off."""
    return timing.once(lambda: len(recordio.Reader(path)[-1]))


def first_shuffled_batch(path):
    return timing.once(lambda: len(recordio.RecordIter(path, BATCH, shuffle=True).next()))
