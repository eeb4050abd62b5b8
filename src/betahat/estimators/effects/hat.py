"""The pass that tabulates the effects' share of the hat matrix, which scores/effect_hat.py uses."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from betahat.data.fold import merge_each
from betahat.errors import BetahatError, Option, listing
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.panel import Panel
from betahat.estimators.effects.tables import Nesting, pair_cells, pair_table
from betahat.estimators.variables import HatUse
from betahat.numerics import tuning
from betahat.numerics.unit import Unit
from betahat.scores.effect_hat import NO_EFFECTS, EffectHat, LevelProducts


def effect_hat(
    coded: CodedData, panel: Panel, weight_unit: Unit, purpose: str, use: HatUse
) -> EffectHat:
    """The largest effect is eliminated. For blocks, it is the largest nested in the clusters."""
    effects = [effect for effect in range(len(panel.sizes)) if effect not in panel.spare]
    nested = panel.nested if use in ("cluster sums", "cluster blocks") else frozenset()
    design = coded.data.design
    sloped = [design.effects.index(name) for name, _ in design.slopes]
    if nested.issuperset(effects + sloped):
        return NO_EFFECTS
    if sloped:
        raise BetahatError(
            f"{purpose} needs the leverages of the absorbed slopes, which are not computed. Write "
            "the slopes as terms, as in y ~ x + C(firm):year | firm. With clusters, it is enough "
            "to absorb only what is nested in them, as in y ~ x + C(year) | firm[year]."
        )
    candidates = [effect for effect in effects if effect in nested or use != "cluster blocks"]
    eliminated = sorted(candidates, key=lambda effect: -panel.sizes[effect])[:1]
    kept = [effect for effect in effects if effect not in eliminated]
    _require_few_levels(coded, panel, kept, purpose)

    numbers, size = np.zeros(len(panel.used), np.int32), 0
    for effect in kept + eliminated:
        span = coded.numbering.spans[effect]
        numbers[span] = size + np.cumsum(panel.used[span]) - 1
        size += panel.sizes[effect]
    width = sum(panel.sizes[effect] for effect in kept)
    products = _tabulate(coded, numbers, kept, eliminated, slice(width, size), weight_unit, use)
    if nested.issuperset(eliminated):  # within a cluster, residuals and terms sum to zero by level
        eliminated, size = [], width
    return EffectHat((*kept, *eliminated), size, numbers, products, products.inverse())


def _tabulate(
    coded: CodedData,
    numbers: np.ndarray,
    kept: list[int],
    eliminated: list[int],
    span: slice,  # of the eliminated levels' numbers
    weight_unit: Unit,
    use: HatUse,
) -> LevelProducts:
    from scipy import sparse

    width, count = span.start, span.stop - span.start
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
        cluster = each.labels[name] if name else zeros

        def cells(first: np.ndarray, second: np.ndarray, height: slice, length: int) -> Any:
            return pair_cells(
                np.array([first, second]), [height, slice(0, length)], (0, 1), weights
            )

        states = [
            cells(cluster, levels[a] * width + levels[b], slice(0, clusters), width**2)
            for a, b in pairs
        ]
        if eliminated:
            states += [
                cells(levels[-1], other, span, columns) for other in [*levels[:-1]] or [zeros]
            ]
            states.append(Nesting.of(levels[-1], span, cluster))
        return states

    def table(states: list[Any], *shape: int) -> Any:
        tables = [pair_table(state, *shape) for state in states] or [sparse.csr_array(shape)]
        return sum(tables[1:], tables[0])

    states = coded.fold(start, merge_each)
    owners = states.pop().owners if eliminated else np.empty(0, np.int32)
    means = table(states[len(pairs) :], count, columns)
    weights = means.sum(1) / max(len(kept), 1)
    means.data /= weights.repeat(np.diff(means.indptr))
    members = sparse.csr_array((np.ones(count), (owners, np.arange(count))), (clusters, count))
    own = table(states[: len(pairs)], clusters, width**2)
    return LevelProducts(own, means if kept else means[:, :0], weights, members)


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
