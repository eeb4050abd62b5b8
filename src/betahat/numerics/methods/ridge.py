"""Ridge regression: the least of e'We + alpha |beta|^2, with beta in the original units.

A penalty is one more row for each column, holding sqrt(alpha) there and zero elsewhere. Their
cross-products are added to the system, which the one solver then solves. A long path is first
tried from one eigendecomposition, and keeps only the penalties that an error bound vouches for.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.methods.minimum_norm import minimum_norm
from betahat.numerics.solve import refine, residual_combinations, solve, solve_if_accurate
from betahat.numerics.system import PROMISE, Solution, System, sheared

_LONG_PATH = 4
_LARGEST_PENALTY = 200  # as a power of two; a column with a larger one is scaled down


@dataclass(slots=True)
class Path:
    """One row for each penalty."""

    alphas: np.ndarray
    slopes: Double  # penalties x responses x terms, for the system's shifted columns
    coef: np.ndarray  # the same shape, in the original units
    df: np.ndarray  # effective degrees of freedom: the trace of the hat matrix
    error: np.ndarray  # in the terms of PROMISE


@dataclass(frozen=True)
class Ridge:
    """A system whose column j is 2 ** exponents_j times as large in the original units."""

    system: System
    exponents: np.ndarray
    weight_exponent: int
    intercept: bool  # column 0 is one, and is not penalised

    @cached_property
    def unpenalised(self) -> Solution:
        return solve(self.system)

    def path(self, alphas: np.ndarray) -> Path:
        """A penalty of zero gives least squares, and the shortest solution where there are many."""
        path = self.path_if_accurate(alphas, final=True)
        assert path is not None
        return path

    def path_if_accurate(self, alphas: np.ndarray, final: bool) -> Path | None:
        """None if a penalty needs more than float64 factors, unless the moments are `final`."""
        system = self.system
        shape = (len(alphas), len(system.gram) - system.terms, system.terms)
        path = Path(
            alphas,
            Double.zeros(*shape),
            np.empty(shape),
            np.empty(len(alphas)),
            np.ones(len(alphas)),
        )
        if len(alphas) >= _LONG_PATH and system.terms > self.intercept:
            self._try_spectrum(alphas, path)
        for at in np.flatnonzero(~(path.error < PROMISE)):
            penalised, penalties, scales = self.penalised(float(alphas[at]))
            solution = self._solve(penalised) if final else solve_if_accurate(penalised)
            if solution is None:
                return None
            slopes = solution.slopes.ldexp(-scales[: system.terms])
            path.slopes[at] = slopes if penalised.anchor == system.anchor else self._shifted(slopes)
            path.coef[at] = self.in_original_units(solution.coef, scales)
            path.df[at] = solution.rank - penalties @ solution.variances
            path.error[at] = solution.error.max()
            unsure = system.rounding * solution.magnification**2 > PROMISE / 1000
            if final and (solution.aliased or unsure) and self.unpenalised.aliased:
                self._leave_null_space(path, int(at))
        return path

    def in_original_units(self, coef: np.ndarray, scales: np.ndarray | int = 0) -> np.ndarray:
        exponents, terms = self.exponents + scales, self.system.terms
        return np.ldexp(coef, exponents[terms:, None] - exponents[:terms])

    def penalised(self, alpha: float) -> tuple[System, np.ndarray, np.ndarray]:
        """The system with the penalty's rows, each term's penalty, and its further exponents."""
        system, terms = self.system, self.system.terms
        scales = np.zeros(len(system.gram), np.intc)
        if not alpha:
            return system, np.zeros(terms), scales
        fraction, exponent = math.frexp(alpha)
        powers = exponent - self.weight_exponent - 2 * self.exponents[:terms]
        powers[: int(self.intercept)] = -10_000
        gram, anchor, lift = system.gram, system.anchor, system.lift
        own_constant = anchor is not None and not self.intercept
        # Shifts would spread a penalty that outweighs the data over every column.
        if own_constant and powers[anchor] > math.log2(gram.high[anchor, anchor]):
            gram, anchor, lift, own_constant = sheared(gram, anchor, lift), None, None, False
        if powers.max() > _LARGEST_PENALTY:
            scales[:terms] = np.where(powers > _LARGEST_PENALTY, powers // 2, 0)
            gram = gram.ldexp(-scales[:, None] - scales)
            lift = None if lift is None else lift.ldexp(-scales)
        penalties = np.ldexp(fraction, powers - 2 * scales[:terms])
        if own_constant and lift is not None:
            rows = Double(np.diag(np.append(penalties, np.zeros(len(gram) - terms))))
            gram = gram + sheared(rows, anchor, -lift)
        else:
            gram, diagonal = gram.copy(), np.arange(terms)
            gram[diagonal, diagonal] += penalties
        diagonal_block = None if own_constant else system.diagonal
        nobs = system.nobs + terms
        return (
            System(gram, terms, nobs, system.rounding, anchor, lift, diagonal_block),
            penalties,
            scales,
        )

    def _solve(self, penalised: System) -> Solution:
        if penalised is self.system:
            return self.unpenalised
        if (solution := solve_if_accurate(penalised)) is None:
            return solve(penalised)
        # A shrunken coefficient can be far smaller than the error that the solver allows it.
        refine(penalised, solution, np.sqrt(penalised.gram.high.diagonal()))
        return solution

    def _leave_null_space(self, path: Path, at: int) -> None:
        """A tiny penalty leaves the null space to rounding. The true solution has none of it."""
        plain = replace(self.unpenalised, slopes=path.slopes[at])
        shortest = minimum_norm(self.system, plain, self.exponents, self.intercept)
        path.slopes[at], path.coef[at] = shortest.slopes, self.in_original_units(shortest.coef)
        path.df[at], path.error[at] = min(path.df[at], plain.rank), plain.error.max()

    def _shifted(self, coef: Double) -> Double:
        """Coefficients of the original columns, as those of the shifted ones."""
        system, slopes = self.system, coef.copy()
        assert system.lift is not None
        slopes[:, system.anchor] -= (residual_combinations(coef) * system.lift).T.sum()
        return slopes

    @np.errstate(all="ignore")
    def _try_spectrum(self, alphas: np.ndarray, path: Path) -> None:
        """Fill the path from the eigenvectors, refined against exact residuals."""
        system, first = self.system, int(self.intercept)
        if self.exponents.any() or (system.anchor is not None and not self.intercept):
            return
        gram, count, responses = system.gram, system.terms - first, path.coef.shape[1]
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
        slopes = Double(guess) + step

        # Against columns of unit length, the inverse is no larger than 1 / least.
        least = np.linalg.eigvalsh(matrix / norms / norms[:, None])[0] - 8 * UNIT * count
        least = np.maximum(least, penalties / (squares[:count].max() + penalties))[:, 0]
        lengths = np.sqrt(squares[:count] + penalties)
        size = np.hypot(np.linalg.norm(guess * lengths, axis=1), np.sqrt(squares[response]))
        doubt = np.linalg.norm(left / lengths, axis=1) + (system.rounding + 1e-30) * size
        doubt += 4 * UNIT * count**0.5 * np.linalg.norm(step * lengths, axis=1)
        objective = gram.high.diagonal()[response] - np.vecdot(slopes.high, products.high)
        sigma = np.sqrt((objective - 16 * UNIT * size**2) / system.nobs)
        error = np.maximum(doubt / np.sqrt(least) / sigma, system.rounding / least)
        path.error[:] = np.where(alphas > 0, error.reshape(-1, responses).max(1), 1)
        path.df[:] = first + (values * inverses[::responses]).sum(1)
        # Small eigenvalues of badly scaled columns are too rough to count degrees of freedom.
        rough = UNIT * values[-1] * inverses[::responses, 0] > 1e-6
        path.error[rough | ~(inverses[::responses, 0] > 0)] = 1

        coef = slopes.high
        if system.lift is not None:
            origin = means[response] - (slopes * means[:count]).T.sum()
            constant = origin + system.lift[response + 1]
            constant = constant - (slopes * system.lift[1 : count + 1]).T.sum()
            coef = np.column_stack([constant.high, coef])
            slopes = Double.join([origin[:, None], slopes], 1)
        shape = path.coef.shape
        path.coef[:] = coef.reshape(shape)
        path.slopes[:] = Double(slopes.high.reshape(shape), slopes.low.reshape(shape))


def squared_errors(gram: Double, slopes: Double) -> np.ndarray:
    """e'We for these cross-products, penalties x responses, for slopes as in a Path."""
    count, responses, terms = slopes.shape
    flat = Double(slopes.high.reshape(-1, terms), slopes.low.reshape(-1, terms))
    errors = Double.join([-flat, Double(np.tile(np.eye(responses), (count, 1)))], 1)
    products = errors.balanced_product(gram, gram.balance())
    return (products * errors).T.sum().high.clip(0).reshape(count, responses)
