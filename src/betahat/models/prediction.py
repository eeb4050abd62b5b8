"""A model's value on rows, new or old: one result for each row given."""

from typing import Any

import numpy as np

from betahat.core.basis import Basis, Encoded
from betahat.core.batch import Batch
from betahat.core.design import Design
from betahat.core.fold import Source
from betahat.core.usable import usable
from betahat.errors import BetahatError, listing, warn
from betahat.inference.distributions import t_multiplier
from betahat.inference.leverage import Lengths
from betahat.models.inputs import for_new_rows
from betahat.models.model import Model
from betahat.numerics.double import Double

INTERVAL_KINDS = ("confidence", "prediction")
INTERVAL_COLUMNS = ("fit", "se", "lower", "upper")


class Estimability:
    """Which rows keep to the relations that made terms aliased. Only those have an estimate."""

    def __init__(self, model: Model) -> None:
        estimate, absorption = model.estimate, model.absorption
        aliased = () if estimate.minimum_norm else estimate.solution.aliased
        self.terms = [estimate.names[relation.column] for relation in aliased]
        if not aliased:
            return
        exact = estimate.magnification > 100
        if absorption:
            self.relations = absorption.basis.prepare(absorption.combinations[1:], exact)
        else:
            combinations = estimate.in_basis(Double.join([r.combination[None] for r in aliased]))
            self.relations = estimate.basis.prepare(combinations, exact)
        mean_weight = model.moments.gram.high[0, 0] / model.nobs
        # A fitted row is within the relation's tolerance; a new one may also be far larger.
        self.tolerances = np.array([relation.tolerance for relation in aliased]) / mean_weight**0.5
        self.sizes = np.abs(self.relations.dense.high)

    def broken(self, encoded: Encoded) -> np.ndarray | None:
        if not self.terms:
            return None
        broken, sizes = np.empty(encoded.rows.size, bool), self.sizes[: encoded.rows.width]
        for piece, values in encoded.times(self.relations):
            rounding = 1e-13 * np.abs(encoded.rows.unshifted(piece)).T @ sizes
            broken[piece] = (np.abs(values) > 100 * self.tolerances + rounding).any(1)
        return broken


class Predictor:
    """Maps a batch to its predictions, rows x `names`. It holds no source, so it can travel."""

    def __init__(self, model: Model, design: Design, rows: int | None) -> None:
        estimate = model.estimate
        self.design, self.rows = design, rows
        self.names: tuple[str, ...] = ("prediction",)
        if absorption := model.absorption:
            self.basis: Basis = absorption.predicting_basis(design)
            self.residual = self.basis.prepare(absorption.combinations[:1], True)
        else:
            self.basis, self.residual = estimate.basis, estimate.residual
        self.exponent, layout = estimate.response_exponent, self.basis.layout
        numeric = layout.numerics[layout.terms + estimate.response]
        self.shift = float(self.basis.units.working_shift[numeric])
        self.estimability = Estimability(model)
        self.inestimable: list[int] = []
        self.disconnected: list[int] = []

    def results(self, encoded: Encoded) -> np.ndarray:
        """One row of results for each complete row."""
        shifted = encoded.times_vector(self.residual)
        values = (self.shift - shifted).high if self.residual.exact else self.shift - shifted.high
        values = np.ldexp(values, self.exponent) if self.exponent else values
        offset = encoded.part.block.offset
        return (values if offset is None else values + encoded.part.take(offset))[:, None]

    def __call__(self, batch: Batch) -> np.ndarray:
        encoded = self.basis.encode(usable(self.design.encode(batch), self.design), self.rows)
        return encoded.part.spread(self.with_gaps(self.results(encoded), encoded))

    def with_gaps(self, results: np.ndarray, encoded: Encoded) -> np.ndarray:
        """The results, made NaN at the rows that have no estimate."""
        apart, broken = encoded.disconnected(), self.estimability.broken(encoded)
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
        estimate, self.covariance = model.estimate, model.covariance
        self.names = INTERVAL_COLUMNS
        self.multiplier = t_multiplier(level, model.covariance.df)
        self.noise = model.sigma if kind == "prediction" else 0.0
        self.lengths = Lengths(estimate, estimate.whitener)

    def results(self, encoded: Encoded) -> np.ndarray:
        values = super().results(encoded)[:, 0]
        errors = np.hypot(self._errors_of_means(encoded), self.noise)
        reach = self.multiplier * errors
        return np.column_stack([values, errors, values - reach, values + reach])

    @np.errstate(over="ignore", invalid="ignore")
    def _errors_of_means(self, encoded: Encoded) -> np.ndarray:
        if not isinstance(self.covariance.meat, np.ndarray):
            lengths = self.lengths(encoded)
            if lengths.min(initial=1) > 1e-200 and lengths.max(initial=1) < 1e200:
                return np.ldexp(np.sqrt(self.covariance.meat) * np.sqrt(lengths), self.exponent)
        errors = np.empty(encoded.rows.size)
        for piece, rows in encoded.times(self.lengths.whitener):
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
