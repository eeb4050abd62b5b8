"""`ols`: one regression, from a formula or from arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.core.design import Design, Extras
from betahat.core.fold import Source
from betahat.errors import BetahatError, suggestion
from betahat.inference.covariance import Choice, choose
from betahat.models.fitting import fit_models
from betahat.models.inputs import column_name, from_arrays, from_formula
from betahat.results.fit import present
from betahat.sources import as_source


def refuse_unknown(options: Mapping[str, Any], call: Any) -> None:
    """Refuse keyword arguments that `call` does not have, offering the nearest that it has."""
    for name in options:
        code = call.__code__
        known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        raise BetahatError(f"{call.__name__} has no option {name!r}. {suggestion(name, known)}")


def ols(
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    frequency: Any = None,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    singular: str = "drop",
    progress: bool | None = None,
    threads: int | None = None,
    **unknown: Any,
) -> Any:
    """Fit y = X beta + e by least squares. Returns a Fit, or a mapping of them by response.

    Give a `formula` and `data` (a table, path, stream, query, or Dask or Spark frame), or give `X`
    and `y`. With a formula, `weights`, `frequency`, `cluster` and `time` name columns; with `X`
    and `y` they are arrays, and `intercept=False` leaves out the constant.

    `vcov` is "iid", "HC0" to "HC3", or "HAC" with `lags` and `time`. `cluster` takes one or two
    columns. Where X'X has no inverse, `singular` says whether to alias the later term ("drop"),
    take the shortest solution ("min_norm") or refuse ("error").
    """
    refuse_unknown(unknown, ols)
    covariance = (vcov, cluster, lags, time)
    design, source, choice = prepare(
        "ols", formula, data, X, y, intercept, weights, frequency, threads, progress, *covariance
    )
    return present(fit_models(design, source, choice, singular))


def prepare(
    call: str,
    formula: str | None,
    data: Any,
    X: Any,
    y: Any,
    intercept: bool,
    weights: Any,
    frequency: Any,
    threads: int | None,
    progress: bool | None,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    cluster_name: str = "cluster",
) -> tuple[Design, Source, Choice]:
    """What the arguments of `ols`, or of another `call` like it, ask for."""
    if X is None and y is None:
        if formula is None or data is None:
            raise BetahatError(f"Call {call}('y ~ x', data), or name the arrays: {call}(X=X, y=y).")
        if intercept is not True:
            raise BetahatError("With a formula, leave the intercept out by writing y ~ 0 + x.")
        choice = choose(vcov, cluster, lags, time)
        extras = Extras(
            column_name("weights", weights),
            column_name("frequency", frequency),
            choice.clusters,
            choice.time,
        )
        if isinstance(formula, str):
            data = as_source(data, threads, progress)
        design, source = from_formula(formula, data, extras)
    else:
        if X is None or y is None or formula is not None or data is not None:
            raise BetahatError("Give both X and y, or else a formula and data.")
        clusters = _cluster_arrays(cluster, cluster_name)
        given = {"weights": weights, "frequency": frequency, "time": time, **clusters}
        arrays = {name: values for name, values in given.items() if values is not None}
        weights, frequency, time = (name if name in arrays else None for name in list(given)[:3])
        choice = choose(vcov, tuple(clusters) or None, lags, time)
        extras = Extras(weights, frequency, choice.clusters, time)
        design, source = from_arrays(X, y, intercept, extras, arrays)
        source = as_source(source, threads, progress)
    return design, source, choice


def _cluster_arrays(cluster: Any, name: str) -> dict[str, Any]:
    if isinstance(cluster, np.ndarray) and cluster.shape[1:] == (2,):
        cluster = list(cluster.T)
    pair = isinstance(cluster, Sequence) and len(cluster) in (1, 2)
    if pair and all(np.ndim(labels) == 1 for labels in cluster):
        return {f"{name}{at + 1}": labels for at, labels in enumerate(cluster)}
    return {} if cluster is None else {name: cluster}
