"""Each row's values in the diagnostic and partial regression plots, in the user's units.

The partial regression of term j plots what the other terms leave of x_j against what they leave
of y. With V = (X'WX)^-1, those are

    u = X V e_j / V_jj    and    u beta_j + residual
"""

from collections.abc import Sequence

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.diagnostics.row_influence import cooks_distance, standardise
from betahat.numerics.double import Double
from betahat.sums.basis import DesignRows

_NEAR_ONE = 0.5  # past this, leverages are left to the code that guards the digits of 1 - h


def partial_names(term: int) -> tuple[str, str]:
    """The names of the two columns of a term's partial regression."""
    return f"term {term}", f"response {term}"


class PlottedValues:
    """Maps rows and their residuals to named columns. It keeps no reference to the data.

    They are "fitted", "residual", "weighted", "leverage", "standardised", "root" (of the size of
    that), "cooks_distance", and the `partial_names` of each of `terms`. A fit that has no
    leverages gets zeros for them.
    """

    def __init__(self, fit: LinearFit, terms: Sequence[int]) -> None:
        self.terms, self.slopes = terms, fit.beta[list(terms)]
        self.response = int(fit.layout.numerics[fit.response_column])
        self.variance, self.parameters = fit.residual_variance, max(fit.parameters, 1)
        self.response_unit, self.residual_unit = fit.response_unit, fit.residual_unit
        self.term_unit = (fit.response_unit / fit.coefficient_unit[list(terms)])[:, None]
        self.projections = _Projections(fit, terms)

    @np.errstate(all="ignore")
    def __call__(self, rows: DesignRows, residuals: np.ndarray) -> dict[str, np.ndarray]:
        complete, weights = rows.complete, rows.single_weights
        # One allocation, filled in place: fresh memory for each column costs more than its sums.
        work = np.empty((4 + 2 * len(self.terms), complete.size))
        fitted, standardised, root, distance = work[:4]
        term_parts, response_parts = np.split(work[4:], 2)
        leverage = self.projections(rows, term_parts)
        residual = weighted = self.response_unit * residuals
        if complete.weights is not None:
            weighted = self.residual_unit * (residuals * np.sqrt(weights))
        np.subtract(complete.numeric(self.response), residual, fitted)
        if complete.block.offset is not None:
            fitted += complete.take(complete.block.offset)
        rest = np.subtract(1, leverage, distance)
        columns = {
            "fitted": fitted,
            "residual": residual,
            "weighted": weighted,
            "leverage": leverage,
            "standardised": standardise(residuals, weights, rest, self.variance, standardised),
            "root": np.sqrt(np.abs(standardised, root), root),
            "cooks_distance": cooks_distance(
                standardised, leverage, rest, self.parameters, distance
            ),
        }
        term_parts = self.term_unit * term_parts
        np.multiply(term_parts, self.slopes[:, None], response_parts)
        response_parts += residual
        for term, *parts in zip(self.terms, term_parts, response_parts, strict=True):
            columns.update(zip(partial_names(term), parts, strict=True))
        return columns


class _Projections:
    """The products with rows: their leverages, and u for each term in working units."""

    def __init__(self, fit: LinearFit, terms: Sequence[int]) -> None:
        self.leverages = fit.leverages() if fit.plain and fit.rank else None
        self.leftovers = self.together = None
        whitener = fit.whitening.whitener
        dense = [whitener.dense.high]
        if terms:
            root = fit.root.high[:, terms].T
            shares = Double(root / np.vecdot(root, root)[:, None])
            leftovers = fit.in_basis(shares @ fit.solution.whitener)
            self.leftovers = fit.variables.basis.prepare(leftovers, whitener.exact)
            dense.insert(0, self.leftovers.dense.high)
        if self.leverages and not whitener.exact and not fit.layout.slots:
            self.together = np.hstack(dense).T.copy()

    def __call__(self, rows: DesignRows, leftovers: np.ndarray) -> np.ndarray:
        """The leverages. `leftovers`, terms x rows, is filled with u."""
        leverage = np.zeros(rows.working.size)
        if self.together is not None:
            # With no factor, one product serves both, in half the time.
            for piece in rows.pieces(2 * len(self.together)):
                products = self.together @ rows.working.rounded(piece)
                leftovers[:, piece] = products[: len(leftovers)]
                whitened = products[len(leftovers) :]
                np.einsum("ij,ij->j", whitened, whitened, out=leverage[piece])
            leverage *= rows.single_weights
            if leverage.max(initial=0) < _NEAR_ONE:
                return leverage
        elif self.leftovers is not None:
            for piece, values in rows.times(self.leftovers):
                leftovers[:, piece] = values.T
        return self.leverages(rows) if self.leverages else leverage
