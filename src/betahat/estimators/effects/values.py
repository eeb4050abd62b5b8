"""The fitted effects of one response, which predictions add and `fit.effects` shows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from betahat.data.design import Design
from betahat.data.labels import LevelIndex
from betahat.errors import BetahatError
from betahat.estimators.effects.coded import CodedData
from betahat.estimators.effects.connections import spanning_tree
from betahat.estimators.effects.demeaning import Within
from betahat.estimators.effects.equations import EffectEquations
from betahat.estimators.effects.panel import Panel
from betahat.estimators.effects.prediction import Effect, EffectBasis
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.reported import Absorbed
from betahat.estimators.sample import Sample
from betahat.formula import spell_effect
from betahat.numerics.double import Double
from betahat.sums.basis import Basis
from betahat.sums.moments import Moments

if TYPE_CHECKING:
    import pandas as pd

    from betahat.inference.model import Model


@dataclass(frozen=True, slots=True)
class Origin:
    """What a fit made here still has, and a loaded one lacks."""

    rows: CodedData
    within: Within
    panel: Panel
    effect_equations: (
        EffectEquations | None
    )  # of three effects or more, whose gaps take another solve


@dataclass(frozen=True)
class Absorption:
    absorbed: Absorbed
    basis: Basis  # of the original columns
    moments: Moments  # of the demeaned ones
    fit: LinearFit
    origin: Origin | None
    loaded: tuple[Effect, ...] = ()

    def sample(self) -> Sample:
        assert self.origin is not None
        return Sample(self.origin.rows, self.origin.within, self.fit, True)

    def not_nested(self) -> int:
        """The parameters of the effects that are not nested in a cluster, and the constant."""
        assert self.origin is not None
        return self.origin.panel.parameters(clustered=True)

    def predicting_basis(self, design: Design) -> Basis:
        return EffectBasis(self.basis.layout, self.basis.scaling, design, self.effects)

    def released(self) -> Absorption:
        """Without the batches that the fit held between its passes."""
        assert self.origin is not None
        rows = replace(self.origin.rows, held=None)
        return replace(self, origin=replace(self.origin, rows=rows))

    @cached_property
    def combinations(self) -> Double:
        """Of the original columns: the residual, and then each aliased term's relation."""
        fit, layout = self.fit, self.basis.layout
        aliased, first = fit.solution.aliased, int(layout.structure.intercept)
        rows = Double.zeros(1 + len(aliased), layout.size)
        rows[:1, first:] = fit.in_basis(fit.residual_combination)
        for row, relation in enumerate(aliased, 1):
            rows[row, first : first + fit.equations.terms] = relation.combination
        return rows

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        if self.origin is None:
            return self.loaded
        within, panel, levels = self.origin.within, self.origin.panel, self.origin.rows.levels
        combinations = self.combinations[:, -within.width :]
        values = Double.zeros(levels.count, len(combinations))
        for row, column in zip(*np.nonzero(combinations.high), strict=True):
            effects = [table[:, column] for table in within.tables]
            total = reduce(Double.__add__, effects[1:], Double(effects[0]))
            values[:, row] += total * combinations[row, column]
        used = [panel.used[span] for span in levels.spans]
        indexes = [LevelIndex(i.levels[kept]) for i, kept in zip(levels.indexes, used, strict=True)]
        tables = [values[span][kept] for span, kept in zip(levels.spans, used, strict=True)]
        for child, parent, groups in reversed(spanning_tree(range(len(used)), panel.groups)):
            own, other = (groups.by_level[effect][used[effect]] for effect in (child, parent))
            order = np.argsort(indexes[child].levels, kind="stable")
            firsts = tables[child][order[np.unique(own[order], return_index=True)[1]]]
            tables[child], tables[parent] = (
                tables[child] - firsts[own],
                tables[parent] + firsts[other],
            )
        gaps = [gap[kept] for gap, kept in zip(_gaps(self.origin), used, strict=True)]
        return tuple(map(Effect, indexes, tables, gaps))


def _gaps(origin: Origin) -> list[np.ndarray]:
    """Effects that change no fitted value. Any row that they do change has no estimate."""
    spans, columns = origin.rows.levels.spans, [np.empty((len(origin.panel.used), 0))]
    for groups in origin.panel.groups.values():
        if groups.number > 1:
            columns.append(np.zeros((len(origin.panel.used), 1)))
            for sign, (effect, numbers) in zip((1, -1), groups.by_level.items(), strict=True):
                columns[-1][spans[effect], 0] = sign * numbers
    if origin.effect_equations is not None:
        columns.append(origin.effect_equations.null_vectors(origin.rows.map))
    gaps = np.hstack(columns)
    return [gaps[span] for span in spans]


def effect_values(model: Model) -> dict[str, pd.Series]:
    """Each effect by level. The first effect carries the constant. Each other one is zero at its
    first level, in every group of levels that the rows connect."""
    import pandas as pd

    absorption = model.absorption
    if absorption is None:
        raise BetahatError("This fit has no absorbed effects. They are written as in y ~ x | firm.")
    basis, results = absorption.basis, {}
    shifts = basis.scaling.working_shift[basis.layout.numerics]
    constant: Double | float = (absorption.combinations[0] * shifts).sum()
    for name, effect in zip(model.design.effects, absorption.effects, strict=True):
        order = np.argsort(effect.index.levels, kind="stable")
        values = (effect.values[order, 0] + constant).high
        levels, constant = effect.index.levels[order], 0.0
        combined = "^" in name and name not in model.design.request.labels
        index = pd.Index(
            spell_effect(model.design, name, levels) if combined else levels.copy(), name=name
        )
        results[name] = pd.Series(np.ldexp(values, model.fit.response_exponent), index, name=name)
    return results
