"""A model's value on rows, new or old: one result for each row given."""

from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.data.rows import complete_rows
from betahat.errors import listing, warn
from betahat.inference.distributions import t_multiplier
from betahat.inference.model import Model
from betahat.inputs import for_new_rows
from betahat.numerics.unit import Unit
from betahat.scores.leverage import Lengths
from betahat.sums.basis import DesignRows

INTERVAL_KINDS = ("confidence", "prediction")
INTERVAL_COLUMNS = ("fit", "se", "lower", "upper")


class Predictor:
    """Maps a batch to its predictions, rows x `names`. It keeps no reference to the data."""

    def __init__(self, model: Model, design: Design, size: int | None) -> None:
        self.design, self.size = design, size
        self.names: tuple[str, ...] = ("prediction",)
        self.equation = model.fit.fitted_equation()
        self.aliased = [model.names[term] for term in model.fit.undefined]
        self.inestimable: list[int] = []
        self.disconnected: list[int] = []

    def results(self, rows: DesignRows) -> np.ndarray:
        """One row of results for each complete row."""
        return self.equation.values(rows)[:, None]

    def __call__(self, batch: Batch) -> np.ndarray:
        complete = complete_rows(self.design.encode(batch), self.design)
        rows = self.equation.basis.encode(complete, self.size)
        return complete.spread(self.with_gaps(self.results(rows), rows))

    def with_gaps(self, results: np.ndarray, rows: DesignRows) -> np.ndarray:
        """The results, made NaN at the rows that have no estimate."""
        apart, broken = rows.disconnected(), self.equation.inestimable(rows)
        for lacking, counts in ((apart, self.disconnected), (broken, self.inestimable)):
            if lacking is not None and lacking.any():
                results[lacking] = np.nan
                counts.append(int(lacking.sum()))
        return results

    def warn_of_gaps(self) -> None:
        if self.disconnected:
            warn(
                f"{sum(self.disconnected):,} of the rows have no estimate, and are NaN: no fitted "
                f"rows connect their levels of {listing(self.design.effects)}."
            )
        if self.inestimable:
            warn(
                f"{sum(self.inestimable):,} of the rows have no estimate, and are NaN: they are "
                f"unlike any fitted row in the aliased {listing(self.aliased)}."
            )


class IntervalPredictor(Predictor):
    """A prediction interval is for one new observation of weight one."""

    def __init__(self, model: Model, design: Design, size: int | None, kind: str, level: float):
        self.lengths = Lengths(model.fit.whitening_of_new_rows())
        super().__init__(model, design, size)
        self.names, self.covariance = INTERVAL_COLUMNS, model.covariance
        self.multiplier = t_multiplier(level, model.covariance.df)
        self.noise = model.sigma if kind == "prediction" else 0.0

    def results(self, rows: DesignRows) -> np.ndarray:
        values = self.equation.values(rows)
        errors = np.hypot(self._errors_of_means(rows), self.noise)
        reach = self.multiplier * errors
        return np.column_stack([values, errors, values - reach, values + reach])

    @np.errstate(over="ignore", invalid="ignore")
    def _errors_of_means(self, rows: DesignRows) -> np.ndarray:
        unit = self.equation.unit
        if self.covariance.spherical:
            lengths = self.lengths(rows)
            if lengths.min(initial=1) > 1e-200 and lengths.max(initial=1) < 1e200:
                return unit * (np.sqrt(self.covariance.meat) * np.sqrt(lengths))
        errors = np.empty(rows.working.size)
        for piece, whitened in rows.times(self.lengths.whitener):
            # A new row may be so far from the fitted scale that its square is out of range.
            sizes = Unit.near(np.abs(whitened) @ np.ones(whitened.shape[1]))
            variances = self.covariance.variances(sizes[:, None] ** -1 * whitened)
            errors[piece] = sizes.times(unit) * np.sqrt(variances)
        return errors


def predictor_for(
    model: Model, data: Any, kind: str | None, level: float
) -> tuple[Predictor, Source]:
    """With a `kind`, the predictor gives intervals too."""
    design, source = for_new_rows(model.design, data)
    if kind is None:
        return Predictor(model, design, source.rows), source
    return IntervalPredictor(model, design, source.rows, kind, level), source


def predict(model: Model, data: Any, kind: str | None = None, level: float = 0.95) -> Any:
    predictor, source = predictor_for(model, data, kind, level)
    results = source.per_row(predictor.design.request, predictor, predictor.names)
    predictor.warn_of_gaps()
    return results
