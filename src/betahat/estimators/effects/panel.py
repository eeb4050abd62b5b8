"""The pass that tabulates a panel's levels, and what a fit keeps of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.fold import merge_each
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.connections import Components, connect, redundant_levels
from betahat.estimators.effects.demeaning import Demeaning
from betahat.estimators.effects.equations import EffectEquations
from betahat.estimators.effects.slope_equations import SlopeCrossings, SlopeEquations
from betahat.estimators.effects.tables import Nesting, pair_cells, pair_table, pairs_of
from betahat.numerics import tuning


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
    crossings = SlopeCrossings(spans, demeaning.slopes)

    def start(each: CodedRows) -> list[Any]:
        columns = demeaning.columns(each)
        weights, slopes = columns.numbers.weights, columns.levels[len(spans) :]
        cells = [pair_cells(each.codes, spans, pair, weights) for pair in tabled]
        crossed = crossings.start(each.codes, slopes, weights)
        return [demeaning.level_sums(columns, False), *cells, *crossed, *trials.start(each)]

    state, *states = demeaning.fold(coded, start, merge_each)
    sums = demeaning.total(state)
    cells, states = states[: len(tabled)], states[len(tabled) :]
    crossed, nested = states[: len(crossings.pairs)], trials.nested(states[len(crossings.pairs) :])
    sizes, used = [span.stop - span.start for span in spans], counts > 0

    def finish(at: int) -> tuple[Any, Components]:
        table = pair_table(cells[at], sizes[pairs[at][0]], sizes[pairs[at][1]])
        return table, connect(pairs[at], table, used[spans[pairs[at][1]]])

    threaded = coded.map if coded.size > tuning.MOST_BATCH_ROWS else map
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
        return replace(panel, slopes=equations.rank - panel.parameters()), equations, sums
    return panel, EffectEquations(spans, weights, tables, panel.spare, demeaning.compiled), sums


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
            Nesting.of(each.codes[at], self.spans[at], each.labels[name].codes)
            for at, name in self.pairs
        ]

    def nested(self, states: list[Nesting]) -> frozenset[int]:
        found = zip(self.pairs, states, strict=True)
        return frozenset(self.same | {at for (at, _), state in found if state.owners is not None})


def nested_effects(coded: CodedData) -> frozenset[int]:
    trials = _NestingTrials(coded)
    return trials.nested(coded.fold(trials.start, merge_each) if trials.pairs else [])
