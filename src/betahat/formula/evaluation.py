"""The values of any expression on a batch: labels, dates and comparisons, beside numbers."""

import operator
from collections.abc import Callable
from copy import copy
from functools import cached_property, reduce
from typing import Any

import numpy as np

from betahat.data.labels import Labels, factorize, locate
from betahat.data.rows import BEYOND_BOUNDS
from betahat.errors import BetahatError
from betahat.formula import precise
from betahat.formula.calendar import calendar_field
from betahat.formula.dates import as_dates, days, moments_beside
from betahat.formula.factors import filled, interval_numbers, named
from betahat.formula.needs import (
    NUMERIC,
    alternatives,
    compared_as,
    comparisons,
    has_labels,
    is_date,
)
from betahat.formula.nodes import Node
from betahat.formula.number_evaluation import NumberEvaluator, spoiled
from betahat.formula.precise import Number

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    **dict.fromkeys(("==", "in"), operator.eq),
    **dict.fromkeys(("!=", "not in"), operator.ne),
}
_NO_TIMES = np.empty(0, "datetime64[us]")


class Evaluator(NumberEvaluator):
    """Labels are found for the whole batch at once, and comparisons a piece at a time."""

    @cached_property
    def _labelled(self) -> dict[str, Labels]:
        return {}

    def _compute(self, node: Node, exact: bool) -> Number:
        match node.operation:
            case "days":
                return self._days(node.operands[0])
            case "calendar":
                return Number(self._calendar(node)[self._rows])
            case "comparison":
                links = [self._compare(*link) for link in comparisons(node)]
                return Number(reduce(operator.mul, links))
        return super()._compute(node, exact)

    def _missing(self, node: Node) -> Any:
        if node.operation == "cut":
            return self.labels(node).codes[self._rows] < 0
        return super()._missing(node)

    def labels(self, node: Node) -> Labels:
        """One expression on the whole batch, as the levels of a factor."""
        if node.operation == "column":
            return self._batch.labels[node.value]
        if node.text not in self._labelled:
            self._labelled[node.text] = self._compute_labels(node)
        return self._labelled[node.text]

    def factor(self, node: Node) -> Labels:
        """The labels of a term. In predicting, values beyond cut()'s breaks are in `beyond`."""
        labels = self.labels(node)
        if not (self._predicting and node.operation == "cut" and (labels.codes < 0).any()):
            return labels
        outside = (labels.codes < 0) & ~np.isnan(self._defined(node.operands[0]))
        self.beyond[f"{BEYOND_BOUNDS} {node.text}"] = outside
        return Labels(np.where(outside, 0, labels.codes), labels.levels, labels.declared)

    def _compute_labels(self, node: Node) -> Labels:
        if not has_labels(node, self._kinds):
            return _as_labels(self._defined(node), node)
        inner = node.operands[0]
        if node.operation == "fillna":
            return filled(self.labels(inner), node.operands[1].value)
        if node.operation == "calendar":
            return named(self._calendar(node), node.options["levels"])
        x = self._defined(inner).astype(self._precision(inner))
        return named(interval_numbers(x, node.options), node.options["levels"])

    def _defined(self, node: Node) -> np.ndarray:
        """An expression on the whole batch, refused where it is undefined."""
        # A copy, so that this evaluator stays on its current piece.
        values = copy(self).column(node, exact=False).high
        if self._outside is not None:
            values = np.where(self._outside, np.nan, values)
        if np.isinf(values).any():
            place = self._batch.where(int(np.isinf(values).argmax()))
            raise BetahatError(f"{node.text} is infinite or undefined in {place}. Drop that row.")
        return values

    def _calendar(self, node: Node) -> np.ndarray:
        if (key := (node.text,)) not in self._whole:
            name, zone = node.operands[0].value, node.options["zone"]
            self._whole[key] = calendar_field(node.value, self._values(name), zone, name)
        return self._whole[key]

    def _compare(self, left: Node, symbol: str, right: Node) -> Any:
        """1 where the comparison holds, 0 where it fails, and NaN where it cannot be made."""
        reading, others = compared_as(left, symbol, right, self._kinds), alternatives(symbol, right)
        if reading == "label":
            key = left.text, right.text
            if key not in self._whole:
                self._whole[key] = self._matches(left, others)
            matches = self._whole[key][self._rows]
            return matches if symbol in ("==", "in") else 1 - matches
        results = []
        for other in others:
            if reading == "date":
                apart = precise.subtract(self._days(left, other), self._days(other, left))
                compared = sides = [apart.high, 0.0]
            else:
                sides = [self.number(left, False).high, self.number(other, False).high]
                precision = self._precision(left, other)
                compared = [np.asarray(side, precision) for side in sides]
            results.append(spoiled(_COMPARISONS[symbol](*compared), sides).high)
        return reduce(np.minimum if symbol == "not in" else np.maximum, results)

    def _precision(self, *sides: Node) -> np.dtype:
        """The type in which NumPy compares these: float32 if they read float32 and no wider."""
        nodes = [node for side in sides for node in side.walk()]
        stored = [self._values(node.value).dtype for node in nodes if self._is_numbers(node)]
        if self._edition == 1 or not stored or any(node.operation == "days" for node in nodes):
            return np.dtype(np.float64)
        common = np.result_type(*stored)
        return common if common.kind == "f" else np.dtype(np.float64)

    def _is_numbers(self, node: Node) -> bool:
        read = node.operation == "column" and node.value in self._batch.values
        return read and self._kinds[node.value] in NUMERIC

    def _matches(self, left: Node, others: list[Node]) -> np.ndarray:
        """Whether the label on the left is one of the others, on the whole batch."""
        if left.operation == "literal":
            left, others = others[0], [left]
        labels = self.labels(left)
        if others[0].operation != "literal":
            other = self.labels(others[0])
            same = np.append(locate(labels.levels, other.levels), -1)[other.codes] == labels.codes
            return np.where((labels.codes < 0) | (other.codes < 0), np.nan, same)
        table = np.zeros(len(labels.levels) + 1)
        for node in others:
            table[locate(labels.levels, _level(node.value, labels.levels.dtype))] = 1
        table[-1] = np.nan
        matched = table[labels.codes]
        if constants := [node.value for node in others if is_date(node)]:
            dates = as_dates(left.name, labels, self._batch, others_too=True)
            for text in constants:
                matched[dates == self._moments(text, dates)] = 1
        return matched

    def _days(self, node: Node, beside: Node | None = None) -> Number:
        """Days since 1970. A constant is in the time zone of the column `beside` it."""
        if node.operation == "column":
            return days(self._values(node.value)[self._rows])
        times = _NO_TIMES
        if beside and beside.operation == "column":
            times = self._values(beside.value)[self._rows]
        moments = days(self._moments(node.value, times))
        if len(moments.high) != 1:
            return moments
        return precise.constant(*(part[0] for part in moments if part is not None))

    def _moments(self, text: str, beside: np.ndarray) -> np.ndarray:
        return moments_beside(text, beside if self._edition > 1 else _NO_TIMES)


def _as_labels(values: np.ndarray, node: Node) -> Labels:
    """Numbers as levels: True and False for a condition, and integers where all are whole."""
    labels = factorize(values + 0.0)
    levels = labels.levels
    while node.operation == "I":
        node = node.operands[0]
    if node.operation in ("comparison", "logic", "not", "isna"):
        levels = levels.astype(bool)
    elif (levels == np.floor(levels)).all() and (np.abs(levels) <= 2**53).all():
        levels = levels.astype(np.int64)
    return Labels(labels.codes, levels)


def _level(value: str | float, stored: np.dtype) -> np.ndarray:
    """A constant as an array of one level. Whole numbers go as text, which is exact at any size."""
    if isinstance(value, float):
        return np.array([value], stored if stored.kind == "f" else np.float64)
    return np.array([str(value)], object)
