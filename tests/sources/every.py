"""A small dataset in each container. Each function fills a folder, and gives the source and its options."""

from functools import partial

import numpy as np

from tests.sources import containers
from tests.sources.containers import CLASSES, IMAGES, LABELS
from tests.sources.test_annotated import coco, put, voc, yolo
from tests.support import encoded, picture


def _folder(folder):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        put(folder / CLASSES[label] / f"{number:02}.jpg", image)
    return folder, {}


def _table(folder):
    rows = "".join(f"{CLASSES[label]}/{n:02}.jpg,{CLASSES[label]}\n" for n, label in enumerate(LABELS))
    return put(_folder(folder)[0] / "list.csv", "filename,label\n" + rows), {}


def _masks(folder):
    for number in range(5):
        put(folder / "images" / f"{number}.jpg", encoded(picture(number, 32, 24)))
        put(folder / "masks" / f"{number}.png", encoded(np.eye(24, 32, number, np.uint8) * number, "PNG"))
    return folder, {}


def _captions(folder):
    for number in range(5):
        put(folder / f"{number}.jpg", IMAGES[number])
        put(folder / f"{number}.txt", f"Caption {number}")
    return folder, {}


def _shards(container, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return containers.shards(folder, container), {}


SOURCES = {
    "folder": _folder,
    "table": _table,
    "masks": _masks,
    "captions": _captions,
    **{container: partial(_shards, container) for container in ("tar", "parquet", "tfrecord")},
    "coco": lambda folder: (coco(folder), {"annotations": ["masks", "keypoints"]}),
    "yolo": lambda folder: (yolo(folder), {}),
    "voc": lambda folder: (voc(folder), {}),
}
