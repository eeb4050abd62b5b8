"""A model's value on rows, new or old: one result for each row given."""

from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.data.rows import complete_rows
from betahat.errors import BetahatError, listing, warn
from betahat.estimators.leverage import Lengths
from betahat.inference.distributions import t_multiplier
from betahat.inference.model import Model
from betahat.inputs import for_new_rows
from betahat.numerics.double import Double
from betahat.sums.basis import Basis, DesignRows

INTERVAL_KINDS = ("confidence", "prediction")
INTERVAL_COLUMNS = ("fit", "se", "lower", "upper")


class Estimability:
    """Which rows keep to the relations that made terms aliased. Only those have an estimate."""

    def __init__(self, model: Model) -> None:
        fit, absorption = model.fit, model.absorption
        aliased = () if fit.minimum_norm else fit.solution.aliased
        self.terms = [fit.names[relation.column] for relation in aliased]
        if not aliased:
            return
        exact = fit.magnification > 100
        if absorption:
            self.relations = absorption.basis.prepare(absorption.combinations[1:], exact)
        else:
            combinations = fit.in_basis(Double.join([r.combination[None] for r in aliased]))
            self.relations = fit.basis.prepare(combinations, exact)
        mean_weight = model.moments.gram.high[0, 0] / model.nobs
        # A fitted row is within the relation's tolerance; a new one may also be far larger.
        self.tolerances = np.array([relation.tolerance for relation in aliased]) / mean_weight**0.5
        self.sizes = np.abs(self.relations.dense.high)

    def broken(self, design_rows: DesignRows) -> np.ndarray | None:
        if not self.terms:
            return None
        broken, sizes = np.empty(design_rows.rows.size, bool), self.sizes[: design_rows.rows.width]
        for piece, values in design_rows.times(self.relations):
            rounding = 1e-13 * np.abs(design_rows.rows.unshifted(piece)).T @ sizes
            broken[piece] = (np.abs(values) > 100 * self.tolerances + rounding).any(1)
        return broken


class Predictor:
    """Maps a batch to its predictions, rows x `names`. It holds no source, so it can travel."""

    def __init__(self, model: Model, design: Design, rows: int | None) -> None:
        fit = model.fit
        self.design, self.rows = design, rows
        self.names: tuple[str, ...] = ("prediction",)
        if absorption := model.absorption:
            self.basis: Basis = absorption.predicting_basis(design)
            self.residual = self.basis.prepare(absorption.combinations[:1], True)
        else:
            self.basis, self.residual = fit.basis, fit.residual
        self.exponent, layout = fit.response_exponent, self.basis.layout
        numeric = layout.numerics[layout.terms + fit.response]
        self.shift = float(self.basis.scaling.working_shift[numeric])
        self.estimability = Estimability(model)
        self.inestimable: list[int] = []
        self.disconnected: list[int] = []

    def results(self, design_rows: DesignRows) -> np.ndarray:
        """One row of results for each complete row."""
        shifted = design_rows.times_vector(self.residual)
        values = (self.shift - shifted).high if self.residual.exact else self.shift - shifted.high
        values = np.ldexp(values, self.exponent) if self.exponent else values
        offset = design_rows.part.block.offset
        return (values if offset is None else values + design_rows.part.take(offset))[:, None]

    def __call__(self, batch: Batch) -> np.ndarray:
        design_rows = self.basis.encode(
            complete_rows(self.design.encode(batch), self.design), self.rows
        )
        return design_rows.part.spread(self.with_gaps(self.results(design_rows), design_rows))

    def with_gaps(self, results: np.ndarray, design_rows: DesignRows) -> np.ndarray:
        """The results, made NaN at the rows that have no estimate."""
        apart, broken = design_rows.disconnected(), self.estimability.broken(design_rows)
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
                f"unlike any fitted row in the aliased {listing(self.estimability.terms)}."
            )


class IntervalPredictor(Predictor):
    """A prediction interval is for one new observation of weight one."""

    def __init__(self, model: Model, design: Design, rows: int | None, kind: str, level: float):
        if model.absorption:
            raise BetahatError(
                "An interval needs the variance of the absorbed effects, which is not estimated. "
                "Use predict, or write the effects as terms, as in y ~ x + C(firm)."
            )
        super().__init__(model, design, rows)
        fit, self.covariance = model.fit, model.covariance
        self.names = INTERVAL_COLUMNS
        self.multiplier = t_multiplier(level, model.covariance.df)
        self.noise = model.sigma if kind == "prediction" else 0.0
        self.lengths = Lengths(fit, fit.whitener)

    def results(self, design_rows: DesignRows) -> np.ndarray:
        values = super().results(design_rows)[:, 0]
        errors = np.hypot(self._errors_of_means(design_rows), self.noise)
        reach = self.multiplier * errors
        return np.column_stack([values, errors, values - reach, values + reach])

    @np.errstate(over="ignore", invalid="ignore")
    def _errors_of_means(self, design_rows: DesignRows) -> np.ndarray:
        if not isinstance(self.covariance.meat, np.ndarray):
            lengths = self.lengths(design_rows)
            if lengths.min(initial=1) > 1e-200 and lengths.max(initial=1) < 1e200:
                return np.ldexp(np.sqrt(self.covariance.meat) * np.sqrt(lengths), self.exponent)
        errors = np.empty(design_rows.rows.size)
        for piece, rows in design_rows.times(self.lengths.whitener):
            # A new row may be so far from the fitted scale that its square is out of range.
            sizes = np.frexp(np.abs(rows) @ np.ones(rows.shape[1]))[1].clip(-1000, 1000)
            variances = self.covariance.variances(rows * np.ldexp(1.0, -sizes)[:, None])
            errors[piece] = np.ldexp(np.sqrt(variances), sizes + self.exponent)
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
