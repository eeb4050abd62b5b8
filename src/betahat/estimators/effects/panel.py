"""The pass that tabulates a panel's levels, and what a fit keeps of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.fold import merge_each
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.connections import Groups, connect, redundant_levels
from betahat.estimators.effects.demeaning import Within
from betahat.estimators.effects.equations import EffectEquations
from betahat.estimators.effects.tables import Nesting, level_sums, pair_cells, pair_table, pairs_of
from betahat.numerics.double import Double
from betahat.numerics.sliced import leading_bits, power_above
from betahat.sums.group_sums import GroupSums


@dataclass(frozen=True, slots=True)
class Panel:
    used: np.ndarray  # which levels have rows, once the singletons are gone
    sizes: tuple[int, ...]  # how many of each effect's do
    groups: dict[tuple[int, int], Groups]
    nested: frozenset[int]  # the effects that are nested in a cluster

    def parameters(self, clustered: bool = False) -> int:
        """What the effects and the constant add to K."""
        counted = [e for e in range(len(self.sizes)) if not (clustered and e in self.nested)]
        levels = sum(self.sizes[effect] - 1 for effect in counted)
        return 1 + levels - redundant_levels(counted, self.groups)


def tabulate(
    rows: CodedData, counts: np.ndarray, within: Within
) -> tuple[Panel, EffectEquations, np.ndarray]:
    """The last is the weighted sum of each column by level."""
    levels, clusters = rows.levels, rows.levels.design.roles.cluster
    spans, count, effects = levels.spans, levels.count, levels.design.effects
    pairs = pairs_of(spans)
    weighted = levels.design.roles.weights is not None or within.scaling.weight_exponent != 0
    tabled: list[tuple[int, ...]] = [*pairs] or ([(0,)] if weighted else [])
    trials = [(e, name) for name in clusters for e in range(len(spans)) if effects[e] != name]

    def start(placed: CodedRows) -> list[Any]:
        (values, _), numbers = within.demean(placed)
        codes, weights = placed.codes, numbers.weights
        if weights is not None:
            values *= weights[:, None]
        states: list[Any] = [level_sums(values, codes, count, numbers.compiled)]
        states += [pair_cells(codes, spans, pair, weights) for pair in tabled]
        owners = dict(zip(clusters, placed.clusters, strict=True))
        return states + [Nesting.of(codes[e], spans[e], owners[name]) for e, name in trials]

    sums, *states = rows.fold(start, merge_each)
    cells, nestings = states[: len(tabled)], states[len(tabled) :]
    nested = {e for (e, _), found in zip(trials, nestings, strict=True) if found.owners is not None}
    nested |= {effects.index(name) for name in clusters if name in effects}
    sizes, used = [span.stop - span.start for span in spans], counts > 0

    def finish(at: int) -> tuple[Any, Groups]:
        table = pair_table(cells[at], sizes[pairs[at][0]], sizes[pairs[at][1]])
        return table, connect(pairs[at], table, used[spans[pairs[at][1]]])

    threaded = rows.map if within.compiled else map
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
        frozenset(nested),
    )
    # An effect such as industry beside firm: each of its levels is a connected group.
    spare = {
        pair[1] for pair, found in panel.groups.items() if found.number == panel.sizes[pair[1]]
    }
    return panel, EffectEquations(spans, weights, tables, spare, within.compiled), sums.total()[0]


def exact_sums(rows: CodedData, within: Within, bounds: np.ndarray) -> np.ndarray:
    """The weighted sums by level of what is left of each column, which nearly cancel.

    No sum of absolute values exceeds its column's bound. So the leading bits of every term lie on
    one grid and add exactly, and the rest is too small for its rounding to matter.
    """
    count, ceilings = rows.levels.count, power_above(4 * bounds)

    def start(placed: CodedRows) -> GroupSums:
        strip, numbers = within.demean(placed)
        values = Double(*strip)
        if numbers.weights is not None:
            values = values * numbers.weights[:, None]
        leading = leading_bits(values.high, np.resize(ceilings, values.shape[1]), 51)
        both = np.hstack([leading, (values.high - leading) + values.low])
        return level_sums(both, placed.codes, count, numbers.compiled)

    return np.add(*np.hsplit(rows.fold(start, GroupSums.merge).total()[0], 2))
