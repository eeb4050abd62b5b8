"""Least squares as a textbook has it: dense matrices, a dummy for every level, and n x n kernels.

It shares no code with the package. formulaic makes the columns.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy.linalg import orth

POWERS = {"HC2": 0.5, "HC3": 1, "CR2": 0.5, "CR3": 1}  # of (I - H_gg)^-1


def panel(seed, units=24, periods=7):
    """Unbalanced and shuffled, with missing values and no singletons."""
    rng = np.random.default_rng(seed)
    n = units * periods
    data = pd.DataFrame(rng.normal(size=(n, 7)), columns=["a", "b", "z1", "z2", "z3", "u", "e"])
    data["unit"], data["period"] = np.divmod(np.arange(n), periods)
    data["state"] = "s" + (data.unit // 2).astype(str)
    data["g"], data["judge"] = rng.choice(list("pqr"), n), rng.choice(list("jklm"), n)
    data["wave"], data["order"] = rng.integers(0, 15, n), rng.permutation(n)
    lenient = data.judge.map({"j": -2, "k": 0, "l": 1, "m": 2})
    data["x"] = data.z1 + data.z2 + lenient + data.u
    data["q"] = data.z3 - data.z2 + data.u + rng.normal(size=n)
    data["took"] = np.where(data.x > 0, "yes", "no")
    data["y"] = 2 + data.a + data.x + data.u + data.e * (1 + data.a.abs()) + np.sin(data.unit)
    data["w"], data["n"] = rng.uniform(0.3, 3, n), rng.integers(1, 4, n)
    data["lat"], data["lon"] = rng.uniform(40, 50, n), rng.uniform(-5, 10, n)
    data.loc[[3, 40], "y"] = np.nan
    return data.drop([8, 9, 30, 77]).sample(frac=1, random_state=seed).reset_index(drop=True)


def residuals_of(columns, given):
    basis = orth(given) if given.shape[1] else given
    return columns - basis @ (basis.T @ columns)


def repaired(covariance, bread):
    """Without the negative eigenvalues that it has where the bread is the identity."""
    root = np.linalg.cholesky(bread)
    sizes, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariance).T))
    result = root @ (axes * sizes.clip(0)) @ axes.T @ root.T
    unknown = np.diag(covariance) <= 1e-12 * np.diag(bread) * sizes.max()
    result[unknown] = result[:, unknown] = np.nan
    return result


class Textbook:
    """y on `terms` and `endogenous`, with dummies for `effects`. Rows are times root weights.

    With `trends`, each level of the first effect also has its own slope in `period`.
    """

    def __init__(
        self,
        data,
        terms,
        endogenous="",
        instruments="",
        effects=(),
        weights=None,
        frequency=None,
        trends=False,
    ):
        data = data.dropna()
        if frequency:
            data = data.loc[data.index.repeat(data[frequency])].reset_index(drop=True)
        self.data, self.effects, self.n = data, effects, len(data)
        self.root = np.sqrt(data[[weights]].to_numpy()) if weights else np.ones((self.n, 1))
        periods = data[["period"]].to_numpy() if trends else 0
        own_slopes = self._dummies(effects[:trends]) * periods
        self.dummies = np.hstack([self._dummies(effects), own_slopes])
        self.absorbed = np.linalg.matrix_rank(self.dummies) if effects else 0

        def columns(*parts):
            frame = model_matrix(" + ".join(filter(None, parts)), data)
            frame = frame.drop(columns=["Intercept"] * bool(effects), errors="ignore")
            within = residuals_of(frame.to_numpy(float) * self.root, self.dummies)
            return pd.DataFrame(within, columns=frame.columns)

        exogenous, both = columns(terms), columns(terms, endogenous)
        self.names, self.X, self.W = list(both), both.to_numpy(), exogenous.to_numpy()
        self.E = both.drop(columns=exogenous.columns)
        self.Z = columns(terms, instruments).drop(columns=exogenous.columns).to_numpy()
        self.y = residuals_of(data[["y"]].to_numpy() * self.root, self.dummies)[:, 0]
        self.projected = self.X - residuals_of(self.X, np.hstack([self.W, self.Z])) * bool(
            endogenous
        )
        self.beta = np.linalg.lstsq(self.projected, self.y)[0]
        self.residuals = self.y - self.X @ self.beta

    def _dummies(self, effects):
        blocks = [pd.get_dummies(self.data[name]).to_numpy(float) for name in effects]
        return np.hstack([np.empty((self.n, 0)), *blocks]) * self.root

    def same(self, *names):
        """Which pairs of rows agree in all of the columns."""
        codes = self.data.groupby(list(names)).ngroup().to_numpy()
        return (codes[:, None] == codes).astype(float)

    def kernel(self, rank, vcov="cluster", cluster=(), lags=None, time=None, panel=None, **place):
        """Each pair of rows' weight in the meat, the correction, and the degrees of freedom."""
        n, parameters = self.n, rank + self.absorbed
        if vcov in ("HC0", "HC1"):
            return np.eye(n), n / (n - parameters) if vcov == "HC1" else 1, n - parameters
        if vcov == "cluster":
            names = [cluster] if isinstance(cluster, str) else cluster
            subsets = [s for size in (1, 2, 3) for s in combinations(names, size)]
            pairs = sum((-1) ** (len(subset) + 1) * self.same(*subset) for subset in subsets)
            nested = [
                e for e in self.effects for c in names if (self.same(e) <= self.same(c)).all()
            ]
            crossed = self._dummies([effect for effect in self.effects if effect not in nested])
            if self.effects:
                slopes = self.absorbed - np.linalg.matrix_rank(self._dummies(self.effects))
                parameters = rank + slopes + np.linalg.matrix_rank(np.hstack([self.root, crossed]))
            G = min(self.data[name].nunique() for name in names)
            return pairs, G / (G - 1) * (n - 1) / (n - parameters), G - 1
        if vcov == "Conley":
            lat, lon = (np.radians(self.data[[name]].to_numpy()) for name in place["coords"])
            across = np.cos(lat) * np.cos(lat.T) * np.sin((lon - lon.T) / 2) ** 2
            km = 2 * 6371 * np.arcsin(np.sqrt(np.sin((lat - lat.T) / 2) ** 2 + across))
            return 1.0 * (km <= place["cutoff"]), n / (n - parameters), n - parameters
        times = self.data[time].to_numpy()
        steps = times if panel else np.unique(times, return_inverse=True)[1]
        pairs = (1 - np.abs(steps[:, None] - steps) / (lags + 1)).clip(0)
        if vcov == "HAC" and not panel:
            return pairs, n / (n - parameters), n - parameters
        T = len(set(times))
        return (
            pairs * (self.same(panel) if panel else 1),
            T / (T - 1) * (n - 1) / (n - parameters),
            T - 1,
        )

    def covariance(self, X, residuals, bread=None, **options):
        """Of the coefficients of X, and the degrees of freedom. A negative variance is NaN."""
        bread = np.linalg.inv(X.T @ X) if bread is None else bread
        if options.get("vcov", "iid") == "iid" and "cluster" not in options:
            df = self.n - X.shape[1] - self.absorbed
            return bread * (residuals @ residuals) / df, df
        if options.get("vcov") in POWERS:
            return self.by_leverage(X, residuals, bread, **options)
        pairs, correction, df = self.kernel(X.shape[1], **options)
        scores = X @ bread * residuals[:, None]
        return repaired(correction * scores.T @ pairs @ scores, bread), df

    def residual_maker(self, X):
        """I - H, for the terms X and the dummies."""
        return residuals_of(np.eye(self.n), np.hstack([X, self.dummies]))

    def adjustments(self, X, vcov, cluster=None):
        """Each cluster's rows, with a power of its I - H_gg. Zero eigenvalues stay at zero."""
        maker = self.residual_maker(X)
        for rows in self.data.groupby(cluster or np.arange(self.n)).indices.values():
            sizes, axes = np.linalg.eigh(maker[np.ix_(rows, rows)])
            kept = sizes > 1e-9
            yield rows, axes[:, kept] / sizes[kept] ** POWERS[vcov] @ axes[:, kept].T

    def by_leverage(self, X, residuals, bread, vcov, cluster=None):
        pairs = self.adjustments(X, vcov, cluster)
        scores = np.array([bread @ X[rows].T @ A @ residuals[rows] for rows, A in pairs])
        G, matrix = len(scores), scores.T @ scores
        if vcov == "CR2":
            return matrix, np.array([self.hotelling_df(X, cluster, c[None]) for c in bread])
        if vcov == "CR3":
            return matrix * (G - 1) / G, G - 1
        return matrix, self.n - X.shape[1] - self.absorbed

    def hotelling_df(self, X, cluster, directions):
        """Of CR2 for the rows C B. This is eta in Pustejovsky and Tipton (2018), equation 13."""
        maker, q = self.residual_maker(X), len(directions)
        pairs = self.adjustments(X, "CR2", cluster)
        a = np.array([maker[:, rows] @ A @ X[rows] @ directions.T for rows, A in pairs])
        a = a @ np.linalg.inv(np.linalg.cholesky(np.einsum("gns,gnt->st", a, a))).T
        P = np.einsum("gns,hnt->stgh", a, a, optimize=True)
        return q * (q + 1) / (np.einsum("stgh,tsgh", P, P) + np.einsum("ssgh,ttgh", P, P))

    def wald(self, response, given, tested, **options):
        """F of the columns `tested`, in a regression on `given` and those."""
        X, last = np.hstack([given, tested]), slice(given.shape[1], None)
        beta = np.linalg.lstsq(X, response)[0]
        covariance = self.covariance(X, response - X @ beta, **options)[0][last, last]
        return beta[last] @ np.linalg.solve(covariance, beta[last]) / tested.shape[1]
