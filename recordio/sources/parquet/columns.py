"""A Parquet file's columns as fields: by Arrow's types, and by the features that Hugging Face records."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Bytes, Field, Listed, Text, TextList
from recordio.fields.images import EncodedImage, ImageField, ImageList
from recordio.images import headers
from recordio.limits import MAX_JSON_BYTES
from recordio.sources.parquet.files import ParquetShard

_ROWS_TO_JUDGE_BY = 256


@dataclass(frozen=True)
class Column:
    """One field. `keys` lead to it through structs, and through any lists on the way."""

    name: str
    keys: tuple[str, ...]
    field: Field
    # The start of the paths of the leaves that hold it.
    stored: tuple[str, ...]
    classes: tuple[str, ...] | None = None
    # Whether it is a value that no field can hold, given as JSON.
    as_json: bool = False

    def pick(self, top: Any) -> Any:
        """From a row's value of the file's column `keys[0]`."""
        return _pick(top, self.keys[1:])

    def value(self, picked: Any) -> Any:
        """As a stored value. Raises ValueError."""
        field = self.field
        if picked is None:
            return None
        if self.as_json:
            return json.dumps(picked, default=str, ensure_ascii=False)
        try:
            if isinstance(field, Array):
                return _array(picked, field)
            if isinstance(field, Listed):
                return [_item(each, field.item) for each in picked]
            return _item(picked, type(field))
        except (TypeError, ValueError):
            raise ValueError(
                f"its {self.name!r} has nulls or uneven lists, so it is not {field.spell()}"
            ) from None


def columns_of(shards: Sequence[ParquetShard]) -> dict[str, Column]:
    first = max(shards, key=lambda shard: len(shard) > 0)
    columns, found = _described(first), dict[str, Column]()
    for shard in shards:
        if _described(shard) != columns or len(shard.paths) != len(first.paths):
            raise RecordIOError(
                f"{shard.file.path} and {first.file.path} differ in their columns or classes. "
                "Open each apart; recordio.Mix joins sources."
            )
    for column in columns:
        if column.name in found:
            raise RecordIOError(f"{first.file.path} has two columns named {column.name!r}.")
        column = _judged(column, first)
        nulls = any(_may_have_nulls(shard, column) for shard in shards)
        found[column.name] = replace(column, field=replace(column.field, optional=nulls))
    return found


def _described(shard: ParquetShard) -> list[Column]:
    features = _features(shard)
    return [
        column
        for own in shard.schema
        for column in _columns((own.name,), own.type, _dict(features.get(own.name)), ())
    ]


def _features(shard: ParquetShard) -> dict[str, Any]:
    text = (shard.schema.metadata or {}).get(b"huggingface", b"{}")
    try:
        if len(text) > 8 * MAX_JSON_BYTES:
            raise ValueError(f"it is over the limit of {8 * MAX_JSON_BYTES:,} bytes")
        return _dict(_dict(_dict(json.loads(text)).get("info")).get("features"))
    except (ValueError, RecursionError) as error:
        raise RecordIOError(f"{shard.file.path}: its huggingface metadata is unreadable ({error}).") from None


def _columns(
    keys: tuple[str, ...],
    type: Any,
    feature: dict[str, Any],
    shape: tuple[int | None, ...],
    listed_at: int = 0,
) -> Iterator[Column]:
    """`shape` is that of the lists on the way, of which the first came after `listed_at` keys."""
    if isinstance(type, pa.BaseExtensionType) or pa.types.is_dictionary(type):
        type = getattr(type, "storage_type", None) or type.value_type
    name, stored, kind = ".".join(keys), keys[: listed_at or None], feature.get("_type")
    if pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type):
        length, inner = getattr(type, "list_size", feature.get("length")), _dict(feature.get("feature"))
        if (sides := feature.get("shape")) and isinstance(sides, list):  # Array2D and its like.
            length, inner = sides[0], {"shape": sides[1:]}
        side = length if isinstance(length, int) and length >= 0 else None
        yield from _columns(keys, type.value_type, inner, (*shape, side), listed_at or len(keys))
    elif pa.types.is_struct(type) and {own.name for own in type} == {"bytes", "path"} and len(shape) < 2:
        image: Field = ImageList() if shape else ImageField()
        field = image if kind == "Image" or shape else Bytes()
        yield Column(name, (*keys, "bytes"), field, stored if shape else (*keys, "bytes"))
    elif pa.types.is_struct(type):
        for own in type:
            # Earlier releases describe a struct of lists as a sequence of structs.
            item = _dict(feature.get("feature")).get(own.name) if kind == "Sequence" else None
            child = {"feature": item} if item else _dict(feature.get(own.name))
            yield from _columns((*keys, own.name), own.type, child, shape, listed_at)
    elif pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type):
        names = feature.get("names") if kind == "ClassLabel" else None
        classes = tuple(map(str, names)) if isinstance(names, list) else None
        yield Column(
            name, keys, Array(dtype=np.dtype(type.to_pandas_dtype()).name, shape=shape), stored, classes
        )
    elif _is_bytes(type) and not shape:
        yield Column(name, keys, Bytes(), stored)
    elif pa.types.is_nested(type) or len(shape) > 1 or _is_bytes(type):
        yield Column(name, keys, Text(), stored, as_json=True)
    else:
        yield Column(name, keys, TextList() if shape else Text(), stored)


def _judged(column: Column, shard: ParquetShard) -> Column:
    """What the first rows show and the types do not: that bytes are images, or that lists are uneven."""
    field = column.field
    nested = isinstance(field, Array) and None in (field.shape or ())[1:]
    if not len(shard) or not (nested or type(field) is Bytes):
        return column
    values = [value for top in shard.head(column.stored, _ROWS_TO_JUDGE_BY) if (value := column.pick(top))]
    if not nested:
        return (
            replace(column, field=ImageField())
            if 2 * sum(map(headers.is_image, values)) >= len(values) > 0
            else column
        )
    try:
        list(map(column.value, values))
    except ValueError:
        return replace(column, field=Text(), as_json=True)
    return column


def _may_have_nulls(shard: ParquetShard, column: Column) -> bool:
    chunks = shard.chunks[:, list(filter(shard.top_level, shard.leaves([column.stored])))]
    return bool(chunks["nulls"][chunks["values"] > 0].any())


def _pick(value: Any, keys: tuple[str, ...]) -> Any:
    if value is None or not keys:
        return value
    return (
        [_pick(each, keys) for each in value] if isinstance(value, list) else _pick(value[keys[0]], keys[1:])
    )


def _array(value: Any, field: Array) -> np.ndarray:
    if field.dtype == "bool" and None in np.array(value, object):
        raise ValueError
    array, shape = np.array(value, field.dtype), field.shape or ()
    if not array.size:
        array = array.reshape([*array.shape, *(side or 0 for side in shape[array.ndim :])])
    if not field.fits(array):
        raise ValueError
    return array


def _item(value: Any, kind: type[Field]) -> Any:
    if value is None:
        raise ValueError
    return EncodedImage(value) if kind is ImageField else str(value) if kind is Text else value


def _is_bytes(type: Any) -> bool:
    return any(
        test(type)
        for test in (
            pa.types.is_binary,
            pa.types.is_large_binary,
            pa.types.is_fixed_size_binary,
            pa.types.is_binary_view,
        )
    )


def _dict(value: Any) -> dict[str, Any]:
    """Earlier releases write a list's feature as a list of one."""
    if isinstance(value, list) and len(value) == 1:
        return {"feature": value[0]}
    return value if isinstance(value, dict) else {}
