"""A scan's bytes, copied to a small buffer without their stuffing, so that reading bits needs no checks."""

import numpy as np

from recordio.images.compiled.memory import address, copy_64, record, set_u8, u8
from recordio.images.compiled.vectors import Vector, inline, load, prefetch, store
from recordio.images.jpeg import RST0
from recordio.jit import Record, inlined_kernel, kernel

BAND_BLOCKS = 288  # The most that are decoded between two looks at the stream.
_BAND_BYTES = BAND_BLOCKS * 64 * 4  # No coefficient takes more than 31 bits.
_CAPACITY = 3 * _BAND_BYTES

_MORE, _BROKEN = 0, -1
_PAST_THE_END = 1 << 62
# Bytes to prefetch. A file is seldom in the cache, and each 0xFF stops the processor reading ahead.
_COPYING_AHEAD, _SEEKING_AHEAD = 1024, 4096

STREAM = record(
    *("source", "end"),  # What is left of the file.
    "marker",  # What ended the bytes in the buffer: a marker, _BROKEN, or as yet _MORE.
    "restarts",  # How many have been passed, and so the number of the interval.
    "filled",  # The address after the last good byte.
    "bit",  # The next bit to decode: eight times its byte's address, and so on.
    # A damaged stream may be decoded for one band past `filled`, before that is noticed.
    buffer=(np.uint8, _CAPACITY + _BAND_BYTES + 128),
)


@inline
def window_at(bit: Vector) -> Vector:
    """At least 57 bits, from the top down."""
    return load(bit >> 3, np.int64).byteswap() << (bit & 7)


@inlined_kernel
def overran(stream: Record) -> bool:
    """Whether more bits were decoded than there are."""
    return stream.bit > 8 * stream.filled


@inline
def _copy_plain(target: Vector, source: Vector) -> Vector:
    """Copy 64 bytes, and count those before the first 0xFF."""
    prefetch(source + _COPYING_AHEAD)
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


@inline
def _before_marker(source: Vector) -> Vector:
    """How many of the next 64 bytes come before a marker."""
    prefetch(source + _SEEKING_AHEAD)
    data, following = load(source, np.uint8, 64), load(source + 1, np.uint8, 64)
    return (data.equals(0xFF) & (following > 0)).view(np.int64).trailing_zeros()


@inlined_kernel
def _next_marker(source: int, end: int) -> tuple[int, int]:
    """The first marker in [source, end), and the address after it."""
    while source + 65 <= end:
        plain = _before_marker(source)
        if plain < 64:
            return u8(source + plain + 1), source + plain + 2
        source += 64
    while source + 2 <= end:
        if u8(source) == 0xFF and u8(source + 1):
            return u8(source + 1), source + 2
        source += 1
    return _BROKEN, end


@kernel
def seek(stream: Record, interval: int) -> bool:
    """Go on to the start of a later restart interval. False, and there, at any marker but the one due."""
    source, marker, restarts = stream.source, stream.marker, stream.restarts
    while restarts < interval:
        if marker == _MORE:
            marker, source = _next_marker(source, stream.end)
        if marker != RST0 + (restarts & 7):
            break
        marker, restarts = _MORE, restarts + 1
    open_stream(stream, source, stream.end)
    stream.marker, stream.restarts = marker, restarts
    return restarts == interval


@kernel
def closing_marker(stream: Record) -> int:
    """The marker that ends the scan, having passed over any restarts that come in order.

    libjpeg finds no error in what lies between such markers, whatever its bits are, so they need not be
    decoded. Nor can one interval's bits change another's pixels.
    """
    seek(stream, _PAST_THE_END)
    return stream.marker
