"""Fits on standard output: summaries, CSV or JSON."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from betahat.cli.formats import BY_TERM, by_term, json_number, print_json
from betahat.cli.messages import with_flags
from betahat.inference.bootstrap import Bootstrap
from betahat.inference.model import Model
from betahat.views.csv_text import csv_line
from betahat.views.summary import summary

_LEVEL = 0.95
_STATISTICS = (
    *("nobs", "df_resid", "rank", "rss", "sigma", "r2", "adj_r2", "within_r2", "fstat"),
    *("f_pvalue", "loglik", "aic", "bic", "digits", "condition"),
)


def print_models(
    models: Sequence[Model], options: Namespace, bootstraps: list[list[Bootstrap]] | None = None
) -> None:
    """Print the model of each response, with any bootstrap tests of it."""
    tested = list(zip(models, bootstraps or [[]] * len(models), strict=True))
    if options.json:
        print_json([_record(model, tests) for model, tests in tested])
    elif options.csv:
        print(csv_line(["response", "term", *BY_TERM, "lower", "upper"]))
        for model in models:
            arrays = [*(getattr(model, name) for name in BY_TERM), *model.confint(_LEVEL)]
            for row in zip(model.names, *(values.tolist() for values in arrays), strict=True):
                print(csv_line([model.response, *row]))
    else:
        print("\n\n".join(_text(model, tests, options.explain) for model, tests in tested))


def _text(model: Model, tests: list[Bootstrap], explained: bool) -> str:
    parts = [summary(model, with_flags), *map(repr, tests)]
    if explained:
        from betahat.views.explain import explain

        parts.append(explain(model))
    return "\n\n".join(parts)


def _record(model: Model, tests: list[Bootstrap]) -> dict[str, Any]:
    names, (lower, upper) = model.names, model.confint(_LEVEL)
    record: dict[str, Any] = {
        "formula": model.design.formula,
        "response": model.response,
        "vcov": model.covariance.vcov.kind,
        **{name: by_term(names, getattr(model, name)) for name in (*BY_TERM, "df")},
        "confint": {"lower": by_term(names, lower), "upper": by_term(names, upper)},
        **{name: json_number(np.asarray(getattr(model, name)).item()) for name in _STATISTICS},
        "aliased": model.aliased,
        "dropped": model.dropped,
    }
    if model.instrumented:
        record["instrument_tests"] = {
            test.name: {
                "statistic": json_number(test.statistic),
                "pvalue": json_number(test.pvalue),
            }
            for test in model.instrumented.tests
        }
    if tests:
        record["bootstrap"] = [
            asdict(test)
            | {name: json_number(getattr(test, name)) for name in ("estimate", "tvalue")}
            | {"interval": list(map(json_number, test.interval))}
            for test in tests
        ]
    return record
