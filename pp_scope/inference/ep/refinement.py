"""The paper's messages and moment matching on the listed edges, as corrections to the closed form.

The quadrature nodes of each weight are centred on its mean, and spread by its standard deviation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.ep.beliefs import Beliefs, log_odds
from pp_scope.inference.ep.layout import Edges
from pp_scope.inference.ep.quadrature import Rule, edge_messages, match_moments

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
