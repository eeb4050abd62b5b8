"""Reading many bytes of an array at once, in compiled code. The caller keeps within the array."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from betahat.numerics.kernels.vectors import INT64, intrinsic, repeated


def _loaded(context: Any, builder: Any, call: Any, args: Any, kind: ir.Type) -> Any:
    start = context.make_array(call.args[0])(context, builder, args[0]).data
    return builder.load(builder.bitcast(builder.gep(start, [args[1]]), kind.as_pointer()), align=1)


@intrinsic
def eight_bytes(_context: Any, data: Any, at: Any) -> Any:
    """As one number, of which the first is the lowest byte."""
    return types.uint64(data, at), partial(_loaded, kind=INT64)


@intrinsic
def equal_bytes(_context: Any, data: Any, at: Any, byte: Any, ignored: Any) -> Any:
    """A bit for each of 64 bytes, set where it is `byte` once the `ignored` bits are set in it."""

    def emit(context: Any, builder: Any, call: Any, args: Any) -> Any:
        block = _loaded(context, builder, call, args, ir.VectorType(ir.IntType(8), 64))
        wanted, bits = (repeated(builder, builder.trunc(a, ir.IntType(8)), 64) for a in args[2:])
        return builder.bitcast(builder.icmp_unsigned("==", builder.or_(block, bits), wanted), INT64)

    return types.uint64(data, at, types.int64, types.int64), emit


@intrinsic
def count_bits(_context: Any, bits: Any) -> Any:
    return types.int64(bits), lambda _, builder, _call, args: builder.ctpop(args[0])


@intrinsic
def first_bit(_context: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    no = ir.IntType(1)(0)
    return types.uint64(bits), lambda _, builder, _call, args: builder.cttz(args[0], no)
