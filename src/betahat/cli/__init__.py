"""The `betahat` command."""

import argparse
import json
import math
import sys
import warnings

import betahat as bh

_READ = ("sep", "decimal", "encoding", "sheet", "na_values", "dayfirst")
_FIT = ("weights", "frequency", "vcov", "cluster", "lags", "time", "singular")


def main() -> int:
    top = argparse.ArgumentParser(prog="betahat")
    fit = top.add_subparsers(required=True).add_parser("fit")
    fit.add_argument("data")
    fit.add_argument("formula")
    for name in ("sep", "decimal", "encoding", "sheet", "weights", "frequency", "vcov", "time"):
        fit.add_argument(f"--{name}")
    fit.add_argument("--na-values", action="append")
    fit.add_argument("--cluster", action="append")
    fit.add_argument("--lags", type=int)
    fit.add_argument("--singular", default="drop")
    fit.add_argument("--dayfirst", action=argparse.BooleanOptionalAction)
    fit.add_argument("--json", action="store_true")
    given = vars(top.parse_args())
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        data = bh.read(given["data"], **{name: given[name] for name in _READ})
        result = bh.ols(given["formula"], data, **{name: given[name] for name in _FIT})
    except bh.BetahatError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    if not given["json"]:
        print(result)
        return 0
    model = result.model
    record: dict[str, object] = {
        name: dict(zip(model.names, map(_finite, getattr(model, name).tolist()), strict=True))
        for name in ("coef", "se", "tvalue", "pvalue")
    }
    for name in ("nobs", "df_resid", "rank", "rss", "sigma", "r2", "adj_r2", "digits"):
        record[name] = _finite(getattr(model, name))
    print(json.dumps(record | {"aliased": model.aliased, "dropped": model.dropped}))
    return 0


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
