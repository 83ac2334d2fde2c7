"""Expectation propagation, the production solver. docs/inference.md derives it."""

from pp_scope.inference.ep.driver import solve

__all__ = ["solve"]
