"""Predictions that include the absorbed effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betahat.data.design import Design
from betahat.data.labels import LevelIndex
from betahat.data.rows import Rows
from betahat.numerics.double import Double
from betahat.sums.basis import Basis, Combinations, DesignRows

_GAP = 1e-5  # gaps are about one in size, or else solver noise


@dataclass(frozen=True, slots=True)
class Effect:
    """One effect's levels in the rows used. The arrays have a row for each."""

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

    def times_vector(self, vector: Combinations) -> Double:
        result = DesignRows.times_vector(self, vector)
        for effect, codes in zip(self.effects, self.codes, strict=True):
            result = result - effect.values[:, 0][codes]
        return result

    def times(self, matrix: Combinations) -> Iterator[tuple[slice, np.ndarray]]:
        for piece, values in DesignRows.times(self, matrix):
            size = np.abs(values)
            for effect, codes in zip(self.effects, self.codes, strict=True):
                share = effect.values.high[:, 1:][codes[piece]]
                values, size = values - share, size + np.abs(share)
            yield piece, np.where(np.abs(values) > 1e-14 * size, values, 0)

    def disconnected(self) -> np.ndarray:
        pairs = zip(self.effects, self.codes, strict=True)
        gaps = np.add.reduce([effect.gaps.take(codes, 0) for effect, codes in pairs])
        return np.asarray((np.abs(gaps) > _GAP).any(1))


@dataclass(frozen=True, slots=True)
class EffectBasis(Basis):
    design: Design
    effects: tuple[Effect, ...]

    def encode(self, part: Rows, size: int | None, refuse_unseen: bool = True) -> WithEffects:
        """A level that an effect lacks is only marked: the fit drops its own singletons."""
        design_rows = Basis.encode(self, part, size, refuse_unseen)
        codes, unseen = [], design_rows.unseen
        for name, effect in zip(self.design.effects, self.effects, strict=True):
            codes.append(effect.index.codes(part.labels(name)))
            if codes[-1].min(initial=0) < 0:
                unseen[name] = codes[-1] < 0
        return WithEffects(
            part, design_rows.working, design_rows.indicators, unseen, self.effects, codes
        )
