"""The held-out rows that least squares can predict, where some fold alone determines a term.

Such a fold's training rows keep to a relation that some of its own rows break. No other fold's row
breaks it, since those are the training rows. So a row can be judged without knowing its fold.
"""

from dataclasses import dataclass, replace

import numpy as np

from betahat.data.block import Block
from betahat.data.design import Design
from betahat.data.rows import complete_rows
from betahat.estimators.fitted_equation import FittedEquation
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.variables import Variables
from betahat.selection.ridge_solver import RidgeEquations
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments

NO_ESTIMATE = "no estimate when held out"  # the reason in `dropped`


def training_equation(design: Design, training: Moments, ridge: RidgeEquations) -> FittedEquation:
    variables = Variables(design, training, None, ridge.layout, ridge.scaling, ridge.equations)
    return LinearFit(variables, ridge.equations, ridge.unpenalised, 0).fitted_equation()


@dataclass(frozen=True, slots=True)
class EstimableProducts(CrossProducts):
    """The moments of the rows that have an estimate under every one of some training fits."""

    equations: tuple[FittedEquation, ...] = ()

    def of_groups(self, block: Block, codes: np.ndarray, count: int, salt: int) -> list[Moments]:
        rows, lacking = complete_rows(block, self.design), np.zeros(block.size, bool)
        for equation in self.equations:
            if (broken := equation.inestimable(equation.basis.encode(rows, self.size))) is not None:
                lacking |= rows.spread(broken) == 1
        block = replace(block, excluded={**block.excluded, NO_ESTIMATE: lacking})
        return CrossProducts.of_groups(self, block, codes, count, salt)
