"""The classical covariance, for errors that are independent and of equal variance.

V = s^2 (X'WX)^-1,    s^2 = e'We / (n - K)
"""

from dataclasses import dataclass

from betahat.estimators.regression import Regression
from betahat.inference.vcov.covariance import Covariance, Vcov


@dataclass(frozen=True)
class Classical(Vcov):
    KINDS = ("iid",)
    needs_rows = False

    def estimate(self, fit: Regression) -> Covariance:
        return Covariance(self, "classical (iid)", fit.df_resid, fit.residual_variance)


CLASSICAL = Classical("iid")
