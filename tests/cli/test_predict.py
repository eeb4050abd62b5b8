"""`betahat predict`: its options, and the files that it writes."""

import io

import numpy as np
import pandas as pd
from houses import houses
from numpy.testing import assert_allclose

import betahat as bh

DATA = houses()


def test_rows_with_no_estimate_and_weights(betahat):
    fit = bh.ols("price ~ area + zone", DATA, weights="w")
    fit.save("fit.json")
    new = DATA[:3].assign(zone=["east", "moon", "north"])
    new.to_csv("new.csv", index=False)
    new.drop(columns="w").to_csv("bare.csv", index=False)
    interval = ("--interval", "prediction")
    for file, flags, weights in (("new.csv", (), None), ("bare.csv", ("--weights", 2), 2)):
        run = betahat("predict", "fit.json", file, *interval, *flags)
        assert run.err.count("Warning: 1 of the rows have no estimate") == 1
        got = pd.read_csv(io.StringIO(run.out)).to_numpy()
        assert_allclose(got[::2], fit.predict_interval(new[::2], "prediction", weights=weights))
        assert np.isnan(got[1]).all()
    assert "--weights 1" in betahat("predict", "fit.json", "bare.csv", *interval, status=1).err
    assert "line 3" in betahat("predict", "fit.json", "new.csv", "--unseen", "error", status=1).err
