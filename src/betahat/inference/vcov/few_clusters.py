"""Clustered errors that allow for how the fit shrinks each cluster's residuals.

    CR2 = B [sum of s_g s_g'] B,               s_g = X_g' (I - H_gg)^(-1/2) e_g
    CR3 = (G - 1) / G B [sum of s_g s_g'] B,   s_g = X_g' (I - H_gg)^-1 e_g

CR2 is unbiased under independent errors (Bell and McCaffrey 2002), and each test has its own
degrees of freedom. In CR3, B s_g is what leaving out cluster g does to beta: it is the jackknife.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.codec import Entry
from betahat.data.dataset import Dataset
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.cluster_leverage import adjusted
from betahat.inference.vcov.clustered import Clustered, require_several
from betahat.inference.vcov.covariance import Covariance, FTest
from betahat.inference.vcov.satterthwaite import Satterthwaite
from betahat.scores.by_cluster import ClusterProducts, cluster_products, require_room
from betahat.scores.effective_clusters import effective_clusters

_ENOUGH_SEEN = 0.75  # of a term's variance, under independent errors


@dataclass(frozen=True)
class FewClusters(Clustered):
    KINDS = ("CR2", "CR3")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.cluster) > 1:
            raise BetahatError(
                f"{self.kind} has no agreed meaning for several columns of clusters. Cluster by "
                "the one with the fewest, or use ",
                Option("vcov", "CR1"),
                ".",
            )

    def check(self, data: Dataset) -> None:
        self.require_hat_matrix(data, "CR1")

    def estimate(self, fit: Regression) -> Covariance:
        (name,), rank, jackknife = self.cluster, fit.rank, self.kind == "CR3"
        hat = fit.variables.effect_hat(self.kind, "cluster blocks")
        products = cluster_products(fit.scores(), hat, name)
        count, basis, root = len(products.labels), rank + hat.size, np.linalg.cholesky(hat.inverse)
        require_several(self.cluster, (count,))
        if not jackknife:
            require_room(min(count, 4 * basis * rank) * basis * rank, count)

        (meat, seen), freedom = np.zeros((2, rank, rank)), None
        for part in adjusted(products, hat, 1 if jackknife else 0.5):
            meat += part.scores.T @ part.scores
            seen += part.kept.sum(0)
            if not jackknife:
                more = Satterthwaite.of(part, root, count <= basis)
                freedom = freedom.merge(more) if freedom else more

        by = f"{self.kind}, clustered by {name} ({count:,} clusters)"
        shared: dict[str, Any] = {
            "clusters": (count,),
            "few_clusters": _decided_by_single_clusters(fit, products, seen),
        }
        if freedom is None:
            description = f"{by}: the jackknife, times (G - 1) / G"
            return Covariance(self, description, count - 1, (count - 1) / count * meat, **shared)
        description = f"{by}, with Satterthwaite's degrees of freedom"
        return BiasReduced(
            self, description, count - 1, meat, freedom=freedom.condensed(), **shared
        )

    def restore(self, entry: Entry, fit: Regression) -> Covariance:
        plain = super().restore(entry, fit)
        if self.kind == "CR3" or plain.spherical:
            return plain
        return BiasReduced(**vars(plain), freedom=Satterthwaite.restore(entry["freedom"], fit.rank))


@dataclass(frozen=True)
class BiasReduced(Covariance):
    """CR2. Its `df`, G - 1, is only the most that a test can have."""

    freedom: Satterthwaite = field(kw_only=True)

    def df_of(self, directions: np.ndarray) -> np.ndarray:
        return self.freedom.of_each(directions)

    def f_test(self, directions: np.ndarray, values: np.ndarray) -> FTest:
        """Hotelling's T-squared, as clubSandwich's HTZ test approximates it."""
        wald = super().f_test(directions, values)
        if math.isnan(wald.statistic):
            return wald
        freedom = float(self.freedom.of_sets(directions[None])[0])
        left = freedom - wald.df + 1
        return FTest(wald.statistic * left / freedom if left > 0 else math.nan, wald.df, left)

    def state(self) -> dict[str, Any]:
        return super().state() | {"freedom": self.freedom.state()}


def _decided_by_single_clusters(
    fit: Regression, products: ClusterProducts, seen: np.ndarray
) -> dict[int, float]:
    """The terms with much of their variance where I - H_gg is singular, which no residual shows."""
    directions = fit.term_directions[fit.terms_of_interest].T
    directions = directions / np.linalg.norm(directions, axis=0)
    doubtful = (seen @ directions * directions).sum(0) < _ENOUGH_SEEN
    directions = directions[:, doubtful]
    shares = (products.terms[:, :, :-1] @ directions * directions).sum(1)
    terms = fit.terms_of_interest[doubtful].tolist()
    return dict(zip(terms, effective_clusters(shares).tolist(), strict=True))
