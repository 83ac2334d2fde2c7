"""Moved: import these from their new homes."""

from pp_scope.features.meta import PREFIX as PREFIX
from pp_scope.features.meta import as_pages as as_pages
from pp_scope.io.documents import parse_page as parse_page
