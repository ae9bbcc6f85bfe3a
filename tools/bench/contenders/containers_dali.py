"""DALI's readers of WebDataset and TFRecord, with the indexes that its own tools write."""

import glob
import subprocess
import sys
from pathlib import Path

from nvidia.dali import fn, pipeline_def, tfrecord, types

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Repeated, scratch
from tools.bench.timing import THREADS


def _indexed(pattern, tool):
    """The files, their indexes, and the lines in those."""
    files = sorted(glob.glob(pattern))
    indexes = [scratch(f"{number}.idx") for number in range(len(files))]
    for file, index in zip(files, indexes, strict=True):
        subprocess.run(
            [sys.executable, Path(sys.executable).with_name(tool), file, index],
            check=True,
            capture_output=True,
        )
    return files, indexes, sum(Path(index).read_text().count("\n") for index in indexes)


def _train(read, count):
    @pipeline_def(batch_size=BATCH, num_threads=THREADS, device_id=None)
    def pipeline():
        data, label = read()
        crop = fn.decoders.image_random_crop(data, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
        image, mirror = fn.resize(crop, size=[224, 224], antialias=False), fn.random.coin_flip()
        return fn.crop_mirror_normalize(image, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=mirror), label

    (pipe := pipeline()).build()
    return ImageEpoch(Repeated(lambda: pipe.run()[0], count // BATCH), lambda images: images.as_array(), len)


def tar(pattern):
    files, indexes, lines = _indexed(pattern, "wds2idx")

    def read():
        return fn.readers.webdataset(
            paths=files, index_paths=indexes, ext=["jpg", "cls"], random_shuffle=True
        )

    return _train(read, lines - len(files))


def records(pattern):
    files, indexes, lines = _indexed(pattern, "tfrecord2idx")
    features = {
        "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
    }

    def read():
        found = fn.readers.tfrecord(path=files, index_path=indexes, features=features, random_shuffle=True)
        return [found[name] for name in features]

    return _train(read, lines)
