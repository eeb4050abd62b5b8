"""`table`: fits side by side."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.api.arguments import refuse_unknown
from betahat.errors import BetahatError, Option, check_choice, suggestion
from betahat.formula.names import as_named, matching, unordered
from betahat.inference.model import Model
from betahat.inference.terms import coefficients_of, term_named
from betahat.results.fit import Fit

if TYPE_CHECKING:
    from betahat.views.table import Table

Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None
_USUAL_STARS = (0.05, 0.01, 0.001)
_MOST_STARS = 4


def table(
    fits: Iterable[Fit] | Mapping[Any, Fit] | Fit,
    *,
    terms: Iterable[str] | None = None,
    keep: Patterns = None,
    drop: Patterns = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    decimals: int | None = None,
    stars: bool | float | Sequence[float] = True,
    intervals: bool | float = False,
    rows: Mapping[str, Any] | None = None,
    statistics: Iterable[str] | None = None,
    caption: str = "",
    note: str = "",
    **unknown: Any,
) -> Table:
    """Fits side by side: text, with `save()`, `plot()` and a method for each other format.

    The keys of a mapping head the columns. `terms` lists coefficients in order, and `keep` and
    `drop` choose them by term or pattern. `digits` counts significant digits, and `decimals`
    places. `stars` takes p-values, and `intervals` a level. `rows` adds a value for each fit.
    """
    from betahat.views import table as view

    refuse_unknown(unknown, table)
    if digits is not None:
        check_choice("digits", digits, range(1, 10))
    if decimals is not None:
        check_choice("decimals", decimals, range(13))
        if digits is not None:
            raise BetahatError(
                "Give ",
                Option("digits", digits),
                " or ",
                Option("decimals", decimals),
                ", not both.",
            )
    if not isinstance(labels, Mapping | None):
        raise BetahatError("labels maps names to what the table shows: {'educ': 'Education'}.")
    models = _by_heading(fits)
    style = view.Style(
        digits or 4,
        decimals,
        _star_levels(stars),
        _interval_level(intervals),
        None if statistics is None else list(map(str, _listed(statistics))),
        _own_rows(rows, len(models)),
        _text(caption or ""),
        _text(note or ""),
    )
    spelt = {name: _text(label) for name, label in (labels or {}).items()}
    chosen = _chosen(list(models.values()), terms, keep, drop)
    return view.table(models, _all_terms(models.values()), chosen, spelt, style)


def _text(label: object) -> str:
    """As `str`, which would lose the mark of a `Latex`."""
    return label if isinstance(label, str) else str(label)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _is_probability(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def _star_levels(stars: Any) -> Sequence[float]:
    if stars is None or isinstance(stars, bool):
        return _USUAL_STARS if stars else ()
    levels = _listed(stars)
    if not all(map(_is_probability, levels)) or not len(set(levels)) == len(levels) <= _MOST_STARS:
        raise BetahatError(
            Option("stars", stars),
            f" is not up to {_MOST_STARS} different p-values between 0 and 1, as in 0.1, 0.05.",
        )
    return sorted(map(float, levels), reverse=True)


def _interval_level(intervals: Any) -> float | None:
    if intervals is None or isinstance(intervals, bool):
        return 0.95 if intervals else None
    if not _is_probability(intervals):
        raise BetahatError(Option("intervals", intervals), " is not a level. For 95%, pass 0.95.")
    return float(intervals)


def _own_rows(rows: Any, fits: int) -> dict[str, list[object]]:
    if not isinstance(rows, Mapping | None):
        raise BetahatError("rows maps each row's name to its cells: {'Controls': ['No', 'Yes']}.")
    found = {}
    for name, given in (rows or {}).items():
        if isinstance(given, Mapping | set) or len(cells := _listed(given)) != fits:
            raise BetahatError(
                f"The row {name!r} needs a list with one cell for each fit, {fits:,} in all, and "
                f"has {given!r:.80}."
            )
        found[_text(name)] = [c.item() if isinstance(c, np.generic) else c for c in cells]
    return found


def _all_terms(models: Iterable[Model]) -> list[str]:
    """The terms of all the fits in the order met. One fit's b:a is an earlier fit's a:b."""
    terms: list[str] = []
    for model in models:
        earlier = set(map(unordered, terms))
        terms += [name for name in model.names if unordered(name) not in earlier]
    return terms


def _chosen(models: list[Model], terms: Any, keep: Patterns, drop: Patterns) -> list[str]:
    """The coefficients to show, in order."""
    chosen = known = _all_terms(models)
    if terms is not None:
        chosen = []
        for term in _listed(terms):
            if (name := as_named(term, known)) is None:
                raise BetahatError(f"No fit has the term {term!r}. {suggestion(str(term), known)}")
            chosen.append(name)
    if keep is not None:
        allowed = set(chosen)
        chosen = [name for name in _matches("keep", keep, models, known) if name in allowed]
    dropped = {} if drop is None else _matches("drop", drop, models, known)
    return [name for name in chosen if name not in dropped]


def _matches(option: str, patterns: Any, models: list[Model], known: list[str]) -> dict[str, None]:
    """What each pattern names: a coefficient, else a whole term, else the names it is found in."""
    found: list[str] = []
    for pattern in _listed(patterns):
        if not isinstance(pattern, str | re.Pattern):
            raise BetahatError(Option(option, pattern), " is not a name or a pattern.")
        if name := as_named(pattern, known):
            names = [name]
        else:
            names = _of_term(pattern, models) or matching(pattern, known) or _found(pattern, known)
        if not names:
            near = suggestion(getattr(pattern, "pattern", str(pattern)), known)
            raise BetahatError(Option(option, pattern), f" matches no term. {near}")
        found += (as_named(name, known) or name for name in names)
    return dict.fromkeys(found)


def _of_term(typed: object, models: list[Model]) -> list[str]:
    if not isinstance(typed, str):
        return []
    return [name for model in models for name in coefficients_of(model, term_named(model, typed))]


def _found(pattern: str | re.Pattern[str], known: list[str]) -> list[str]:
    """The names that hold the text, or else in which it is found as a regular expression."""
    if isinstance(pattern, str) and (names := [name for name in known if pattern in name]):
        return names
    try:
        return matching(re.compile(pattern), known)
    except re.error:
        return []


def _by_heading(fits: Any) -> dict[str, Model]:
    if isinstance(fits, Mapping):
        headed = {_text(heading): fit for heading, fit in fits.items()}
        if len(headed) < len(fits):
            raise BetahatError("Two of the table's headings read the same. Rename one.")
    else:
        headed = {f"({index + 1})": fit for index, fit in enumerate(_listed(fits))}
    if not headed:
        raise BetahatError("A table needs one fit at least, as in table([first, second]).")
    for heading, fit in headed.items():
        if not isinstance(fit, Fit):
            raise BetahatError(
                f"Column {heading} of the table is a {type(fit).__name__}, not a Fit. For several "
                "responses, pass their mapping itself, or a list of its values."
            )
    return {heading: fit.model for heading, fit in headed.items()}
