"""`table`: fits side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from betahat.api.arguments import refuse_unknown
from betahat.errors import BetahatError, check_choice, suggestion
from betahat.formula.names import as_named, unordered
from betahat.inference.model import Model
from betahat.results.fit import Fit

if TYPE_CHECKING:
    from betahat.views.table import Table


def table(
    fits: Iterable[Fit] | Mapping[Any, Fit] | Fit,
    *,
    terms: Iterable[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 4,
    stars: bool = True,
    **unknown: Any,
) -> Table:
    """Fits side by side: text, with `to_markdown()`, `to_html()` and `to_latex()`.

    The keys of a mapping head the columns. `terms` chooses and orders the rows, `labels` renames
    terms, responses, effects and clusters, and `digits` counts significant digits.
    """
    from betahat.views import table as view

    refuse_unknown(unknown, table)
    check_choice("digits", digits, range(1, 10))
    check_choice("stars", stars, (True, False))
    models = _by_heading(fits)
    known = _all_terms(models.values())
    if not isinstance(terms, Iterable | None):
        raise BetahatError("terms is a list of the names of terms.")
    chosen = list(known if terms is None else [terms] if isinstance(terms, str) else terms)
    chosen = [as_named(term, known) or term for term in chosen]
    for term in chosen:
        if not isinstance(term, str) or term not in known:
            raise BetahatError(f"No fit has the term {term!r}. {suggestion(str(term), known)}")
    if not isinstance(labels, Mapping | None):
        raise BetahatError("labels maps names to what the table shows: {'educ': 'Education'}.")
    responses = list({model.response for model in models.values()} - {*known})
    spelt = {
        as_named(name, known + responses) or name: str(label)
        for name, label in (labels or {}).items()
    }
    return view.table(models, chosen, spelt, digits, stars)


def _all_terms(models: Iterable[Model]) -> list[str]:
    """The terms of all the fits in the order met. One fit's b:a is an earlier fit's a:b."""
    terms: list[str] = []
    for model in models:
        earlier = set(map(unordered, terms))
        terms += [name for name in model.names if unordered(name) not in earlier]
    return terms


def _by_heading(fits: Any) -> dict[str, Model]:
    if isinstance(fits, Mapping):
        headed = {str(heading): fit for heading, fit in fits.items()}
        if len(headed) < len(fits):
            raise BetahatError("Two of the table's headings read the same. Rename one.")
    else:
        listed = fits if isinstance(fits, Iterable) and not isinstance(fits, str) else [fits]
        headed = {f"({index + 1})": fit for index, fit in enumerate(listed)}
    if not headed:
        raise BetahatError("A table needs one fit at least, as in table([first, second]).")
    for heading, fit in headed.items():
        if not isinstance(fit, Fit):
            raise BetahatError(
                f"Column {heading} of the table is a {type(fit).__name__}, not a Fit. For several "
                "responses, pass their mapping itself, or a list of its values."
            )
    return {heading: fit.model for heading, fit in headed.items()}
