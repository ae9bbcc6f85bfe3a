"""SIMD code that reads as NumPy does.

A function marked `@inline` runs once, as plain Python, while its caller is compiled. Its arguments are
`Vector`s, whose operators write portable LLVM instructions, so its loops and lists leave no trace.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numpy.typing import DTypeLike


def _llvm_type(dtype: np.dtype, lanes: int) -> Any:
    special = {"bool": ir.IntType(1), "float32": ir.FloatType(), "float64": ir.DoubleType()}
    lane = special.get(dtype.name) or ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(lane, lanes) if lanes > 1 else lane


def _bits(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def _operator(integer: str, *, unsigned: str = "", real: str = "") -> Any:
    def apply(self: "Vector", other: Any) -> "Vector":
        name = {"u": unsigned, "f": real}.get(self.dtype.kind) or integer
        return self._new(getattr(self.builder, name)(self.value, self.like(other).value))

    return apply


def _comparison(symbol: str) -> Any:
    def compare(self: "Vector", other: Any) -> "Vector":
        icmp = self.builder.icmp_signed if self.dtype.kind == "i" else self.builder.icmp_unsigned
        return self._new(icmp(symbol, self.value, self.like(other).value), bool)

    return compare


class Vector:
    """Lanes of one dtype; a scalar has one. An operator's right side is broadcast and cast to its left."""

    def __init__(self, builder: Any, value: Any, dtype: DTypeLike) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)
        self.lanes: int = getattr(value.type, "count", 1)

    __add__ = __radd__ = _operator("add", real="fadd")
    __sub__ = _operator("sub", real="fsub")
    __mul__ = __rmul__ = _operator("mul", real="fmul")
    __truediv__ = _operator("fdiv")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr", unsigned="lshr")
    __lt__, __gt__, equals = _comparison("<"), _comparison(">"), _comparison("==")

    def __abs__(self) -> "Vector":
        return where(self < 0, self.like(0) - self, self)

    def __getitem__(self, lanes: Any) -> "Vector":
        picked = np.arange(self.lanes)[lanes].ravel().tolist()
        if len(picked) == 1:
            return self._new(self.builder.extract_element(self.value, ir.IntType(32)(picked[0])))
        return self._shuffle(self, picked)

    def like(self, other: Any) -> "Vector":
        """A number, an array or a scalar `Vector`, with this one's dtype and lanes."""
        if not isinstance(other, Vector):
            lanes = np.broadcast_to(other, self.lanes).tolist()
            return self._new(self.value.type(lanes if self.lanes > 1 else lanes[0]))
        value = other.astype(self.dtype).value
        if other.lanes == self.lanes:
            return self._new(value)
        first = self.builder.insert_element(self.value.type(None), value, ir.IntType(32)(0))
        return self._new(first)[[0] * self.lanes]

    def astype(self, dtype: DTypeLike) -> "Vector":
        old, new = self.dtype, np.dtype(dtype)
        if (old.kind == "f") != (new.kind == "f"):
            cast = self.builder.sitofp if new.kind == "f" else self.builder.fptosi
        elif new.itemsize == old.itemsize:
            return self._new(self.value, new)
        elif new.itemsize < old.itemsize:
            cast = self.builder.trunc
        else:
            cast = self.builder.sext if old.kind == "i" else self.builder.zext
        return self._new(cast(self.value, _llvm_type(new, self.lanes)), new)

    def view(self, dtype: DTypeLike) -> "Vector":
        """The same bits as lanes of another size. Bools are one bit each."""
        llvm_type = _llvm_type(np.dtype(dtype), self.lanes * _bits(self.dtype) // _bits(np.dtype(dtype)))
        return self._new(self.builder.bitcast(self.value, llvm_type), dtype)

    def clip(self, low: Any, high: Any) -> "Vector":
        raised = where(self < low, self.like(low), self)
        return where(raised > high, self.like(high), raised)

    def any(self) -> "Vector":
        mask = self.builder.bitcast(self.value, ir.IntType(self.lanes))
        return self._new(self.builder.icmp_unsigned("!=", mask, mask.type(0)))

    def byteswap(self) -> "Vector":
        return self._new(self.builder.bswap(self.value))

    def count_ones(self) -> "Vector":
        return self._new(self.builder.ctpop(self.value))

    def trailing_zeros(self) -> "Vector":
        return self._new(self.builder.cttz(self.value, cgutils.false_bit))

    def _shuffle(self, other: "Vector", lanes: list[int]) -> "Vector":
        mask = ir.VectorType(ir.IntType(32), len(lanes))(lanes)
        return self._new(self.builder.shuffle_vector(self.value, other.value, mask))

    def _new(self, value: Any, dtype: DTypeLike | None = None) -> "Vector":
        return Vector(self.builder, value, dtype or self.dtype)


def where(condition: Vector, yes: Vector, no: Any) -> Vector:
    return yes._new(yes.builder.select(condition.value, yes.value, yes.like(no).value))


def concatenate(parts: Sequence[Vector]) -> Vector:
    """Join vectors of one length, a power of two of them."""
    if len(parts) == 1:
        return parts[0]
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return low._shuffle(high, list(range(2 * low.lanes)))


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose each of the squares that lie side by side in `rows`, by interleaving their halves."""
    half = len(rows) // 2
    zipped = np.arange(2 * rows[0].lanes).reshape(2, -1, 2, half).transpose(2, 1, 3, 0)
    for _ in range(half.bit_length()):
        rows = [concatenate(rows[row::half])[lanes] for row in range(half) for lanes in zipped]
    return list(rows)


def multiply_couples(first: Vector, second: Vector) -> Vector:
    """The products of int16 lanes, with each two neighbours added, as int32."""
    products = first.astype(np.int32) * second.astype(np.int32)
    return products[0::2] + products[1::2]


def to_bytes(fixed: Vector, shift: int) -> Vector:
    """`(fixed >> shift).clip(0, 255)` as uint8, for int32 lanes and a shift of 16 or more."""
    return (fixed.view(np.int16)[1::2] >> shift - 16).clip(0, 255).astype(np.uint8)


def load(address: Vector, dtype: DTypeLike, lanes: int = 1) -> Vector:
    pointer = address.builder.inttoptr(address.value, _llvm_type(np.dtype(dtype), lanes).as_pointer())
    return address._new(address.builder.load(pointer, align=1), dtype)


def store(address: Vector, vector: Vector, *, bypass_cache: bool = False) -> None:
    """With `bypass_cache`, `address` must be a multiple of the vector's size."""
    builder = address.builder
    pointer = builder.inttoptr(address.value, vector.value.type.as_pointer())
    written = builder.store(
        vector.value, pointer, vector.lanes * vector.dtype.itemsize if bypass_cache else 1
    )
    if bypass_cache:
        written.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


def prefetch(address: Vector) -> None:
    """Start to fetch a cache line. It never faults, whatever the address."""
    builder, pointer, integer = address.builder, ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
    to_read_keep_data = [integer(0), integer(3), integer(1)]
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [builder.inttoptr(address.value, pointer), *to_read_keep_data])


class _VectorType(types.Type):
    """Lets ordinary Numba code hold a `Vector` between calls of inline functions."""

    def __init__(self, dtype: np.dtype, lanes: int) -> None:
        self.lane_dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _llvm_type(vector_type.lane_dtype, vector_type.lanes))


def inline(function: Callable[..., Vector | None]) -> Any:
    """Make a function of `Vector`s callable from Numba, where arrays and records become addresses."""

    def describe(kind: Any) -> tuple[np.dtype, int]:
        if isinstance(kind, _VectorType):
            return kind.lane_dtype, kind.lanes
        return np.dtype(np.int64 if isinstance(kind, types.Array | types.Record) else str(kind)), 1

    @cache
    def signature_for(kinds: tuple[Any, ...]) -> Any:
        # A trial run, whose instructions are thrown away, shows the result's type.
        shapes = [describe(kind) for kind in kinds]
        trial = ir.Function(
            ir.Module(), ir.FunctionType(ir.VoidType(), [_llvm_type(*s) for s in shapes]), "f"
        )
        builder = ir.IRBuilder(trial.append_basic_block())
        result = function(*(Vector(builder, a, s[0]) for a, s in zip(trial.args, shapes, strict=True)))
        if result is None:
            return types.none(*kinds)
        return (_VectorType(result.dtype, result.lanes) if result.lanes > 1 else from_dtype(result.dtype))(
            *kinds
        )

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            return signature_for(tuple(map(types.unliteral, kinds)))

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        arguments = []
        for kind, value in zip(signature.args, values, strict=True):
            if isinstance(kind, types.Array):
                value = context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array | types.Record):
                value = builder.ptrtoint(value, ir.IntType(64))
            arguments.append(Vector(builder, value, describe(kind)[0]))
        result = function(*arguments)
        return context.get_dummy_value() if result is None else result.value

    return function
