"""`betahat table`."""

from argparse import Namespace

from betahat.cli.paths import check_outputs
from betahat.cli.saved import load_models
from betahat.errors import BetahatError

_AS_GIVEN = ("keep", "drop", "digits", "decimals", "intervals", "statistics", "caption", "note")


def table(options: Namespace) -> None:
    from betahat.api import tables
    from betahat.results.fit import Fit

    check_outputs({"-o": options.output}, models=options.models)
    fits = [Fit(model) for path in options.models for model in load_models(path)]
    headings = options.heading or [f"({count})" for count in range(1, len(fits) + 1)]
    if not len(set(headings)) == len(headings) == len(fits):
        raise BetahatError(
            f"Give --heading once for each of the {len(fits):,} fits, all different."
        )
    made = tables.table(
        dict(zip(headings, fits, strict=True)),
        labels=dict(options.label or ()),
        stars=_star_levels(options.stars),
        rows=_rows(options.row or [], len(fits)),
        **{name: getattr(options, name) for name in _AS_GIVEN},
    )
    if options.output is None:
        print(made)
    else:
        made.save(options.output)


def _star_levels(text: str | None) -> bool | list[float]:
    if text is None or text == "none":
        return text is None
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise BetahatError(
            f"--stars takes p-values, as in 0.1,0.05, or none; not {text!r}."
        ) from None


def _rows(given: list[list[str]], fits: int) -> dict[str, list[str]]:
    for name, *cells in given:
        if len(cells) != fits:
            raise BetahatError(
                f"--row {name!r} needs a cell for each of the {fits:,} fits, and has {len(cells)}."
            )
    return {name: cells for name, *cells in given}
