"""The one vector type of compiled code, and its arithmetic.

LLVM will not vectorise a register tile or a compensated sum by itself. A `Vector` has a number in
each lane, and each number has one word (a float64), two (a double-double, as in `Double`) or three
(a long sum, whose third word collects the rounding of the second).

The arithmetic is that of `numerics.arithmetic`, run on `Word`s, which emit an instruction for each
operation. That compiles in a fraction of the time that numba would spend on the same functions.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils, codegen
from numba.core.typing import templates

from betahat.numerics import arithmetic
from betahat.numerics.double import Double
from betahat.numerics.steps import declare

# numba's own annotation counts the typing context among the arguments of a call.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_CHOSEN = vars(config)["CPU_FEATURES"]
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
LANES = 8 if "+avx512f" in _FEATURES else 4

FLOAT64, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, lanes: int = LANES, words: int = 1) -> None:
        self.lanes, self.words = lanes, words
        super().__init__(f"Vector({lanes}, {words})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        word = ir.VectorType(FLOAT64, vector.lanes)
        stored = word if vector.words == 1 else ir.ArrayType(word, vector.words)
        super().__init__(manager, vector, stored)


def packed(builder: Any, words: Sequence[Any]) -> Any:
    """The LLVM value of a Vector, from those of its words."""
    return words[0] if len(words) == 1 else cgutils.pack_array(builder, words)


def unpacked(builder: Any, value: Any) -> list[Any]:
    """The LLVM values of a Vector's words."""
    several = isinstance(value.type, ir.ArrayType)
    return cgutils.unpack_tuple(builder, value) if several else [value]


def repeated(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """An LLVM vector with this value in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, lanes), None))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """The result of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values)


class Word:
    """One register. Each operation on it emits an instruction."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def constant(self, number: float) -> "Word":
        kind = self.value.type
        return Word(self.builder, ir.Constant(kind, [number] * kind.count))

    def _apply(self, instruction: str, other: Any) -> "Word":
        other = other if isinstance(other, Word) else self.constant(other)
        return Word(self.builder, getattr(self.builder, instruction)(self.value, other.value))

    __add__, __sub__ = partialmethod(_apply, "fadd"), partialmethod(_apply, "fsub")
    __mul__ = __rmul__ = partialmethod(_apply, "fmul")
    __truediv__ = partialmethod(_apply, "fdiv")

    def __neg__(self) -> "Word":
        return Word(self.builder, self.builder.fneg(self.value))

    def call(self, name: str, *others: "Word") -> "Word":
        kind, values = self.value.type, [word.value for word in (self, *others)]
        return Word(
            self.builder, call_llvm(self.builder, f"{name}.v{kind.count}f64", kind, *values)
        )


def define(function: Any, emit: Callable[..., Any], operands: int, words: int = 0) -> None:
    """Give a function its meaning for Vectors. A plain number among them goes in every lane.

    `emit` takes each operand as a list of Words. It returns `words` of them, or by default as many
    as the longest operand has.
    """

    def result(*args: Any) -> Vector | None:
        vectors = [kind for kind in args if isinstance(kind, Vector)]
        if len({vector.lanes for vector in vectors}) != 1:
            return None
        return Vector(vectors[0].lanes, words or max(vector.words for vector in vectors))

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        def as_words(value: Any, kind: Any) -> list[Word]:
            if not isinstance(kind, Vector):
                number = context.cast(builder, value, kind, types.float64)
                value = repeated(builder, number, call.return_type.lanes)
            return [Word(builder, word) for word in unpacked(builder, value)]

        return packed(builder, [word.value for word in emit(*map(as_words, args, call.args))])

    declare(function, result)
    extending.lower_builtin(function, Vector, *[types.Any] * (operands - 1))(lower)
    if operands == 2:
        extending.lower_builtin(function, types.Number, Vector)(lower)


def _add(a: Any, b: Any) -> Any:
    if len(a) == 3:
        return arithmetic.accumulate(*a, *b)
    if len(a) == len(b) == 1:
        return (a[0] + b[0],)
    return arithmetic.add(*(*a, -0.0)[:2], *(*b, -0.0)[:2])  # LLVM drops an addition of -0.0


def _negate(a: Any) -> Any:
    return [-word for word in a]


def _multiply(a: Any, b: Any) -> Any:
    product = a[0] * b[0]
    if len(a) == len(b) == 1:
        return (product,)
    error = a[0].call("fma", b[0], -product)
    for first, second in ((a, b), (b, a)):
        if len(first) == 2:
            error = first[1].call("fma", second[0], error)
    return product, error


def _divide(a: Any, b: Any) -> Any:
    return arithmetic.divide(*a, *b) if len(a) == 2 else (a[0] / b[0],)


def _if_above(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    builder = value[0].builder
    above = builder.fcmp_ordered(">", value[0].value, limit[0].value)
    return (Word(builder, builder.select(above, then[0].value, otherwise[0].value)),)


define(operator.add, _add, 2)
define(operator.neg, _negate, 1)
define(operator.sub, lambda a, b: _add(a, _negate(b)), 2)
define(operator.mul, _multiply, 2)
define(operator.truediv, _divide, 2)
define(operator.pow, lambda a, _half: [a[0].call("sqrt")], 2)  # no other power is used
define(abs, lambda a: [a[0].call("fabs")], 1)
define(arithmetic.if_above, _if_above, 4)
define(Double, lambda high, low: [*high, *low], 2, words=2)


@templates.infer_getattr
class _VectorAttributes(templates.AttributeTemplate):
    key = Vector

    def resolve_high(self, vector: Vector) -> Vector:
        return Vector(vector.lanes)

    resolve_low = resolve_high


@extending.lower_getattr(Vector, "high")
def _high(_: Any, builder: Any, __: Any, value: Any) -> Any:
    return unpacked(builder, value)[0]


@extending.lower_getattr(Vector, "low")
def _low(_: Any, builder: Any, __: Any, value: Any) -> Any:
    return unpacked(builder, value)[1]
