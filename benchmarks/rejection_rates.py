"""How often each method rejects a true null at 5%. Run: python -m benchmarks.rejection_rates

Every sample has about 1,000 rows, and a fifth of its errors' variance is shared within a cluster.
The tested term is a treatment of whole clusters, or else is endogenous, with three instruments.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

import betahat as bh

SAMPLES, ROWS, SHARED, ALPHA = 500, 1000, 0.2, 0.05
COLUMNS = ("CR1", "CR2", "CR3", "Bootstrap", "Anderson-Rubin", "Line in summary")

Sample = Callable[[np.random.Generator], dict[str, bool]]


def clusters(count: int, skewed: bool) -> np.ndarray:
    """Each row's cluster. Skewed sizes rise geometrically, to 20 times the least."""
    shares = np.geomspace(1, 20 if skewed else 1, count)
    return np.repeat(np.arange(count), np.round(ROWS * shares / shares.sum()).astype(int))


def noise(random: np.random.Generator, cluster: np.ndarray) -> np.ndarray:
    shared = random.normal(size=cluster[-1] + 1)[cluster]
    return SHARED**0.5 * shared + (1 - SHARED) ** 0.5 * random.normal(size=len(cluster))


def t_tests(fit: bh.Fit) -> dict[str, bool]:
    fits = {"CR1": fit} | {kind: fit.with_vcov(kind, cluster="g") for kind in ("CR2", "CR3")}
    rejected = {kind: each.pvalue["x"] <= ALPHA for kind, each in fits.items()}
    return rejected | {"Line in summary": bool(fit.model.covariance.few_clusters)}


def treatment(count: int, treated: int, skewed: bool, random: np.random.Generator):
    g = clusters(count, skewed)
    x = 1.0 * (random.permutation(count) < treated)[g]
    fit = bh.ols("y ~ x", {"y": noise(random, g), "x": x, "g": g}, cluster="g")
    test = fit.bootstrap("x = 0", reps=399, seed=int(random.integers(2**31)), signs="webb")
    return t_tests(fit) | {"Bootstrap": test.pvalue <= ALPHA}


def instruments(strength: float, random: np.random.Generator):
    g = clusters(50, False)
    y, other, *z = (noise(random, g) for _ in range(5))
    data = {"y": y, "x": strength * sum(z) + 0.9 * y + 0.436 * other, "g": g}
    data |= {f"z{at}": column for at, column in enumerate(z)}
    fit = bh.ols("y ~ 1 | x ~ z0 + z1 + z2", data, cluster="g")
    test = fit.with_vcov("CR2", cluster="g").anderson_rubin()
    return t_tests(fit) | {"Anderson-Rubin": test.pvalue <= ALPHA}


DESIGNS: dict[str, Sample] = {
    **{
        f"{count} {sizes} clusters, {count // 2} treated": partial(
            treatment, count, count // 2, sizes == "skewed"
        )
        for count in (5, 10, 50)
        for sizes in ("even", "skewed")
    },
    **{f"50 even clusters, {few} treated": partial(treatment, 50, few, False) for few in (3, 1)},
    "50 even clusters, weak instruments": partial(instruments, 0.03),
}


def main(samples: int = SAMPLES) -> None:
    print(f"| Design | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for seed, (name, sample) in enumerate(DESIGNS.items()):
        random = np.random.default_rng(seed)
        outcomes = [sample(random) for _ in range(samples)]
        rates = {key: f"{np.mean([each[key] for each in outcomes]):.1%}" for key in outcomes[0]}
        print(f"| {name} | {' | '.join(rates.get(key, '') for key in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
