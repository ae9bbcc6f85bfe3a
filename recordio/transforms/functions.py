"""Users' functions that say what they do to a sample, and the typing of what they return."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.arrays import Array, Marked
from recordio.fields.base import Field, Fields
from recordio.fields.coordinates import BoxCount, BoxesField
from recordio.fields.declaring import Reading, Undeclared, traits_of
from recordio.fields.images import EncodedImage, ImageField, Images
from recordio.fields.rows import Rows, Untyped, image_names
from recordio.images.pictures import Pictures
from recordio.randomness import Dice, Draws
from recordio.transforms.base import Lambda, Size
from recordio.transforms.canvas import Canvas, as_picture, is_picture


@dataclass
class OnImage(Lambda):
    """A function of an image that moves no pixel, so that masks, boxes and keypoints may stay as they are."""

    def check(self, fields: Fields) -> None:
        pass

    def output_size(self, size: Size | None) -> Size | None:  # type: ignore[override]
        return size

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        before = canvas.widths.tolist(), canvas.heights.tolist()
        super().apply(canvas, draws)
        items = canvas.items()
        if is_picture(items[0], canvas.bands) and before != (canvas.widths.tolist(), canvas.heights.tolist()):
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
        return self.call(sample, Dice(int((rng or np.random.default_rng()).integers(2**63))))


def retyped(before: Rows, samples: list[Any], wants_images: bool) -> Rows:
    """The rows of the samples that a function made of `before`. A plain value keeps its field's type."""
    rows = Rows.of(samples)
    if rows.form == before.form == "tuple" and len(rows.columns) == len(before.columns):
        rows.fields = dict(zip(before.columns, rows.fields.values(), strict=True))
        rows.columns = dict(zip(before.columns, rows.columns.values(), strict=True))
    rows.ids, rows.extras = before.ids, before.extras
    kept: Fields = {}
    for name in [name for name in rows.columns if name in before.fields]:
        old, values = before.fields[name], rows.columns[name]
        optional = old.optional or any(value is None for value in values)
        if isinstance(old, ImageField) and not any(
            isinstance(each, Marked | EncodedImage) for each in values
        ):
            kept[name] = old = replace(old, optional=optional)
            rows.present[name], rows.columns[name] = (
                np.array([each is not None for each in values]),
                _images(old, values),
            )
        elif isinstance(rows.fields[name], Untyped) and _lasts(old):
            kept[name] = replace(
                old, optional=optional, **({"fractions": False} if type(old) is BoxesField else {})
            )
    # What stood beside the image as a plain array was declared to be one.
    plain = [name for name in rows.fields if type(before.fields.get(name)) in (Array, Untyped)]
    reading = Reading(
        {
            name: Array()
            for name in plain
            if image_names(before.fields) and isinstance(rows.fields[name], Untyped)
        }
    )
    fields = reading.declare(rows.fields | kept, wants_images)
    fields |= reading.decoding(
        {name: fields[name] for name in fields if name not in kept},
        lambda name: list(chain(*traits_of(rows, name, True))),
    )
    return rows.loaded(fields, by_user=True)


def _lasts(field: Field) -> bool:
    """Whether the type says more than its values would."""
    if isinstance(field, Undeclared):
        return False
    padded = isinstance(field, Array) and (field.capacity is not None or field.per_box)
    return field.on_image or field.optional or padded or isinstance(field, BoxCount)


def _images(field: ImageField, values: list[Any]) -> Images:
    each = [field.listed(value) for value in values]
    items: Any = [image for own in each for image in own]
    bands = field.channels if field.deep else None
    if all(isinstance(item, Image.Image) or is_picture(item, bands) for item in items):
        items = Pictures.decoded([as_picture(item, bands) for item in items])
    return Images(items, np.array(list(map(len, each))) if field.nested else None)
