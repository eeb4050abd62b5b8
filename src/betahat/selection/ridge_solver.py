"""Ridge regression: the least of e'We + alpha |beta|^2, with beta in the original units.

A penalty is one more row for each column, holding sqrt(alpha) there and zero elsewhere. Their
cross-products are added to the system, which the one solver then solves. A long path is first
tried from one eigendecomposition, and keeps only the penalties that an error bound vouches for.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.estimators.minimum_norm import minimum_norm
from betahat.estimators.ols import solve, solve_in_float64
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import PROMISE, NormalEquations, Solution, sheared
from betahat.numerics.solve import refine, residual_combinations

_LONG_PATH = 4
_LARGEST_PENALTY = 200  # as a power of two; a column with a larger one is scaled down


@dataclass(slots=True)
class Path:
    """One row for each penalty."""

    alphas: np.ndarray
    beta: Double  # penalties x responses x terms, for the system's shifted columns
    coef: np.ndarray  # the same shape, in the original units
    df: np.ndarray  # effective degrees of freedom: the trace of the hat matrix
    error: np.ndarray  # in the terms of PROMISE


@dataclass(frozen=True)
class Ridge:
    """A system whose column j is 2 ** exponents_j times as large in the original units."""

    equations: NormalEquations
    exponents: np.ndarray
    weight_exponent: int
    intercept: bool  # column 0 is one, and is not penalised

    @cached_property
    def unpenalised(self) -> Solution:
        return solve(self.equations)

    def path(self, alphas: np.ndarray) -> Path:
        """A penalty of zero gives least squares, and the shortest solution where there are many."""
        path = self.path_if_accurate(alphas, final=True)
        assert path is not None
        return path

    def path_if_accurate(self, alphas: np.ndarray, final: bool) -> Path | None:
        """None if a penalty needs more than float64 factors, unless the moments are `final`."""
        equations = self.equations
        shape = (len(alphas), len(equations.gram) - equations.terms, equations.terms)
        path = Path(
            alphas,
            Double.zeros(*shape),
            np.empty(shape),
            np.empty(len(alphas)),
            np.ones(len(alphas)),
        )
        if len(alphas) >= _LONG_PATH and equations.terms > self.intercept:
            self._try_spectrum(alphas, path)
        for at in np.flatnonzero(~(path.error < PROMISE)):
            penalised, penalties, scales = self.penalised(float(alphas[at]))
            solution = self._solve(penalised) if final else solve_in_float64(penalised)
            if solution is None:
                return None
            beta = solution.beta.ldexp(-scales[: equations.terms])
            path.beta[at] = (
                beta
                if penalised.constant_column == equations.constant_column
                else self._shifted(beta)
            )
            path.coef[at] = self.in_original_units(solution.coef, scales)
            path.df[at] = solution.rank - penalties @ solution.variances
            path.error[at] = solution.error.max()
            unsure = equations.rounding * solution.magnification**2 > PROMISE / 1000
            if final and (solution.aliased or unsure) and self.unpenalised.aliased:
                self._leave_null_space(path, int(at))
        return path

    def in_original_units(self, coef: np.ndarray, scales: np.ndarray | int = 0) -> np.ndarray:
        exponents, terms = self.exponents + scales, self.equations.terms
        return np.ldexp(coef, exponents[terms:, None] - exponents[:terms])

    def penalised(self, alpha: float) -> tuple[NormalEquations, np.ndarray, np.ndarray]:
        """The system with the penalty's rows, each term's penalty, and its further exponents."""
        equations, terms = self.equations, self.equations.terms
        scales = np.zeros(len(equations.gram), np.intc)
        if not alpha:
            return equations, np.zeros(terms), scales
        fraction, exponent = math.frexp(alpha)
        powers = exponent - self.weight_exponent - 2 * self.exponents[:terms]
        powers[: int(self.intercept)] = -10_000
        gram, constant_column, shift = equations.gram, equations.constant_column, equations.shift
        own_constant = constant_column is not None and not self.intercept
        # Shifts would spread a penalty that outweighs the data over every column.
        if own_constant and powers[constant_column] > math.log2(
            gram.high[constant_column, constant_column]
        ):
            gram, constant_column, shift, own_constant = (
                sheared(gram, constant_column, shift),
                None,
                None,
                False,
            )
        if powers.max() > _LARGEST_PENALTY:
            scales[:terms] = np.where(powers > _LARGEST_PENALTY, powers // 2, 0)
            gram = gram.ldexp(-scales[:, None] - scales)
            shift = None if shift is None else shift.ldexp(-scales)
        penalties = np.ldexp(fraction, powers - 2 * scales[:terms])
        if own_constant and shift is not None:
            rows = Double(np.diag(np.append(penalties, np.zeros(len(gram) - terms))))
            gram = gram + sheared(rows, constant_column, -shift)
        else:
            gram, diagonal = gram.copy(), np.arange(terms)
            gram[diagonal, diagonal] += penalties
        diagonal_block = None if own_constant else equations.diagonal
        nobs = equations.nobs + terms
        return (
            NormalEquations(
                gram, terms, nobs, equations.rounding, constant_column, shift, diagonal_block
            ),
            penalties,
            scales,
        )

    def _solve(self, penalised: NormalEquations) -> Solution:
        if penalised is self.equations:
            return self.unpenalised
        if (solution := solve_in_float64(penalised)) is None:
            return solve(penalised)
        # A shrunken coefficient can be far smaller than the error that the solver allows it.
        refine(penalised, solution, np.sqrt(penalised.gram.high.diagonal()))
        return solution

    def _leave_null_space(self, path: Path, at: int) -> None:
        """A tiny penalty leaves the null space to rounding. The true solution has none of it."""
        plain = replace(self.unpenalised, beta=path.beta[at])
        shortest = minimum_norm(self.equations, plain, self.exponents, self.intercept)
        path.beta[at], path.coef[at] = shortest.beta, self.in_original_units(shortest.coef)
        path.df[at], path.error[at] = min(path.df[at], plain.rank), plain.error.max()

    def _shifted(self, coef: Double) -> Double:
        """Coefficients of the original columns, as those of the shifted ones."""
        equations, beta = self.equations, coef.copy()
        assert equations.shift is not None
        beta[:, equations.constant_column] -= (
            residual_combinations(coef) * equations.shift
        ).T.sum()
        return beta

    @np.errstate(all="ignore")
    def _try_spectrum(self, alphas: np.ndarray, path: Path) -> None:
        """Fill the path from the eigenvectors, refined against exact residuals."""
        equations, first = self.equations, int(self.intercept)
        if self.exponents.any() or (equations.constant_column is not None and not self.intercept):
            return
        gram, count, responses = equations.gram, equations.terms - first, path.coef.shape[1]
        squares = gram.high.diagonal()[first:]
        if self.intercept:
            means = gram[0, 1:] / gram[0, 0]
            gram = gram[1:, 1:] - means[:, None] * gram[0, 1:]
        matrix, norms = gram.high[:count, :count], np.sqrt(squares[:count] + 1e-300)
        values, vectors = np.linalg.eigh(matrix)
        # From here on there is a row for each pair of a penalty and a response.
        penalties = np.ldexp(alphas, -self.weight_exponent).repeat(responses)[:, None]
        response = np.tile(np.arange(count, len(gram)), len(alphas))
        products, inverses = gram[response, :count], 1 / (values + penalties)

        guess = (products.high @ vectors * inverses) @ vectors.T
        fitted = Double(guess).balanced_product(gram[:count, :count], np.frexp(norms)[1])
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
        path.error[:] = np.where(alphas > 0, error.reshape(-1, responses).max(1), 1)
        path.df[:] = first + (values * inverses[::responses]).sum(1)
        # Small eigenvalues of badly scaled columns are too rough to count degrees of freedom.
        rough = UNIT * values[-1] * inverses[::responses, 0] > 1e-6
        path.error[rough | ~(inverses[::responses, 0] > 0)] = 1

        coef = beta.high
        if equations.shift is not None:
            origin = means[response] - (beta * means[:count]).T.sum()
            constant = origin + equations.shift[response + 1]
            constant = constant - (beta * equations.shift[1 : count + 1]).T.sum()
            coef = np.column_stack([constant.high, coef])
            beta = Double.join([origin[:, None], beta], 1)
        shape = path.coef.shape
        path.coef[:] = coef.reshape(shape)
        path.beta[:] = Double(beta.high.reshape(shape), beta.low.reshape(shape))


def squared_errors(gram: Double, beta: Double) -> np.ndarray:
    """e'We for these cross-products, penalties x responses, for slopes as in a Path."""
    count, responses, terms = beta.shape
    flat = Double(beta.high.reshape(-1, terms), beta.low.reshape(-1, terms))
    errors = Double.join([-flat, Double(np.tile(np.eye(responses), (count, 1)))], 1)
    products = errors.balanced_product(gram, gram.balance())
    return (products * errors).T.sum().high.clip(0).reshape(count, responses)
