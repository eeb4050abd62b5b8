"""Variables with the effects taken out, and the fitted effects that predictions put back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from betahat.data.dataset import Dataset, Observations
from betahat.data.design import Design
from betahat.data.labels import LevelIndex
from betahat.data.rows import Rows
from betahat.estimators.effects.connections import spanning_tree
from betahat.estimators.effects.demeaning import DemeanedData, demeaned_scaling
from betahat.estimators.effects.equations import EffectEquations
from betahat.estimators.effects.hat import effect_hat
from betahat.estimators.effects.levels import with_roles_numbered
from betahat.estimators.effects.panel import Panel, nested_effects
from betahat.estimators.effects.prediction import Effect, EffectBasis
from betahat.estimators.effects.slope_equations import SlopeEquations
from betahat.estimators.effects.slopes import of_variables, unidentified_gaps
from betahat.estimators.variables import Absorbed, HatUse, NewEffects, Variables
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.scores.effect_hat import EffectHat
from betahat.scores.scores import Scores
from betahat.scores.whitening import Whitening
from betahat.sums.basis import Basis, DesignRows
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Moments


@dataclass(frozen=True, slots=True)
class EffectTables:
    """Every column's effects, and the rows. A loaded model has neither."""

    demeaned: DemeanedData
    panel: Panel
    equations: EffectEquations | SlopeEquations | None  # where gaps take another solve
    hats: dict[HatUse, EffectHat] = field(default_factory=dict, init=False)  # made when wanted

    def effects(self, combinations: Double) -> tuple[Effect, ...]:
        """Of combinations of the demeaned columns. Each effect but the first is made zero at its
        first level, in every connected group."""
        panel, numbering = self.panel, self.demeaned.coded.numbering
        slopes = self.demeaned.demeaning.slopes
        values = Double.zeros(len(self.demeaned.demeaning.tables[0]), len(combinations))
        for row, column in zip(*np.nonzero(combinations.high), strict=True):
            rounds = [table[:, column] for table in self.demeaned.demeaning.tables]
            total = reduce(Double.__add__, rounds[1:], Double(rounds[0]))
            values[:, row] += total * combinations[row, column]
        values = of_variables(slopes, values)
        used = [panel.used[span] for span in numbering.spans]
        pairs = zip(numbering.effects.values(), used, strict=True)
        indexes = [LevelIndex(index.levels[kept]) for index, kept in pairs]
        blocks = [*enumerate(numbering.spans), *((slope.effect, slope.span) for slope in slopes)]
        tables = [values[span][used[effect]] for effect, span in blocks]
        for child, parent, groups in reversed(spanning_tree(range(len(used)), panel.groups)):
            own, other = (groups.by_level[effect][used[effect]] for effect in (child, parent))
            order = np.argsort(indexes[child].levels, kind="stable")
            firsts = tables[child][order[np.unique(own[order], return_index=True)[1]]]
            tables[child] = tables[child] - firsts[own]
            tables[parent] = tables[parent] + firsts[other]
        gaps = self._gaps(len(values))
        return tuple(
            Effect(indexes[effect], table, gaps[span][used[effect]])
            for (effect, span), table in zip(blocks, tables, strict=True)
        )

    def _gaps(self, count: int) -> np.ndarray:
        """Effects that change no fitted value. Any row that they do change has no estimate."""
        coded, slopes = self.demeaned.coded, self.demeaned.demeaning.slopes
        spans, columns = coded.numbering.spans, []
        for groups in self.panel.groups.values():
            if groups.number > 1:
                columns.append(np.zeros((count, 1)))
                for sign, (effect, numbers) in zip((1, -1), groups.by_level.items(), strict=True):
                    columns[-1][spans[effect], 0] = sign * numbers
        if self.equations is not None:
            columns.append(
                of_variables(slopes, Double(self.equations.null_vectors(coded.map))).high
            )
        return np.hstack([*columns, unidentified_gaps(slopes, count)])


@dataclass(frozen=True, eq=False)
class DemeanedVariables(Variables):
    """`layout`, `scaling` and `equations` are of the demeaned columns."""

    demeaned_moments: Moments
    original_basis: Basis
    summary: Absorbed
    tables: EffectTables | None
    fitted_effects: dict[int, tuple[Effect, ...]] = field(default_factory=dict)  # by response

    @classmethod
    def after(
        cls,
        design: Design,
        moments: Moments,
        demeaned: Moments,
        equations: NormalEquations,
        absorbed: Absorbed,
        tables: EffectTables | None,
    ) -> Self:
        """From the moments before and after demeaning."""
        basis = (
            tables.demeaned.demeaning.basis
            if tables
            else Basis(layout_of(moments), moments.scaling)
        )
        source = tables.demeaned.data.source if tables else None
        layout, scaling = Layout(demeaned.structure, ()), demeaned_scaling(basis)
        return cls(
            design, moments, source, layout, scaling, equations, demeaned, basis, absorbed, tables
        )

    def observations(self, purpose: str) -> Observations:
        self.data(purpose)
        assert self.tables is not None
        return self.tables.demeaned

    def compacted(self, scores: Scores) -> Scores:
        assert self.tables is not None and self.equations.stored is not None
        demeaned, after = self.tables.demeaned, np.where(self.norms > 0, self.norms, np.inf)
        growth = self.equations.stored[0] / after
        return demeaned.demeaning.compacted(scores, demeaned.coded, growth)

    def reading(self, data: Dataset) -> "DemeanedVariables":
        assert self.tables is not None
        coded = with_roles_numbered(self.tables.demeaned.coded, data)
        tables = replace(
            self.tables,
            demeaned=replace(self.tables.demeaned, coded=coded),
            panel=replace(self.tables.panel, nested=nested_effects(coded)),
        )
        return replace(self, design=data.design, source=data.source, tables=tables)

    def release(self) -> None:
        if self.tables is not None:
            self.tables.demeaned.coded.held.clear()
            self.tables.hats.clear()

    @property
    def absorbed(self) -> Absorbed:
        return self.summary

    def absorbed_parameters(self, clustered: bool = False) -> int:
        if clustered and self.tables is not None:
            return self.tables.panel.parameters(clustered)
        return self.summary.parameters

    def effect_hat(self, purpose: str, use: HatUse = "rows") -> EffectHat:
        self.data(purpose)
        assert self.tables is not None
        if use not in self.tables.hats:
            demeaned, panel = self.tables.demeaned, self.tables.panel
            self.tables.hats[use] = effect_hat(demeaned, panel, purpose, use)
        return self.tables.hats[use]

    def absorbed_part(self, response: int) -> Callable[[Rows], np.ndarray]:
        assert self.tables is not None
        column = self.layout.terms + response
        values = np.add.reduce([each[:, column] for each in self.tables.demeaned.demeaning.tables])
        return lambda rows: values.take(rows.effect_codes).sum(0)

    def for_new_rows(self, whitening: Whitening, whitener: Double) -> tuple[Whitening, NewEffects]:
        hat, basis = self.effect_hat("An interval beside absorbed effects"), self.original_basis
        assert self.tables is not None
        # `WithEffects` keeps its first column for the residual.
        effects = self.tables.effects(Double.join([Double.zeros(1, whitener.shape[1]), whitener]))
        used, spans = self.tables.panel.used, self.tables.demeaned.coded.numbering.spans
        numbers = {
            effect: hat.numbers[spans[effect]][used[spans[effect]]] for effect in hat.effects
        }

        def with_effects(rows: Any) -> tuple[DesignRows, np.ndarray | float]:
            levels = np.array([known[rows.codes[effect]] for effect, known in numbers.items()])
            return replace(rows, effects=effects), hat.lengths(levels)

        prepared = basis.prepare(self._of_original_columns(whitener), whitening.whitener.exact)
        # An infinite magnification keeps to whitening row by row, which alone takes effects out.
        return Whitening(basis, prepared, math.inf), with_effects

    def labels_in_the_data(self, name: str, labels: np.ndarray) -> np.ndarray:
        assert self.tables is not None
        return self.tables.demeaned.coded.numbering.roles[name].levels[labels]

    def squares_before_absorbing(self, response: int) -> float:
        assert self.equations.stored is not None
        return float(self.equations.stored[1][self.layout.terms + response] ** 2)

    def original(self, response: int, combinations: Double) -> tuple[Basis, Double]:
        if response not in self.fitted_effects:
            assert self.tables is not None
            self.fitted_effects[response] = self.tables.effects(combinations)
        basis, effects = self.original_basis, self.fitted_effects[response]
        with_effects = EffectBasis(basis.layout, basis.scaling, self.design, effects)
        return with_effects, self._of_original_columns(combinations)

    def _of_original_columns(self, combinations: Double) -> Double:
        intercepts = int(self.original_basis.layout.structure.intercept)
        return Double.join([Double.zeros(len(combinations), intercepts), combinations], 1)
