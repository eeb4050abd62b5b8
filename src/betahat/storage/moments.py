"""Moments, and the units that they are in, as entries of a saved file."""

from typing import Any

import numpy as np

from betahat.data.levels import Tally, check_width
from betahat.data.structure import MAX_COLUMNS, Structure
from betahat.numerics.double import Double
from betahat.storage.values import Entry, squares, write_array, write_double, write_labels
from betahat.sums.cells import CellTable, FactorSet, Pairs, plan
from betahat.sums.moments import Moments, Scaling

_LARGEST_EXPONENT = 1100  # float64 spans 2 ** -1074 to 2 ** 1024


def write_units(scaling: Scaling) -> dict[str, Any]:
    return {
        "shift": write_array(scaling.shift),
        "exponents": None if scaling.exponents is None else scaling.exponents.tolist(),
        "weight_exponent": int(scaling.weight_exponent),
    }


def read_units(entry: Entry, width: int) -> Scaling:
    exponents, limits = entry["exponents"], (-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    weight_exponent = entry["weight_exponent"].whole(*limits)
    entry["weight_exponent"].require(weight_exponent % 2 == 0, "is odd")
    scales = exponents.wholes(width, *limits).astype(np.intc) if exponents.given else None
    scaling = Scaling(entry["shift"].array(width), scales, weight_exponent)
    entry["shift"].require(np.isfinite(squares(scaling.working_shift)), "is out of range")
    return scaling


def write_moments(moments: Moments) -> dict[str, Any]:
    structure = moments.structure
    pairs = plan(structure)[0]
    return {
        "nobs": int(moments.nobs),
        "dropped": dict(sorted(moments.dropped.items())),
        "log_weights": float(moments.log_weights),
        "columns": list(structure.numerics),
        "units": write_units(moments.scaling),
        "gram": write_double(moments.gram),
        "rounding": write_array(moments.rounding),
        "factors": [
            {
                "name": factor.name,
                "levels": write_labels(tally.levels),
                "counts": tally.counts.tolist(),
                "declared": None if tally.declared is None else write_labels(tally.declared),
            }
            for factor, tally in zip(structure.factors, moments.tallies, strict=False)
        ],
        "tables": [
            {
                "factors": list(key),
                "cells": table.cells.tolist(),
                "products": [list(pair) for pair in pairs[key].position],
                "sums": write_double(table.sums),
            }
            for key, table in moments.tables.items()
        ],
    }


def read_moments(entry: Entry, structure: Structure) -> Moments:
    width, nobs = len(structure.numerics), entry["nobs"].whole()
    entry["columns"].require(entry["columns"].value == list(structure.numerics))
    entry["columns"].require(width <= 2 * MAX_COLUMNS, "is too long")
    dropped = {name: entry["dropped"][name].whole(1) for name in entry["dropped"].of_type(dict)}
    gram = entry["gram"].double(width, width)
    entry["gram"].require((gram.high[0, 0] > 0) == (nobs > 0) and gram.high.diagonal().min() >= 0)
    rounding = entry["rounding"].array(width, least=0)
    entry["rounding"].require(np.isfinite(squares(rounding)), "is out of range")
    tallies: tuple[Tally, ...] = ()
    tables: dict[FactorSet, CellTable] = {}
    if nobs and structure.factors:
        factors = zip(
            entry["factors"].items(len(structure.factors)), structure.factors, strict=True
        )
        tallies = tuple(_read_tally(saved, factor.name) for saved, factor in factors)
        check_width(structure, tallies)
        tables = _read_tables(entry["tables"], structure, tallies)
    return Moments(
        structure,
        read_units(entry["units"], width),
        gram,
        rounding,
        nobs,
        entry["log_weights"].number(),
        dropped,
        tallies,
        tables,
    )


def _read_tally(entry: Entry, name: str) -> Tally:
    entry["name"].choice(name)
    levels, declared = entry["levels"].labels(), entry["declared"]
    entry["levels"].require(len(levels), "is empty")
    counts = entry["counts"].wholes(len(levels), 1)
    return Tally(levels, counts, declared.labels() if declared.given else None)


def _read_tables(
    entry: Entry, structure: Structure, tallies: tuple[Tally, ...]
) -> dict[FactorSet, CellTable]:
    wanted = plan(structure)[0]
    saved = {tuple(table["factors"].wholes().tolist()): table for table in entry.items()}
    entry.require(saved.keys() == wanted.keys())
    return {
        key: _read_table(saved[key], pairs, [len(tallies[f].levels) for f in key])
        for key, pairs in wanted.items()
    }


def _read_table(entry: Entry, pairs: Pairs, sizes: list[int]) -> CellTable:
    axes = entry["cells"].items(len(sizes))
    count = len(axes[0].of_type(list))
    cells = np.array([axis.wholes(count, 0, n - 1) for axis, n in zip(axes, sizes, strict=True)])
    entry["cells"].require(np.unique(cells, axis=1).shape == cells.shape, "repeats a cell")
    products = entry["products"].items(len(pairs.position))
    position = {tuple(pair.wholes(2).tolist()): at for at, pair in enumerate(products)}
    entry["products"].require(position.keys() == pairs.position.keys())
    sums = entry["sums"].double(count, len(position))
    order = [position[pair] for pair in pairs.position]
    return CellTable(cells, Double(sums.high.take(order, 1), sums.low.take(order, 1)))
