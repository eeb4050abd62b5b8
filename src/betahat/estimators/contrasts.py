"""Linear functions of the coefficients, R beta, which every test and interval starts from."""

from dataclasses import dataclass

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.restrictions import Reduced, reduce_restrictions
from betahat.numerics.unit import Unit


@dataclass(frozen=True, slots=True)
class Contrasts:
    """A row for each function, in a `unit` of its own that keeps its variance in range."""

    values: Double
    directions: Double  # in the whitened basis: under a meat M, the variance is d'Md
    sizes: np.ndarray  # of the products that were added up to each value
    unit: Unit

    @property
    def estimates(self) -> np.ndarray:
        """In the user's units."""
        return self.unit * self.values.high


def combine(matrix: Double, beta: Double, root: Double, unit: Unit, deviations: Unit) -> Contrasts:
    """`unit` is that of each coefficient, and `deviations` the size of each column of `root`."""
    used = np.flatnonzero(matrix.high.any(0))
    matrix, deviations = matrix[:, used], deviations[used]
    shifts = deviations.times(unit[used]).exponent
    sizes = np.frexp(matrix.high)[1] + shifts
    exponents = np.where(matrix.high != 0, sizes, sizes.min(initial=0)).max(1, initial=-5000)
    matrix = matrix.ldexp(shifts - exponents[:, None])
    columns = deviations[:, None] ** -1 * Double.join([root[:, used].T, beta[used, None]], 1)
    product = _sparse_product(matrix, columns)
    summed = np.abs(matrix.high) @ np.abs(columns.high[:, -1])
    return Contrasts(product[:, -1], product[:, :-1], summed, Unit(exponents))


def _sparse_product(matrix: Double, columns: Double) -> Double:
    """matrix @ columns, quickly where each row names a term or two."""
    most = np.count_nonzero(matrix.high, axis=1).max(initial=0)
    if not 0 < most <= 3:
        return matrix @ columns
    rows, terms = np.arange(len(matrix)), np.argsort(matrix.high == 0, 1, "stable").T
    first, *rest = (matrix[rows, at, None] * columns[at] for at in terms[:most])
    return sum(rest, first)


def independent_restrictions(known: np.ndarray, rows: np.ndarray, spreads: Unit) -> Reduced:
    """The rows [R q] reduced by those before them, and by the `known`, which are not returned."""
    reduced, own = reduce_restrictions(np.vstack([known, rows]), spreads), slice(len(known), None)
    return Reduced(reduced.rows[own], reduced.independent[own], reduced.contradictory[own])
