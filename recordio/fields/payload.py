"""A structured sample's payload: its fields' stored values, in msgpack. docs/payloads.md has the bytes."""

import io
from typing import Any

import msgpack
import numpy as np

from recordio import serial
from recordio.fields.arrays import pack_array, unpack_array
from recordio.fields.coordinates import Boxes, Keypoints
from recordio.fields.images import EncodedImage
from recordio.fields.masks import Mask, Masks

# A two-item msgpack list, of this format's name and then the fields.
SIGNATURE = b"\x92\xaarecordio/1"

_ARRAY = 1
_EXTENSIONS: dict[int, Any] = {2: EncodedImage, 3: Mask, 4: Boxes, 5: Keypoints, 6: Masks}
_CODES = {kind: code for code, kind in _EXTENSIONS.items()}


def pack_fields(values: dict[str, Any]) -> bytes:
    """`values` are stored values. Numbers are arrays with no axes."""
    return SIGNATURE + serial.dumps(values, _to_extension)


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


def _to_extension(value: Any) -> msgpack.ExtType:
    code, data = (_CODES[type(value)], value.pack()) if type(value) in _CODES else (_ARRAY, pack_array(value))
    return tuple.__new__(msgpack.ExtType, (code, data))  # Its constructor's checks cost more than the rest.


def _from_extension(code: int, data: bytes) -> Any:
    if code == _ARRAY:
        return unpack_array(data)
    if code not in _EXTENSIONS:
        raise ValueError(f"it holds msgpack extension {code}, which a later version of recordio may know")
    return _EXTENSIONS[code].unpack(data)
