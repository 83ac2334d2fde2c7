"""Fail if modules of pp_scope import each other in a circle, even inside a function or for type checking only."""

from __future__ import annotations

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("pp_scope", cache_dir=None)
try:
    TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in graph.modules}).prepare()
except CycleError as error:
    sys.exit("a circle of imports: " + " -> ".join(reversed(error.args[1])))
print(f"No circle among {len(graph.modules)} modules.")
