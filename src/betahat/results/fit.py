"""The result of a regression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, TypeVar, overload

import numpy as np

from betahat.data.indexes import cached_index
from betahat.errors import check_choice
from betahat.inference import loss
from betahat.inference.fitting import revised_vcov, with_vcov
from betahat.inference.model import Model
from betahat.inference.prediction.predictor import INTERVAL_KINDS, Wanted, predict
from betahat.inference.prediction.residuals import own_rows
from betahat.results.estimates import Estimates
from betahat.results.term_index import term_index

if TYPE_CHECKING:
    import re
    from collections.abc import Iterable

    import pandas as pd
    from matplotlib.figure import Figure

    from betahat.inference.anderson_rubin import AndersonRubin
    from betahat.inference.bootstrap import Bootstrap
    from betahat.inference.diagnostics import Diagnosis
    from betahat.inference.hypotheses import WaldTest
    from betahat.inference.prediction.scoring import Score
    from betahat.views.explain import Explanation
    from betahat.views.summary import Summary

    # For Dask and Spark data, results by row are the engine's own lazy column or frame.
    ByRow: TypeAlias = np.ndarray | Any
    FrameByRow: TypeAlias = pd.DataFrame | Any
    Names: TypeAlias = str | Sequence[str] | None

Value = TypeVar("Value")


class _FromModel(Generic[Value]):
    """A read-only attribute that is the model's own, of the same name."""

    def __init__(self, meaning: str) -> None:
        self.__doc__ = meaning

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, fit: None, _: type) -> _FromModel[Value]: ...
    @overload
    def __get__(self, fit: Fit, _: type) -> Value: ...
    def __get__(self, fit: Fit | None, _: type) -> Any:
        if fit is None:
            return self
        value = getattr(fit.model, self.name)
        if isinstance(value, np.ndarray):
            return fit._series(value, self.name)
        return dict(value) if isinstance(value, dict) else value


class Fit:
    """A fitted linear model. It never changes: each table read from it is the reader's own copy."""

    __slots__ = ("model",)
    model: Model

    def __init__(self, model: Model) -> None:
        object.__setattr__(self, "model", model)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Fit cannot be changed. Methods such as with_vcov return a new one.")

    def __reduce__(self) -> tuple[type, tuple[Model]]:
        return Fit, (self.model,)

    coef: _FromModel[pd.Series] = _FromModel("The coefficients by term; NaN where aliased.")
    se: _FromModel[pd.Series] = _FromModel("Standard errors, from the chosen covariance.")
    tvalue: _FromModel[pd.Series] = _FromModel("Each coefficient over its standard error.")
    pvalue: _FromModel[pd.Series] = _FromModel("Two-sided p-values.")
    df: _FromModel[pd.Series] = _FromModel("The degrees of freedom of each t statistic.")
    nobs: _FromModel[int] = _FromModel("Rows used, each counted by its frequency.")
    df_resid: _FromModel[int] = _FromModel("Residual degrees of freedom.")
    rank: _FromModel[int] = _FromModel("Terms that are not aliased.")
    rss: _FromModel[float] = _FromModel("The weighted sum of squared residuals, e'e.")
    sigma: _FromModel[float] = _FromModel("The residual standard error.")
    r2: _FromModel[float] = _FromModel("R-squared: about the mean if there is a constant.")
    adj_r2: _FromModel[float] = _FromModel("R-squared adjusted for the number of terms.")
    within_r2: _FromModel[float] = _FromModel("R-squared of what absorbed effects leave, or NaN.")
    fstat: _FromModel[float] = _FromModel("The Wald test that all terms but a constant are zero.")
    f_pvalue: _FromModel[float] = _FromModel("The p-value of `fstat`.")
    loglik: _FromModel[float] = _FromModel("The Gaussian log-likelihood.")
    aic: _FromModel[float] = _FromModel("Akaike's information criterion, as R counts it.")
    bic: _FromModel[float] = _FromModel("The Bayesian information criterion, as R counts it.")
    aliased: _FromModel[dict[str, str]] = _FromModel("Aliased terms, with what each duplicates.")
    dropped: _FromModel[dict[str, int]] = _FromModel("Rows left out, counted by reason.")
    digits: _FromModel[int] = _FromModel("Digits that are certain, never overstated.")
    condition: _FromModel[float] = _FromModel("The condition number, for columns of unit length.")

    @property
    def response(self) -> str:
        """The name of the response."""
        return self.model.response

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self.model.design.formula

    def _terms(self) -> pd.Index:
        return term_index(self.model.names)

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values.copy(), self._terms(), name=name, copy=False)

    def _frame(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(
            np.column_stack(list(columns.values())),
            self._terms(),
            cached_index(tuple(columns)).view(),
        )

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        import pandas as pd

        return pd.DataFrame(self.model.cov, self._terms(), self._terms(), copy=False)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals, in the columns `lower` and `upper`."""
        return self._frame(dict(zip(("lower", "upper"), self.model.confint(level), strict=True)))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term: `coef`, `se`, `tvalue`, `pvalue`, `lower` and `upper`."""
        lower, upper = self.model.confint(level)
        columns = {name: getattr(self.model, name) for name in ("coef", "se", "tvalue", "pvalue")}
        frame = self._frame(columns | {"lower": lower, "upper": upper})
        frame.index.name = "term"  # in place, since a new index would not find terms as typed
        return frame

    def summary(self) -> Summary:
        """The regression table: text, which a notebook shows as HTML."""
        from betahat.views.summary import summary

        return summary(self.model)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def predict(self, new: Any = None, *, scale: str = "model", unseen: str = "nan") -> ByRow:
        """One value for each row of `new`, whose columns are matched by name.

        `new` is any data, or one record. For a logged response, `scale="response"` gives the mean
        of the quantity itself. An incomplete row is NaN. So is a row with no estimate, such as
        one at a level that the fit never saw, with a warning; `unseen="error"` refuses that.
        """
        wanted = Wanted(unseen=unseen, scale=scale)
        if new is None:
            return own_rows(self.model, residuals=False, scale=scale)
        return predict(self.model, new, wanted)

    def predict_interval(
        self,
        new: Any,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        weights: Any = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> FrameByRow:
        """A frame of `fit`, `se`, `lower` and `upper`, for the mean or for one new observation.

        An observation's weight comes from the column that weighted the fit, or from `weights`:
        a number, a column's name or an array.
        """
        check_choice("kind", kind, INTERVAL_KINDS)
        return predict(self.model, new, Wanted(kind, level, weights, unseen, scale))

    def augment(
        self,
        new: Any,
        *,
        residuals: bool = False,
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Any:
        """The table `new`, in its own library, with a column `prediction` at its end.

        `interval` adds `se`, `lower` and `upper`, and `residuals` adds `residual`. On the log
        scale each name ends in `_log`. The other options are those of `predict_interval`.
        """
        from betahat.inference.prediction.augmenting import augment

        return augment(self.model, new, Wanted(interval, level, weights, unseen, scale), residuals)

    def score(
        self,
        new: Any,
        y: Any = None,
        *,
        weights: Any = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Score:
        """`rmse`, `mae` and `r2` on rows that hold their response, or on a matrix and its `y`.

        Rows that cannot be scored are counted in `dropped`. Errors are weighted as the fit was
        if `new` has that column; `weights=1` counts the rows equally.
        """
        from betahat.inference.prediction.scoring import score

        return score(self.model, new, y, Wanted(weights=weights, unseen=unseen, scale=scale))

    def residuals(self) -> ByRow:
        """y less its fitted value, for each input row; NaN where the row is incomplete."""
        return own_rows(self.model, residuals=True)

    def fitted(self) -> ByRow:
        """The fitted value of each input row; NaN where the row is incomplete."""
        return own_rows(self.model, residuals=False)

    def loss(self, beta: Any) -> float:
        """The sum of squared errors at any coefficients, with no pass over the data."""
        return loss.loss(self.model, beta)

    def gradient(self, beta: Any) -> pd.Series:
        """The gradient of `loss`: 2X'X beta - 2X'y."""
        return self._series(loss.gradient(self.model, beta), "gradient")

    def with_vcov(
        self,
        vcov: str | None = None,
        *,
        cluster: str | Sequence[str] | None = None,
        lags: int | None = None,
        time: str | None = None,
        panel: str | None = None,
        coords: Sequence[str] | None = None,
        cutoff: float | None = None,
    ) -> Fit:
        """The same regression with another covariance. The options are those of `ols`."""
        chosen = revised_vcov(
            self.model.design,
            vcov,
            cluster=cluster,
            lags=lags,
            time=time,
            panel=panel,
            coords=coords,
            cutoff=cutoff,
        )
        return Fit(with_vcov(self.model, chosen))

    def test(self, hypothesis: str | re.Pattern[str] | Iterable[str]) -> WaldTest:
        """The Wald test of linear restrictions, such as "a = b, c = 0".

        A whole term ("region"), a pattern of names ("since[-*") or a list of any of these tests
        that all their coefficients are zero.
        """
        from betahat.inference.hypotheses import wald_test
        from betahat.results.wald import ShownWaldTest

        return ShownWaldTest.of(wald_test(self.model, hypothesis))

    def bootstrap(
        self,
        hypothesis: str,
        *,
        reps: int = 9999,
        seed: int = 0,
        level: float = 0.95,
        signs: str = "rademacher",
    ) -> Bootstrap:
        """The wild cluster bootstrap of a restriction such as "x = 0": a p-value and interval."""
        from betahat.inference.bootstrap import Draws, bootstrap

        return bootstrap(self.model, hypothesis, Draws(reps, seed, level, signs))

    def estimate(self, expression: str | Sequence[str] | Mapping[str, str]) -> Estimates:
        """Functions of the coefficients, such as "a / b", with errors by the delta method."""
        from betahat.inference.answers.delta import estimate

        return Estimates(estimate(self.model, expression))

    def slopes(
        self, columns: Names = None, *, by: Names = None, at: Mapping[str, Any] | None = None
    ) -> Estimates:
        """The prediction's slope by each data column, averaged over the rows used.

        A factor gives each level less the first. `by` averages within groups, and `at` sets
        columns to given values first, as in `at={"educ": [12, 16]}`.
        """
        from betahat.inference.answers.slopes import slopes

        return Estimates(slopes(self.model, columns, by, at))

    def means(
        self, columns: Names, *, by: Names = None, at: Mapping[str, Any] | None = None
    ) -> Estimates:
        """The adjusted mean at each level of some columns, for each level of `by`.

        Other factors' levels count equally, and numeric columns are at their means or `at`.
        """
        from betahat.inference.answers.means import means

        return Estimates(means(self.model, columns, by, at))

    def design_matrix(self, new: Any = None) -> FrameByRow:
        """X, with a column for each term and a row for each of `new`, or of the fit's data."""
        from betahat.inference.answers.design_matrix import design_matrix

        return design_matrix(self.model, new)

    def anova(self, type: int | str = 1) -> pd.DataFrame:
        """Sums of squares by term: in order (type 1), or each after the others (types 2 and 3)."""
        from betahat.results.frames import anova_frame

        return anova_frame(self.model, type)

    def vif(self) -> pd.Series:
        """Variance inflation factors: how much collinearity widens each term's variance."""
        from betahat.inference.diagnostics import vif

        return vif(self.model)

    def influence(self) -> FrameByRow:
        """Leverage, studentised residuals and Cook's distance, for each input row."""
        from betahat.inference.diagnostics import influence

        return influence(self.model)

    def diagnose(self) -> Diagnosis:
        """Specification tests, each with a sentence on what it means for this fit."""
        from betahat.inference.diagnostics import diagnose

        return diagnose(self.model)

    @property
    def effects(self) -> dict[str, pd.Series]:
        """The absorbed effects by level, for each factor after the formula's `|`."""
        import pandas as pd

        from betahat.estimators.effects.values import effect_values

        return {
            name: pd.Series(values, pd.Index(levels, name=effect), name=name)
            for effect, name, levels, values in effect_values(self.model.fit)
        }

    @property
    def instrument_tests(self) -> pd.DataFrame:
        """Whether instruments are strong, needed and valid, under the fit's covariance."""
        from betahat.results.frames import instruments_frame

        return instruments_frame(self.model)

    @property
    def first_stage(self) -> dict[str, Fit]:
        """Each endogenous term's regression on the instruments. It reads the rows again."""
        from betahat.inference.first_stages import first_stages

        return {name: Fit(model) for name, model in first_stages(self.model).items()}

    def anderson_rubin(self, level: float = 0.95) -> AndersonRubin:
        """A test of zero and a confidence set that hold however weak the instruments are."""
        from betahat.inference.anderson_rubin import anderson_rubin

        return anderson_rubin(self.model, level)

    def explain(self) -> Explanation:
        """The matrix derivation, on this data's numbers."""
        from betahat.views.explain import explain

        return explain(self.model)

    def plot(self, kind: str | None = None, ax: Any = None, **options: Any) -> Figure:
        """A matplotlib figure of the fit, drawn into `ax` if one is given."""
        from betahat.views.plots import plot

        return plot(self.model, kind, ax, **options)

    def report(self, path: str | PathLike[str]) -> None:
        """Write the fit, its diagnostics, plots and derivation to one HTML file."""
        from betahat.views.report import write_report

        write_report(self.model, path)

    def update(self, more: Any = None, **arrays: Any) -> Fit:
        """A new fit on the old rows and `more`, or on `X=` and `y=`, from the moments alone."""
        from betahat.inference.updating import update

        return Fit(update(self.model, more, **arrays))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a JSON file of sums and estimates. `betahat.load` reads it."""
        from betahat.storage import save_models

        save_models([self.model], path)

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        model = self.model
        columns = {"b": model.coef, "se": model.se, "t": model.tvalue, "p": model.pvalue}
        for percent in (95, 90):
            columns[f"ci{percent}l"], columns[f"ci{percent}u"] = model.confint(percent / 100)
        return self._frame(columns)

    def __maketables_stat__(self, key: str) -> Any:
        from betahat.views.table import maketables_statistic

        return maketables_statistic(self.model, key)

    @property
    def __maketables_depvar__(self) -> str:
        return self.model.response

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self.model.design.effects) or None
