"""Fits side by side: what the table's cells hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from betahat.errors import BetahatError, Option, suggestion
from betahat.formula.names import as_named, unordered
from betahat.inference.instrument_tests import FIRST_STAGE
from betahat.inference.model import Model
from betahat.views import table_formats
from betahat.views.charts.of_estimates import TermEstimates
from betahat.views.facts import named_design
from betahat.views.markup import Shown, joined
from betahat.views.numbers import fixed, number, share, statistic
from betahat.views.table_formats import Cell, Contents, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLANK = Cell("")
_ON_REQUEST = ("Residual std. error", "F", "AIC", "BIC")


@dataclass(frozen=True)
class Style:
    """The options of `table`, once they are checked."""

    digits: int
    decimals: int | None
    stars: Sequence[float]  # the p-values under which each further star is given
    level: float | None  # of intervals in place of standard errors
    statistics: Sequence[str] | None
    rows: Mapping[str, Sequence[object]]
    caption: str
    note: str

    def figure(self, value: float) -> str:
        return number(value, self.digits) if self.decimals is None else fixed(value, self.decimals)

    def share(self, value: float) -> str:
        return share(value) if self.decimals is None else fixed(value, self.decimals)


class Table(Shown):
    """A regression table. It is its own text, and has a method for each other format."""

    _contents: Contents
    _estimates: Mapping[str, TermEstimates]

    def __new__(cls, contents: Contents, estimates: Mapping[str, TermEstimates]) -> Self:
        text = table_formats.as_text(contents)
        table = super().__new__(cls, text, lambda: table_formats.as_html(contents))
        table._contents, table._estimates = contents, estimates
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._contents, self._estimates)

    def to_markdown(self) -> str:
        """A pipe table, followed by its note."""
        return table_formats.as_markdown(self._contents)

    def to_html(self) -> str:
        """A `<table>` element with inline styles."""
        return table_formats.as_html(self._contents)

    def to_latex(self) -> str:
        """A `tabular`, within a `table` if it has a caption. It needs the booktabs package."""
        return table_formats.as_latex(self._contents)

    _repr_latex_ = to_latex

    def save(self, path: str | PathLike[str]) -> None:
        """Write a .tex, .md, .html, .csv, .xlsx or .txt file, as the name's ending says."""
        table_formats.save(self._contents, path)

    def plot(self, level: float = 0.95, ax: Any = None) -> Figure:
        """A matplotlib figure that compares the fits' coefficients, with their intervals."""
        from betahat.views.plots import plot_table

        return plot_table(self._estimates, level, ax)


def table(
    models: Mapping[str, Model],
    known: Sequence[str],
    terms: Sequence[str],
    labels: Mapping[Any, str],
    style: Style,
) -> Table:
    """`models` are keyed by their headings. `terms` are those to show, of the `known` ones."""
    fits = list(models.values())
    labels = _checked(labels, known, fits, style)

    def label(name: str) -> str:
        return labels.get(name, name)

    head = [[_BLANK, *map(Cell, models)], [_BLANK, *(Cell(label(fit.response)) for fit in fits)]]
    columns = [_coefficients(model, _places(model, terms), style) for model in fits]
    coefficients = []
    for term, *cells in zip(terms, *columns, strict=True):
        estimates, errors = zip(*cells, strict=True)
        coefficients += [[Cell(label(term)), *estimates], [_BLANK, *errors]]
    effects = [
        [
            Cell(joined([label(name), "effects"], " ")),
            *(_given(name in _absorbed(model), style) for model in fits),
        ]
        for name in dict.fromkeys(name for model in fits for name in _absorbed(model))
    ]
    effects += [
        [Cell(name), *(_given(value, style) for value in values)]
        for name, values in style.rows.items()
    ]
    figures = [[Cell(label(name.text)), *rest] for name, *rest in _figures(fits, label, style)]
    sections = [rows for rows in (coefficients, effects, figures) if rows]
    aligned = slice(len(head), len(head) + len(coefficients), 2 if style.level else 1)
    contents = Contents(head, sections, aligned, _notes(style), style.caption)
    plotted = [term for term in terms if term != "Intercept"] or terms
    named = [label(term) for term in plotted]
    drawn = (TermEstimates.of(model, _places(model, plotted), named) for model in fits)
    return Table(contents, dict(zip(models, drawn, strict=True)))


def _checked(
    labels: Mapping[Any, str], terms: Sequence[str], fits: Sequence[Model], style: Style
) -> dict[str, str]:
    """The labels by the names that the fits use, however those were typed."""
    known = [*terms, *_described(fits[0], str, style)]
    for model in fits:
        roles = [model.design.roles.weights, *model.covariance.vcov.clustered_by]
        known += [model.response, *_absorbed(model), *filter(None, roles)]
    known = list(dict.fromkeys(known))
    found = {}
    for typed, text in labels.items():
        if (name := as_named(typed, known)) is None:
            raise BetahatError(
                f"There is a label for {typed!r}, which is no term, response, effect or statistic "
                f"of these fits. {suggestion(str(typed), known)}"
            )
        found[name] = text
    return found


def _notes(style: Style) -> list[str]:
    notes = ["Standard errors in parentheses."]
    if style.level:
        notes = [f"{100 * style.level:g}% confidence intervals in brackets."]
    if style.stars:
        notes.append(", ".join(f"{'*' * n} p < {p:g}" for n, p in enumerate(style.stars, 1)) + ".")
    return [*notes, style.note] if style.note else notes


def _places(model: Model, terms: Sequence[str]) -> list[int]:
    """Each term's position in the fit, which may have b:a for a:b; -1 where it has none."""
    places = {key: at for at, name in enumerate(model.names) for key in (name, unordered(name))}
    return [places.get(term, places.get(unordered(term), -1)) for term in terms]


def _coefficients(model: Model, places: list[int], style: Style) -> Iterator[tuple[Cell, Cell]]:
    """Each estimate, and its standard error or interval."""
    coef, (lower, upper) = model.coef, model.confint(style.level or 0.95)
    for at in places:
        if at < 0 or math.isnan(coef[at]):
            yield _BLANK if at < 0 else Cell("aliased"), _BLANK
            continue
        error = f"({style.figure(model.se[at])})"
        if style.level:
            error = f"[{style.figure(lower[at])}, {style.figure(upper[at])}]"
        stars = sum(bool(model.pvalue[at] < level) for level in style.stars)
        yield Cell(style.figure(coef[at]), True, stars), Cell(error, True)


def _given(value: object, style: Style) -> Cell:
    """A cell of the user's own rows."""
    if isinstance(value, bool):
        return Cell("Yes" if value else "No")
    if isinstance(value, float):
        return _BLANK if math.isnan(value) else Cell(style.figure(value), True)
    if isinstance(value, int):
        return Cell(str(value), True)
    return _BLANK if value is None else Cell(value if isinstance(value, str) else str(value))


def _figures(fits: Sequence[Model], label: Callable[[str], str], style: Style) -> list[Row]:
    """The rows under the coefficients. One that is blank for every fit is left out."""
    described = [_described(model, label, style) for model in fits]
    names = style.statistics
    if names is None:
        names = [name for name in described[0] if name not in _ON_REQUEST]
    for name in (name for name in names if name not in described[0]):
        near = suggestion(name, described[0])
        raise BetahatError(Option("statistics", name), f" is not known. {near}")
    rows = ([Cell(name), *(each[name] for each in described)] for name in names)
    return [row for row in rows if any(cell.text for cell in row[1:])]


def _described(model: Model, label: Callable[[str], str], style: Style) -> dict[str, Cell]:
    def figure(value: float, spell: Callable[[float], str], wanted: object = True) -> Cell:
        return Cell(spell(value), True) if wanted and not math.isnan(value) else _BLANK

    def names(columns: Sequence[str | None]) -> Cell:
        return Cell(joined([label(name) for name in columns if name], ", "))

    centred, covariance, roles = model.fit.centred, model.covariance, model.design.roles
    offset, mean = named_design(model).parsed.offsets, _mean_response(model)
    # A file of version 1 has classical tests, whatever its errors.
    classical = model.instrumented and model.instrumented.covariance != covariance.vcov.kind
    return {
        "Instrumented": names(model.instrumented.endogenous if model.instrumented else ()),
        "Method": Cell((roles.method or "").upper()),
        "Weights": names([roles.weights]),
        "Standard errors": Cell(covariance.vcov.label),
        "Clustered by": names(covariance.vcov.clustered_by),
        "Clusters": Cell("; ".join(f"{count:,}" for count in covariance.clusters), True)
        if covariance.vcov.clustered_by
        else _BLANK,
        "Observations": Cell(f"{model.nobs:,}", True),
        "Mean of y": figure(mean, style.figure, not offset),
        "Mean of y less offset": figure(mean, style.figure, offset),
        "R-squared": figure(model.r2, style.share, centred),
        "Adj. R-squared": figure(model.adj_r2, style.share, centred),
        "Uncentred R-squared": figure(model.r2, style.share, not centred),
        "Within R-squared": figure(model.within_r2, style.share),
        "First-stage F": figure(_weakest_first_stage(model), statistic, not classical),
        "Classical first-stage F": figure(_weakest_first_stage(model), statistic, classical),
        "Residual std. error": figure(model.sigma, style.figure),
        "F": figure(model.fstat, statistic),
        "AIC": figure(model.aic, statistic),
        "BIC": figure(model.bic, statistic),
    }


def _mean_response(model: Model) -> float:
    return float(model.moments.means[model.fit.response - model.design.structure.responses])


def _absorbed(model: Model) -> list[str]:
    return [*model.design.effects, *(f"{effect}[{name}]" for effect, name in model.design.slopes)]


def _weakest_first_stage(model: Model) -> float:
    tests = model.instrumented.named(FIRST_STAGE) if model.instrumented else ()
    return min((test.statistic for test in tests), default=math.nan)


def maketables_statistic(model: Model, key: str) -> Any:
    """A statistic by the `maketables` package's name for it; None where the fit has none."""
    vcov = model.covariance.vcov
    getters: dict[str, Callable[[], Any]] = {
        "N": lambda: model.nobs,
        "n_clusters": lambda: min(model.covariance.clusters, default=None),
        "se_type": lambda: "by: " + "+".join(vcov.clustered_by) if vcov.clustered_by else vcov.kind,
        "r2": lambda: model.r2,
        "adj_r2": lambda: model.adj_r2,
        "r2_within": lambda: model.within_r2,
        "ll": lambda: model.loglik,
        "aic": lambda: model.aic,
        "bic": lambda: model.bic,
        "df_model": lambda: model.df_model,
        "df_resid": lambda: model.df_resid,
        "fvalue": lambda: model.fstat,
        "f_pvalue": lambda: model.f_pvalue,
        "rmse": lambda: float(model.statistics.rmse),
        "fstat_1st": lambda: _weakest_first_stage(model),
    }
    value = getters[key]() if key in getters else None
    return None if isinstance(value, float) and math.isnan(value) else value
