"""A regression for each group: beta_g = (X_g'W_g X_g)^-1 X_g'W_g y_g, from one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.responses import by_own_rows
from betahat.errors import DataChanged, collected_warnings
from betahat.estimators.attempts import attempts
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import fits_of, solve_in_float64
from betahat.estimators.variables import Variables
from betahat.inference.fitting import models_of
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import has_logged_response
from betahat.inference.vcov.covariance import Vcov
from betahat.many.columns import DenseColumns, FactorLevels, check_design
from betahat.many.fits import BatchedFits, doubt_swamped, warn_of_troubles
from betahat.many.groups.equations import GroupEquations
from betahat.many.groups.keys import GroupKeys
from betahat.many.groups.models import GroupModels
from betahat.many.groups.pooling import LOG_WEIGHTS, NOBS, Counts, gather_groups
from betahat.many.groups.separate import fit_separately
from betahat.many.groups.source import GroupSource, Partition
from betahat.many.groups.summing import across_groups
from betahat.numerics import tuning
from betahat.numerics.batched import kernels
from betahat.numerics.batched.records import BatchedMoments, Systems
from betahat.numerics.batched.scaling import NO_SCALE
from betahat.numerics.batched.sweep import ROUNDING
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import Solution
from betahat.numerics.unit import Unit
from betahat.sums.equations import require_some
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments
from betahat.sums.precision import Precision
from betahat.sums.scaling import Scaling


@dataclass(frozen=True, eq=False)
class SummedGroups(GroupModels):
    """Classical fits with no effect or instrument, solved together from each group's sums."""

    columns: DenseColumns
    counts: Counts
    moments: BatchedMoments  # in the order in which the groups were met
    places: np.ndarray  # each group's row of `moments`
    precision: Precision

    @cached_property
    def _partition(self) -> Partition | None:
        return Partition(self.source, self.keys) if self.source else None

    @cached_property
    def _rows(self) -> tuple[np.ndarray, ...]:
        return tuple(map(self.column, ("coef", "se", "digits")))

    def model(self, group: int) -> Model:
        """With factors it takes a pass, and has the group's own levels."""
        design, nobs = self.design, int(self.fits.nobs[group])
        source = GroupSource(self._partition, group, nobs) if self._partition else None
        coef, se, digits = (values[group] for values in self._rows)
        error = 0.999 * 10.0**-digits
        if source and design.structure.factors:
            for cross_products in attempts(Dataset(source, design), None):
                variables = Variables.of(design, cross_products.over(source), source)
                if (solution := solve_exactly(variables.equations)).accurate:
                    break
            if variables.moments.nobs != nobs:
                raise DataChanged
            # Sums by cell shift fewer columns, so they can have fewer digits than dense ones.
            error = max(error, solution.error[self.position])
        else:
            variables = Variables.of(design, self.moments_of(group), source)
            solution = _solution_with(variables, self.position, coef, se)
        solution.error[self.position] = error
        return models_of(fits_of(variables, solution, "drop"))[self.position]

    def equations(self) -> GroupEquations:
        sums, coef, rss = self.moments.take(self.places), self.column("coef"), self.column("rss")
        return GroupEquations.of(self.columns, self.position, sums, coef, rss)

    def standalone(self, smeared: bool) -> GroupModels:
        logged = smeared and has_logged_response(self.design)
        if self.source and self.source.replayable and (logged or self.design.structure.factors):
            return self._separately
        return self

    @cached_property
    def _separately(self) -> GroupModels:
        """The same frames, beside models from one more pass."""
        assert self.source is not None
        data = Dataset(self.source, self.whole_design)
        with collected_warnings():  # the user has had them
            again = fit_separately(data, self.vcov, None)[self.position]
        same = len(again.keys) == len(self.keys)
        if not same or (again.fits.nobs != self.fits.nobs)[again.fitted].any():
            raise DataChanged
        return replace(again, fits=self.fits, dropped=self.dropped)

    def moments_of(self, group: int) -> Moments:
        """The sums that the group's row was solved from. The design has no factor."""
        structure, sums, place = self.design.structure, self.moments, self.places[group]
        (first, _, width), triangle, scales = self.columns.shape, sums.gram(place), sums.exponents
        # A numeric column can be in several of the design's; any one of them has its sums.
        layout, columns = Layout(structure, ()), np.zeros(len(structure.numerics), int)
        columns[layout.numerics] = np.arange(first, width)
        gram, scaling = triangle[np.ix_(columns, columns)], Scaling(sums.shift[place, columns])
        if scales is not None:
            exponents = np.where(scales[place] == NO_SCALE, 0, scales[place])[columns]
            weight, exponents[0] = int(exponents[0]), 0
            scaling = Scaling(Unit(exponents) * scaling.shift, exponents.astype(np.intc), weight)
        counts = {name: float(values[group]) for name, values in self.counts.items()}
        return Moments(
            structure,
            scaling,
            gram,
            ROUNDING * gram.high.diagonal(),
            int(counts[NOBS]),
            counts.get(LOG_WEIGHTS, 0.0),
            {reason: int(counts[reason]) for reason in self.dropped if counts.get(reason)},
            precision=self.precision,
        )


def _solution_with(
    variables: Variables, response: int, coef: np.ndarray, se: np.ndarray
) -> Solution:
    """The solution, with all the digits of a group's row, which was solved in double-double.

    Where float64 would do for `ols`, it does here, and only the row's own numbers replace its.
    """
    solution = solve_in_float64(variables.equations) if (se > 0).all() else None
    if solution is None:
        return solve_exactly(variables.equations)
    fit = LinearFit(variables, variables.equations, solution, response, False)
    per_unit = fit.coefficient_unit**-1
    solution.coef = solution.coef.copy()
    solution.coef[response] = per_unit * coef
    solution.variances = (per_unit * se) ** 2 / fit.residual_variance
    return solution


def fit_groups(dataset: Dataset, vcov: Vcov, threads: int | None) -> Sequence[GroupModels]:
    """One for each response, from a design that is not yet surveyed."""
    if vcov.needs_rows or dataset.design.effects or dataset.structure.has_instruments:
        return by_own_rows(dataset, lambda some: fit_separately(some, vcov, threads))
    return by_own_rows(dataset, lambda some: _fit_summed(some, vcov, threads))


def _fit_summed(dataset: Dataset, vcov: Vcov, threads: int | None) -> list[SummedGroups]:
    check_design(dataset.design, "ols_by")
    dataset = (dataset.kept() if dataset.structure.factors else dataset).surveyed()
    design, columns = dataset.design, _columns(dataset)
    data, shape, names = gather_groups(dataset, columns, threads), columns.shape, columns.names
    dropped = dict(sorted((+data.dropped).items()))
    require_some(data.rows, dropped)
    large = tuning.worth_compiling_many(data.rows, shape.width)
    moments, lacks_level = data.moments(large, threads), data.lacks_level
    table, nothing_ahead = np.empty((data.groups, *shape.report)), columns.allocate(0, False, None)
    loadings = columns.loadings(data.precision)
    systems = Systems(shape, loadings, data.counts[NOBS], lacks_level, nothing_ahead)

    sound: list[bool] = []

    def solve(part: slice) -> None:
        solver = kernels(large).solver(systems, table)
        sound.append(solver(moments.take(part), np.arange(data.groups)[part]))

    across_groups(solve, moments, threads)
    keys, order = GroupKeys.sorting(design.roles.by, data.labels)
    table, counts = table.take(order, 0), {name: each[order] for name, each in data.counts.items()}
    nobs, log_weights = counts[NOBS], counts.get(LOG_WEIGHTS, 0.0)
    exponents = None if moments.exponents is None else moments.exponents[order]
    if not all(sound):
        doubt_swamped(table, exponents, shape, nobs, data.precision)
        warn_of_troubles(table, len(names), lacks_level[order], "groups", keys.spelled)
    fits = [
        BatchedFits(names, shape, response, table[:, response], exponents, nobs, log_weights)
        for response in range(design.structure.responses)
    ]
    sums = columns, counts, moments, order, data.precision
    return [
        SummedGroups(design, at, vcov, keys, each, dropped, {}, dataset.source, *sums)
        for at, each in enumerate(fits)
    ]


def _columns(dataset: Dataset) -> DenseColumns:
    """Every group has the columns of the whole data, so factors take a pass for their levels."""
    structure = dataset.structure
    if not structure.factors:
        return DenseColumns(structure)
    levels = dataset.fold(partial(FactorLevels.of, structure), FactorLevels.merge)
    require_some(levels.rows, levels.dropped)
    return DenseColumns(structure, levels.tallies)
