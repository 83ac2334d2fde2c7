"""Blocked Gibbs sampling: an exact method for scopes of any size. docs/inference.md derives it."""

from pp_scope.inference.gibbs.chains import GibbsChains, solve

__all__ = ["GibbsChains", "solve"]
