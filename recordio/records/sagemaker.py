"""Whether bytes are a SageMaker protobuf record, from the wire format alone."""

from typing import Any

# A message is the kind of each of its fields, by tag: another message, or None for a value.
_TENSOR = dict.fromkeys([0x08, 0x09, 0x0A, 0x0D, 0x10, 0x12, 0x18, 0x1A])  # Values, keys and shape.
_BYTES = dict.fromkeys([0x0A, 0x12])
_VALUE = {0x12: _TENSOR, 0x1A: _TENSOR, 0x3A: _TENSOR, 0x4A: _BYTES}  # float32, float64, int32, bytes.
_ENTRY = {0x0A: None, 0x12: _VALUE}
_RECORD = {0x0A: _ENTRY, 0x12: _ENTRY, 0x1A: None, 0x22: None, 0x2A: None}  # Features, label and three texts.
_FIXED_64, _SIZED, _FIXED_32 = 1, 2, 5


def is_record(payload: bytes | bytearray) -> bool:
    """Whether it holds a tensor, and every field is one that the schema has, and ends within its message."""
    try:
        return _count_tensors(memoryview(payload), _RECORD) > 0
    except LookupError:
        return False


def begins_as_record(payload: bytes) -> bool:
    """Whether its first field is a tensor of the features or the label, whatever follows."""
    try:
        return is_record(payload[: sum(_varint(memoryview(payload), 1))])
    except IndexError:
        return False


def _count_tensors(message: memoryview, fields: dict[int, Any]) -> int:
    at, count = 0, int(fields is _TENSOR or fields is _BYTES)
    while at < len(message):
        inner, wire_type = fields[message[at]], message[at] & 7
        if wire_type in (_FIXED_32, _FIXED_64):
            size, at = 4 if wire_type == _FIXED_32 else 8, at + 1
        else:
            number, at = _varint(message, at + 1)
            size = number if wire_type == _SIZED else 0
        if at + size > len(message):
            raise IndexError
        if inner:
            count += _count_tensors(message[at : at + size], inner)
        at += size
    return count


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for count in range(10):
        number |= (message[start + count] & 127) << 7 * count
        if message[start + count] < 128:
            return number, start + count + 1
    raise IndexError
