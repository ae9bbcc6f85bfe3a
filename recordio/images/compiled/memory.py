"""Unchecked reads and writes by address, for ordinary Numba code. Every integer is an int64."""

from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

from recordio.images.compiled.vectors import Vector, inline, load, store


def _reader(dtype: DTypeLike) -> Any:
    return inline(lambda at: load(at, dtype).astype(np.int64))


def _writer(dtype: DTypeLike) -> Any:
    return inline(lambda at, value: store(at, value.astype(dtype)))


i8, u8, u16, i32, i64 = map(_reader, (np.int8, np.uint8, np.uint16, np.int32, np.int64))
set_u8, set_u16, set_i32, set_i64 = map(_writer, (np.uint8, np.uint16, np.int32, np.int64))
f64, set_f64 = inline(lambda at: load(at, np.float64)), _writer(np.float64)


@inline
def big_u16(at: Vector) -> Vector:
    return load(at, np.uint16).byteswap().astype(np.int64)


@inline
def address(array: Vector) -> Vector:
    return array


@inline
def put(at: Vector, values: Vector) -> None:
    store(at, values)


@inline
def copy_64(target: Vector, source: Vector) -> None:
    store(target, load(source, np.uint8, 64))


@inline
def rarely(condition: Vector) -> Vector:
    """`condition`, with a hint to keep its branch out of the way."""
    builder, bit = condition.builder, cgutils.bool_t
    expect = builder.module.declare_intrinsic("llvm.expect", [bit], ir.FunctionType(bit, [bit, bit]))
    return Vector(builder, builder.call(expect, [condition.value, cgutils.false_bit]), bool)


@inline
def call(function: Vector, *arguments: Vector) -> Vector:
    """Call the C function at an address, which takes and returns int64. See `jit.c_address`."""
    builder, integer = function.builder, function.value.type
    pointer = builder.inttoptr(
        function.value, ir.FunctionType(integer, [integer] * len(arguments)).as_pointer()
    )
    return Vector(builder, builder.call(pointer, [argument.value for argument in arguments]), np.int64)


def starts_with(text: bytes) -> Any:
    """An inline test of the `len(text)` bytes at an address."""
    return inline(lambda at: (load(at, np.uint8, len(text)) - list(text) > 0).any().equals(0))


def record(*integers: str, **others: Any) -> np.dtype:
    """A struct of int64 fields and others. Each of the others has cache lines to itself."""
    formats = [np.dtype(kind) for kind in others.values()] + [np.dtype(np.int64)] * len(integers)
    sizes = [-(-kind.itemsize // 64) * 64 for kind in formats[: len(others)]] + [8] * len(integers)
    *offsets, end = accumulate(sizes, initial=0)
    names, itemsize = [*others, *integers], end + -end % 64
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize})
