"""The conditioned Markov network of one scope, as plain arrays."""

from pp_scope.network.definition import RULED_OUT, Network, per_class
from pp_scope.network.design import Design, Floats, Indices

__all__ = ["RULED_OUT", "Design", "Floats", "Indices", "Network", "per_class"]
