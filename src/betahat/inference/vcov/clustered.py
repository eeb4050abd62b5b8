"""One- and two-way clustered covariances, from the scores summed by cluster."""

from collections.abc import Callable
from typing import Any

import numpy as np

from betahat.data.labels import cell_labels, cross
from betahat.errors import BetahatError, warn
from betahat.estimators.sample import Sample
from betahat.inference.covariance import Choice, Covariance
from betahat.numerics import sparse_products
from betahat.numerics.by_level import add_rows, subtract
from betahat.numerics.flooring import floored
from betahat.numerics.products import cell_sums
from betahat.numerics.working_rows import WorkingRows
from betahat.sums.basis import Combinations, DesignRows
from betahat.sums.group_sums import GroupSums, LabelledSums, by_label

_FEW_ROWS = 4


def clustered(sample: Sample, choice: Choice, parameters: int) -> Covariance:
    """`parameters` is K without the effects that are nested in a cluster."""
    fit, names, whitener = sample.fit, choice.clusters, sample.fit.score_whitener
    # Clusters times levels is too large to store, but each cluster meets few of the levels.
    sparse = fit.many_levels
    scores: Callable[..., Any] = _sparse_scores if sparse else _scores

    def visit(design_rows: DesignRows, errors: np.ndarray) -> GroupSums[LabelledSums]:
        keys = [design_rows.part.labels(name).used() for name in names]
        codes, cells = cross(*keys)
        weights = errors if design_rows.rows.weights is None else errors * design_rows.rows.weights
        sums = scores(design_rows, weights, codes, cells.shape[1], whitener)
        return by_label(cell_labels(cells, keys), sums)

    keys, sums = sample.run(visit, GroupSums.merge).total()
    counts = tuple(len(key.levels) for key in keys)
    for name, count in zip(names, counts, strict=True):
        if count < 2:
            raise BetahatError(
                f"Column {name!r} has one cluster in the rows used, and clustered errors need "
                "two or more. Cluster by another column, or use vcov='HC1'."
            )
    stacked = whitener.dense.high
    if fit.layout.slots:
        stacked = np.vstack([stacked, whitener.raw.high])
    if not sparse and not whitener.exact:
        sums = sums @ stacked
    meat = sums.T @ sums
    if len(keys) == 2:
        first, second = (LabelledSums(keys, sums).by(at).sums for at in range(2))
        meat = first.T @ first + second.T @ second - meat
    if sparse:
        meat = sparse_products.sandwich(stacked.T, meat.toarray())
    fewest, nobs = min(counts), fit.nobs
    meat *= fewest / (fewest - 1) * (nobs - 1) / (nobs - parameters)
    if len(keys) == 2:
        meat = _floored(meat, fit.factor.high, fit.term_exponents)
    by = " and ".join(
        f"{name} ({count:,} clusters)" for name, count in zip(names, counts, strict=True)
    )
    description = f"clustered by {by}, times G / (G - 1) * (n - 1) / (n - K)"
    if parameters < fit.parameters:
        description += ", where K leaves out the effects nested in a cluster"
    return Covariance(choice, description, fewest - 1, meat, clusters=counts)


def _dense_scores(
    design_rows: DesignRows, weights: np.ndarray, codes: np.ndarray, count: int
) -> np.ndarray:
    if design_rows.rows.compiled and design_rows.rows.width > 1 and count * _FEW_ROWS > len(codes):
        return _short_sums(design_rows.rows, weights, codes, count)
    columns = np.arange(design_rows.rows.width)
    return cell_sums(
        design_rows.rows.weighted(weights), codes, count, 0 * columns, columns, False
    ).high


def _short_sums(
    rows: WorkingRows, weights: np.ndarray, codes: np.ndarray, count: int
) -> np.ndarray:
    """Sums of a few rows each need no second word, which would cost more than the rows do."""
    levels = codes.astype(np.int32)[None]
    values = subtract(rows, levels, [], False).high
    values *= weights[:, None]
    sums = np.zeros((count, values.shape[1]))
    add_rows(values, levels, sums, True)
    return np.column_stack([np.bincount(codes, weights, count), sums[:, : rows.width - 1]])


def _indicator_scores(
    design_rows: DesignRows, weights: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (columns, weights * design_rows.values(numeric).high if numeric else weights)
        for columns, numeric in design_rows.indicators
    ]


def _scores(
    design_rows: DesignRows,
    weights: np.ndarray,
    codes: np.ndarray,
    count: int,
    whitener: Combinations,
) -> np.ndarray:
    """By cluster: of the numeric and then the raw columns, or already whitened where exact."""
    if whitener.exact:
        sums = np.zeros((count, whitener.raw.shape[1]))
        for piece, rows in design_rows.times(whitener):
            np.add.at(sums, codes[piece], rows * weights[piece, None])
        return sums
    dense = _dense_scores(design_rows, weights, codes, count)
    if not design_rows.indicators:
        return dense
    width = dense.shape[1]
    sums = np.zeros((count, width + len(whitener.raw)))
    sums[:, :width], starts = dense, codes * np.intp(sums.shape[1]) + width
    for columns, values in _indicator_scores(design_rows, weights):
        np.add.at(sums.ravel(), starts + columns, values)
    return sums


def _sparse_scores(
    design_rows: DesignRows,
    weights: np.ndarray,
    codes: np.ndarray,
    count: int,
    whitener: Combinations,
) -> Any:
    from scipy import sparse

    shape = (count, len(whitener.raw))
    entries = _indicator_scores(design_rows, weights)
    by_column = sum(sparse.csr_array((values, (codes, at)), shape=shape) for at, values in entries)
    dense = sparse.csr_array(_dense_scores(design_rows, weights, codes, count))
    return sparse.hstack([dense, by_column], "csr")


def _floored(meat: np.ndarray, factor: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Two-way meat is a difference, and may give a negative variance (Cameron et al., 2011).

    As in fixest and sandwich, the negative eigenvalues of the coefficients' own covariance matrix
    become zero.
    """
    sizes = np.linalg.eigvalsh(meat)
    if not len(sizes) or sizes[0] >= -1e-12 * sizes[-1]:
        return meat
    warn("The two-way clustered covariance had negative eigenvalues, which were set to zero.")
    return floored(meat, factor, exponents)
