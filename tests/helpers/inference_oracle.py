"""Awkward fits, and everything that is inferred from them in exact rational arithmetic."""

import warnings
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

import formulaic
import numpy as np
import pandas as pd
import pytest
from flint import fmpq, fmpq_mat
from rationals import matrix, rational, root, scale_rows, to_float

import betahat as bh

ROWS = 48


@cache
def table():
    """Every number is a short binary fraction, so that products of columns are exact too."""
    rng = np.random.default_rng(3)

    def noise(scale=1):
        return np.round(rng.normal(size=ROWS) * scale * 64) / 64

    data = pd.DataFrame(
        {"x": noise(), "z": noise(3) + 5, "year": rng.integers(1995, 2025, ROWS) * 1.0}
    )
    data["g"], data["h"] = rng.choice(list("abc"), ROWS), rng.choice(list("uv"), ROWS)
    data["y"] = 2 + data.x - data.z / 2 + (data.g == "b") + noise() * (1 + data.x.abs())
    data["w"], data["n"] = rng.integers(1, 40, ROWS) / 8, rng.integers(1, 4, ROWS)
    data["firm"], data["region"] = rng.integers(0, 16, ROWS), rng.integers(0, 14, ROWS)
    data["when"] = rng.permutation(ROWS)
    return data.assign(
        total=data.x + data.z,
        ones=1.0,
        row=data.index,
        epoch=1.7e9 + rng.permutation(ROWS),
        late=data.y + 2.0**31,
        huge=data.x * 2.0**530,
        vast=data.y * 2.0**400,
        tiny=data.z * 2.0**-560,
        slight=data.y * 2.0**-450,
        heavy=data.w * 2.0**300,
        holed=data.z.where(data.index % 7 != 2),
        some=data.w.where(data.index % 5 != 1, 0),
        steep=data.y + data.z * 2.0**27,
        cell=data.h.where(data.g != "c", "u"),
    )


@dataclass(frozen=True)
class Scenario:
    formula: str
    options: dict = field(default_factory=dict, hash=False)
    plain: str | None = None  # the same model as formulaic reads it

    def fit(self, data=None, **options):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Aliased|The two-way")
            return bh.ols(self.formula, table() if data is None else data, **self.options | options)

    @cached_property
    def exact(self):
        return ExactFit(self.plain or self.formula, table(), **self.options)


SCENARIOS = {
    "plain": Scenario("y ~ x + z"),
    "cubic": Scenario("y ~ year + I(year**2) + I(year**3)"),
    "weighted cubic": Scenario("y ~ g + year + I(year**2) + I(year**3)", {"weights": "w"}),
    "epoch": Scenario("late ~ epoch + x"),
    "steep": Scenario("steep ~ x + z + g"),
    "huge": Scenario("vast ~ huge + z + h", {"weights": "heavy"}),
    "tiny": Scenario("slight ~ x + tiny"),
    "frequencies": Scenario("y ~ x + g", {"frequency": "n"}),
    "both weights": Scenario("y ~ x * h", {"weights": "w", "frequency": "n"}),
    "dropped rows": Scenario("y ~ x + holed + h", {"weights": "some"}),
    "aliased": Scenario("y ~ x + z + total + h"),
    "empty cell": Scenario("y ~ x + g * cell"),
    "no intercept": Scenario("y ~ 0 + x + z"),
    "epoch, no intercept": Scenario("late ~ 0 + epoch + x"),
    "cell means": Scenario("late ~ 0 + g + x", {"weights": "w"}),
    "own constant": Scenario("late ~ 0 + x + ones + epoch"),
    "aliased constant": Scenario("late ~ 0 + h + ones + epoch"),
    "sum contrasts": Scenario("y ~ C(g, contr.sum) * x + h"),
    "offset": Scenario("y ~ x + h + offset(z)", plain="I(y - z) ~ x + h"),
}
every_scenario = pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)


def in_batches(data):
    """Uneven, with batches of one row, which some fits drop."""
    return [data.iloc[start:stop] for start, stop in pairwise([0, 1, 2, 3, 9, 30, len(data)])]


def close(want, rel=1e-9, abs=0):
    return pytest.approx(want, rel=rel, abs=abs, nan_ok=True)


def floats(values):
    return np.array([to_float(value) for value in values])


def columns_of(design, columns):
    return fmpq_mat(
        design.nrows(), len(columns), [row[j] for row in design.tolist() for j in columns]
    )


def independent(design):
    """The columns that are no combination of earlier ones."""
    echelon, rank = design.rref()
    return [next(j for j, cell in enumerate(row) if cell) for row in echelon.tolist()[:rank]]


def rss_of(design, response, weights):
    """The residual sum of squares, and the rank."""
    design = columns_of(design, independent(design))
    weighted = scale_rows(design, weights).transpose()
    if design.ncols():
        response = response - design * (weighted * design).solve(weighted * response)
    return sum(w * e * e for w, e in zip(weights, response.entries(), strict=True)), design.ncols()


class ExactFit:
    """Rows are repeated by their frequency, and `rows` says which input row each one is."""

    def __init__(self, formula, data, weights=None, frequency=None):
        data = data if weights is None else data[data[weights] > 0]
        y, X = formulaic.model_matrix(formula, data)
        self.terms = X.model_spec.term_indices
        self.rows = X.index if frequency is None else X.index.repeat(data[frequency][X.index])
        self.data, self.all_columns = data.loc[self.rows], matrix(X.loc[self.rows])
        self.kept = independent(self.all_columns)
        self.names = [X.columns[j] for j in self.kept]
        self.X, self.y = columns_of(self.all_columns, self.kept), matrix(y.loc[self.rows])
        self.n, self.k = len(self.rows), len(self.kept)
        self.w = [rational(w) for w in (self.data[weights] if weights else [1] * self.n)]
        self.weighted = scale_rows(self.X, self.w)
        self.bread = (self.weighted.transpose() * self.X).inv()
        self.coef = self.bread * (self.weighted.transpose() * self.y)
        self.errors = (self.y - self.X * self.coef).entries()
        self.squares = [w * e * e for w, e in zip(self.w, self.errors, strict=True)]
        self.rss = sum(self.squares)
        self.variance = self.rss / (self.n - self.k)

    @cached_property
    def leverage(self):
        hat = self.X * self.bread * self.weighted.transpose()
        return [hat[i, i] for i in range(self.n)]

    def cov(self, vcov="iid", cluster=None, lags=None, time=None):
        """Two-way covariances are not floored."""
        n, k = self.n, self.k
        if vcov == "iid" and cluster is None:
            return self.bread * self.variance
        scores = scale_rows(self.weighted, self.errors)
        if cluster is not None:
            same = [self.data[name].to_numpy() == self.data[[name]].to_numpy() for name in cluster]
            fewest = min(self.data[name].nunique() for name in cluster)
            middle = matrix(np.any(same, 0)) * fmpq(fewest * (n - 1), (fewest - 1) * (n - k))
        elif vcov == "HAC":
            at = np.arange(n) if time is None else self.data[time].rank().to_numpy()
            bartlett = (lags + 1 - abs(at[:, None] - at)).clip(0)
            middle = matrix(bartlett) * fmpq(n, (n - k) * (lags + 1))
        else:
            middle, power = fmpq_mat(n, n), {"HC2": 1, "HC3": 2}.get(vcov, 0)
            for i, h in enumerate(self.leverage):
                middle[i, i] = (fmpq(n, n - k) if vcov == "HC1" else 1) / (1 - h) ** power
        return self.bread * (scores.transpose() * middle * scores) * self.bread

    def wald(self, restrictions, targets=None, **options):
        gaps = restrictions * self.coef
        gaps = gaps if targets is None else gaps - matrix(targets)
        spread = restrictions * self.cov(**options) * restrictions.transpose()
        return to_float((gaps.transpose() * spread.solve(gaps))[0, 0] / gaps.nrows())

    def gain(self, smaller, larger, **options):
        """What the columns `larger` add to the columns `smaller`: df, the sum of squares, and F."""
        order = [*smaller, *(j for j in larger if j not in smaller)]
        design = columns_of(self.all_columns, order)
        kept = independent(design)
        old, new = (
            columns_of(design, [j for j in kept if (j < len(smaller)) == is_old])
            for is_old in (True, False)
        )
        if not new.ncols():
            return 0, 0.0, np.nan
        if old.ncols():
            weighted = scale_rows(old, self.w).transpose()
            new = new - old * (weighted * old).solve(weighted * new)
        squares = sum(w * y * y for w, y in zip(self.w, self.y.entries(), strict=True))
        squares -= rss_of(new, self.y, self.w)[0]
        return (
            new.ncols(),
            root(squares) * root(squares),
            self.wald(new.transpose() * self.weighted, **options),
        )


def roots_of_diagonal(square):
    return np.array([root(square[j, j]) for j in range(square.nrows())])
