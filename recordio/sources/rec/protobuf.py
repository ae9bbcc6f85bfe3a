"""SageMaker's RecordIO-protobuf: named tensors, dense or sparse, with no header."""

import math
from functools import cache
from typing import Any

import numpy as np

from recordio.errors import RecordIOError
from recordio.limits import MAX_RECORD_BYTES
from recordio.sources.rec.formats import StructuredFormat

_TENSORS = {"float32": (2, "FLOAT"), "float64": (3, "DOUBLE"), "int32": (7, "INT32")}
_BYTES_FIELD = 9


class ProtobufFormat(StructuredFormat):
    kind = "protobuf"

    def unpack(self, payload: bytes) -> dict[str, Any]:
        return unpack_record(payload)


def unpack_record(payload: bytes) -> dict[str, Any]:
    """The fields `features` and `label`, or `features.NAME` for a tensor not called `values`."""
    record_type, decode_error = _record_type()
    try:
        record = record_type.FromString(payload)
    except decode_error as error:
        raise ValueError(f"it is not a SageMaker protobuf record ({error})") from None
    fields = {}
    for group in ("features", "label"):
        for name, value in sorted(getattr(record, group).items()):
            array = _array(value)
            if group == "label" and getattr(array, "shape", None) == (1,):
                array = array.reshape(())
            fields[group if name == "values" else f"{group}.{name}"] = array
    return fields


def _array(value: Any) -> Any:
    dtype = next((name for name in _TENSORS if value.HasField(name)), None)
    if dtype is None:
        return b"".join(value.bytes.value)
    tensor = getattr(value, dtype)
    values, shape = np.array(tensor.values, dtype), tuple(tensor.shape)
    if not tensor.keys and (len(values) or not shape):
        return values.reshape(shape or -1)
    size = math.prod(shape)
    if size * values.itemsize > MAX_RECORD_BYTES:
        raise ValueError(f"made dense, its tensor of shape {shape} would pass {MAX_RECORD_BYTES} bytes")
    if not shape or len(tensor.keys) != len(values) or max(tensor.keys, default=0) >= size:
        raise ValueError(f"the keys of its sparse tensor do not fit its values or its shape, {shape}")
    dense = np.zeros(size, dtype)
    np.add.at(dense, np.array(tensor.keys, np.int64), values)
    return dense.reshape(shape)


@cache
def _record_type() -> tuple[Any, type[Exception]]:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
    except ImportError:
        raise RecordIOError(
            "these are SageMaker protobuf records: install the `sagemaker` extra to read them as arrays, "
            "or pass kind='bytes'"
        ) from None
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="record.proto")

    def declare(kind: Any, *members: tuple[str, int, str, bool]) -> None:
        for name, number, type_name, repeated in members:
            scalar = getattr(field, f"TYPE_{type_name}", None)
            typed = {"type": scalar} if scalar else {"type": field.TYPE_MESSAGE, "type_name": type_name}
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            kind.field.add(name=name, number=number, label=label, **typed)

    add = file.message_type.add
    for dtype, (_, item) in _TENSORS.items():
        declare(
            add(name=dtype),
            ("values", 1, item, True),
            ("keys", 2, "UINT64", True),
            ("shape", 3, "UINT64", True),
        )
    declare(add(name="Bytes"), ("value", 1, "BYTES", True))
    tensors = [(dtype, number, f".{dtype}", False) for dtype, (number, _) in _TENSORS.items()]
    declare(add(name="Value"), *tensors, ("bytes", _BYTES_FIELD, ".Bytes", False))
    record = add(name="Record")
    for number, group in enumerate(("features", "label"), 1):
        entry = record.nested_type.add(name=f"{group.title()}Entry")
        entry.options.map_entry = True
        declare(entry, ("key", 1, "STRING", False), ("value", 2, ".Value", False))
        declare(record, (group, number, f".Record.{entry.name}", True))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record")), message.DecodeError
