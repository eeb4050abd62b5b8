"""The arguments that several calls share, and what they ask for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.errors import BetahatError, suggestion
from betahat.inference.covariance import Choice, choose
from betahat.inputs import column_name, from_arrays, from_formula
from betahat.sources import as_source


def refuse_unknown(options: Mapping[str, Any], call: Any) -> None:
    """Refuse keyword arguments that `call` does not have, offering the nearest that it has."""
    for name in options:
        code = call.__code__
        known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        raise BetahatError(f"{call.__name__} has no option {name!r}. {suggestion(name, known)}")


class Inputs(NamedTuple):
    """A formula and data, or else arrays, with their options in the order that `ols` has them."""

    formula: str | None
    data: Any
    X: Any = None
    y: Any = None
    intercept: bool = True
    weights: Any = None
    frequency: Any = None
    progress: bool | None = None
    threads: int | None = None


def prepare(
    call: str,
    inputs: Inputs,
    *,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    fold: Any = None,
) -> tuple[Design, Source, Choice]:
    """What the arguments of `ols`, or of another `call` like it, ask for."""
    formula, data, X, y, intercept, weights, frequency, progress, threads = inputs
    if X is None and y is None:
        if formula is None or data is None:
            raise BetahatError(f"Call {call}('y ~ x', data), or name the arrays: {call}(X=X, y=y).")
        if intercept is not True:
            raise BetahatError("With a formula, leave the intercept out by writing y ~ 0 + x.")
        choice = choose(vcov, cluster, lags, time)
        roles = Roles(
            column_name("weights", weights),
            column_name("frequency", frequency),
            choice.clusters,
            fold=fold,
            time=choice.time,
        )
        if isinstance(formula, str):
            data = as_source(data, threads, progress)
        design, source = from_formula(formula, data, roles)
    else:
        if X is None or y is None or formula is not None or data is not None:
            raise BetahatError("Give both X and y, or else a formula and data.")
        clusters = _cluster_arrays(cluster, "cluster")
        given = {
            "weights": weights,
            "frequency": frequency,
            "time": time,
            "folds": fold,
            **clusters,
        }
        arrays = {name: values for name, values in given.items() if values is not None}
        weights, frequency, time = (name if name in arrays else None for name in list(given)[:3])
        choice = choose(vcov, tuple(clusters) or None, lags, time)
        roles = Roles(
            weights, frequency, choice.clusters, fold=None if fold is None else "folds", time=time
        )
        design, source = from_arrays(X, y, intercept, roles, arrays)
        source = as_source(source, threads, progress)
    return design, source, choice


def _cluster_arrays(cluster: Any, name: str) -> dict[str, Any]:
    if isinstance(cluster, np.ndarray) and cluster.shape[1:] == (2,):
        cluster = list(cluster.T)
    pair = isinstance(cluster, Sequence) and len(cluster) in (1, 2)
    if pair and all(np.ndim(labels) == 1 for labels in cluster):
        return {f"{name}{at + 1}": labels for at, labels in enumerate(cluster)}
    return {} if cluster is None else {name: cluster}
