"""Raw memory access and shuffles for vectors of float64.

Addresses are plain integers, so one compiled kernel serves every element type and stride.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from betahat.numerics.kernels.vectors import (
    FLOAT64,
    INT32,
    LANES,
    Vector,
    call_llvm,
    intrinsic,
    repeated,
)

ELEMENT_TYPES = tuple(
    map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"))
)

_WIDE, _FOUR = Vector(LANES), Vector(4)
# Of two vectors of four, interleaved. Such shuffles, within each half of a register, are cheapest.
_EVENS, _ODDS = (0, 4, 2, 6), (1, 5, 3, 7)


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    mask = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(mask)), mask))


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _loader(vector: Vector) -> Any:
    @intrinsic
    def load(_: Any, address: Any) -> Any:
        kind = ir.VectorType(FLOAT64, vector.lanes)
        return vector(types.intp), lambda _, builder, __, args: _read(builder, args[0], kind)

    return load


def _splatter(vector: Vector) -> Any:
    @intrinsic
    def splat(_: Any, value: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return repeated(builder, args[0], vector.lanes)

        return vector(types.float64), emit

    return splat


load, load_four = _loader(_WIDE), _loader(_FOUR)
splat, splat_four = _splatter(_WIDE), _splatter(_FOUR)


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    """Write a vector or a float64."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.none(types.intp, value), emit


@intrinsic
def peek(_: Any, address: Any) -> Any:
    """Read a float64."""
    return types.float64(types.intp), lambda _, builder, __, args: _read(builder, args[0], FLOAT64)


@intrinsic
def peek_code(_: Any, address: Any) -> Any:
    """Read an int32."""
    return types.int32(types.intp), lambda _, builder, __, args: _read(builder, args[0], INT32)


def _read_widened(builder: Any, addresses: list[Any], element: Any, lanes: int) -> list[Any]:
    """At each address, `lanes` adjacent numbers of the type ELEMENT_TYPES[element], as float64."""
    doubles = ir.VectorType(FLOAT64, lanes)
    if element is None:
        return [_read(builder, address, doubles) for address in addresses]
    results = [cgutils.alloca_once(builder, doubles) for _ in addresses]
    done = builder.append_basic_block()
    switch = builder.switch(element, done)
    for code, dtype in enumerate(ELEMENT_TYPES):
        case = builder.append_basic_block()
        switch.add_case(element.type(code), case)
        builder.position_at_end(case)
        floats = {8: FLOAT64, 4: ir.FloatType()}
        kind = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
        widen = {"f": builder.fpext, "i": builder.sitofp}.get(dtype.kind, builder.uitofp)
        for address, result in zip(addresses, results, strict=True):
            values = _read(builder, address, ir.VectorType(kind, lanes))
            if dtype.kind == "b":  # any byte but 0 is true
                values = builder.icmp_unsigned("!=", values, values.type(None))
            builder.store(widen(values, doubles), result)
        builder.branch(done)
    builder.position_at_end(done)
    switch.set_weights([1, 1000, *[1] * (len(ELEMENT_TYPES) - 1)])  # float64 takes no jump table
    return [builder.load(result) for result in results]


@intrinsic
def read(_: Any, address: Any, element: Any) -> Any:
    """Read a number whose type is ELEMENT_TYPES[element], as a float64."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.extract_element(_read_widened(builder, [args[0]], args[1], 1)[0], INT32(0))

    return types.float64(types.intp, types.intp), emit


@intrinsic
def read_vectors(_: Any, address: Any, size: Any, element: Any) -> Any:
    """`read` for two vectors of adjacent numbers, each of `size` bytes."""
    pair = types.UniTuple(_WIDE, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        second = builder.add(args[0], builder.mul(args[1], args[1].type(LANES)))
        vectors = _read_widened(builder, [args[0], second], args[2], LANES)
        return context.make_tuple(builder, pair, vectors)

    return pair(types.intp, types.intp, types.intp), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading a cache line into the second-level cache. Any address is safe."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, *map(INT32, (0, 2, 1)))

    return types.none(types.intp), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding, for vectors or float64."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        name = f"fma.v{a.lanes}f64" if isinstance(a, Vector) else "fma.f64"
        return call_llvm(builder, name, args[0].type, *args)

    return a(a, a, a), emit


def _add_neighbours(builder: Any, first: Any, second: Any) -> Any:
    lanes = 2 * first.type.count
    even, odd = (_pick(builder, first, second, range(start, lanes, 2)) for start in (0, 1))
    return builder.fadd(even, odd)


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sums of four vectors' lanes, as one vector of four."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        def added(first: Any, second: Any, *picks: Any) -> Any:
            return builder.fadd(*(_pick(builder, first, second, lanes) for lanes in picks))

        if LANES == 8:
            args = [added(each, each, range(4), range(4, 8)) for each in args]
        pairs = (added(*args[at : at + 2], _EVENS, _ODDS) for at in (0, 2))
        return added(*pairs, (0, 1, 6, 7), (2, 3, 4, 5))

    return _FOUR(_WIDE, _WIDE, _WIDE, _WIDE), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        sums = args[0]
        for _step in range(LANES.bit_length() - 1):
            sums = _add_neighbours(builder, sums, sums)
        return builder.extract_element(sums, INT32(0))

    return types.float64(_WIDE), emit


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """The columns of four rows of four."""
    a, b, c, d = rows
    return [
        _pick(builder, _pick(builder, a, c, half), _pick(builder, b, d, half), lanes)
        for half in ((0, 1, 4, 5), (2, 3, 6, 7))
        for lanes in (_EVENS, _ODDS)
    ]


def _transposer(vector: Vector) -> Any:
    lanes = vector.lanes

    @intrinsic
    def load_transposed(_: Any, address: Any, stride: Any, positions: Any, element: Any) -> Any:
        """Four adjacent columns of `lanes` rows that lie `stride` bytes apart.

        `positions` is None for consecutive rows, or else the address of their numbers.
        `element` is as in `read`, or None for float64.
        """
        four_columns = types.UniTuple(vector, 4)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            index = args[1].type
            which = [index(i) for i in range(lanes)]
            if positions != types.none:
                which = [
                    _read(builder, builder.add(args[2], index(8 * i)), index) for i in range(lanes)
                ]
            at = [builder.add(args[0], builder.mul(args[1], i)) for i in which]
            rows = _read_widened(builder, at, None if element == types.none else args[3], 4)
            columns = _transposed(builder, rows[:4])
            if lanes == 8:
                halves = zip(columns, _transposed(builder, rows[4:]), strict=True)
                columns = [_pick(builder, first, later, range(8)) for first, later in halves]
            return context.make_tuple(builder, four_columns, columns)

        return four_columns(types.intp, types.intp, positions, element), emit

    return load_transposed


load_transposed, load_four_transposed = _transposer(_WIDE), _transposer(_FOUR)
