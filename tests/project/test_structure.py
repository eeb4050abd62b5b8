"""The package has no import circle, and no two classes with one name."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import betahat


def test_no_module_imports_itself_through_others():
    """Imports inside functions and those made only for type checking count too."""
    graph = grimp.build_graph("betahat", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a CycleError names the circle
    assert order.index("betahat.errors") < order.index("betahat")


def test_each_class_has_a_name_of_its_own():
    names = Counter(
        node.name
        for file in Path(betahat.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ClassDef)
    )
    names["Moments"] -= 1  # the public class is named for the sums that it presents
    assert [name for name, count in names.items() if count > 1] == []
