"""Lags as a merge in pandas makes them, and panels with gaps to try them on."""

import numpy as np
import pandas as pd


def merged(data, values, k, panel="firm", time="year"):
    """`values`, a column or a series, in the row of the same unit `k` periods before."""
    periods = data[time]
    if periods.dtype.kind == "M":
        periods = periods.rank(method="dense")
    places = pd.DataFrame({"unit": data[panel] if panel else 0, "period": periods.astype(float)})
    values = data[values] if isinstance(values, str) else values
    earlier = places.assign(period=places.period + k, value=values).dropna(subset=list(places))
    return places.merge(earlier, "left", list(places)).value.set_axis(data.index)


def firms(seed, units=9, periods=14, holes=True):
    """In the order of firm and year, with rows, a whole year, and some values missing."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(units * periods), periods)
    data = pd.DataFrame({"firm": firm * 7, "year": year + 1990})
    data[["y", "x", "z"]] = rng.normal(size=(len(data), 3))
    data["size"] = rng.integers(1, 50, len(data))
    data["g"] = rng.choice(list("pqr"), len(data))
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(year**2, "D")
    if holes:
        data.loc[rng.random(len(data)) < 0.05, "x"] = np.nan
        data = data[(rng.random(len(data)) > 0.08) & (data.year != 1999)]
    return data.reset_index(drop=True)
