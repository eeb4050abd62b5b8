"""From a logged response back to the quantity itself.

If log y = x'beta + e, then E[y] = exp(x'beta) E[exp(e)]. The mean of exp(residual) estimates the
last factor, whatever the errors' distribution (Duan 1983, "Smearing estimate", JASA 78). Quantiles
need no factor, so a prediction interval is exp of its ends.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.design import Design
from betahat.errors import BetahatError, Option, warn
from betahat.formula.matrix import by_name
from betahat.formula.nodes import Node
from betahat.inference.model import Model
from betahat.sums.basis import DesignRows

NATURAL_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


@dataclass(frozen=True, slots=True)
class Logarithm:
    """A response of the form log(quantity + added)."""

    name: str  # of the function
    quantity: Node
    added: float

    def natural(self, logs: np.ndarray) -> np.ndarray:
        return NATURAL_LOG_OF_BASE[self.name] * logs

    @np.errstate(over="ignore")
    def undo(self, logs: np.ndarray, factor: float = 1.0) -> np.ndarray:
        """The quantity, once exp(logs) is multiplied by a factor."""
        exponents = self.natural(logs) + math.log(factor)
        return np.expm1(exponents) if self.added == 1 else np.exp(exponents) - self.added


def has_logged_response(design: Design) -> bool:
    return any(logarithm_in(response_of(design, at)) for at in range(design.structure.responses))


def response_of(design: Design, position: int) -> Node:
    parsed = by_name(design).parsed
    node = parsed.variables[parsed.responses[position]]
    while node.operation == "I":
        node = node.operands[0]
    return node


def logarithm_in(response: Node) -> Logarithm | None:
    if response.operation != "function" or response.value not in NATURAL_LOG_OF_BASE:
        return None
    quantity, added = response.operands[0], float(response.value == "log1p")
    if quantity.operation == "arithmetic" and quantity.value in (("+",), ("-",)):
        left, right = quantity.operands
        if right.operation == "literal":
            quantity, added = left, added + (right.value if "+" in quantity.value else -right.value)
        elif left.operation == "literal" and "+" in quantity.value:
            quantity, added = right, added + left.value
    return Logarithm(response.value, quantity, added)


@dataclass(frozen=True, slots=True)
class OutputScale:
    """The scale that results are on. Picklable: it keeps no reference to the data."""

    observed: Node  # what the predictions are to be compared with
    suffix: str = ""  # marks the names of columns that hold logarithms
    undone: Logarithm | None = None
    smearing: float = 1.0

    @staticmethod
    def of(model: Model, scale: str) -> "OutputScale":
        found = OutputScale.unsmeared(model.design, model.fit.response, scale)
        return replace(found, smearing=smearing(model, found.undone)) if found.undone else found

    @staticmethod
    def unsmeared(design: Design, position: int, scale: str) -> "OutputScale":
        """All that the design settles for one of its responses."""
        response = response_of(design, position)
        logarithm = logarithm_in(response)
        if scale == "model" or response.operation == "column":
            return OutputScale(response, f"_{logarithm.name}" if logarithm else "")
        if logarithm is None:
            name = design.structure.response_names[position]
            raise BetahatError(
                Option("scale", "response"),
                f" undoes a logarithm, and the response is {name}. Leave it out, and "
                "transform the predictions yourself.",
            )
        return OutputScale(logarithm.quantity, "", logarithm)

    def convert(self, results: np.ndarray, interval: str | None) -> np.ndarray:
        """Predictions, with any se, lower and upper beside them, from the model's scale to this."""
        if self.undone is None:
            return results
        converted = self.undone.undo(results, self.smearing)
        if interval is not None:  # the delta method
            slopes = self.undone.natural(converted[:, 0] + self.undone.added)
            converted[:, 1] = slopes * results[:, 1]
        if interval == "prediction":
            converted[:, 2:] = self.undone.undo(results[:, 2:])
        return converted


def smearing(model: Model, logarithm: Logarithm) -> float:
    """The mean of exp(residual). It takes a pass over the rows, made only when first needed."""
    fit = model.fit
    if fit.smearing is not None:
        return fit.smearing
    if model.source is None or not model.source.replayable:
        raise BetahatError(
            Option("scale", "response"),
            " needs the mean of exp(residual), which this model lacks: it was made from moments "
            "or a stream, merged, updated, or saved without it, as by betahat 0.1. Fit it again "
            "on a table or a file, and save that.",
        )
    unit = fit.response_unit

    def total(rows: DesignRows, residuals: np.ndarray) -> float:
        factors, counts = np.exp(logarithm.natural(unit * residuals)), rows.complete.frequency
        return float((factors if counts is None else counts * factors).sum())

    fit.smearing = fit.sample("The mean of exp(residual)").fold(total, float.__add__) / fit.nobs
    return fit.smearing


def smearing_to_save(model: Model) -> float | None:
    """None where the response is not logged, or the rows are gone."""
    logarithm = logarithm_in(response_of(model.design, model.fit.response))
    if logarithm is not None and model.source is not None and model.source.replayable:
        try:
            return smearing(model, logarithm)
        except BetahatError as error:
            warn("The saved model will refuse ", Option("scale", "response"), ". ", *error.parts)
    return model.fit.smearing
