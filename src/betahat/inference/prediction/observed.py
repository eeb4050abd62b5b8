"""The response of new rows, which residuals and scores compare the predictions with."""

from typing import Any

import numpy as np

from betahat.data.block import Block
from betahat.data.design import Design, Roles
from betahat.errors import BetahatError
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import by_name
from betahat.formula.nodes import Node, column
from betahat.formula.syntax import Formula
from betahat.inference.model import Model
from betahat.inference.prediction.new_rows import NewRows


def response_design(
    model: Model, response: Node, new: NewRows, roles: Roles, y: Any = None
) -> Design:
    """The design of `response ~ 1`. An array `y` takes the place of the response's column."""
    fitted = by_name(model.design)
    kinds = dict(fitted.kinds)
    if y is not None:
        if response.operation != "column":
            raise BetahatError(
                f"y= cannot stand for {response.text}. Give the new data its columns instead."
            )
        response = column(new.column_for("y", y))
        kinds[response.value] = "number"
    elif new.bare:
        raise BetahatError("A bare matrix has no response. Pass that too, as in score(X, y).")
    text, columns = response.text, tuple(response.columns())
    formula = Formula(f"{text} ~ 1", (), columns, {text: response}, (text,), ((),))
    return FormulaDesign(formula, kinds, roles, fitted.states, spelling=fitted.spelling)


def responses_in(block: Block) -> np.ndarray:
    return np.asarray(block.strips[0].high[:, 0], np.float64)
