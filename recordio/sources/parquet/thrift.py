"""Thrift's compact protocol, in which Parquet stores its footer and the headers of its pages."""

from typing import IO, Any

# What malformed input raises, here or in whoever looks for a field in the result.
MALFORMED = (ValueError, LookupError, TypeError, OverflowError, AttributeError)

_TRUE, _FALSE, _INTEGERS, _BINARY, _LISTS, _STRUCT = 1, 2, (4, 5, 6), 8, (9, 10), 12
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, 3: 1, 7: 8}  # A boolean has a byte of its own only in a list.
_MOST_FIELDS, _MOST_ITEMS, _LONGEST_BINARY, _DEEPEST = 64, 1 << 20, 1 << 27, 8


def struct(stream: IO[bytes], lists: bool = False, depth: int = 0) -> dict[int, Any]:
    """Its fields by number. Bytes and text are given as their length. Lists are refused unless `lists`."""
    fields: dict[int, Any] = {}
    number = 0
    for _ in range(_MOST_FIELDS):
        if not (byte := stream.read(1)[0]):
            return fields
        number, kind = number + (byte >> 4) if byte >> 4 else _integer(stream), byte & 15
        if kind in _INTEGERS:
            fields[number] = _integer(stream)
        else:
            fields[number] = kind == _TRUE if kind <= _FALSE else _value(stream, kind, lists, depth + 1)
    raise ValueError("a struct has too many fields")


def varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        value |= ((byte := stream.read(1)[0]) & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer has no end")


def _integer(stream: IO[bytes]) -> int:
    zigzag = varint(stream)
    return zigzag >> 1 ^ -(zigzag & 1)


def _value(stream: IO[bytes], kind: int, lists: bool, depth: int) -> Any:
    if kind in _INTEGERS:
        return _integer(stream)
    if kind == _STRUCT and depth < _DEEPEST:
        return struct(stream, lists, depth)
    if kind in _LISTS and lists and depth < _DEEPEST:
        count, item = divmod(stream.read(1)[0], 16)
        if (count := varint(stream) if count == 15 else count) <= _MOST_ITEMS:
            return [_value(stream, item, lists, depth + 1) for _ in range(count)]
    else:
        size = varint(stream) if kind == _BINARY else _FIXED_BYTES[kind]
        if size <= _LONGEST_BINARY and len(stream.read(size)) == size:
            return size
    raise ValueError("a value is too long")
