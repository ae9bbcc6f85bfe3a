"""WebDataset, TFRecord and Parquet: written by their own libraries, and read by those and by recordio."""

import glob
import os

import numpy as np

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Records, scratch
from tools.bench.timing import THREADS

SHARDS = 4


def _shards(pattern, source):
    """Each shard's path, with its images and labels."""
    records = Records(source)
    for number, keys in enumerate(np.array_split(np.arange(len(records)), SHARDS)):
        yield (
            pattern.replace("*", f"{number:03}"),
            [(key, records.image(key), key % 1000) for key in keys.tolist()],
        )


def write_tar(pattern, source):
    import webdataset

    for path, samples in _shards(pattern, source):
        with open(path, "wb") as file, webdataset.TarWriter(file) as out:
            for key, image, label in samples:
                out.write({"__key__": f"{key:08}", "jpg": image, "cls": label})


def write_tfrecord(pattern, source):
    import tfrecord

    for path, samples in _shards(pattern, source):
        out = tfrecord.TFRecordWriter(path)
        for _, image, label in samples:
            out.write({"image/encoded": (image, "byte"), "image/class/label": (label, "int")})
        out.close()


def write_parquet(pattern, source, compressed):
    """`compressed` is the layout of `datasets` before its release 4: Snappy, and 100 rows a group."""
    import datasets
    import pyarrow.parquet as pq

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(1000))
    for path, samples in _shards(pattern, source):
        _, images, labels = map(list, zip(*samples, strict=True))
        data = datasets.Dataset.from_dict({"image": images, "label": labels}, features)
        if compressed:
            pq.write_table(data.data.table, path, row_group_size=100)
        else:
            data.to_parquet(path)


def ours(pattern, work, **options):
    from tools.bench.contenders.ours import loader

    os.environ["RECORDIO_INDEX_DIR"] = scratch("indexes")
    return loader(pattern, work, **options)


def _from_bytes(work):
    import torch
    from torchvision.io import ImageReadMode, decode_image
    from torchvision.transforms import v2

    crop = [v2.RandomResizedCrop(224)] * (work == "train")
    steps = v2.Compose(
        [*crop, v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, True)]
    )
    return lambda data: steps(
        decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
    )


def _in_workers(samples, **options):
    from torch.utils.data import DataLoader

    return DataLoader(samples, num_workers=THREADS, persistent_workers=True, **options)


def with_webdataset(pattern, work):
    import webdataset

    samples = webdataset.WebDataset(sorted(glob.glob(pattern)), shardshuffle=SHARDS).shuffle(1000)
    batches = samples.to_tuple("jpg", "cls").map_tuple(_from_bytes(work), int).batched(BATCH)
    return ImageEpoch(_in_workers(batches, batch_size=None), lambda batch: batch[0])


def with_datasets(pattern, work):
    """In its favour: the files are first converted to its own Arrow cache, which is not timed."""
    import datasets

    decode = _from_bytes(work)
    data = datasets.Dataset.from_parquet(sorted(glob.glob(pattern)), cache_dir=scratch("arrow"))
    data = data.cast_column("image", datasets.Image(decode=False)).with_transform(
        lambda rows: {"image": [decode(image["bytes"]) for image in rows["image"]], "label": rows["label"]}
    )
    return ImageEpoch(_in_workers(data, batch_size=BATCH, shuffle=True), lambda batch: batch["image"])
