"""Moved to `features.labels`."""

from pp_scope.features.labels import with_new as with_new
