"""Seeded random tables and formulas, awkward in every way at once, and the forms they come in."""

from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

SOURCES = ("dict", "pandas", "polars", "arrow", "csv", "parquet", "list", "stream", "moments")
COVARIANCES = ("iid", "iid", "iid", "HC0", "HC1", "HC2", "HC3", "HAC", "one-way", "two-way")
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_NULLABLE |= {pa.bool_(): pd.BooleanDtype(), pa.int8(): pd.Int8Dtype()}


@dataclass
class Case:
    """A term is a tuple of variables, and a variable is a column's name with a power."""

    table: pa.Table
    terms: list
    intercept: bool
    source: str
    compiled: bool
    cuts: list
    orders: dict  # each factor's levels, in the order of their columns
    options: dict = field(default_factory=dict)

    @property
    def formula(self):
        terms = [":".join(spell(*variable) for variable in term) for term in self.terms]
        return "y ~ " + " + ".join([str(int(self.intercept)), *terms])

    def parts(self):
        return [self.table[start:stop] for start, stop in pairwise(self.cuts)]

    def data(self, folder):
        table = self.table
        match self.source:
            case "dict":
                return {name: _as_array(table[name]) for name in table.column_names}
            case "pandas":
                return _as_pandas(table)
            case "polars":
                return pl.from_arrow(table)
            case "csv":
                pa.csv.write_csv(_for_text(table), folder / "data.csv")
                return folder / "data.csv"
            case "parquet":
                pa.parquet.write_table(table, folder / "data.parquet", row_group_size=7)
                return folder / "data.parquet"
            case "list":
                return self.parts()
            case "stream":
                return map(_as_pandas, self.parts())
        return table


def spell(name, power):
    return name if power == 1 else f"I({name} ** {power})"


def widened(column):
    """The float64 values that a fit is to use, with NaN for the missing ones."""
    return np.array([np.nan if cell is None else float(cell) for cell in column.to_pylist()])


def _as_array(column):
    plain = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    return column.to_numpy() if plain and not column.null_count else column.to_pylist()


def _as_pandas(table):
    frame = table.to_pandas(types_mapper=_NULLABLE.get)
    return frame.set_axis(np.arange(len(frame)) % 3)


def _for_text(table):
    """A float32 printed in its own shortest digits would be read as another float64."""
    columns = [c.cast(pa.float64()) if c.type == pa.float32() else c for c in table.columns]
    return pa.table(columns, table.column_names)


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _scale(rng):
    return 10.0 ** _pick(rng, 0, 0, 0, 0, rng.uniform(-12, 12), rng.uniform(-170, 160), -170, 160)


def _numbers(rng, rows):
    kind = _pick(rng, *["float"] * 5, "float32", "limit", "small", "boolean", "decimal", "year")
    if kind == "limit":
        limits = np.iinfo(_pick(rng, np.int8, np.int32, np.int64, np.uint64))
        steps = rng.integers(0, min(_pick(rng, 100, 10**6, 2**60), limits.max), rows).tolist()
        low = limits.min < 0 and rng.random() < 0.5
        values = [limits.min + s if low else limits.max - s for s in steps]
        # Of at most 53 bits, since a text file's numbers are read as float64.
        return np.array(
            [
                min(int(float(v)), limits.max >> 11 << 11) if limits.bits == 64 else v
                for v in values
            ],
            limits.dtype,
        )
    if kind in ("small", "year"):
        return rng.integers(-3, 4, rows) if kind == "small" else rng.integers(1990, 2025, rows)
    if kind == "boolean":
        return rng.random(rows) < _pick(rng, 0.1, 0.5)
    if kind == "decimal":
        return np.array([Decimal(c).scaleb(-2) for c in rng.integers(0, 10**6, rows).tolist()])
    values = _pick(rng, rng.standard_normal, rng.standard_normal, rng.standard_cauchy)(rows)
    if kind == "float32":
        return ((values + _pick(rng, 0, 1e3)) * 10.0 ** _pick(rng, 0, -30, 30)).astype(np.float32)
    return (values + _pick(rng, 0, 0, 0, 1e3, 1.7e9, 10 ** rng.uniform(0, 13))) * _scale(rng)


def _collinear(rng, first, second):
    """Exactly, up to rounding, or nearly."""
    first, second = first.astype(float), second.astype(float)
    near = 10 ** rng.uniform(-15, -4) * np.abs(first).max() * rng.standard_normal(len(first))
    return _pick(rng, first * 2, first + second, 0.1 * first - 0.7 * second, first + near)


def _response(rng, columns, rows):
    y = rng.standard_normal(rows) * _pick(rng, 1, 1, 1, 1, 1e-3, 1e-8, 0)
    for values in columns:
        values = values.astype(float)
        spread = np.ptp(values)
        y += _pick(rng, 0, 1, 3) * (values - values[0]) / (spread or 1) * (spread > 0)
    if rng.random() < 0.08:
        return _pick(rng, y > np.median(y), np.round(y * 10).astype(np.int64))
    return (y + _pick(rng, 0, 0, 5, 1e9)) * _scale(rng)


def _weights(rng, rows):
    weights = np.exp(rng.standard_normal(rows) * _pick(rng, 0.3, 0.3, 3, 8))
    weights *= _pick(rng, 1, 1, 1, 1e-17, 1e17, 1e-200, 1e200)
    return weights * (rng.random(rows) >= _pick(rng, 0, 0.2))


def _terms(rng, numbers, factors):
    terms = [((name, 1),) for name in (*numbers, *factors)]
    # A product below about 1e-290 has no room for its second 16 digits.
    sizes = {name: np.abs(values.astype(float)).max() for name, values in numbers.items()}
    fair = [name for name in numbers if sizes[name] > 1e-80 or not sizes[name]]
    fair = [name for name in fair if sizes[name] < 1e100 or rng.random() < 0.1]
    if fair and rng.random() < 0.25:
        name = _pick(rng, *fair)
        terms += [((name, power),) for power in range(2, _pick(rng, 3, 4))]
    terms = [terms[at] for at in rng.permutation(len(terms))]
    if len(fair) > 1 and rng.random() < 0.2:
        terms.append(((fair[0], 1), (fair[-1], 1)))
    if factors and numbers and rng.random() < 0.3:
        terms.append(((factors[0], 1), (_pick(rng, *numbers), 1)))
    if len(factors) > 1 and rng.random() < 0.4:
        terms.append(((factors[0], 1), (factors[1], 1)))
    return terms


def _options(rng, columns, rows, source):
    options = {}
    if rng.random() < 0.35:
        columns["w"], options["weights"] = _weights(rng, rows), "w"
    if rng.random() < 0.15:
        columns["count"], options["frequency"] = rng.integers(0, 4, rows), "count"
    covariance = "iid" if source == "moments" else _pick(rng, *COVARIANCES)
    if covariance.endswith("way"):
        columns["firm"] = 2**53 + rng.integers(0, _pick(rng, 3, 12), rows)
        columns["state"] = rng.choice(list("pqrstuvw"), rows)
        options["cluster"] = ["firm", "state"][: 1 + (covariance == "two-way")]
    elif covariance != "iid":
        options["vcov"] = covariance
    if covariance == "HAC":
        options["lags"] = int(rng.integers(0, 4))
        if rng.random() < 0.5:
            columns["when"], options["time"] = rng.permutation(rows), "when"
    return options


def random_case(seed):
    rng = np.random.default_rng(seed)
    rows = _pick(rng, 1, 2, 3, 5, 8, 8, 14, 14, 24, 24, 24, 24, 40, 40, 40)
    rows = 300 if rng.random() < 0.02 else rows
    source, intercept = _pick(rng, *SOURCES), rng.random() < 0.7
    numbers = {f"x{j}": _numbers(rng, rows) for j in range(_pick(rng, 0, 1, 1, 2, 2, 3, 4))}
    columns = {"y": _response(rng, numbers.values(), rows)}
    if numbers and rng.random() < 0.3:
        numbers["twin"] = _collinear(rng, *(_pick(rng, *numbers.values()) for _ in range(2)))
    if rng.random() < (0.05 if intercept else 0.4):
        numbers["one"] = np.full(rows, _pick(rng, 1, 1, 0.1, -3e100, 0))
    factors = ["g", "h"][: max(_pick(rng, 0, 0, 1, 2), not numbers)]
    columns |= numbers
    options, terms = _options(rng, columns, rows, source), _terms(rng, numbers, factors)
    share = _pick(rng, 0, 0, 0.05, 0.2)
    gaps = {name: rng.random(rows) < share * (rng.random() < 0.5) for name in [*columns, *factors]}
    arrays = {name: pa.array(values, mask=gaps[name]) for name, values in columns.items()}
    orders = {}
    for name in factors:
        codes = rng.integers(1, _pick(rng, 2, 3, 3, 4, 4), rows)
        codes[gaps["y"]] = 0  # a level that only dropped rows have
        declared = source not in ("dict", "polars", "csv") and rng.random() < 0.4
        orders[name] = rng.permutation(list("abcd")).tolist() if declared else list("abcd")
        coded = pa.array(codes.astype(np.int8), mask=gaps[name])
        array = pa.DictionaryArray.from_arrays(coded, orders[name], ordered=True)
        arrays[name] = array if declared else array.cast(pa.string())
    cuts = [0, *np.sort(rng.integers(0, rows + 1, rng.integers(1, 5))).tolist(), rows]
    compiled = rng.random() < 0.5
    return Case(pa.table(arrays), terms, intercept, source, compiled, cuts, orders, options)
