"""A query as a source. Where its dialect is known, only the needed columns are selected."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

from betahat.data.batch import Kind, Request
from betahat.errors import BetahatError
from betahat.sources.database import drivers
from betahat.sources.database.drivers import FIRST_ROWS, Frames, query_failures
from betahat.sources.database.stored import RESULT, StoredResult
from betahat.sources.local import LocalSource, batch_rows
from betahat.sources.names import locate_columns
from betahat.sources.pieces import (
    FrameSample,
    Parts,
    Pieces,
    PiecewiseSource,
    Place,
    Samples,
    aligned,
    cut,
    placed,
)
from betahat.sources.tables.column import infinite_date
from betahat.sources.tables.frames import Frame

_TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\n]*|/\*.*?(?:\*/|\Z))|'[^']*'|"[^"]*"|`[^`]*`|(\$\w*\$).*?\2|\w+|.""",
    re.DOTALL,
)
_POSTGRES_DATES = ("date", "timestamp without time zone", "timestamp with time zone")
_RELATION = Place("the relation")
_INFINITE = "betahat_infinite"


def open_query(query: str, connection: Any) -> LocalSource:
    connection = getattr(connection, "driver_connection", connection)  # from SQLAlchemy's pool
    packages = {base.__module__.partition(".")[0].lstrip("_") for base in type(connection).__mro__}
    if not hasattr(connection, "cursor"):
        raise BetahatError(
            f"A {type(connection).__name__} is not a DB-API or ADBC connection. Pass an open one, "
            "such as sqlite3.connect(path), or SQLAlchemy's engine.raw_connection()."
        )
    query = _without_ending(query)
    if "duckdb" in packages:
        return DuckDbQuery(query, partial(drivers.fetch_duckdb, connection))
    if packages & {"psycopg", "psycopg2"}:
        return PostgresQuery(query, partial(drivers.fetch_psycopg, connection))
    fetch, nests = drivers.fetch_dbapi, "sqlite3" in packages
    if "adbc_driver_manager" in packages:
        vendor = str(connection.adbc_get_info().get("vendor_name")).casefold()
        if vendor == "postgresql":
            return PostgresQuery(query, partial(drivers.fetch_adbc_postgres, connection))
        fetch, nests = drivers.fetch_adbc, vendor in ("sqlite", "duckdb")
    return (NestedQuery if nests else StoredResult)(query, partial(fetch, connection))


def _without_ending(query: str) -> str:
    """The query without its closing semicolons, and any comments among or after them."""
    end = None
    for token in _TOKEN.finditer(query):
        if token[0] == ";":
            end = token.start() if end is None else end
        elif not token["blank"]:
            end = None
    return query[:end]


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class NestedQuery(PiecewiseSource):
    """A query that its database can nest in another, with names quoted in the standard way."""

    is_query = True
    checksum = "all"

    def __init__(self, query: str, fetch: Callable[[str], Frames]) -> None:
        super().__init__()
        # The line break ends any comment that the query ends with.
        self._table, self._fetch = f"({query}\n) AS betahat_rows", fetch

    def _run(self, statement: str) -> Parts:
        with query_failures(), closing(self._fetch(statement)) as frames:
            yield from placed(frames, RESULT)

    def _select(self, names: Sequence[str], ending: str = "") -> Parts:
        return self._run(f"SELECT {', '.join(map(_quote, names)) or 1} FROM {self._table} {ending}")

    @cached_property
    def _schema(self) -> FrameSample:
        return FrameSample(_first(self._run(f"SELECT * FROM {self._table} LIMIT 0")), RESULT.name)

    def samples(self, names: Sequence[str]) -> Samples:
        if not names:
            yield self._schema
            return
        locate_columns(names, self.columns, RESULT.name)
        sample = FrameSample(_first(self._select(names, f"LIMIT {FIRST_ROWS}")), RESULT.name)
        yield sample
        known = sample.kinds(names)
        blank = [name for name in names if name not in known]
        for name in blank:
            filled = self._select(blank, f"WHERE {_quote(name)} IS NOT NULL LIMIT 1")
            yield FrameSample(_first(filled), RESULT.name)

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        # All columns found so far are sampled at once, as each sample may run the whole query.
        kinds = super().kinds([*names, *sorted(self._found.difference(names))] if names else ())
        return {name: kinds[name] for name in names}

    def batch_rows(self) -> int:
        return super().batch_rows() // 4  # a fetched value is often a whole Python object

    def pieces(self, request: Request, rows: int) -> Pieces:
        return cut(self._select(request.names), request.names, rows)


def _first(parts: Parts) -> Frame:
    """The first frame of a short result. One that is read to its end need not be cancelled."""
    return list(parts)[0][0]  # noqa: RUF015


class DuckDbQuery(NestedQuery):
    """Its types show what each column holds, so no row is sampled."""

    def samples(self, names: Sequence[str]) -> Samples:
        yield self._schema

    def batch_rows(self) -> int:
        return aligned(batch_rows(self.width) // 2)


class DuckDbRelation(PiecewiseSource):
    is_query = True
    checksum = "all"

    def __init__(self, relation: Any) -> None:
        super().__init__()
        self._relation = relation

    def _run(self, derive: Callable[[Any], Any]) -> Parts:
        with query_failures(), closing(drivers.relation_frames(derive(self._relation))) as frames:
            yield from placed(frames, _RELATION)

    @cached_property
    def _schema(self) -> FrameSample:
        return FrameSample(_first(self._run(lambda relation: relation.limit(0))), _RELATION.name)

    def samples(self, names: Sequence[str]) -> Samples:
        yield self._schema

    def batch_rows(self) -> int:
        return aligned(super().batch_rows() // 2)

    def pieces(self, request: Request, rows: int) -> Pieces:
        listed = ", ".join(map(_quote, request.names)) or "1"
        return cut(self._run(lambda relation: relation.project(listed)), request.names, rows)


class PostgresQuery(NestedQuery):
    """Money and infinite dates are settled on the server, as each driver misreads them."""

    def __init__(self, query: str, fetch: Callable[[str], Frames]) -> None:
        super().__init__(query, fetch)
        self._known_types: dict[str, str] = {}

    def _types(self, names: Sequence[str]) -> dict[str, str]:
        if new := [name for name in names if name not in self._known_types]:
            # COALESCE gives a domain's base type. The query itself is planned, but not run.
            listed = ", ".join(
                f"pg_typeof(COALESCE({_quote(name)}, NULL))::text AS {_quote(name)}" for name in new
            )
            empty = f"(SELECT * FROM {self._table} LIMIT 0) AS betahat_empty"
            row = _first(
                self._run(f"SELECT {listed} FROM (SELECT) AS one LEFT JOIN {empty} ON true")
            )
            self._known_types |= {name: c.labels().levels[0] for name, c in row.select(new).items()}
        return {name: self._known_types[name] for name in names}

    def _select(self, names: Sequence[str], ending: str = "") -> Parts:
        listed, dates = [], []
        for name, held in self._types(names).items():
            value = quoted = _quote(name)
            if held == "money":
                value = f"{quoted}::numeric"
            elif held in _POSTGRES_DATES:
                value = f"CASE WHEN isfinite({quoted}) THEN {quoted} END"
                dates.append(name)
            listed.append(f"{value} AS {quoted}")
        if dates:
            cases = (
                f"WHEN NOT isfinite({_quote(name)}) THEN {at}" for at, name in enumerate(dates)
            )
            listed.append(f"CASE {' '.join(cases)} ELSE -1 END AS {_INFINITE}")
        parts = self._run(f"SELECT {', '.join(listed) or 1} FROM {self._table} {ending}")
        with closing(parts):
            for frame, place in parts:
                if dates and frame.size:
                    infinite = frame.column(_INFINITE, len(names)).array()
                    if infinite[row := int((infinite >= 0).argmax())] >= 0:
                        # A row's number in a search for values is not its number in the result.
                        where = RESULT.name if "WHERE" in ending else place.where(row)
                        raise infinite_date(dates[int(infinite[row])], where)
                yield frame, place
