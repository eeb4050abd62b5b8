"""A tiny source over a pandas frame, and the dense matrix that a design stands for."""

from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from betahat.data.batch import Batch
from betahat.data.design import Roles
from betahat.data.fold import Source
from betahat.data.labels import Labels, factorize, spell
from betahat.data.structure import FactorAxis
from betahat.formula import bind, parse

KINDS = {"b": "boolean", "i": "number", "u": "number", "f": "number", "M": "date"}


class Table(Source):
    def __init__(self, data, size=None):
        self.frame = pd.DataFrame(data)
        self.size = size or max(len(self.frame), 1)
        self.passes = 0

    def find(self, names):
        return self

    @property
    def columns(self):
        return tuple(self.frame.columns)

    def kinds(self, names):
        return {
            name: "category"
            if self.frame[name].dtype == "category"
            else KINDS.get(self.frame[name].dtype.kind, "text")
            for name in names
        }

    def run(self, request, fold):
        return reduce(fold.merge, self.each(request, fold.start))

    def each(self, request, function):
        self.passes += 1
        for first in range(0, max(len(self.frame), 1), self.size):
            rows = self.frame.iloc[first : first + self.size]
            values = {name: _values(rows[name]) for name in request.values}
            labels = {name: _labels(rows[name]) for name in request.labels}
            yield function(Batch(len(rows), values, labels, lambda r, at=first: f"row {at + r}"))


def _values(column):
    return column.to_numpy() if column.dtype.kind in KINDS else _labels(column)


def _labels(column):
    if column.dtype.kind in KINDS:
        return factorize(column.to_numpy())
    codes, levels = pd.factorize(column)
    return Labels(codes, np.array(list(levels), object))


def designed(formula, data, size=None, **roles):
    source = Table(data, size)
    return bind(parse(formula), source, Roles(**roles)).surveyed(source)


def encoded(design, data):
    return next(Table(data).each(design.request, design.encode))


def block_of(formula, data, **roles):
    return encoded(designed(formula, data, **roles), data)


def value_of(expression, **data):
    """One variable's values."""
    return block_of(f"{expression} ~ 1", data).strips[0].high[:, 0]


def dense(design, data):
    """The design's columns by name, written out in the plainest way."""
    block = encoded(design, data)
    numerics = [np.ones(block.size)] + [strip.high[:, 0].astype(float) for strip in block.strips]
    columns = {}
    for part in design.structure.parts:
        axes = [
            _contrasts(design.structure.factors[axis.factor], block.factors[axis.factor], axis)
            if isinstance(axis, FactorAxis)
            else [(name, None) for name in axis]
            for axis in part.axes
        ]
        order = {}
        for backwards in product(*reversed(axes)):
            chosen = backwards[::-1]
            key = tuple(name for name, indicator in chosen if indicator is None)
            column = numerics[part.numerics[order.setdefault(key, len(order))]]
            for _, indicator in chosen:
                column = column if indicator is None else column * indicator
            columns[":".join(name for name, _ in chosen) if chosen else "Intercept"] = column
    return pd.DataFrame(columns)


def _contrasts(factor, labels, axis):
    names = spell(labels.levels)
    order = [str(level) for level in factor.order or ()] or [
        names[code] for code in np.argsort(labels.levels)
    ]
    indicators = {name: 1.0 * (labels.codes == names.index(name)) for name in order}
    if not axis.reduced:
        return [(f"{factor.name}[{name}]", column) for name, column in indicators.items()]
    if factor.contrast == "sum":
        last = indicators.pop(order[-1])
        return [(f"{factor.name}[S.{name}]", column - last) for name, column in indicators.items()]
    del indicators[str(factor.references[0]) if factor.references else order[0]]
    return [(f"{factor.name}[T.{name}]", column) for name, column in indicators.items()]
