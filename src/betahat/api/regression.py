"""`ols`: one regression, from a formula or from arrays."""

from typing import Any

from betahat.api.arguments import Inputs, prepare, refuse_unknown
from betahat.estimators.choice import with_options
from betahat.inference.fitting import fit_models
from betahat.results.by_response import ByResponse, as_fits
from betahat.results.fit import Fit


def ols(
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    frequency: Any = None,
    subset: Any = None,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    panel: Any = None,
    coords: Any = None,
    cutoff: float | None = None,
    method: str | None = None,
    singletons: str | None = None,
    singular: str = "drop",
    progress: bool | None = None,
    threads: int | None = None,
    **unknown: Any,
) -> Fit | ByResponse[Fit]:
    """Fit y = X beta + e by least squares. Returns a Fit, or a mapping of them by response.

    Give a `formula` and `data` (a table, path, stream, query, or Dask or Spark frame), or give `X`
    and `y`. With a formula, `weights`, `frequency`, `cluster` and `time` name columns; with `X`
    and `y` they are arrays, and `intercept=False` leaves out the constant. `subset` keeps the
    rows where a condition holds. With a formula, it and `weights` may be expressions, such as
    "age < 65" and "1 / x^2", and a cluster may combine columns, as "state^year" does.

    `time`, with `panel` for its units, places the rows for lag(), lead() and diff() in a formula.

    `vcov` is "iid", "HC0" to "HC3", "HAC" or "DK" with `lags` and `time` (and for "HAC" in a panel,
    `panel`), or "Conley" with `coords` and `cutoff`. `cluster` takes up to three columns. With
    instruments, `method` is "2sls" or "liml". Where X'X has no inverse, `singular` says whether to
    alias the later term ("drop"), take the shortest solution ("min_norm") or refuse ("error").
    A row that is alone in a level of an absorbed effect is left out, unless `singletons="keep"`.
    """
    refuse_unknown(unknown, ols)
    inputs = Inputs(formula, data, X, y, intercept, weights, frequency, progress, threads, subset)
    dataset, covariance = prepare(
        "ols",
        inputs,
        vcov=vcov,
        cluster=cluster,
        lags=lags,
        time=time,
        panel=panel,
        coords=coords,
        cutoff=cutoff,
    )
    dataset = with_options(dataset, method, singletons)
    return as_fits(fit_models(dataset, covariance, singular), dataset.structure.response_names)
