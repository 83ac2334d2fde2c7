"""The compiled iteration: sweep, judge the change, take a step, and stop. And the JAX context in which it runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.ep.layout import Problem
from pp_scope.inference.ep.messages import Beliefs, gauss_hermite, probabilities
from pp_scope.inference.ep.sweep import start, sweep

#: An update that undoes more than this share of the last one is an oscillation.
_REVERSAL = 0.5
#: The step shrinks by the first factor at each oscillation, and otherwise grows back by the second.
_SHRINK, _GROW = 0.5, 1.1
#: Momentum begins after this many sweeps, by when most scopes have settled in their mode.
_PLAIN_SWEEPS, _MOMENTUM = 8, 0.7
#: It can carry a row of a mixture's small class to and fro for ever, so there it ends after this many.
_CIRCLING_SWEEPS = 100


class Pace(NamedTuple):
    """What the rule remembers of the last sweep."""

    step: Float[Array, ""]  # the share of the update that was taken
    change: Float[Array, "beliefs channels"]  # what was proposed
    velocity: Float[Array, "rows channels"]  # how the labels' logits then moved


def take_step(
    old: Beliefs,
    proposal: Beliefs,
    change: Float[Array, "beliefs channels"],
    pace: Pace,
    damping: Float[Array, ""],
    sweeps: Int[Array, ""],
) -> tuple[Beliefs, Pace]:
    """Damp the update, by a step of at most ``damping``, and add momentum."""
    oscillating = (change * pace.change).sum() < -_REVERSAL * (pace.change**2).sum()
    step = jnp.where(oscillating, pace.step * _SHRINK, jnp.minimum(pace.step * _GROW, damping))
    damped = jax.tree.map(lambda before, after: before + step * (after - before), old, proposal)
    # Rows near a tipping point drift one way for many sweeps. Each keeps some speed until it turns.
    drifting = (sweeps >= _PLAIN_SWEEPS) & (pace.velocity * (proposal.fields - old.fields) > 0) & ~oscillating
    fields = damped.fields + jnp.where(drifting, _MOMENTUM * pace.velocity, 0)
    return damped._replace(fields=fields), Pace(step, change, fields - old.fields)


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
def begin(problem: Problem, damping: Float[Array, ""], fields: Float[Array, "rows channels"] | None = None) -> EPRun:
    """A run before its first sweep, with the labels' beliefs at the prior's or at ``fields``."""
    first, zero = start(problem), jnp.int32(0)
    first = first if fields is None else first._replace(fields=fields)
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
        age = sweeps * (sweeps < _CIRCLING_SWEEPS) if problem.mixture else sweeps
        return EPRun(EPState(*take_step(beliefs, proposal, change, pace, damping, age)), found)

    return jax.lax.while_loop(unfinished, advance, resumed or begin(problem, damping))


def _change(problem: Problem, old: Beliefs, new: Beliefs) -> Float[Array, "beliefs channels"]:
    """In each probability, and in each refined weight's mean and width over its standard deviation."""
    prior_scale = jnp.sqrt(problem.variance[problem.edges.features, None])
    moved = (new.shifts - old.shifts) / jnp.where(prior_scale > 0, prior_scale, 1)
    labels = probabilities(new.fields) - probabilities(old.fields)
    return jnp.concatenate([labels, moved / new.widths, 1 - old.widths / new.widths])


#: The id of the process that first asked. A forked child inherits the answer.
_first_process = cache(os.getpid)


@contextmanager
def precise_jax() -> Iterator[None]:
    """Double precision, for this thread alone. A child of a process that ran JAX lacks its threads, and would hang."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "this process was forked after adapting, so JAX cannot run in it; "
            "use n_jobs, joblib, or multiprocessing.get_context('spawn')"
        )
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield
