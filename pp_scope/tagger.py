"""Moved to `estimator`."""

from pp_scope.estimator import TagClassifier as TagClassifier
