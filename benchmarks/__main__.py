"""Time betahat beside its peers, each case in a process of its own, and print a Markdown table."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.catalogue import all_cases, measure
from benchmarks.harness import Case, spell


def row(case: Case, result: dict[str, Any]) -> str:
    peers = dict(result["seconds"])
    ours = peers.pop("betahat")
    ratios = {name: seconds / ours for name, seconds in peers.items()}
    ratios["fastest"] = min(ratios.values(), default=float("nan"))
    targets = [
        f"{target:.3g}x{'' if name == 'fastest' else ' ' + name}"
        + ("" if ratios[name] >= target else " **missed**")
        for name, target in case.targets.items()
        if name in ratios
    ]
    others = [
        f"{name} {spell(peers[name])} ({float(f'{ratios[name]:.3g}'):,g}x)"
        + (" **disagrees**" if name in result["disagree"] else "")
        for name in sorted(peers, key=peers.__getitem__)
    ]
    memory = f"{result['added']:.0f} / {result['peak']:.0f}"
    cells = [case.name, spell(ours), ", ".join(others), ", ".join(targets), memory]
    return "| " + " | ".join(cells) + " |"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="areas, or parts of case names (default: all)")
    parser.add_argument("--list", action="store_true", help="list the cases, and run none")
    options = parser.parse_args()
    known = all_cases()
    areas = {area for area, _ in known.values()}
    chosen = [
        (area, case)
        for area, case in known.values()
        if not options.names
        or any(name == area if name in areas else name in case.name for name in options.names)
    ]
    if options.list:
        print("\n".join(f"{area}: {case.name}" for area, case in chosen))
        return 0
    print("| Work | betahat | Peers (their time over ours) | Target | MB added / peak |")
    print("|---|---|---|---|---|")
    agreed = bool(chosen)
    for _, case in chosen:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(measure, case.name).result()
        print(row(case, result), flush=True)
        agreed &= not result["disagree"]
    return int(not agreed)


if __name__ == "__main__":
    sys.exit(main())
