"""What lanes are in compiled code: a vector register for each word of a number.

The arithmetic is that of `numerics.arithmetic`, run on values that emit an instruction for each
operation. That compiles in a fraction of the time that numba would spend on the same functions.
"""

import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
    signature,
)
from numba.extending import lower_builtin, lower_getattr, models, register_model

from betahat.numerics import arithmetic
from betahat.numerics.arithmetic import two_sum
from betahat.numerics.batched import lanes
from betahat.numerics.kernels.simd import LANES

intrinsic: Any = extending.intrinsic  # its callers do not pass the first parameter

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _COUNTS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(_INT64, LANES)


class Lanes(types.Type):
    """One word is a float64, two a double-double, and three a sum that many terms cannot wear."""

    def __init__(self, words: int) -> None:
        self.words = words
        super().__init__(f"Lanes({words})")


class Grid(types.Type):
    """An array for each word. grid[i, j] is the LANES numbers that start at array[i, j]."""

    def __init__(self, words: int) -> None:
        self.words = words
        super().__init__(f"Grid({words})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, kind.words))


@register_model(Grid)
class _GridModel(models.PrimitiveModel):
    """Two strides, then an address for each word."""

    def __init__(self, manager: Any, kind: Grid) -> None:
        super().__init__(manager, kind, ir.ArrayType(_INT64, 2 + kind.words))


class _Word:
    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _apply(self, instruction: str, other: Any) -> "_Word":
        value = other.value if isinstance(other, _Word) else ir.Constant(_VECTOR, [other] * LANES)
        return _Word(self.builder, getattr(self.builder, instruction)(self.value, value))

    __add__, __sub__ = partialmethod(_apply, "fadd"), partialmethod(_apply, "fsub")
    __mul__ = __rmul__ = partialmethod(_apply, "fmul")
    __truediv__ = partialmethod(_apply, "fdiv")

    def __neg__(self) -> "_Word":
        return _Word(self.builder, self.builder.fneg(self.value))

    def call(self, name: str, *others: "_Word") -> "_Word":
        values = [word.value for word in (self, *others)]
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
        module = self.builder.module
        function = cgutils.get_or_insert_function(module, kind, f"llvm.{name}.v{LANES}f64")
        return _Word(self.builder, self.builder.call(function, values))


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, LANES), None))


def _pack(builder: Any, words: Any) -> Any:
    return cgutils.pack_array(builder, [word.value for word in words])


def _declare(function: Any, result: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            kind = result(*args)
            return None if kind is None else signature(kind, *args)

    infer_global(function)(Template)


def _define(function: Any, emit: Callable[..., Any], operands: int, words: int = 0) -> None:
    """`emit` takes and gives tuples of words: `words` of them, or as many as an operand has."""

    def result(*args: Any) -> Lanes | None:
        sizes = [kind.words for kind in args if isinstance(kind, Lanes)]
        return Lanes(words or max(sizes)) if sizes else None

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        def unpack(value: Any, kind: Any) -> list[_Word]:
            if isinstance(kind, Lanes):
                return [_Word(builder, word) for word in cgutils.unpack_tuple(builder, value)]
            number = context.cast(builder, value, kind, types.float64)
            return [_Word(builder, _splat(builder, number))]

        return _pack(builder, emit(*map(unpack, args, call.args)))

    _declare(function, result)
    lower_builtin(function, Lanes, *[types.Any] * (operands - 1))(lower)
    if operands == 2:
        lower_builtin(function, types.Number, Lanes)(lower)


def _add(a: Any, b: Any) -> Any:
    if len(a) == 3:
        high, carry = two_sum(a[0], b[0])
        middle, carry = two_sum(a[1], carry)
        middle, error = two_sum(middle, b[1])
        return high, middle, a[2] + (carry + error)
    if len(a) == len(b) == 1:
        return (a[0] + b[0],)
    return arithmetic.add(*(*a, -0.0)[:2], *(*b, -0.0)[:2])


def _multiply(a: Any, b: Any) -> Any:
    product = a[0] * b[0]
    if len(a) == len(b) == 1:
        return (product,)
    error = a[0].call("fma", b[0], -product)
    for first, second in ((a, b), (b, a)):
        if len(first) == 2:
            error = first[1].call("fma", second[0], error)
    return product, error


def _if_above(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    builder = value[0].builder
    above = builder.fcmp_ordered(">", value[0].value, limit[0].value)
    return (_Word(builder, builder.select(above, then[0].value, otherwise[0].value)),)


def _gather(a: Any, b: Any) -> Any:
    high, carry = two_sum(a[0], b[0])
    return high, a[1] + (carry + b[1])


def gather(total: Any, term: Any) -> Any:
    """A cheaper sum of double-doubles, whose low word stays good for a few dozen terms."""


def difference(a: Any, b: Any) -> Any:
    """a - b exactly, in two words."""


def nothing(like: Any) -> Any:
    """Zero, in as many words."""


def rounded(value: Any) -> Any:
    """Three words as two."""


_define(operator.add, _add, 2)
_define(operator.sub, lambda a, b: _add(a, [-part for part in b]), 2)
_define(operator.mul, _multiply, 2)
_define(operator.truediv, lambda a, b: arithmetic.divide(*a, *b) if a[1:] else [a[0] / b[0]], 2)
_define(operator.pow, lambda a, _half: [a[0].call("sqrt")], 2)  # no other power is used
_define(abs, lambda a: [a[0].call("fabs")], 1)
_define(lanes.if_above, _if_above, 4)
_define(lanes.double, lambda high, low: high + low, 2, words=2)
_define(gather, _gather, 2)
_define(difference, lambda a, b: two_sum(a[0], -b[0]), 2, words=2)
_define(nothing, lambda a: [_Word(a[0].builder, ir.Constant(_VECTOR, None))] * len(a), 1)
_define(rounded, lambda a: arithmetic.add(*two_sum(a[0], a[1]), a[2], -0.0), 1, words=2)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Lanes

    def resolve_high(self, _: Any) -> Lanes:
        return Lanes(1)


@lower_getattr(Lanes, "high")
def _high(_: Any, builder: Any, __: Any, value: Any) -> Any:
    return cgutils.pack_array(builder, [builder.extract_value(value, 0)])


@intrinsic
def grid(_: Any, arrays: Any) -> Any:
    """From C-ordered arrays of one shape, which must outlive it. Any third axis is the lanes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[0])
        parts = [context.make_array(arrays[0])(context, builder, value) for value in values]
        across = _INT64(8 * LANES if arrays[0].ndim == 3 else 8)
        strides = [builder.extract_value(parts[0].strides, 0), across]
        addresses = [builder.ptrtoint(part.data, _INT64) for part in parts]
        return cgutils.pack_array(builder, strides + addresses)

    return Grid(len(arrays))(arrays), emit


def _pointers(builder: Any, cells: Any, index: Any, kind: Any = _VECTOR) -> list[Any]:
    # Loops over a grid run a few times each, and LLVM's unrolling would only slow them.
    builder.function.attributes.add("optsize")
    down, across, *addresses = cgutils.unpack_tuple(builder, cells)
    i, j = cgutils.unpack_tuple(builder, index)
    offset = builder.add(builder.mul(i, down), builder.mul(j, across))
    return [builder.inttoptr(builder.add(at, offset), kind.as_pointer()) for at in addresses]


_declare(operator.getitem, lambda a, _: Lanes(a.words) if isinstance(a, Grid) else None)
_declare(operator.setitem, lambda a, *_: types.none if isinstance(a, Grid) else None)


@lower_builtin(operator.getitem, Grid, types.BaseTuple)
def _load(_: Any, builder: Any, __: Any, args: Any) -> Any:
    words = [builder.load(pointer, align=8) for pointer in _pointers(builder, *args)]
    return cgutils.pack_array(builder, words)


@lower_builtin(operator.setitem, Grid, types.BaseTuple, Lanes)
def _store(_: Any, builder: Any, __: Any, args: Any) -> None:
    words = cgutils.unpack_tuple(builder, args[2])
    for value, pointer in zip(words, _pointers(builder, *args[:2]), strict=True):
        builder.store(value, pointer, align=8)


@intrinsic
def spread(_: Any, cells: Any, index: Any) -> Any:
    """The first number of cells[index], in every lane."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        pointers = _pointers(builder, args[0], args[1], _DOUBLE)
        return cgutils.pack_array(builder, [_splat(builder, builder.load(at)) for at in pointers])

    return Lanes(cells.words)(cells, index), emit


@intrinsic
def leading(_: Any, cells: Any, index: Any, count: Any) -> Any:
    """cells[index] with zero after `count` lanes, for which no memory is read."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        order = ir.Constant(_COUNTS, list(range(LANES)))
        mask = builder.icmp_signed("<", order, _splat(builder, args[2]))
        kind = ir.FunctionType(_VECTOR, [_VECTOR.as_pointer(), _INT32, mask.type, _VECTOR])
        name = f"llvm.masked.load.v{LANES}f64.p0"
        load = cgutils.get_or_insert_function(builder.module, kind, name)
        pointers, zero = _pointers(builder, *args[:2]), ir.Constant(_VECTOR, None)
        words = [builder.call(load, [at, _INT32(8), mask, zero]) for at in pointers]
        return cgutils.pack_array(builder, words)

    return Lanes(cells.words)(cells, index, types.intp), emit
