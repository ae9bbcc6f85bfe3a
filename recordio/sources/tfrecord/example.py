"""`tf.train.Example`, read from protobuf's wire format so that each value's place is known.

Malformed input raises ValueError.
"""

from typing import NamedTuple

import numpy as np

from recordio.limits import MAX_EXAMPLE_INTEGER_BYTES, MAX_EXAMPLE_VALUES, MAX_FEATURES

BYTES, FLOATS, INTEGERS = 1, 2, 3  # The field numbers of a Feature's lists.
DTYPES = {FLOATS: "float32", INTEGERS: "int64"}

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10

# A field's number, and where its value begins and ends.
Span = tuple[int, int, int]


class Feature(NamedTuple):
    kind: int
    # One for each value of bytes, or for each run of numbers.
    spans: list[Span]

    def numbers(self, data: bytes) -> np.ndarray:
        packed = b"".join([data[start:end] for _, start, end in self.spans])
        return np.frombuffer(packed, "<f4") if self.kind == FLOATS else _integers(packed)


def features(data: bytes, size: int) -> dict[str, Feature]:
    """Of the Example in the first `size` bytes. A feature that has no list is left out."""
    found, values, integers = {}, MAX_EXAMPLE_VALUES, 0
    try:
        for number, start, end in _fields(data, 0, size, 16):
            if number != 1:
                raise ValueError("it has other fields than an Example's, as a SequenceExample does")
            for _, first, last in _fields(data, start, end, MAX_FEATURES):
                name, lists = "", []
                for part, low, high in _fields(data, first, last, 2):
                    if part == 1:
                        name = data[low:high].decode()
                    else:
                        lists = _fields(data, low, high, 1)
                for kind, low, high in lists:
                    if kind not in (BYTES, FLOATS, INTEGERS):
                        raise ValueError("a feature is of an unknown kind")
                    found[name] = Feature(kind, spans := _fields(data, low, high, values))
                    values -= len(spans)
                    if kind == INTEGERS and (integers := integers + high - low) > MAX_EXAMPLE_INTEGER_BYTES:
                        raise ValueError(
                            f"its integers are over the limit of {MAX_EXAMPLE_INTEGER_BYTES:,} bytes"
                        )
    except (IndexError, ValueError) as error:
        reason = error if type(error) is ValueError else "it is malformed"
        raise ValueError(f"it is not a tf.train.Example: {reason}") from None
    return found


def _fields(data: bytes, at: int, end: int, most: int) -> list[Span]:
    """The fields of the message in `data[at:end]`."""
    spans: list[Span] = []
    while at < end:
        tag, size = data[at], data[at + 1]
        if tag > 0x7F or len(spans) == most:
            raise ValueError("a message has an unknown field, or is over the limit on fields")
        if tag & 7 == _DELIMITED:
            size, at = (size, at + 2) if size < 0x80 else _varint(data, at + 1)
        elif tag & 7 == _VARINT:
            size = _varint(data, at := at + 1)[1] - at
        elif tag & 7 in _FIXED_BYTES:
            size, at = _FIXED_BYTES[tag & 7], at + 1
        else:
            raise ValueError("a field has an unknown wire type")
        spans.append((tag >> 3, at, at := at + size))
    if at > end:
        raise ValueError("a field runs past the end of its message")
    return spans


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and its end."""
    value = 0
    for number, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * number
        if byte < 0x80:
            return value, at + number + 1
    raise ValueError("an integer has no end")


def _integers(packed: bytes) -> np.ndarray:
    if packed and (first := _varint(packed, 0))[1] == len(packed) and first[0] < 2**63:
        return np.array(first[:1], np.int64)
    octets = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(octets < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.sum() != len(octets) or (longest := lengths.max(initial=0)) > _LONGEST_VARINT:
        raise ValueError("an integer has no end")
    values = np.zeros(len(ends), np.uint64)
    for back in range(1, longest + 1):  # From each one's last byte, which is its highest.
        own = lengths >= back
        values[own] = values[own] << 7 | octets[ends[own] - back] & 0x7F
    return values.view(np.int64)
