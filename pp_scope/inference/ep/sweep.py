"""One parallel EP sweep: the mathematics alone. docs/ep.md derives it.

Every edge gets the message's closed form to second order in its feature value, which needs two sparse
products. The edges of strongly coupled features add what quadrature finds beyond that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.ep.layout import BLOCK, Blocks, Problem
from pp_scope.inference.ep.quadrature import Rule, edge_messages, match_moments

#: A matched variance this far under the prior's is more than quadrature error, and counts as a repair.
_REPAIR_BELOW = 0.99


class Beliefs(NamedTuple):
    """What the next sweep needs."""

    fields: Float[Array, "rows channels"]  # the labels' beliefs, as logits
    corrections: Float[Array, "edges channels"]  # each listed edge's message, less its closed form
    shifts: Float[Array, "refined channels"]  # each refined weight's mean, less its closed form
    widths: Float[Array, "refined channels"]  # its standard deviation over the prior's


class Sweep(NamedTuple):
    """What happened during this one."""

    weight_mean: Float[Array, "features channels"]
    repairs: Int[Array, ""]


def probabilities(fields: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
    return jax.nn.sigmoid(fields) if fields.shape[1] == 1 else jax.nn.softmax(fields, axis=1)


def start(problem: Problem) -> Beliefs:
    """Uniform messages: the weights at their priors."""
    channels = problem.scores.shape[1]
    shifts = jnp.zeros((len(problem.edges.features), channels), problem.scores.dtype)
    corrections = jnp.zeros((len(problem.edges.rows), channels), problem.scores.dtype)
    fields = problem.scores + _to_rows(problem, problem.mean)
    return Beliefs(fields, corrections, shifts, shifts + 1)


def sweep(problem: Problem, rule: Rule, beliefs: Beliefs, first: Array | bool = False) -> tuple[Beliefs, Sweep]:
    proba = probabilities(beliefs.fields)
    excess = proba - 1 / max(proba.shape[1], 2)
    mean = problem.mean + problem.variance[:, None] * _to_features(problem, excess)
    moves = (mean - problem.mean)[problem.edges.features] * first
    corrections, shifts, widths, repairs = _refine(problem, rule, beliefs, proba, moves)
    mean = mean.at[problem.edges.features].add(shifts)
    # A row does not hear its own echo: the second term takes back what it told its features.
    fields = problem.scores + _to_rows(problem, mean) - problem.self_couplings[:, None] * excess
    fields = fields.at[problem.edges.rows].add(corrections)
    return Beliefs(fields, corrections, shifts, widths), Sweep(mean, repairs)


def _refine(
    problem: Problem, rule: Rule, beliefs: Beliefs, proba: Float[Array, "rows channels"], moves: Array
) -> tuple[Array, Array, Array, Array]:
    """The paper's messages and moment matching on the listed edges, as corrections to the closed form.

    The nodes are centred where the closed form expects each weight, which the first sweep ``moves`` from its prior.
    """
    edges, prior_variance = problem.edges, problem.variance[problem.edges.features, None]
    prior_scale = jnp.sqrt(jnp.where(prior_variance > 0, prior_variance, 1))
    scale, values, proba = prior_scale * beliefs.widths, edges.values[:, None], proba[edges.rows]

    self_coupling = values**2 * prior_variance[edges.slots]
    echo = self_coupling * (proba - 0.5)
    # A feature that can tip its rows by itself must tell them of that move at once, or it may pick the wrong side.
    own = self_coupling * proba * (1 - proba)
    total = jax.ops.segment_sum(own, edges.slots, len(edges.features), indices_are_sorted=True)
    moves = moves * jnp.clip(total - 1, 0, 1)
    log_odds = _log_odds(beliefs.fields)[edges.rows] + echo - beliefs.corrections + values * moves[edges.slots]
    to_label, to_weight = jax.vmap(edge_messages, (None, 0, 0, 0))(rule, edges.values, log_odds, scale[edges.slots])

    points = rule.nodes[None, :, None] * scale[:, None, :]
    # The linear part of each message, at the label's belief, is in the closed-form mean already.
    to_weight -= (values * proba * scale[edges.slots])[:, None, :] * rule.nodes[None, :, None]
    log_prior = -(((beliefs.shifts[:, None, :] + points) / prior_scale[:, None, :]) ** 2) / 2
    log_density = log_prior.at[edges.slots].add(to_weight, indices_are_sorted=True)
    step, variance = jax.vmap(match_moments, (None, 0, 0))(rule, log_density, scale)

    # Every message is log-convex, so the true belief is never narrower than the prior.
    widths = jnp.sqrt(variance) / prior_scale
    repairs = (widths < _REPAIR_BELOW).sum(dtype=jnp.int32)
    if proba.shape[1] > 1:
        to_label += _cross_class_message(self_coupling * jnp.maximum(total[edges.slots] - own, 0), proba)
    corrections = jnp.where(values == 0, 0, to_label + echo)
    return corrections, beliefs.shifts + step, jnp.maximum(widths, 1), repairs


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


def _log_odds(fields: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
    """Each class against the rest."""
    if fields.shape[1] == 1:
        return fields
    top = jnp.arange(fields.shape[1])[None, :] == fields.argmax(axis=1, keepdims=True)
    log_proba = jax.nn.log_softmax(fields, axis=1)
    # 1 − p cancels for the most probable class, so its rest is summed directly.
    rest_of_top = jax.nn.logsumexp(jnp.where(top, -jnp.inf, log_proba), axis=1, keepdims=True)
    return log_proba - jnp.where(top, rest_of_top, jnp.log1p(-jnp.exp(log_proba)))


def _to_rows(problem: Problem, weights: Float[Array, "features channels"]) -> Float[Array, "rows channels"]:
    """A @ weights."""
    centring = problem.row_weights[:, None] * (problem.offsets[None, :] @ weights)
    return _product(problem.by_row, weights, len(problem.row_weights)) - centring


def _to_features(problem: Problem, rows: Float[Array, "rows channels"]) -> Float[Array, "features channels"]:
    """Aᵀ @ rows."""
    centring = problem.offsets[:, None] * (problem.row_weights[None, :] @ rows)
    return _product(problem.by_feature, rows, len(problem.offsets)) - centring


def _product(matrix: Blocks, dense: Array, size: int) -> Array:
    # Written out term by term, the sum fuses with the gathers. As a reduction it is many times slower on a CPU.
    sums = sum(matrix.values[:, k, None] * _take(dense, matrix.columns[:, k]) for k in range(BLOCK))
    return jax.ops.segment_sum(sums, matrix.owners, size, indices_are_sorted=True, mode="promise_in_bounds")


def _take(array: Array, rows: Array) -> Array:
    return array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
