"""Predictions that include the absorbed effects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from betahat.data.design import Design
from betahat.data.labels import LevelIndex
from betahat.data.rows import Rows
from betahat.numerics.double import Double
from betahat.sums.basis import Basis, Combinations, DesignRows

LARGEST_GAP = 1e-5  # gaps are about one in size, or else solver noise


@dataclass(frozen=True, slots=True)
class Effect:
    """One effect, or one slope of it, over its levels in the rows used. A row for each."""

    index: LevelIndex
    values: Double  # of the residual and then of each aliased term's relation, in working units
    gaps: np.ndarray  # a new row has an estimate only if these sum to zero over its levels


@dataclass(frozen=True, slots=True)
class WithEffects(DesignRows):
    """Rows of the original columns, whose products have the effects taken out.

    A vector is the residual and a matrix is the aliased terms' relations: only theirs are kept.
    """

    effects: tuple[Effect, ...]
    codes: list[np.ndarray]
    variables: list[Double | None]  # what each effect multiplies: for a slope, its variable

    def _shares(self, column: Callable[[Effect], np.ndarray], rows: slice) -> Iterator[np.ndarray]:
        for effect, codes, variable in zip(self.effects, self.codes, self.variables, strict=True):
            share = column(effect).take(codes[rows], 0)
            yield share if variable is None else share * variable.high[rows, None]

    def times_vector(self, vector: Combinations) -> Double:
        result = DesignRows.times_vector(self, vector)
        for effect, codes, variable in zip(self.effects, self.codes, self.variables, strict=True):
            share = effect.values[:, 0][codes]
            result = result - (share if variable is None else share * variable)
        return result

    def times(
        self, matrix: Combinations, by_column: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        for piece, values in DesignRows.times(self, matrix, by_column):
            size = np.abs(values)
            for share in self._shares(lambda effect: effect.values.high[:, 1:], piece):
                values, size = values - share, size + np.abs(share)
            yield piece, np.where(np.abs(values) > 1e-14 * size, values, 0)

    def disconnected(self) -> np.ndarray:
        gaps = reduce(np.add, self._shares(lambda effect: effect.gaps, slice(None)))
        return np.asarray((np.abs(gaps) > LARGEST_GAP).any(1))


@dataclass(frozen=True, slots=True)
class EffectBasis(Basis):
    design: Design
    effects: tuple[Effect, ...]

    def encode(self, part: Rows, size: int | None, refuse_unseen: bool = True) -> WithEffects:
        """A level that an effect lacks is only marked: the fit drops its own singletons."""
        design_rows = Basis.encode(self, part, size, refuse_unseen)
        codes, unseen = [], design_rows.unseen
        for name, effect in zip(self.design.effects, self.effects, strict=False):
            codes.append(effect.index.codes(part.labels(name)))
            if codes[-1].min(initial=0) < 0:
                unseen[name] = codes[-1] < 0
        variables: list[Double | None] = [None] * len(codes)
        for (name, _), variable in zip(self.design.slopes, part.block.slopes, strict=True):
            codes.append(codes[self.design.effects.index(name)])
            variables.append(
                Double(*variable)[:, 0][slice(None) if part.kept is None else part.kept]
            )
        return WithEffects(
            part,
            design_rows.working,
            design_rows.indicators,
            unseen,
            self.effects,
            codes,
            variables,
        )
