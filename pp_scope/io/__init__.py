"""Read the files that users have, and write files that are never left half done."""

from typing import TYPE_CHECKING

from pp_scope.io.options import ReadOptions
from pp_scope.io.output import as_spreadsheet_text, atomic_write, check_outputs
from pp_scope.lazy import lazy_names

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
__getattr__ = lazy_names(__name__, _HOMES)
