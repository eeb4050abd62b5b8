"""Predictions for new rows, with intervals.

A prediction is x'beta. Its variance is x' Cov(beta) x as a mean, and sigma^2 / w more as one new
observation of weight w.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.data.rows import Rows, check_weights, complete_rows
from betahat.errors import BetahatError, Option, check_choice
from betahat.formula.record import Unusual
from betahat.inference.distributions import check_level, t_multiplier
from betahat.inference.model import Model
from betahat.inference.prediction.gaps import UNSEEN, Gap, Gaps, find_gaps
from betahat.inference.prediction.log_scale import OutputScale
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.records import as_record
from betahat.numerics.unit import Unit
from betahat.scores.leverage import Lengths
from betahat.sources.tables.libraries import is_instance
from betahat.sums.basis import DesignRows

INTERVAL_KINDS = ("confidence", "prediction")
SCALES = ("model", "response")
INTERVAL_COLUMNS = ("fit", "se", "lower", "upper")


@dataclass(frozen=True, slots=True)
class Wanted:
    """The options of a prediction."""

    interval: str | None = None
    level: float = 0.95
    weights: Any = None  # of the new rows: a column's name, a number or an array
    unseen: str = "nan"
    scale: str = "model"

    def __post_init__(self) -> None:
        check_choice("unseen", self.unseen, UNSEEN)
        check_choice("scale", self.scale, SCALES)
        if self.interval is not None:
            check_choice("interval", self.interval, INTERVAL_KINDS)
            check_level(self.level)
        if isinstance(self.weights, Real) and not 0 < float(self.weights) < np.inf:
            raise BetahatError(Option("weights", self.weights), " is not a number above zero.")


class Predictor:
    """Maps a batch to its predictions, rows x `names`. It keeps no reference to the data."""

    interval: str | None = None

    def __init__(
        self,
        model: Model,
        design: Design,
        size: int | None,
        gaps: Gaps | None = None,
        scale: OutputScale | None = None,
    ) -> None:
        self.design, self.size, self.gaps = design, size, gaps or Gaps()
        self.scale = scale or OutputScale.of(model, "model")
        self.names: tuple[str, ...] = ("prediction",)
        self.equation = model.equation
        self._aliased = [model.names[term] for term in model.fit.undefined]

    def results(self, rows: DesignRows, weights: np.ndarray | None) -> np.ndarray:
        """One row of results for each complete row."""
        return self.equation.values(rows)[:, None]

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.gaps.blank(*self.evaluate(batch))

    def evaluate(self, batch: Batch) -> tuple[np.ndarray, Iterator[Gap], Rows]:
        """The results of the complete rows, the gaps among them, and those rows."""
        block = self.design.encode(batch)
        # A row has a prediction whatever its weight, which only an interval's width needs.
        if (weights := block.weights) is not None:
            check_weights(block, str(self.design.roles.weights), weights, counts=False)
            block = replace(block, weights=None)
        complete = complete_rows(block, self.design)
        rows = self.equation.basis.encode(complete, self.size, refuse_unseen=False)
        results = self.results(rows, None if weights is None else complete.take(weights))
        return self.scale.convert(results, self.interval), self.gaps_in(rows), complete

    def gaps_in(self, rows: DesignRows) -> Iterator[Gap]:
        return find_gaps(self.design, rows, self.equation.inestimable(rows), self._aliased)


class IntervalPredictor(Predictor):
    """`wanted.weights` is a number, unless the design reads each row's weight."""

    def __init__(
        self,
        model: Model,
        design: Design,
        size: int | None,
        wanted: Wanted,
        gaps: Gaps | None = None,
    ) -> None:
        if model.absorbed and model.covariance.vcov.needs_rows:
            raise BetahatError(
                "An interval needs the variance of the absorbed effects, which only ",
                Option("vcov", "iid"),
                " estimates. Use that, or write the effects as terms, as in y ~ x + C(firm).",
            )
        whitening, self.with_effects = model.fit.whitening_of_new_rows()
        self.lengths = Lengths(whitening)
        super().__init__(model, design, size, gaps, OutputScale.of(model, wanted.scale))
        self.interval = wanted.interval
        self.names, self.covariance, self.level = INTERVAL_COLUMNS, model.covariance, wanted.level
        self.noise = model.sigma if wanted.interval == "prediction" else 0.0
        if isinstance(wanted.weights, Real):
            self.noise /= float(wanted.weights) ** 0.5

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def results(self, rows: DesignRows, weights: np.ndarray | None) -> np.ndarray:
        values, (errors, df) = self.equation.values(rows), self._errors_of_means(rows)
        errors = np.hypot(errors, self.noise if weights is None else self.noise / np.sqrt(weights))
        reach = t_multiplier(self.level, df) * errors
        return np.column_stack([values, errors, values - reach, values + reach])

    def _errors_of_means(self, rows: DesignRows) -> tuple[np.ndarray, np.ndarray | int]:
        """Each row's standard error, and its degrees of freedom."""
        unit, covariance = self.equation.unit, self.covariance
        rows, of_effects = self.with_effects(rows)
        if covariance.spherical:
            lengths = self.lengths(rows) + of_effects
            if lengths.min(initial=1) > 1e-200 and lengths.max(initial=1) < 1e200:
                return unit * (np.sqrt(covariance.meat) * np.sqrt(lengths)), covariance.df
        errors, df = np.empty((2, rows.working.size))
        for piece, whitened in rows.times(self.lengths.whitener):
            # A new row may be so far from the fitted scale that its square is out of range.
            sizes = Unit.near(np.abs(whitened) @ np.ones(whitened.shape[1]))
            directions = sizes[:, None] ** -1 * whitened
            errors[piece] = sizes.times(unit) * np.sqrt(covariance.variances(directions))
            df[piece] = covariance.df_of(directions)
        if covariance.spherical:
            errors = np.hypot(errors, unit * np.sqrt(covariance.meat * of_effects))
        return errors, df[:1] if (df == df[:1]).all() else df


def predictor_for(
    model: Model, new: NewRows, wanted: Wanted, *others: Design
) -> tuple[Predictor, Source]:
    """A predictor that can read the new rows, and their source, which feeds `others` too."""
    design = design_for(model.prediction_design, model.design.roles, new, wanted)
    design, source = new.read_by(design, *others)
    gaps = Gaps(wanted.unseen, lazy=source.distributed)
    return predictor_of(model, design, source.rows, wanted, gaps), source


def predictor_of(
    model: Model, design: Design, size: int | None, wanted: Wanted, gaps: Gaps
) -> Predictor:
    if wanted.interval is None:
        return Predictor(model, design, size, gaps, OutputScale.of(model, wanted.scale))
    return IntervalPredictor(model, design, size, wanted, gaps)


def design_for(design: Design, fitted: Roles, new: NewRows, wanted: Wanted) -> Design:
    """The design for prediction, reading each new row's weight where an interval needs its own."""
    weights = wanted.weights
    if wanted.interval != "prediction" or isinstance(weights, Real):
        return design
    if weights is not None:
        return design.with_roles(Roles(weights=new.column_for("weights", weights)))
    if fitted.weights is None:
        return design
    weighted = design.with_roles(Roles(fitted.weights, expressions=fitted.expressions))
    if not new.has_columns_of(weighted):
        new.read_by(design)  # any other cause comes first
        raise BetahatError(
            f"The fit is weighted, so a prediction interval needs each new row's weight, and the "
            f"new data has no {fitted.weights!r}. Add that column, or give a number or a column's "
            "name as weights, such as ",
            Option("weights", 1),
            ".",
        )
    return weighted


def predict(model: Model, data: Any, wanted: Wanted) -> Any:
    if wanted.interval is None and (record := as_record(data)) and model.record_equation:
        with suppress(Unusual):
            value = np.array([model.record_equation.value(record)])
            if wanted.scale == "model":
                return value
            return OutputScale.of(model, wanted.scale).convert(value, None)
    predictor, source = predictor_for(model, NewRows(data, model.design), wanted)
    results = source.per_row(predictor.design.request, predictor, predictor.names)
    predictor.gaps.announce()
    if predictor.scale.suffix and is_instance(results, "pandas", "DataFrame"):
        results.columns.name = model.response
    return results
