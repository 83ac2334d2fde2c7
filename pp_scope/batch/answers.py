"""Moved to `batch.reading`."""

from pp_scope.batch.reading import LabelIndex as LabelIndex
from pp_scope.batch.reading import unescaped as unescaped
