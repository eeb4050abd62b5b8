"""A regression for each group, from one pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.fold import Fold, Source
from betahat.data.labels import Labels, spell
from betahat.data.rows import complete_rows
from betahat.errors import BetahatError
from betahat.estimators.ols import estimates, least_squares
from betahat.inference.distributions import f_pvalues
from betahat.inference.fitting import classical_models
from betahat.inference.model import Model
from betahat.many.groups.columns import Columns, Levels, check_plain
from betahat.many.groups.pooling import LOG_WEIGHTS, NOBS, Pooling, Share
from betahat.many.groups.reports import Reports, announce, troubles
from betahat.many.groups.rows import GroupSource, Partition
from betahat.many.groups.summing import across_groups
from betahat.numerics import tuning
from betahat.numerics.batched import kernels
from betahat.numerics.batched.records import BatchedMoments
from betahat.numerics.batched.scaling import NO_SCALE
from betahat.numerics.batched.sweep import ROUNDING
from betahat.sums.equations import require_some
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments, Scaling


@dataclass(frozen=True, eq=False)
class GroupModels:
    """One response's regressions. Every array has a row for each group, in the labels' order."""

    design: Design
    partition: Partition
    reports: Reports
    counts: dict[str | int, np.ndarray]
    dropped: dict[str, int]
    moments: BatchedMoments  # in the order in which the groups were met
    places: np.ndarray  # each group's row of `moments`

    @property
    def response(self) -> str:
        return self.design.structure.response_names[self.reports.response]

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """Each group's label in each of the columns that make the groups."""
        pairs = zip(self.partition.by, self.partition.keys, strict=True)
        return {name: key.levels[key.codes] for name, key in pairs}

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        reports = self.reports
        statistics = reports.statistics(self.counts.get(LOG_WEIGHTS, 0.0))
        counted = {name: getattr(reports, name) for name in ("nobs", "df_resid", "rank")}
        return {
            **{name: values.astype(np.int64) for name, values in counted.items()},
            **{name: getattr(reports, name) for name in ("rss", "sigma", "r2", "adj_r2", "fstat")},
            "f_pvalue": f_pvalues(reports.fstat, reports.df_model, reports.df_resid),
            **{name: getattr(statistics, name) for name in ("loglik", "aic", "bic")},
            "digits": np.nan_to_num(reports.digits).astype(np.int64),
        }

    def model(self, group: int) -> Model:
        """One group's whole fit. With factors it takes a pass, and has the group's own levels."""
        design = self.design.with_roles(replace(self.design.roles, by=()))
        nobs = int(self.reports.nobs[group])
        source = GroupSource(self.partition, group, nobs)
        if design.structure.factors:
            moments, found = least_squares(design, source, "drop")
            if moments.nobs != nobs:
                raise BetahatError("The data has changed since it was fitted. Fit it again.")
        else:
            moments = self._moments(group)
            found = estimates(moments)
        return classical_models(design, moments, found, "drop", source)[self.reports.response]

    def _moments(self, group: int) -> Moments:
        structure, sums, place = self.design.structure, self.moments, self.places[group]
        (first, _, width), triangle, scales = self.reports.shape, sums.gram(place), sums.exponents
        # A numeric column can be in several of the design's; any one of them has its sums.
        layout, columns = Layout(structure, ()), np.zeros(len(structure.numerics), int)
        columns[layout.numerics] = np.arange(first, width)
        gram, scaling = triangle[np.ix_(columns, columns)], Scaling(sums.shift[place, columns])
        if scales is not None:
            exponents = np.where(scales[place] == NO_SCALE, 0, scales[place])[columns]
            weight, exponents[0] = int(exponents[0]), 0
            scaling = Scaling(np.ldexp(scaling.shift, exponents), exponents.astype(np.intc), weight)
        counts = {name: float(values[group]) for name, values in self.counts.items()}
        return Moments(
            structure,
            scaling,
            gram,
            ROUNDING * gram.high.diagonal(),
            int(counts[NOBS]),
            counts.get(LOG_WEIGHTS, 0.0),
            {reason: int(counts[reason]) for reason in self.dropped if counts.get(reason)},
        )


def fit_groups(design: Design, source: Source, threads: int | None) -> list[GroupModels]:
    """One for each response, from a design that is not yet surveyed. Its keys make the groups."""
    check_plain(design, "ols_by")
    if design.learnt or design.structure.factors:
        source = source.kept(design.request)
        design = design.surveyed(source)
    pooling = Pooling(design, _columns(design, source), 1 if source.distributed else threads)
    share = pooling.join(source.run(design.request, Fold(pooling.start, pooling.merge)))
    dropped = dict(sorted((+share.dropped).items()))
    require_some(share.rows, dropped)
    shape, names = pooling.columns.shape, pooling.columns.layout.names
    large = tuning.worth_compiling_many(share.rows, share.groups, shape.width)
    summed = share.total(large, threads)
    nobs, strict = share.counts[NOBS], _lacks_level(share)
    table = np.empty((share.groups, *shape.report))

    def solve(part: slice) -> None:
        kernels(large).solve(summed.take(part), nobs[part], strict[part], shape, table[part])

    across_groups(solve, share.groups, threads)

    keys = tuple(map(_in_order, share.keys))
    order = np.lexsort([key.codes for key in reversed(keys)])
    keys = tuple(key.take(order) for key in keys)
    table, strict = table.take(order, 0), strict[order]
    announce(troubles(table, len(names), strict), "groups", partial(_spelled, keys))
    counts = {name: values[order] for name, values in share.counts.items()}
    scales = None if summed.exponents is None else summed.exponents[order]
    partition = Partition(source, design.roles.by, keys)
    return [
        GroupModels(
            design,
            partition,
            Reports(names, shape, response, table[:, response], counts[NOBS], scales),
            counts,
            dropped,
            summed,
            order,
        )
        for response in range(design.structure.responses)
    ]


def _columns(design: Design, source: Source) -> Columns:
    if not design.structure.factors:
        return Columns(design.structure)

    def start(batch: Batch) -> Levels:
        return Levels.of(design.structure, complete_rows(design.encode(batch), design))

    levels = source.run(design.request, Fold(start, Levels.merge))
    require_some(levels.rows, levels.dropped)
    return Columns(design.structure, levels.tallies)


def _lacks_level(share: Share) -> np.ndarray:
    lacks = np.zeros(share.groups)
    for name, rows in share.counts.items():
        if isinstance(name, int):
            lacks[rows == 0] = 1
    return lacks


def _in_order(labels: Labels) -> Labels:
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
