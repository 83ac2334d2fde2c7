"""docs/files.md states the limits that the code has."""

from comparisons.results import DOCS
from pp_scope.context import scopes, search, table
from pp_scope.features import labels, tags
from pp_scope.inference import exact, nuts
from pp_scope.io import layout, source
from pp_scope.io.table import MAX_MATRIX_COLUMNS
from pp_scope.storage import archive


def test_the_page_is_current():
    page = (DOCS / "files.md").read_text(encoding="utf-8")
    phrases = [
        f"| {source.MAX_CELL_CHARACTERS:,} characters",
        f"| {source.FREE_EXPANSION_BYTES // 2**20} MiB, or {source.MAX_EXPANSION} times",
        f"svmlight file | {MAX_MATRIX_COLUMNS:,} |",
        f"covers {layout.MAX_TITLE_ROWS} rows",
        f"Classes | 2 to {labels.MAX_CLASSES:,}.",
        f"Tags | {tags.MAX_TAGS} |",
        f"| {archive.MAX_UNPACKED_BYTES // 2**30} GiB",
        f"NUTS | {nuts.MAX_ROWS:,} rows, or {nuts.MAX_DIMENSIONS:,} /",
        f"| {exact.MAX_LABELLINGS:,} labellings",
        f"searched | {search.MAX_SUBSETS:,},",
        f"columns | {table.MAX_COLUMNS:,}; as candidate scopes for texts, {scopes.MAX_CANDIDATES} |",
        f"classes | {table.MAX_CLASSES} |",
        f"distribution | {table.MAX_EXACT_VALUES:,} |",
        f"bins | {table.MAX_BINS} |",
    ]
    assert [phrase for phrase in phrases if phrase not in page] == []
