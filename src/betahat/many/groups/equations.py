"""The fitted equations of many groups, evaluated together with no model for any of them.

About a point m of a group's own, a row's fitted value is m_y + c + (x - m_x)'beta, where c makes
the residuals' mean zero. With no intercept, m and c are zero.
"""

from dataclasses import dataclass
from threading import Lock

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.rows import Rows, complete_rows
from betahat.errors import DataChanged
from betahat.estimators.regression import CANCELLATION
from betahat.inference.prediction.gaps import Gaps, gaps_of_terms
from betahat.many.columns import DenseColumns, has_low
from betahat.numerics.batched.records import BatchedMoments, triangle
from betahat.scores.sample import CHANGED_SQUARES

_ADDING = Lock()


@dataclass(frozen=True, slots=True)
class GroupEquations:
    """Each array has a row for each group. Picklable: it keeps no reference to the data."""

    columns: DenseColumns
    response: int  # its column
    origin: np.ndarray  # m, with 0 for the constant
    slopes: np.ndarray  # c, then beta, with zeros for the responses
    # Whether float64 serves, as it does where a Fit would use it. Other groups need their models.
    usable: np.ndarray

    @staticmethod
    @np.errstate(all="ignore")
    def of(
        columns: DenseColumns,
        position: int,
        sums: BatchedMoments,
        coef: np.ndarray,
        rss: np.ndarray,
    ) -> "GroupEquations":
        first, stop, width = columns.shape
        origin, slopes, response = sums.shift, np.zeros(sums.shift.shape), stop + position
        slopes[:, first:stop], norms = coef, np.sqrt(sums.squares)
        if first:
            norms += np.abs(origin) * norms[:, :1]
            origin = np.zeros(origin.shape)
        else:
            means = sums.products.high[:, triangle(width)[1] == 0] / sums.weight[:, None]
            slopes[:, 0] = means[:, response] - np.vecdot(slopes[:, 1:], means[:, 1:])
        size = np.vecdot(np.abs(slopes), norms) + norms[:, response]
        usable = (size <= CANCELLATION * np.sqrt(rss)) & np.isfinite(coef).all(1)
        usable &= rss > 0
        if sums.exponents is not None:
            usable &= ~sums.exponents.any(1)
        return GroupEquations(columns, response, origin, slopes, usable)

    @np.errstate(all="ignore")
    def evaluate(
        self, rows: Rows, groups: np.ndarray, codes: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's fitted value and residual. `groups` and `codes` are of the whole block."""
        block, columns, stop = rows.block, self.columns, self.columns.shape.stop
        dense = columns.allocate(block.size, has_low(block), None)
        columns.fill(dense, block, slice(None), codes)
        origin = self.origin.take(groups, 0)
        shifted = np.subtract(dense.high, origin, dense.high)
        if len(dense.low):
            shifted += dense.low
        rise = np.einsum("ij,ij->i", shifted[:, :stop], self.slopes.take(groups, 0)[:, :stop])
        fitted = origin[:, self.response] + rise
        if block.offset is not None:
            fitted += block.offset
        return rows.take(fitted), rows.take(shifted[:, self.response] - rise)


@dataclass(frozen=True, slots=True)
class Predictions:
    """Maps new rows and their groups to a column of predictions."""

    equations: GroupEquations
    design: Design
    gaps: Gaps

    def __call__(self, batch: Batch, groups: np.ndarray) -> np.ndarray:
        rows = complete_rows(self.design.encode(batch), self.design)
        codes = self.equations.columns.codes(rows.block, slice(None))
        pairs = zip(self.design.structure.factors, codes, strict=True)
        unseen = {
            factor.name: absent for factor, each in pairs if (absent := rows.take(each) < 0).any()
        }
        fitted = self.equations.evaluate(rows, groups, codes)[0][:, None]
        return self.gaps.blank(fitted, gaps_of_terms(self.design, rows, unseen), rows)


class OwnValues:
    """Maps the fitted rows and their groups to a column of residuals, or of fitted values."""

    def __init__(self, equations: GroupEquations, design: Design, residuals: bool) -> None:
        self.equations, self._design, self._residuals = equations, design, residuals
        self._totals = np.zeros((2, len(equations.usable)))  # each group's rows and squares

    def __call__(self, batch: Batch, groups: np.ndarray) -> np.ndarray:
        rows = complete_rows(self._design.encode(batch), self._design)
        codes = self.equations.columns.codes(rows.block, slice(None))
        fitted, residuals = self.equations.evaluate(rows, groups, codes)
        groups, weights, count = rows.take(groups), rows.total_weights, len(self.equations.usable)
        squares = residuals**2 if weights is None else weights * residuals**2
        totals = [np.bincount(groups, each, count) for each in (rows.frequency, squares)]
        with _ADDING:
            self._totals = self._totals + totals
        return rows.spread(residuals if self._residuals else fitted)[:, None]

    def check(self, nobs: np.ndarray, rss: np.ndarray) -> None:
        """After a pass, refuse rows that are not the ones that were fitted."""
        counted, squares = self._totals
        same = (counted == nobs) & (np.abs(squares - rss) <= CHANGED_SQUARES * rss)
        if not same[self.equations.usable].all():
            raise DataChanged
