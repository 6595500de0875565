"""Vector instructions for compiled loops.

Numba computes in 64 bits, and cannot be told to work on sixteen 16-bit numbers at once. A `traced` function can. It
runs once, as ordinary Python, while its caller is being compiled, and each operation on a `Vector` adds an instruction
to the caller. So its loops and lists cost nothing at run time. All arithmetic is on integers and wraps, so the results
are the same on every CPU.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic


def _has_avx2() -> bool:
    """Whether Numba compiles for a CPU with AVX2."""
    if config.CPU_FEATURES is not None:
        return "+avx2" in config.CPU_FEATURES.split(",")
    return bool(config.ENABLE_AVX and binding.get_host_cpu_features().get("avx2"))


class Vector:
    """Signed integers of one width, each in a lane of its own. An integer argument is a vector of one lane."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.lanes: int = value.type.count
        self.bits: int = value.type.element.width

    def __add__(self, other: "Operand") -> "Vector":
        return self._new(self.builder.add(self.value, self._operand(other)))

    def __sub__(self, other: "Operand") -> "Vector":
        return self._new(self.builder.sub(self.value, self._operand(other)))

    def __mul__(self, other: "Operand") -> "Vector":
        return self._new(self.builder.mul(self.value, self._operand(other)))

    def __and__(self, other: "Operand") -> "Vector":
        return self._new(self.builder.and_(self.value, self._operand(other)))

    def __or__(self, other: "Operand") -> "Vector":
        return self._new(self.builder.or_(self.value, self._operand(other)))

    def __lshift__(self, count: int) -> "Vector":
        return self._new(self.builder.shl(self.value, self._operand(count)))

    def __rshift__(self, count: int) -> "Vector":
        return self._new(self.builder.ashr(self.value, self._operand(count)))

    def __getitem__(self, lanes: slice | Iterable[int]) -> "Vector":
        """These lanes, in this order."""
        return self.mixed(self, range(self.lanes)[lanes] if isinstance(lanes, slice) else lanes)

    def mixed(self, other: "Vector", lanes: Iterable[int]) -> "Vector":
        """Lanes picked from both vectors. Those of `other` are numbered after this one's."""
        picked = [int(lane) for lane in lanes]
        mask = ir.Constant(_type(len(picked), 32), picked)
        return self._new(self.builder.shuffle_vector(self.value, other.value, mask))

    def joined(self, other: "Vector") -> "Vector":
        return self.mixed(other, range(2 * self.lanes))

    def cast(self, bits: int, *, signed: bool = True) -> "Vector":
        """The same lanes at another width. A narrower one keeps the low bits."""
        widen = self.builder.sext if signed else self.builder.zext
        convert = widen if bits > self.bits else self.builder.trunc
        return self._new(convert(self.value, _type(self.lanes, bits)))

    def view(self, bits: int) -> "Vector":
        """The same bytes as lanes of another width."""
        return self._new(self.builder.bitcast(self.value, _type(self.lanes * self.bits // bits, bits)))

    def exceeds(self, bound: "Operand") -> "Vector":
        """A lane of one bit for each lane, which is set if that lane, taken as unsigned, is above `bound`."""
        return self._new(self.builder.icmp_unsigned(">", self.value, self._operand(bound)))

    def zipped(self, other: "Vector") -> "Vector":
        """Each lane followed by the same lane of `other`. The pairs are in `zip_order`."""
        return self.mixed(other, [lane + side for lane in zip_order(self.lanes, self.bits) for side in (0, self.lanes)])

    def dot(self, weights: "Vector | tuple[int, int]") -> "Vector":
        """The weighted sum of each of sixteen `zipped` pairs of 16-bit lanes, in 32 bits."""
        if not isinstance(weights, Vector):
            weights = self._new(self._operand(weights * 16))
        if _has_avx2():
            low, high = (self[half]._avx2("pmadd.wd", weights[half], 32) for half in (slice(16), slice(16, 32)))
            return low.joined(high)
        products = self.cast(32) * weights.cast(32)
        return products[0::2] + products[1::2]

    def packed(self) -> "Vector":
        """Sixteen results of `dot`, clipped to 16 bits, and back in the order that they had before they were zipped."""
        if _has_avx2():
            return self[:8]._avx2("packssdw", self[8:], 16)
        return self._clipped(-(1 << 15), (1 << 15) - 1).cast(16)[np.argsort(zip_order(16, 16))]

    def byte_pairs(self, other: "Vector") -> "Vector":
        """Two vectors of sixteen 16-bit lanes, clipped to bytes. This one's are the low bytes of the result's lanes."""
        if _has_avx2():
            lanes = np.arange(32).reshape(2, 2, 8).swapaxes(1, 2).ravel()
            return self._avx2("packuswb", other, 8)[lanes].view(16)
        return self._clipped(0, 255) | other._clipped(0, 255) << 8

    @contextmanager
    def loop(self, count: "Vector | int") -> Iterator["Vector"]:
        """Repeat the block at run time, for each number below `count`. This keeps the compiled code short."""
        with cgutils.for_range(self.builder, _number(count)) as repeated:
            yield self._new(self.builder.bitcast(repeated.index, _type(1, 64)))

    def sum_over(self, count: "Vector | int", term: Callable[["Vector"], "Vector"], lanes: int) -> "Vector":
        """The sum of `term(i)`, which has 32-bit lanes, for each i below `count`."""
        total = cgutils.alloca_once_value(self.builder, ir.Constant(_type(lanes, 32), None))
        with self.loop(count) as i:
            self.builder.store((term(i) + self._new(self.builder.load(total))).value, total)
        return self._new(self.builder.load(total))

    def equal_to(self, number: int) -> AbstractContextManager[object]:
        """Run the block only if, at run time, this single lane holds `number`."""
        return self.builder.if_then(self.builder.icmp_signed("==", _number(self), _number(number)))

    def _clipped(self, low: int, high: int) -> "Vector":
        value = self.value
        for beyond, bound in ("<", self._operand(low)), (">", self._operand(high)):
            value = self.builder.select(self.builder.icmp_signed(beyond, value, bound), bound, value)
        return self._new(value)

    def _avx2(self, name: str, other: "Vector", bits: int) -> "Vector":
        """One instruction by its name, since LLVM often fails to find it in the portable form, which means the same."""
        kind = ir.FunctionType(_type(256 // bits, bits), [self.value.type] * 2)
        instruction = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.x86.avx2.{name}")
        return self._new(self.builder.call(instruction, [self.value, other.value]))

    def _operand(self, other: "Operand") -> ir.Value:
        if isinstance(other, Vector):
            return other.value if other.lanes == self.lanes else other.cast(self.bits)[[0] * self.lanes].value
        return ir.Constant(self.value.type, np.broadcast_to(other, self.lanes).tolist())

    def _new(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)


Operand = Vector | int | Sequence[int]


class Memory:
    """A contiguous array of one dimension. Its bounds are checked only if NUMBA_BOUNDSCHECK is set."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kind: types.Array, value: ir.Value) -> None:
        self._context, self._builder = context, builder
        self._array, self._bits = context.make_array(kind)(context, builder, value), kind.dtype.bitwidth

    def load(self, start: Vector | int, count: int = 1) -> Vector:
        return Vector(self._builder, self._builder.load(self._pointer(start, count), align=1))

    def store(self, start: Vector | int, values: Vector) -> None:
        values = values.view(self._bits)
        self._builder.store(values.value, self._pointer(start, values.lanes), align=1)

    def store_uncached(self, start: Vector | int, values: Vector) -> None:
        """Store 64 bytes at an address that is a multiple of 64, without first reading what was there."""
        values = values.view(self._bits)
        stored = self._builder.store(values.value, self._pointer(start, values.lanes), align=64)
        stored.set_metadata("nontemporal", self._builder.module.add_metadata([ir.IntType(32)(1)]))

    def copy_from(self, start: Vector | int, source: "Memory", source_start: Vector | int, count: Vector) -> None:
        pointers = self._address(start, count), source._address(source_start, count)
        cgutils.raw_memcpy(self._builder, *pointers, _number(count), self._bits // 8)

    def _pointer(self, start: Vector | int, count: int) -> ir.Value:
        return self._builder.bitcast(self._address(start, count), _type(count, self._bits).as_pointer())

    def _address(self, start: Vector | int, count: Vector | int) -> ir.Value:
        builder, first = self._builder, _number(start)
        if self._context.enable_boundscheck:
            limit = builder.add(self._array.nitems, _number(1))
            for index in first, _number(count), builder.add(first, _number(count)):
                cgutils.do_boundscheck(self._context, builder, index, limit)
        return builder.gep(self._array.data, [first])


def traced(function: Callable[..., Vector | None]) -> Any:
    """Make `function` callable from compiled code.

    It gets a `Memory` for each array and a `Vector` for each integer. If it is annotated as returning a `Vector`, which
    must be of 64 bits, the caller gets a uint64.
    """
    result = types.uint64 if function.__annotations__["return"] is Vector else types.none

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
        values = cgutils.unpack_tuple(builder, packed[0])
        returned = function(*(_argument(context, builder, *each) for each in zip(signature.args[0], values)))
        return context.get_dummy_value() if returned is None else builder.bitcast(returned.value, ir.IntType(64))

    @intrinsic
    def call(context: Any, *arguments: Any) -> Any:
        return result(types.StarArgTuple(arguments)), generate

    return call


def _argument(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Memory | Vector:
    if isinstance(kind, types.Array):
        return Memory(context, builder, kind, value)
    return Vector(builder, builder.bitcast(value, _type(1, kind.bitwidth))).cast(64, signed=kind.signed)


def zip_order(lanes: int, bits: int) -> list[int]:
    """x86 zips the low halves of both parts of a register in one instruction, and their high halves in another."""
    return np.arange(lanes).reshape(-1, 2, 2, 64 // bits).swapaxes(1, 2).ravel().tolist()


def _number(number: Vector | int) -> ir.Value:
    kind = ir.IntType(64)
    return number.builder.bitcast(number.cast(64).value, kind) if isinstance(number, Vector) else kind(number)


def _type(lanes: int, bits: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), lanes)


@traced
def load_word(data: Memory, start: Vector) -> Vector:
    """Eight bytes as a little-endian number."""
    return data.load(start, 8)


@traced
def store_word(data: Memory, start: Vector, word: Vector) -> None:
    data.store(start, word)


@traced
def copy(source: Memory, source_start: Vector, target: Memory, start: Vector, count: Vector) -> None:
    """Copy a range that does not overlap its target. Numba's slice assignment is slower, and slow to compile."""
    target.copy_from(start, source, source_start, count)


@intrinsic
def leading_zeros(context: Any, word: Any) -> Any:
    """How many of a uint64's highest bits are 0."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctlz(values[0], ir.IntType(1)(0))


@intrinsic
def trailing_zeros(context: Any, word: Any) -> Any:
    """How many of a uint64's lowest bits are 0."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def reversed_bytes(context: Any, word: Any) -> Any:
    """A uint64 with its bytes in the opposite order."""
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.bswap(values[0])
