"""A table's other columns as fields: text, numbers, or lists of either."""

import json
import re
from typing import Any

import numpy as np

from recordio.fields.arrays import Array
from recordio.fields.base import Field, Text, TextList
from recordio.sources.columns import Column, Texts
from recordio.sources.tables.headings import is_caption_heading

# A zero in front, or more digits than int64 holds, marks an id, which is text.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?", re.ASCII).fullmatch


class _Parsed:
    """Values that an array cannot hold, as JSON. With a `dtype` each is an array, or else a list of text."""

    def __init__(self, values: list[Any], dtype: str | None, empty: tuple[int, ...] = (0,)) -> None:
        self.texts = Texts.of(None if value is None else json.dumps(value) for value in values)
        self.dtype, self.empty = dtype, empty

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, positions: np.ndarray) -> list[Any]:
        return [None if text is None else self._value(json.loads(text)) for text in self.texts[positions]]

    def _value(self, value: Any) -> Any:
        if self.dtype is None:
            return value
        return np.empty(self.empty, self.dtype) if value == [] else np.array(value, self.dtype)


def field_of(name: str, values: list[Any], from_json: bool) -> tuple[Field, Column]:
    given = [value for value in values if value is not None]
    optional = len(given) < len(values)
    if not from_json and given and not is_caption_heading(name) and all(map(_PLAIN_NUMBER, given)):
        return field_of(name, [value and json.loads(value) for value in values], True)
    types = set(map(type, given))
    if types == {list} and {type(item) for value in given for item in value} == {str}:
        return TextList(optional=optional), _Parsed(values, None)
    if types and str not in types and (field := _array_type(given if list in types else [given], optional)):
        if list not in types:
            field = Array(dtype=field.dtype, shape=(), optional=optional)
        if optional or field.ragged:
            return field, _Parsed(values, field.dtype, (0, *(side or 0 for side in (field.shape or ())[1:])))
        return field, np.array(values, field.dtype)
    texts = (value if isinstance(value, str | None) else json.dumps(value) for value in values)
    return Text(optional=optional), Texts.of(map(_storable, texts))


def _array_type(values: list[Any], optional: bool) -> Array | None:
    try:
        kinds = {(array.dtype, array.shape) for array in map(np.array, values) if array.shape != (0,)}
    except (ValueError, OverflowError):
        return None
    dtypes, shapes = {dtype for dtype, _ in kinds}, {shape for _, shape in kinds}
    if len(set(map(len, shapes))) != 1 or any(dtype.kind not in "bif" for dtype in dtypes):
        return None
    sides = [own[0] if len(set(own)) == 1 else None for own in zip(*shapes, strict=True)]
    if [] in values:
        sides[0] = None
    return Array(dtype=np.result_type(*dtypes).name, shape=tuple(sides), optional=optional)


def _storable(text: str | None) -> str | None:
    """Raises ValueError for bytes that are not UTF-8, which reading keeps for the sake of file names."""
    if text is not None and not text.isascii():
        text.encode()
    return text
