"""Queries give their rows through every driver, and leave the connection as it was."""

import datetime as dt
import tempfile
from contextlib import closing

import numpy as np
import pytest
from source_helpers import (
    BATCHES,
    DRIVERS,
    POSTGRES_DRIVERS,
    assert_same_fit,
    batches,
    connect,
    connect_mysql,
    execute,
    labels_of,
    numbers_of,
    plain,
    values_of,
)

import betahat as bh
from betahat import BetahatError
from betahat.data.batch import Request
from betahat.sources import as_source, sql

BIG = 2**53 + 1
X = Request(("x",))


def counting(rows):
    return (
        "WITH RECURSIVE"
        f" n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {rows // 200 - 1}),"
        " m(j) AS (SELECT 0 UNION ALL SELECT j + 1 FROM m WHERE j < 199)"
        " SELECT i * 200 + j AS x, CASE WHEN i > 1 THEN 'late' END AS g FROM n, m ORDER BY x"
    )


@pytest.fixture(params=DRIVERS + POSTGRES_DRIVERS)
def connection(request):
    with closing(connect(request.param)) as connection:
        execute(connection, 'CREATE TEMP TABLE t (x FLOAT8, id BIGINT, "a ""b"" 5%; --" TEXT)')
        execute(connection, f"INSERT INTO t VALUES (0.1, {BIG}, '007'), (NULL, NULL, NULL)")
        yield connection


def test_values_labels_and_awkward_names(connection):
    for ending in ("", ";\n", " -- comment", "; -- it's all", " /* a */ ; /* ; */ ;\n-- b\n"):
        query = sql(f"SELECT * FROM t{ending}", connection)
        assert values_of(query, "x") == [0.1, None]
    assert labels_of(query, "id") == [BIG, None]
    assert values_of(query, 'a "b" 5%; --') == ["007", None]
    assert values_of(sql("SELECT * FROM t WHERE x > 1", connection), "x") == []
    with pytest.raises(BetahatError, match="no column 'idd' in the query's result"):
        values_of(query, "idd")


def test_long_result_comes_in_order_in_several_batches(connection):
    query = sql(counting(70_000), connection)
    parts = batches(query, "x")
    assert len(parts) > 1
    assert parts[1].where(0) == f"row {parts[0].size + 1:,} of the query's result"
    assert (np.concatenate([part.values["x"] for part in parts]) == np.arange(70_000)).all()


def test_column_that_starts_null(connection):
    assert values_of(sql(counting(600), connection), "g") == [None] * 400 + ["late"] * 200


def test_uncommitted_work_survives_a_failed_query(connection, request):
    with pytest.raises(BetahatError, match=r"query failed.*nowhere"):
        values_of(sql("SELECT * FROM nowhere", connection), "x")
    if "adbc_driver_postgresql" not in request.node.name:  # it allows no return to a savepoint
        assert execute(connection, "SELECT count(*) FROM t") == [(2,)]


def test_uncommitted_work_survives_an_abandoned_pass(connection):
    passing = as_source(sql(counting(400_000), connection), threads=1).each(X, lambda batch: 0)
    next(passing)
    passing.close()
    assert execute(connection, "SELECT count(*) FROM t") == [(2,)]


def test_changed_rows_are_refused_unless_kept(connection):
    query = sql("SELECT * FROM t ORDER BY id", connection)
    source, kept = as_source(query), as_source(query).kept(X)
    before = plain(source.run(X, BATCHES)[0].values["x"])
    kept.run(X, BATCHES)
    source.run(X, BATCHES)
    execute(connection, "UPDATE t SET x = 5 WHERE id > 0")
    with pytest.raises(BetahatError, match="'x' has other values"):
        source.run(X, BATCHES)
    assert plain(kept.run(X, BATCHES)[0].values["x"]) == before
    assert 5 in values_of(query, "x")


@pytest.mark.parametrize("driver", ["duckdb", *POSTGRES_DRIVERS])
def test_database_types(driver):
    with closing(connect(driver)) as connection:
        query = sql(
            f"SELECT {BIG}::NUMERIC(20, 2) AS n, 0.10::NUMERIC(5, 2) AS d, true AS b,"
            " TIMESTAMPTZ '2024-01-01 09:00+09' AS z, DATE '2024-01-01' AS day",
            connection,
        )
        assert labels_of(query, "n") == [BIG]
        assert (values_of(query, "d"), values_of(query, "b")) == ([0.1], [True])
        assert values_of(query, "z") == values_of(query, "day") == [dt.datetime(2024, 1, 1)]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("autocommit", [False, True])
def test_postgres_uses_a_server_cursor_and_returns_to_idle(driver, autocommit):
    with closing(connect(driver)) as connection:
        connection.autocommit = autocommit
        query = sql("SELECT count(*) AS x FROM pg_cursors WHERE name LIKE 'betahat%'", connection)
        assert values_of(query, "x") == [1]
        assert connection.info.transaction_status == 0
        with pytest.raises(BetahatError, match="division by zero"):
            values_of(
                sql("SELECT 1 / (i - 500) AS x FROM generate_series(1, 999) i", connection), "x"
            )
        assert connection.info.transaction_status == 0


def test_text_among_sqlite_numbers_is_refused_with_its_row():
    with closing(connect("sqlite3")) as connection:
        query = f"SELECT CASE x WHEN 700 THEN 'n/a' ELSE x END AS x FROM ({counting(1000)})"
        with pytest.raises(BetahatError, match="row 701 of the query's result, 'n/a'"):
            values_of(sql(query, connection), "x")


def test_unknown_driver_gets_the_query_once_and_as_written():
    class Other:
        def cursor(self):
            return inner.cursor()

    with closing(connect("sqlite3")) as inner:
        seen = []
        inner.set_trace_callback(seen.append)
        fit = bh.ols("x ~ scale(x ** 2)", sql(counting(600), Other()), vcov="HC1")
        assert len(fit.residuals()) == 600
        assert seen == [counting(600)]
        assert (numbers_of(sql(counting(600), Other()), "x") == np.arange(600)).all()
        assert values_of(sql(counting(600), Other()), "g")[-1] == "late"


def test_a_semicolon_in_a_string_ends_nothing(connection):
    assert values_of(sql("SELECT 'it''s; -- so' AS g", connection), "g") == ["it's; -- so"]


@pytest.mark.parametrize("driver", POSTGRES_DRIVERS)
def test_money_is_a_number(driver):
    with closing(connect(driver)) as connection:
        execute(connection, "CREATE DOMAIN pg_temp.price AS money")
        query = sql(
            "SELECT v::money AS m, v::money::pg_temp.price AS p"
            " FROM (VALUES (1234.56), (-0.07), (NULL)) AS amounts(v)",
            connection,
        )
        assert values_of(query, "m") == values_of(query, "p") == [1234.56, -0.07, None]


@pytest.mark.parametrize("driver", ["duckdb", *POSTGRES_DRIVERS])
@pytest.mark.parametrize("held", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize(("value", "row"), [("infinity", 3), ("-infinity", 250)])
def test_an_infinite_date_is_refused_where_it_is_used(driver, held, value, row):
    with closing(connect(driver)) as connection:
        text = (
            f"SELECT i AS x, (CASE WHEN i = {row} THEN '{value}' ELSE '2024-01-01' END)::{held}"
            " AS d FROM generate_series(1, 300) AS t(i)"
        )
        with pytest.raises(BetahatError, match=f"'d' holds an infinite date at row {row} of"):
            bh.ols("x ~ days(d)", sql(text, connection))
        assert len(values_of(sql(text, connection), "x")) == 300
        mended = sql(f"SELECT CASE WHEN isfinite(d) THEN d END AS d FROM ({text}) s", connection)
        assert values_of(mended, "d").index(None) == row - 1


@pytest.mark.parametrize("options", [{}, {"use_pure": True}, {"buffered": True}])
def test_mysql_reads_any_number_of_rows_and_stays_usable(options):
    rng = np.random.default_rng(0)
    clean = {"x": np.arange(900), "y": rng.integers(0, 9999, 900) / 100, "g": list("abc") * 300}
    rows = ", ".join(f"({x}, {y}, '{g}', '1:00')" for x, y, g in zip(*clean.values(), strict=True))
    with closing(connect_mysql(**options)) as connection:
        execute(connection, "CREATE TEMPORARY TABLE t (x INT, y DECIMAL(6, 2), g TEXT, s TIME)")
        execute(connection, f"INSERT INTO t VALUES {rows}")
        query = sql("SELECT * FROM t ORDER BY x DESC; -- all", connection)
        failing = sql(
            "SELECT (SELECT 1 UNION SELECT 2 FROM DUAL WHERE x > 700) y FROM t", connection
        )
        for formula, data, message in [
            ("y ~ xx", query, "no column 'xx'"),
            ("y ~ log(x)", query, "row 900"),
            ("y ~ s", query, "timedelta"),
            ("y ~ 1", failing, "query failed"),
            ("y ~ x", sql("SELECT * FROM nowhere", connection), "query failed"),
        ]:
            with pytest.raises(BetahatError, match=message):
                bh.ols(formula, data)
            assert execute(connection, "SELECT count(*) FROM t") == [(900,)]
        assert_same_fit("y ~ x + g", query, clean, vcov="HC1")
        assert values_of(query, "x") == list(range(900))[::-1]


def test_mysql_is_usable_after_a_fetch_is_abandoned(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: SIM115
    with closing(connect_mysql()) as connection:
        with pytest.raises(BetahatError, match="TMPDIR"):
            values_of(sql(counting(1000), connection), "x")
        assert execute(connection, "SELECT 1") == [(1,)]


def test_bad_arguments():
    with pytest.raises(BetahatError, match="str is not a DB-API or ADBC connection"):
        as_source(sql("SELECT 1", "data.db"))
    with pytest.raises(BetahatError, match=r"sql\(query, connection\)"):
        sql(object(), "SELECT 1")


def test_adbc_postgres_with_autocommit_is_usable_after_a_failure():
    with closing(connect("adbc_driver_postgresql.dbapi")) as connection:
        connection.adbc_connection.set_autocommit(True)
        with pytest.raises(BetahatError, match="nowhere"):
            values_of(sql("SELECT * FROM nowhere", connection), "x")
        assert values_of(sql(counting(400), connection), "x") == list(range(400))
        assert execute(connection, "SELECT count(*) FROM pg_cursors WHERE name != ''") == [(0,)]
