"""The normal equations and their solution, in working units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.numerics.double import Double

PROMISE = 1e-12  # of |coefficient| + standard error, and of each standard error
ALIAS_TOLERANCE = 4e-15  # of the norms in a relation: what rounding of stored values can explain
EXACT_ROUNDING = 1e-25  # relative rounding below this comes only from exact products


class ColumnNorms(NamedTuple):
    uncentred: np.ndarray
    centred: np.ndarray  # about the mean where there is an anchor, and else about zero too


@dataclass(slots=True)
class NormalEquations:
    """[X y]'W[X y] for shifted columns: column j is x_j - lift_j x_anchor.

    The anchor is a constant column, such as the intercept. Only columns after it are shifted, so
    each run of leading columns spans what it did before.
    """

    gram: Double
    terms: int  # the columns after these are responses
    nobs: int
    rounding: float  # the entries' error, against the product of the two columns' norms
    constant_column: int | None = None
    shift: Double | None = None  # present where there is an anchor
    diagonal: slice | None = None  # many columns that are orthogonal to each other
    noise: np.ndarray | None = None  # norm of each column's error beyond that of storing it
    stored: tuple[np.ndarray, np.ndarray] | None = None  # `norms` before any projection

    def unshifted(self, combinations: Double) -> Double:
        """Rows that combine the shifted columns, as combinations of the original ones."""
        if self.shift is None:
            return combinations
        result = combinations.copy()
        result[:, self.constant_column] = self.unshifted_constant(combinations)
        return result

    def unshifted_constant(self, combinations: Double) -> Double:
        """The only column that `unshifted` changes."""
        assert self.shift is not None
        moved = np.flatnonzero(self.shift.high[: combinations.shape[1]])
        return (
            combinations[:, self.constant_column]
            - (combinations[:, moved] * self.shift[moved]).T.sum()
        )

    def norms(self) -> ColumnNorms:
        """Of the original columns."""
        squares = self.gram.diagonal()
        if self.constant_column is None or self.shift is None:
            return ColumnNorms(np.sqrt(squares.high), np.sqrt(squares.high))
        sums, weight = (
            self.gram[self.constant_column],
            self.gram[self.constant_column, self.constant_column],
        )
        means = sums / weight
        centred = np.sqrt((squares - means * sums).high.clip(0))
        uncentred = np.hypot(centred, (means + self.shift).high * np.sqrt(weight.high))
        return ColumnNorms(uncentred, centred)

    def subset(self, terms: np.ndarray, responses: np.ndarray) -> "NormalEquations":
        """Some columns regressed on others. Keep the anchor first wherever there is one."""
        columns = np.concatenate([terms, responses]).astype(np.intp)
        constant_column = (
            None
            if self.constant_column is None
            else int(np.flatnonzero(columns == self.constant_column)[0])
        )
        diagonal = None
        if self.diagonal is not None:
            inside = np.flatnonzero((terms >= self.diagonal.start) & (terms < self.diagonal.stop))
            if len(inside) and inside[-1] - inside[0] == len(inside) - 1:
                diagonal = slice(int(inside[0]), int(inside[-1]) + 1)
        return NormalEquations(
            self.gram[np.ix_(columns, columns)],
            len(terms),
            self.nobs,
            self.rounding,
            constant_column,
            None if self.shift is None else self.shift[columns],
            diagonal,
            None if self.noise is None else self.noise[columns],
            self.stored and (self.stored[0][columns], self.stored[1][columns]),
        )


def sheared(gram: Double, constant_column: int | None, by: Double | None) -> Double:
    """The cross-products once by_j times the anchor is added to each column j."""
    assert constant_column is not None and by is not None
    gram = gram + gram[:, constant_column, None] * by
    return gram + by[:, None] * gram[constant_column]


@dataclass(frozen=True, slots=True)
class Relation:
    """A combination of columns that is zero, or nearly so."""

    column: int  # the latest column in it, whose coefficient is one
    combination: Double  # of the shifted terms
    involves: np.ndarray  # the earlier original columns that it needs
    tolerance: float  # the norm at or below which it counts as zero


@dataclass(slots=True)
class Solution:
    """Rows are combinations of the system's shifted terms, with zeros at aliased ones."""

    beta: Double  # responses x terms
    whitener: Double  # rank x terms: W, with W X'X W' = I and (X'X)^-1 = W'W
    coef: np.ndarray  # responses x terms, for the original columns
    variances: np.ndarray  # the diagonal of the original columns' (X'X)^-1
    rss: np.ndarray  # one for each response
    error: np.ndarray  # one for each response, in the terms of PROMISE
    magnification: float  # the norm of W for columns of unit length
    aliased: tuple[Relation, ...] = ()
    near_duplicates: tuple[Relation, ...] = ()  # kept, though within 1e-7 of other columns

    @property
    def rank(self) -> int:
        return len(self.whitener)
