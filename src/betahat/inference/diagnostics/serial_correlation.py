"""The Durbin-Watson statistic d = e'Ae / e'e, and its distribution on the fit's own design.

A is D'D, where D takes steps from row to row. For whitened rows Z, M = I - ZZ' and m = n - K,
independent normal errors give (Durbin and Watson 1950)

    E d = tr(MA) / m,    var d = 2 (tr(MAMA) - m (E d)^2) / (m (m + 2))

Both traces follow from the steps of Z. The p-value is that of the beta distribution on [0, 4] with
this mean and variance (Durbin and Watson 1971).
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from betahat.inference.diagnostics.projection import Projected, Projector
from betahat.scores.leverage import Lengths
from betahat.sums.basis import DesignRows


@dataclass(frozen=True, slots=True)
class Steps:
    """Sums over the steps s_i between neighbours in a stretch of rows."""

    residual_squares: float  # of the residuals' steps
    products: Any  # the sum of s_i s_i', for the regressors' steps
    lagged: float  # the sum of s_i's_(i+1), in the whitened basis
    head: np.ndarray  # the first two rows, or as many as there are
    tail: np.ndarray  # and the last two


class Neighbours:
    """The fold that gives `Steps`. It keeps no reference to the data.

    A row is its residual and then its whitened regressors, times the root of its weight. With many
    levels it holds instead the numeric columns, and where each indicator puts which of them.
    """

    def __init__(self, lengths: Lengths) -> None:
        self.whitener, self.inverse = lengths.whitener, lengths.inverse

    def values(self, rows: DesignRows, residuals: np.ndarray) -> np.ndarray:
        """All of some rows, for `start`."""
        if self.inverse is None:
            pieces = (_whitened(rows, residuals, *each) for each in rows.times(self.whitener))
        else:
            pieces = (self._sparse(rows, residuals, piece) for piece in rows.pieces(0))
        return np.concatenate([np.empty((0, self._width(rows))), *pieces])

    def visit(
        self, rows: DesignRows, residuals: np.ndarray, projector: Projector
    ) -> tuple[Steps, Projected]:
        """The rows' steps, taken while the projector has them whitened, and what it gives."""
        if rows.complete.frequency is None and (compiled := projector.compiled(rows, residuals)):
            lengths, along, products, lagged, ends = compiled
            steps = Steps(products[0, 0], products[1:, 1:], lagged[1:].sum(), ends[:2], ends[2:])
            return steps, Projected(lengths, along)
        found: list[Steps] = []
        projected = projector(
            rows, lambda piece, z: found.append(self.start(_whitened(rows, residuals, piece, z)))
        )
        if self.inverse is not None:
            found = [self.start(self._sparse(rows, residuals, at)) for at in rows.pieces(0)]
        return reduce(self.merge, found or [self.start(self.values(rows, residuals))]), projected

    def _width(self, rows: DesignRows) -> int:
        if self.inverse is None:
            return 1 + self.whitener.raw.shape[1]
        return 1 + 2 * (rows.working.width + len(rows.indicators))

    def _sparse(self, rows: DesignRows, residuals: np.ndarray, piece: slice) -> np.ndarray:
        numbers = rows.working.rounded(piece) * _root_weights(rows, piece)
        dense = np.indices(numbers.shape)[0] + len(self.whitener.raw)
        entries = [*numbers, *(numbers[j] for _, j in rows.indicators)]
        columns = [*dense, *(at[piece] for at, _ in rows.indicators)]
        return _repeated(rows, piece, np.column_stack([residuals[piece], *entries, *columns]))

    def start(self, values: np.ndarray) -> Steps:
        return Steps(*self._sums(values), values[:2].copy(), values[-2:].copy())

    def _sums(self, values: np.ndarray) -> tuple[Any, Any, Any]:
        if self.inverse is None:
            steps = values[1:] - values[:-1]
            products, lagged = steps.T @ steps, np.einsum("ij,ij", steps[1:, 1:], steps[:-1, 1:])
            return products[0, 0], products[1:, 1:], lagged
        from scipy import sparse

        entries, columns = np.split(values[:, 1:], 2, 1)
        places = np.indices(columns.shape)[0].ravel(), columns.ravel().astype(np.intp)
        matrix = sparse.csr_array((entries.ravel(), places), (len(values), len(self.inverse)))
        changes, steps = np.diff(values[:, 0]), matrix[1:] - matrix[:-1]
        lagged = (steps[1:].T @ steps[:-1]).multiply(self.inverse).sum()
        return changes @ changes, steps.T @ steps, lagged

    def merge(self, first: Steps, later: Steps) -> Steps:
        if not len(first.head) or not len(later.head):
            return first if len(first.head) else later
        # What the seam adds is what the rows around it have together, and not apart.
        seam = map(self._sums, (np.vstack([first.tail, later.head]), first.tail, later.head))
        squares, products, lagged = (both - a - b for both, a, b in zip(*seam, strict=True))
        return Steps(
            first.residual_squares + later.residual_squares + squares,
            first.products + later.products + products,
            first.lagged + later.lagged + lagged,
            np.vstack([first.head, later.head])[:2],
            np.vstack([first.tail, later.tail])[-2:],
        )

    def mean_and_variance(self, steps: Steps, nobs: int, df: int) -> tuple[float, float]:
        """Of the statistic, where the errors are independent."""
        products = steps.products if self.inverse is None else steps.products @ self.inverse
        trace = float(np.trace(products))  # of Z'AZ; that of Z'AAZ is 2 (trace - lagged)
        mean = (2 * (nobs - 1) - trace) / df
        squares = 6 * nobs - 8 - 4 * (trace - steps.lagged) + float((products * products.T).sum())
        return mean, 2 * (squares - df * mean**2) / (df * (df + 2))


def _whitened(rows: DesignRows, residuals: np.ndarray, piece: slice, z: np.ndarray) -> np.ndarray:
    values = np.empty_like(z, shape=(len(z), 1 + z.shape[1]))
    values[:, 0] = residuals[piece]
    np.multiply(z.T, _root_weights(rows, piece), values.T[1:])
    return _repeated(rows, piece, values)


def _root_weights(rows: DesignRows, piece: slice) -> np.ndarray | float:
    weights, frequency = rows.working.weights, rows.complete.frequency
    if weights is None:
        return 1.0
    return np.sqrt(weights[piece] if frequency is None else weights[piece] / frequency[piece])


def _repeated(rows: DesignRows, piece: slice, values: np.ndarray) -> np.ndarray:
    """A row's copies lie side by side, and two make all the steps that more would."""
    frequency = rows.complete.frequency
    return values if frequency is None else values.repeat(1 + (frequency[piece] > 1), 0)


def two_sided_pvalue(statistic: float, mean: float, variance: float) -> float:
    from scipy import special

    size = (mean * (4 - mean) / variance - 1) / 4
    a, b, share = size * mean, size * (4 - mean), statistic / 4
    return 2 * float(min(special.betainc(a, b, share), special.betainc(b, a, 1 - share)))
