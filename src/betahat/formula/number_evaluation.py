"""The values of numeric expressions on a batch, a cache-sized piece at a time.

Arithmetic is double-double. The arguments of functions and comparisons are plain float64, so that
floor(10 * x) is what NumPy gives. An operand that is not finite makes the result not finite, and
`finish` then writes NaN where an input was missing and infinity where the result is undefined.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind
from betahat.data.rows import BEYOND_BOUNDS
from betahat.errors import BetahatError
from betahat.formula import precise
from betahat.formula.calls import FUNCTIONS
from betahat.formula.dates import as_dates
from betahat.formula.nodes import Node
from betahat.formula.precise import Number
from betahat.formula.tokens import EDITION
from betahat.formula.totals import PIECE
from betahat.formula.transform import State
from betahat.numerics.strip import Strip

_MAX_EXACT_POWER = 1_024
_REMEMBERED = 64  # results kept for reuse, so that a long expression needs no more memory
_PRECISE = {"+": precise.add, "-": precise.subtract, "*": precise.multiply, "/": precise.divide}
_PLAIN: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    **dict.fromkeys(("&", "and"), np.logical_and),
    **dict.fromkeys(("|", "or"), np.logical_or),
}


class NumberEvaluator:
    """Evaluates expressions that `Needs` has accepted, but for those that `Evaluator` adds.

    In `predicting`, values beyond a spline's bounds are not refused, but marked in `beyond`.
    Nothing is refused in the rows that are `outside` a subset.
    """

    def __init__(
        self,
        batch: Batch,
        kinds: Mapping[str, Kind],
        states: Mapping[str, State],
        predicting: bool = False,
        outside: np.ndarray | None = None,
        edition: int = EDITION,
    ) -> None:
        self._batch, self._kinds, self._states = batch, kinds, states
        self._predicting, self._outside, self._edition = predicting, outside, edition
        self.beyond: dict[str, np.ndarray] = {}  # reason: rows of the batch
        self._whole: dict[object, np.ndarray] = {}  # dates and label matches, for the whole batch
        self._start(0)

    def _start(self, first: int) -> None:
        self._rows = slice(first, first + PIECE)
        self._size = min(PIECE, self._batch.size - first)
        self._known: dict[tuple[str, bool], Number] = {}
        self._bases: dict[str, list[Number]] = {}
        self._powers: dict[tuple[str, bool], dict[int, Number]] = {}
        self._excluded: dict[str, np.ndarray] = {}

    def gather(self, columns: Callable[[], Iterator[Number]]) -> list[Number]:
        """Call `columns` on each piece, and join the pieces of each column that it yields."""
        size = self._batch.size
        highs: list[np.ndarray] = []
        lows: dict[int, np.ndarray] = {}
        with np.errstate(all="ignore"):
            if size <= PIECE:
                return list(columns())
            for first in range(0, size, PIECE):
                self._start(first)
                for index, (high, low) in enumerate(columns()):
                    if not first:
                        highs.append(np.empty(size))
                    highs[index][self._rows] = high
                    if low is not None:
                        if index not in lows:
                            lows[index] = np.zeros(size)
                        lows[index][self._rows] = low
        return [Number(high, lows.get(index)) for index, high in enumerate(highs)]

    def column(self, node: Node, exact: bool = True) -> Number:
        """One expression on the whole batch."""
        return self.gather(lambda: iter([self.finish(self.number(node, exact), [node])]))[0]

    def finish(self, number: Number, nodes: Sequence[Node]) -> Number:
        """A result from `nodes` with NaN where an input is missing, and infinity if undefined."""
        number = self._filled(number)
        finite = np.isfinite(number.high)
        if finite.all():
            return number
        missing = reduce(np.logical_or, map(self._missing, nodes))
        undefined = np.where(np.isnan(number.high), np.inf, number.high)
        high = np.where(finite, number.high, np.where(missing, np.nan, undefined))
        return Number(high, None if number.low is None else np.where(finite, number.low, 0.0))

    def basis(self, node: Node) -> list[Number]:
        """The columns of a numeric variable."""
        if node.operation != "transform":
            return [self.number(node)]
        if node.text not in self._bases:
            x, state = self._filled(self.number(node.operands[0])), self._states[node.text]
            if node.value.extrapolation in ("raise", "na"):
                self._check_bounds(node, x.high, *state[:2])
            self._bases[node.text] = node.value.apply(x, state)
        return self._bases[node.text]

    def number(self, node: Node, exact: bool = True) -> Number:
        key = node.text, exact
        if key not in self._known:
            number = self._compute(node, exact)
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
                self._powers.clear()
            self._known[key] = number if exact else Number(number.high)
        return self._known[key]

    def _compute(self, node: Node, exact: bool) -> Number:
        match node.operation:
            case "column":
                high, low = Strip.of(self._values(node.value)[self._rows])
                return Number(np.asarray(high, np.float64), low)
            case "literal":
                return precise.constant(node.value)
            case "I" | "offset":
                return self.number(node.operands[0], exact)
            case "negate":
                return -self.number(node.operands[0], exact)
            case "arithmetic":
                return self._arithmetic(node, exact)
            case "power":
                return self._power(node.operands[0], node.operands[1], exact)
            case "transform":
                return self.basis(node)[0]
            case "isna":
                return Number(np.asarray(self._missing(node.operands[0]), np.float64))
            case "fillna":
                x, value = (self.number(operand, exact) for operand in node.operands)
                return precise.where(self._missing(node.operands[0]), value, x)
        operands = [self.number(operand, False).high for operand in node.operands]
        if node.operation == "not":
            return spoiled(operands[0] == 0, operands)
        if node.operation == "logic":
            return spoiled(reduce(_PLAIN[node.value[0]], operands), operands)
        result = FUNCTIONS[node.value][0](*operands, **node.options)
        # where() guards the branch that it does not take, as in where(x > 0, log(x), 0).
        return spoiled(result, operands[:1] if node.value == "where" else operands)

    def _arithmetic(self, node: Node, exact: bool) -> Number:
        exact = exact and "//" not in node.value and "%" not in node.value
        result = self.number(node.operands[0], exact)
        for symbol, operand in zip(node.value, node.operands[1:], strict=True):
            other = self.number(operand, exact)
            if symbol in ("/", "//", "%"):
                other = _divisor(other)
            if exact:
                result = _PRECISE[symbol](result, other)
            else:
                result = Number(_PLAIN[symbol](result.high, other.high))
        return result

    def _power(self, base: Node, exponent: Node, exact: bool) -> Number:
        order = exponent.value if exponent.operation == "literal" else 0
        if not (exact and order % 1 == 0 and 0 < abs(order) <= _MAX_EXACT_POWER):
            operands = [self.number(base, False).high, self.number(exponent, False).high]
            return spoiled(np.power(*operands), operands)
        key = base.text, order < 0
        if key not in self._powers:
            first = self.number(base)
            if order < 0:
                first = precise.divide(precise.constant(1), _divisor(first))
            self._powers[key] = {1: first}
        return precise.power(self._powers[key], int(abs(order)))

    def _values(self, name: str) -> np.ndarray:
        """A column of numbers or dates. Only dates are ever read from text."""
        if name not in self._whole:
            self._whole[name] = as_dates(name, self._batch.values[name], self._batch)
        return self._whole[name]

    def _missing(self, node: Node) -> Any:
        """The rows of the current piece where an expression is missing, and not undefined."""
        if node.operation == "isna":
            return False
        if node.operation == "fillna":
            return np.logical_and(*map(self._missing, node.operands))
        if node.operation == "transform" and node.value.extrapolation == "na":
            self.basis(node)  # which marks the rows beyond its bounds
        if node.operation != "column":
            excluded = self._excluded.get(node.text, False)
            return reduce(np.logical_or, map(self._missing, node.operands), excluded)
        if node.value in self._batch.labels:
            return self._batch.labels[node.value].codes[self._rows] < 0
        return np.isnan(self._values(node.value)[self._rows])

    def _filled(self, number: Number) -> Number:
        """The number with one entry for each row, even if it is a constant."""
        if np.ndim(number.high) and (number.low is None or np.ndim(number.low)):
            return number
        return Number(*(None if part is None else np.full(self._size, part) for part in number))

    def _check_bounds(self, node: Node, x: np.ndarray, lower: float, upper: float) -> None:
        outside = ((x < lower) | (x > upper)) & np.isfinite(x)
        if self._outside is not None:
            outside &= ~self._outside[self._rows]
        if node.value.extrapolation == "na":
            self._excluded[node.text] = outside
        elif self._predicting and outside.any():
            reason = f"{BEYOND_BOUNDS} {node.text}, {lower:g} to {upper:g}"
            self.beyond.setdefault(reason, np.zeros(self._batch.size, bool))[self._rows] = outside
        elif outside.any():
            row = int(outside.argmax())
            raise BetahatError(
                f"{node.text} covers {lower!r} to {upper!r}, but {node.operands[0].name} is "
                f"{float(x[row])!r} in {self._batch.where(self._rows.start + row)}. Widen "
                "lower_bound= and upper_bound=, or add extrapolation='extend' or 'clip'."
            )


def spoiled(result: Any, operands: Sequence[Any]) -> Number:
    """The result as float64, with NaN wherever an operand is not finite."""
    sound = reduce(np.logical_and, map(np.isfinite, operands))
    if sound.all():
        return Number(np.asarray(result, np.float64))
    return Number(np.where(sound, result, np.nan))


def _divisor(number: Number) -> Number:
    """The number with NaN in place of infinity, so that x / undefined is not 0."""
    return Number(spoiled(number.high, [number.high]).high, number.low)
