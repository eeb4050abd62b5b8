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

from betahat.errors import check_choice
from betahat.estimators.linear_fit import LinearFit
from betahat.formula.matrix import by_name
from betahat.inference.increments import Increment, between
from betahat.inference.marginal_hypotheses import estimable_part, marginal_hypotheses
from betahat.inference.model import Model
from betahat.numerics.directions import complement, orthonormalise
from betahat.numerics.double import Double
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import EXACT_ROUNDING, Solution

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("df", "sum_sq", "mean_sq", "fstat", "pvalue")
TYPES = {1: 1, "I": 1, 2: 2, "II": 2, 3: 3, "III": 3}
_MANY_COLUMNS = 64
_SMALL_SHARE = 1e-8  # of the largest sum of squares: below it, float64 factors may lose digits


def anova(model: Model, type: int | str) -> "pd.DataFrame":
    """A row for each term but the constant, and one for the residuals."""
    import pandas as pd

    check_choice("type", type, TYPES)
    fit, terms = model.fit, _terms(model)
    if TYPES[type] == 3:
        increments = _under_sum_contrasts(model, terms)
    else:
        fit.require_projection("anova()")
        increments = _increments(model, terms, TYPES[type])
    tests = [increment.test(model.covariance) for increment in increments]
    df = np.array([*(increment.df for increment in increments), model.df_resid])
    squares = np.array([*(increment.squares for increment in increments), fit.residual_squares])
    with np.errstate(all="ignore"):
        sums = fit.residual_unit**2 * np.array([squares, squares / df])
    if model.instrumented:  # the terms do not divide a total among them
        sums[:, :-1] = math.nan
    columns = (df, *sums, *np.array([*tests, (math.nan, math.nan)]).T)
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), [*terms, "Residuals"], copy=False)


_Terms = dict[str, tuple[frozenset[str], np.ndarray]]  # by name: its variables and its columns


def _terms(model: Model) -> _Terms:
    layout, design = model.fit.layout, by_name(model.design)
    spans: dict[str, range] = {}
    for part, span in zip(layout.structure.parts, layout.spans, strict=True):
        if part.axes and part.role != "instrument":
            spans[part.term] = range(spans.get(part.term, span).start, span.stop)
    constant_column, terms = (
        model.fit.equations.constant_column,
        filter(None, design.parsed.regressors + design.parsed.endogenous),
    )
    return {
        name: (
            frozenset(variables),
            np.array([at for at in span if at != constant_column], np.intp),
        )
        for (name, span), variables in zip(spans.items(), terms, strict=True)
        if list(span) != [constant_column]
    }


def _under_sum_contrasts(model: Model, terms: _Terms) -> list[Increment]:
    """A term that has no share in another's coefficients is tested by leaving out its columns."""
    fit, hypotheses = model.fit, marginal_hypotheses(model)
    alone = {name: term for name, term in terms.items() if name not in hypotheses}
    found: dict[str, Increment] = {}
    if model.instrumented:
        for name, (_, columns) in alone.items():
            rows = np.equal.outer(columns, np.arange(len(model.names))).astype(np.float64)
            hypotheses[name] = estimable_part(model, rows)
    else:
        found.update(zip(alone, _increments(model, alone, 3), strict=True))
    for name, rows in hypotheses.items():
        found[name] = Increment(0, 0.0)
        if len(rows):
            sides = fit.combine(Double(rows))
            directions, effects = orthonormalise(sides.directions, sides.values)
            found[name] = Increment(len(rows), float(effects @ effects), (directions, effects))
    return _without_rounding(fit, [found[name] for name in terms])


def _increments(model: Model, terms: _Terms, type: int) -> list[Increment]:
    fit, equations, solution = model.fit, model.fit.equations, model.fit.solution

    def attempt(solution: Solution) -> list[Increment]:
        split = _Split(fit, solution, not model.covariance.spherical)
        return list(split.sequential(terms) if type == 1 else split.marginal(terms, type == 2))

    if fit.minimum_norm or equations.constant_column:  # which is then not the first column
        solution = solve_exactly(equations)
    increments = attempt(solution)
    largest = equations.gram.high[fit.response_column, fit.response_column]
    smallest = min((each.squares for each in increments if each.df), default=largest)
    rough = equations.rounding < EXACT_ROUNDING and not solution.whitener.low.any()
    if rough and smallest < _SMALL_SHARE * solution.magnification**2 * largest:
        increments = attempt(solve_exactly(equations))
    return _without_rounding(fit, increments)


def _without_rounding(fit: LinearFit, increments: list[Increment]) -> list[Increment]:
    """With no residual to measure against, rounding would pass for an effect."""
    if fit.residual_squares > 0:
        return increments
    largest = fit.equations.gram.high[fit.response_column, fit.response_column]
    return [
        each if each.squares > 1e-28 * largest else Increment(each.df, 0) for each in increments
    ]


class _Nested:
    """The response on some of the fit's columns. Rows here combine all of the fit's terms."""

    def __init__(self, fit: LinearFit, whitener: Double, beta: Double) -> None:
        self.fit, self.whitener, self.beta = fit, whitener, beta

    @staticmethod
    def on(fit: LinearFit, columns: np.ndarray) -> "_Nested":
        equations = fit.equations
        if (
            equations.constant_column not in columns
        ):  # then all of them precede it, and are not shifted
            equations = replace(equations, constant_column=None, shift=None)
        solution = solve_exactly(equations.subset(columns, np.array([fit.response_column])))
        rows = Double.zeros(1 + solution.rank, equations.terms)
        rows[:, columns] = Double.join([solution.beta, solution.whitener])
        return _Nested(fit, rows[1:], rows[:1])

    @cached_property
    def effects(self) -> Double:
        return self.fit.coordinates(self.whitener, not self.fit.equations.constant_column)

    def fitted(self, count: int) -> Double:
        """The fit on the first rows of the whitener alone."""
        return (self.effects[:count, None] * self.whitener[:count]).sum()[None]

    @cached_property
    def axes(self) -> np.ndarray:
        """Its whitened basis, in the fit's."""
        return self.fit.whitened(self.whitener)


class _Split:
    """Divides what a fit explains among its terms."""

    def __init__(self, fit: LinearFit, solution: Solution, robust: bool) -> None:
        self.fit, self.solution, self.robust = fit, solution, robust
        self.whole = _Nested(fit, solution.whitener, solution.beta[[fit.response]])
        self.kept = np.ones(fit.equations.terms, bool)
        self.kept[[relation.column for relation in solution.aliased]] = False

    def sequential(self, terms: _Terms) -> Iterator[Increment]:
        """Each term after those before it. The solver has taken the columns in that order.

        The exception is a large factor's indicators, which it takes first.
        """
        block, rows = self.fit.equations.diagonal, np.cumsum(self.kept) - 1
        leading = block and _Nested.on(self.fit, np.flatnonzero(self.kept[: block.start]))
        axes = np.eye(self.solution.rank if self.robust else 0)
        for _, columns in terms.values():
            if not len(own := rows[columns[self.kept[columns]]]):
                yield Increment(0, 0.0)
            elif not (block and leading) or columns[0] > block.start:
                yield self._along(self.whole.effects.high[own], axes[own] if self.robust else None)
            elif columns[-1] < block.start:
                directions = leading.axes[own] if self.robust else None
                yield self._along(leading.effects.high[own], directions)
            else:
                yield self._around_block(leading, own[0], own[-1] + 1)

    def _along(self, effects: np.ndarray, directions: np.ndarray | None) -> Increment:
        along = None if directions is None else (directions, effects)
        return Increment(len(effects), float(effects @ effects), along)

    def _around_block(self, leading: _Nested, start: int, stop: int) -> Increment:
        """What is explained up to the end of the block's term, less what is before it."""
        if self.robust:
            directions = np.zeros((stop - start, self.solution.rank))
            directions[:, :stop] = complement(leading.axes[:start, :stop])
            gap = self.whole.fitted(stop) - leading.fitted(start)
            return between(self.fit, gap, stop - start, directions)
        after, before = self.whole.effects[:stop], leading.effects[:start]
        squares = (after * after).sum() - (before * before).sum()
        return Increment(stop - start, max(float(squares.high), 0.0))

    def marginal(self, terms: _Terms, hierarchical: bool) -> Iterator[Increment]:
        """Each term after all the others; if `hierarchical`, those that do not contain it."""
        containing: dict[str, set[str]] = {}
        for name, (variables, _) in terms.items():
            for variable in variables:
                containing.setdefault(variable, set()).add(name)
        for name, (variables, columns) in terms.items():
            higher = set.intersection(*(containing[variable] for variable in variables)) - {name}
            higher = higher if hierarchical else set()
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
        solution, response = self.solution, self.fit.response
        if len(both) == 1 and not self.robust:
            slope = solution.beta.high[response, both[0]]
            return Increment(1, float(slope**2 / solution.variances[both[0]]))
        rows, beta = solution.whitener[:, both].T, solution.beta[response, both]
        directions, effects = orthonormalise(rows, beta, given)
        return self._along(effects, directions)

    def _frees_aliased(self, dropped: np.ndarray) -> bool:
        """Whether some column that stays would be aliased no longer."""
        gone = np.zeros(len(self.kept), bool)
        gone[dropped] = True
        relations = self.solution.aliased
        return any(not gone[each.column] and gone[each.involves].any() for each in relations)

    def _by_refitting(self, above: np.ndarray, both: np.ndarray) -> Increment:
        fit, columns = self.fit, np.arange(len(self.kept))
        larger = _Nested.on(fit, np.delete(columns, above)) if len(above) else self.whole
        smaller = _Nested.on(fit, np.delete(columns, both))
        if (df := len(larger.whitener) - len(smaller.whitener)) < 1:
            return Increment(0, 0.0)
        directions = None
        if self.robust and larger is self.whole:
            directions = complement(smaller.axes)
        elif self.robust:
            directions = complement(smaller.axes @ larger.axes.T) @ larger.axes
        return between(fit, larger.beta - smaller.beta, df, directions)
