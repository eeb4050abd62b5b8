"""Time random workloads beside the fastest peer of each, and print a Markdown table."""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.draw import of_arrays, of_tables
from benchmarks.draw.tables import log_uniform, pick
from benchmarks.draw.workload import Workload
from benchmarks.harness import compare, spell

KINDS = {
    of_arrays.arrays: 3,
    of_arrays.estimator: 1.5,
    of_arrays.responses: 0.5,
    of_tables.formula: 7,
    of_tables.panel: 4,
    of_tables.follow_up: 2,
    of_tables.many: 2,
}


def draw(seed: int, number: int, fewest_rows: int, most_rows: int) -> Workload:
    rng = np.random.default_rng([seed, number])
    return pick(rng, KINDS)(rng, log_uniform(rng, fewest_rows, most_rows))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.draw", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("numbers", type=int, nargs="*", help="of the workloads (default: 1 to 50)")
    parser.add_argument("--rows", type=int, nargs=2, default=(100, 20_000_000))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)  # one peer turns it on, and oneDAL would then log every call
    print("| | Work | betahat | Fastest peer | Ratio |\n|---|---|---|---|---|")
    ratios, agreed = [], True
    for number in options.numbers or range(1, 51):
        workload = draw(options.seed, number, *options.rows)
        with tempfile.TemporaryDirectory() as folder:
            race = workload.prepare(Path(folder))
            result = compare(race, race.ours(), options.rounds)
        del race
        seconds, agreed = result["seconds"], agreed and not result["disagree"]
        ours, peer = seconds.pop("betahat"), min(seconds, key=seconds.get)
        ratios.append(seconds[peer] / ours)
        doubts = "".join(f" (**{name} disagrees**)" for name in result["disagree"])
        cells = number, workload.name + doubts, spell(ours), f"{peer} {spell(seconds[peer])}"
        print("|", *(f"{cell} |" for cell in cells), f"{ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    return int(not agreed)


if __name__ == "__main__":
    sys.exit(main())
