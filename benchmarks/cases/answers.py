"""A clustered panel fit with its slopes or means, beside the same fit alone."""

from functools import partial

import numpy as np

import betahat as bh
from benchmarks.cases.panels import PLAIN, panel
from benchmarks.harness import Case, Race


def beside_plain(terms, ask, _folder):
    data = panel(1_000_000)
    data["x4"] = np.exp(data.x3)
    data["kind"] = np.random.default_rng(17).integers(0, 3, len(data))
    fit = partial(bh.ols, f"y ~ {terms} | unit + year", data, cluster="state")

    def plain():
        _ = fit().se

    return Race(lambda: ask(fit()).se, {PLAIN: plain})


ROWS = {
    "Slope through a square and a product": ("x1 * x2 + I(x1 ** 2)", lambda fit: fit.slopes("x1")),
    "Slope through a logarithm": ("x1 + x2 * log(x4)", lambda fit: fit.slopes("x4")),
    "Slopes by 50 states": ("x1 * x2 + I(x1 ** 2)", lambda fit: fit.slopes("x1", by="state")),
    "Pairs of means": ("C(kind) + x1 + x2", lambda fit: fit.means("kind").pairs()),
    "Pairs of means beside a logarithm": (
        "C(kind) + log(x4)",
        lambda fit: fit.means("kind").pairs(),
    ),
}
CASES = [
    Case(f"{name}, 1M rows", partial(beside_plain, *row), {PLAIN: 0.5})
    for name, row in ROWS.items()
]
