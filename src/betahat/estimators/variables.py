"""What an estimator is given: the columns of a regression, as their cross-products."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from betahat.data.dataset import Dataset, Observations
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.data.levels import refuse_identifiers
from betahat.data.rows import Rows
from betahat.errors import BetahatError
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.scores.effect_hat import NO_EFFECTS, EffectHat
from betahat.scores.scores import Scores
from betahat.scores.whitening import Whitening
from betahat.sums.basis import Basis, DesignRows
from betahat.sums.cross_products import CrossProducts, moments_of
from betahat.sums.equations import normal_equations, require_rows
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling

# What the effects' share of the hat matrix H is wanted for: any rows, the same without the fit's
# weights, sums over whole clusters, or each cluster's own block H_gg.
HatUse = Literal["rows", "unweighted", "cluster sums", "cluster blocks"]
# From a `FittedEquation`'s rows: rows to whiten, and what effects add to their squared lengths.
NewEffects = Callable[[DesignRows], tuple[DesignRows, np.ndarray | float]]


@dataclass(frozen=True, slots=True)
class Absorbed:
    """What a fit reports of its absorbed effects."""

    names: tuple[str, ...]  # as in the formula: "firm", "industry^year"
    levels: tuple[int, ...]  # how many each effect has in the rows used
    redundant: int  # levels that disconnected groups make redundant, beyond one for each effect
    iterations: int  # of the solver; 0 where the effects came from a direct solution
    tolerance: float  # the error left in the demeaned columns, against their norms
    slopes: int = 0  # what absorbed slopes add to the rank
    fitted_exactly: int = 0  # levels with no more rows than parameters; a loaded model has lost it

    @property
    def parameters(self) -> int:
        """What the effects add to K, the constant included."""
        return 1 + sum(self.levels) - len(self.levels) - self.redundant + self.slopes


@dataclass(frozen=True, eq=False)
class Variables:
    """The terms, any instruments and the responses, as they are in the data.

    `DemeanedVariables` are those with absorbed effects taken out. An estimator cannot tell which
    it has, and that is the theorem of Frisch, Waugh and Lovell.
    """

    design: Design
    moments: Moments  # of the columns as they are in the data
    source: Source | None  # None where the rows are gone, as after loading or merging
    layout: Layout
    scaling: Scaling
    equations: NormalEquations

    @staticmethod
    def of(design: Design, moments: Moments, source: Source | None = None) -> "Variables":
        require_rows(moments)
        layout = layout_of(moments)
        equations, scaling = normal_equations(moments, layout)
        return Variables(design, moments, source, layout, scaling, equations)

    @staticmethod
    def from_rows(data: Dataset, cross_products: CrossProducts) -> "Variables":
        """From one pass."""
        moments = cross_products.over(data.source)
        refuse_identifiers(moments.structure, moments.tallies)
        return Variables.of(data.design, moments, data.source)

    @cached_property
    def basis(self) -> Basis:
        """How rows are read. A constant column of the user's own could vary in new rows, so only
        an intercept allows a shift."""
        shifted = self.layout.structure.intercept
        return Basis(self.layout, self.scaling if shifted else self.scaling.unshifted())

    def in_basis(self, combinations: Double) -> Double:
        """Combinations of the equations' columns, as combinations of the basis's."""
        shifted = self.layout.structure.intercept
        return combinations if shifted else self.equations.unshifted(combinations)

    @cached_property
    def norms(self) -> np.ndarray:
        """Of the basis's columns."""
        if self.layout.structure.intercept:
            return np.sqrt(self.equations.gram.high.diagonal())
        return self.equations.norms().uncentred

    def data(self, purpose: str) -> Dataset:
        """The rows, or a refusal that says what needed them."""
        if self.source is None:
            raise BetahatError(
                f"{purpose} needs the rows, and this model holds only their moments: it was "
                "loaded, merged or updated. Fit it on the data itself."
            )
        return Dataset(self.source, self.design, not self.moments.dropped)

    def observations(self, purpose: str) -> Observations:
        """The rows of these columns."""
        return self.data(purpose)

    def compacted(self, scores: Scores) -> Scores:
        """The same scores, in the form that is cheapest to sum by group. It serves nothing else."""
        return scores

    def exact_gram(self, purpose: str) -> tuple[Double, float]:
        """The cross-products of the basis's columns and their rounding, from one more pass."""
        rows, scaling = self.observations(purpose), self.basis.scaling
        start = partial(
            moments_of, structure=rows.structure, exact=True, size=rows.size, scaling=scaling
        )
        moments = rows.fold(start, Moments.merge).rescaled(scaling)
        return self.basis.layout.gram(moments), moments.relative_rounding

    def reading(self, data: Dataset) -> "Variables":
        """The same rows, read with other roles."""
        return replace(self, design=data.design, source=data.source)

    def release(self) -> None:
        """Let go of any rows that were held for the passes of the fit."""

    @property
    def absorbed(self) -> Absorbed | None:
        return None

    def absorbed_parameters(self, clustered: bool = False) -> int:
        """What effects add to K. A `clustered` correction leaves out those nested in a cluster."""
        return 0

    def effect_hat(self, purpose: str, use: HatUse = "rows") -> EffectHat:
        """The effects' share of the hat matrix, or a refusal that says what needed it."""
        return NO_EFFECTS

    def absorbed_part(self, response: int) -> Callable[[Rows], np.ndarray] | None:
        """What gives the part of the response that effects took out of `observations`, if any."""
        return None

    def for_new_rows(self, whitening: Whitening, whitener: Double) -> tuple[Whitening, NewEffects]:
        """What the variance of a prediction needs. `whitener` is that of `whitening`."""
        return whitening, lambda rows: (rows, 0.0)

    def labels_in_the_data(self, name: str, labels: np.ndarray) -> np.ndarray:
        """From the labels that `observations` has for a role's column."""
        return labels

    def squares_before_absorbing(self, response: int) -> float | None:
        return None

    def original(self, response: int, combinations: Double) -> tuple[Basis, Double]:
        """Combinations of the basis's columns, as they apply to rows of the data itself."""
        return self.basis, combinations
