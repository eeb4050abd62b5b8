"""A quick look at the rank of cross-products, by Cholesky's method in float64."""

import numpy as np

_NUDGE = 1e-12  # it lets Cholesky's method pass an aliased column
_ALIASED = 1e-7  # a smaller squared pivot is what the nudge alone leaves


def nudged_pivots(gram: np.ndarray, nudge: float) -> np.ndarray | None:
    """The squared pivots once the diagonal is made 1 + nudge, or None if one is not positive.

    A column of zeros has the nudge alone.
    """
    norms = np.sqrt(gram.diagonal())
    scales = 1 / np.where(norms > 0, norms, 1)
    matrix = gram * scales
    matrix *= scales[:, None]
    matrix.flat[:: len(matrix) + 1] += nudge
    try:
        return np.linalg.cholesky(matrix).diagonal() ** 2
    except np.linalg.LinAlgError:
        return None


def seem_independent(gram: np.ndarray) -> np.ndarray:
    """Whether each column seems not to be a combination of earlier ones. In doubt, none does."""
    pivots = nudged_pivots(gram, _NUDGE)
    return np.zeros(len(gram), bool) if pivots is None else pivots > _ALIASED
