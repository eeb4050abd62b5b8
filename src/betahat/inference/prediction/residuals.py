"""Residuals and fitted values of the rows that a model was fitted to."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.block import Block
from betahat.data.rows import ZERO_WEIGHT, complete_rows
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import OutputScale
from betahat.inference.prediction.predictor import Predictor
from betahat.scores.sample import Totals


def own_rows(model: Model, residuals: bool, scale: str = "model") -> Any:
    """One value for each input row, NaN where it is incomplete. Zero weights still get theirs."""
    name = "residual" if residuals else "fitted"
    data = model.fit.variables.data(f"Each {name} value")
    values, found = values_by_row(model, residuals, scale)
    results = data.source.per_row(data.design.request, values, (name,))
    if not data.source.distributed:
        model.fit.expected.check(found)
    return results


def values_by_row(
    model: Model, residuals: bool, scale: str
) -> tuple[Callable[[Batch], np.ndarray], list[Totals]]:
    """A function from a batch to its values, and the list to which it adds each batch's totals."""
    data = model.fit.variables.data("Each value by row")
    design, size, finite = data.design, data.size, data.finite
    predictor, perfect = (
        Predictor(model, design, size, scale=OutputScale.of(model, scale)),
        model.fit.residual_squares == 0,
    )
    equation, zero_weights = predictor.equation, ZERO_WEIGHT in model.moments.dropped
    weight_unit = equation.basis.scaling.root_weight_unit**2
    found: list[Totals] = []

    def values(batch: Batch) -> np.ndarray:
        block = design.encode(batch)
        shown = used = complete_rows(block, design, not finite)
        if zero_weights:
            shown = complete_rows(_with_unit_weights(block), design, refuse_infinite=False)
        # A singleton has a level that the fit lacks, as a row of zero weight may.
        rows = equation.basis.encode(shown, size, refuse_unseen=False)
        errors = rows.times_vector(equation.residual).high
        for unseen in rows.unseen.values():
            errors[unseen] = np.nan
        squares = (used.take(shown.spread(errors)) if zero_weights else errors) ** 2
        if used.total_weights is not None:
            squares *= weight_unit**-1 * used.total_weights
        fitted = squares[~np.isnan(squares)] if rows.unseen else squares
        found.append(Totals(used.nobs - (len(squares) - len(fitted)), float(fitted.sum())))
        if residuals:
            results = equation.unit * (errors * 0 if perfect and not zero_weights else errors)
        else:
            results = equation.values(rows.without_responses(design.structure.responses))
        results = shown.spread(predictor.scale.convert(results[:, None], None))
        for gap in predictor.gaps_in(rows) if zero_weights or rows.unseen else ():
            results[gap.rows] = np.nan
        return results

    return values, found


def _with_unit_weights(block: Block) -> Block:
    given = block.weights, block.frequency
    weights, frequency = (w if w is None else np.where(np.isnan(w), w, 1.0) for w in given)
    return replace(block, weights=weights, frequency=frequency)
