"""Numbers and arrays of them: their type, their stored bytes, and padding them to one shape."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from isal import isal_zlib

from recordio.fields.base import Field, Padding, Sizes
from recordio.limits import MAX_RECORD_BYTES

_PYTHON_NUMBERS = frozenset(map(np.dtype, (bool, np.int64, np.float64)))
_DTYPES = {
    dtype.str: dtype
    for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
    for dtype in [np.dtype(code).newbyteorder("<")]
}


class Marked:
    """An array that a user has marked with what it means."""

    values: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({spell(self.values)})"


@dataclass(frozen=True, kw_only=True)
class Array(Field):
    """`shape` has None for an axis that varies. With no `dtype`, it is whatever a user's function gave."""

    type = "array"
    stored_as: ClassVar[Any] = np.ndarray
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    # What a batch pads it with, and the length that it pads the first axis to if that is fixed.
    fill: float = 0
    capacity: int | None = None
    per_box: bool = False

    @property
    def ragged(self) -> bool:
        return None in (self.shape or ())

    def spell(self) -> str:
        if self.dtype is None:
            return self.type
        sides = ", ".join("?" if side is None else str(side) for side in self.shape or ())
        return f"{self.type} of " * (self.type != "array") + f"{self.dtype}" + f"[{sides}]" * bool(sides)

    @classmethod
    def of(cls, value: Any) -> "Array":
        array = value.values if isinstance(value, Marked) else value
        return cls(dtype=_name_of(array.dtype), shape=array.shape)

    def fits(self, value: Any) -> bool:
        if type(value) is not self.stored_as:
            return False
        array, shape = value if self.stored_as is np.ndarray else value.values, self.shape or ()
        return _name_of(array.dtype) == self.dtype and (
            array.shape == shape or (array.ndim == len(shape) and all(map(_allows, shape, array.shape)))
        )

    def widen(self, other: Field) -> Field | None:
        if not isinstance(other, Array) or len(self.shape or ()) != len(other.shape or ()):
            return None
        if replace(other, shape=self.shape, optional=self.optional) != self:
            return None
        sides = zip(self.shape or (), other.shape or (), strict=True)
        return replace(self, shape=tuple(ours if ours == theirs else None for ours, theirs in sides))

    def declared_over(self, stored: Field) -> Self | None:
        if not isinstance(stored, Array):
            return None
        return replace(self, optional=stored.optional, dtype=stored.dtype, shape=stored.shape)

    def load(self, values: Any, sizes: Sizes) -> Any:
        if isinstance(values, np.ndarray) or self.dtype is None:
            return values
        arrays = [self.blank() if value is None else np.asarray(value) for value in values]
        return arrays if self.ragged or self.capacity else np.array(arrays, self.dtype)

    def marked(self, value: Any, *arguments: Any) -> Any:
        """A stored value in the class that marks this type, which checks it."""
        try:
            return value if type(value) is self.stored_as else self.stored_as(value, *arguments)
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot be read so: {error}") from None

    def blank(self) -> np.ndarray:
        """What stands for None until the batch is made."""
        return np.zeros([side or 0 for side in self.shape or ()], self.dtype)

    def per_object(self) -> bool:
        return self.per_box

    def samples(self, column: Any) -> list[Any]:
        return list(map(plain, column))

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        if isinstance(column, list):
            alike = is_number(column[0]) and set(map(type, column)) <= {np.ndarray, int, float}
            if not alike and not all(map(is_number, column)):
                return super().stack(name, column, padding)
            column = [np.asarray(value) for value in column]
            if self.ragged or self.capacity or len({value.shape for value in column}) > 1:
                return self.pad(name, column, padding)
            column = np.array(column)
        if padding.length is not None and column.ndim > 1:
            return self.pad(name, list(column), padding)
        return column, None

    def pad(self, name: str, column: list[np.ndarray], padding: Padding) -> tuple[np.ndarray, np.ndarray]:
        if len({value.ndim for value in column}) > 1 or column[0].ndim == 0:
            raise ValueError(
                f"the field {name!r} cannot be padded: it needs the same axes, one at least, in each sample"
            )
        shapes = np.array([value.shape for value in column])
        shape = shapes.max(axis=0).tolist()
        axes, longest = self.padded_axes(shapes), list(shape)
        shape[0] = max(self.capacity or 0, shape[0])
        if padding.length is not None:
            if longest[axes[0]] > padding.length and not padding.truncate:
                raise ValueError(
                    f"a sample's {name!r} has length {longest[axes[0]]}, over the {padding.length} asked "
                    "for; raise it, or pass Stack(..., truncate=True)"
                )
            shape[axes[0]] = padding.length
        dtype = np.result_type(*{value.dtype for value in column})
        fill = exactly(self.fill if padding.fill is None else padding.fill, dtype, "the fill")
        batch = np.full((len(column), *shape), fill, dtype)
        if longest[0] <= shape[0] and (shapes[:, 1:] == shape[1:]).all():
            batch[np.arange(shape[0]) < shapes[:, :1]] = np.concatenate(column)
        else:
            shapes = np.minimum(shapes, shape)
            for target, value, sides in zip(batch, column, shapes.tolist(), strict=True):
                used = tuple(map(slice, sides))
                target[used] = value[used]
        return batch, shapes[:, axes[0]] if len(axes) == 1 else shapes[:, axes]

    def padded_axes(self, shapes: np.ndarray) -> list[int]:
        """The axes whose lengths a batch reports."""
        varying = [side is None for side in self.shape or ()] if self.ragged else np.ptp(shapes, axis=0)
        return np.flatnonzero(varying).tolist() or [0]

    def filler(self, name: str, sample: Any, value: Any) -> Any:
        if isinstance(sample, str | bytes):
            return value if isinstance(value, str | bytes) else sample[:0]
        return filled(name, sample, value)


def filled(name: str, sample: Any, value: Any) -> np.ndarray:
    sample, what = np.asarray(sample), f"the pad_value for {name!r}"
    return broadcast(exactly(value, sample.dtype, what), sample.shape, what).copy()


def as_array(value: Any) -> np.ndarray:
    """Numbers in any form, as they are stored."""
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"it is {type(value).__name__} of dtype {array.dtype}; give a numeric array, a number within 64 "
            "bits, text, bytes, None, an EncodedImage, a list of texts or images, or an annotation"
        )
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any():
        for given, stored in zip(np.array(value, object).flat, array.ravel().tolist(), strict=True):
            if isinstance(given, int) and given != stored:
                raise ValueError(f"no dtype holds {given} exactly beside the other numbers")
    return array.astype(array.dtype.newbyteorder("<")) if array.dtype.byteorder == ">" else array


def pack_array(array: np.ndarray, compress: bool = False) -> bytes:
    values = array.tobytes()
    return head_of(array.dtype, array.shape) + (isal_zlib.compress(values) if compress else values)


def unpack_array(data: bytes, compressed: bool = False) -> np.ndarray:
    end = 8 + 4 * int.from_bytes(data[4:8], "little")
    dtype, shape = _parse_head(data[: min(end, 1024)])
    if not compressed:
        return np.frombuffer(data, dtype, offset=end).reshape(shape)
    try:
        values = isal_zlib.decompressobj().decompress(data[end:], math.prod(shape) * dtype.itemsize + 1)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(f"its mask does not inflate ({error})") from None
    return np.frombuffer(values, dtype).reshape(shape)


def exactly(values: Any, dtype: Any, what: str) -> np.ndarray:
    """`values` as `dtype`. It is an error if that changes an integer or drops a fraction."""
    given = np.asarray(values)
    if given.dtype == dtype or np.dtype(dtype) == object:
        return given.astype(dtype, copy=False)
    if given.dtype.kind not in "biufc":
        raise TypeError(f"{what} must be a number to be {np.dtype(dtype)}, not {given.ravel().tolist()[0]!r}")
    with np.errstate(all="ignore"):
        cast = given.astype(dtype)
        changed = (cast.astype(given.dtype) != given) | ((cast < 0) != (given < 0))
        if cast.dtype.kind in "fc":
            changed &= given % 1 == 0
    if changed.any():
        raise ValueError(
            f"{what} {given[changed].flat[0]} would become {cast[changed].flat[0]} as {cast.dtype}"
        )
    return cast


def broadcast(value: Any, shape: Sequence[int], what: str, sample_axes: int = 0) -> np.ndarray:
    """A view of `value` in `shape`, by NumPy's rules. Its first `sample_axes` axes stand aside."""
    value, shape = np.asarray(value), tuple(shape)
    kept, own = value.shape[:sample_axes], value.shape[sample_axes:]
    try:
        return np.broadcast_to(value.reshape(kept + (1,) * (len(shape) - len(own)) + own), kept + shape)
    except ValueError:
        raise ValueError(f"{what} has shape {own}, which cannot be broadcast to {shape}") from None


def plain(value: Any) -> Any:
    """A value for a user: arrays writable, and numbers Python's own where stacking gives the dtype back."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.ndim == 0:
        return value.item() if value.dtype in _PYTHON_NUMBERS else np.asarray(value)[()]
    return value if value.flags.writeable else value.copy()


def is_number(value: Any) -> bool:
    """Or an array of them. A list is judged by its first item."""
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, int | float | complex | list) or hasattr(value, "__array__")


def spell(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if hasattr(array, "dtype") else type(array).__name__


def _allows(side: int | None, length: int) -> bool:
    return side is None or side == length


@cache
def _name_of(dtype: np.dtype) -> str:
    """`dtype.name` takes microseconds, which is much for each field of each sample."""
    return dtype.name


@lru_cache(4096)
def head_of(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"<4sI{len(shape)}I", dtype.str.encode(), len(shape), *shape)


@lru_cache(4096)
def _parse_head(head: bytes) -> tuple[np.dtype, tuple[int, ...]]:
    name = head[:4].rstrip(b"\0").decode("latin-1")
    if len(head) < 8 or len(head) % 4 or name not in _DTYPES:
        raise ValueError("an array's dtype or shape is malformed")
    dtype, shape = _DTYPES[name], struct.unpack(f"<{len(head) // 4 - 2}I", head[8:])
    if math.prod(side or 1 for side in shape) * dtype.itemsize > MAX_RECORD_BYTES:
        raise ValueError(f"an array of shape {shape} is over the limit of {MAX_RECORD_BYTES} bytes")
    return dtype, shape
