"""Opening and indexing TFRecord files, and telling from their features what the samples are."""

import posixpath
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from recordio.arguments import one_of
from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Bytes, Field, Text, TextList
from recordio.fields.images import ImageField, ImageList
from recordio.limits import MAX_JSON_BYTES
from recordio.sources.options import Opening
from recordio.sources.rec.formats import DecodedFormat
from recordio.sources.sharded.indexing import Index, for_each, indexes_of, write_sidecar
from recordio.sources.sharded.labels import chosen
from recordio.sources.sharded.notices import notify
from recordio.sources.sharded.source import opened, unpacked
from recordio.sources.sharded.streams import Scratch
from recordio.sources.tfrecord import framing, index
from recordio.sources.tfrecord.example import BYTES, DTYPES
from recordio.sources.tfrecord.source import Examples, LabelledImages, Records
from recordio.storage.files import File

# What ImageNet's converter and TFDS store beside an image and its label, and a classifier does not need.
_DESCRIPTIONS = {
    *(f"image/{key}" for key in ("height", "width", "colorspace", "channels", "format", "filename")),
    *(f"image/object/bbox/{key}" for key in ("xmin", "xmax", "ymin", "ymax", "label")),
    *("file_name", "id", *index.CLASS_NAME_KEYS),
}


def open_tfrecord(paths: list[str], opening: Opening) -> Records:
    one_of("kind", opening.kind, (None, "images", "fields", "bytes"))
    if not isinstance(opening.label, str | None):
        raise TypeError(f"for TFRecord files, label= names one feature, not {opening.label!r}")
    with opened(paths, opening) as files:
        scanner = index.scanner(opening.image, opening.label)
        if any(compressed := for_each(framing.is_compressed, files, paths)):
            scratch, indexes = Scratch(opening.scratch), []
            for number, file in enumerate(files):
                files[number] = (
                    unpacked(file, framing.unpack, scratch, opening) if compressed[number] else file
                )
                indexes += indexes_of([files[number]], scanner, opening)
        else:
            indexes = indexes_of(files, scanner, opening)
        if opening.decode or opening.kind == "bytes":
            return Records(files, indexes, DecodedFormat(opening.decode) if opening.decode else None)
        return _of_examples(files, indexes, opening)


def write_index(path: str, opening: Opening) -> tuple[str, int]:
    """Write the index beside the file. Returns its path, and how many records the file has."""
    with opened([path], opening) as (file,), closing(file):
        if framing.is_compressed(file):
            raise RecordIOError(
                f"{path} is compressed, so it has no use for an index. Copy it with `recordio pack`."
            )
        sidecar, found = write_sidecar(file, index.scanner(), opening)
    return sidecar, len(found.tables["records"])


def _of_examples(files: list[File], indexes: list[Index], opening: Opening) -> Records:
    path = files[0].path
    used = index.usages(indexes)
    examples = sum(each.meta["examples"] for each in indexes)
    if not used and any(file.size for file in files):
        raise RecordIOError(
            f"{path}: no record is an intact tf.train.Example. "
            "To read other payloads, pass kind='bytes' or decode=."
        )
    fields = {}
    for name, (kind, usage) in used.items():
        if field := _field(kind, usage):
            fields[name] = replace(field, optional=usage.records < examples)
        else:
            notify(
                opening,
                f"{path}: the feature {name!r} is left out, as it lists bytes that are not text or images.",
            )
    image = chosen("image", opening.image, index.IMAGE_KEYS, used, path)
    label = chosen("label", opening.label, index.LABEL_KEYS, used, path)
    names = _class_names(files[0], indexes, label, opening) if label else None
    is_image = type(fields.get(image or "")) is ImageField
    is_label = label is not None and used[label][0] != BYTES and used[label][1].longest == 1
    others = sorted(used.keys() - {image, label})
    asked = opening.kind == "images" or (opening.kind is None and bool(opening.image or opening.label))
    if asked and not (is_image and is_label):
        raise RecordIOError(f"{path}: image= and label= must name an image and a number, among {list(used)}.")
    if not (asked or (opening.kind is None and is_image and is_label and _DESCRIPTIONS.issuperset(others))):
        return Examples(files, indexes, fields, label, names, opening)
    if others:
        opening.notes.append(f"Features left out, which kind='fields' keeps: {', '.join(others)}.")
    source = LabelledImages(files, indexes, names, opening)
    if label == "image/class/label" and opening.classes is None and (source.records["label"] != 0).all():
        notify(
            opening,
            f"{path}: no label is 0. ImageNet's converter numbers the classes from 1, and they are kept so, "
            "where a model of 1,000 outputs expects them from 0. classes= renumbers them by their names.",
        )
    return source


def _field(kind: int, usage: index.Usage) -> Field | None:
    single = usage.shortest == usage.longest == 1
    if kind != BYTES:
        length = usage.longest if usage.shortest == usage.longest else None
        return Array(dtype=DTYPES[kind], shape=() if single else (length,))
    if 2 * usage.images >= usage.values > 0:  # The rest are then damaged images.
        return ImageField() if single else ImageList()
    if usage.texts == usage.values:
        return Text() if single else TextList()
    return Bytes() if single else None


def _class_names(file: File, indexes: Sequence[Index], label: str, opening: Opening) -> list[str] | None:
    """From the records, or from the file that TFDS leaves beside them."""
    names = {number: name for each in indexes for number, name in each.meta["classes"].items()}
    if names and len(set(names.values())) == len(names):
        return [
            names.get(number) or (str(number) if number else "background") for number in range(max(names) + 1)
        ]
    beside = posixpath.join(
        posixpath.dirname(file.path.partition("?")[0]), f"{label.replace('/', '-')}.labels.txt"
    )
    if listed := opening.optional(beside):
        with closing(listed):
            lines = listed.read(0, min(listed.size, MAX_JSON_BYTES)).decode(errors="replace").split("\n")
        return [line.strip() for line in lines if line.strip()] or None
    return None
