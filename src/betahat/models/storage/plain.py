"""The entries of models with no absorbed effects and no instruments."""

from typing import Any

import numpy as np

from betahat.core.design import Design
from betahat.core.equations import normal_equations
from betahat.core.estimate import Estimate
from betahat.core.layout import layout_of
from betahat.inference.covariance import classical
from betahat.models.model import Model
from betahat.models.storage.moments import read_moments, write_moments
from betahat.models.storage.solution import read_solution, write_solution
from betahat.models.storage.values import Entry
from betahat.numerics.solve import exact_variances


def write_entries(models: list[Model]) -> dict[str, Any]:
    """What the responses of one fit share."""
    model = models[0]
    return {
        "moments": write_moments(model.moments),
        "solution": write_solution(model.estimate.solution),
    }


def read_entries(document: Entry, design: Design, singular: str) -> list[Model]:
    """A model for each response of the design, with the classical covariance."""
    moments = read_moments(document["moments"], design.structure)
    document["moments"].require(moments.nobs, "has no rows")
    layout, responses = layout_of(moments), design.structure.responses
    solution = read_solution(document["solution"], layout.terms, responses)
    document["solution"].require(solution.rank <= moments.nobs)
    # The equations only rearrange the moments, in arithmetic that every machine rounds alike.
    system, units = normal_equations(moments, layout)
    document["moments"].require(np.isfinite(system.norms().uncentred).all())
    variances = exact_variances(system, solution.whitener)
    document["solution"].require(np.allclose(variances, solution.variances, rtol=1e-6, atol=0))
    shortest = singular == "min_norm" and bool(solution.aliased)
    estimates = [Estimate(layout, units, system, solution, i, shortest) for i in range(responses)]
    return [Model(design, moments, each, classical(each), singular, None) for each in estimates]
