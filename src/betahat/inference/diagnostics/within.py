"""Auxiliary regressions beside absorbed effects, which must come out of the new columns too."""

from dataclasses import replace

import numpy as np

from betahat.data.rows import Rows
from betahat.estimators.linear_fit import LinearFit
from betahat.inference.auxiliary import NOISE
from betahat.numerics.strip import Strip
from betahat.scores.sample import Visitor
from betahat.sums.basis import DesignRows
from betahat.sums.group_sums import sum_rows


class Within:
    """Maps rows and their residuals to the regressors' rows and some `columns`, less the effects.

    Finding those effects takes a pass, if there are any. It keeps no reference to the data.
    """

    def __init__(self, fit: LinearFit, columns: Visitor[np.ndarray], weighted: bool = True) -> None:
        self.hat = fit.variables.effect_hat("diagnose()", "rows" if weighted else "unweighted")
        self.columns, self.weighted = columns, weighted
        if self.hat.size:
            # What demeaning leaves of an absorbed term is rounding, and must not count as one.
            self.used = np.ones(len(fit.names))
            self.used[[relation.column for relation in fit.solution.aliased]] = 0
            self.effects = self.hat.solve(fit.sample("diagnose()").fold(self._sums, np.add))

    def _values(self, rows: DesignRows, residuals: np.ndarray) -> np.ndarray:
        (strip,) = rows.complete.block.strips
        terms = strip.high[:, : len(self.used)] * self.used
        return np.hstack([terms, self.columns(rows, residuals)])

    def _sums(self, rows: DesignRows, residuals: np.ndarray) -> np.ndarray:
        values = self._values(rows, residuals)
        weights = rows.working.weights if self.weighted else rows.complete.frequency
        if weights is not None:
            values *= weights[:, None]
        levels = self.hat.levels(rows.complete)
        return np.add.reduce([sum_rows(values, each, self.hat.size) for each in levels])

    def __call__(self, rows: DesignRows, residuals: np.ndarray) -> tuple[Rows, np.ndarray]:
        complete = rows.complete if self.weighted else replace(rows.complete, weights=None)
        if not self.hat.size:
            return complete, self.columns(rows, residuals)
        values = self._values(rows, residuals)
        shares = self.effects.take(self.hat.levels(complete), 0)
        values -= shares.sum(0)
        values[np.abs(values) < NOISE * np.abs(shares).sum(0)] = 0
        terms, columns = np.split(values, [len(self.used)], 1)
        return replace(complete, block=replace(complete.block, strips=(Strip(terms),))), columns
