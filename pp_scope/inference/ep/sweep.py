"""One parallel EP sweep: the mathematics alone. docs/inference.md derives it.

Every edge gets the message's closed form to second order in its feature value, which needs two sparse products:

    weight means   m = μ + τ² · Aᵀ(p − 1/K)
    row logits     h + A m − s · (p − 1/K),   sⱼ = Σᵢ τᵢ² aᵢⱼ²

The edges of strongly coupled features add what quadrature finds beyond that, and a mixture adds its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pp_scope.inference.ep.layout import Problem
from pp_scope.inference.ep.messages import Beliefs, Rule, probabilities, refine
from pp_scope.inference.ep.points import point_messages
from pp_scope.inference.layout import to_features, to_rows


class SweepReport(NamedTuple):
    """What happened during one sweep."""

    weight_mean: Float[Array, "features channels"]
    repairs: Int[Array, ""]


def start(problem: Problem) -> Beliefs:
    """Uniform messages: the weights at their priors."""
    channels = problem.scores.shape[1]
    shifts = jnp.zeros((len(problem.edges.features), channels), problem.scores.dtype)
    corrections = jnp.zeros((len(problem.edges.rows), channels), problem.scores.dtype)
    fields = problem.scores + (to_rows(problem.layout, problem.mean) if problem.has_weights else 0)
    return Beliefs(fields, corrections, shifts, shifts + 1)


def sweep(
    problem: Problem, rule: Rule, beliefs: Beliefs, first: Bool[Array, ""] | bool = False
) -> tuple[Beliefs, SweepReport]:
    """From the labels to the weights, and back. In the ``first`` sweep the labels have not yet heard the weights."""
    edges, proba = problem.edges, probabilities(beliefs.fields)
    scores = problem.scores + (point_messages(problem.mixture, proba) if problem.mixture else 0)
    if not problem.has_weights:
        return beliefs._replace(fields=scores), SweepReport(problem.mean, jnp.int32(0))
    excess = proba - 1 / max(proba.shape[1], 2)
    mean = problem.mean + problem.variance[:, None] * to_features(problem.layout, excess)

    unheard = (mean - problem.mean)[edges.features] * first
    refined = refine(edges, problem.variance[edges.features], rule, beliefs, proba, unheard)
    mean = mean.at[edges.features].add(refined.shifts)

    # A row does not hear its own echo: the last term takes back what it told its features.
    fields = scores + to_rows(problem.layout, mean) - problem.self_couplings[:, None] * excess
    fields = fields.at[edges.rows].add(refined.corrections)
    return Beliefs(fields, refined.corrections, refined.shifts, refined.widths), SweepReport(mean, refined.repairs)
