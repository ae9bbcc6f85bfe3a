"""The contact sheets that a notebook shows for a dataset and for a batch. None where there is no image."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from recordio import draw
from recordio.depiction import CELL, Depiction, as_png, sheet, with_image
from recordio.errors import CorruptRecordError
from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields
from recordio.fields.coordinates import BoxCount, BoxesField, KeypointsField
from recordio.fields.images import ImageField
from recordio.fields.masks import MasksField
from recordio.fields.rows import Rows, image_names
from recordio.transforms.tensors import on_host

Sample = dict[str, Any]

_SAMPLES_OF_A_DATASET, _PICTURES_OF_A_BATCH = 24, 64
# Whatever the stored types, `DetectionCollate` gives these.
_TARGETS: Fields = {
    "image": ImageField(),
    "boxes": BoxesField(),
    "labels": Array(),
    "masks": MasksField(),
    "keypoints": KeypointsField(),
}


def dataset_png(
    count: int,
    load: Callable[[int], Rows],
    locate: Callable[[int], tuple[Any, ...]],
    classes: Sequence[str] | None,
    bgr: bool,
) -> bytes | None:
    shown, samples = min(count, _SAMPLES_OF_A_DATASET), []
    for position in (at * count // shown for at in range(shown)):
        samples.append(made := Depiction(position, *locate(position)[:2]))
        try:
            rows = load(position)
        except CorruptRecordError as error:
            made.error = str(error)
            continue
        values = {name: _on_host(rows.values(name)[0]) for name in rows.columns}
        if not image_names(fields := with_image(values, rows.fields)):
            return None
        _to_rgb([values], fields, bgr)
        made.fill(values, fields, classes, CELL)
    return as_png(sheet(samples)) if any(sample.pictures for sample in samples) else None


def batch_png(batch: Any, classes: Sequence[str] | None = None, bgr: bool = False) -> bytes | None:
    """Of a `DataBatch`, whose arrays may be any framework's, on any device."""
    if not (count := len(batch.index)):
        return None
    last = _sample(batch, count - 1)
    if not (names := image_names(fields := with_image(last, _types(batch, last)))):
        return None
    # The end of a large batch, as that is where its filler is.
    rows = range(count)[-max(1, _PICTURES_OF_A_BATCH // len(names)) :]
    values = [_sample(batch, row) for row in rows]
    _to_rgb(values, fields, bgr)
    samples = [Depiction(int(batch.position[row]), f"id {batch.index[row]}", None) for row in rows]
    for made, own in zip(samples, values, strict=True):
        made.fill(own, fields, classes, CELL)
    return as_png(sheet(samples, filler=batch.pad))


def _sample(batch: Any, row: int) -> Sample:
    """One row's values by name, without what pads them, and with a name for each view."""
    if batch.names == ("images", "targets") and isinstance(batch.data[1][row], dict):
        return _on_host({"image": batch.data[0][row], **batch.data[1][row]})
    if batch.names is None:
        return _named(_on_host(batch.data[row]), batch.fields)
    sample: Sample = {}
    for name, column in zip(batch.names or _usual_names(len(batch.data)), batch.data, strict=True):
        if _length(column) != len(batch.index):  # A collate function may add anything.
            continue
        if name in batch.present and not batch.present[name][row]:
            sample[name] = None
        elif np.ndim(lengths := batch.lengths.get(name)) == 1:
            sample[name] = _on_host(column[row])[: lengths[row]]
        else:
            sample[name] = _on_host(column[row])
    return sample


def _named(sample: Any, fields: Fields) -> Sample:
    if not isinstance(sample, dict):
        values = sample if isinstance(sample, tuple) else (sample,)
        names = list(dict.fromkeys(name.partition("[")[0] for name in fields))
        sample = dict(
            zip(names if len(names) == len(values) else _usual_names(len(values)), values, strict=True)
        )
    for name in [name for name in sample if f"{name}[0]" in fields]:
        sample |= {f"{name}[{number}]": view for number, view in enumerate(sample.pop(name))}
    return sample


def _usual_names(count: int) -> list[str]:
    return ["data", "label"] if count == 2 else [f"data{at}" for at in range(count)]


def _length(column: Any) -> int | None:
    return len(column) if isinstance(column, list | tuple) else next(iter(getattr(column, "shape", ())), None)


def _types(batch: Any, sample: Sample) -> Fields:
    known: Mapping[str, Field] = batch.fields
    if batch.names == ("images", "targets"):
        known = {**known, **_TARGETS}
    elif not known and {"boxes", "classes", "count"} <= set(sample):
        known = {"boxes": BoxesField(), "count": BoxCount()}
    # A collate function may have made anything of a field, under its old name.
    drawable = {
        name
        for name, value in sample.items()
        if value is None or isinstance(value, list | np.ndarray | np.generic | str)
    }
    return {name: known.get(name, Array()) if name in drawable else Array() for name in sample}


def _on_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_host(entry) for name, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return on_host(value) if hasattr(value, "__array__") else value


def _to_rgb(samples: list[Sample], fields: Fields, bgr: bool) -> None:
    """Make each image HWC bytes. Those of one field are scaled alike, so that they can be compared."""
    for name in image_names(fields):
        each = [_listed(sample[name]) for sample in samples]
        made = iter(draw.as_rgb([_bands_last(image, fields[name]) for own in each for image in own]))
        for sample, own in zip(samples, each, strict=True):
            sample[name] = [next(made)[..., :: -1 if bgr else 1] for _ in own]


def _listed(images: Any) -> list[Any]:
    return [] if images is None else list(images) if isinstance(images, list) or images.ndim > 3 else [images]


def _bands_last(image: np.ndarray, field: Any) -> np.ndarray:
    if image.ndim < 3:
        return image
    first, last = image.shape[::2]
    # A recipe may change the channels, so the field's own are only the first clue.
    is_first = (
        first == field.channels if (first == field.channels) != (last == field.channels) else first < last
    )
    return image.transpose(1, 2, 0) if is_first else image
