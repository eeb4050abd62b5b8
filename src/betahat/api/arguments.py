"""The arguments that several calls share, and what they ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.design import Design, Roles
from betahat.data.lags import Timeline
from betahat.errors import BetahatError, Option, suggestion
from betahat.inference.vcov import choose
from betahat.inference.vcov.covariance import Vcov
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
    subset: Any = None


def prepare(
    call: str,
    inputs: Inputs,
    fold: Any = None,
    by: Any = None,
    in_time_order: bool = False,
    **covariance: Any,
) -> tuple[Dataset, Vcov]:
    """What the arguments of `ols`, or of another `call` like it, ask for.

    With `in_time_order`, the column `time` is read whatever the covariance.
    """
    formula, data, X, y, intercept, weights, frequency, progress, threads, subset = inputs
    if X is None and y is None:
        if formula is None or data is None:
            if by is not None or in_time_order:
                raise BetahatError(f"{call} needs a formula, such as 'y ~ x', and the data.")
            raise BetahatError(f"Call {call}('y ~ x', data), or name the arrays: {call}(X=X, y=y).")
        if intercept is not True:
            raise BetahatError("With a formula, leave the intercept out by writing y ~ 0 + x.")
        timeline = timeline_of(covariance.get("panel"), covariance.get("time"))
        vcov = choose(timeline=timeline, **covariance)
        roles = Roles(
            column_name("weights", weights),
            column_name("frequency", frequency),
            by=group_columns(by),
            fold=fold,
            subset=column_name("subset", subset),
        )
        if isinstance(formula, str):
            data = as_source(data, threads, progress)
        roles = (
            replace(roles, time=timeline.time) if in_time_order else vcov.with_its_columns(roles)
        )
        design, source = from_formula(formula, data, roles, timeline)
        if timeline != design.timeline and "vcov" in covariance:
            choose(**covariance)  # with no lags, a time or a panel alone must be the covariance's
        return Dataset(source, design), vcov
    if X is None or y is None or formula is not None or data is not None:
        raise BetahatError("Give both X and y, or else a formula and data.")
    arrays: dict[str, Any] = {}
    weights, frequency = _named(arrays, "weights", weights), _named(arrays, "frequency", frequency)
    fold, subset = _named(arrays, "folds", fold), _named(arrays, "subset", subset)
    roles = Roles(weights, frequency, fold=fold, subset=subset)
    for role in Roles.OF_COVARIANCES:
        if covariance.get(role) is not None:
            covariance[role] = _named(
                arrays, role, covariance[role], several=role in ("cluster", "coords")
            )
    vcov = choose(**covariance)
    design, source = from_arrays(X, y, intercept, vcov.with_its_columns(roles), arrays)
    return Dataset(as_source(source, threads, progress), design), vcov


def timeline_of(panel: Any, time: Any) -> Timeline:
    return Timeline(column_name("panel", panel), column_name("time", time))


def refuse_idle(design: Design, panel: Any, time: Any) -> None:
    """Refuse `panel` or `time` alone where nothing uses it. Together they declare a panel."""
    if (panel is None) == (time is None) or design.timeline.time or design.roles.time:
        return
    raise BetahatError(
        Option("time", time) if panel is None else Option("panel", panel),
        " places the rows for lag(), lead() and diff(), and the formula has none. Leave it out.",
    )


def group_columns(by: Any) -> tuple[str, ...]:
    names = (by,) if isinstance(by, str) else () if by is None else by
    named = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not named or len(set(names)) < len(names) or (by is not None and not names):
        raise BetahatError(
            "by is the name of a column, or a list of different names. To group by other values, "
            "add them to the data as a column."
        )
    return tuple(names)


def _named(arrays: dict[str, Any], name: str, values: Any, several: bool = False) -> Any:
    """The name, or with `several` the names, under which an option's values join `arrays`."""
    if several and getattr(values, "shape", ())[1:] in ((2,), (3,)):
        if isinstance(values, np.ndarray):
            values = list(values.T)
        elif hasattr(values, "columns"):
            values = [values[column] for column in values.columns]
    listed = several and isinstance(values, Sequence) and len(values) in (1, 2, 3)
    if listed and all(np.ndim(each) == 1 for each in values):
        return tuple(_named(arrays, f"{name}{at + 1}", each) for at, each in enumerate(values))
    if values is None:
        return None
    arrays[name] = values
    return name
