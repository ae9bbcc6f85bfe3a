"""NVIDIA DALI, on the CPU."""

from pathlib import Path

from nvidia.dali import fn, pipeline_def, types

from tools.bench.contenders.common import (
    BATCH,
    MEAN,
    STD,
    ImageEpoch,
    Repeated,
    count_of,
    files_of,
    index_of,
    scratch,
)
from tools.bench.timing import THREADS


def _one_index(files):
    """DALI takes a single index, whose offsets run on through all the files."""
    before = 0
    with open(scratch("all.idx"), "w") as joined:
        for file in files:
            for line in Path(index_of(file)).read_text().splitlines():
                key, offset = line.split()
                print(key, before + int(offset), sep="\t", file=joined)
            before += Path(file).stat().st_size
    return joined.name


def loader(path, work, batch=BATCH, threads=THREADS, antialias=True):
    files = files_of(path)

    @pipeline_def(batch_size=batch, num_threads=threads, device_id=None)
    def pipeline():
        data, label = fn.readers.mxnet(
            path=files, index_path=_one_index(files), random_shuffle=work != "eval"
        )
        if work == "train":
            image = fn.decoders.image_random_crop(
                data, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
            )
            image = fn.resize(image, size=[224, 224], antialias=antialias)
        else:
            image = fn.decoders.image(data)
        if work == "eval":
            image = fn.resize_crop_mirror(image, resize_shorter=256, crop=[224, 224], antialias=antialias)
        mirror = 0 if work == "eval" else fn.random.coin_flip()
        return fn.crop_mirror_normalize(image, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=mirror), label

    pipe = pipeline()
    pipe.build()
    return ImageEpoch(
        Repeated(lambda: pipe.run()[0], max(1, count_of(path) // batch)),
        lambda images: images.as_array(),
        len,
    )
