"""MXNet scripts. `library` is "mxnet" or "recordio.mx": nothing else differs between the two."""

import os
import random
from importlib import import_module

from tools.bench import timing
from tools.bench.contenders.common import (
    BATCH,
    MEAN,
    SIDES,
    STD,
    ImageEpoch,
    Records,
    epoch,
    index_of,
    payloads,
    reading,
    scratch,
)
from tools.bench.timing import THREADS

_NORMALIZE = dict(zip(("mean_r", "mean_g", "mean_b", "std_r", "std_g", "std_b"), MEAN + STD, strict=True))
_MIRRORED = {"rand_mirror": True, "shuffle": True}
_CROPPED = {
    "random_resized_crop": True,
    "min_random_area": 0.08,
    "max_random_area": 1,
    "min_aspect_ratio": 3 / 4,
    "max_aspect_ratio": 4 / 3,
}


class _Rewound:
    def __init__(self, batches):
        self._batches = batches

    def __iter__(self):
        self._batches.reset()
        return iter(self._batches)


def _rows(batch):
    batch.data[0].wait_to_read()
    return batch.data[0].shape[0] - batch.pad


def _indexed(library, path, mode="r"):
    return import_module(library).recordio.MXIndexedRecordIO(index_of(path), path, mode)


def loader(library, path, work, batch=BATCH, threads=THREADS):
    steps = {"train": _CROPPED | _MIRRORED, "eval": {"resize": 256}}.get(work, _MIRRORED)
    batches = import_module(library).io.ImageRecordIter(
        path_imgrec=path,
        path_imgidx=index_of(path),
        data_shape=(3, SIDES[work], SIDES[work]),
        batch_size=batch,
        preprocess_threads=threads,
        verbose=False,
        inter_method=1,
        **_NORMALIZE,
        **steps,
    )
    return ImageEpoch(_Rewound(batches), lambda batch: batch.data[0].asnumpy(), _rows)


def detection(library, path):
    batches = import_module(library).io.ImageDetRecordIter(
        path_imgrec=path,
        data_shape=(3, 300, 300),
        batch_size=32,
        preprocess_threads=THREADS,
        verbose=False,
        shuffle=True,
        rand_mirror_prob=0.5,
        rand_crop_prob=0.5,
        min_crop_scales=0.3,
        **_NORMALIZE,
    )
    return epoch(_Rewound(batches), _rows)


def decode_loop(library, path, count):
    mx, records = import_module(library), _indexed(library, path)
    keys = random.Random(0).sample(list(records.keys), count)

    def run():
        for key in keys:
            _, image = mx.recordio.unpack(records.read_idx(key))
            mx.image.imdecode(image).asnumpy()
        return count

    return run


def read(library, path, pattern):
    records, stream = _indexed(library, path), import_module(library).recordio.MXRecordIO(path, "r")

    def everything():
        stream.reset()
        return iter(stream.read, None)

    return reading(pattern, len(records.keys), one=records.read_idx, everything=everything)


def _writing(library, items, packed):
    def run():
        records = _indexed(library, scratch("out.rec"), "w")
        for key, item in enumerate(items):
            records.write_idx(key, packed(key, item) if packed else item)
        records.close()
        return len(items)

    return run


def write(library, size, count):
    return _writing(library, list(payloads(size, count)), None)


def write_images(library, path):
    module, records = import_module(library).recordio, Records(path)
    images = [records.image(position) for position in range(len(records))]
    return _writing(library, images, lambda key, image: module.pack(module.IRHeader(0, 0, key, 0), image))


def open_index(library, path):
    """The first opening in a process, with a read so that nothing is merely put off; then a fork's reads."""
    import_module(f"{library}.recordio")
    before, opened = timing.memory("VmRSS"), []

    def run():
        opened.append(_indexed(library, path))
        return len(opened[0].read_idx(7))

    figures = timing.once(run) | {"peak_bytes": timing.memory()}
    return figures | {"added_bytes": figures["peak_bytes"] - before, "copied_bytes": _copied(opened[0])}


def _copied(records):
    keys = random.Random(0).choices(range(len(records.keys)), k=20_000)
    counter = os.eventfd(0)
    if not (child := os.fork()):
        try:
            for key in keys:
                records.read_idx(key)
            os.eventfd_write(counter, timing.memory("Private_Dirty", "/proc/self/smaps_rollup"))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.set_blocking(counter, False)
    return os.eventfd_read(counter)
