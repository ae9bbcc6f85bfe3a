"""Loose files: their makers, and each peer that reads them. A peer is imported only by its own function."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Records, Repeated
from tools.bench.timing import THREADS

_CLASSES = 1000


def class_folders(out, source):
    """The images of a `.rec` under `train`, and listed in train.csv."""
    top, records = Path(out).parent, Records(source)
    rows = [(f"train/n{key % _CLASSES:08}/{key}.jpg", f"n{key % _CLASSES:08}") for key in range(len(records))]
    for key, (name, _) in enumerate(rows):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(records.image(key))
    with open(top / "train.csv", "w", newline="") as file:
        csv.writer(file).writerows([("filename", "label"), *rows])


def many_files(out, count):
    """Named as ImageNet's are."""
    for label in range(_CLASSES):
        os.makedirs(folder := f"{out}/n{label:08}")
        for number in range(count // _CLASSES):
            os.close(os.open(f"{folder}/n{label:08}_{number}.JPEG", os.O_CREAT))


def _listed(path):
    """The paths and labels of a folder, or of its table."""
    with open(Path(path).with_suffix(".csv"), newline="") as file:
        rows = list(csv.reader(file))[1:]
    return [str(Path(path).parent / name) for name, _ in rows], [int(label[1:]) for _, label in rows]


def with_dali(path):
    from nvidia.dali import fn, pipeline_def, types

    files, labels = _listed(path)
    reading = {"file_root": path} if os.path.isdir(path) else {"files": files, "labels": labels}

    @pipeline_def(batch_size=BATCH, num_threads=THREADS, device_id=None)
    def pipeline():
        data, label = fn.readers.file(**reading, shuffle_after_epoch=True)
        image = fn.decoders.image_random_crop(data, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
        image = fn.resize(image, size=[224, 224], antialias=False)
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(image, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=mirror), label

    (pipe := pipeline()).build()
    return ImageEpoch(Repeated(lambda: pipe.run()[0], len(files) // BATCH), lambda own: own.as_array(), len)


def with_pytorch(path):
    """With torchvision's own decoder, which is faster than Pillow, its default."""
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32)]
    transform = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])
    samples = ImageFolder(
        Path(path).with_suffix(""), transform, loader=lambda name: decode_image(name, "RGB")
    )
    if not os.path.isdir(path):
        samples.samples = list(zip(*_listed(path), strict=True))
    batches = torch.utils.data.DataLoader(samples, BATCH, True, num_workers=THREADS, persistent_workers=True)
    return ImageEpoch(batches, lambda batch: batch[0])


def with_tfdata(path):
    import tensorflow as tf

    from tools.bench.contenders.tfdata import batched, cropped_pixels, normalized

    files, _ = _listed(path)
    data = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    data = data.map(lambda name: normalized(cropped_pixels(tf.io.read_file(name), "train")), THREADS, False)
    return ImageEpoch(batched(data), lambda batch: batch)


_OPENING = """
import json, sys
from {} as open_folder
from tools.bench import timing

before = timing.memory("VmRSS")
figures = timing.measure(lambda: len(open_folder(sys.argv[1])))
print(json.dumps(figures | dict(peak_bytes=timing.memory() - before)))
"""


def opening(path, opener):
    """In a new process, whose peak memory nothing else has raised."""
    return json.loads(subprocess.check_output([sys.executable, "-c", _OPENING.format(opener), path]))
