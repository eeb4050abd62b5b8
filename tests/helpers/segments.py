"""A shuffled panel of firms in four segments, with what every kind of fit needs."""

import numpy as np
import pandas as pd


def segments(gaps=True):
    rng = np.random.default_rng(3)
    firm, year = np.divmod(np.arange(320), 10)
    x, z, z2, noise = rng.normal(size=(4, len(firm)))
    data = pd.DataFrame(
        {
            "g": np.array(["north", "east", "west", "south"])[firm % 4],
            "firm": firm,
            "year": 2000 + year,
            "tick": np.arange(len(firm)),
            "f": rng.choice(["p", "q", "r"], len(firm)),
            "x": x,
            "z": z,
            "z2": z2,
            "d": z + z2 + noise + rng.normal(size=len(firm)),
            "w": rng.lognormal(0, 0.5, len(firm)),
            "n": rng.integers(0, 4, len(firm)),
            "lat": rng.uniform(40, 45, len(firm)),
            "lon": rng.uniform(0, 5, len(firm)),
        }
    )
    data["y"] = 20 + (firm % 4) * data.x + data.d + rng.normal(size=32)[firm] + noise
    if gaps:
        data.loc[[5, 77], "y"], data.loc[[9, 200], "x"] = np.nan, np.nan
        data.loc[[31, 32], "g"] = None
    return data.sample(frac=1, random_state=0)
