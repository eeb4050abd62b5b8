"""Best subsets of a formula's terms: the least of n log(RSS) + penalty * rank.

The penalty is 2 for AIC and log n for BIC. `subset_search` finds the best set of each size in
float64. Where that search was exhaustive, each winner is then solved as any other fit is.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.data.design import Design
from betahat.errors import BetahatError, check_choice
from betahat.estimators.choice import fit_moments
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import solve
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import by_name
from betahat.formula.needs import is_factor
from betahat.formula.syntax import read
from betahat.formula.terms import Term
from betahat.inference.fitting import models_of
from betahat.inference.model import Model
from betahat.inference.statistics import Statistics
from betahat.selection.factor import triangular, whitened_columns
from betahat.selection.submodel import select
from betahat.selection.subset_search import SubsetProblem, exhaustive, stepwise
from betahat.sums.moments import Moments

MOST_EXACT, MOST_TERMS = 25, 2_000


@dataclass(frozen=True, eq=False)
class SubsetModels:
    """The best model of each size for one response, in the user's units, smallest first."""

    design: FormulaDesign
    moments: Moments
    response: int
    criterion: str
    exact: bool
    terms: list[Term]  # the candidates: all but the intercept
    names: list[str]
    chosen: np.ndarray  # models x terms
    statistics: Statistics  # an array for each, by model

    @property
    def best(self) -> int:
        """The row with the least criterion. Of equals, the smallest model wins."""
        return int(getattr(self.statistics, self.criterion).argmin())

    def formula(self, row: int) -> str:
        parsed = self.design.parsed
        terms = [":".join(term) for term in itertools.compress(self.terms, self.chosen[row])]
        start = ["0"] if not self.design.structure.intercept else [] if terms else ["1"]
        return (
            f"{parsed.responses[self.response]} ~ {' + '.join([*start, *terms, *parsed.offsets])}"
        )

    @cached_property
    def model(self) -> Model:
        design, moments = select(self.design, self.moments, read(self.formula(self.best), ()))
        return models_of(fit_moments(design, moments))[0]


def best_subsets(design: Design, moments: Moments, criterion: str) -> list[SubsetModels]:
    """One for each response."""
    design.require_plain("Best subsets")
    criterion = criterion.lower() if isinstance(criterion, str) else criterion
    check_choice("criterion", criterion, ("aic", "bic"))
    named = by_name(design)
    if (count := len(named.parsed.regressors) - design.structure.intercept) > MOST_TERMS:
        raise BetahatError(
            f"The formula has {count:,} terms, and subsets are searched among {MOST_TERMS:,} at "
            "most. Use ridge regression instead."
        )
    full = fit_moments(design, moments)
    if full[0].df_resid < 1:
        raise BetahatError(
            f"With all its terms the model fits its {moments.nobs:,} rows exactly, so AIC and BIC "
            "cannot choose. Give fewer terms, or cross-validate a ridge penalty."
        )
    return [_search(named, moments, fit, criterion) for fit in full]


def _search(
    design: FormulaDesign, moments: Moments, full: LinearFit, criterion: str
) -> SubsetModels:
    first, nobs = int(design.structure.intercept), full.nobs
    terms = list(design.parsed.regressors[first:])
    widths: dict[str, int] = {}
    for part, span in list(zip(design.structure.parts, full.layout.spans, strict=True))[first:]:
        widths[part.term] = widths.get(part.term, 0) + span.stop - span.start
    penalty = 2 if criterion == "aic" else math.log(nobs)
    problem, total = _problem(full, list(widths.values()), _needs(design, terms), penalty)
    exact = len(terms) <= MOST_EXACT
    best_sets = exhaustive(problem) if exact else stepwise(problem)

    sizes = slice(1 - first, None)  # a model needs one term at least
    chosen, ranks = best_sets.chosen[sizes], best_sets.ranks[sizes] + first
    rss = np.where(best_sets.rss > problem.floor, best_sets.rss * total, 0)[sizes]
    for row, flags in enumerate(chosen if exact else ()):
        columns = np.flatnonzero(np.append(np.ones(first, bool), flags.repeat(problem.widths)))
        if full.equations.constant_column is None or full.equations.constant_column in columns:
            solution = solve(full.equations.subset(columns, np.array([full.response_column])))
            rss[row], ranks[row] = solution.rss[0], solution.rank

    if first:
        total = rss[0]
    explained, unit = (total - rss).clip(0), full.residual_unit
    statistics = Statistics(nobs, ranks, first, rss, explained, moments.log_weights, unit)
    return SubsetModels(
        design, moments, full.response, criterion, exact, terms, list(widths), chosen, statistics
    )


def _needs(design: FormulaDesign, terms: list[Term]) -> list[list[int]]:
    """For each term, its margins and any other earlier term that its coding leans on.

    Without x itself, x:g + x:h gives x:h a column fewer only because x:g spans x.
    """
    spanning = {
        node.text
        for node in design.parsed.variables_in(terms)
        if is_factor(node, design.kinds)
        or (node.operation == "transform" and node.value.spans_intercept)
    }
    sets = [frozenset(term) for term in terms]
    present = set(map(frozenset, design.parsed.regressors))
    return [
        [
            at
            for at, earlier in enumerate(sets[:index])
            if earlier < term or (earlier ^ term <= spanning and earlier & term not in present)
        ]
        for index, term in enumerate(sets)
    ]


def _problem(
    full: LinearFit, widths: list[int], needs: list[list[int]], penalty: float
) -> tuple[SubsetProblem, float]:
    """The search's input, and the sum of squares that its RSS is a share of."""
    equations, solution, intercept = full.equations, full.solution, full.layout.structure.intercept
    columns = np.array([*range(intercept, equations.terms), full.response_column])
    whitened = whitened_columns(equations, solution, intercept)[:, columns]
    factor = np.zeros((max(solution.rank + 1, len(columns)), len(columns)))
    factor[: solution.rank], factor[solution.rank, -1] = whitened, math.sqrt(full.residual_squares)
    norms, tolerance = np.linalg.norm(factor, axis=0), 0.0
    for relation in solution.aliased:
        at = relation.column - intercept
        if norms[at] <= relation.tolerance:
            factor[:, at] = norms[at] = 0
        else:
            tolerance = max(tolerance, 10 * relation.tolerance / norms[at], 1e-12)
    if full.constant_response and intercept:
        factor[:, -1] = norms[-1] = 0
    factor = triangular(factor / np.where(norms > 0, norms, 1))
    length = 1 + np.abs(solution.beta.high[full.response, intercept:]) @ norms[:-1] / (
        norms[-1] or 1
    )
    floor = (1e-14 * length) ** 2 if full.residual_squares == 0 else 1e-300
    deficiency, tolerance = len(solution.aliased), min(tolerance, 1e-4)
    problem = SubsetProblem(factor, widths, needs, full.nobs, penalty, deficiency, tolerance, floor)
    return problem, float(norms[-1] ** 2)
