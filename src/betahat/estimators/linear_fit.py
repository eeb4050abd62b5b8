"""One response's coefficients, with what carries their digits into every later step.

Variances are never formed from a rounded covariance matrix. A row or a hypothesis is first taken
to the whitened basis, in which X'WX is the identity, and measured there.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations, Solution
from betahat.numerics.solve import residual_combinations
from betahat.sums.basis import Basis, Combinations
from betahat.sums.layout import Layout
from betahat.sums.moments import Scaling

# Past this much cancellation, products with rows are formed exactly.
_CANCELLATION = 300.0


class LinearFit:
    """Attributes are in working units unless they say otherwise."""

    def __init__(
        self,
        layout: Layout,
        scaling: Scaling,
        equations: NormalEquations,
        solution: Solution,
        response: int,
        minimum_norm: bool = False,
        absorbed: int = 0,
    ) -> None:
        self.layout, self.scaling, self.equations, self.solution = (
            layout,
            scaling,
            equations,
            solution,
        )
        self.response = response
        self.names = layout.names
        self.nobs, self.rank = equations.nobs, solution.rank
        self.absorbed = absorbed  # the parameters of absorbed effects, the constant among them
        self.parameters = self.rank + absorbed  # K
        self.overall: float | None = None  # the response's variation before effects were absorbed
        self.rss = float(solution.rss[response])
        self.minimum_norm = minimum_norm

    @property
    def df_resid(self) -> int:
        return self.nobs - self.parameters

    @property
    def residual_variance(self) -> float:
        return self.rss / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def response_column(self) -> int:
        return self.layout.terms + self.response

    @property
    def response_exponent(self) -> int:
        exponents = self.scaling.exponents
        return (
            0 if exponents is None else int(exponents[self.layout.numerics[self.response_column]])
        )

    @property
    def residual_exponent(self) -> int:
        """A weighted residual is 2 ** this times that in working units."""
        return self.response_exponent + self.scaling.weight_exponent // 2

    @property
    def term_exponents(self) -> np.ndarray:
        """Coefficient j in the user's units is 2 ** this times that in working units."""
        return (
            self.response_exponent - self.scaling.scales[self.layout.numerics[: self.layout.terms]]
        )

    @property
    def undefined(self) -> list[int]:
        """The terms that have no coefficient."""
        return [] if self.minimum_norm else [alias.column for alias in self.solution.aliased]

    @property
    def entangled(self) -> set[int]:
        """The aliased terms, and the terms that they duplicate."""
        return {int(j) for each in self.solution.aliased for j in (each.column, *each.involves)}

    def reported(self, values: np.ndarray) -> np.ndarray:
        """Coefficients or standard errors in the user's units, with NaN at aliased terms."""
        if self.scaling.exponents is not None:
            values = np.ldexp(values, self.term_exponents)
        if self.solution.aliased:
            values = values.copy()
            values[self.undefined] = np.nan
        return values

    @property
    def coef(self) -> np.ndarray:
        """In the user's units."""
        return self.reported(self.solution.coef[self.response])

    @property
    def variances(self) -> np.ndarray:
        """The diagonal of (X'WX)^-1."""
        return self.solution.variances

    @cached_property
    def exact_coef(self) -> Double:
        return -self.equations.unshifted(self.residual_combination)[0, : self.equations.terms]

    @cached_property
    def factor(self) -> Double:
        """F, rank x terms: the covariance is F'MF for the covariance M of the whitened basis."""
        return self.equations.unshifted(self.solution.whitener)

    @cached_property
    def basis(self) -> Basis:
        """A constant column of the user's own can take any value in a new row, so shifts none."""
        if self.layout.structure.intercept:
            return Basis(self.layout, self.scaling)
        return Basis(self.layout, replace(self.scaling, shift=np.zeros_like(self.scaling.shift)))

    def in_basis(self, combinations: Double) -> Double:
        """Combinations of the system's columns, as combinations of the basis's."""
        intercept = self.layout.structure.intercept
        return combinations if intercept else self.equations.unshifted(combinations)

    @cached_property
    def basis_norms(self) -> np.ndarray:
        if self.layout.structure.intercept:
            return np.sqrt(self.equations.gram.high.diagonal())
        return self.equations.norms().uncentred

    @property
    def residual_combination(self) -> Double:
        """(-beta, 1), as one row."""
        return residual_combinations(self.solution.beta)[[self.response]]

    @cached_property
    def residual(self) -> Combinations:
        """Applied to a row, its residual; to a row with no response, minus its shifted fit."""
        vector = self.in_basis(self.residual_combination)
        size = np.abs(vector.high[0]) @ self.basis_norms
        return self.basis.prepare(vector, bool(size > _CANCELLATION * math.sqrt(self.rss)))

    @cached_property
    def magnification(self) -> float:
        """How much whitening can enlarge a rounding error in a row."""
        shifted = np.sqrt(self.equations.gram.high.diagonal())[: self.equations.terms]
        growth = self.basis_norms[: len(shifted)][shifted > 0] / shifted[shifted > 0]
        return self.solution.magnification * float(growth.max(initial=1))

    @property
    def many_levels(self) -> bool:
        """Whether to work on the sparse raw columns in float64, and whiten only at the end.

        That squares the magnification, which here comes from rare levels and does little harm.
        """
        return bool(self.layout.slots) and self.rank > 128 and self.magnification < 10_000

    @cached_property
    def whitener(self) -> Combinations:
        """Takes a row of regressors to the whitened basis."""
        # Rounding errors of rows grow by the magnification only, so this leaves 11 digits.
        exact = self.magnification > _CANCELLATION**2
        return self.basis.prepare(self.in_basis(self.solution.whitener), exact)

    @property
    def score_whitener(self) -> Combinations:
        """Takes a row to the whitened regressors whose products with residuals are the scores."""
        return self.whitener

    @property
    def centred(self) -> bool:
        """Whether the design holds a constant, so that R2 is measured about the mean."""
        return self.equations.constant_column is not None or self.absorbed > 0

    @cached_property
    def slope_squares(self) -> float:
        """What the terms beside a constant explain, formed directly to keep a tiny one's digits."""
        gram, constant_column, terms = (
            self.equations.gram,
            self.equations.constant_column,
            self.equations.terms,
        )
        products = gram[self.response_column, :terms]
        if constant_column is not None:
            mean = (
                gram[self.response_column, constant_column] / gram[constant_column, constant_column]
            )
            products = products - gram[constant_column, :terms] * mean
        if self.rank <= (constant_column is not None) or self.constant_response:
            return 0.0
        return max(float((products * self.solution.beta[self.response]).sum().high), 0.0)

    @property
    def constant_response(self) -> bool:
        if self.rss > 0:
            return False
        squares = self.equations.gram.high[self.response_column, self.response_column]
        return bool(self.equations.norms().centred[self.response_column] ** 2 <= 1e-28 * squares)

    @property
    def within_explained(self) -> float:
        """Of the variation that absorbed effects leave, which is all of it if there are none."""
        return self.slope_squares

    @property
    def within_total(self) -> float:
        return self.slope_squares + self.rss

    @property
    def explained(self) -> float:
        return self.within_explained if self.overall is None else self.overall - self.rss

    @property
    def total(self) -> float:
        """The sum of squares that R2 is measured against."""
        return self.within_total if self.overall is None else self.overall

    def slope_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal whitened rows that span every term but the constant, and their estimates."""
        equations, whitener = self.equations, self.solution.whitener
        columns = [self.response_column] + (
            [] if equations.constant_column is None else [equations.constant_column]
        )
        products = equations.gram[: equations.terms][:, columns]
        if self.solution.magnification > _CANCELLATION:
            whitened = whitener.balanced_product(
                products, equations.gram.balance()[: equations.terms]
            ).high
        else:
            whitened = whitener.high @ products.high
        if equations.constant_column is None:
            return np.eye(self.rank), whitened[:, 0]
        # A reflection that takes the whitened constant to an axis takes the rest to the others.
        normal = whitened[:, 1] / np.linalg.norm(whitened[:, 1])
        normal[0] += math.copysign(1, normal[0])
        directions = np.eye(self.rank)[1:] - np.outer(normal[1:], normal / abs(normal[0]))
        return directions, directions @ whitened[:, 0]
