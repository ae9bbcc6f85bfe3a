"""The four kinds of scan in a progressive JPEG, each for one block.

A block's history is an int64 with a bit for each coefficient that is not zero so far. It is all that is
needed to follow a later scan, so the coefficients themselves are kept only for blocks in the region.
"""

import numpy as np

from recordio.images.compiled.jpeg.codebook import MAX_COEFFICIENT
from recordio.images.compiled.jpeg.stream import window_at
from recordio.images.compiled.memory import (
    address,
    i32,
    i64,
    rarely,
    record,
    set_i32,
    set_i64,
    set_u16,
    u8,
    u16,
)
from recordio.images.compiled.vectors import Vector, inline, load, store, where
from recordio.jit import Record, inlined_kernel, kernel

FAILED = -1  # In place of the position of the next bit.

_SHORT_BITS = 10  # Codes up to this long are looked up. The others are searched for.
_MOST_BITS = MAX_COEFFICIENT.bit_length()

# An entry's bytes are the bits of the code and its value together, the bits of the value, and the run of
# zeros before it. If it ends the block, its value counts further blocks, and it has _END in place of a run.
_END, _NO_CODE = 64, 0
TABLE = record(
    short=(np.int32, 1 << _SHORT_BITS),
    entries=(np.int32, 256),  # In the order of their codes.
    limits=(np.int64, 17),  # For each length, the first code that is too large, and
    offsets=(np.int64, 17),  # what to add to a code to find its entry.
)

SCAN = record(
    *("first", "last"),  # Which coefficients it holds, in zigzag order.
    *("shift", "refining"),  # The lowest bit that it gives, and whether higher ones are known.
    "empty",  # How many more blocks have no new coefficient.
    zeros=(np.uint8, 64 + 8),
    places=(np.int64, 256),  # For each byte, the places of its set bits, a byte each.
    tables=(TABLE, 3),
)

_ONES = 0x0101010101010101

_count_ones = inline(lambda bits: bits.count_ones())


@inline
def _top(bits: Vector, count: Vector) -> Vector:
    """The first `count` bits, which may be none."""
    return (bits.astype(np.uint64) >> 1 >> (count.like(63) - count)).astype(np.int64)


@kernel
def list_places(scan: Record) -> None:
    scan.places[0] = 0
    for byte in range(1, 256):
        scan.places[byte] = scan.places[byte & byte - 1] << 8 | _count_ones((byte & -byte) - 1)


@kernel
def build_table(table: Record, definition: int, scan: Record) -> bool:
    """False for a table that libjpeg refuses. A symbol that is too large for this scan gets no entry."""
    short, code, count, filled = address(table.short), 0, 0, 0
    for length in range(1, 17):
        table.offsets[length] = count - code
        for _ in range(u8(definition + length)):
            run, size = u8(definition + 17 + count) >> 4, u8(definition + 17 + count) & 15
            # With DC differences this small, their sum cannot reach the size at which libjpeg gives up.
            if code + 1 >= 1 << length or (scan.first == 0 and (run or size > _MOST_BITS)):
                return False
            if scan.first and size == 0 and run < 15:
                entry = length + run | run << 8 | _END << 16
            elif scan.first and size > (1 if scan.refining else _MOST_BITS - scan.shift):
                entry = _NO_CODE
            else:
                entry = length + size | size << 8 | run << 16
            table.entries[count] = entry
            code, count = code + 1, count + 1
            if length <= _SHORT_BITS:
                for index in range(filled, code << _SHORT_BITS - length):
                    set_i32(short + 4 * index, entry)
                filled = code << _SHORT_BITS - length
        table.limits[length] = code
        code *= 2
    for index in range(filled, 1 << _SHORT_BITS):
        set_i32(short + 4 * index, _NO_CODE)
    return True


@kernel
def _search(table: Record, bits: int) -> int:
    for length in range(1, 17):
        code = _top(bits, length)
        if code < table.limits[length]:
            return table.entries[code + table.offsets[length]] + 0
    return _NO_CODE


@inlined_kernel
def _look_up(table: Record, bits: int) -> int:
    """The entry for the code at the top of `bits`, of which 16 must be good."""
    entry = i32(address(table.short) + 4 * _top(bits, _SHORT_BITS))
    return _search(table, bits) if rarely(entry == _NO_CODE) else entry


@inlined_kernel
def _value(window: int, entry: int) -> int:
    return _top(window, entry & 63) & (1 << (entry >> 8 & 63)) - 1


@inlined_kernel
def _signed(window: int, entry: int) -> int:
    """A value whose first bit is 0 is negative."""
    value, all_ones = _value(window, entry), (1 << (entry >> 8 & 63)) - 1
    return value - (all_ones & 2 * value - all_ones >> 63)


@inlined_kernel
def first_dc(table: Record, bit: int) -> tuple[int, int]:
    """The next bit, and the difference from the block before."""
    window = window_at(bit)
    entry = _look_up(table, window)
    return FAILED if entry == _NO_CODE else bit + (entry & 63), _signed(window, entry)


@inlined_kernel
def refine_dc(scan: Record, bit: int, block: int) -> int:
    set_u16(block, u16(block) | _top(window_at(bit), 1) << scan.shift)
    return bit + 1


@inlined_kernel
def first_ac(scan: Record, bit: int, block: int, history: int) -> int:
    """`history` is an address. Returns the next bit, having read at most 30 for each coefficient."""
    if scan.empty:
        scan.empty -= 1
        return bit
    table, at, last, shift, found = scan.tables[0], scan.first, scan.last, scan.shift, i64(history)
    bits = window_at(bit)
    while at <= last:
        # The lookup uses what is left of the last window, so that it need not wait for this one.
        window, entry = window_at(bit), _look_up(table, bits)
        bit, bits = bit + (entry & 63), window << (entry & 63)
        at += entry >> 16
        if at > last or entry == _NO_CODE:
            if entry >> 16 != _END:
                return FAILED
            scan.empty = (1 << (entry >> 8 & 63)) + _value(window, entry) - 1
            break
        value = _signed(window, entry)
        set_u16(block + 2 * at, value << shift)
        found |= (value != 0) << at
        at += 1
    set_i64(history, found)
    return bit


@inlined_kernel
def refine_ac(scan: Record, bit: int, block: int, history: int, wanted: bool) -> int:
    """As `first_ac`. A run counts only zeros, and each other coefficient that it passes takes a bit.

    Those corrections are gathered, and applied together if the block is `wanted`.
    """
    at, last, step, found = scan.first, scan.last, 1 << scan.shift, i64(history)
    band = (2 << last) - (1 << at)
    known, corrections = found & band, 0
    left = count = _count_ones(known)
    if scan.empty:
        scan.empty -= 1
    else:
        table, zero = scan.tables[0], address(scan.zeros)
        end, bits = _list_bits(zero, band ^ known, scan.places), window_at(bit)
        while at <= last:
            window, entry = window_at(bit), _look_up(table, bits)
            taken, run = entry & 63, entry >> 16
            bit, zero = bit + taken, zero + run
            if zero >= end or entry == _NO_CODE:
                if run != _END:
                    return FAILED
                scan.empty = (1 << (entry >> 8 & 63)) + _value(window, entry) - 1
                break
            place = u8(zero)
            passed, bits = place - at - run, window << taken
            if rarely(passed > 24):  # The window would have too few bits left.
                corrections, bits = _append(corrections, bit, passed), window_at(bit + passed)
            else:
                corrections, bits = corrections << passed | _top(bits, passed), bits << passed
            is_new = entry >> 8 & 1  # Otherwise this is a run of sixteen zeros.
            set_u16(block + 2 * place, (2 * (_top(window, taken) & 1) - 1) * step & -is_new)
            found |= is_new << place
            bit, left, zero, at = bit + passed, left - passed, zero + 1, place + 1
        set_i64(history, found)
    if wanted:
        _correct(block, known, _append(corrections, bit, left) << 1 << 63 - count, step)
    return bit + left


@inlined_kernel
def _append(corrections: int, bit: int, count: int) -> int:
    """With `count` more bits from the stream, which may be more than a window has."""
    half = count >> 1
    corrections = corrections << half | _top(window_at(bit), half)
    return corrections << count - half | _top(window_at(bit + half), count - half)


@inline
def _list_bits(target: Vector, bits: Vector, places: Vector) -> Vector:
    """Write the place of each set bit, a byte each, and return their end. Up to 8 bytes of junk follow."""
    for byte in range(8):
        eight = bits >> 8 * byte & 0xFF
        store(target, load(places + 8 * eight, np.int64) + 8 * byte * _ONES)
        target += eight.count_ones()
    return target


@inline
def _correct(block: Vector, known: Vector, corrections: Vector, step: Vector) -> None:
    """Deal the bits of `corrections`, from the top, to the `known` coefficients. A 1 adds to the size."""
    values, present = load(block, np.int16, 64), known.view(bool)
    # Multiplying by _ONES adds up bytes: first within each eight coefficients, and then over the eights.
    ranks = (where(present, values.like(1), 0).astype(np.uint8).view(np.int64) * _ONES).view(np.uint8)
    before = (ranks[7::8].view(np.int64) * _ONES << 8).view(np.uint8).astype(np.int64)
    own = (before.like(corrections) << before).view(np.uint8)[np.arange(64) | 7]
    chosen = (own.astype(np.uint16) << ranks & 0x100) > 0
    steps = where(values < 0, values.like(0) - step, step)
    store(block, values + where(present & chosen, steps, 0))
