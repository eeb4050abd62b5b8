"""A model's value on rows, new or old: one result for each row given."""

from typing import Any

import numpy as np

from betahat.core.basis import Encoded
from betahat.core.batch import Batch
from betahat.core.design import Design
from betahat.core.estimate import Estimate
from betahat.core.fold import Source
from betahat.core.usable import usable
from betahat.errors import check_choice, listing, warn
from betahat.inference.distributions import t_multiplier
from betahat.inference.leverage import Lengths
from betahat.models.inputs import for_new_rows
from betahat.models.model import Model
from betahat.numerics.double import Double

INTERVAL_COLUMNS = ("fit", "se", "lower", "upper")


class Estimability:
    """Which rows keep to the relations that made terms aliased. Only those have an estimate."""

    def __init__(self, estimate: Estimate, mean_weight: float) -> None:
        aliased = () if estimate.minimum_norm else estimate.solution.aliased
        self.terms = [estimate.names[relation.column] for relation in aliased]
        if not aliased:
            return
        combinations = estimate.in_basis(Double.join([r.combination[None] for r in aliased]))
        exact = estimate.magnification > 100
        self.relations = estimate.basis.prepare(combinations, exact)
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
        self.basis, self.residual = estimate.basis, estimate.residual
        self.exponent = estimate.response_exponent
        numeric = estimate.layout.numerics[estimate.response_column]
        self.shift = float(self.basis.units.working_shift[numeric])
        self.estimability = Estimability(estimate, model.moments.gram.high[0, 0] / model.nobs)
        self.inestimable: list[int] = []

    def results(self, encoded: Encoded) -> np.ndarray:
        """One row of results for each complete row."""
        shifted = encoded.times_vector(self.residual)
        values = (self.shift - shifted).high if self.residual.exact else self.shift - shifted.high
        values = np.ldexp(values, self.exponent) if self.exponent else values
        offset = encoded.part.block.offset
        return (values if offset is None else values + encoded.part.take(offset))[:, None]

    def __call__(self, batch: Batch) -> np.ndarray:
        encoded = self.basis.encode(usable(self.design.encode(batch), self.design), self.rows)
        results, broken = self.results(encoded), self.estimability.broken(encoded)
        if broken is not None and broken.any():
            results[broken] = np.nan
            self.inestimable.append(int(broken.sum()))
        return encoded.part.spread(results)

    def warn_of_gaps(self) -> None:
        if self.inestimable:
            warn(
                f"{sum(self.inestimable):,} of the rows have no estimate, and are NaN: they are "
                f"unlike any fitted row in the aliased {listing(self.estimability.terms)}."
            )


class IntervalPredictor(Predictor):
    """A prediction interval is for one new observation of weight one."""

    def __init__(self, model: Model, design: Design, rows: int | None, kind: str, level: float):
        check_choice("kind", kind, ("confidence", "prediction"))
        super().__init__(model, design, rows)
        estimate, self.covariance = model.estimate, model.covariance
        self.names = INTERVAL_COLUMNS
        self.multiplier = t_multiplier(level, model.covariance.df)
        self.noise = model.sigma if kind == "prediction" else 0.0
        self.lengths = Lengths(estimate, estimate.whitener)

    def results(self, encoded: Encoded) -> np.ndarray:
        if isinstance(self.covariance.meat, np.ndarray):
            variances = np.empty(encoded.rows.size)
            for piece, rows in encoded.times(self.lengths.whitener):
                variances[piece] = self.covariance.variances(rows)
        else:
            variances = self.covariance.meat * self.lengths(encoded)
        values = super().results(encoded)[:, 0]
        errors = np.hypot(np.ldexp(np.sqrt(variances), self.exponent), self.noise)
        reach = self.multiplier * errors
        return np.column_stack([values, errors, values - reach, values + reach])


def predictor_for(
    model: Model, data: Any, kind: str | None = None, level: float = 0.95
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
