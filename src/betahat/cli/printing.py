"""Fits on standard output, as tables or as one JSON object."""

import json
import math
from argparse import Namespace
from typing import Any

import numpy as np

from betahat.models.model import Model

_BY_TERM = ("coef", "se", "tvalue", "pvalue")
_STATISTICS = (
    *("nobs", "df_resid", "rank", "rss", "sigma", "r2", "adj_r2", "within_r2", "fstat"),
    *("f_pvalue", "loglik", "aic", "bic", "digits", "condition"),
)


def print_models(models: list[Model], options: Namespace) -> None:
    if options.json:
        records = {model.response: _record(model, options.explain) for model in models}
        print_json(records if len(models) > 1 else records.popitem()[1])
        return
    from betahat.views.summary import summary

    pieces: list[str] = []
    for model in models:
        pieces += [summary(model), _explanation(model)] if options.explain else [summary(model)]
    print("\n\n".join(pieces))


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))


def strict(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def _explanation(model: Model) -> str:
    from betahat.views.explain import explain

    return str(explain(model))


def _record(model: Model, explained: bool) -> dict[str, Any]:
    def by_term(values: np.ndarray) -> dict[str, float | None]:
        return dict(zip(model.names, map(strict, values.tolist()), strict=True))

    lower, upper = model.confint(0.95)
    record = {
        "formula": model.design.formula,
        "response": model.response,
        "vcov": model.covariance.choice.kind,
        **{name: by_term(getattr(model, name)) for name in _BY_TERM},
        "confint": {"lower": by_term(lower), "upper": by_term(upper)},
        **{name: strict(np.asarray(getattr(model, name)).item()) for name in _STATISTICS},
        "aliased": model.aliased,
        "dropped": model.dropped,
    }
    if model.instrumented:
        record["instrument_tests"] = {
            test.name: {"statistic": strict(test.statistic), "pvalue": strict(test.pvalue)}
            for test in model.instrumented.tests
        }
    return record | {"explain": _explanation(model)} if explained else record
