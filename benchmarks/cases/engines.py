"""20M x 10 from Parquet, on a local Dask cluster and a local Spark session, one task to a core.

The memory figures are the driver's. Only betahat gives standard errors on Dask.
"""

import os
import sys

import numpy as np

import betahat as bh
from benchmarks.harness import Case, Race

NAMES = [f"x{at}" for at in range(10)]
FORMULA = "y ~ " + " + ".join(NAMES)


def write(folder, files=20, rows=1_000_000):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    slopes = rng.standard_normal(len(NAMES))
    (folder := folder / "table").mkdir()
    for file in range(files):
        X = rng.standard_normal((len(NAMES), rows))
        table = pa.table([*X, slopes @ X + rng.standard_normal(rows)], [*NAMES, "y"])
        pq.write_table(table, folder / f"{file:02}.parquet", use_dictionary=False)
    return str(folder)


def ours(frame):
    fit = bh.ols(FORMULA, frame)
    return fit.coef, fit.se


def on_dask(path):
    import dask.array as da
    import dask.dataframe as dd
    from distributed import Client

    client = Client(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    frame = dd.read_parquet(path)
    # The peer needs the partitions' lengths, which are counted before its clock starts.
    values = frame.to_dask_array(lengths=True)

    def lstsq():
        X = da.concatenate([da.ones_like(values[:, :1]), values[:, :-1]], 1).rechunk({1: -1})
        return client.compute(da.linalg.lstsq(X, values[:, -1])[0], sync=True)

    return Race(lambda: ours(frame), {"dask.array.linalg.lstsq": lstsq})


def on_spark(path):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    frame = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    frame = frame.read.parquet(path)

    def spark_ml():
        rows = VectorAssembler(inputCols=NAMES, outputCol="features").transform(frame)
        model = LinearRegression(labelCol="y", solver="normal").fit(rows)
        return model.intercept, model.coefficients.toArray()

    return Race(lambda: ours(frame), {"Spark ML": spark_ml})


CASES = [
    Case("Dask, Parquet 20M x 10", lambda folder: on_dask(write(folder)), {"fastest": 2}),
    Case("Spark, Parquet 20M x 10", lambda folder: on_spark(write(folder)), {"fastest": 2}),
]
