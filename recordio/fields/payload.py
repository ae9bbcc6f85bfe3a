"""A structured sample's payload: its fields' stored values, in msgpack. docs/formats.md has the bytes."""

import io
import math
import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from recordio import serial
from recordio.fields.arrays import Array, head_of, pack_array, unpack_array
from recordio.fields.base import Bytes, Field, Fields, Text
from recordio.fields.coordinates import Boxes, Keypoints
from recordio.fields.images import EncodedImage
from recordio.fields.masks import Mask, Masks
from recordio.limits import MAX_RECORD_BYTES

# A two-item msgpack list, of this format's name and then the fields.
SIGNATURE = b"\x92\xaarecordio/1"

_ARRAY = 1
_EXTENSIONS: dict[int, Any] = {2: EncodedImage, 3: Mask, 4: Boxes, 5: Keypoints, 6: Masks}
_PYTHON_NUMBERS = {"int64": (int, "<q"), "float64": (float, "<d"), "bool": (bool, "?")}
_CODES = {kind: code for code, kind in _EXTENSIONS.items()}


def pack_fields(values: dict[str, Any]) -> bytes:
    """`values` are stored values. Numbers are arrays with no axes."""
    return SIGNATURE + serial.dumps(values, _to_extension)


class PlainPacker:
    """`pack_fields` at twice the speed, for a user's samples of numbers and text that need no conforming."""

    def __init__(self, fields: Fields) -> None:
        self._head = SIGNATURE + msgpack.Packer().pack_map_header(len(fields))
        self._fields = [(name, msgpack.packb(name), _plain_packer(field)) for name, field in fields.items()]

    def pack(self, sample: Mapping[str, Any]) -> bytes | None:
        """The payload, or None unless the sample has just these fields, each plainly of its type."""
        if len(sample) != len(self._fields) or not sample:
            return None
        pieces = [self._head]
        for name, key, pack in self._fields:
            if (value := pack(sample.get(name))) is None:
                return None
            pieces += key, value
        return b"".join(pieces)


def unpack_fields(payload: bytes | memoryview) -> dict[str, Any]:
    """The reverse of `pack_fields`. Raises ValueError if the payload is anything else."""
    if payload[: len(SIGNATURE)] != SIGNATURE:
        raise ValueError("it is not a structured sample, as the other records are")
    values = serial.loads(payload[len(SIGNATURE) :], _from_extension)
    if not isinstance(values, dict):
        raise ValueError("its fields are not a msgpack map")
    return values


def array_spans(payload: bytes) -> dict[str, slice] | None:
    """Where each field's values lie in the payload, or None unless all fields are arrays."""
    spans = {}
    walker = msgpack.Unpacker(io.BytesIO(payload[len(SIGNATURE) :]), max_buffer_size=len(payload))
    walker.read_map_header()
    for name, value in unpack_fields(payload).items():
        if not isinstance(value, np.ndarray):
            return None
        walker.skip()
        walker.skip()
        end = len(SIGNATURE) + walker.tell()
        spans[name] = slice(end - value.nbytes, end)
    return spans


def _plain_packer(field: Field) -> Callable[[Any], bytes | None]:
    if type(field) is not Array:
        plain = field.stored_as if isinstance(field, Text | Bytes) else None
        return lambda value: msgpack.packb(value) if type(value) is plain else None
    dtype, shape = np.dtype(field.dtype), field.shape
    number, code = _PYTHON_NUMBERS.get(dtype.name, (None, "")) if shape == () else (None, "")
    scalar_head = _array_head(dtype, ())

    def pack(value: Any) -> bytes | None:
        kind = type(value)
        if kind is number and (kind is not int or -(2**63) <= value < 2**63):
            return scalar_head + struct.pack(code, value)
        is_numpys = (kind is np.ndarray or kind is dtype.type) and value.dtype == dtype
        if is_numpys and (value.shape == shape or field.fits(value)) and value.nbytes < MAX_RECORD_BYTES:
            return _array_head(dtype, value.shape) + value.tobytes()
        return None

    return pack


@lru_cache(4096)
def _array_head(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    """All of a packed array that comes before its values."""
    head = head_of(dtype, shape)
    size = len(head) + math.prod(shape) * dtype.itemsize
    # msgpack's shortest form for an extension of this size. One of under 8 bytes cannot hold a head.
    if size in (8, 16):
        return bytes([0xD6 + size // 8, _ARRAY]) + head
    marker, code = (0xC7, "B") if size < 1 << 8 else (0xC8, "H") if size < 1 << 16 else (0xC9, "I")
    return struct.pack(f">B{code}B", marker, size, _ARRAY) + head


def _to_extension(value: Any) -> msgpack.ExtType:
    code, data = (_CODES[type(value)], value.pack()) if type(value) in _CODES else (_ARRAY, pack_array(value))
    return tuple.__new__(msgpack.ExtType, (code, data))  # Its constructor's checks cost more than the rest.


def _from_extension(code: int, data: bytes) -> Any:
    if code == _ARRAY:
        return unpack_array(data)
    if code not in _EXTENSIONS:
        raise ValueError(f"it holds msgpack extension {code}, which a later version of recordio may know")
    return _EXTENSIONS[code].unpack(data)
