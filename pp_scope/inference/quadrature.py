"""The paper's two messages on one edge, by Gauss–Hermite quadrature.

A weight w acts on the log-odds of one class against the rest. Its belief is N(m, v), and δ = w − m.
Everything is written in δ and about the current beliefs, so that only small numbers are summed.
"""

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
    log_odds = jnp.clip(log_odds, -CERTAIN, CERTAIN)[None, :]
    shifted = log_odds + value * rule.nodes[:, None] * scale[None, :]
    weights = rule.weights[:, None]
    # Both tails are summed separately: 1 − E[sigmoid] would lose the smaller one.
    odds = (weights * jax.nn.sigmoid(shifted)).sum(0) / (weights * jax.nn.sigmoid(-shifted)).sum(0)
    return jnp.log(odds) - log_odds[0], jax.nn.softplus(shifted) - jax.nn.softplus(log_odds)


def match_moments(
    rule: Rule, log_density: Float[Array, "nodes channels"], scale: Float[Array, " channels"]
) -> tuple[Float[Array, " channels"], Float[Array, " channels"]]:
    """The mean and variance of δ under a density known, up to a constant, at the points δ = scale · nodes."""
    nodes = rule.nodes[:, None]
    mass = jax.nn.softmax(log_density + nodes**2 / 2 + jnp.log(rule.weights)[:, None], axis=0)
    mean = (mass * nodes).sum(0)
    return scale * mean, scale**2 * (mass * (nodes - mean[None, :]) ** 2).sum(0)
