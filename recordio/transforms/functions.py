"""Users' functions that say what they do to a sample, and the typing of what they return."""

from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields, TextList
from recordio.fields.coordinates import BoxCount, BoxesField, KeypointsField
from recordio.fields.declaring import Reading, traits_of
from recordio.fields.images import EncodedImage, ImageField, Images
from recordio.fields.rows import Rows, Untyped, image_names
from recordio.images import codec
from recordio.images.pictures import Pictures
from recordio.randomness import Dice, Draws
from recordio.transforms.base import Lambda, Size, fresh_draws
from recordio.transforms.canvas import Canvas
from recordio.transforms.forms import as_picture, has_bands_last, is_picture
from recordio.transforms.sanitizing import count_boxes


@dataclass
class OnImage(Lambda):
    """A function of an image that moves no pixel, so that masks, boxes and keypoints may stay as they are."""

    needs_images = True

    def check(self, fields: Fields) -> None:
        pass

    def output_size(self, size: Size | None) -> Size | None:
        return size

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        before = [_sides(item) for item in canvas.items()]
        super().apply(canvas, draws)
        if not all(old & _sides(new) for old, new in zip(before, canvas.items(), strict=True)):
            raise ValueError(
                f"{self.lambd!r} changed an image's size, which T.OnImage must not; crop and resize with "
                "recordio.transforms, or use T.OnSample"
            )


@dataclass
class OnSample(Lambda):
    """A function from a whole sample, as a `Dataset` gives it, to a new one. Fields keep their types."""

    on_samples = True

    def check(self, fields: Fields) -> None:
        pass

    def __call__(self, sample: Any, rng: np.random.Generator | None = None) -> Any:
        return self.call(sample, fresh_draws(1).dice()[0] if rng is None else Dice(int(rng.integers(2**63))))


def _sides(image: Any) -> set[tuple[int, ...]]:
    """What its height and width may be, since a function may put the channels first."""
    return {image.size[::-1]} if isinstance(image, Image.Image) else set(pairwise(np.shape(image)))


def retyped(before: Rows, samples: list[Any], wants_images: bool) -> Rows:
    """The rows of the samples that a function made of `before`. A plain value keeps its field's type."""
    rows = Rows.of(samples)
    if rows.form == before.form == "tuple" and len(rows.columns) == len(before.columns):
        rows.fields = dict(zip(before.columns, rows.fields.values(), strict=True))
        rows.columns = dict(zip(before.columns, rows.columns.values(), strict=True))
    rows.ids, rows.extras = before.ids, before.extras
    kept: Fields = {}
    plain: Fields = {}
    for name, old in before.fields.items():
        new, values = rows.fields.get(name), rows.columns.get(name, [])
        if not isinstance(new, Untyped | ImageField):  # It is gone, or the function has marked it.
            continue
        old = replace(old, optional=old.optional or any(value is None for value in values))
        if isinstance(old, ImageField):
            rows.present[name] = np.array([value is not None for value in values])
            kept[name], rows.columns[name] = _images(old, values)
        elif isinstance(new, Untyped) and _outlives_function(before.fields[name]):
            kept[name] = _refitted(old, values) if isinstance(old, Array) else old
        elif isinstance(new, Untyped) and type(old) in (Array, Untyped) and image_names(before.fields):
            plain[name] = Array()  # It has passed for a plain array beside the image already.
    reading = Reading(plain)
    fields = reading.declare(rows.fields | kept, wants_images)
    fields |= reading.decoding(
        {name: fields[name] for name in fields if name not in kept},
        lambda name: list(chain(*traits_of(rows, name, True))),
    )
    rows = rows.loaded(fields, by_user=True)
    count_boxes(rows)
    return rows


def _outlives_function(field: Field) -> bool:
    """Whether a field keeps its type after a user's function, as the new values alone would not show it."""
    if isinstance(field, Untyped):
        return False
    padded = isinstance(field, Array) and (field.capacity is not None or field.per_box)
    return field.on_image or field.optional or padded or isinstance(field, BoxCount | TextList)


def _refitted(field: Array, values: list[Any]) -> Array:
    """With the dtype and the sides of the new values, so that none of them is cast or cut."""
    if isinstance(field, BoxesField):
        return replace(field, fractions=False)
    arrays = [np.asarray(value) for value in values if value is not None]
    if not arrays or any(array.ndim != arrays[0].ndim for array in arrays):
        return field
    old = field.shape if field.shape and len(field.shape) == arrays[0].ndim else arrays[0].shape
    axes = zip(old, *(array.shape for array in arrays), strict=True)
    field = replace(field, shape=tuple(new[0] if was and len(set(new)) == 1 else None for was, *new in axes))
    if isinstance(field, KeypointsField) or not (dtypes := {array.dtype for array in arrays if array.size}):
        return field
    return replace(field, dtype=np.result_type(*dtypes).name)


def _images(field: ImageField, values: list[Any]) -> tuple[ImageField, Images]:
    """Pixels can go on through steps on images, whatever their depth now is. A tensor stays as it is."""
    each = [field.listed(value) for value in values]
    items = [image for own in each for image in own]
    counts = np.array(list(map(len, each))) if field.nested else None
    if items and all(isinstance(item, EncodedImage) for item in items):
        return field, field.load(values, None)
    if not items or not all(has_bands_last(item) or is_picture(item, field.bands) for item in items):
        return field, Images(items, counts)
    pixels = [as_picture(item, field.channels) for item in items]
    first = codec.to_array(pixels[0])
    own_bands = field.own_bands and first.shape[2] == field.channels
    field = replace(field, channels=first.shape[2], dtype=first.dtype.name, own_bands=own_bands)
    return field, Images(Pictures.decoded(pixels, alpha=not field.deep), counts)
