"""Shifted columns of a Dask frame: joined by unit and period, and sent back to their rows."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from betahat.data.lags import Shifted
from betahat.sources.engines.dask.graph import RowMapper
from betahat.sources.engines.distributed import PLACE
from betahat.sources.tables.frames import pandas_frame

_ROW_BITS = 40  # a row's number is its partition's, and then its position there
_PLACE = list(PLACE)


def _places(frame: dd.DataFrame, mapper: RowMapper, names: Sequence[Shifted] = ()) -> dd.DataFrame:
    """Each row's unit, period and number, with the column of each name, not yet shifted."""
    columns = {str(name): name.column for name in names}
    meta = _placed(frame._meta, mapper, columns, {"number": 0})
    return frame.map_partitions(_placed, mapper, columns, meta=meta, clear_divisions=True)


def _placed(
    part: pd.DataFrame, mapper: RowMapper, columns: dict[str, Any], partition_info: Any = None
) -> pd.DataFrame:
    number = partition_info["number"]
    result = pd.DataFrame(mapper(pandas_frame(part), number), columns=_PLACE)
    result["row"] = np.arange(len(part)) + (number << _ROW_BITS)
    for name, column in columns.items():
        values = 0.0 if column is None else part[column].reset_index(drop=True)
        # A join would turn integers and booleans into floats and objects, which are other labels.
        exact = column is not None and part[column].dtype.kind in "iub"
        result[name] = values.convert_dtypes() if exact else values  # type: ignore[union-attr]
    return result


def repeated(frame: dd.DataFrame, mapper: RowMapper) -> tuple[float, float] | None:
    places = _places(frame, mapper)[_PLACE].dropna()
    twice = places.shuffle(_PLACE).map_partitions(_first_repeat).compute()
    return next(twice.itertuples(index=False, name=None), None)


def _first_repeat(part: pd.DataFrame) -> pd.DataFrame:
    return part[part.duplicated()][:1]


def with_shifted(frame: dd.DataFrame, mapper: RowMapper, names: Sequence[Shifted]) -> dd.DataFrame:
    """The frame, with its rows where they were, and a column for each name."""
    rows = _places(frame, mapper, names)
    known, joined = rows.dropna(subset=_PLACE), rows[[*_PLACE, "row"]]
    for steps, group in groupby(sorted(names, key=attrgetter("steps")), attrgetter("steps")):
        moved = known[[*_PLACE, *map(str, group)]]
        for count, step in enumerate(steps):
            moved = moved.merge(known[_PLACE], on=_PLACE) if count else moved
            moved = moved.assign(period=moved["period"] + step)
        joined = joined.merge(moved, how="left", on=_PLACE)
    divisions = [number << _ROW_BITS for number in range(frame.npartitions + 1)]
    added = joined[["row", *map(str, names)]].set_index("row", divisions=divisions)
    return beside(frame, added)


def beside(frame: dd.DataFrame, added: dd.DataFrame) -> dd.DataFrame:
    """Two frames whose partitions have the same rows, paired by position and not by index."""
    return dd.map_partitions(_beside, frame, added, meta=_beside(frame._meta, added._meta))


def _beside(part: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    return part.assign(**{name: added[name].array for name in added.columns})
