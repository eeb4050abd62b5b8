"""Workloads on tables. Each gives the coefficient of x0, or else what it is named for.

Where no peer has a feature, the peer does the nearest thing that it can, which is less work.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.draw.tables import given, log_uniform, pick, table
from benchmarks.draw.workload import (
    MOST_CELLS,
    SLOW_PEER_CELLS,
    Workload,
    draw_interface,
    draw_width,
)
from benchmarks.harness import Race


class Errors(NamedTuple):
    """A covariance, as each library asks for it. None: the library has nothing like it."""

    ours: dict
    pyfixest: dict
    statsmodels: str | None = None
    polars_ds: str | None = None


_BY_STATE, _TIMES = {"vcov": {"CRV1": "state"}}, {"time_id": "year", "panel_id": "unit", "lag": 2}
ERRORS = {
    "iid": Errors({}, {"vcov": "iid"}, "nonrobust", "se"),
    "HC1": Errors({"vcov": "HC1"}, {"vcov": "HC1"}, "HC1", "hc1"),
    "HC3": Errors({"vcov": "HC3"}, {"vcov": "HC3"}, "HC3", "hc3"),
    "Newey-West": Errors(
        {"vcov": "HAC", "time": "t", "lags": 4},
        {"vcov": "NW", "vcov_kwargs": {"time_id": "t", "lag": 4}},
    ),
    "by unit": Errors({"cluster": "unit"}, {"vcov": {"CRV1": "unit"}}),
    "by state": Errors({"cluster": "state"}, _BY_STATE),
    "two-way": Errors({"cluster": ["unit", "year"]}, {"vcov": {"CRV1": "unit + year"}}),
    "CR2": Errors({"cluster": "state", "vcov": "CR2"}, _BY_STATE),
    "CR3": Errors({"cluster": "state", "vcov": "CR3"}, _BY_STATE),
    "bootstrap": Errors({"cluster": "state"}, _BY_STATE),
    "Driscoll-Kraay": Errors(
        {"vcov": "DK", "time": "year", "lags": 2}, {"vcov": "DK", "vcov_kwargs": _TIMES}
    ),
    "panel Newey-West": Errors(
        {"vcov": "HAC", "panel": "unit", "time": "year", "lags": 2},
        {"vcov": "NW", "vcov_kwargs": _TIMES},
    ),
    "Conley": Errors({"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 50}, _BY_STATE),
}
# Ours, and the peers' spelling.
TERMS = {
    "": ("", ""),
    "a factor": ("kind", "kind"),
    "an interaction": ("kind * size", "kind * size"),
    "a logarithm": ("log(size)", "np.log(size)"),
    "a square": ("size + I(size ** 2)", "size + I(size ** 2)"),
    "a spline": ("bs(size, df=5)", "bs(size, df=5)"),
    "an event study": ("i(year, treated, ref=2001)", "i(year, treated, ref=2001)"),
    "a lag": ("lag(size)", "before"),
}


class Model(NamedTuple):
    rows: int
    width: int
    levels: int
    interface: str
    term: str = ""
    errors: str = "iid"
    effects: str = ""
    instrumented: bool = False
    weighted: bool = False

    @property
    def names(self):
        return [f"x{j}" for j in range(self.width)]

    def formula(self, peer=False):
        effects = self.effects.replace("[year]", "") if peer else self.effects
        terms = " + ".join(filter(None, [*self.names, TERMS[self.term][peer]]))
        return " | ".join(
            filter(None, [f"y ~ {terms}", effects, "price ~ cost" * self.instrumented])
        )

    @property
    def options(self):
        lagged = {"panel": "unit", "time": "year"} if self.term == "a lag" else {}
        return lagged | ERRORS[self.errors].ours | ({"weights": "w"} if self.weighted else {})

    def __str__(self):
        details = [
            self.term + f" of {self.levels} levels" * ("kind" in TERMS[self.term][0]),
            self.effects and f"effects of {self.effects}",
            "an instrument" * self.instrumented,
            "weights" * self.weighted,
            self.errors,
        ]
        return ", ".join(filter(None, [f"{self.interface} {self.rows:,} x {self.width}", *details]))

    def data(self, rng, folder, also=""):
        """With only the columns that are used, so that no peer reads others."""
        frame = table(rng, self.rows, self.width, self.levels)
        words = f"{self.formula()} {self.options} {ERRORS[self.errors].pyfixest} {also}"
        used = set(re.findall(r"\w+", words))
        return given(frame.select(c for c in frame.columns if c in used), self.interface, folder)


def _model(rng, rows, terms, errors, **others):
    wide = {"an event study", "a spline"} if rows > MOST_CELLS // 30 else ()
    term = pick(rng, {name: share for name, share in terms.items() if name not in wide})
    levels = log_uniform(rng, 2, min(60, rows // 30, MOST_CELLS // rows // 2))
    shape = rows, draw_width(rng, rows, 30), levels, draw_interface(rng, rows)
    if others.get("instrumented"):  # the bootstrap is for least squares
        errors = {name: share for name, share in errors.items() if name != "bootstrap"}
    return Model(*shape, term, pick(rng, errors), **others)


def _statsmodels(model, data):
    import statsmodels.formula.api as smf

    formula, frame = model.formula(peer=True), data.pandas()
    unfitted = (
        smf.wls(formula, frame, weights=frame.w) if model.weighted else smf.ols(formula, frame)
    )
    return unfitted.fit(cov_type=ERRORS[model.errors].statsmodels)


def _race(model, data):
    errors, weights = ERRORS[model.errors], "w" if model.weighted else None

    def ours():
        fit = bh.ols(model.formula(), data.ours(), **model.options)
        interval = fit.bootstrap("x0 = 0").interval if model.errors == "bootstrap" else ()
        return fit.coef["x0"], fit.se, interval

    def pyfixest():
        import pyfixest as pf

        frame = data.pandas()
        if model.term == "a lag":
            frame = frame.assign(before=frame.groupby("unit")["size"].shift())
        fit = pf.feols(model.formula(peer=True), frame, weights=weights, **errors.pyfixest)
        return None if "[" in model.effects else fit.coef()["x0"]

    def statsmodels():
        fit = _statsmodels(model, data)
        return (fit.params["x0"], fit.bse)[0]

    def polars_ds():
        import polars_ds as pds

        options = {"add_bias": True, "std_err": errors.polars_ds}
        report = data.polars().select(pds.lin_reg_report(*model.names, target="y", **options))
        return report.to_series().struct.field("beta")[0]

    peers, plain = {"pyfixest": pyfixest}, not (model.effects or model.instrumented)
    if plain and errors.statsmodels and model.rows * model.width < SLOW_PEER_CELLS:
        peers["statsmodels"] = statsmodels
    # polars-ds 0.13 cannot take weights under polars 2, and its HC3 can take minutes on many rows.
    able = not weights and (model.errors != "HC3" or model.rows <= 1_000_000)
    if plain and errors.polars_ds and not model.term and able:
        peers["polars-ds"] = polars_ds
        if model.rows * model.width > SLOW_PEER_CELLS:
            del peers["pyfixest"]
    return Race(ours, peers, 1e-4)


_PLAIN_TERMS = {"": 5, "a factor": 3, "an interaction": 1, "a logarithm": 1, "a square": 1}
_CLUSTERS = {"by unit": 2, "by state": 2, "two-way": 1, "CR2": 0.5, "CR3": 0.5, "bootstrap": 0.5}


def formula(rng, rows):
    errors = {"iid": 8, "HC1": 3, "HC3": 1.5, "Newey-West": 1, "Conley": 0.5 * (rows < 10**6)}
    extras = {"instrumented": rng.random() < 0.1, "weighted": rng.random() < 0.15}
    if extras["instrumented"]:  # pyfixest fails on these
        del errors["HC3"], errors["Newey-West"]
    model = _model(rng, rows, _PLAIN_TERMS | {"a spline": 0.5}, errors | _CLUSTERS, **extras)
    return Workload(str(model), lambda folder: _race(model, model.data(rng, folder)))


def panel(rng, rows):
    terms = _PLAIN_TERMS | {"an event study": 2, "a lag": 1.5}
    errors = _CLUSTERS | {"iid": 1, "HC1": 1, "Driscoll-Kraay": 1, "panel Newey-West": 1}
    effects = {"unit": 2, "unit + year": 5, "unit + year + firm": 2, "unit[year] + year": 1}
    extras = {"instrumented": rng.random() < 0.1, "weighted": rng.random() < 0.15}
    if extras["instrumented"]:  # pyfixest fails on these
        del errors["Driscoll-Kraay"], errors["panel Newey-West"]
    model = _model(rng, rows, terms, errors, effects=pick(rng, effects), **extras)
    if model.errors in ("CR2", "CR3", "bootstrap") and model.effects != "unit":
        model = model._replace(effects="unit + year")  # slopes or many crossed levels are refused
    return Workload(str(model), lambda folder: _race(model, model.data(rng, folder)))


def _peer_means(fit, frame):
    return np.mean(fit.predict(frame.assign(kind="kind 0")))


def _peer_slope(fit, frame):
    return np.mean(fit.predict(frame.assign(x0=frame.x0 + 1)) - fit.fittedvalues)


FOLLOW_UPS = {
    "a summary": (
        lambda fit, _: (str(fit), fit.r2)[1],
        lambda fit, _: (fit.summary().as_text(), fit.rsquared)[1],
    ),
    "predictions": (lambda fit, new: fit.predict(new)[:9], lambda fit, new: fit.predict(new)[:9]),
    "intervals": (
        lambda fit, new: fit.predict_interval(new).lower[:9],
        lambda fit, new: fit.get_prediction(new).conf_int()[:9, 0],
    ),
    "influence": (
        lambda fit, _: fit.influence().cooks_distance[:9],
        lambda fit, _: fit.get_influence().cooks_distance[0][:9],
    ),
    "a slope": (lambda fit, _: fit.slopes("x0").coef, _peer_slope),
    "means": (lambda fit, _: fit.means("kind").coef.iloc[0], _peer_means),
}


def follow_up(rng, rows):
    """A fit, and then one thing that is asked of it."""
    asked = pick(rng, dict.fromkeys(FOLLOW_UPS, 1))
    model = _model(rng, rows, {"a factor": 1} if asked == "means" else _PLAIN_TERMS, {"iid": 1})
    model, (ours, theirs) = model._replace(interface="pandas"), FOLLOW_UPS[asked]

    def prepare(folder):
        data = model.data(rng, folder)
        frame = data.pandas()
        return Race(
            lambda: ours(bh.ols(model.formula(), frame), frame),
            {"statsmodels": lambda: theirs(_statsmodels(model, data), frame)},
        )

    return Workload(f"{model}, then {asked}", prepare)


def many(rng, rows):
    """A regression for each group, or for each window."""
    width = draw_width(rng, min(10 * rows, MOST_CELLS) if rows > 10**6 else rows, 10)
    model = Model(rows, width, 2, pick(rng, {"pandas": 1, "polars": 1}))
    size, rolling = log_uniform(rng, 4 * width + 10, min(rows // 3, 20_000)), rng.random() < 0.35

    def prepare(folder):
        import polars_ds as pds

        frame = table(rng, rows, width, 2).select("y", *model.names)
        frame = frame.with_columns(g=rng.permutation(rows) % (rows // size))
        data, options = given(frame, model.interface, folder), {"target": "y", "add_bias": True}

        def ours():
            if rolling:
                fits = bh.rolling(model.formula(), data.ours(), size)
                return fits.coef["x0"].iloc[size], fits.se.iloc[size]
            fits = bh.ols_by(model.formula(), data.ours(), by="g")
            return fits.coef["x0"].iloc[0], fits.se.iloc[0]

        def polars_ds():
            if rolling:
                fits = frame.select(pds.rolling_lin_reg(*model.names, window_size=size, **options))
                return fits.item(size, 0)["coeffs"][0]
            fits = frame.group_by("g").agg(pds.lin_reg(*model.names, **options).alias("b"))
            return fits.filter(pl.col("g") == 0)["b"][0][0]

        return Race(ours, {"polars-ds": polars_ds}, 1e-4)

    parts = f"windows of {size:,}" if rolling else f"{rows // size:,} groups"
    return Workload(f"{model.interface} {rows:,} x {width}, {parts}", prepare)
