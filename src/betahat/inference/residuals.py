"""Residuals and fitted values of the rows that a model was fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.block import Block
from betahat.data.rows import ZERO_WEIGHT, complete_rows
from betahat.estimators.sample import check_same_rows
from betahat.inference.model import Model
from betahat.inference.prediction import Predictor


def own_rows(model: Model, residuals: bool) -> Any:
    """One value for each input row, NaN where it is incomplete. Zero weights still get theirs."""
    name = "residual" if residuals else "fitted"
    source, design = model.rows_for(f"{name.capitalize()} values"), model.design
    predictor, perfect = Predictor(model, design, source.rows), model.fit.rss == 0
    zero_weights, complete = ZERO_WEIGHT in model.moments.dropped, not model.moments.dropped
    absorbing, seen = bool(design.effects), []

    def values(batch: Batch) -> np.ndarray:
        block = design.encode(batch)
        part = used = complete_rows(block, design, not complete)
        if zero_weights:
            part = complete_rows(_with_unit_weights(block), design, refuse_infinite=False)
        # A singleton has a level that the fit lacks, as a row of zero weight may.
        design_rows = predictor.basis.encode(part, predictor.rows, not (zero_weights or absorbing))
        errors = design_rows.times_vector(predictor.residual).high
        if design_rows.unseen is not None:
            errors[design_rows.unseen] = np.nan
        weights, nobs = used.total_weights, used.nobs
        squares = (used.take(part.spread(errors)) if zero_weights else errors) ** 2
        if weights is not None:
            squares *= np.ldexp(weights, -predictor.basis.scaling.weight_exponent)
        if absorbing and design_rows.unseen is not None:
            nobs, squares = nobs - int(np.isnan(squares).sum()), squares[~np.isnan(squares)]
        seen.append((nobs, float(squares.sum())))
        if residuals:
            results = np.ldexp(errors, predictor.exponent)
            if perfect and not zero_weights:
                results *= 0
        else:
            responses = design.structure.responses
            results = predictor.results(design_rows.without_responses(responses))[:, 0]
        if design_rows.unseen is not None:
            results[design_rows.unseen] = np.nan
        if zero_weights:
            results = predictor.with_gaps(results, design_rows)
        return part.spread(results[:, None])

    results = source.per_row(design.request, values, (name,))
    if not source.distributed:
        check_same_rows(
            model.fit, sum(n for n, _ in seen), 0.0 if perfect else sum(s for _, s in seen)
        )
    return results


def _with_unit_weights(block: Block) -> Block:
    weights, frequency = (w if w is None else w * 0 + 1 for w in (block.weights, block.frequency))
    return replace(block, weights=weights, frequency=frequency)
