"""Absorbed effects with clustered errors, on panels that are mixed well and badly."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import betahat as bh
from benchmarks.harness import Case, Race


def random_levels(rng, rows):
    sizes = {"worker": rows // 10, "plant": rows // 200, "year": 20}
    return {name: rng.integers(0, size, rows) for name, size in sizes.items()}


def worker_plant(rng, rows, moved=0.03, reach=5, rows_per_worker=10, rows_per_plant=200):
    """Each worker has a home plant, and a share of the rows are at one nearby."""
    workers, plants = rows // rows_per_worker, rows // rows_per_plant
    worker = rng.integers(0, workers, rows)
    steps = rng.integers(1, reach + 1, rows) * rng.choice([-1, 1], rows)
    plant = rng.integers(0, plants, workers)[worker] + steps * (rng.random(rows) < moved)
    return {"worker": worker, "plant": plant % plants}


def with_years(rng, rows):
    return worker_plant(rng, rows) | {"year": rng.integers(0, 20, rows)}


def long_chain(rng, rows):
    """Each worker is at two plants, of which the next worker shares one."""
    worker = np.arange(rows) // 8
    return {"worker": worker, "plant": worker + np.arange(rows) % 2}


def panel(levels, rows, rng):
    effects = levels(rng, rows)
    shared = sum(rng.standard_normal(codes.max() + 1)[codes] for codes in effects.values())
    columns = {f"x{j}": rng.standard_normal(rows) + shared / j for j in (1, 2, 3)}
    y = columns["x1"] - 2 * columns["x2"] + columns["x3"] / 2 + shared + rng.standard_normal(rows)
    return pd.DataFrame({"y": y, **columns, **effects, "w": rng.uniform(0.5, 2, rows)})


def pyfixest(formula, data, weights, lsmr):
    import pyfixest as pf

    options = {"demeaner": pf.LsmrDemeaner()} if lsmr else {}
    fit = pf.feols(formula, data, vcov={"CRV1": "worker"}, weights=weights, **options)
    return fit.coef(), fit.se()


def race(levels, lsmr, weights, text, _folder):
    data = panel(levels, 2_000_000, np.random.default_rng(6))
    effects = [name for name in ("worker", "plant", "year") if name in data]
    if text:
        data["worker"] = "w" + data["worker"].astype(str)
    formula = f"y ~ x1 + x2 + x3 | {' + '.join(effects)}"

    def ours():
        fit = bh.ols(formula, data, cluster="worker", weights=weights)
        return fit.coef, fit.se

    name = "pyfixest LSMR" if lsmr else "pyfixest"
    return Race(ours, {name: partial(pyfixest, formula, data, weights, lsmr)}, rtol=1e-5)


def large_file(folder, workers=1_000_000, plants=10_000, years=50):
    """The rows are by year, so that no batch repeats a cell. No peer streams such a file."""
    rng, path = np.random.default_rng(50), folder / "panel.parquet"
    home = rng.integers(0, plants, workers)
    skill, premium = rng.standard_normal(workers), rng.standard_normal(plants)

    def year():
        worker = rng.permutation(workers)
        plant = (
            home[worker] + rng.integers(-5, 6, workers) * (rng.random(workers) < 0.03)
        ) % plants
        x1, x2, x3, noise = rng.standard_normal((4, workers)) + skill[worker] + premium[plant]
        columns = {"y": x1 - 2 * x2 + noise, "x1": x1, "x2": x2, "x3": x3}
        return pa.table(columns | {"worker": worker, "plant": plant})

    with pq.ParquetWriter(path, year().schema, use_dictionary=False) as writer:
        for _ in range(years):
            writer.write_table(year())
    return Race(lambda: bh.ols("y ~ x1 + x2 + x3 | worker + plant", path, cluster="worker").se, {})


def case(name, target, levels, lsmr=True, weights=None, text=False):
    prepare = partial(race, levels, lsmr, weights, text)
    return Case(f"Effects 2M x 3, {name}", prepare, {"fastest": target})


CASES = [
    case("200k, 10k and 20 random levels", 4, random_levels, lsmr=False),
    case("200k workers in 10k plants, 3% nearby", 3, worker_plant),
    case("random levels, weighted", 1, random_levels, lsmr=False, weights="w"),
    case("random levels, text ids", 1, random_levels, lsmr=False, text=True),
    case("workers, plants and years", 1, with_years),
    case(
        "0.5% at the next plant, weighted",
        1,
        partial(worker_plant, moved=0.005, reach=1),
        weights="w",
    ),
    case("a chain of 250k plants", 1, long_chain),
    Case("Effects 50M x 3 from Parquet, 1M workers in 10k plants", large_file),
]
