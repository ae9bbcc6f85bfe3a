"""The bytes between a client and a server: frames, steps and errors. docs/formats.md describes them."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from recordio import serial
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.fields import schema
from recordio.fields.arrays import Array
from recordio.fields.images import Images
from recordio.fields.masks import MaskField
from recordio.fields.rows import Rows, image_names
from recordio.loading.collator import RenderedStep

DESCRIBE, BATCHES = "/v1/describe", "/v1/batches"
MEDIA_TYPE = "application/vnd.recordio.frame"
# What a server tells of a dataset.
FACTS = ("kind", "fingerprint", "classes", "schema", "has_class_labels")
# The statuses that tell a client to do something other than give up.
CHANGED, WEIGHTS_UNKNOWN, FAULT, BUSY = 409, 428, 500, 503

_ARRAY = 1
_INLINE_BYTES = 1 << 15
_LENGTH_BYTES = 4
_DTYPE = re.compile(r"[<|][biufc]\d{1,2}")
_ERRORS = {error.__name__: error for error in (ValueError, TypeError, FileNotFoundError, PermissionError)}

Buffer = bytes | memoryview


def frame(value: Any) -> list[Buffer]:
    """The pieces to send: a head of msgpack, then the memory of each large array, uncopied."""
    buffers: list[Buffer] = []

    def pack_array(given: Any) -> msgpack.ExtType:
        array = np.asarray(given, order="C")
        if not _DTYPE.fullmatch(array.dtype.str):
            raise TypeError(f"{given!r} cannot be sent: only numbers, text, bytes and arrays of numbers can")
        inline = array.nbytes < _INLINE_BYTES
        if not inline:
            buffers.append(array.reshape(-1).view(np.uint8).data)
        described = array.dtype.str, array.shape, array.tobytes() if inline else None
        return msgpack.ExtType(_ARRAY, msgpack.packb(described))

    head = serial.dumps(value, pack_array)
    return [len(head).to_bytes(_LENGTH_BYTES, "little") + head, *buffers]


def read_frame(
    read_into: Callable[[Any], int], size: int, most_head: int, empty: Callable[..., np.ndarray] = np.empty
) -> Any:
    """The value in the next `size` bytes. Raises ValueError, having allocated no more than `size`."""
    left = size

    def take(count: int, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
        nonlocal left
        left -= count
        if left < 0 or read_into((memory := allocate((count,), np.uint8)).data) != count:
            raise ValueError("the frame is cut short")
        return memory

    def unpack_array(code: int, data: bytes) -> np.ndarray:
        dtype, shape, inline = serial.loads(data)
        if code != _ARRAY or not _DTYPE.fullmatch(dtype) or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("an array in the frame is malformed")
        if inline is None:
            return take(math.prod(shape) * np.dtype(dtype).itemsize, empty).view(dtype).reshape(shape)
        return np.frombuffer(inline, dtype).reshape(shape).copy()

    head_size = int.from_bytes(take(_LENGTH_BYTES).data, "little")
    if head_size > most_head:
        raise ValueError(f"the frame's head is over the limit of {most_head} bytes")
    value = serial.loads(take(head_size).data, unpack_array)
    if left:
        raise ValueError("there are bytes after the frame")
    return value


def step_to_data(step: RenderedStep, channels_first: bool, hide: Callable[[str], str]) -> dict[str, Any]:
    """`hide` takes the server's own paths out of a text."""
    rows = step.rows
    images = {name: rows.columns[name] for name in image_names(rows.fields)}
    return {
        "fields": schema.describe(rows.fields),
        "columns": rows.columns | {name: column.items for name, column in images.items()},
        "counts": {name: column.counts for name, column in images.items() if column.counts is not None},
        "present": rows.present,
        "form": rows.form,
        "images": list(images),
        "masks": [name for name, field in rows.fields.items() if isinstance(field, MaskField)],
        "ragged": {name: pad for name, field in rows.fields.items() if (pad := _padding(field))},
        "channels_first": channels_first,
        "filler": rows.filler,
        "ids": rows.ids,
        "extras": rows.extras,
        "slots": step.slots,
        "positions": step.positions,
        "skipped": [error_to_data(error, hide) for error in step.skipped],
    }


def step_from_data(data: dict[str, Any], epoch: int) -> RenderedStep:
    columns = data["columns"]
    for name in data["images"]:
        layout = None if isinstance(columns[name], list) else data["channels_first"]
        columns[name] = Images(columns[name], data["counts"].get(name), layout)
    rest = {name: data[name] for name in ("form", "ids", "extras", "present", "filler")}
    rows = Rows(schema.parse(data["fields"]), columns, len(data["slots"]), **rest)
    return RenderedStep(
        rows, epoch, data["slots"], data["positions"], [_damage(each) for each in data["skipped"]]
    )


def _padding(field: Any) -> tuple[list[int | None], Any] | None:
    if not isinstance(field, Array) or isinstance(field, MaskField) or not (field.ragged or field.capacity):
        return None
    first, *others = field.shape or ()
    return [field.capacity or first, *others], field.fill


def error_to_data(error: Exception, hide: Callable[[str], str]) -> dict[str, Any]:
    if isinstance(error, CorruptRecordError):
        place = {"path": error.path and hide(error.path), "key": error.key, "offset": error.offset}
        return {"error": "CorruptRecordError", "message": hide(error.reason), **place}
    kind = next((name for name, known in _ERRORS.items() if isinstance(error, known)), "RecordIOError")
    return {"error": kind, "message": hide(str(error))}


def error_from_reply(body: bytes, server: str) -> Exception | None:
    """What a local loader would have raised, or else a `RecordIOError`. None if this is no error of ours."""
    try:
        data = json.loads(body)
        if data["error"] == "CorruptRecordError":
            return _damage(data)
        return _ERRORS.get(data["error"], RecordIOError)(f"{server}: {data['message']}")
    except (ValueError, TypeError, KeyError):
        return None


def _damage(data: dict[str, Any]) -> CorruptRecordError:
    return CorruptRecordError(data["message"], data["path"], data["key"], data["offset"])
