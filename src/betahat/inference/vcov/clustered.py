"""Errors that allow any dependence within a cluster (Liang and Zeger 1986).

    V = G / (G - 1) (n - 1) / (n - K) B [sum of s_g s_g'] B,    s_g = X_g'W_g e_g

With two columns of clusters the meat is a + b - ab, and with three a + b + c - ab - ac - bc + abc
(Cameron, Gelbach and Miller 2011). G is then the smallest count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.covariance import Covariance, Vcov


@dataclass(frozen=True)
class Clustered(Vcov):
    KINDS = ("cluster",)

    cluster: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cluster", _as_names(self.cluster))

    @property
    def unadjusted(self) -> Vcov:
        return Clustered("cluster", self.cluster)

    @property
    def indefinite(self) -> bool:
        return len(self.cluster) > 1

    def estimate(self, fit: Regression) -> Covariance:
        names = self.cluster
        sums = fit.scores().by(lambda rows: [rows.labels(name) for name in names])
        counts = tuple(len(labels.levels) for labels in sums.labels)
        _require_several(names, counts)
        meat = np.zeros((fit.rank, fit.rank))
        for ways in range(1, len(names) + 1):
            for columns in combinations(range(len(names)), ways):
                meat -= (-1) ** ways * sums.by(*columns).outer()
        fewest, parameters = min(counts), fit.clustered_parameters
        correction = fewest / (fewest - 1) * (fit.nobs - 1) / (fit.nobs - parameters)
        pairs = zip(names, counts, strict=True)
        by = " and ".join(f"{name} ({count:,} clusters)" for name, count in pairs)
        description = f"clustered by {by}, times G / (G - 1) * (n - 1) / (n - K)"
        if parameters < fit.parameters:
            description += ", where K leaves out the effects nested in a cluster"
        return Covariance(
            self, description, fewest - 1, correction * meat, None, counts, correction=correction
        )


def _as_names(cluster: object) -> tuple[str, ...]:
    if isinstance(cluster, str):
        return (cluster,)
    if not isinstance(cluster, Sequence) or not all(isinstance(name, str) for name in cluster[:4]):
        raise BetahatError("cluster is a column's name, or a list of two or three names.")
    if cluster == ():
        needs = " needs the column of clusters: pass "
        raise BetahatError(Option("vcov", "cluster"), needs, Option("cluster", "name"), ".")
    if len(cluster) not in (1, 2, 3) or len(set(cluster)) < len(cluster):
        raise BetahatError(f"cluster takes up to three different columns, not {cluster!r:.80}.")
    return tuple(cluster)


def _require_several(names: tuple[str, ...], counts: tuple[int, ...]) -> None:
    for name, count in zip(names, counts, strict=True):
        if count < 2:
            raise BetahatError(
                f"Column {name!r} has one cluster in the rows used, and clustered errors need "
                "two or more. Cluster by another column, or use ",
                Option("vcov", "HC1"),
                ".",
            )
