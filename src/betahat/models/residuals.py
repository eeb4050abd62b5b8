"""Residuals and fitted values of the rows that a model was fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.core.batch import Batch
from betahat.core.block import Block
from betahat.core.usable import ZERO_WEIGHT, usable
from betahat.inference.sample import check_same_rows
from betahat.models.model import Model
from betahat.models.prediction import Predictor


def own_rows(model: Model, residuals: bool) -> Any:
    """One value for each input row, NaN where it is incomplete. Zero weights still get theirs."""
    name = "residual" if residuals else "fitted"
    source, design = model.rows_for(f"{name.capitalize()} values"), model.design
    predictor, perfect = Predictor(model, design, source.rows), model.estimate.rss == 0
    zero_weights, complete = ZERO_WEIGHT in model.moments.dropped, not model.moments.dropped
    estimability, seen = predictor.estimability, []

    def values(batch: Batch) -> np.ndarray:
        block = design.encode(batch)
        part = used = usable(block, design, not complete)
        if zero_weights:
            part = usable(_with_unit_weights(block), design, refuse_infinite=False)
        encoded = predictor.basis.encode(part, predictor.rows, refuse_unseen=not zero_weights)
        errors = encoded.times_vector(predictor.residual).high
        weights = used.total_weights
        squares = (used.take(part.spread(errors)) if zero_weights else errors) ** 2
        if weights is not None:
            squares *= np.ldexp(weights, -predictor.basis.units.weight_exponent)
        seen.append((used.nobs, float(squares.sum())))
        if residuals:
            results = np.ldexp(errors, predictor.exponent)
            if perfect and not zero_weights:
                results *= 0
        else:
            responses = design.structure.responses
            results = predictor.results(encoded.without_responses(responses))[:, 0]
        if zero_weights:
            for lacking in (encoded.unseen, estimability.broken(encoded)):
                if lacking is not None:
                    results[lacking] = np.nan
        return part.spread(results[:, None])

    results = source.per_row(design.request, values, (name,))
    if not source.distributed:
        check_same_rows(
            model.estimate, sum(n for n, _ in seen), 0.0 if perfect else sum(s for _, s in seen)
        )
    return results


def _with_unit_weights(block: Block) -> Block:
    weights, frequency = (w if w is None else w * 0 + 1 for w in (block.weights, block.frequency))
    return replace(block, weights=weights, frequency=frequency)
