"""Moved to `features.outside`."""

from pp_scope.features.outside import PROBA as PROBA
