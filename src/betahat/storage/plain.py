"""The entries of models with no absorbed effects and no instruments."""

from typing import Any

import numpy as np

from betahat.data.design import Design
from betahat.estimators.linear_fit import LinearFit
from betahat.inference.covariance import classical
from betahat.inference.model import Model
from betahat.numerics.solve import exact_variances
from betahat.storage.moments import read_moments, write_moments
from betahat.storage.solution import read_solution, write_solution
from betahat.storage.values import Entry
from betahat.sums.equations import normal_equations
from betahat.sums.layout import layout_of


def write_entries(models: list[Model]) -> dict[str, Any]:
    """What the responses of one fit share."""
    model = models[0]
    return {
        "moments": write_moments(model.moments),
        "solution": write_solution(model.fit.solution),
    }


def read_entries(document: Entry, design: Design, singular: str) -> list[Model]:
    """A model for each response of the design, with the classical covariance."""
    moments = read_moments(document["moments"], design.structure)
    document["moments"].require(moments.nobs, "has no rows")
    layout, responses = layout_of(moments), design.structure.responses
    solution = read_solution(document["solution"], layout.terms, responses)
    document["solution"].require(solution.rank <= moments.nobs)
    # The equations only rearrange the moments, in arithmetic that every machine rounds alike.
    equations, scaling = normal_equations(moments, layout)
    document["moments"].require(np.isfinite(equations.norms().uncentred).all())
    variances = exact_variances(equations, solution.whitener)
    document["solution"].require(np.allclose(variances, solution.variances, rtol=1e-6, atol=0))
    shortest = singular == "min_norm" and bool(solution.aliased)
    estimates = [
        LinearFit(layout, scaling, equations, solution, i, shortest) for i in range(responses)
    ]
    return [Model(design, moments, each, classical(each), singular, None) for each in estimates]
