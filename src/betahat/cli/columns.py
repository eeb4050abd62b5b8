"""`betahat columns`: what a file holds, as a formula would read it."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.cli.paths import source_of
from betahat.data.batch import Batch, Request
from betahat.data.fold import Fold, Source
from betahat.data.labels import Labels
from betahat.errors import BetahatError, warn
from betahat.formula.tokens import quote
from betahat.views.text import text_table

_UNREADABLE = {"kind": None, "missing": None}


def columns(options: Namespace) -> None:
    source = source_of(options)
    rows, found = _survey(source, source.columns)
    if options.json:
        listed = [{"name": name, **facts} for name, facts in found.items()]
        return print(json.dumps({"rows": rows, "columns": listed}, indent=2))
    lines = [
        [quote(name), *(("?", "?") if kind is None else (kind, f"{missing:,}"))]
        for name, (kind, missing) in ((name, facts.values()) for name, facts in found.items())
    ]
    print(text_table(["Column", "Kind", "Missing"], lines))
    if rows is not None:
        print(f"\n{rows:,} row{'' if rows == 1 else 's'}.")


def _survey(source: Source, names: Sequence[str]) -> tuple[int | None, dict[str, dict[str, Any]]]:
    """The rows, and the facts of each column. Halving finds those that cannot be read."""
    try:
        kinds = source.kinds(names)
        rows, *missing = source.run(Request(tuple(names)), Fold(_counts, np.add)).tolist()
    except BetahatError as error:
        if not source.replayable:
            raise
        if len(names) == 1:
            warn(*error.parts)
            return None, {names[0]: _UNREADABLE}
        if len(names) == len(source.columns):  # if no column is to blame, this refuses
            source.run(Request(), Fold(_counts, np.add))
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        (rows, first), (later_rows, later) = (_survey(source, half) for half in halves)
        return later_rows if rows is None else rows, first | later
    facts = zip(names, missing, strict=True)
    return rows, {name: {"kind": kinds[name], "missing": count} for name, count in facts}


def _counts(batch: Batch) -> np.ndarray:
    """The rows, and then the missing values of each column."""
    missing = (
        column.codes < 0 if isinstance(column, Labels) else np.isnan(column)
        for column in batch.values.values()
    )
    return np.array([batch.size, *map(np.count_nonzero, missing)])
