"""Loops, branches and float arithmetic for `@inline` functions, beyond what `Vector` has.

A loop written with these goes to LLVM as it stands, which compiles far sooner than one that Numba must type.
"""

import platform
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from PIL import Image

from recordio.images.compiled.vectors import Vector, load, store, where

# GCC and Clang fuse a product and a sum wherever the processor always can, and so Pillow rounds once on ARM.
_PILLOW_FUSES = platform.machine() in ("aarch64", "arm64")
# Since version 13.1 a blend is rounded to the nearest level. Before that it was rounded down.
_PILLOW_ROUNDS = Image.blend(Image.new("L", (1, 1), 0), Image.new("L", (1, 1), 1), 0.75).getpixel((0, 0)) == 1


def loop(stop: Vector, step: int = 1) -> Iterator[Vector]:
    """`range(0, stop, step)` at run time. The body is written once, so it changes only `Variable`s."""
    bounds = (stop.like(0).value, stop.value, stop.like(step).value)
    with cgutils.for_range_slice(stop.builder, *bounds) as (index, _):
        yield Vector(stop.builder, index, stop.dtype)


def branches(condition: Vector) -> Iterator[bool]:
    """True and then False, while the code for each case is written."""
    with condition.builder.if_else(condition.value) as blocks:
        for case, block in zip((True, False), blocks, strict=True):
            with block:
                yield case


class Variable:
    """A vector that outlives a turn of a loop, or a branch."""

    def __init__(self, first: Vector) -> None:
        self._builder, self._dtype = first.builder, first.dtype
        self._slot = cgutils.alloca_once(first.builder, first.value.type)
        self.set(first)

    def get(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot), self._dtype)

    def set(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


def constant(beside: Vector, values: Any, dtype: Any, lanes: int) -> Vector:
    """`lanes` lanes of a number, an array or a scalar `Vector`."""
    scalar = beside.like(0).astype(np.int32).astype(dtype)
    return Vector(beside.builder, ir.VectorType(scalar.value.type, lanes)(None), dtype).like(values)


def floats(pixels: Vector, dtype: Any = np.float32) -> Vector:
    return (pixels if pixels.dtype.kind == "f" else pixels.astype(np.int32)).astype(dtype)


def clipped_bytes(values: Vector) -> Vector:
    """Floats rounded towards 0, and held between 0 and 255."""
    return values.astype(np.int32).clip(0, 255).astype(np.uint8)


def blend(base: Vector, pixels: Vector, factor: Vector) -> Vector:
    """`Image.blend`, from float32 lanes to bytes."""
    change = pixels - base
    blended = multiply_add(change, factor, base) if _PILLOW_FUSES else change * factor + base
    return clipped_bytes(blended + 0.5 if _PILLOW_ROUNDS else blended)


def minimum(first: Vector, second: Any) -> Vector:
    return where(first < second, first, second)


def maximum(first: Vector, second: Any) -> Vector:
    return where(first > second, first, second)


def compare(first: Vector, symbol: str, second: Any) -> Vector:
    """Of floats. False for NaN."""
    return Vector(
        first.builder, first.builder.fcmp_ordered(symbol, first.value, first.like(second).value), bool
    )


def floor(values: Vector) -> Vector:
    return _intrinsic("floor", values)


def multiply_add(first: Vector, second: Any, third: Any) -> Vector:
    """Rounded once on a processor that can, and otherwise twice."""
    return _intrinsic("fmuladd", first, second, third)


def copy(target: Vector, source: Vector, size: Vector) -> None:
    """Rounds `size` up to a multiple of 64 bytes."""
    for at in loop(size, 64):
        store(target + at, load(source + at, np.uint8, 64))


def _intrinsic(name: str, first: Vector, *others: Any) -> Vector:
    operands = [first.value, *(first.like(other).value for other in others)]
    kind = ir.FunctionType(first.value.type, [first.value.type] * len(operands))
    full_name = f"llvm.{name}.v{first.lanes}f{8 * first.dtype.itemsize}"
    function = cgutils.get_or_insert_function(first.builder.module, kind, full_name)
    return Vector(first.builder, first.builder.call(function, operands), first.dtype)
