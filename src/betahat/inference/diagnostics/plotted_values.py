"""Each row's values in the diagnostic and partial regression plots, in the user's units.

The partial regression of term j plots what the other terms leave of x_j against what they leave
of y. With V = (X'WX)^-1, those are

    u = X V e_j / V_jj    and    u beta_j + residual
"""

from collections.abc import Sequence

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.diagnostics.projection import Projected, Projector
from betahat.inference.diagnostics.row_influence import cooks_distance, standardise
from betahat.scores.leverage import Lengths
from betahat.sums.basis import DesignRows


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
        self.leverages = fit.leverages() if fit.plain and fit.rank else None
        lengths = self.leverages.lengths if self.leverages else Lengths(fit.whitening)
        root = fit.root.high[:, list(terms)].T
        self.projector = Projector(fit, lengths, root / np.vecdot(root, root)[:, None])

    @np.errstate(all="ignore")
    def __call__(
        self, rows: DesignRows, residuals: np.ndarray, projected: Projected
    ) -> dict[str, np.ndarray]:
        """`projected` is what `projector` gives for the rows."""
        complete, weights = rows.complete, rows.single_weights
        # One allocation, filled in place: fresh memory for each column costs more than its sums.
        work = np.empty((4 + len(self.terms), complete.size))
        (fitted, standardised, root, distance), response_parts = work[:4], work[4:]
        leverage = (
            self.leverages(rows, projected.lengths) if self.leverages else np.zeros(len(root))
        )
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
        term_parts = self.term_unit * projected.along
        np.multiply(term_parts, self.slopes[:, None], response_parts)
        response_parts += residual
        for term, *parts in zip(self.terms, term_parts, response_parts, strict=True):
            columns.update(zip(partial_names(term), parts, strict=True))
        return columns
