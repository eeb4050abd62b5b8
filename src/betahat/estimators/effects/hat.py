"""The pass that tabulates the effects' share of the hat matrix, which scores/effect_hat.py uses."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from betahat.data.fold import merge_each
from betahat.errors import BetahatError, Option, listing
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.demeaning import DemeanedData
from betahat.estimators.effects.panel import Panel
from betahat.estimators.effects.slopes import slope_columns
from betahat.estimators.effects.tables import Nesting, pair_cells, pair_table
from betahat.estimators.variables import HatUse
from betahat.numerics import tuning
from betahat.scores.effect_hat import NO_EFFECTS, EffectHat, LevelProducts
from betahat.sums.group_sums import GroupSums


def effect_hat(demeaned: DemeanedData, panel: Panel, purpose: str, use: HatUse) -> EffectHat:
    """The largest effect is eliminated. For blocks, it is the largest nested in the clusters."""
    coded, sloped = demeaned.coded, {slope.effect for slope in demeaned.demeaning.slopes}
    effects = [e for e in range(len(panel.sizes)) if e in sloped or e not in panel.spare]
    nested = panel.nested if use in ("cluster sums", "cluster blocks") else frozenset()
    if nested.issuperset(effects):
        return NO_EFFECTS
    if len(sloped) > 1 or not nested.issuperset(sloped):
        raise BetahatError(
            f"{purpose} needs leverages, which these absorbed slopes do not give. Write the slopes "
            "as terms, as in y ~ x + C(firm):year | firm. CR2, CR3 and the bootstrap also take "
            "the slopes of one effect that is nested in the clusters."
        )
    candidates = sloped or [e for e in effects if e in nested or use != "cluster blocks"]
    eliminated = sorted(candidates, key=lambda effect: -panel.sizes[effect])[:1]
    kept = [effect for effect in effects if effect not in eliminated]
    _require_few_levels(coded, panel, kept, purpose)

    numbers, size = np.zeros(len(panel.used), np.int32), 0
    for effect in kept + eliminated:
        span = coded.numbering.spans[effect]
        numbers[span] = size + np.cumsum(panel.used[span]) - 1
        size += panel.sizes[effect]
    width = sum(panel.sizes[effect] for effect in kept)
    products = _tabulate(demeaned, panel, numbers, kept, eliminated, use)
    if nested.issuperset(eliminated):  # within a cluster, residuals and terms sum to zero by level
        eliminated, size = [], width
    return EffectHat((*kept, *eliminated), size, numbers, products, products.inverse())


def _tabulate(
    demeaned: DemeanedData,
    panel: Panel,
    numbers: np.ndarray,
    kept: list[int],
    eliminated: list[int],
    use: HatUse,
) -> LevelProducts:
    """Each slope is orthogonal to the rest of its level, and so is eliminated as one more level."""
    from scipy import sparse

    coded, slopes = demeaned.coded, demeaned.demeaning.slopes
    weight_unit = demeaned.demeaning.scaling.root_weight_unit**2
    width, count = (sum(panel.sizes[effect] for effect in some) for some in (kept, eliminated))
    name = coded.data.design.roles.cluster[0] if use == "cluster blocks" else None
    clusters = len(coded.numbering.roles[name]) if name else 1
    pairs = list(combinations_with_replacement(range(len(kept)), 2))
    columns = max(width, 1)  # with no coded effect, one column holds the levels' weights

    def start(each: CodedRows) -> list[Any]:
        rows, levels = each.rows, numbers.take(each.codes[kept + eliminated])
        weights = rows.frequency if use == "unweighted" else rows.total_weights
        if use != "unweighted" and not weight_unit.is_one:
            weights = weight_unit**-1 * (np.ones(rows.size) if weights is None else weights)
        zeros = np.zeros(rows.size, np.int32)
        cluster = each.labels[name].codes if name else zeros
        states = [
            _cells(cluster, levels[a] * width + levels[b], clusters, width**2, weights)
            for a, b in pairs
        ]
        if not eliminated:
            return states
        own, others = levels[-1] - width, levels[:-1] if kept else [zeros]
        values: list[Any] = [column.high for column in slope_columns(slopes, each, False)]
        for sizes in (weights, *(u if weights is None else u * weights for u in values)):
            states += [_cells(own, other, count, columns, sizes) for other in others]
        return [*states, Nesting.of(own, slice(0, count), cluster)]

    states = coded.fold(start, merge_each)
    own = _table(states[: len(pairs)], clusters, width**2)
    if not eliminated:
        none = sparse.csr_array((0, width))
        return LevelProducts(own, none, np.empty(0), sparse.csr_array((clusters, 0)))
    owners, step = np.tile(states.pop().owners, 1 + len(slopes)), max(len(kept), 1)
    starts = range(len(pairs), len(states), step)
    tables = [_table(states[at : at + step], count, columns) for at in starts]
    used = panel.used[coded.numbering.spans[eliminated[0]]]
    weights = np.concatenate([tables[0].sum(1) / step, *(each.weights[used] for each in slopes)])
    means, levels = sparse.vstack(tables, "csr") if slopes else tables[0], np.arange(len(weights))
    _divide_rows(means, np.where(weights > 0, weights, 1))
    members = sparse.csr_array((np.ones(len(levels)), (owners, levels)), (clusters, len(levels)))
    return LevelProducts(own, means if kept else means[:, :0], weights, members)


def _divide_rows(table: Any, divisors: np.ndarray) -> None:
    """In place, and a few rows at a time: the table may have an entry for every row of the data."""
    step = max(tuning.BLOCK_CELLS // table.shape[1], 1)
    for at in range(0, len(divisors), step):
        starts = table.indptr[at : at + step + 1]
        table.data[starts[0] : starts[-1]] /= divisors[at : at + step].repeat(np.diff(starts))


def _cells(
    rows: np.ndarray, columns: np.ndarray, height: int, width: int, weights: np.ndarray | None
) -> GroupSums:
    spans = [slice(0, height), slice(0, width)]
    return pair_cells(np.array([rows, columns]), spans, (0, 1), weights)


def _table(states: list[GroupSums], height: int, width: int) -> Any:
    """The sum of some states of `_cells`, as a sparse matrix."""
    from scipy import sparse

    tables = [pair_table(state, height, width) for state in states]
    return sum(tables[1:], tables[0]) if tables else sparse.csr_array((height, width))


def _require_few_levels(coded: CodedData, panel: Panel, kept: list[int], purpose: str) -> None:
    design, count = coded.data.design, sum(panel.sizes[effect] for effect in kept)
    if count > tuning.MOST_CODED_LEVELS:
        raise BetahatError(
            f"{purpose} must treat the effects {listing(design.effects[e] for e in kept)} as "
            f"terms, and their {count:,} levels are more than the {tuning.MOST_CODED_LEVELS:,} "
            "that it can. Absorb fewer effects. Standard errors need no such step with ",
            Option("vcov", "CR1" if design.roles.cluster else "HC1"),
            ".",
        )
