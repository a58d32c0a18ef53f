"""The package's modules stand on one another in one direction."""

import ast
import graphlib
from importlib.util import resolve_name

from support import ROOT

SOURCE = ROOT / "sdk/python/src"


def imports_of(path):
    """Every module that the file names, even within a function or only for a type checker."""
    package = ".".join(path.parent.relative_to(SOURCE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def module_name(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module_name(path): set(imports_of(path)) for path in SOURCE.rglob("*.py")}

    # This raises an error that lists the modules of any cycle.
    order = list(graphlib.TopologicalSorter(graph).static_order())

    assert order.index("taskberth._worker.context") < order.index("taskberth._worker.run") < order.index("taskberth")
