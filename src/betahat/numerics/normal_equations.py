"""The normal equations and their solution, in working units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.numerics.double import Double

PROMISE = 1e-12  # of |coefficient| + standard error, and of each standard error
ALIAS_TOLERANCE = 4e-15  # of the norms in a relation: what rounding of stored values can explain
EXACT_ROUNDING = 1e-25  # relative rounding below this comes only from exact products


class ColumnNorms(NamedTuple):
    uncentred: np.ndarray
    centred: np.ndarray  # about the mean where there is a constant, and else about zero too


@dataclass(slots=True)
class NormalEquations:
    """[X y]'W[X y] for shifted columns: column j is x_j less shift_j times the constant column.

    That is the intercept, or a constant of the user's own. Only columns after it are shifted, so
    each run of leading columns spans what it did before.
    """

    gram: Double
    terms: int  # the columns after these are responses
    nobs: int
    rounding: float  # the entries' error, against the product of the two columns' norms
    constant_column: int | None = None
    shift: Double | None = None  # present where there is a constant column
    diagonal: slice | None = None  # many columns that are orthogonal to each other
    noise: np.ndarray | None = None  # norm of each column's error beyond that of storing it
    stored: tuple[np.ndarray, np.ndarray] | None = None  # `norms` before any projection
    precision: np.ndarray | None = None  # 4 x columns: how they were stored; see sums/precision.py
    unevenness: float = 1.0  # of the weights in fast sums: sqrt(n sum w^2) / sum w

    @property
    def xx(self) -> np.ndarray:
        """X'WX, rounded to float64."""
        return self.gram.high[: self.terms, : self.terms]

    @property
    def xy(self) -> np.ndarray:
        """X'Wy, with a column for each response."""
        return self.gram.high[self.terms :, : self.terms].T

    @property
    def yy(self) -> np.ndarray:
        """y'Wy, for each response."""
        return self.gram.high.diagonal()[self.terms :]

    @property
    def border(self) -> tuple[Double, Double]:
        """y'WX and y'Wy in full, with a row and an entry for each response."""
        return self.gram[self.terms :, : self.terms], self.gram.diagonal()[self.terms :]

    @property
    def squares(self) -> np.ndarray:
        """The weighted sum of squares of each column."""
        return self.gram.high.diagonal()

    def unshifted_xx(self) -> np.ndarray:
        """X'WX of the original columns."""
        if self.shift is None or not (shift := self.shift.high[: self.terms]).any():
            return self.xx
        gram = self.xx + self.xx[:, self.constant_column, None] * shift
        gram += shift[:, None] * gram[self.constant_column]
        return gram

    def times(self, combinations: Double, columns: slice | list[int]) -> Double:
        """The exact products of combinations of the leading columns with some of the columns."""
        width = combinations.shape[1]
        return combinations.balanced_product(
            self.gram[:width, columns], self.gram.balance()[:width]
        )

    def extended(self, combinations: Double) -> "NormalEquations":
        """With combinations of all the columns as further ones, for `subset` to choose from."""
        products, loadings = self.times(combinations, slice(None)), np.abs(combinations.high)
        own = combinations.balanced_product(products.T, self.gram.balance())
        gram = Double.join(
            [Double.join([self.gram, products.T], 1), Double.join([products, own], 1)]
        )
        shift = self.shift and Double.join([self.shift, (combinations * self.shift).T.sum()])

        def carried(errors: np.ndarray) -> np.ndarray:
            return np.append(errors, loadings @ errors)

        uncentred, centred = map(carried, self.stored or self.norms())
        noise = None if self.noise is None else carried(self.noise)
        stored, more = (uncentred, centred), ((0, 0), (0, len(combinations)))
        precision = None if self.precision is None else np.pad(self.precision, more)
        return replace(
            self, gram=gram, shift=shift, noise=noise, stored=stored, precision=precision
        )

    def unshifted(self, combinations: Double) -> Double:
        """Rows that combine the shifted columns, as combinations of the original ones."""
        if self.shift is None:
            return combinations
        result = combinations.copy()
        result[:, self.constant_column] = self.unshifted_constant(combinations)
        return result

    def roughly_unshifted(self, combinations: np.ndarray) -> np.ndarray:
        """The same in float64, which serves where little cancels."""
        if self.shift is None:
            return combinations
        result = combinations.copy()
        result[:, self.constant_column] -= combinations @ self.shift.high[: combinations.shape[1]]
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
        """Some columns regressed on others. Keep the constant first wherever there is one."""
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
            None if self.precision is None else self.precision[:, columns],
            self.unevenness,
        )


def sheared(gram: Double, constant_column: int | None, by: Double | None) -> Double:
    """The cross-products once by_j times the constant column is added to each column j."""
    assert constant_column is not None and by is not None
    gram, moved = gram.copy(), np.flatnonzero(by.high)
    gram[:, moved] += gram[:, constant_column, None] * by[moved]
    gram[moved] += by[moved, None] * gram[constant_column]
    return gram


@dataclass(frozen=True, slots=True)
class Relation:
    """A combination of columns that is zero, or nearly so."""

    column: int  # the latest column in it, whose coefficient is one
    combination: Double  # of the shifted terms
    involves: np.ndarray  # the earlier original columns that it needs
    tolerance: float  # the norm at or below which it counts as zero


@dataclass(slots=True)
class Solution:
    """Rows are combinations of the shifted terms, with zeros at aliased ones."""

    beta: Double  # responses x terms
    whitener: Double  # rank x terms: R, with R X'WX R' = I and (X'WX)^-1 = R'R
    coef: np.ndarray  # responses x terms, for the original columns
    variances: np.ndarray  # the diagonal of the original columns' (X'X)^-1
    rss: np.ndarray  # one for each response
    error: np.ndarray  # one for each response, in the terms of PROMISE
    magnification: float  # the norm of R for columns of unit length
    aliased: tuple[Relation, ...] = ()
    near_duplicates: tuple[Relation, ...] = ()  # kept, though within 1e-7 of other columns

    @property
    def rank(self) -> int:
        return len(self.whitener)

    @property
    def accurate(self) -> bool:
        """Whether every response's solution keeps the promise."""
        return all(error < PROMISE for error in self.error.tolist())
