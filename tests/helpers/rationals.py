"""Least squares in exact rational arithmetic on the stored values: the oracle for accuracy."""

import math
from dataclasses import dataclass

import numpy as np
from flint import fmpq, fmpq_mat


def rational(value):
    return fmpq(*float(value).as_integer_ratio())


def matrix(array):
    array = np.asarray(array, float).reshape(len(array), -1)
    return fmpq_mat(*array.shape, [rational(value) for value in array.ravel()])


def to_float(value):
    return int(value.p) / int(value.q)


def root(value):
    """The square root of a rational whose own size may be outside float64's range."""
    half = (int(value.p).bit_length() - int(value.q).bit_length()) // 2
    return math.ldexp(math.sqrt(to_float(value / fmpq(4) ** half)), half)


def scale_rows(rows, factors):
    table = rows.tolist()
    return fmpq_mat([[cell * by for cell in row] for row, by in zip(table, factors, strict=True)])


@dataclass
class Exact:
    coef: list
    se: np.ndarray
    design: fmpq_mat
    weighted: fmpq_mat
    inverse: fmpq_mat
    residuals: fmpq_mat

    def error_of(self, coef, se):
        """The larger of the two errors that the accuracy promise speaks of."""
        worst = 0.0
        for got, got_se, want, want_se in zip(coef, se, self.coef, self.se, strict=True):
            scale = abs(want) + rational(want_se)
            worst = max(
                worst, to_float(abs(rational(got) - want) / scale), abs(got_se / want_se - 1)
            )
        return worst

    def robust_se(self, clusters=None):
        """HC0, or clustered errors with no correction."""
        scores = scale_rows(self.weighted, self.residuals.entries())
        if clusters is not None:
            members = np.unique(clusters)[:, None] == clusters
            scores = matrix(members) * scores
        cov = self.inverse * (scores.transpose() * scores) * self.inverse
        return np.array([root(cov[j, j]) for j in range(cov.nrows())])


def exact_fit(X, y, weights=None, repeats=1):
    """X has full rank and holds its own constant. Every row counts `repeats` times."""
    design, response = (X if isinstance(X, fmpq_mat) else matrix(X)), matrix(y)
    factors = [fmpq(1)] * len(y) if weights is None else [rational(w) for w in weights]
    weighted = scale_rows(design, factors)
    inverse = (weighted.transpose() * design).inv()
    coef = inverse * (weighted.transpose() * response)
    residuals = response - design * coef
    rss = (residuals.transpose() * scale_rows(residuals, factors))[0, 0]
    variance = rss / (len(y) * repeats - design.ncols())
    se = np.array([root(variance * inverse[j, j]) for j in range(design.ncols())])
    return Exact(coef.entries(), se, design, weighted, inverse, residuals)
