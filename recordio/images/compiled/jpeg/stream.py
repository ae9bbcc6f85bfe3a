"""A scan's bytes, copied to a small buffer without their stuffing, so that reading bits needs no checks."""

import numpy as np

from recordio.images.compiled.memory import address, copy_64, record, set_u8, u8
from recordio.images.compiled.vectors import Vector, inline, load, store
from recordio.images.jpeg import EOI, RST0
from recordio.jit import Record, kernel

BAND_BLOCKS = 60  # The most that are decoded between two looks at the stream.
_BAND_BYTES = BAND_BLOCKS * 64 * 4  # No coefficient takes more than 31 bits.
_CAPACITY = 3 * _BAND_BYTES

_MORE, _BROKEN = 0, -1

STREAM = record(
    *("source", "end"),  # What is left of the file.
    "marker",  # What ended the bytes in the buffer: a marker, _BROKEN, or as yet _MORE.
    "restarts",
    "filled",  # The address after the last good byte.
    "bit",  # The next bit to decode: eight times its byte's address, and so on.
    # A damaged stream may be decoded for one band past `filled`, before that is noticed.
    buffer=(np.uint8, _CAPACITY + _BAND_BYTES + 128),
)


@inline
def _copy_plain(target: Vector, source: Vector) -> Vector:
    """Copy 64 bytes, and count those before the first 0xFF."""
    data = load(source, np.uint8, 64)
    store(target, data)
    return data.equals(0xFF).view(np.int64).trailing_zeros()


@kernel
def open_stream(stream: Record, source: int, end: int) -> None:
    stream.source, stream.end, stream.marker, stream.restarts = source, end, _MORE, 0
    stream.filled = address(stream.buffer)
    stream.bit = 8 * stream.filled


@kernel
def top_up(stream: Record) -> None:
    """Have the buffer hold enough for any band, or else everything up to the next marker."""
    unread = stream.bit >> 3
    if stream.marker != _MORE or stream.filled - unread > _BAND_BYTES:
        return
    buffer, kept = address(stream.buffer), stream.filled - unread
    for at in range(0, kept, 64):  # The two never overlap, as the buffer was full.
        copy_64(buffer + at, unread + at)
    source, end, target, marker = stream.source, stream.end, buffer + kept, _MORE
    while target < buffer + _CAPACITY:
        if source + 66 <= end:
            plain = _copy_plain(target, source)
            if plain == 64:
                source, target = source + 64, target + 64
                continue
            source, target = source + plain, target + plain
        elif source + 2 > end:
            marker = _BROKEN
            break
        byte = u8(source)
        source += 1
        if byte == 0xFF:
            marker = u8(source)
            source += 1
            if marker != _MORE:  # A zero only says that the 0xFF was data.
                break
        set_u8(target, byte)
        target += 1
    stream.source, stream.filled, stream.marker = source, target, marker
    stream.bit = 8 * buffer + (stream.bit & 7)


@kernel
def skip_to_marker(stream: Record) -> bool:
    """Drop what is left before the next marker. True, having passed it, if it is the restart that is due."""
    while True:
        stream.bit = 8 * stream.filled
        if stream.marker != _MORE:
            break
        top_up(stream)
    if stream.marker != RST0 + stream.restarts % 8:
        return False
    stream.marker = _MORE
    stream.restarts += 1
    return True


@kernel
def ends_well(stream: Record) -> bool:
    """Whether the rest of the scan has only orderly restarts, and then the end of the image.

    libjpeg finds no error in such a scan, whatever its bits are, so they need not be decoded.
    """
    while skip_to_marker(stream):
        pass
    return stream.marker == EOI
