"""An image's extra: msgpack in a trailer after the unchanged image, where decoders do not look."""

import struct
from typing import Any, TypeVar

from isal.isal_zlib import crc32

from recordio import serial

MAGIC = b"\x89recordio-extra\n"
_FOOTER = struct.Struct(f"<II{len(MAGIC)}s")

Body = TypeVar("Body", bytes, memoryview)


def pack_extra(extra: Any) -> bytes:
    if extra is None:
        return b""
    packed = serial.dumps(extra)
    try:
        serial.loads(packed)
    except ValueError as error:
        raise ValueError(f"this extra could not be read back: {error}") from None
    return packed + _FOOTER.pack(len(packed), crc32(packed), MAGIC)


def split_extra(body: Body) -> tuple[Body, bytes]:
    """The image, and its extra's msgpack or b"". Raises ValueError if the trailer is damaged."""
    if len(body) < _FOOTER.size or body[-len(MAGIC) :] != MAGIC:
        return body, b""
    end = len(body) - _FOOTER.size
    size, checksum, _ = _FOOTER.unpack_from(body, end)
    if size > end or crc32(body[end - size : end]) != checksum:
        raise ValueError("the extra after its image fails its checksum")
    return body[: end - size], bytes(body[end - size : end])
