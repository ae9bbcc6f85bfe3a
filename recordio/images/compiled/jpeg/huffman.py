"""Huffman decoding of several images at once: a symbol waits on the one before, but not on another image's.

Until a coefficient replaces it, each of a block's 64 slots holds the name of the table for a symbol that
starts there. So one load chooses between DC and AC and between components, and stops at the band's end.
"""

import numpy as np

from recordio.images.compiled.jpeg.codebook import (
    ADVANCE,
    LEAD_ADVANCE,
    LONG_BITS,
    OFFSET,
    SHORT_BITS,
    SKIP,
    SUBTABLES_AT,
)
from recordio.images.compiled.jpeg.stream import window_at
from recordio.images.compiled.memory import i8, i32, rarely, set_u16, u8, u16
from recordio.images.compiled.vectors import Vector, inline
from recordio.jit import Record, inlined_kernel, kernel

LANES = 4


@inline
def _top(bits: Vector, minus_count: Vector) -> Vector:
    return (bits.astype(np.uint64) >> (minus_count & 63)).astype(np.int64)


@inline
def _rotated(bits: Vector, minus_count: Vector) -> Vector:
    """With the first bits moved to the end. Unlike a shift, this needs no negation."""
    return _top(bits, minus_count) | bits << (minus_count.like(0) - minus_count & 63)


@inlined_kernel
def _step(entries: int, name: int, bits: int, bit: int, slot: int) -> tuple[int, int, int]:
    """Decode one or two symbols after `slot`. Returns the next bit, the last slot, and the entry's TAKEN.

    That is 0 to stop. Whatever the bits, a step takes 27 at most, and moves on by 1 to 20 slots or to a
    block's end. So it cannot jump a block of STOP.
    """
    entry = entries + 8 * (name + _top(bits, -SHORT_BITS))
    taken, advance, skip = i8(entry), u8(entry + ADVANCE), u8(entry + SKIP)
    bit -= taken
    if rarely(taken >= 0):
        index = (u16(entry + OFFSET) << LONG_BITS) + _top(bits << SHORT_BITS, -LONG_BITS)
        entry = entries + SUBTABLES_AT + 8 * index
        taken, advance, skip = i8(entry), u8(entry + ADVANCE), u8(entry + SKIP)
        if taken >= 0:
            return bit, slot, 0
        bit -= taken
    values = i32(entry + OFFSET)  # With LEAD_VALUE, as loads are scarcer than shifts.
    set_u16(slot + u8(entry + LEAD_ADVANCE), values >> 16)
    slot = slot + advance | skip
    set_u16(slot, _top(bits, taken) + values)
    return bit, slot, taken


@inlined_kernel
def _turn(entries: int, bit: int, slot: int) -> tuple[int, int, bool]:
    bit, slot, taken = _step(entries, u16(slot + 2), window_at(bit), bit, slot)
    return bit, slot, taken >= 0


@kernel
def decode_together(entries: int, lanes: Record, order: np.ndarray, busy: int) -> int:
    """Step the first `busy` lanes of `order` in turn, which are two or more.

    Returns the place in `order` of the first to meet STOP, or bits that are no code.
    """
    a, b, c, d = lanes[order[0]], lanes[order[1]], lanes[order[2]], lanes[order[3]]
    # Locals, so that they are registers.
    bit_a, bit_b, bit_c, bit_d = a.stream.bit, b.stream.bit, c.stream.bit, d.stream.bit
    slot_a, slot_b, slot_c, slot_d = a.slot, b.slot, c.slot, d.slot
    while True:
        place, (bit_a, slot_a, stopped) = 0, _turn(entries, bit_a, slot_a)
        if stopped:
            break
        place, (bit_b, slot_b, stopped) = 1, _turn(entries, bit_b, slot_b)
        if stopped:
            break
        if busy == 2:
            continue
        place, (bit_c, slot_c, stopped) = 2, _turn(entries, bit_c, slot_c)
        if stopped:
            break
        if busy == 3:
            continue
        place, (bit_d, slot_d, stopped) = 3, _turn(entries, bit_d, slot_d)
        if stopped:
            break
    a.stream.bit, b.stream.bit, c.stream.bit, d.stream.bit = bit_a, bit_b, bit_c, bit_d
    a.slot, b.slot, c.slot, d.slot = slot_a, slot_b, slot_c, slot_d
    return place


@kernel
def decode_alone(entries: int, lane: Record) -> None:
    """The same for one lane, which has nothing to do while it waits for a load.

    So each step uses the bits loaded for the step before, and a branch guesses that the table stays.
    """
    bit, slot = lane.stream.bit, lane.slot
    bits = window_at(bit)
    while True:
        name = u16(slot + 2)
        while True:
            window = window_at(bit)
            bit, slot, taken = _step(entries, name, bits, bit, slot)
            if taken >= 0:
                lane.stream.bit, lane.slot = bit, slot
                return
            bits = _rotated(window, taken)
            if u16(slot + 2) != name:
                break
