"""The paper's two messages on one edge, by Gauss–Hermite quadrature.

A weight w acts on the log-odds of one class against the rest. Its belief is N(m, v), and δ = w − m.
Everything is written in δ and about the current beliefs, so that only small numbers are summed.
Sums over nodes use Python's `sum`: written out, they fuse with their terms, which is several times faster on a CPU.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

#: Beyond this log-odds a label is certain to 1e-13, and the sigmoid is still far from underflow in float32.
CERTAIN = 30.0


class Rule(NamedTuple):
    """E f(x) ≈ Σ weights · f(nodes), for a standard normal x."""

    nodes: Float[Array, " nodes"]
    weights: Float[Array, " nodes"]


def gauss_hermite(count: int, dtype: np.dtype) -> Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return Rule(jnp.asarray(nodes, dtype), jnp.asarray(weights / weights.sum(), dtype))


def edge_messages(
    rule: Rule, value: Float[Array, ""], log_odds: Float[Array, " channels"], scale: Float[Array, " channels"]
) -> tuple[Float[Array, " channels"], Float[Array, "nodes channels"]]:
    """Both messages of the edge with feature value a, given √v and g, the row's log-odds at δ = 0.

    To the label: logit E[sigmoid(g + aδ)] − g, which is the paper's mᵢ(Y) as a log-odds, less a·m.
    To the weight, at each node: softplus(g + aδ) − softplus(g), which is log mⱼ up to a term linear in δ.
    """
    log_odds = jnp.clip(log_odds, -CERTAIN, CERTAIN)
    shifted = log_odds[None, :] + value * rule.nodes[:, None] * scale[None, :]
    # One exponential gives the softplus and both tails of the sigmoid; 1 − sigmoid would lose the smaller tail.
    small = jnp.exp(-jnp.abs(shifted))
    larger = rule.weights[:, None] / (1 + small)
    above, below = jnp.where(shifted > 0, 1, small) * larger, jnp.where(shifted > 0, small, 1) * larger
    to_label = jnp.log(sum(above) / sum(below)) - log_odds
    return to_label, jnp.maximum(shifted, 0) + jnp.log(1 + small) - jax.nn.softplus(log_odds)[None, :]


def match_moments(
    rule: Rule, log_density: Float[Array, "nodes channels"], scale: Float[Array, " channels"]
) -> tuple[Float[Array, " channels"], Float[Array, " channels"]]:
    """The mean and variance of δ under a density known, up to a constant, at the points δ = scale · nodes."""
    nodes = rule.nodes[:, None]
    log_mass = log_density + nodes**2 / 2 + jnp.log(rule.weights)[:, None]
    mass = jnp.exp(log_mass - reduce(jnp.maximum, log_mass)[None, :])
    total = sum(mass)
    mean = jnp.divide(sum(mass * nodes), total)
    return scale * mean, scale**2 * sum(mass * (nodes - mean[None, :]) ** 2) / total
