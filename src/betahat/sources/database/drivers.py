"""Running a statement with each kind of driver. Each gives one frame at least."""

import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from betahat.errors import BetahatError
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame, arrow_frame, as_column

Frames = Generator[Frame, None, None]

FIRST_ROWS = 100
_FETCH_CELLS = 100_000
_IDLE = 0  # libpq's transaction status


@contextmanager
def query_failures() -> Iterator[None]:
    try:
        yield
    except (BetahatError, MemoryError):
        raise
    except Exception as error:  # drivers share no class of error
        raise BetahatError(f"The query failed: {error}") from error


def _arrow_frames(reader: Any) -> Frames:
    from betahat.sources.tables.arrow import empty_table

    is_empty = True
    for batch in reader:
        is_empty = False
        yield arrow_frame(batch)
    if is_empty:
        yield arrow_frame(empty_table(reader.schema))


def relation_frames(relation: Any) -> Frames:
    import pyarrow as pa

    with pa.RecordBatchReader.from_stream(relation) as reader:
        yield from _arrow_frames(reader)


def fetch_duckdb(connection: Any, statement: str) -> Frames:
    # Its cursor() is another session, blind to temporary tables and the open transaction.
    return relation_frames(connection.sql(statement))


def fetch_adbc(connection: Any, statement: str) -> Frames:
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)
        yield from _arrow_frames(cursor.fetch_record_batch())


def fetch_adbc_postgres(connection: Any, statement: str) -> Frames:
    """Through a cursor on the server, as the driver's own stream can be left only at its end."""
    autocommit = connection.adbc_connection.get_option("adbc.connection.autocommit") == "true"
    with closing(connection.cursor()) as cursor:
        cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": "false"})
        if autocommit:
            cursor.execute("BEGIN")
        name, rows = _cursor_name(), FIRST_ROWS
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
    return max(_FETCH_CELLS // width, FIRST_ROWS)


def fetch_dbapi(connection: Any, statement: str) -> Frames:
    cursor = connection.cursor()
    try:
        cursor.execute(statement)
        yield from _row_frames(cursor, cursor.fetchmany)
    finally:
        # MySQL's own driver takes no other command, not even close, while rows are unread.
        if getattr(connection, "unread_result", False):
            while cursor.fetchmany(FIRST_ROWS):
                pass
        cursor.close()


def fetch_psycopg(connection: Any, statement: str) -> Frames:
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
    rows = fetch(FIRST_ROWS)
    names = tuple(str(column[0]) for column in cursor.description)
    yield Frame(names, len(rows), partial(_row_column, rows))
    while rows := fetch(_fetch_size(len(names))):
        yield Frame(names, len(rows), partial(_row_column, rows))


def _row_column(rows: Sequence[Any], name: str, position: int) -> Column:
    key = name if rows and isinstance(rows[0], Mapping) else position
    return as_column(name, [row[key] for row in rows])
