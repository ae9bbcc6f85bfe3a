"""Huffman tables in the form that the decoder reads. Most files share theirs, so they are kept."""

import numpy as np

from recordio.images.compiled.memory import address, i64, record, set_i64, set_u8, u8
from recordio.images.compiled.vectors import Vector, inline, load, store
from recordio.jit import Record, kernel

SHORT_BITS = 10  # How many of the stream's next bits index a table.
LONG_BITS = 17 - SHORT_BITS  # And a subtable: 17 hold the longest code and its value's sign.
_TABLE = 1 << SHORT_BITS

# A table's name is the index of its first entry. It is an int16 above any coefficient, so that a block's slot
# can hold either. A component uses a set of three tables.
STOP = 0
_DC, _AC, _AC_PAIRS = 0, _TABLE, 2 * _TABLE
MAX_COEFFICIENT = 2047  # 8-bit samples need no more.
_FIRST_SET, _SET, _NAMES = MAX_COEFFICIENT + 1, 3 * _TABLE, 1 << 15
_SETS = (_NAMES - _FIRST_SET) // _SET
_SUBTABLES = 257  # For each DC or AC table: one for each symbol, at worst.

# An entry is an int64 that decodes one symbol, and perhaps a short one before it, the lead. Its bytes are:
TAKEN = 0  # int8: minus the bits of both, as a shift takes it. 0 if the code is in a subtable.
ADVANCE = 1  # uint8: bytes from the last slot to this coefficient's.
OFFSET = 2  # uint16: added to those bits, gives the coefficient. Or a subtable's number.
LEAD_VALUE = 4  # uint16: with no lead, _NO_LEAD plus how many bits of the index matter.
LEAD_ADVANCE = 6  # uint8
SKIP = 7  # uint8: set in the slot's address, to reach the end of the block.
_NO_CODE = 0  # It leads to subtable 0, which like the table STOP is never written, and so is full of this.
_NO_LEAD = 0x4000  # Above any coefficient, so the inverse DCT reads a slot that holds it as zero.
DC_MARK = 0xC000  # Added to a DC difference, to tell it from a name and from an AC coefficient.

_MAX_LEAD_RUN = 3  # Zeros before a lead.

_DEFINITION = 17 + 256  # The most bytes that a DHT table has.
CODEBOOK = record(
    "victim",  # The set that was replaced last.
    entries=(np.int64, _NAMES + ((1 + 2 * _SETS * _SUBTABLES) << LONG_BITS)),
    definitions=(np.uint8, (_SETS, 2, _DEFINITION)),  # The bytes that each set was built from.
)
SUBTABLES_AT = 8 * _NAMES


@inline
def _set_four(at: Vector, entry: Vector) -> None:
    store(at, load(at, np.int64, 4).like(entry))


@kernel
def _fill(at: int, count: int, entry: int) -> None:
    """`count` is a power of two."""
    if count < 4:
        set_i64(at, entry)
        set_i64(at + 8 * (count - 1), entry)
    else:
        for index in range(0, count, 4):
            _set_four(at + 8 * index, entry)


@inline
def count_codes(definition: Vector) -> Vector:
    """Of a DHT table, from its first 17 bytes."""
    counts = load(definition + 1, np.uint8, 16).astype(np.uint16)
    while counts.lanes > 1:
        counts = counts[: counts.lanes // 2] + counts[counts.lanes // 2 :]
    return counts.astype(np.int64)


@kernel
def _is_same(known: int, definition: int) -> bool:
    """Whether two DHT tables have the same bytes. None past the end of `definition` is read."""
    size = 17 + count_codes(definition)
    for at in range(0, size - 8, 8):
        if i64(known + at) != i64(definition + at):
            return False
    return i64(known + size - 8) == i64(definition + size - 8)


@kernel
def find_set(codebook: Record, dc_codes: int, ac_codes: int, in_use: int) -> int:
    """The set that two DHT tables define, or -1 to decline. `in_use` has a bit for each that must stay."""
    for number in range(_SETS):
        known = address(codebook.definitions) + number * 2 * _DEFINITION
        if _is_same(known + _DEFINITION, ac_codes) and _is_same(known, dc_codes):
            return number
    for _ in range(_SETS):
        number = codebook.victim = (codebook.victim + 1) % _SETS
        if not in_use >> number & 1:
            entries, name = address(codebook.entries), number * _SET + _FIRST_SET
            known = address(codebook.definitions) + number * 2 * _DEFINITION
            set_u8(known + _DEFINITION, 0xFF)  # Marks the set as unbuilt: no definition begins with this.
            for half in range(2):
                definition, subtable = ac_codes if half else dc_codes, (2 * number + half) * _SUBTABLES
                if not _build(entries, name + half * _AC, subtable, definition):
                    return -1
                for at in range(17 + count_codes(definition)):
                    set_u8(known + half * _DEFINITION + at, u8(definition + at))
            _pair_up(entries + 8 * (name + _AC_PAIRS), entries + 8 * (name + _AC))
            return number
    return -1


@inline
def write_blank(block: Vector, number: Vector) -> None:
    """Name a set's tables in a block. Near its end symbols come singly, since a lead might be its last."""
    tables = [_DC] + [_AC_PAIRS] * (62 - _MAX_LEAD_RUN) + [_AC] * (_MAX_LEAD_RUN + 1)
    store(block, load(block, np.uint16, 64).like(tables) + (number * _SET + _FIRST_SET))


@kernel
def _build(entries: int, name: int, subtable: int, definition: int) -> bool:
    """False for a table that libjpeg refuses."""
    table, subtables, is_dc = entries + 8 * name, entries + SUBTABLES_AT, u8(definition) < 16
    _fill(table, _TABLE, _NO_CODE)
    code, symbol = 0, definition + 17
    for length in range(1, 17):
        for _ in range(u8(definition + length)):
            run, size = u8(symbol) >> 4, u8(symbol) & 15
            if code + 1 >= 1 << length or (is_dc and run):  # So every index is in range.
                return False
            advance, skip = (2 * run + 2, 0) if is_dc or size or run == 15 else (2, 126)
            # A value's first bit is its sign. With that in the index, decoding the value is one addition.
            signed = min(size, 1)
            for positive in range(signed + 1 if 1 << size <= MAX_COEFFICIENT + 1 else 0):
                key, key_bits = code << signed | positive, length + signed
                offset = is_dc * DC_MARK - (code << size) - (0 if positive else (1 << size) - 1)
                entry = -(length + size) & 0xFF | advance << 8 * ADVANCE | (offset & 0xFFFF) << 8 * OFFSET
                entry |= _NO_LEAD + key_bits << 8 * LEAD_VALUE | 2 << 8 * LEAD_ADVANCE | skip << 8 * SKIP
                if key_bits <= SHORT_BITS:
                    spread = SHORT_BITS - key_bits
                    _fill(table + 8 * (key << spread), 1 << spread, entry)
                    continue
                spread, link = 17 - key_bits, table + 8 * (key >> key_bits - SHORT_BITS)
                if i64(link) == _NO_CODE:  # Codes rise, so a subtable's come together.
                    subtable += 1
                    set_i64(link, subtable << 8 * OFFSET)
                    _fill(subtables + 8 * (subtable << LONG_BITS), 1 << LONG_BITS, _NO_CODE)
                index = subtable << LONG_BITS | key << spread & (1 << LONG_BITS) - 1
                _fill(subtables + 8 * index, 1 << spread, entry)
            code, symbol = code + 1, symbol + 1
        code *= 2
    return True


@kernel
def _pair_up(pairs: int, singles: int) -> None:
    """Copy a table, joining two symbols wherever the index holds all of one and the key of the next."""
    index = 0
    while index < _TABLE:
        lead = i64(singles + 8 * index)
        lead_bits, lead_advance = -lead & 0xFF, lead >> 8 * ADVANCE & 0xFF
        left = SHORT_BITS - lead_bits
        if not 0 < left < SHORT_BITS or lead_advance > 2 * (_MAX_LEAD_RUN + 1) or lead >> 8 * SKIP:
            set_i64(pairs + 8 * index, lead)
            index += 1
            continue
        bits = index >> left
        leading = (bits + (lead >> 8 * OFFSET) & 0xFFFF) << 8 * LEAD_VALUE | lead_advance << 8 * LEAD_ADVANCE
        for rest in range(1 << left):
            last = i64(singles + 8 * (rest << lead_bits))
            offset = (last >> 8 * OFFSET) - (bits << (-last & 31)) & 0xFFFF
            pair = (last & (0x7F << 8 * SKIP | 0xFF00)) + (lead & 0xFF00) | last + lead & 0xFF
            pair |= offset << 8 * OFFSET | leading
            set_i64(pairs + 8 * (index + rest), pair if 0 < last >> 8 * LEAD_VALUE & 0xFF <= left else lead)
        index += 1 << left
