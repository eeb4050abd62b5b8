"""Singular designs in float64, where the relations have whole coefficients, as one-hot columns' do.

Fast cross-products only suggest a relation v. The rows must then show that Xv is exactly zero, or
constant where there is an intercept. The shortest solution and every ridge solution have
v'beta = 0, so one more row v' with a response of zero changes neither, and gives X'WX an inverse.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.estimators.ols import solve_in_float64
from betahat.numerics import tuning
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.pivots import seem_independent
from betahat.sources.threads import ordered_map
from betahat.sums.moments import Moments

_NOISE = 1e-9  # share of a relation below which a column is taken to have no part in it
_LARGEST = 2**20  # coefficient, whose products with another are then exact
_PIECE_CELLS = 131_072


class FastSolution(NamedTuple):
    coef: np.ndarray  # targets x terms
    relations: np.ndarray | None  # rows v with [1 X] v = 0

    @property
    def related(self) -> bool:
        return self.relations is not None


def solve_fast(
    penalised: NormalEquations, plain: NormalEquations, intercept: bool, X: np.ndarray | None
) -> FastSolution | None:
    """The solution, if it is accurate. With no rows X, relations are taken on trust."""
    if solution := solve_in_float64(penalised):
        return FastSolution(solution.coef, None)
    if (suggested := _likely_relations(plain, intercept)) is None:
        return None
    if not (solution := solve_in_float64(_with_rows(penalised, suggested))):
        return None
    if X is None:
        return FastSolution(solution.coef, None)
    relations = _in_every_row(suggested[:, intercept:], X, intercept)
    if relations is None:
        return None
    # The added rows hold v'beta to zero only roughly, which a large multiplier would show.
    along = np.linalg.solve(suggested @ suggested.T, suggested @ solution.coef.T)
    return FastSolution(solution.coef - along.T @ relations[:, 1 - intercept :], relations)


def made_to_obey(relations: np.ndarray | None, moments: Moments) -> Moments:
    """Fast moments whose aliased columns are made the exact combinations that the rows showed.

    Their rounding would otherwise blur the rank, and any later row that breaks a relation.
    """
    if relations is None:
        return moments
    width, gram = relations.shape[1], moments.gram.copy()
    aliased = width - 1 - (relations[:, ::-1] != 0).argmax(1)
    shifted, balance = Double(relations.copy()), gram.balance()[:width]
    shifted[:, 0] += shifted.dots(Double(moments.scaling.shift[:width]))
    shifted[:, aliased] = 0.0
    for side in (gram, gram.T):
        side[aliased] = -shifted.balanced_product(side[:width], balance)
    return replace(moments, gram=gram)


def _likely_relations(equations: NormalEquations, intercept: bool) -> np.ndarray | None:
    """One row for each aliased term, with zero at any intercept. None unless all look whole."""
    xx = equations.xx
    if equations.nobs <= len(xx) or (equations.shift is not None and not intercept):
        return None
    independent = seem_independent(xx)
    kept, aliased = np.flatnonzero(independent), np.flatnonzero(~independent)
    if not (len(kept) and len(aliased)):
        return None
    norms, products = np.sqrt(xx.diagonal()), xx[kept]
    loadings = np.linalg.solve(products[:, kept], products[:, aliased]).T
    shares, noise = loadings * norms[kept], _NOISE * norms[aliased, None]
    whole = np.where(np.abs(shares) > noise, loadings.round(), 0)
    near = (np.abs(shares - whole * norms[kept]) <= noise) & (np.abs(whole) <= _LARGEST)
    if not near[:, intercept:].all():
        return None
    relations = np.zeros((len(aliased), len(xx)))
    relations[:, kept], relations[np.arange(len(aliased)), aliased] = -whole, 1
    relations[:, :intercept] = 0
    return relations


@np.errstate(all="ignore")
def _in_every_row(slopes: np.ndarray, X: np.ndarray, intercept: bool) -> np.ndarray | None:
    """The relations with their constants first, if every row keeps to them exactly."""
    used = np.flatnonzero(slopes.any(0))
    span = slice(used[0], used[-1] + 1)
    X, vectors = X[:, span], np.ascontiguousarray(slopes[:, span].T)
    constants, step = X[0] @ vectors * intercept, _PIECE_CELLS // len(vectors) + 1

    @np.errstate(all="ignore")
    def holds(part: np.ndarray) -> bool:
        pieces = (part[at : at + step] for at in range(0, len(part), step))
        return all((piece @ vectors == constants).all() for piece in pieces)

    parts = np.array_split(X, 2 * (X.size // tuning.BATCH_CELLS) or 1)
    held = all(list(ordered_map(holds, parts, None)))
    return np.column_stack([-constants, slopes]) if held else None


def _with_rows(equations: NormalEquations, relations: np.ndarray) -> NormalEquations:
    """The equations with a row for each relation, weighted to count about as much as a column."""
    squares, terms = equations.xx.diagonal(), equations.terms
    lengths = relations**2 @ (1 / np.where(squares > 0, squares, 1))
    rows = np.ldexp(relations, -np.frexp(lengths)[1][:, None] // 2)
    gram = equations.gram.copy()
    gram[:terms, :terms] += rows.T @ rows
    return replace(equations, gram=gram)
