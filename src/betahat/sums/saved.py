"""Moments as a state to save, and back from a saved file's entry."""

from dataclasses import asdict
from typing import Any

import numpy as np

from betahat.codec import Entry, labels_state, squares
from betahat.data.levels import Tally, check_width
from betahat.data.structure import MAX_COLUMNS, Structure
from betahat.numerics.double import Double
from betahat.sums.cells import CellTable, FactorSet, Pairs, plan
from betahat.sums.moments import Moments
from betahat.sums.precision import MARKS, Precision
from betahat.sums.scaling import Scaling

_LARGEST_EXPONENT = 1100  # float64 spans 2 ** -1074 to 2 ** 1024


def _scaling_state(scaling: Scaling) -> dict[str, Any]:
    return {
        "shift": scaling.shift,
        "exponents": scaling.exponents,
        "weight_exponent": scaling.weight_exponent,
    }


def _restore_scaling(entry: Entry, width: int) -> Scaling:
    exponents, limits = entry["exponents"], (-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    weight_exponent = entry["weight_exponent"].whole(*limits)
    entry["weight_exponent"].require(weight_exponent % 2 == 0, "is odd")
    scales = exponents.wholes(width, *limits).astype(np.intc) if exponents.given else None
    scaling = Scaling(entry["shift"].array(width), scales, weight_exponent)
    entry["shift"].require(np.isfinite(squares(scaling.working_shift)), "is out of range")
    return scaling


def moments_state(moments: Moments) -> dict[str, Any]:
    structure = moments.structure
    pairs = plan(structure)[0]
    return {
        "nobs": moments.nobs,
        "dropped": dict(sorted(moments.dropped.items())),
        "log_weights": float(moments.log_weights),
        "columns": structure.numerics,
        "units": _scaling_state(moments.scaling),
        "gram": moments.gram,
        "rounding": moments.rounding,
        "precision": moments.precision and asdict(moments.precision),
        "weight_concentration": moments.weight_concentration,
        "factors": [
            {
                "name": factor.name,
                "levels": labels_state(tally.levels),
                "counts": tally.counts,
                "declared": None if tally.declared is None else labels_state(tally.declared),
                "places": tally.places,
            }
            for factor, tally in zip(
                structure.factors, map(Tally.without_unused, moments.tallies), strict=False
            )
        ],
        "tables": [
            {
                "factors": key,
                "cells": table.cells,
                "products": [list(pair) for pair in pairs[key].position],
                "sums": table.sums,
            }
            for key, table in moments.tables.items()
        ],
    }


def restore_moments(entry: Entry, structure: Structure) -> Moments:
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
        tallies = tuple(_restore_tally(saved, factor.name) for saved, factor in factors)
        check_width(structure, tallies)
        tables = _restore_tables(entry["tables"], structure, tallies)
    return Moments(
        structure,
        _restore_scaling(entry["units"], width),
        gram,
        rounding,
        nobs,
        entry["log_weights"].number(),
        dropped,
        tallies,
        tables,
        restore_precision(entry["precision"], width) if entry["precision"].given else None,
        entry["weight_concentration"].number(0),
    )


def restore_precision(entry: Entry, width: int) -> Precision:
    marks = entry["marks"].array(MARKS, width, least=0)
    entry["marks"].require(marks.max() <= 2.0**500, "is out of range")
    log_sizes = entry["log_sizes"].array(width)
    entry["log_sizes"].require(np.abs(log_sizes).max() < 750, "is out of range")
    return Precision(marks, log_sizes, entry["counts"].array(width, least=0))


def _restore_tally(entry: Entry, name: str) -> Tally:
    entry["name"].choice(name)
    levels, declared = entry["levels"].labels(), entry["declared"]
    entry["levels"].require(len(levels), "is empty")
    counts = entry["counts"].wholes(len(levels), 1)
    if not declared.given:
        return Tally(levels, counts, None)
    order, placed = declared.labels(), entry.value.get("places") is not None
    return Tally(levels, counts, order, entry["places"].wholes(len(order)) if placed else None)


def _restore_tables(
    entry: Entry, structure: Structure, tallies: tuple[Tally, ...]
) -> dict[FactorSet, CellTable]:
    wanted = plan(structure)[0]
    saved = {tuple(table["factors"].wholes().tolist()): table for table in entry.items()}
    entry.require(saved.keys() == wanted.keys())
    return {
        key: _restore_table(saved[key], pairs, [len(tallies[f].levels) for f in key])
        for key, pairs in wanted.items()
    }


def _restore_table(entry: Entry, pairs: Pairs, sizes: list[int]) -> CellTable:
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
