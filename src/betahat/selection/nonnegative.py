"""Least squares with no negative coefficient, by Lawson and Hanson's active set.

SciPy's float64 solution is the starting point. Each set is then solved by the one solver and
checked against the exact gradient, so the result has the digits of any other fit.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from betahat.estimators.ols import solve
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations, sheared
from betahat.selection.factor import whitened_columns


def nonnegative(equations: NormalEquations, intercept: bool, response: int) -> np.ndarray:
    """The coefficients of the original columns. An intercept, in column 0, may be negative."""
    if not intercept and equations.shift is not None:
        gram = sheared(equations.gram, equations.constant_column, equations.shift)
        equations = replace(equations, gram=gram, constant_column=None, shift=None)
    equations, first = replace(equations, diagonal=None), int(intercept)
    terms, target = equations.terms, equations.terms + response
    norms = np.sqrt(equations.gram.high.diagonal())
    lengths = np.where(norms > 0, norms, 1)
    coef, solution = np.zeros(terms), solve(equations)
    if solution.rank:
        factor = whitened_columns(equations, solution, intercept) / lengths
        start = nnls(factor[:, first:terms], factor[:, target], maxiter=50 * terms)[0]
        coef[first:] = start * lengths[target] / lengths[first:terms]

    free, tried = np.flatnonzero((coef > 0) | (np.arange(terms) < first)), set()
    while True:
        trial, errors = np.zeros(terms), Double(np.eye(1, len(norms), target)[0])
        if len(free):
            solution = solve(equations.subset(free, np.array([target])))
            trial[free], errors[free] = solution.coef[0], -solution.beta[0]
        blocked = free[first:][trial[free[first:]] <= 0]
        if len(blocked):  # go as far towards the trial as keeps every coefficient positive
            steps = coef[blocked] / (coef[blocked] - trial[blocked] + 1e-300)
            coef += steps.min() * (trial - coef)
            coef[blocked[steps.argmin()]] = 0
            free = free[free != blocked[steps.argmin()]]
            continue
        coef = trial
        pull = (equations.gram[:, :terms] * errors[:, None]).sum().high / lengths[:terms]
        pull[free] = 0
        noise = (equations.rounding + 1e-30) * (np.abs(errors.high) @ norms)
        # A set that comes round again differs from the best only by rounding.
        if pull.max() <= noise or (key := frozenset(free.tolist())) in tried:
            return coef
        tried.add(key)
        free = np.append(free, pull.argmax())
