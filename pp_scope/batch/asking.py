"""Moved to `batch.output`."""

from pp_scope.batch.output import DRAWN as DRAWN
from pp_scope.batch.output import SUGGESTED as SUGGESTED
