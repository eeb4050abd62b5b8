"""A random table, and the forms in which users hand one over."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

# How often each is drawn.
INTERFACES = {
    "pandas": 7,
    "polars": 3,
    "Arrow": 1,
    "Parquet": 2,
    "CSV": 2,
    "gzip": 0.5,
    "LazyFrame": 0.5,
    "DuckDB": 0.5,
}
MOST_TEXT_ROWS = 3_000_000


def pick(rng: np.random.Generator, shares: dict[Any, float]) -> Any:
    chances = np.array(list(shares.values()), float)
    return list(shares)[rng.choice(len(shares), p=chances / chances.sum())]


def log_uniform(rng: np.random.Generator, least: float, most: float) -> int:
    """To two digits."""
    return int(float(f"{np.exp(rng.uniform(np.log(least), np.log(max(least, most)))):.2g}"))


def numbers(rng: np.random.Generator, rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """X and y. The columns are correlated, and have their own means and scales."""
    X = rng.standard_normal((width, rows))
    X += rng.uniform(0, 1.5) * rng.standard_normal(rows)
    y = rng.standard_normal(width) @ X + rng.uniform(0.5, 4) * rng.standard_normal(rows)
    X += rng.choice([0, 1, 5], (width, 1))
    X *= 10.0 ** rng.integers(-1, 3, (width, 1))
    return X.T, y


def table(rng: np.random.Generator, rows: int, width: int, levels: int) -> pl.DataFrame:
    """A panel of `unit` by `year`, in that order, with a column for every other role."""
    X, y = numbers(rng, rows, width)
    periods = log_uniform(rng, 5, min(40, rows // 12))
    unit, period = np.divmod(np.arange(rows), periods)
    units = unit[-1] + 1
    kind = rng.permutation(rows) % levels
    columns = {f"x{j}": X[:, j] for j in range(width)} | {
        "y": y + rng.standard_normal(units)[unit] + kind / levels,
        "size": rng.lognormal(size=rows),
        "price": (instrument := rng.standard_normal(rows)) + rng.standard_normal(rows),
        "cost": instrument,
        "w": rng.uniform(0.5, 2, rows),
        "kind": pl.Series([f"kind {level}" for level in range(levels)]).gather(kind),
        "unit": unit,
        "year": 2000 + period,
        "treated": (unit % 2).astype(float),
        "state": unit % log_uniform(rng, 10, 60),
        "firm": rng.integers(0, log_uniform(rng, 5, rows // 20), rows),
        "t": np.arange(rows),
        "lat": rng.uniform(25, 49, units)[unit],
        "lon": rng.uniform(-124, -67, units)[unit],
    }
    return pl.DataFrame(columns)


class Given(NamedTuple):
    """What each contender starts from. A table in memory is already in each one's own library."""

    ours: Callable[[], Any]
    polars: Callable[[], pl.DataFrame]
    pandas: Callable[[], Any]


def given(frame: pl.DataFrame, interface: str, folder: Path) -> Given:
    if interface in ("pandas", "polars", "Arrow"):
        forms = {"pandas": frame.to_pandas(), "polars": frame, "Arrow": frame.to_arrow()}
        return Given(lambda: forms[interface], lambda: frame, lambda: forms["pandas"])
    ours, read = _stored(frame, interface, folder)
    return Given(ours, read, lambda: read().to_pandas())


def _stored(frame: pl.DataFrame, interface: str, folder: Path) -> tuple[Callable, Callable]:
    if interface in ("CSV", "gzip"):
        path = folder / ("rows.csv" if interface == "CSV" else "rows.csv.gz")
        compression = "uncompressed" if interface == "CSV" else "gzip"
        frame.write_csv(path, float_precision=6, compression=compression)
        return lambda: path, lambda: pl.read_csv(path)
    if interface == "DuckDB":
        import duckdb

        database = duckdb.connect()
        database.from_arrow(frame.to_arrow()).create("data")
        return lambda: database.table("data"), lambda: database.table("data").pl()
    path = folder / "rows.parquet"
    frame.to_pandas().to_parquet(path)
    ours = (lambda: path) if interface == "Parquet" else lambda: pl.scan_parquet(path)
    return ours, lambda: pl.read_parquet(path)
