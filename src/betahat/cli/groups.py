"""The fits of `betahat fit --by` on standard output: a table, CSV or JSON."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from betahat.cli.formats import BY_TERM, by_term, json_number, print_json
from betahat.data.labels import spell
from betahat.errors import BetahatError
from betahat.inference.vcov.covariance import Vcov
from betahat.many.groups.models import GroupModels
from betahat.views.csv_text import csv_line
from betahat.views.numbers import counted, number, share
from betahat.views.text import GAP, WIDTH, shorten, text_table, visible, width, wrap

_WIDEST_NAME = 30
_IN_CSV = ("nobs", "r2")


def print_groups(results: Sequence[GroupModels], options: Namespace) -> None:
    """Print the groups' fits of each response."""
    if options.explain:
        raise BetahatError("--explain derives one fit, and these are groups. Leave it out.")
    if options.json:
        print_json([_record(models) for models in results])
    elif options.csv:
        print(csv_line([*results[0].keys.by, "response", "term", *BY_TERM, *_IN_CSV]))
        for models in results:
            for row in _csv_rows(models):
                print(csv_line(row))
    else:
        print(
            "\n\n".join(text for models in results for text in _sections(models, len(results) > 1))
        )


def _labels(models: GroupModels) -> list[tuple[str, ...]]:
    return list(zip(*map(spell, models.keys.labels.values()), strict=True))


def _record(models: GroupModels) -> dict[str, Any]:
    fits, by = models.fits, list(models.keys.labels)
    arrays = {name: getattr(fits, name) for name in (*BY_TERM, "df")}
    statistics = {name: values.tolist() for name, values in models.fits.summary.items()}
    groups = [
        {
            "group": dict(zip(by, label, strict=True)),
            **{name: by_term(fits.names, values[at]) for name, values in arrays.items()},
            **{name: json_number(values[at]) for name, values in statistics.items()},
            "failed": models.failed.get(at),
        }
        for at, label in enumerate(_labels(models))
    ]
    common = {"formula": models.design.formula, "response": models.response, "by": by}
    return common | {"vcov": models.vcov.kind, "groups": groups, "dropped": models.dropped}


def _csv_rows(models: GroupModels) -> Iterator[list[str | float]]:
    fits, statistics = models.fits, models.fits.summary
    arrays = [getattr(fits, name) for name in BY_TERM]
    for at, label in enumerate(_labels(models)):
        common = [statistics[name][at].item() for name in _IN_CSV]
        for row in zip(fits.names, *(values[at].tolist() for values in arrays), strict=True):
            yield [*label, models.response, *row, *common]


def _sections(models: GroupModels, several: bool) -> Iterator[str]:
    """A title, as many tables as the terms need to fit the page, and notes."""
    fits, statistics, by = models.fits, models.fits.summary, ", ".join(models.keys.labels)
    which = f" for {models.response}" if several else ""
    yield _paragraph(f"Least squares{which} by {by}: {models.design.formula}")

    def column(name: str, upper: Any, lower: Any = None) -> list[str]:
        """A heading, then two cells for each group."""
        pairs = zip(upper, [""] * len(upper) if lower is None else lower, strict=True)
        return [shorten(visible(name), _WIDEST_NAME), *(cell for pair in pairs for cell in pair)]

    names = column(by, [", ".join(label) for label in _labels(models)])
    columns = [
        column("Rows", [f"{count:,}" for count in statistics["nobs"].tolist()]),
        column("R-squared", [share(value) for value in statistics["r2"].tolist()]),
    ]
    for name, coef, se in zip(fits.names, fits.coef.T, fits.se.T, strict=True):
        errors = [f"({number(value, 3)})" for value in se.tolist()]
        columns.append(column(name, [number(value) for value in coef.tolist()], errors))
    room = WIDTH - min(max(width(visible(name)) for name in names), _WIDEST_NAME)
    for block in _blocks(columns, room):
        header, *rows = zip(names, *block, strict=True)
        yield text_table(header, rows)

    notes = [_errors_note(models.vcov)]
    if models.failed:
        group, cause = next(iter(models.failed.items()))
        which = f"{counted(len(models.failed), 'group')} (first {models.keys.spelled(group)})"
        notes.append(f"There is no fit for {which}. {cause}")
    notes += [f"Dropped {counted(count, 'row')}: {why}." for why, count in models.dropped.items()]
    yield "\n".join(map(_paragraph, notes))


def _errors_note(vcov: Vcov) -> str:
    kind = {"iid": "Classical", "cluster": "CR1"}.get(vcov.kind, vcov.label)
    clustered = f", clustered by {' and '.join(vcov.clustered_by)}," if vcov.clustered_by else ""
    return f"{kind} standard errors{clustered} are in parentheses."


def _blocks(columns: list[list[str]], room: int) -> list[list[list[str]]]:
    """The columns, split into runs that each fit in `room`."""
    blocks: list[list[list[str]]] = []
    used = room
    for column in columns:
        needed = len(GAP) + max(map(width, column))
        if (used := used + needed) > room:
            blocks.append([])
            used = needed
        blocks[-1].append(column)
    return blocks


def _paragraph(text: str) -> str:
    return "\n".join(wrap(visible(text), rest=GAP))
