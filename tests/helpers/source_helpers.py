"""Reading a source back into plain lists."""

import importlib
import os
from urllib.parse import urlsplit

import numpy as np
import pytest

import betahat as bh
from betahat.data.batch import Request
from betahat.data.fold import Fold
from betahat.data.labels import Labels
from betahat.sources import as_source

BATCHES = Fold(lambda batch: [batch], lambda first, second: first + second)


def written(data, path):
    data.to_parquet(path) if path.suffix == ".parquet" else data.to_csv(path, index=False)
    return path


def plain(column):
    """A batch's column as a list, with None for what is missing."""
    if isinstance(column, Labels):
        assert len(set(column.levels.tolist())) == len(column.levels)
        levels = plain(column.levels)
        return [None if code < 0 else levels[code] for code in column.codes.tolist()]
    if column.dtype.kind == "M":
        return column.astype("M8[us]").tolist()
    return [None if value != value else value for value in column.tolist()]


def batches(data, *values, labels=(), **options):
    request = Request(values, tuple(labels))
    return as_source(data, **options).find(request.names).run(request, BATCHES)


def values_of(data, name):
    return [value for batch in batches(data, name) for value in plain(batch.values[name])]


def labels_of(data, name):
    return [value for batch in batches(data, labels=[name]) for value in plain(batch.labels[name])]


def numbers_of(data, name):
    return np.concatenate([batch.values[name] for batch in batches(data, name)])


def kind_of(data, name):
    return as_source(data).find([name]).kinds([name])[name]


DRIVERS = ["sqlite3", "duckdb", "adbc_driver_sqlite.dbapi"]
POSTGRES_DRIVERS = ["psycopg", "psycopg2", "adbc_driver_postgresql.dbapi"]


def connect_mysql(**options):
    if "BETAHAT_TEST_MYSQL" not in os.environ:
        pytest.skip("no MySQL server: set BETAHAT_TEST_MYSQL, or source .ci/mysql")
    uri = urlsplit(os.environ["BETAHAT_TEST_MYSQL"])
    login = {"user": uri.username, "password": uri.password, "database": uri.path[1:]}
    connector = importlib.import_module("mysql.connector")
    return connector.connect(host=uri.hostname, port=uri.port, **login, **options)


def connect(driver):
    module = importlib.import_module(driver)
    if driver not in POSTGRES_DRIVERS:
        return module.connect(":memory:")
    if "BETAHAT_TEST_POSTGRES" not in os.environ:
        pytest.skip("no PostgreSQL server: set BETAHAT_TEST_POSTGRES, or source .ci/postgres")
    return module.connect(os.environ["BETAHAT_TEST_POSTGRES"])


def execute(connection, statement):
    """Run a statement in the connection's own session, and give its rows if it is a SELECT."""
    cursor = connection if "duckdb" in type(connection).__module__ else connection.cursor()
    cursor.execute(statement)
    rows = cursor.fetchall() if statement.startswith("SELECT") else None
    if cursor is not connection:
        cursor.close()
    return rows


def assert_same_fit(formula, data, clean, **options):
    got, want = bh.ols(formula, data, **options), bh.ols(formula, clean, **options)
    assert got.nobs == want.nobs
    assert list(got.coef.index) == list(want.coef.index)
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], rtol=1e-9)
