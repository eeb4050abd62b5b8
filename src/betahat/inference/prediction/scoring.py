"""How far predictions fall from the responses of rows that the fit has not seen.

    RMSE = sqrt(sum w e^2 / sum w)
    MAE = sum w |e| / sum w
    R2 = 1 - sum w e^2 / sum w (y - m)^2

Here m is the mean of those rows, so R2 is negative where that mean would have done better.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design, Roles
from betahat.data.fold import Fold
from betahat.data.rows import BEYOND_BOUNDS, complete_rows
from betahat.errors import BetahatError
from betahat.inference.model import Model
from betahat.inference.prediction.gaps import Gaps
from betahat.inference.prediction.log_scale import OutputScale
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.observed import response_design, responses_in
from betahat.inference.prediction.predictor import Predictor, Wanted


@dataclass(frozen=True, slots=True)
class Score:
    """Errors out of sample."""

    response: str  # what was predicted, which tells the scale: "price" or "log(price)"
    rmse: float
    mae: float
    r2: float
    nobs: int  # rows scored, each counted by its frequency
    dropped: dict[str, int]  # the other rows, by reason
    weights: str | None  # the column that weighted the errors


@dataclass(frozen=True, slots=True)
class _Errors:
    """Sums of squares are kept as their roots, which cannot overflow."""

    nobs: int
    weight: float
    mean: float  # of the responses
    spread: float  # the norm of their deviations from it
    norm: float  # of the errors
    absolute: float  # the sum of the errors' sizes
    dropped: Counter[str]
    gaps: Gaps

    def merge(self, later: "_Errors") -> "_Errors":
        weight, step = self.weight + later.weight, later.mean - self.mean
        share = later.weight / weight if weight else 0.0
        return _Errors(
            self.nobs + later.nobs,
            weight,
            self.mean + share * step,
            math.hypot(self.spread, later.spread, step * math.sqrt(share * self.weight)),
            math.hypot(self.norm, later.norm),
            self.absolute + later.absolute,
            self.dropped + later.dropped,
            self.gaps.merge(later.gaps),
        )


def score(model: Model, data: Any, y: Any, wanted: Wanted) -> Score:
    new, scale = NewRows(data, model.design), OutputScale.of(model, wanted.scale)
    reading = partial(response_design, model, scale.observed, new, y=y)
    observed = reading(_roles(model.design.roles, reading, new, wanted.weights))
    design, source = new.read_by(model.prediction_design, observed)
    predictor, unseen = Predictor(model, design, source.rows, scale=scale), wanted.unseen

    def start(batch: Batch) -> _Errors:
        return _errors_of(batch, predictor, observed, Gaps(unseen))

    errors = source.run(design.request | observed.request, Fold(start, _Errors.merge))
    dropped = errors.dropped + Counter(errors.gaps.counts)
    if not errors.nobs:
        counts = "; ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
        raise BetahatError(f"There is no row to score. {counts and f'Left out: {counts}.'}".strip())
    errors.gaps.announce("are left out")
    unexplained = errors.norm / errors.spread if errors.spread else math.nan
    return Score(
        scale.observed.name,
        errors.norm / math.sqrt(errors.weight),
        errors.absolute / errors.weight,
        1 - unexplained * unexplained,
        errors.nobs,
        dict(sorted(dropped.items())),
        observed.roles.weights and observed.roles.weights.rstrip("="),
    )


def _roles(fitted: Roles, reading: Callable[[Roles], Design], new: NewRows, weights: Any) -> Roles:
    """The weights that were given, and otherwise the fit's own where the new rows have them."""
    roles = Roles(expressions=fitted.expressions)
    for role in ("frequency", "weights") if weights is None else ("frequency",):
        wider = replace(roles, **{role: getattr(fitted, role)})
        if wider != roles and new.has_columns_of(reading(wider)):
            roles = wider
    if weights is None or isinstance(weights, Real):
        return roles
    return replace(roles, weights=new.column_for("weights", weights))


def _errors_of(batch: Batch, predictor: Predictor, observed: Design, gaps: Gaps) -> _Errors:
    results, found, complete = predictor.evaluate(batch)
    predictions = gaps.blank(results, found, complete)[:, 0]
    # Each row counts once: under what kept it from being predicted, or else from being scored.
    dropped = Counter({k: n for k, n in complete.dropped.items() if BEYOND_BOUNDS not in k})
    predicted, rows = ~np.isnan(predictions), complete_rows(observed.encode(batch), observed)
    for reason, left_out in rows.reasons:
        dropped[reason] += int(np.count_nonzero(left_out & predicted))
    rows = rows.subset(np.flatnonzero(rows.take(predicted)))
    responses = rows.take(responses_in(rows.block))
    errors = responses - rows.take(predictions)
    weights = np.ones(rows.size) if rows.total_weights is None else rows.total_weights
    weight, roots = float(weights.sum()), np.sqrt(weights)
    # Measured from the first, so that equal responses have no spread at all.
    mean = float(responses[0] + weights @ (responses - responses[0]) / weight) if weight else 0.0
    spread, norm = _norm(roots * (responses - mean)), _norm(roots * errors)
    absolute = float(weights @ np.abs(errors))
    return _Errors(rows.nobs, weight, mean, spread, norm, absolute, +dropped, gaps)


def _norm(values: np.ndarray) -> float:
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest
