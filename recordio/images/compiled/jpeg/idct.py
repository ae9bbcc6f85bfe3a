"""libjpeg's accurate integer inverse DCT (Loeffler, Ligtenberg and Moschytz), on two blocks side by side.

Pairs are queued, and each stage runs over the whole queue: short loops overlap better than one long one.
"""

from functools import reduce
from operator import or_

import numpy as np

from recordio.images.compiled.jpeg.codebook import MAX_COEFFICIENT
from recordio.images.compiled.memory import address, big_u16, record, set_u16, u8
from recordio.images.compiled.vectors import (
    Vector,
    concatenate,
    inline,
    load,
    multiply_couples,
    store,
    to_bytes,
    where,
)
from recordio.jit import Record, kernel

PAIR = record("target", "pitch", values=(np.int16, (8, 16)))

# For each coefficient of a block, row by row, its place in the file's zigzag order.
_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[0] if sum(at) % 2 else at[1]))
_PLACES = [_ZIGZAG.index(at) for at in np.ndindex(8, 8)]
# A pass takes its eight inputs in these couples, each couple side by side in a lane of 32 bits. The columns
# are kept in this order too, so that the first pass leaves its results coupled for the second.
_COUPLES = np.array([[0, 2], [4, 6], [1, 3], [5, 7]])
_COUPLED = np.array(_PLACES).reshape(8, 8)[_COUPLES][:, :, _COUPLES.ravel()].transpose(0, 2, 1)
# Each pass leaves its results transposed. The second has a lane for each row of each block.
_BY_COUPLE = np.arange(32).reshape(4, 2, 4).transpose(2, 0, 1)
_BY_ROW = np.arange(128).reshape(8, 8, 2).transpose(1, 2, 0)

# libjpeg-turbo's SIMD code adds pairs of values in 16 bits. Below this bound that is exact, and no
# encoder comes near it. Above it the result depends on the processor, so the image is left to Pillow.
_BOUND = 1 << 14


@kernel
def read_quantisers(component: Record, table: int) -> None:
    quantisers, wide = address(component.quantisers), u8(table) >= 16
    for at in range(64):
        set_u16(quantisers + 2 * at, big_u16(table + 1 + 2 * at) if wide else u8(table + 1 + at))
    _write_ceilings(component.ceilings, quantisers)


@inline
def _write_ceilings(ceilings: Vector, quantisers: Vector) -> None:
    """For each quantiser, the largest coefficient that keeps their product within the bound."""
    divisors = load(quantisers, np.uint16, 64).clip(1, _BOUND).astype(np.int32).astype(np.float32)
    store(ceilings, (divisors.like(_BOUND - 1) / divisors).astype(np.int32).astype(np.uint16))


@inline
def dequantise(values: Vector, left: Vector, right: Vector, quantisers: Vector, ceilings: Vector) -> Vector:
    """Fill a pair's values from two decoded blocks. True if a coefficient is too large."""
    slots = [load(block, np.int16, 64) for block in (left, right)]
    # An AC slot that still holds a table's name is a zero.
    blocks = [where(block > [0x7FFF] + [MAX_COEFFICIENT] * 63, block.like(0), block) for block in slots]
    for side, block in enumerate(blocks):
        coupled = (block * load(quantisers, np.int16, 64))[_COUPLED]
        for couple in range(4):
            store(values + 64 * couple + 32 * side, coupled[16 * couple : 16 * couple + 16])
    sizes = [abs(block).astype(np.uint16) for block in blocks]
    return (where(sizes[0] > sizes[1], *sizes) > load(ceilings, np.uint16, 64)).any()


def _fixed(constant: float) -> int:
    return round(constant * (1 << 13))


def _butterflies(x: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """libjpeg's even and odd parts, in 13-bit fixed point. Given unit vectors, it gives their weights."""
    shared = (x[2] + x[6]) * _fixed(0.541196100)
    wide, narrow = shared + x[2] * _fixed(0.765366865), shared - x[6] * _fixed(1.847759065)
    plus, minus = x[0] + x[4] << 13, x[0] - x[4] << 13
    even = [plus + wide, minus + narrow, minus - narrow, plus - wide]

    shared = (x[7] + x[3] + (x[5] + x[1])) * _fixed(1.175875602)
    z71, z53 = (x[7] + x[1]) * _fixed(0.899976223), (x[5] + x[3]) * _fixed(2.562915447)
    z73, z51 = shared - (x[7] + x[3]) * _fixed(1.961570560), shared - (x[5] + x[1]) * _fixed(0.390180644)
    return even, [
        x[1] * _fixed(1.501321110) - z71 + z51,
        x[3] * _fixed(3.072711026) - z53 + z73,
        x[5] * _fixed(2.053119869) - z53 + z51,
        x[7] * _fixed(0.298631336) - z71 + z73,
    ]


_EVEN, _ODD = _butterflies(np.eye(8, dtype=int))


def _transform(values: Vector, bias: int) -> list[Vector]:
    """The eight-point transform of sixteen lanes, plus `bias`. The inputs lie in couples, as `_COUPLES`."""

    def part(couple: int, weights: np.ndarray) -> Vector:
        inputs = load(values + 64 * couple, np.int16, 32)
        return multiply_couples(inputs, inputs.like(np.tile(weights[_COUPLES[couple]], 16)))

    even = [part(0, weights) + bias + part(1, weights) for weights in _EVEN]
    odd = [part(2, weights) + part(3, weights) for weights in _ODD]
    return [even[i] + odd[i] for i in range(4)] + [even[i] - odd[i] for i in (3, 2, 1, 0)]


@inline
def _first_pass(values: Vector) -> Vector:
    rows = _transform(values, (_BOUND << 11) + (1 << 10))  # Raised, so that one test finds any too large.
    for half in range(2):
        descaled = (concatenate(rows[4 * half : 4 * half + 4]) << 5).view(np.int16)[1::2]  # Down by 11 bits.
        by_couple = descaled.view(np.int32)[_BY_COUPLE].view(np.int16) - _BOUND
        for couple in range(4):
            store(values + 64 * couple + 32 * half, by_couple[16 * couple : 16 * couple + 16])
    return (reduce(or_, rows).astype(np.uint32) > (2 * _BOUND << 11) - 1).any()


@inline
def _second_pass(target: Vector, pitch: Vector, values: Vector) -> None:
    columns = _transform(values, (128 << 18) + (1 << 17))
    samples = to_bytes(concatenate(columns), 18)[_BY_ROW]
    for row in range(8):
        store(target + pitch * row, samples[16 * row : 16 * row + 16])


@kernel
def transform_pairs(pairs: np.ndarray) -> bool:
    """Write 16 x 8 samples for each pair. True if a value grew too large."""
    too_large = False
    for pair in pairs:
        too_large |= _first_pass(pair.values)
    for pair in pairs:
        _second_pass(pair.target, pair.pitch, pair.values)
    return too_large
