"""What is particular to Dask: arrays, its column types, schedulers and lost workers."""

import os
import signal
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from engine_helpers import assert_close, assert_same_fit, panel

import betahat as bh

dask = pytest.importorskip("dask")
cloudpickle = pytest.importorskip("cloudpickle")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

DATA = panel()
X, Y, W, FIRM = (DATA[key].to_numpy() for key in (["x", "z", "epoch"], "y", "w", "firm"))


def frame(data=DATA, partitions=11):
    return dd.from_pandas(data, npartitions=partitions, sort=False)


@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC2", "HAC"])
def test_bits_do_not_depend_on_the_scheduler(client, vcov):
    def fit(data):
        return bh.ols("y ~ x + region", data, vcov=vcov, weights="w")

    on_cluster = fit(frame(partitions=70))
    assert_same_fit(on_cluster, fit(DATA))
    for scheduler in ("sync", "threads"):
        with dask.config.set(scheduler=scheduler):
            assert fit(frame(partitions=70)).tidy().equals(on_cluster.tidy())


def test_a_killed_worker_changes_nothing(client, tmp_path):
    marker = tmp_path / "killed"

    def dying_once(part):
        if 900 in part.index and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    calm = bh.ols("y ~ x + region", frame(), cluster="firm")
    shaken = bh.ols("y ~ x + region", frame().map_partitions(dying_once), cluster="firm")
    assert marker.exists()
    assert shaken.tidy().equals(calm.tidy())
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    ("formula", "options", "slack"),
    [
        ("y ~ x + region", {"vcov": "HC1"}, 1.05),
        ("y ~ x | year", {"cluster": "firm"}, 5),  # up to nine parts' sums wait to be added
    ],
)
def test_what_reaches_the_driver_does_not_grow_with_rows(formula, options, slack):
    def received(rows):
        sizes = []

        def measuring(graph, keys, **options):
            results = dask.get(graph, keys, **options)
            sizes.append(len(cloudpickle.dumps(results)))
            return results

        with dask.config.set(scheduler=measuring):
            bh.ols(formula, frame(panel(rows), rows // 500), **options)
        return sum(sizes)

    assert received(50_000) < slack * received(1000) < 200_000


def test_a_partition_of_many_batches():
    data = panel(600_000)
    assert_same_fit(bh.ols("y ~ x", frame(data, 2), vcov="HAC"), bh.ols("y ~ x", data, vcov="HAC"))
    data.loc[599_999, "x"] = np.inf
    with pytest.raises(bh.BetahatError, match="row 299,999 of partition 1"):
        bh.ols("y ~ x", frame(data, 2))


def test_only_the_needed_columns_are_read():
    asked = set()

    def read(start, columns=None):
        asked.update(columns or DATA.columns)
        return DATA[columns or DATA.columns][start : start + 600]

    bh.ols("y ~ x", dd.from_map(read, [0, 600], meta=DATA[:0]), weights="w")
    assert asked == {"y", "x", "w"}


def test_column_types_and_empty_partitions():
    late = DATA.index >= 400
    data = DATA.assign(
        price=[
            Decimal(int(n)) / 100 if keep else None for n, keep in zip(DATA.t, late, strict=True)
        ],
        day=pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(DATA.year, "D"),
        flag=(DATA.z > 0).astype("boolean"),
        strings=DATA.region.astype("string[pyarrow]"),
        graded=pd.Categorical(DATA["count"], [3, 1, 2]),
    )
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = frame(data)
    lazy["unknown"], data["unknown"] = lazy.region.astype("category"), data.region
    assert not lazy.unknown.cat.known
    formula = "y ~ price + days(day) + flag + graded + unknown + x:strings"
    kept = [whole[whole.region != "e"] for whole in (lazy, data)]
    assert_same_fit(*(bh.ols(formula, rows) for rows in kept))


def test_predictions_are_lazy_and_align_with_their_frame():
    computed = []
    fit, data = bh.ols("y ~ x + region", DATA), DATA.set_axis(DATA.index % 7)
    lazy = frame(data).map_partitions(lambda part: computed.append(1) or part, meta=data[:0])
    lazy = lazy.assign(guess=fit.predict(lazy))
    assert not computed
    assert_close(lazy.compute().guess, fit.predict(DATA))
    assert_close(bh.ols("y ~ 1", DATA).predict(lazy).compute(), np.full(len(DATA), DATA.y.mean()))
    with pytest.raises(bh.BetahatError, match=r"never saw \('new'"):
        fit.predict(frame(DATA.assign(region="new")), unseen="error").compute()


def test_changed_data_is_refused(tmp_path):
    def random(part):
        return part.assign(z=np.random.default_rng().normal(size=len(part)))

    with pytest.raises(bh.BetahatError, match="column 'z' has other values"):
        bh.ols("y ~ scale(z)", frame().map_partitions(random))
    path = tmp_path / "data.pickle"
    DATA.to_pickle(path)
    lazy = dd.from_map(pd.read_pickle, [path])
    fit = bh.ols("y ~ x", lazy)
    lazy["x"] = 0.0
    assert_close(fit.fitted().compute(), bh.ols("y ~ x", DATA).fitted())
    DATA[1:].to_pickle(path)
    with pytest.raises(bh.BetahatError, match="had 1,200 rows and now has 1,199"):
        fit.residuals()


def test_arrays_in_unequal_chunks(client):
    lazy = {"X": da.from_array(X, (250, 2)), "y": da.from_array(Y, 333)}
    ours = bh.ols(**lazy, weights=da.from_array(W, 1000), cluster=FIRM)
    expected = bh.ols(X=X, y=Y, weights=W, cluster=FIRM)
    assert_same_fit(ours, expected)
    assert_close((lazy["y"] - ours.predict(lazy["X"])).compute(), Y - expected.predict(X))
    assert_close(ours.residuals().compute(), expected.residuals())
    assert_close(ours.predict_interval(lazy["X"]).compute(), expected.predict_interval(X))
    assert_same_fit(ours.with_vcov("HC3"), expected.with_vcov("HC3"))


def test_arrays_of_unknown_chunk_sizes():
    kept = (DATA.region != "d").to_numpy()
    rows, answers = (da.from_array(a, n)[da.from_array(kept, n)] for a, n in [(X, 100), (Y, 170)])
    expected = bh.ols(X=X[kept], y=Y[kept], intercept=False)
    assert_same_fit(bh.ols(X=rows, y=answers, intercept=False), expected)
    assert_same_fit(bh.ols(X=rows, y=Y[kept], intercept=False), expected)
    assert np.isnan(rows.shape[0])
    assert_close(expected.predict(rows).compute(), expected.predict(X[kept]))
    lazy = frame()
    from_frame = bh.ols(X=lazy[["x", "z", "epoch"]].values, y=lazy.y, cluster=lazy.region)
    assert_same_fit(from_frame, bh.ols(X=X, y=Y, cluster=DATA.region))


def test_a_frame_as_x_keeps_its_names():
    lazy = frame()
    ours = bh.ols(X=lazy[["x", "region"]], y=lazy.y, weights=lazy.w)
    assert_same_fit(ours, bh.ols(X=DATA[["x", "region"]], y=DATA.y, weights=DATA.w))
    with pytest.raises(bh.BetahatError, match="different indexes"):
        bh.ols(X=lazy[["x"]], y=frame(DATA[::-1]).y)
    with pytest.raises(bh.BetahatError, match="y must be a Dask series"):
        bh.ols(X=lazy[["x"]], y=Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[1:]}, "X has 1,200 rows, but y has 1,199"),
        ({"y": da.ones((1200, 2, 2))}, "must be rows x columns"),
        ({"y": da.ones(1200, dtype=complex)}, "must hold real numbers"),
        ({"y": Y, "weights": da.ones((1200, 2))}, "one value for each row"),
        ({"y": Y, "weights": "w"}, "one value for each row"),
        ({"y": Y, "vcov": "HAC", "time": DATA.t}, "not in the order of 'time'"),
    ],
)
def test_bad_arrays_are_refused(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(X=da.from_array(X, 500), **options)
