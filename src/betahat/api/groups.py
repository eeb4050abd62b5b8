"""`ols_by` and `rolling`: a regression for each group, or for each window."""

from collections.abc import Mapping, Sequence
from typing import Any

from betahat.api.arguments import Inputs, prepare, refuse_idle, refuse_unknown
from betahat.data.responses import by_own_rows
from betahat.errors import BetahatError
from betahat.estimators.choice import with_options
from betahat.many.groups.fitting import fit_groups
from betahat.many.windows.bounds import is_row_count, parse_window
from betahat.many.windows.fitting import fit_windows
from betahat.results.by_response import ByResponse, one_or_several
from betahat.results.groups import Groups
from betahat.results.windows import Windows
from betahat.sources.tables.libraries import is_instance

_NO_WINDOW: Any = ...


def ols_by(
    formula: str,
    data: Any,
    by: str | list[str] | tuple[str, ...] | None = None,
    *,
    weights: str | None = None,
    frequency: str | None = None,
    subset: str | None = None,
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    time: str | None = None,
    panel: str | None = None,
    coords: Sequence[str] | None = None,
    cutoff: float | None = None,
    method: str | None = None,
    singletons: str | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    **unknown: Any,
) -> Groups | ByResponse[Groups]:
    """Fit one regression for each group. Returns Groups, or a mapping of them by response.

    `by` names the column or columns whose labels make the groups. The rows can lie in any order,
    in anything that `ols` reads, and the formula and other options are those of `ols`. The result
    has frames such as `coef`, `se` and `stats`, with a row for each group, and `groups[label]` is
    that group's whole Fit. A group that cannot be fitted is NaN, with a warning.
    Lags are looked up in all the data, and so may come from another group.
    """
    refuse_unknown(unknown, ols_by)
    if by is None:
        raise BetahatError("Name the column of groups: ols_by('y ~ x', data, by='ticker').")
    inputs = Inputs(formula, data, None, None, True, weights, frequency, progress, threads, subset)
    dataset, covariance = prepare(
        "ols_by",
        inputs,
        by=by,
        vcov=vcov,
        cluster=cluster,
        lags=lags,
        time=time,
        panel=panel,
        coords=coords,
        cutoff=cutoff,
    )
    fitted = fit_groups(with_options(dataset, method, singletons), covariance, threads)
    return one_or_several([Groups(models) for models in fitted])


def rolling(
    formula: str,
    data: Any,
    window: Any = _NO_WINDOW,
    *,
    time: str | None = None,
    panel: str | None = None,
    by: str | list[str] | tuple[str, ...] | None = None,
    min_rows: int | None = None,
    weights: str | None = None,
    frequency: str | None = None,
    subset: str | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    **unknown: Any,
) -> Windows | ByResponse[Windows]:
    """Fit a regression to the window that ends at each row. Returns Windows.

    `window` is a number of rows, a duration such as "90d", or None for all rows so far. `time`
    names the column that orders the rows; without it they are taken as they lie. With `by`, each
    group has its own windows. A window with fewer than `min_rows` usable rows is NaN. By default
    it needs as many as there are terms, and a window of rows must have reached its full length.
    Lags are looked up by `panel` and `time`. Several responses give a mapping of Windows.
    """
    _classical_only(unknown)
    refuse_unknown(unknown, rolling)
    if window is _NO_WINDOW:
        raise BetahatError("Give a window: window=250 rows, window='90d', or None to expand.")
    length = parse_window(window)
    if length.nanoseconds is not None and time is None:
        raise BetahatError(
            f"window={window!r} needs the column of dates: pass time='name'. If the dates are a "
            "pandas index, call reset_index() first."
        )
    if min_rows is not None:
        if not is_row_count(min_rows) or min_rows < 1:
            raise BetahatError(f"min_rows={min_rows!r:.80} is not a whole number, one or more.")
        if frequency is None and min_rows > (length.rows or min_rows):
            raise BetahatError(
                f"No window of {length.rows:,} rows can reach min_rows={min_rows:,}."
            )
    inputs = Inputs(formula, data, None, None, True, weights, frequency, progress, threads, subset)
    dataset, _ = prepare("rolling", inputs, by=by, in_time_order=True, panel=panel, time=time)
    refuse_idle(dataset.design, panel, time)
    index = data.index if is_instance(data, "pandas", "DataFrame") else None
    fitted = by_own_rows(dataset, lambda some: fit_windows(some, length, min_rows, threads))
    return one_or_several([Windows(models, index) for models in fitted])


def _classical_only(options: Mapping[str, Any]) -> None:
    for name in options.keys() & {"vcov", "cluster", "lags"}:
        raise BetahatError(
            f"{name}= asks for robust errors, but the frames hold classical ones. For one "
            "window's, call ols on its rows."
        )
