"""Tar, Parquet and TFRecord files, each written by its format's own library."""

import io
import tarfile

import pytest

from recordio import RecordIter, Writer
from tests.support import contents, encoded, picture

IMAGES = [encoded(picture(n, 30 + n, 44 - n // 2), "PNG" if n % 9 == 4 else "JPEG") for n in range(23)]
LABELS = [n * 7 % 3 for n in range(len(IMAGES))]
CLASSES = ["cat", "dog", "fox"]


def library(name):
    return pytest.importorskip(name, reason=f"{name} is not installed")


def rec(path, images=IMAGES, labels=LABELS):
    with Writer(path) as out:
        for image, label in zip(images, labels, strict=True):
            out.write_image(image, label)
    return str(path)


def tar(path, members, mode="w"):
    """From (name, content) pairs, in any order."""
    with tarfile.open(path, mode) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return str(path)


def webdataset(path, samples):
    with open(path, "wb") as file, library("webdataset").TarWriter(file, mtime=1.5) as out:
        for number, sample in enumerate(samples):
            out.write({"__key__": f"{number:04}", **sample})
    return str(path)


def tfrecord(path, samples):
    """Each sample maps a name to (value, "byte" or "int" or "float")."""
    out = library("tfrecord").TFRecordWriter(str(path))
    for sample in samples:
        out.write(sample)
    out.close()
    return str(path)


def hugging_face(images=IMAGES, labels=LABELS):
    datasets = library("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=CLASSES))
    files = [{"bytes": image, "path": f"{n}.jpg"} for n, image in enumerate(images)]
    return datasets.Dataset.from_dict({"image": files, "label": labels}, features)


def _tar(path, images, labels):
    return webdataset(
        path, [{"jpg": image, "cls": label} for image, label in zip(images, labels, strict=True)]
    )


def _tfrecord(path, images, labels):
    pairs = zip(images, labels, strict=True)
    return tfrecord(path, [{"image": (image, "byte"), "label": (label, "int")} for image, label in pairs])


def _parquet(path, images, labels):
    hugging_face(images, labels).to_parquet(path, batch_size=5)
    return str(path)


def _old_parquet(path, images, labels):
    """As `datasets` wrote them before its release 4: with pyarrow's Snappy and dictionaries."""
    library("pyarrow.parquet").write_table(hugging_face(images, labels).data.table, path, row_group_size=5)
    return str(path)


_WRITERS = {"tar": _tar, "tfrecord": _tfrecord, "parquet": _parquet, "old.parquet": _old_parquet}
CONTAINERS = list(_WRITERS)


def labelled(folder, container, images=IMAGES, labels=LABELS, name="data"):
    return _WRITERS[container](folder / f"{name}.{container}", images, labels)


def shards(folder, container):
    """The samples in three files, and the pattern for them."""
    for number, part in enumerate((slice(0, 9), slice(9, 10), slice(10, None))):
        labelled(folder, container, IMAGES[part], LABELS[part], f"data-{number:03}")
    return str(folder / f"data-{{000..002}}.{container}")


def batches(source, batch_size=4, **options):
    return list(map(contents, RecordIter(source, batch_size, data_shape=(3, 16, 16), **options)))
