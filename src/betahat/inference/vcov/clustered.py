"""Errors that allow any dependence within a cluster (Liang and Zeger 1986).

    V = G / (G - 1) (n - 1) / (n - K) B [sum of s_g s_g'] B,    s_g = X_g'W_g e_g

With two columns of clusters the meat is a + b - ab, and with three a + b + c - ab - ac - bc + abc
(Cameron, Gelbach and Miller 2011). G is then the smallest count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import ClassVar

import numpy as np

from betahat.data.labels import Labels
from betahat.data.rows import Rows
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.covariance import Covariance, Vcov
from betahat.numerics import tuning
from betahat.scores.by_group import ScoreSums
from betahat.scores.effective_clusters import ShareSampler
from betahat.scores.several import SeveralScores

_FEW = 12  # with fewer effective clusters, a 5% test rejects about a tenth of true nulls, or more


@dataclass(frozen=True)
class Clustered(Vcov):
    KINDS: ClassVar[tuple[str, ...]] = ("cluster",)

    cluster: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cluster", _as_names(self.cluster, self.kind))

    @property
    def unadjusted(self) -> Vcov:
        return Clustered("cluster", self.cluster)

    @property
    def indefinite(self) -> bool:
        return len(self.cluster) > 1

    def estimate(self, fit: Regression) -> Covariance:
        return self.estimate_each([fit])[0]

    @property
    def shares_a_pass(self) -> bool:
        return self.kind == "cluster"

    def estimate_each(self, fits: Sequence[Regression]) -> list[Covariance]:
        fit, names = fits[0], self.cluster
        scores, terms = fit.variables.compacted(fit.scores()), fit.terms_of_interest
        samplers = [ShareSampler(scores, fit.term_directions[terms].T, names)] if len(terms) else []
        sums, shares = scores.by_and(self._labels, *samplers)
        counts = shares[0].effective_clusters().tolist() if shares else []
        covariance = partial(self._from_sums, dict(zip(terms.tolist(), counts, strict=True)))
        found = [covariance(fit, sums)]
        # The first response shows how many groups there are, and so how many others have room.
        step = tuning.DEFERRED_SUMS // (sums.groups.sums.shape[0] * fit.rank + 1) or 1
        for some in (fits[start : start + step] for start in range(1, len(fits), step)):
            several = SeveralScores([each.scores() for each in some])
            found += map(covariance, some, several.by(self._labels))
        return found

    def _labels(self, rows: Rows) -> list[Labels]:
        return [rows.labels(name) for name in self.cluster]

    def _from_sums(
        self, effective: dict[int, float], fit: Regression, sums: ScoreSums
    ) -> Covariance:
        """`effective` is the effective number of clusters behind each term of interest."""
        names = self.cluster
        counts = tuple(len(labels.levels) for labels in sums.labels)
        require_several(names, counts)
        meat = np.zeros((fit.rank, fit.rank))
        for ways in range(1, len(names) + 1):
            for columns in combinations(range(len(names)), ways):
                meat -= (-1) ** ways * sums.by(*columns).outer()
        fewest, parameters = min(counts), fit.clustered_parameters
        correction = clustered_correction(fewest, fit.nobs, parameters)
        bounded = {term: min(max(count, 1.0), float(fewest)) for term, count in effective.items()}
        few = {term: count for term, count in bounded.items() if count < _FEW}
        pairs = zip(names, counts, strict=True)
        by = " and ".join(f"{name} ({count:,} clusters)" for name, count in pairs)
        description = f"clustered by {by}, times G / (G - 1) * (n - 1) / (n - K)"
        if parameters < fit.parameters:
            description += ", where K leaves out the effects nested in a cluster"
        return Covariance(
            self,
            description,
            fewest - 1,
            correction * meat,
            None,
            counts,
            correction=correction,
            few_clusters=few,
        )


def clustered_correction(clusters: int, nobs: int, parameters: int) -> float:
    return clusters / (clusters - 1) * (nobs - 1) / (nobs - parameters)


def _as_names(cluster: object, kind: str) -> tuple[str, ...]:
    if isinstance(cluster, str):
        return (cluster,)
    if not isinstance(cluster, Sequence) or not all(isinstance(name, str) for name in cluster[:4]):
        raise BetahatError(
            "cluster is a column's name, or a list of two or three names. An array of labels is "
            "taken only by the fit itself, as in ols(X=X, y=y, cluster=labels)."
        )
    if cluster == ():
        needs = " needs the column of clusters: pass "
        raise BetahatError(Option("vcov", kind), needs, Option("cluster", "name"), ".")
    if len(cluster) not in (1, 2, 3) or len(set(cluster)) < len(cluster):
        raise BetahatError(f"cluster takes up to three different columns, not {cluster!r:.80}.")
    return tuple(cluster)


def require_several(names: tuple[str, ...], counts: tuple[int, ...]) -> None:
    for name, count in zip(names, counts, strict=True):
        if count < 2:
            raise BetahatError(
                f"Column {name!r} has one cluster in the rows used, and clustered errors need "
                "two or more. Cluster by another column, or use ",
                Option("vcov", "HC1"),
                ".",
            )
