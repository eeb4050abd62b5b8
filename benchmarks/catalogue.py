"""Finds the cases, and runs one by name."""

import importlib
import pkgutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import cases
from benchmarks.harness import Case, run


def all_cases() -> dict[str, tuple[str, Case]]:
    areas = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    modules = {area: importlib.import_module(f"benchmarks.cases.{area}") for area in areas}
    return {case.name: (area, case) for area, module in modules.items() for case in module.CASES}


def measure(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return run(all_cases()[name][1], Path(folder))
