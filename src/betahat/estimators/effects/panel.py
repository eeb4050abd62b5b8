"""The pass that tabulates a panel's levels, and what a fit keeps of it."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.fold import merge_each
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.connections import Components, connect, redundant_levels
from betahat.estimators.effects.demeaning import Demeaning
from betahat.estimators.effects.equations import EffectEquations
from betahat.estimators.effects.slope_equations import SlopeCrossings, SlopeEquations
from betahat.estimators.effects.tables import Nesting, level_sums, pair_cells, pair_table, pairs_of
from betahat.numerics.double import Double
from betahat.numerics.sliced import leading_bits, power_above
from betahat.sums.group_sums import GroupSums


@dataclass(frozen=True, slots=True)
class Panel:
    used: np.ndarray  # which levels have rows, once the singletons are gone
    sizes: tuple[int, ...]  # how many of each effect's do
    groups: dict[tuple[int, int], Components]
    nested: frozenset[int]  # the effects that are nested in a cluster
    slopes: int = 0  # what slopes add to the rank

    @property
    def spare(self) -> set[int]:
        """Effects that add nothing, as industry beside firm: each level is a connected group."""
        groups = self.groups.items()
        return {second for (_, second), found in groups if found.number == self.sizes[second]}

    def parameters(self, clustered: bool = False) -> int:
        """What the effects and the constant add to K."""
        counted = [e for e in range(len(self.sizes)) if not (clustered and e in self.nested)]
        levels = sum(self.sizes[effect] - 1 for effect in counted)
        return 1 + levels + self.slopes - redundant_levels(counted, self.groups)


def tabulate(
    coded: CodedData, counts: np.ndarray, demeaning: Demeaning
) -> tuple[Panel, EffectEquations | SlopeEquations, np.ndarray]:
    """The panel, the equations D'WD of its effects, and D'W[X y] as levels x columns."""
    spans, count = coded.numbering.spans, coded.numbering.count
    pairs, trials = pairs_of(spans), _NestingTrials(coded)
    weighted = coded.data.design.roles.weights is not None or demeaning.scaling.weight_exponent != 0
    tabled: list[tuple[int, ...]] = [*pairs] or ([(0,)] if weighted else [])
    total, crossings = count + demeaning.slope_count, SlopeCrossings(spans, demeaning.slopes)

    def start(each: CodedRows) -> list[Any]:
        (values, _), weights, slopes = demeaning.columns(each)
        if weights is not None:
            values *= weights[:, None]
        sums = level_sums(values, each.codes, total, demeaning.compiled)
        for codes, slope in slopes:
            products = values * slope.high[:, None]
            sums = sums.merge(level_sums(products, codes[None], total, demeaning.compiled))
        cells = [pair_cells(each.codes, spans, pair, weights) for pair in tabled]
        return [sums, *cells, *crossings.start(each.codes, slopes, weights), *trials.start(each)]

    sums, *states = coded.fold(start, merge_each)
    cells, states = states[: len(tabled)], states[len(tabled) :]
    crossed, nested = states[: len(crossings.pairs)], trials.nested(states[len(crossings.pairs) :])
    sizes, used = [span.stop - span.start for span in spans], counts > 0

    def finish(at: int) -> tuple[Any, Components]:
        table = pair_table(cells[at], sizes[pairs[at][0]], sizes[pairs[at][1]])
        return table, connect(pairs[at], table, used[spans[pairs[at][1]]])

    threaded = coded.map if demeaning.compiled else map
    finished = dict(zip(pairs, threaded(finish, range(len(pairs))), strict=True))
    tables = {pair: table for pair, (table, _) in finished.items()}
    weights = counts.astype(np.float64)
    if weighted and pairs:
        largest = pairs[0][0]
        weights[spans[largest]] = tables[pairs[0]].sum(1)
        for _, effect in pairs[: len(spans) - 1]:
            weights[spans[effect]] = tables[largest, effect].sum(0)
    elif weighted:
        weights[:] = pair_table(cells[0], count, 1).sum(1)
    panel = Panel(
        used,
        tuple(int(np.count_nonzero(used[span])) for span in spans),
        {pair: groups for pair, (_, groups) in finished.items()},
        nested,
    )
    if demeaning.slopes:
        equations = crossings.equations(weights, tables, crossed)
        return (
            replace(panel, slopes=equations.rank - panel.parameters()),
            equations,
            sums.total()[0],
        )
    return (
        panel,
        EffectEquations(spans, weights, tables, panel.spare, demeaning.compiled),
        sums.total()[0],
    )


def exact_sums(coded: CodedData, demeaning: Demeaning, bounds: np.ndarray) -> np.ndarray:
    """The weighted sums by level of what is left of each column, which nearly cancel.

    No sum of absolute values exceeds its column's bound. So the leading bits of every term lie on
    one grid and add exactly, and the rest is too small for its rounding to matter.
    """
    count, ceilings = coded.numbering.count + demeaning.slope_count, power_above(4 * bounds)

    def sums(values: Double, codes: np.ndarray) -> GroupSums:
        leading = leading_bits(values.high, np.resize(ceilings, values.shape[1]), 51)
        both = np.hstack([leading, (values.high - leading) + values.low])
        return level_sums(both, codes, count, demeaning.compiled)

    def start(each: CodedRows) -> GroupSums:
        strip, weights, slopes = demeaning.columns(each)
        values = Double(*strip) if weights is None else Double(*strip) * weights[:, None]
        by_slope = (sums(values * slope[:, None], codes[None]) for codes, slope in slopes)
        return reduce(GroupSums.merge, by_slope, sums(values, each.codes))

    return np.add(*np.hsplit(coded.fold(start, GroupSums.merge).total()[0], 2))


class _NestingTrials:
    """The fold that finds which effects are nested in a cluster."""

    def __init__(self, coded: CodedData) -> None:
        effects, clusters = list(coded.numbering.effects), coded.data.design.roles.cluster
        self.spans = coded.numbering.spans
        self.same = {at for at, effect in enumerate(effects) if effect in clusters}
        self.pairs = [
            (at, name) for at in range(len(effects)) if at not in self.same for name in clusters
        ]

    def start(self, each: CodedRows) -> list[Nesting]:
        return [
            Nesting.of(each.codes[at], self.spans[at], each.labels[name]) for at, name in self.pairs
        ]

    def nested(self, states: list[Nesting]) -> frozenset[int]:
        found = zip(self.pairs, states, strict=True)
        return frozenset(self.same | {at for (at, _), state in found if state.owners is not None})


def nested_effects(coded: CodedData) -> frozenset[int]:
    trials = _NestingTrials(coded)
    return trials.nested(coded.fold(trials.start, merge_each) if trials.pairs else [])
