"""Factors beside absorbed effects, as in an event study. Their indicators F stay codes.

With A the effects of F, a demeaned row is a sum of rows of tables: F~ = F - D A. For all the
demeaned columns X~,

    F~'W X~ = F'W X~ - A' (D'W X~)

Both terms are sums by level, which cost in proportion to the columns, and not to their square. They
are formed exactly. The second is as small as the solver's error, so float64 can multiply it by A.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from betahat.data.fold import State, merge_each
from betahat.data.rows import Rows
from betahat.data.structure import Structure
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.demeaning import DemeanedData, Demeaning, EncodedRows
from betahat.estimators.effects.level_sums import LevelSums, level_sums, total
from betahat.numerics import tuning
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.by_level import as_rows, padded, subtract, total_of
from betahat.numerics.double import Double
from betahat.numerics.products import entries_of
from betahat.numerics.strip import Strip
from betahat.scores.scores import Scores
from betahat.scores.whitening import Whitening
from betahat.sources.blas import same_bits
from betahat.sums.basis import Basis, Combinations, DesignRows
from betahat.sums.cross_products import moments_of
from betahat.sums.layout import layout_of
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling

_SUM_ROUNDING = 2e-29  # of exact sums by level, against the norms before demeaning
_MOST_CANCELLATION = 3000


def demeaning_of(moments: Moments, coded: CodedData) -> Demeaning:
    """A demeaning with no tables yet, which keeps factors as codes unless they have few levels."""
    basis, numbering = Basis(layout_of(moments), moments.scaling), coded.numbering
    options = basis, coded.work, len(numbering.effects), numbering.count
    indicators, dense = basis.layout.size - len(basis.layout.dense), Demeaning(*options)
    wide = dense.compiled and indicators >= tuning.CODED_COLUMNS
    return FactorDemeaning(*options) if wide else dense


@dataclass(frozen=True, eq=False)
class FactorDemeaning(Demeaning):
    """It works on the numeric columns Z, followed by those of F, and on tables in that order.

    After the effects' levels come F's raw columns, as more levels.
    """

    @property
    def dense_width(self) -> int:
        """How many columns Z has."""
        return len(self.basis.scaling.shift) - 1

    @cached_property
    def places(self) -> np.ndarray:
        """The position in [Z F] of each demeaned column."""
        layout = self.basis.layout
        places, coded = layout.numerics - 1, np.ones(layout.size, bool)
        coded[layout.dense] = False
        places[coded] = self.dense_width + np.arange(np.count_nonzero(coded))
        return places[layout.size - self.width :]

    @property
    def indicators(self) -> np.ndarray:
        """Which of the demeaned columns are F's."""
        return np.flatnonzero(self.places >= self.dense_width)

    @cached_property
    def raw_table(self) -> np.ndarray:
        """What each raw column adds to [Z F], negated so that it too is subtracted."""
        layout, coded = self.basis.layout, self.indicators
        columns = layout.from_raw(Double(np.eye(layout.raw_size))).high[:, -self.width :]
        table = np.zeros((layout.raw_size, padded(self.places.max() + 1)))
        table[:, self.places[coded]] = -columns[:, coded]
        return table

    @cached_property
    def number_tables(self) -> list[np.ndarray]:
        """The effects of Z. A column that is only in products with F has none."""
        return self._placed(
            np.flatnonzero(self.places < self.dense_width), padded(self.dense_width)
        )

    @cached_property
    def factor_tables(self) -> list[np.ndarray]:
        """A, with zeros in the place of Z."""
        return self._placed(self.indicators, self.raw_table.shape[1])

    def _placed(self, columns: np.ndarray, width: int) -> list[np.ndarray]:
        sources = np.full(width, -1)
        sources[self.places[columns]] = columns
        tables = [table.take(sources, 1) for table in self.tables]
        for table in tables:
            table[:, sources < 0] = 0
        return tables

    def columns(self, coded: CodedRows) -> EncodedRows:
        """The demeaned Z, with the entries of the effects and of F."""
        rows, levels = self._encoded(coded)
        numbers = rows.working
        indicators = [entries_of(numbers, *each) for each in rows.indicators]
        if tables := list(product(levels, self.number_tables)):
            demeaned = subtract(numbers, tables, self.exact).first(self.dense_width)
            numbers = as_rows(demeaned, True).weighted(numbers.weights)
        return EncodedRows(numbers, levels, indicators)

    def level_sums(self, columns: EncodedRows, exact: bool) -> LevelSums:
        """The sums of the demeaned [Z F] by level, and by raw column too if they are `exact`."""
        numbers, levels, indicators = columns
        tables = [*product(levels, self.factor_tables), *product(indicators, [self.raw_table])]
        raw = [each._replace(codes=each.codes + self.table_rows) for each in indicators]
        shape = self.table_rows + len(self.raw_table), self.raw_table.shape[1]
        return level_sums(numbers, levels + raw if exact else levels, shape, tables, exact)

    def total(self, state: LevelSums) -> np.ndarray:
        sums = super().total(state)[: self.table_rows]
        sums = sums.take(np.resize(self.places, padded(self.width)), 1)
        sums[:, self.width :] = 0
        return sums

    def moments(self, coded: CodedData, norms: np.ndarray, errors: np.ndarray) -> Moments:
        scaling = self._scaling_of(self.dense_width)
        structure = Structure(self.basis.layout.structure.numerics, 0, (), ())

        def start(each: CodedRows) -> list[Any]:
            columns = self.columns(each)
            rows = each.with_columns(columns.numbers.strips, each.codes)
            dense = moments_of(rows, structure, True, self.size, scaling)
            return [dense, self.level_sums(columns, True)]

        dense, state = self.fold(coded, start, merge_each)
        dense = dense.rescaled(scaling)
        gram = self._gram(dense.gram, total(state), coded.numbering.spans[0])
        after = np.sqrt(gram.high.diagonal())
        before = after.copy()
        before[1 + self.indicators] = norms[self.indicators]
        rounding = before * (_SUM_ROUNDING * after + 8 * UNIT * np.append(0, errors))
        return replace(
            dense, structure=self.structure, scaling=self.scaling, gram=gram, rounding=rounding
        )

    def _gram(self, dense: Double, sums: np.ndarray, first_effect: slice) -> Double:
        """[1 X~]'W[1 X~], from the cross-products of [1 Z] and the sums by level."""
        by_level, by_raw = sums[: self.table_rows], total_of(sums[self.table_rows :])
        left, own = by_level[:, 0] + by_level[:, 1], self.places[self.indicators]
        products = self.basis.layout.from_raw(by_raw.T)[:, -self.width :].T[self.indicators]
        for table in self.factor_tables:
            products -= (table.T @ left)[own]

        gram, numeric = Double.zeros(*[1 + left.shape[1]] * 2), slice(len(dense))
        gram[numeric, numeric] = dense
        gram[1 + own, 0], gram[1 + own, 1:] = left[first_effect].sum(0)[own], products
        gram[numeric, 1 + own] = gram[1 + own, numeric].T
        gram[1 + own[:, None], 1 + own] = (products[:, own] + products[:, own].T) * 0.5
        gone = np.flatnonzero(gram.high.diagonal() < 0)  # an absorbed column can round below zero
        gram[gone, gone] = 0.0
        order = np.append(0, 1 + self.places)
        return gram[order[:, None], order]

    def compacted(self, scores: Scores, coded: CodedData, growth: np.ndarray) -> Scores:
        sample, whitening = scores.sample, scores.whitening
        # Scores by codes are formed in float64, which suffices wherever demeaning in it did.
        cancels = growth[self.indicators].max() * whitening.magnification > _MOST_CANCELLATION
        if (self.exact and cancels) or sample.residual.exact or whitening.whitener.exact:
            return scores
        # The values of slopes and of indicators come after Z, as further numeric columns.
        slots = self.basis.layout.slots
        valued = [False] * self.effects + [True] * len(self.slopes)
        valued += [bool(numeric) for slot in slots for numeric in slot.numerics]
        numerics = np.where(valued, self.dense_width + np.cumsum(valued), 0)
        width = self.dense_width + sum(valued)
        basis = _BasisOfCodes(sample.basis.layout, self._scaling_of(width), numerics.tolist())

        def by_codes(combinations: Combinations) -> Combinations:
            placed = np.zeros((self.raw_table.shape[1], combinations.raw.shape[1]))
            np.add.at(placed, self.places, combinations.raw.high)
            dense = np.pad(placed[: self.dense_width], ((1, width - self.dense_width), (0, 0)))
            raw = np.vstack(
                [reduce(np.add, self.factor_tables) @ -placed, self.raw_table @ -placed]
            )
            return Combinations(Double(raw), Double(dense), False)

        # On large tables, BLAS's threads would also be left spinning through the next pass.
        with same_bits(max(self.width, self.table_rows // 100)):
            residual, whitener = by_codes(sample.residual), by_codes(whitening.whitener)
        rows, rank = _RowsWithCodes(coded, self), whitening.rank
        table = np.pad(whitener.raw.high, ((0, 0), (0, padded(rank) - rank)))
        return Scores(
            replace(sample, observations=rows, basis=basis, residual=residual),
            Whitening(basis, whitener, whitening.magnification, table),
        )

    def with_codes(self, coded: CodedRows) -> Rows:
        """Z demeaned, with each row's codes and their values, in working units."""
        numbers, levels, indicators = self.columns(coded)
        values = [each.high[:, None] for each in (*levels, *indicators) if each.high is not None]
        codes = [each.codes for each in levels]
        codes += [each.codes + self.table_rows for each in indicators]
        strips = *numbers.strips, *map(Strip, values)
        return coded.with_columns(strips, np.array(codes, np.int32))

    def _scaling_of(self, columns: int) -> Scaling:
        """A scaling that leaves columns as they are, since they are in working units already."""
        return Scaling(np.zeros(1 + columns), None, self.scaling.weight_exponent)


@dataclass(frozen=True, slots=True)
class _BasisOfCodes(Basis):
    """Its raw columns are the levels of the effects, and then F's own raw columns."""

    numerics: list[int]  # the column of values that goes with each row of codes

    def encode(self, part: Rows, size: int | None, refuse_unseen: bool = True) -> DesignRows:
        indicators = list(zip(part.effect_codes, self.numerics, strict=True))
        return replace(Basis.encode(self, part, size), indicators=indicators)


@dataclass(frozen=True, slots=True)
class _RowsWithCodes(DemeanedData):
    demeaning: FactorDemeaning

    def fold(self, start: Callable[[Rows], State], merge: Callable[[State, State], State]) -> State:
        demeaning = self.demeaning
        return demeaning.fold(self.coded, lambda each: start(demeaning.with_codes(each)), merge)
