"""MXNet's IRHeader: the labels and ids at the start of an image record."""

import numbers
import struct
from typing import Any

import numpy as np

HEADER = struct.Struct("<IfQQ")
_LARGEST_SAFE_INTEGER = 2**24


def pack_header(label: Any, id: int, id2: int = 0) -> bytes:
    """A number is stored in the header; anything else is flattened and follows it."""
    if not (0 <= id < 2**64 and 0 <= id2 < 2**64):
        raise ValueError(f"a header's ids run from 0 to 2**64 - 1, not {id} and {id2}")
    if isinstance(label, numbers.Real) and abs(float(label)) <= _LARGEST_SAFE_INTEGER:
        return HEADER.pack(0, label, id, id2)
    values = _as_float32(label)
    if isinstance(label, numbers.Real):
        return HEADER.pack(0, values[0], id, id2)
    return HEADER.pack(len(values), 0, id, id2) + values.tobytes()


def split_header(payload: bytes | memoryview) -> tuple[int, float | np.ndarray, int, int, memoryview]:
    """The flag, label, id, id2 and body of a payload. Raises ValueError if it is too short for them."""
    if len(payload) < HEADER.size:
        raise ValueError(f"its {len(payload)} bytes are too few for an image record's header")
    flag, label, id, id2 = HEADER.unpack_from(payload)
    body = HEADER.size + 4 * flag
    if body > len(payload):
        raise ValueError(f"its header claims {flag} labels, more than its {len(payload)} bytes hold")
    if flag:
        label = np.frombuffer(payload, "<f4", flag, HEADER.size)
    return flag, label, id, id2, memoryview(payload)[body:]


def _as_float32(label: Any) -> np.ndarray:
    given = np.asarray(label).ravel()
    if given.dtype.kind not in "biuf":
        raise TypeError(f"a header's label is a number or numbers, not {label!r}; write_sample stores others")
    with np.errstate(over="ignore"):
        stored = given.astype("<f4")
    for at in np.flatnonzero(np.abs(stored) >= _LARGEST_SAFE_INTEGER):
        # Python compares an int with a float exactly, which NumPy does not.
        value = given[at].item()
        if value != stored[at].item() and value % 1 == 0:
            raise ValueError(
                f"the label {value} would read back as {stored[at]:.0f}, as a header holds float32; "
                "Writer.write_sample keeps it exactly"
            )
    return stored
