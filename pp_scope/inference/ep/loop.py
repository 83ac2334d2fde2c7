"""The compiled iteration: sweep, judge the change, take a step, and stop."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.ep.beliefs import Beliefs, probabilities
from pp_scope.inference.ep.layout import Problem
from pp_scope.inference.ep.quadrature import gauss_hermite
from pp_scope.inference.ep.steps import Pace, take_step
from pp_scope.inference.ep.sweep import start, sweep


class EPState(NamedTuple):
    """What the next iteration needs."""

    beliefs: Beliefs
    pace: Pace


class Findings(NamedTuple):
    """What the last sweep found, before damping, and the counts so far."""

    beliefs: Beliefs
    weight_mean: Float[Array, "features channels"]
    residual: Float[Array, ""]
    sweeps: Int[Array, ""]
    repairs: Int[Array, ""]


class EPRun(NamedTuple):
    state: EPState
    found: Findings


@jax.jit
def begin(problem: Problem, damping: Float[Array, ""]) -> EPRun:
    """A run before its first sweep."""
    first, zero = start(problem), jnp.int32(0)
    pace = Pace(damping, jnp.zeros_like(_change(problem, first, first)), jnp.zeros_like(first.fields))
    return EPRun(EPState(first, pace), Findings(first, problem.mean, jnp.full_like(damping, jnp.inf), zero, zero))


@partial(jax.jit, static_argnames="nodes")
def iterate(
    problem: Problem,
    max_sweeps: Int[Array, ""],
    damping: Float[Array, ""],
    tolerance: Float[Array, ""],
    nodes: int,
    resumed: EPRun | None = None,
) -> EPRun:
    """The whole iteration, from the priors or from ``resumed``, compiled once for each padded shape."""
    rule = gauss_hermite(nodes, problem.scores.dtype)

    def unfinished(run: EPRun) -> Array:
        # NaN compares false, so it ends the loop too.
        return (run.found.residual > tolerance) & (run.found.sweeps < max_sweeps)

    def advance(run: EPRun) -> EPRun:
        (beliefs, pace), sweeps = run.state, run.found.sweeps
        proposal, report = sweep(problem, rule, beliefs, first=sweeps == 0)
        change = _change(problem, beliefs, proposal)  # before damping, or small steps would pass for a fixed point
        repairs = run.found.repairs + report.repairs
        found = Findings(proposal, report.weight_mean, jnp.abs(change).max(), sweeps + 1, repairs)
        return EPRun(EPState(*take_step(beliefs, proposal, change, pace, damping, sweeps)), found)

    return jax.lax.while_loop(unfinished, advance, resumed or begin(problem, damping))


def _change(problem: Problem, old: Beliefs, new: Beliefs) -> Float[Array, "beliefs channels"]:
    """In each probability, and in each refined weight's mean and width over its standard deviation."""
    prior_scale = jnp.sqrt(problem.variance[problem.edges.features, None])
    moved = (new.shifts - old.shifts) / jnp.where(prior_scale > 0, prior_scale, 1)
    labels = probabilities(new.fields) - probabilities(old.fields)
    return jnp.concatenate([labels, moved / new.widths, 1 - old.widths / new.widths])
