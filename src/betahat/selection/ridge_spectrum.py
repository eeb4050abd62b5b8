"""A long ridge path from one eigendecomposition.

With the centred X'WX = V D V', beta = V (D + alpha)^-1 V' X'Wy. That is refined against exact
residuals of the equations, and comes with a bound on its error, so that a penalty for which it is
not accurate enough can be solved by itself.
"""

from dataclasses import dataclass

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.unit import Unit


@dataclass(slots=True)
class RidgeSolutions:
    """One row for each penalty."""

    beta: Double  # penalties x responses x terms, for the equations' shifted columns
    coef: np.ndarray  # the same shape, for the user's columns
    df: np.ndarray  # effective degrees of freedom: the trace of the hat matrix
    error: np.ndarray  # in the terms of PROMISE; 1 where there is no solution yet

    @staticmethod
    def unsolved(count: int, equations: NormalEquations) -> "RidgeSolutions":
        shape = (count, len(equations.gram) - equations.terms, equations.terms)
        return RidgeSolutions(
            Double.zeros(*shape), np.empty(shape), np.empty(count), np.ones(count)
        )


@np.errstate(all="ignore")
def from_spectrum(equations: NormalEquations, alphas: np.ndarray) -> RidgeSolutions:
    """For unscaled columns, of which only an intercept, in column 0, may be constant."""
    gram, shift, first = equations.gram, equations.shift, int(equations.shift is not None)
    count, responses = equations.terms - first, len(gram) - equations.terms
    squares = gram.high.diagonal()[first:]
    if first:
        means = gram[0, 1:] / gram[0, 0]
        gram = gram[1:, 1:] - means[:, None] * gram[0, 1:]
    matrix, norms = gram.high[:count, :count], np.sqrt(squares[:count] + 1e-300)
    values, vectors = np.linalg.eigh(matrix)
    # From here on there is a row for each pair of a penalty and a response.
    penalties = alphas.repeat(responses)[:, None]
    response = np.tile(np.arange(count, len(gram)), len(alphas))
    products, inverses = gram[response, :count], 1 / (values + penalties)

    guess = (products.high @ vectors * inverses) @ vectors.T
    fitted = Double(guess).balanced_product(gram[:count, :count], Unit.near(norms).exponent)
    residual = (products - fitted - Double(guess) * penalties).high
    step, left = np.zeros_like(guess), residual
    for _ in range(2):
        step += (left @ vectors * inverses) @ vectors.T
        left = residual - step @ matrix - penalties * step
    beta = Double(guess) + step

    # Against columns of unit length, the inverse is no larger than 1 / least.
    least = np.linalg.eigvalsh(matrix / norms / norms[:, None])[0] - 8 * UNIT * count
    least = np.maximum(least, penalties / (squares[:count].max() + penalties))[:, 0]
    lengths = np.sqrt(squares[:count] + penalties)
    size = np.hypot(np.linalg.norm(guess * lengths, axis=1), np.sqrt(squares[response]))
    doubt = np.linalg.norm(left / lengths, axis=1) + (equations.rounding + 1e-30) * size
    doubt += 4 * UNIT * count**0.5 * np.linalg.norm(step * lengths, axis=1)
    objective = gram.high.diagonal()[response] - np.vecdot(beta.high, products.high)
    sigma = np.sqrt((objective - 16 * UNIT * size**2) / equations.nobs)
    error = np.maximum(doubt / np.sqrt(least) / sigma, equations.rounding / least)
    # Small eigenvalues of badly scaled columns are too rough to count degrees of freedom.
    inverses = inverses[::responses]
    usable = (alphas > 0) & (inverses[:, 0] > 0) & (UNIT * values[-1] * inverses[:, 0] <= 1e-6)
    error = np.where(usable, error.reshape(-1, responses).max(1), 1)

    coef = beta.high
    if shift is not None:
        origin = means[response] - (beta * means[:count]).T.sum()
        intercept = origin + shift[response + 1] - (beta * shift[1 : count + 1]).T.sum()
        coef = np.column_stack([intercept.high, coef])
        beta = Double.join([origin[:, None], beta], 1)
    shape = (len(alphas), responses, equations.terms)
    beta = Double(beta.high.reshape(shape), beta.low.reshape(shape))
    return RidgeSolutions(
        beta, coef.reshape(shape).copy(), first + (values * inverses).sum(1), error
    )
