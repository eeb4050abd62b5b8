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


def two_way(rng, rows):
    return {"worker": rng.integers(0, rows // 20, rows), "year": rng.integers(0, 50, rows)}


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


def beside_pyfixest(formula, data, weights=None, lsmr=False):
    def ours():
        fit = bh.ols(formula, data, cluster="worker", weights=weights)
        return fit.coef, fit.se

    name = "pyfixest LSMR" if lsmr else "pyfixest"
    return Race(ours, {name: partial(pyfixest, formula, data, weights, lsmr)}, rtol=1e-5)


def race(levels, rows, _folder, text=False, **options):
    data = panel(levels, rows, np.random.default_rng(6))
    effects = [name for name in ("worker", "plant", "year") if name in data]
    if text:
        data["worker"] = "w" + data["worker"].astype(str)
    return beside_pyfixest(f"y ~ x1 + x2 + x3 | {' + '.join(effects)}", data, **options)


def instrumented(rows, _folder):
    rng = np.random.default_rng(7)
    data = panel(two_way, rows, rng)
    data["z1"], data["z2"] = data["x1"].to_numpy() + rng.standard_normal((2, rows))
    return beside_pyfixest("y ~ x2 + x3 | worker + year | x1 ~ z1 + z2", data)


def event_study(rows, _folder, periods=25):
    """Staggered treatment, with a dummy for each of 28 periods around it. Some never have it."""
    rng, (worker, year) = np.random.default_rng(8), np.divmod(np.arange(rows), periods)
    data = panel(lambda *_: {"worker": worker, "year": year}, rows, rng)
    starts, never = rng.integers(5, 20, rows)[worker], rng.random(rows)[worker] < 0.3
    data["since"] = np.where(never, -1, (year - starts).clip(-14, 14))
    return beside_pyfixest("y ~ x1 + i(since, ref=-1) | worker + year", data)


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


def case(name, target, levels, lsmr=True, **options):
    prepare = partial(race, levels, 2_000_000, lsmr=lsmr, **options)
    return Case(f"Effects 2M x 3, {name}", prepare, {"fastest": target})


CASES = [
    *(
        Case(f"Effects {rows // 1000}k x 3, two", partial(race, two_way, rows), {"fastest": target})
        for rows, target in ((2_000, 1), (20_000, 4), (60_000, 4), (250_000, 4))
    ),
    Case("Effects 60k x 3, weighted", partial(race, two_way, 60_000, weights="w"), {"fastest": 4}),
    Case("Effects 60k x 3, instruments", partial(instrumented, 60_000), {"fastest": 4}),
    Case("Event study, 25k rows, 28 dummies", partial(event_study, 25_000), {"fastest": 3}),
    Case("Event study, 1M rows, 28 dummies", partial(event_study, 1_000_000), {"fastest": 6}),
    Case("Effects 1.4M x 3, three random", partial(race, random_levels, 1_400_000), {"fastest": 4}),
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
