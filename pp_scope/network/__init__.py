"""The conditioned Markov network of one scope, as plain arrays."""

from pp_scope.network.definition import RULED_OUT, Network, per_class
from pp_scope.network.design import Design, Floats, Indices
from pp_scope.network.mixture import Mixture

__all__ = ["RULED_OUT", "Design", "Floats", "Indices", "Mixture", "Network", "per_class"]
