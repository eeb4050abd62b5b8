"""The result of an SQL query, fetched on the calling thread a bounded number of rows at a time."""

import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from betahat.data.batch import Request
from betahat.errors import BetahatError
from betahat.sources.pieces import Parts, Pieces, PiecewiseSource, Place, Samples, cut, samples_of
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame, arrow_frame, as_column

Frames = Generator[Frame, None, None]

_FETCH_CELLS = 100_000
_SAMPLE_ROWS = 100
_RESULT = Place("the query's result")
_IDLE = 0  # libpq's transaction status


class SqlSource(PiecewiseSource):
    is_query = True
    checksum = "all"

    def __init__(self, query: str, connection: Any) -> None:
        super().__init__()
        self._query = query
        self._fetch, self._is_standard = _choose_driver(connection)

    def _select(self, names: Sequence[str], condition: str = "") -> Parts:
        """Only a database known to quote and nest in the standard way is asked to project."""
        statement = self._query
        if self._is_standard:
            # The line break ends any comment that the query ends with.
            inner = statement.rstrip("; \t\r\n")
            listed = ", ".join(map(_quote, names)) or "*"
            statement = f"SELECT {listed} FROM ({inner}\n) AS betahat_rows {condition}"
        place = _RESULT
        try:
            with closing(self._fetch(statement)) as frames:
                for frame in frames:
                    yield frame, place
                    place = place.after(frame.size)
        except (BetahatError, MemoryError):
            raise
        except Exception as error:  # drivers share no class of error
            raise BetahatError(f"The query failed: {error}") from error

    @cached_property
    def _first(self) -> Frame:
        with closing(self._select((), f"LIMIT {_SAMPLE_ROWS}")) as parts:
            # A result that is read to its end need not be cancelled.
            return (list(parts)[0] if self._is_standard else next(parts))[0]  # noqa: RUF015

    def samples(self, names: Sequence[str]) -> Samples:
        return samples_of(self._sample_parts(names))

    def _sample_parts(self, names: Sequence[str]) -> Parts:
        yield self._first, _RESULT
        if not self._is_standard:
            yield from self._select(())
            return
        blank = [name for name, column in self._first.select(names).items() if column.is_blank()]
        for name in blank:
            yield from list(self._select(blank, f"WHERE {_quote(name)} IS NOT NULL LIMIT 1"))

    def batch_rows(self) -> int:
        return super().batch_rows() // 4  # a fetched value is often a whole Python object

    def pieces(self, request: Request, rows: int) -> Pieces:
        return cut(self._select(request.names), request.names, rows)


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _choose_driver(connection: Any) -> tuple[Callable[[str], Frames], bool]:
    """How to run a statement, which gives one frame at least, and whether its SQL is standard."""
    connection = getattr(connection, "driver_connection", connection)  # from SQLAlchemy's pool
    packages = {base.__module__.partition(".")[0].lstrip("_") for base in type(connection).__mro__}
    if not hasattr(connection, "cursor"):
        raise BetahatError(
            f"A {type(connection).__name__} is not a DB-API or ADBC connection. Pass an open one, "
            "such as sqlite3.connect(path), or SQLAlchemy's engine.raw_connection()."
        )
    if "duckdb" in packages:
        return partial(_fetch_duckdb, connection), True
    if packages & {"psycopg", "psycopg2"}:
        return partial(_fetch_postgres, connection), True
    if "adbc_driver_manager" in packages:
        vendor = str(connection.adbc_get_info().get("vendor_name")).casefold()
        if vendor == "postgresql":
            return partial(_fetch_adbc_postgres, connection), True
        return partial(_fetch_adbc, connection), vendor in ("sqlite", "duckdb")
    return partial(_fetch_rows, connection), "sqlite3" in packages


def _arrow_frames(reader: Any) -> Frames:
    from betahat.sources.tables.arrow import empty_table

    is_empty = True
    for batch in reader:
        is_empty = False
        yield arrow_frame(batch)
    if is_empty:
        yield arrow_frame(empty_table(reader.schema))


def _fetch_duckdb(connection: Any, statement: str) -> Frames:
    import pyarrow as pa

    # Its cursor() is another session, blind to temporary tables and the open transaction.
    with pa.RecordBatchReader.from_stream(connection.sql(statement)) as reader:
        yield from _arrow_frames(reader)


def _fetch_adbc(connection: Any, statement: str) -> Frames:
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)
        yield from _arrow_frames(cursor.fetch_record_batch())


def _fetch_adbc_postgres(connection: Any, statement: str) -> Frames:
    """Through a cursor on the server, as the driver's own stream can be left only at its end."""
    autocommit = connection.adbc_connection.get_option("adbc.connection.autocommit") == "true"
    with closing(connection.cursor()) as cursor:
        cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": "false"})
        if autocommit:
            cursor.execute("BEGIN")
        name, rows = _cursor_name(), _SAMPLE_ROWS
        try:
            cursor.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {statement}")
            while True:
                cursor.execute(f"FETCH {rows} FROM {name}")
                table = cursor.fetch_arrow_table()
                yield arrow_frame(table)
                if table.num_rows < rows:
                    return
                rows = _fetch_size(table.num_columns)
        finally:
            with suppress(connection.Error):  # after a failure it takes nothing but a rollback
                cursor.execute("ROLLBACK" if autocommit else f"CLOSE {name}")


def _cursor_name() -> str:
    return f"betahat_{uuid.uuid4().hex}"


def _fetch_size(width: int) -> int:
    return max(_FETCH_CELLS // width, _SAMPLE_ROWS)


def _fetch_rows(connection: Any, statement: str) -> Frames:
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)
        yield from _row_frames(cursor, cursor.fetchmany)


def _fetch_postgres(connection: Any, statement: str) -> Frames:
    """Through a cursor on the server, as the driver's own would fetch the whole result at once."""
    name = _cursor_name()
    with closing(connection.cursor()) as cursor, _undone(connection, cursor):
        cursor.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {statement}")

        def fetch(rows: int) -> list[Any]:
            cursor.execute(f"FETCH {rows} FROM {name}")
            return cursor.fetchall()

        yield from _row_frames(cursor, fetch)


@contextmanager
def _undone(connection: Any, cursor: Any) -> Iterator[None]:
    """A transaction, or a part of the user's, after which the connection is as it was."""
    if connection.info.transaction_status != _IDLE:
        cursor.execute("SAVEPOINT betahat")
        undo = partial(cursor.execute, "ROLLBACK TO betahat; RELEASE betahat")
    elif connection.autocommit:
        cursor.execute("BEGIN")
        undo = partial(cursor.execute, "ROLLBACK")
    else:
        undo = partial(connection.rollback)
    try:
        yield
    finally:
        undo()


def _row_frames(cursor: Any, fetch: Callable[[int], Sequence[Any]]) -> Frames:
    rows = fetch(_SAMPLE_ROWS)
    names = tuple(str(column[0]) for column in cursor.description)
    yield Frame(names, len(rows), partial(_row_column, rows))
    while rows := fetch(_fetch_size(len(names))):
        yield Frame(names, len(rows), partial(_row_column, rows))


def _row_column(rows: Sequence[Any], name: str, position: int) -> Column:
    key = name if rows and isinstance(rows[0], Mapping) else position
    return as_column(name, [row[key] for row in rows])
