"""Read the files that users have, and write files that are never left half done."""

from typing import TYPE_CHECKING

import lazy_loader

from pp_scope.io.options import ReadOptions
from pp_scope.io.output import as_spreadsheet_text, atomic_write, check_outputs

if TYPE_CHECKING:
    from pp_scope.io.columns import Columns
    from pp_scope.io.labelled import labelled_rows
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
    "columns": ["Columns"],
    "table": ["Table"],
    "labelled": ["labelled_rows"],
    "reading": ["read_chunks", "read_table"],
}
__getattr__ = lazy_loader.attach(__name__, submod_attrs=_HOMES)[0]
