"""A small made-up table of house sales, with a shuffled index."""

import numpy as np
import pandas as pd


def houses(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "area": rng.uniform(40, 200, rows).round(1),
            "age": rng.integers(0, 60, rows),
            "zone": rng.choice(["east", "north", "south"], rows),
            "w": rng.uniform(0.001, 0.01, rows),
        },
        rng.permutation(rows) + 1000,
    )
    logs = 4 + data.area / 150 - data.age / 200 + 0.3 * (data.zone == "north")
    return data.assign(price=np.exp(logs + rng.normal(0, 0.25, rows)))
