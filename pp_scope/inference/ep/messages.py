"""EP's beliefs, and the paper's messages and moment matching on the listed edges, by Gauss–Hermite quadrature.

A weight w acts on the log-odds of one class against the rest. Its belief is N(m, v), and δ = w − m. The nodes are
centred on m and spread by √v, and everything is written in δ, so that only small numbers are summed.
Sums over nodes use Python's `sum`: written out, they fuse with their terms, which is several times faster on a CPU.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pp_scope.inference.ep.layout import Edges


class Beliefs(NamedTuple):
    """All that the next sweep needs. The weights' means follow from these in closed form."""

    fields: Float[Array, "rows channels"]  # the labels' beliefs, as logits
    corrections: Float[Array, "edges channels"]  # each listed edge's message, less its closed form
    shifts: Float[Array, "refined channels"]  # each refined weight's mean, less its closed form
    widths: Float[Array, "refined channels"]  # its standard deviation over the prior's


def probabilities(fields: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
    return jax.nn.sigmoid(fields) if fields.shape[1] == 1 else jax.nn.softmax(fields, axis=1)


def log_odds(fields: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
    """Each class against the rest."""
    if fields.shape[1] == 1:
        return fields
    top = jnp.arange(fields.shape[1])[None, :] == fields.argmax(axis=1, keepdims=True)
    log_proba = jax.nn.log_softmax(fields, axis=1)
    # 1 − p cancels for the most probable class, so its rest is summed directly.
    rest_of_top = jax.nn.logsumexp(jnp.where(top, -jnp.inf, log_proba), axis=1, keepdims=True)
    return log_proba - jnp.where(top, rest_of_top, jnp.log1p(-jnp.exp(log_proba)))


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


#: A matched standard deviation this far under the prior's is more than quadrature error, and counts as a repair.
_REPAIR_BELOW = 0.99


class Refinement(NamedTuple):
    """The new values of `Beliefs`' fields of these names, and the number of repairs that they took."""

    corrections: Float[Array, "edges channels"]
    shifts: Float[Array, "refined channels"]
    widths: Float[Array, "refined channels"]
    repairs: Int[Array, ""]


def refine(
    edges: Edges,
    prior_variance: Float[Array, " refined"],
    rule: Rule,
    beliefs: Beliefs,
    proba: Float[Array, "rows channels"],
    unheard: Float[Array, "refined channels"],
) -> Refinement:
    """``unheard`` is how far each weight's mean has moved since the labels last heard of it."""
    prior_scale = jnp.sqrt(jnp.where(prior_variance > 0, prior_variance, 1))[:, None]
    scale, values, edge_proba = prior_scale * beliefs.widths, edges.values[:, None], proba[edges.rows]
    self_coupling = values**2 * prior_variance[edges.slots, None]
    echo = self_coupling * (edge_proba - 0.5)
    # What each row, and all of them, add to the weight's variance, as a share of the prior's.
    own = self_coupling * edge_proba * (1 - edge_proba)
    total = jax.ops.segment_sum(own, edges.slots, len(edges.features), indices_are_sorted=True)

    # Each row's log-odds with this edge's message taken out, and its weight put at its mean.
    at_mean = log_odds(beliefs.fields)[edges.rows] + echo - beliefs.corrections + _first_news(edges, unheard, total)
    to_label, to_weight = jax.vmap(edge_messages, (None, 0, 0, 0))(rule, edges.values, at_mean, scale[edges.slots])
    if proba.shape[1] > 1:
        to_label += _cross_class_message(self_coupling * jnp.maximum(total[edges.slots] - own, 0), edge_proba)

    # The linear part of each message, at the label's belief, is in the closed-form mean already.
    to_weight -= (values * edge_proba * scale[edges.slots])[:, None, :] * rule.nodes[None, :, None]
    shifts, widths = _match_weights(edges, rule, to_weight, beliefs.shifts, scale, prior_scale)
    # Every message is log-convex, so the true belief is never narrower than the prior.
    repairs = (widths < _REPAIR_BELOW).sum(dtype=jnp.int32)
    return Refinement(jnp.where(values == 0, 0, to_label + echo), shifts, jnp.maximum(widths, 1), repairs)


def _first_news(
    edges: Edges, unheard: Float[Array, "refined channels"], widening: Float[Array, "refined channels"]
) -> Float[Array, "edges channels"]:
    """What the weights' unheard moves add to the rows' log-odds.

    A feature that can tip its rows by itself (a widening above 1) must tell them at once, or it may pick the wrong
    side. The others wait for the closed form to tell them.
    """
    return edges.values[:, None] * (unheard * jnp.clip(widening - 1, 0, 1))[edges.slots]


def _match_weights(
    edges: Edges,
    rule: Rule,
    messages: Float[Array, "edges nodes channels"],
    shifts: Float[Array, "refined channels"],
    scale: Float[Array, "refined channels"],
    prior_scale: Float[Array, "refined 1"],
) -> tuple[Float[Array, "refined channels"], Float[Array, "refined channels"]]:
    """The shift and the width of the Gaussian that matches each weight's prior times its messages."""
    points = shifts[:, None, :] + rule.nodes[None, :, None] * scale[:, None, :]
    log_prior = -((points / prior_scale[:, None, :]) ** 2) / 2
    log_density = log_prior.at[edges.slots].add(messages, indices_are_sorted=True)
    step, variance = jax.vmap(match_moments, (None, 0, 0))(rule, log_density, scale)
    return shifts + step, jnp.sqrt(variance) / prior_scale


def _cross_class_message(
    widening: Float[Array, "edges channels"], proba: Float[Array, "edges channels"]
) -> Float[Array, "edges channels"]:
    """The leading effect of the covariance between one feature's K weights, at a cost linear in K.

    The other rows widen weight k by cₖ, and since a row has one label, the covariances of weight k sum to
    −cₖ. Sharing that sum in proportion to the other cₗ is exact when two classes compete, or all do alike.
    """
    weighted = widening * proba
    rest = widening.sum(axis=1, keepdims=True) - widening
    rivals = (weighted.sum(axis=1, keepdims=True) - weighted) / jnp.where(rest > 0, rest, 1)
    # The denominator leaves the leading order alone, and bounds the term where the expansion fails.
    return jnp.clip(rivals, 0, 1) * widening / (1 + widening)
