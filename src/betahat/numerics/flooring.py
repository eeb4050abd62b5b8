"""Setting the negative eigenvalues of F'MF to zero, where F's columns may be 1e300 apart.

With F = U S V', that matrix is V (S U'MU S) V'. LAPACK's usual methods lose what is small in such
graded matrices, and Jacobi's keeps it (Demmel and Veselic, 1992).
"""

import numpy as np

_MOST_FOR_JACOBI = 256  # columns; it is far slower


def floored(middle: np.ndarray, factor: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """The M that gives the floored matrix. Column j of F is that of `factor` times 2^exponent."""
    used = factor.any(0)
    own = np.frexp(np.abs(factor[:, used]).max(0))[1]
    # Gaps too wide to matter are narrowed, so that squares stay in range.
    columns = np.ldexp(factor[:, used], _narrowed(own + exponents[used], 100, 900) - own)
    scales, axes = _decomposed(columns)
    fractions, powers = np.frexp(scales)
    scales = np.ldexp(fractions + (scales == 0), _narrowed(powers, 32, 450))
    graded = scales[:, None] * (axes.T @ middle @ axes) * scales
    if len(graded) > _MOST_FOR_JACOBI:
        # Largest first and lower triangle, which serves moderately graded matrices.
        sizes, vectors = np.linalg.eigh(graded, "L")
    else:
        sizes, vectors = _by_rotations(graded)
    root = axes @ (vectors * np.sqrt(sizes.clip(0)) / scales[:, None])
    return root @ root.T


def _decomposed(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """S and U."""
    if len(columns) > _MOST_FOR_JACOBI:
        axes, scales, _ = np.linalg.svd(columns, full_matrices=False)
        return scales, axes
    from scipy.linalg import lapack

    scales, _, axes, *_ = lapack.dgejsv(columns.T, joba=2, jobr=0, jobp=0)
    return scales, axes


def _by_rotations(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors. Each step clears the entries of many disjoint pairs at once."""
    size, matrix = len(matrix), (matrix + matrix.T) / 2
    vectors, positions = np.eye(size), np.arange(size)
    for _ in range(30):
        roots = np.sqrt(np.abs(matrix.diagonal()))
        if (np.abs(np.triu(matrix, 1)) <= 1e-15 * roots[:, None] * roots).all():
            break
        for total in range(size):
            first = positions[positions < (total - positions) % size]
            second = (total - first) % size
            across, gap = matrix[first, second], matrix[second, second] - matrix[first, first]
            angles = np.arctan2(np.where(gap < 0, -2, 2) * across, np.abs(gap))[:, None] / 2
            cosines, sines = np.cos(angles), np.sin(angles)
            for rows in (matrix, matrix.T, vectors.T):
                one, other = rows[first], rows[second]
                rows[first], rows[second] = (
                    cosines * one - sines * other,
                    sines * one + cosines * other,
                )
            matrix[first, second] = matrix[second, first] = 0
    return matrix.diagonal(), vectors


def _narrowed(powers: np.ndarray, widest_gap: int, deepest: int) -> np.ndarray:
    """Exponents in the same order, of which the largest is zero."""
    order, narrowed = np.argsort(-powers), np.empty_like(powers)
    narrowed[order] = np.diff(powers[order], prepend=powers.max()).clip(-widest_gap).cumsum()
    return narrowed.clip(-deepest)
