"""A regression for each group: beta_g = (X_g'W_g X_g)^-1 X_g'W_g y_g, from one pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.labels import Labels, spell
from betahat.errors import DataChanged
from betahat.estimators.attempts import attempts
from betahat.estimators.ols import fits_of
from betahat.estimators.variables import Variables
from betahat.inference.distributions import f_pvalues
from betahat.inference.fitting import models_of
from betahat.inference.model import Model
from betahat.many.columns import DenseColumns, FactorLevels, check_design
from betahat.many.fits import BatchedFits, doubt_swamped, warn_of_troubles
from betahat.many.groups.pooling import LOG_WEIGHTS, NOBS, Counts, gather_groups
from betahat.many.groups.source import GroupSource, Partition
from betahat.many.groups.summing import across_groups
from betahat.numerics import tuning
from betahat.numerics.batched import kernels
from betahat.numerics.batched.records import BatchedMoments
from betahat.numerics.batched.scaling import NO_SCALE
from betahat.numerics.batched.sweep import ROUNDING
from betahat.numerics.solve import solve_exactly
from betahat.numerics.unit import Unit
from betahat.sums.equations import require_some
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments
from betahat.sums.precision import Precision
from betahat.sums.scaling import Scaling


@dataclass(frozen=True, eq=False)
class GroupModels:
    """One response's regressions. Every array has a row for each group, in the labels' order."""

    design: Design
    partition: Partition
    fits: BatchedFits
    counts: Counts
    dropped: dict[str, int]
    moments: BatchedMoments  # in the order in which the groups were met
    places: np.ndarray  # each group's row of `moments`
    precision: Precision

    @property
    def response(self) -> str:
        return self.design.structure.response_names[self.fits.response]

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """Each group's label in each of the columns that make the groups."""
        pairs = zip(self.partition.by, self.partition.keys, strict=True)
        return {name: key.levels[key.codes] for name, key in pairs}

    def column(self, name: str) -> np.ndarray:
        """One of the results by its name, with a row for each group."""
        return self.fits.column(name)

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        """Each group's numbers, by their names in a Fit."""
        fits, found = self.fits, self.fits.statistics
        df_model = fits.rank - found.centred
        fstat = found.fstat(found.explained_squares, df_model)
        return {
            "nobs": fits.nobs.astype(np.int64),
            "df_resid": found.df_resid.astype(np.int64),
            "rank": fits.rank.astype(np.int64),
            **{name: getattr(found, name) for name in ("rss", "sigma", "r2", "adj_r2")},
            "fstat": fstat,
            "f_pvalue": f_pvalues(fstat, df_model, found.df_resid),
            **{name: getattr(found, name) for name in ("loglik", "aic", "bic")},
            "digits": np.nan_to_num(fits.digits).astype(np.int64),
        }

    def model(self, group: int) -> Model:
        """One group's whole fit. With factors it takes a pass, and has the group's own levels.

        It is solved in double-double, as the group's row of the frames was, and has its digits.
        """
        design = self.design.with_roles(replace(self.design.roles, by=()))
        nobs, response = int(self.fits.nobs[group]), self.fits.response
        source, error = GroupSource(self.partition, group, nobs), self.fits.error[group]
        if design.structure.factors:
            for cross_products in attempts(Dataset(source, design), None):
                variables = Variables.of(design, cross_products.over(source), source)
                if (solution := solve_exactly(variables.equations)).accurate:
                    break
            if variables.moments.nobs != nobs:
                raise DataChanged
            # Sums by cell shift fewer columns, so they can have fewer digits than dense ones.
            error = max(error, solution.error[response])
        else:
            variables = Variables.of(design, self._moments(group), source)
            solution = solve_exactly(variables.equations)
        solution.error[response] = error
        return models_of(fits_of(variables, solution, "drop"))[response]

    def _moments(self, group: int) -> Moments:
        """The sums that the group's row was solved from. The design has no factor."""
        structure, sums, place = self.design.structure, self.moments, self.places[group]
        (first, _, width), triangle, scales = self.fits.shape, sums.gram(place), sums.exponents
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


def fit_groups(dataset: Dataset, threads: int | None) -> list[GroupModels]:
    """One for each response, from a design that is not yet surveyed."""
    check_design(dataset.design, "ols_by")
    dataset = (dataset.kept() if dataset.structure.factors else dataset).surveyed()
    design, columns = dataset.design, _columns(dataset)
    data, shape, names = gather_groups(dataset, columns, threads), columns.shape, columns.names
    dropped = dict(sorted((+data.dropped).items()))
    require_some(data.rows, dropped)
    large = tuning.worth_compiling_many(data.rows, data.groups, shape.width)
    moments, lacks_level = data.moments(large, threads), data.lacks_level
    table, loadings = np.empty((data.groups, *shape.report)), columns.loadings(data.precision)

    def solve(part: slice) -> None:
        nobs = data.counts[NOBS][part]
        kernels(large).solve(
            moments.take(part), nobs, lacks_level[part], shape, loadings, table[part]
        )

    across_groups(solve, data.groups, threads)
    doubt_swamped(table, moments.exponents, shape, data.counts[NOBS], data.precision)

    keys = tuple(map(_sorted_levels, data.labels))
    order = np.lexsort([key.codes for key in reversed(keys)])
    keys, table = tuple(key.take(order) for key in keys), table.take(order, 0)
    warn_of_troubles(table, len(names), lacks_level[order], "groups", partial(_spelled, keys))
    counts = {name: values[order] for name, values in data.counts.items()}
    nobs, log_weights = counts[NOBS], counts.get(LOG_WEIGHTS, 0.0)
    exponents = None if moments.exponents is None else moments.exponents[order]
    partition = Partition(dataset.source, design.roles.by, keys)
    fits = [
        BatchedFits(names, shape, response, table[:, response], exponents, nobs, log_weights)
        for response in range(design.structure.responses)
    ]
    return [
        GroupModels(design, partition, each, counts, dropped, moments, order, data.precision)
        for each in fits
    ]


def _columns(dataset: Dataset) -> DenseColumns:
    """Every group has the columns of the whole data, so factors take a pass for their levels."""
    structure = dataset.structure
    if not structure.factors:
        return DenseColumns(structure)
    levels = dataset.fold(partial(FactorLevels.of, structure), FactorLevels.merge)
    require_some(levels.rows, levels.dropped)
    return DenseColumns(structure, levels.tallies)


def _sorted_levels(labels: Labels) -> Labels:
    """The same labels, with only the levels used, sorted."""
    labels = labels.used()
    levels = labels.levels
    if levels.dtype.kind == "O":
        order = np.array(sorted(range(len(levels)), key=levels.tolist().__getitem__), np.intp)
    else:
        order = np.argsort(levels, kind="stable")
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    return Labels(ranks[labels.codes], levels[order])


def _spelled(keys: tuple[Labels, ...], group: int) -> str:
    return ", ".join(repr(spell(key.levels[key.codes[[group]]])[0][:80]) for key in keys)
