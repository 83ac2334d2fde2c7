"""Read the files that users have, and write files that are never left half done."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pp_scope.io.options import ReadOptions
from pp_scope.io.output import as_spreadsheet_text, atomic_write, check_outputs

if TYPE_CHECKING:
    from pp_scope.io.columns import Columns
    from pp_scope.io.labels import labelled_rows
    from pp_scope.io.reading import read_chunks, read_table
    from pp_scope.io.table import Table

__all__ = [
    "Columns",
    "ReadOptions",
    "Table",
    "as_spreadsheet_text",
    "atomic_write",
    "check_outputs",
    "labelled_rows",
    "read_chunks",
    "read_table",
]

# The readers need pandas, which writing a file or printing --help should not wait for.
_HOMES = {
    "Columns": "columns",
    "Table": "table",
    "labelled_rows": "labels",
    "read_chunks": "reading",
    "read_table": "reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
