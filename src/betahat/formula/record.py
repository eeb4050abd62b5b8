"""A design's columns on one record, in scalars: arrays of one row cost several times as much."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.formula import precise
from betahat.formula.coding import Coding
from betahat.formula.design import FormulaDesign
from betahat.formula.evaluation import Evaluator
from betahat.formula.needs import NUMERIC, factor_operand
from betahat.formula.nodes import Node
from betahat.formula.precise import Number

_OF_NUMBERS = {"literal", "I", "offset", "negate", "arithmetic", "power", "function", "transform"}
_OF_NUMBERS |= {"comparison", "logic", "not"}


class Unusual(Exception):
    """The design or the record needs what only a batch offers, such as a missing value."""


class RecordDesign:
    """The regressors of a design whose variables are numbers, or columns of labels."""

    def __init__(self, design: FormulaDesign) -> None:
        parsed, coding = design.parsed, Coding(design.parsed, design.kinds)
        self._kinds, self._states = design.kinds, design.states
        self._offsets = [parsed.variables[text] for text in parsed.offsets]
        self._products = [
            [(parsed.variables[text], index) for text, index in product]
            for product in coding.products[: coding.predicting_numerics - 1]
        ]
        factors = [factor_operand(node) for node in coding.factors[: coding.predicting_factors]]
        variables = [node for product in self._products for node, _ in product] + self._offsets
        nodes = [inner for node in variables for inner in node.walk()]
        self._columns = {node.value for node in nodes if node.operation == "column"}
        if not (
            all(node.operation == "column" for node in factors)
            and all(node.operation in _OF_NUMBERS or node.operation == "column" for node in nodes)
            and all(design.kinds[name] in NUMERIC for name in self._columns)
        ):
            raise Unusual
        self.factor_columns = [node.value for node in factors]

    @np.errstate(all="ignore")
    def numbers(self, record: Mapping[str, Any]) -> tuple[list[Number], list[Number]]:
        """The numeric columns after the constant, and the offsets."""
        values = {name: _number(record.get(name)) for name in self._columns}
        evaluator = _ScalarEvaluator(Batch(1, values, {}, str), self._kinds, self._states)
        columns = [
            reduce(precise.multiply, [evaluator.basis(node)[index] for node, index in product])
            for product in self._products
        ]
        return columns, [evaluator.number(node) for node in self._offsets]


def _number(value: Any) -> Any:
    if not (isinstance(value, (float, int, np.floating, np.integer)) and -(2**53) < value < 2**53):
        raise Unusual
    return value if isinstance(value, np.generic) else np.float64(value)


class _ScalarEvaluator(Evaluator):
    """Its batch holds a NumPy scalar for each column."""

    def number(self, node: Node, exact: bool = True) -> Number:
        if node.operation == "column":
            return Number(np.float64(self._batch.values[node.value]))  # type: ignore[arg-type]
        return super().number(node, exact)

    def basis(self, node: Node) -> list[Number]:
        if node.operation != "transform":
            return [self.number(node)]
        if node.text not in self._bases:
            x, state = self.number(node.operands[0]), self._states[node.text]
            bounded = node.value.extrapolation != "extend"
            if not (state[0] <= x.high <= state[1] if bounded else math.isfinite(x.high)):
                raise Unusual
            self._bases[node.text] = node.value.at(x, state)
        return self._bases[node.text]
