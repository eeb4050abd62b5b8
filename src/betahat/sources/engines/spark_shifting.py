"""Shifted columns of a Spark frame, joined to its rows by unit and period."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import functions

from betahat.data.lags import Shifted
from betahat.sources.engines.distributed import PLACE

_PLACE = list(PLACE)


def repeated(rows: Any) -> tuple[float, float] | None:
    twice = rows.select(_PLACE).dropna().groupBy(_PLACE).count().where("count > 1").first()
    return twice and (twice[0], twice[1])


def with_shifted(rows: Any, columns: Mapping[Shifted, str | None], in_order: bool) -> Any:
    """`rows` without their unit and period, and then each of the columns, shifted."""
    own = [name for name in rows.columns if name not in PLACE]
    added = {name: f"s{position}" for position, name in enumerate(columns)}
    known = rows.dropna(subset=_PLACE)
    joined = rows.withColumn("row", functions.monotonically_increasing_id())
    for steps in dict.fromkeys(name.steps for name in columns):
        taken = [
            (functions.lit(0.0) if column is None else functions.col(column)).alias(added[name])
            for name, column in columns.items()
            if name.steps == steps
        ]
        moved = known.select(*_PLACE, *taken)
        for count, step in enumerate(steps):
            moved = moved.join(known.select(_PLACE), _PLACE, "semi") if count else moved
            moved = moved.withColumn("period", functions.col("period") + step)
        joined = joined.join(moved, _PLACE, "left")
    return (joined.orderBy("row") if in_order else joined).select(*own, *added.values())
