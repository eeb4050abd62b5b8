"""One Dask cluster of worker processes and one Spark session, both on the loopback address."""

import os
import shutil
import sys

import pytest


@pytest.fixture(scope="package")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        # Even with no dashboard, the scheduler answers health checks on some address.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    """A Spark Connect session where BETAHAT_TEST_SPARK_CONNECT is set."""
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java, and there is none on PATH or in JAVA_HOME")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "397",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
    }
    builder = sql.SparkSession.builder.config(map=settings)
    connect = os.environ.get("BETAHAT_TEST_SPARK_CONNECT")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = (builder.remote if connect else builder.master)("local[2]").getOrCreate()
    yield session
    session.stop()


@pytest.fixture(params=["dask", "spark"])
def spread(request):
    """Cuts a pandas frame into consecutive partitions of an engine."""
    if request.param == "spark":
        session = request.getfixturevalue("spark")

        def to_spark(frame):
            import pyarrow as pa

            return session.createDataFrame(pa.Table.from_pandas(frame, preserve_index=False))

        return to_spark
    request.getfixturevalue("client")
    import dask.dataframe as dd

    return lambda frame: dd.from_pandas(frame, npartitions=11, sort=False)
