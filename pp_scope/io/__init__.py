"""Read the files that users have, and write files that are never left half done."""

from typing import TYPE_CHECKING, Any

from pp_scope.io.options import ReadOptions

if TYPE_CHECKING:
    from pp_scope.io.reading import read_table

__all__ = ["ReadOptions", "read_table"]


def __getattr__(name: str) -> Any:
    """The readers need pandas, which writing a file or printing --help should not wait for."""
    if name != "read_table":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pp_scope.io.reading import read_table

    return read_table
