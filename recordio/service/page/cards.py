"""A sample as JSON. Pictures are data URLs, so that they need no request of their own."""

import base64
import io
import os
import pprint
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from recordio import serial
from recordio.depiction import Depiction, Picture


class Room(NamedTuple):
    """How much of a sample is sent. Whatever is left out is counted."""

    side: int
    pictures: int
    marks: int
    fields: int
    characters: int


CARD = Room(side=256, pictures=4, marks=1000, fields=6, characters=200)
WHOLE = Room(side=8192, pictures=256, marks=100_000, fields=10_000, characters=1 << 21)
_LOSSLESS_PIXELS = 1 << 20


def card(sample: Depiction, room: Room, hide: Callable[[str], str]) -> dict[str, Any]:
    """`hide` takes the server's folder out of a text."""
    values = [
        (name, value) for name, value in sample.values.items() if room is WHOLE or name not in sample.shown
    ]
    values += _extras(sample.extra)
    pictures = sample.pictures[: room.pictures]
    left_out = {
        "picture": len(sample.pictures) - len(pictures),
        "box": sum(max(0, len(picture.boxes) - room.marks) for picture in pictures),
        "keypoint": sum(max(0, len(picture.points) - room.marks) for picture in pictures),
        "field": len(values) - room.fields,
    }
    return {
        "position": sample.position,
        "key": os.path.basename(sample.path) if sample.key is None else str(sample.key),
        "file": hide(sample.path),
        "title": _cut(sample.title, room.characters),
        "error": sample.error and hide(sample.error),
        "pictures": [_picture(picture, room) for picture in pictures],
        "fields": [[_text(name, CARD), _text(value, room)] for name, value in values[: room.fields]],
        "more": {what: count for what, count in left_out.items() if count > 0},
    }


def _picture(picture: Picture, room: Room) -> dict[str, Any]:
    is_exact = room is WHOLE and picture.pixels.size <= 3 * _LOSSLESS_PIXELS
    return {
        "name": str(picture.name),
        "size": picture.size,
        "url": _url(picture.pixels, "png" if is_exact else "jpeg"),
        "tint": None if picture.tint is None else _url(picture.tint, "png"),
        "boxes": [[*corners, _cut(tag, 60)] for *corners, tag in picture.boxes[: room.marks]],
        "points": picture.points[: room.marks],
    }


def _url(pixels: np.ndarray, format: str) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), format, quality=90, compress_level=1)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"


def _extras(packed: bytes) -> list[tuple[Any, Any]]:
    try:
        extra = serial.loads(packed) if packed else {}
    except ValueError as error:
        extra = f"unreadable: {error}"
    return list(extra.items()) if isinstance(extra, dict) else [("extra", extra)]


def _text(value: Any, room: Room) -> str:
    if isinstance(value, np.ndarray | np.generic):
        most = room.characters // 8  # Of a larger array, NumPy shows the edges and marks the gap.
        shown = np.ravel(value) if room is CARD else np.asarray(value)
        numbers = np.array2string(shown, 100, separator=", ", threshold=most)
        return f"{value.dtype}{list(value.shape)}\n{numbers}" if value.ndim else str(value)
    if isinstance(value, bytes):
        head = value[: room.characters].decode(errors="backslashreplace")
        return f"{len(value):,} bytes\n{head}" + "…" * (len(value) > room.characters)
    if not isinstance(value, str):
        value = pprint.pformat(value, width=100, depth=32, compact=True, sort_dicts=False)
    return _cut(value, room.characters)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
