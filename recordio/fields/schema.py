"""The types of a dataset's fields: found from its samples, checked by writers, and kept in a manifest."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.arrays import Array, as_array
from recordio.fields.base import Bytes, Field, Fields, Listed, Missing, Text, TextList
from recordio.fields.coordinates import Boxes, BoxesField, Keypoints, KeypointsField
from recordio.fields.images import IMAGE_NAMES, EncodedImage, ImageField, ImageList
from recordio.fields.masks import Mask, MaskField, Masks, MasksField, check_size
from recordio.images import codec, headers

# Each field's name, in order, and its `Field.describe()`.
Schema = dict[str, dict[str, Any]]

TYPES: dict[type, type[Field]] = {
    kind.stored_as: kind
    for kind in (Array, Text, Bytes, ImageField, MaskField, MasksField, BoxesField, KeypointsField)
}
_LISTS: dict[type, Field] = {str: TextList(), EncodedImage: ImageList()}
_MISSING = Missing(optional=True)
_EMPTY_LIST = Array(dtype="int64", shape=(0,))


def describe(fields: Fields) -> Schema:
    return {name: field.describe() for name, field in fields.items()}


def parse(schema: Schema) -> Fields:
    return {name: Field.from_description(description) for name, description in schema.items()}


def field_of(value: Any) -> Field:
    """The type of a stored value. Raises ValueError if it is none."""
    if value is None:
        return _MISSING
    if type(value) in TYPES:
        return TYPES[type(value)].of(value)
    if type(value) is list:
        if not value:
            return _EMPTY_LIST
        if (field := _LISTS.get(type(value[0]))) and field.fits(value):
            return field
    raise ValueError(f"it holds a {type(value).__name__}, which no field can be")


def fields_of(values: dict[str, Any]) -> Fields:
    return {name: field_of(value) for name, value in values.items()}


def fit(fields: Fields, values: dict[str, Any]) -> bool:
    """Whether a sample's stored values have these types."""
    if fields.keys() != values.keys():
        return False
    for name, field in fields.items():
        value = values[name]
        if not (field.optional if value is None else field.fits(value)):
            return False
    return True


def widen(fields: Fields, others: Fields) -> Fields:
    """The types that cover both. Raises ValueError if they differ in more than lengths and missing values."""
    if not fields or not others:
        return fields or others
    if set(fields) != set(others):
        raise ValueError(
            f"its fields are {list(others)}, where earlier samples have {list(fields)}; "
            "give None for a field that a sample lacks"
        )
    widened = {}
    for name, field in fields.items():
        other = others[name]
        both = other if field == _MISSING else field if other == _MISSING else field.widen(other)
        if (both := both or other.widen(field)) is None:
            advice = "; an empty list counts as int64, so give np.zeros(0, dtype)" * (field == _EMPTY_LIST)
            raise ValueError(f"its field {name!r} is {other}, not {field} as earlier{advice}")
        widened[name] = replace(both, optional=field.optional or other.optional)
    return widened


def conform(sample: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """A user's sample as stored values, in the order of `fields`, which are the earlier samples' types."""
    names: Iterable[str] = fields
    if fields.keys() != sample.keys() or not fields:
        if not sample or not all(isinstance(name, str) for name in sample):
            raise ValueError("a sample is a dict with at least one field, and text for names")
        names = [name for name in fields | dict(sample) if name in sample]
    values = {}
    for name in names:
        try:
            value = sample[name]
            if name == "mask" and any(
                isinstance(each, EncodedImage | Image.Image) for each in sample.values()
            ):
                value = _as_mask(value)
            values[name] = _stored(value, fields.get(name))
            if isinstance(value, Boxes):
                value.check_corners()
        except (TypeError, ValueError) as error:
            raise type(error)(f"its field {name!r} cannot be stored: {error}") from None
    _check_pixels(values)
    return values


def _as_mask(value: Any) -> Any:
    """A field called `mask` beside an image. Left as a plain array, it would stay put as the image moves."""
    if isinstance(value, Mask | Masks):
        return value
    # One with fewer axes, such as an attention mask, has nothing to do with the image.
    return Mask(value) if isinstance(value, EncodedImage | bytes) or np.ndim(value) >= 2 else value


def _stored(value: Any, field: Field | None) -> Any:
    if type(value) is np.ndarray:
        return as_array(value)
    dtype = field.dtype if isinstance(field, Array) else None
    if (
        isinstance(value, Boxes | Keypoints)
        and type(field) is TYPES[type(value)]
        and value.values.dtype != dtype
    ):
        value = copy.copy(value)
        value.values = value.values.astype(dtype)
    if value is None or type(value) in TYPES:
        return value
    if isinstance(value, str):
        return "".join(value)  # Plain text, from a subclass such as NumPy's.
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Image.Image):
        return EncodedImage(value)
    if isinstance(value, list | tuple) and (
        isinstance(value[0], str | EncodedImage | Image.Image) if value else isinstance(field, Listed)
    ):
        items = [_stored(each, None) for each in value]
        if len(set(map(type, items))) > 1:
            raise TypeError("a list holds only texts, only images or only numbers, and never None")
        return items
    array = as_array(value)
    if type(value) not in (int, float, list, tuple):
        return array
    # Python's numbers and lists have no dtype of their own, so they take the field's if it fits.
    if dtype is None:
        # NumPy's float64 for an empty list would turn later integers into floats unnoticed.
        return array if array.size else array.astype(np.int64)
    if array.dtype != dtype:
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        if cast.tolist() == array.tolist() or array.dtype.kind == cast.dtype.kind == "f":
            return cast
    return array


def _check_pixels(values: dict[str, Any]) -> None:
    """Every image has a header, and every mask the size of the main image, upright or as stored."""
    sizes: list[tuple[int, ...]] = []
    masks = {}
    for name, value in values.items():
        if isinstance(value, Mask | Masks):
            masks[name] = value.size
        for number, image in enumerate(value if type(value) is list else (value,)):
            if type(image) is EncodedImage:
                try:
                    header = headers.read(image.data)
                except codec.ImageError as error:
                    raise ValueError(f"its field {name!r} is not an image: {error}") from None
                if not sizes or (name in IMAGE_NAMES and not number):
                    size = header.height, header.width
                    sizes = [size, size[::-1] if header.orientation > 4 else size]
    if masks and not sizes:  # The image may be a plain array.
        sizes = [value.shape[:2] for value in values.values() if type(value) is np.ndarray and value.ndim > 1]
    for name, own in masks.items():
        try:
            if own not in sizes:
                check_size(own, sizes[0] if sizes else None)
        except ValueError as error:
            raise ValueError(f"its mask {name!r} {error}") from None
