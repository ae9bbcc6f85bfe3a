"""The orientation that an image's metadata gives it, and turning pixels by it."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image

from recordio import native

ABSENT = -1
XMP_ORIENTATION = b"tiff:Orientation"

_ORIENTATION, _SHORT = 0x0112, 3
_WIDEST = 8  # No type of value has more bytes.
_BYTE_TYPES = 1 << 1 | 1 << 2 | 1 << 6 | 1 << 7
_BIG_ENDIAN, _LITTLE_ENDIAN = int.from_bytes(b"MM\0*"), int.from_bytes(b"II*\0")
_MOST_FOR_PILLOW = 1 << 16  # It copies every tag's value, and thousands of tags can share one.


# The kernels compile these two, so they keep to what Numba takes. `data` is bytes, or there an array.
def number(data: Any, at: int, size: int, big_endian: bool) -> int:
    value = 0
    for index in range(size):
        value = value << 8 | data[at + (index if big_endian else size - 1 - index)]
    return value


def find_orientation(data: Any, start: int, end: int) -> tuple[int, bool]:
    """The first orientation in the EXIF at [start, end), or ABSENT; and whether any reader would agree."""
    signature = number(data, start, 4, True) if end - start >= 8 else 0
    if signature != _BIG_ENDIAN and signature != _LITTLE_ENDIAN:
        return ABSENT, False
    big = signature == _BIG_ENDIAN
    directory = start + number(data, start + 4, 4, big)
    if directory + 2 > end:
        return ABSENT, False
    found, sound = ABSENT, True
    for index in range(number(data, directory, 2, big)):
        at = directory + 2 + 12 * index
        if at + 12 > end:
            break
        tag = number(data, at, 2, big)
        if found != ABSENT:
            if tag == _ORIENTATION:
                return found, False
            continue
        kind, count = number(data, at + 2, 2, big), number(data, at + 4, 4, big)
        if tag == _ORIENTATION:
            found = number(data, at + 8, 2, big)
            if kind != _SHORT or count != 1 or not sound:
                return found, False
        # Pillow may stop at a value that lies outside the EXIF.
        most = count * (1 if kind < 8 and _BYTE_TYPES >> kind & 1 else 2 if kind == _SHORT else _WIDEST)
        sound = sound and (most <= 4 or start + number(data, at + 8, 4, big) + most <= end)
    return found, True


def orientation(exif: bytes, xmp: bytes = b"") -> int:
    """1 to 8, as Pillow reads it: from the EXIF, or failing that from the XMP."""
    exif = exif.removeprefix(b"Exif\0\0")
    found: Any
    found, plain = find_orientation(exif, 0, len(exif)) if exif else (ABSENT, True)
    if not plain or (found == ABSENT and XMP_ORIENTATION in xmp):
        native.imported("PIL.TiffImagePlugin")  # Which parses EXIF.
        carrier = Image.new("1", (1, 1))
        carrier.info.update(exif=exif[:_MOST_FOR_PILLOW], xmp=xmp)
        try:
            found = carrier.getexif().get(ExifTags.Base.Orientation)
        except Exception:  # Malformed metadata does not spoil good pixels.
            return 1
    return valid(found)


def valid(orientation: Any) -> int:
    return int(orientation) if orientation in range(1, 9) else 1


def inverse(orientation: int) -> int:
    """The orientation that turns an upright image back."""
    return {6: 8, 8: 6}.get(orientation, orientation)


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored HWC pixels made upright, as a view."""
    pixels = pixels.transpose(1, 0, 2) if orientation > 4 else pixels
    down, across = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::down, ::across]
