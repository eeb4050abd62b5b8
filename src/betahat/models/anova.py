"""Analysis of variance, from the moments alone.

Each sum of squares is the squared length of the response along some whitened directions, or a
difference taken in double-double. It is never a difference of two rounded sums.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.estimate import Estimate
from betahat.errors import check_choice
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import by_name
from betahat.inference.directions import complement, orthonormalise
from betahat.models.increments import Increment, effects_of, times_gram, whitened
from betahat.models.model import Model
from betahat.numerics.double import Double
from betahat.numerics.solve import solve_exactly
from betahat.numerics.system import Solution

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("df", "sum_sq", "mean_sq", "fstat", "pvalue")
_TYPES = {1: 1, "I": 1, 2: 2, "II": 2}
_MANY_COLUMNS = 64
_SMALL_SHARE = 1e-8  # of the largest sum of squares: below it, float64 factors may lose digits


def anova(model: Model, type: int | str) -> "pd.DataFrame":
    """A row for each term but the constant, and one for the residuals."""
    import pandas as pd

    check_choice("type", type, _TYPES)
    model.require_plain("anova()")
    estimate, terms = model.estimate, _terms(model)
    split, increments = _increments(model, terms, _TYPES[type])
    tests = [increment.test(model.covariance, split.whole.effects.high) for increment in increments]
    df = np.array([*(increment.df for increment in increments), model.df_resid])
    squares = np.array([*(increment.squares for increment in increments), estimate.rss])
    with np.errstate(all="ignore"):
        sums = np.ldexp([squares, squares / df], 2 * model.residual_exponent)
    columns = (df, *sums, *np.array([*tests, (math.nan, math.nan)]).T)
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), [*terms, "Residuals"], copy=False)


_Terms = dict[str, tuple[frozenset[str], np.ndarray]]  # by name: its variables and its columns


def _terms(model: Model) -> _Terms:
    layout, design = model.estimate.layout, by_name(model.design)
    assert isinstance(design, FormulaDesign)
    spans: dict[str, range] = {}
    for part, span in zip(layout.structure.parts, layout.spans, strict=True):
        spans[part.term] = range(spans.get(part.term, span).start, span.stop)
    anchor = model.estimate.system.anchor
    return {
        name: (frozenset(variables), np.array([at for at in span if at != anchor], np.intp))
        for (name, span), variables in zip(spans.items(), design.parsed.regressors, strict=True)
        if list(span) != [anchor]
    }


def _increments(model: Model, terms: _Terms, type: int) -> tuple["_Split", list[Increment]]:
    estimate, system = model.estimate, model.estimate.system
    robust = isinstance(model.covariance.meat, np.ndarray)

    def attempt(solution: Solution) -> tuple[_Split, list[Increment]]:
        split = _Split(estimate, solution, robust)
        return split, list(split.sequential(terms) if type == 1 else split.marginal(terms))

    split, increments = attempt(
        solve_exactly(system) if estimate.minimum_norm else estimate.solution
    )
    largest = system.gram.high[estimate.response_column, estimate.response_column]
    smallest = min((each.squares for each in increments if each.df), default=largest)
    rough = not split.whole.solution.whitener.low.any() and system.rounding < 1e-25
    if rough and smallest < _SMALL_SHARE * estimate.solution.magnification**2 * largest:
        split, increments = attempt(solve_exactly(system))
    if estimate.rss == 0:  # with no residual to measure against, rounding would pass for an effect
        increments = [
            each if each.squares > 1e-28 * largest else Increment(each.df, 0.0, np.empty((0, 0)))
            for each in increments
        ]
    return split, increments


class _Regression:
    """The response on some of the fit's columns."""

    def __init__(self, estimate: Estimate, columns: np.ndarray, solution: Solution | None = None):
        self.estimate, self.columns, self.system = estimate, columns, estimate.system
        self.response = estimate.response_column
        if solution is None:
            if self.system.anchor not in columns:  # then all of them precede it, and are unshifted
                self.system = replace(self.system, anchor=None, lift=None)
            self.system = self.system.subset(columns, np.array([self.response]))
            self.response, solution = len(columns), solve_exactly(self.system)
        self.solution = solution

    @cached_property
    def effects(self) -> Double:
        return effects_of(self.system, self.solution.whitener, self.response)

    @cached_property
    def explained(self) -> Double:
        """An error in the slopes enters only squared."""
        terms, gram = self.system.terms, self.system.gram
        slopes = self.solution.slopes[[self.response - terms]]
        fitted = times_gram(self.system, slopes, slice(terms))
        return (slopes[0] * (gram[self.response, :terms] * 2.0 - fitted[0])).sum()

    @cached_property
    def axes(self) -> np.ndarray:
        """Its whitened basis, in the fit's."""
        if self.system is self.estimate.system:
            return np.eye(self.solution.rank)
        combinations = Double.zeros(self.solution.rank, self.estimate.system.terms)
        combinations[:, self.columns] = self.solution.whitener
        return whitened(self.estimate, combinations)


class _Split:
    """Divides what a fit explains among its terms."""

    def __init__(self, estimate: Estimate, solution: Solution, robust: bool) -> None:
        self.estimate, self.robust = estimate, robust
        self.whole = _Regression(estimate, np.arange(estimate.system.terms), solution)
        self.kept = np.ones(estimate.system.terms, bool)
        self.kept[[relation.column for relation in solution.aliased]] = False

    def sequential(self, terms: _Terms) -> Iterator[Increment]:
        """Each term after those before it. The solver has taken the columns in that order.

        The exception is a large factor's indicators, which it takes first.
        """
        whole, block = self.whole, self.estimate.system.diagonal
        leading, rows = whole, np.cumsum(self.kept) - 1
        if block:
            leading = _Regression(self.estimate, np.flatnonzero(self.kept[: block.start]))
        for _, columns in terms.values():
            own = rows[columns[self.kept[columns]]]
            if block and len(columns) and columns[0] <= block.start <= columns[-1]:
                yield self._around_block(leading, own)
            else:
                source = leading if block and len(columns) and columns[0] < block.start else whole
                effects = source.effects.high[own]
                directions = source.axes[own] if self.robust else None
                yield Increment(len(own), float(effects @ effects), directions)

    def _around_block(self, leading: _Regression, own: np.ndarray) -> Increment:
        """What is explained up to the end of the block's term, less what is before it."""
        if not len(own):
            return Increment(0, 0.0)
        start, stop = own[0], own[-1] + 1
        after, before = self.whole.effects[:stop], leading.effects[:start]
        squares = max(float(((after * after).sum() - (before * before).sum()).high), 0.0)
        if not self.robust:
            return Increment(len(own), squares)
        directions = np.zeros((len(own), self.whole.solution.rank))
        directions[:, :stop] = complement(leading.axes[:start, :stop])
        return Increment(len(own), squares, directions)

    def marginal(self, terms: _Terms) -> Iterator[Increment]:
        """Each term after all the others that do not contain it."""
        containing: dict[str, set[str]] = {}
        for name, (variables, _) in terms.items():
            for variable in variables:
                containing.setdefault(variable, set()).add(name)
        for name, (variables, columns) in terms.items():
            higher = set.intersection(*(containing[variable] for variable in variables)) - {name}
            above = np.concatenate([columns[:0], *(terms[other][1] for other in sorted(higher))])
            yield self._after_others(columns, above)

    def _after_others(self, columns: np.ndarray, above: np.ndarray) -> Increment:
        both = np.concatenate([above, columns])
        if self._frees_aliased(both) and len(both) == 1:
            return Increment(0, 0.0)
        many = len(both) > max(_MANY_COLUMNS, len(self.kept) / 3)
        if many or self._frees_aliased(above) or self._frees_aliased(both):
            return self._by_refitting(above, both)
        given, both = int(self.kept[above].sum()), both[self.kept[both]]
        if given == len(both):
            return Increment(0, 0.0)
        solution, response = self.whole.solution, self.estimate.response
        if len(both) == 1 and not self.robust:
            slope = solution.slopes.high[response, both[0]]
            return Increment(1, float(slope**2 / solution.variances[both[0]]))
        rows, slopes = solution.whitener[:, both].T, solution.slopes[response, both]
        directions, effects = orthonormalise(rows, slopes, given)
        return Increment(len(effects), float(effects @ effects), directions)

    def _frees_aliased(self, dropped: np.ndarray) -> bool:
        """Whether some column that stays would be aliased no longer."""
        gone = np.zeros(len(self.kept), bool)
        gone[dropped] = True
        relations = self.whole.solution.aliased
        return any(not gone[each.column] and gone[each.involves].any() for each in relations)

    def _by_refitting(self, above: np.ndarray, both: np.ndarray) -> Increment:
        larger = (
            _Regression(self.estimate, np.delete(self.whole.columns, above))
            if len(above)
            else self.whole
        )
        smaller = _Regression(self.estimate, np.delete(self.whole.columns, both))
        if (df := larger.solution.rank - smaller.solution.rank) < 1:
            return Increment(0, 0.0)
        squares = max(float((larger.explained - smaller.explained).high), 0.0)
        if not self.robust:
            return Increment(df, squares)
        return Increment(df, squares, complement(smaller.axes @ larger.axes.T) @ larger.axes)
