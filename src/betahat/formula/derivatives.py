"""Exact derivatives of expressions by one column, by the chain rule.

Arithmetic is double-double, as it is for the values. A step, such as floor(x) or x > 0, has slope
zero on either side. A kink, such as abs(x) at 0, has the mean of its two slopes. A column's lags
move with it, as they do when it changes in every row.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.lags import is_read_from
from betahat.formula import precise
from betahat.formula.evaluation import Evaluator
from betahat.formula.nodes import Node
from betahat.formula.precise import Number
from betahat.formula.transform import State

_ZERO, _ONE, _UNKNOWN = map(precise.constant, (0, 1, math.nan))
_LN2, _LN10 = math.log(2), math.log(10)

_SLOPES: dict[str, Callable[[Any], Any]] = {
    "abs": np.sign,
    "arccos": lambda x: -1 / np.sqrt((1 - x) * (1 + x)),
    "arccosh": lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1),
    "arcsin": lambda x: 1 / np.sqrt((1 - x) * (1 + x)),
    "arcsinh": lambda x: 1 / np.hypot(1, x),
    "arctan": lambda x: 1 / (1 + x * x),
    "arctanh": lambda x: 1 / ((1 - x) * (1 + x)),
    "cbrt": lambda x: 1 / (3 * np.cbrt(x) ** 2),
    "cos": lambda x: -np.sin(x),
    "cosh": np.sinh,
    "exp": np.exp,
    "exp10": lambda x: _LN10 * np.power(10.0, x),
    "exp2": lambda x: _LN2 * np.exp2(x),
    "expm1": np.exp,
    "log": lambda x: 1 / x,
    "log10": lambda x: 1 / (_LN10 * x),
    "log1p": lambda x: 1 / (1 + x),
    "log2": lambda x: 1 / (_LN2 * x),
    "sin": np.cos,
    "sinh": np.cosh,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "tan": lambda x: 1 / np.cos(x) ** 2,
    "tanh": lambda x: 1 / np.cosh(x) ** 2,
}
_STEP_FUNCTIONS = ("ceil", "floor", "round", "sign", "trunc")


def _above(a: Any, b: Any) -> Any:
    return np.heaviside(a - b, 0.5)


def _clip_slopes(x: Any, least: Any, most: Any) -> tuple[Any, ...]:
    below = _above(most, np.maximum(x, least))
    return below * _above(x, least), below * _above(least, x), 1 - below


# By each argument in turn.
_PARTIAL_SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "maximum": lambda a, b: (_above(a, b), _above(b, a)),
    "minimum": lambda a, b: (_above(b, a), _above(a, b)),
    "clip": _clip_slopes,
    "where": lambda condition, _, __: (0, condition != 0, condition == 0),
}


def is_step(node: Node) -> bool:
    """Whether the node's own operation is constant between jumps."""
    match node.operation:
        case "function":
            return node.value in _STEP_FUNCTIONS
        case "arithmetic":
            return bool(node.value[-1] == "//")
        case "transform":
            return bool(node.value.is_step)
    return node.operation in ("comparison", "logic", "not", "C", "i", "cut", "calendar", "isna")


def has_slope(node: Node, column: str) -> bool:
    """Whether the column reaches the node other than through a step."""
    if node.operation == "column":
        return is_read_from(node.value, column)
    return not is_step(node) and any(has_slope(operand, column) for operand in node.operands)


def has_jump(node: Node, column: str) -> bool:
    """Whether the node may jump as the column's value moves, which isna() of it does not."""
    steps = (inner for inner in node.walk() if inner.operation != "isna")
    return any(
        is_read_from(name, column) for step in filter(_jumps, steps) for name in step.columns()
    )


def _jumps(node: Node) -> bool:
    return is_step(node) or (node.operation == "arithmetic" and bool({"//", "%"} & {*node.value}))


def polynomial_degree(node: Node, columns: Collection[str]) -> float:
    """The total degree in some columns, or infinity if the node is no polynomial in them."""
    if node.operation == "column":
        return node.value in columns
    degrees = [polynomial_degree(operand, columns) for operand in node.operands]
    if not any(degrees):
        return 0
    match node.operation:
        case "I" | "offset" | "negate":
            return degrees[0]
        case "arithmetic" if {*node.value} <= {"+", "-"}:
            return max(degrees)
        case "arithmetic" if all(
            symbol == "*" or (symbol == "/" and not degree)
            for symbol, degree in zip(node.value, degrees[1:], strict=True)
        ):
            return sum(degrees)
        case "power" if node.operands[1].operation == "literal":
            order = node.operands[1].value
            return degrees[0] * order if order >= 1 and order % 1 == 0 else math.inf
        case "transform":
            return degrees[0] * node.value.polynomial_degree
    return math.inf


class Differentiator:
    """Derivatives on the evaluator's current piece. One that is not known is NaN."""

    def __init__(self, evaluator: Evaluator, states: Mapping[str, State], column: str) -> None:
        self._evaluator, self._states, self._column = evaluator, states, column
        self._bases: dict[str, list[Number]] = {}

    def product(self, variables: Sequence[tuple[Node, int]]) -> Number:
        """The derivative of a product that takes one column of each variable."""
        values = [self._evaluator.basis(node)[index] for node, index in variables]
        slope = _sum(
            reduce(_chain, values[:at] + values[at + 1 :], self._basis(*variable))
            for at, variable in enumerate(variables)
        )
        defined = reduce(np.logical_and, [np.isfinite(value.high) for value in values])
        return slope if defined.all() else precise.where(defined, slope, _UNKNOWN)

    def _basis(self, node: Node, index: int) -> Number:
        if node.operation != "transform" or not has_slope(node, self._column):
            return self.slope(node)
        inner = node.operands[0]
        if node.text not in self._bases:
            x = self._evaluator.finish(self._evaluator.number(inner), [inner])
            self._bases[node.text] = node.value.slopes(x, self._states[node.text])
        return _chain(self.slope(inner), self._bases[node.text][index])

    def slope(self, node: Node) -> Number:
        """The derivative of an expression that gives one column."""
        if not has_slope(node, self._column):
            return _ZERO
        match node.operation:
            case "column" | "days":
                return _ONE
            case "I" | "offset":
                return self.slope(node.operands[0])
            case "negate":
                return -self.slope(node.operands[0])
            case "arithmetic":
                return self._arithmetic(node)
            case "power":
                return self._power(node)
            case "transform":
                return self._basis(node, 0)
            case "function":
                return self._function(node)
            case "fillna":
                x, value = node.operands
                missing = np.isnan(self._evaluator.finish(self._evaluator.number(x), [x]).high)
                return precise.where(missing, self.slope(value), self.slope(x))
        return _UNKNOWN

    def _arithmetic(self, node: Node) -> Number:
        value, slope = self._evaluator.number(node.operands[0]), self.slope(node.operands[0])
        for symbol, operand in zip(node.value, node.operands[1:], strict=True):
            other, change = self._evaluator.number(operand), self.slope(operand)
            if symbol == "+":
                value, slope = precise.add(value, other), precise.add(slope, change)
            elif symbol == "-":
                value, slope = precise.subtract(value, other), precise.subtract(slope, change)
            elif symbol == "*":
                slope = _sum([_chain(slope, other), _chain(change, value)])
                value = precise.multiply(value, other)
            elif symbol == "/":
                value = precise.divide(value, other)
                slope = precise.divide(precise.subtract(slope, _chain(change, value)), other)
            else:
                whole, rest = map(Number, np.divmod(value.high, other.high))
                slope = _ZERO if symbol == "//" else precise.subtract(slope, _chain(change, whole))
                value = whole if symbol == "//" else rest
        return slope

    def _power(self, node: Node) -> Number:
        """(a^b)' = b a^(b - 1) a' + a^b log(a) b'."""
        (base, exponent), number = node.operands, self._evaluator.number
        if exponent.operation == "literal":
            less = Node("literal", repr(exponent.value - 1), exponent.value - 1)
        else:
            one = Node("literal", "1", 1)
            less = Node("arithmetic", f"({exponent.text}) - 1", ("-",), (exponent, one))
        lower = number(Node("power", f"({base.text}) ** ({less.text})", None, (base, less)))
        by_base = _chain(self.slope(base), _chain(number(exponent), lower))
        if not has_slope(exponent, self._column):
            return by_base
        by_exponent = _chain(number(node), Number(np.log(number(base).high)))
        return precise.add(by_base, _chain(self.slope(exponent), by_exponent))

    def _function(self, node: Node) -> Number:
        values = [self._evaluator.number(operand, False).high for operand in node.operands]
        if node.value in _SLOPES:
            return _chain(self.slope(node.operands[0]), Number(_SLOPES[node.value](*values)))
        if node.value not in _PARTIAL_SLOPES:
            return _UNKNOWN
        shares = zip(_PARTIAL_SLOPES[node.value](*values), node.operands, strict=True)
        return _sum(
            _chain(Number(np.asarray(share, np.float64)), self.slope(operand))
            for share, operand in shares
        )


def _chain(first: Number, second: Number) -> Number:
    """The product, which is zero wherever the first is, even if the second is undefined there."""
    if first is _ZERO or second is _ZERO:
        return _ZERO
    if first is _ONE or second is _ONE:
        return second if first is _ONE else first
    high, low = precise.multiply(first, second)
    return Number(high if np.isfinite(high).all() else np.where(first.high == 0, 0.0, high), low)


def _sum(numbers: Iterable[Number]) -> Number:
    return reduce(precise.add, [number for number in numbers if number is not _ZERO] or [_ZERO])
