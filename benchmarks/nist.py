"""Correct digits on NIST's linear regression datasets, beside the peers at their defaults.

Usage: python -m benchmarks.nist FOLDER

FOLDER has a folder for each dataset, with data.csv and a case.json that holds "formula" and, under
"expect", the certified "coef" by term.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.formula.api as smf
from formulaic import model_matrix
from sklearn.linear_model import LinearRegression

import betahat


def scikit_learn(formula, data):
    y, X = model_matrix(formula, data)
    intercept = "Intercept" in X
    model = LinearRegression(fit_intercept=intercept).fit(X.iloc[:, int(intercept) :], y)
    return np.append(model.intercept_ if intercept else [], model.coef_)


LIBRARIES = {
    "betahat": lambda formula, data: betahat.ols(formula, data).coef,
    "statsmodels": lambda formula, data: smf.ols(formula, data).fit().params,
    "scikit-learn": scikit_learn,
    "pyfixest": lambda formula, data: pyfixest.feols(formula, data).coef(),
}


def digits(found, certified):
    """Of the worst coefficient. One that was dropped has none; the certified values have 15."""
    if len(found) < len(certified):
        return 0.0
    error = np.max(np.abs(np.asarray(found) / certified - 1))
    return float(np.clip(-np.log10(max(error, 1e-15)), 0, 15))


def main(folder):
    warnings.simplefilter("ignore")
    print("| Dataset | " + " | ".join(LIBRARIES) + " |\n|---|" + "---:|" * len(LIBRARIES))
    for path in sorted(Path(folder).glob("*/case.json")):
        case = json.loads(path.read_text())
        data = pd.read_csv(path.with_name("data.csv"), dtype=float, float_precision="round_trip")
        certified = np.array(list(case["expect"]["coef"].values()))
        found = [digits(fit(case["formula"], data), certified) for fit in LIBRARIES.values()]
        print(
            f"| {path.parent.name.title()} | " + " | ".join(f"{abs(d):.1f}" for d in found) + " |"
        )


if __name__ == "__main__":
    main(sys.argv[1])
