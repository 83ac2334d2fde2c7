"""Expectation propagation: the driver that owns damping, the iteration limit and the final status."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference.ep.layout import Problem, lay_out, squares_transpose_dot, variance_factor, without_certain_rows
from pp_scope.inference.ep.quadrature import gauss_hermite
from pp_scope.inference.ep.sweep import Beliefs, probabilities, start, sweep
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.network import Floats, Network


class Precision(NamedTuple):
    dtype: type
    nodes: int
    tolerance: float
    quadrature_threshold: float


FINE = Precision(np.float64, 11, 1e-4, 1e-3)
#: Where time counts: above LARGE_EDGES edges, or above SMALL_EDGES with more than FEW_CLASSES classes.
COARSE = Precision(np.float32, 5, 1e-3, 1e-2)
LARGE_EDGES, SMALL_EDGES, FEW_CLASSES = 100_000, 100, 4
#: With this many edges times channels, leaving out the certain rows repays the compilation that it takes.
THINNING_WORK = 5_000_000
_SWEEPS_BEFORE_THINNING = 10
#: Momentum begins after this many sweeps, by when most scopes have settled in their mode.
_PLAIN_SWEEPS, _MOMENTUM = 8, 0.7


class Progress(NamedTuple):
    beliefs: Beliefs  # damped: where the next sweep starts
    proposal: Beliefs  # undamped: what the last sweep found
    weight_mean: Float[Array, "features channels"]
    change: Float[Array, "beliefs channels"]  # the last sweep's, in labels and in refined weights
    velocity: Float[Array, "rows channels"]  # the last move of the labels' logits
    step: Float[Array, ""]
    residual: Float[Array, ""]
    iterations: Int[Array, ""]
    repairs: Int[Array, ""]


def solve(
    network: Network,
    *,
    max_iterations: int = 1000,
    damping: float = 0.9,
    tolerance: float | None = None,
    quadrature_threshold: float | None = None,
    nodes: int | None = None,
) -> Posterior:
    """Run EP until one more undamped sweep would move no belief by more than ``tolerance``.

    ``damping`` is the largest share of each update that is taken; the share falls while the updates
    oscillate. A feature gets quadrature with ``nodes`` points where the closed-form message would err by more
    than ``quadrature_threshold``; zero gives it to every feature that two rows share. The defaults are those
    of `FINE`, or of `COARSE` on a large network or one of many classes, unless the tolerance is under `FINE`'s.
    """
    # Single precision could never meet a tight tolerance.
    usual = FINE if tolerance is not None and tolerance < FINE.tolerance else default_precision(network)
    tolerance = usual.tolerance if tolerance is None else tolerance
    quadrature_threshold = usual.quadrature_threshold if quadrature_threshold is None else quadrature_threshold
    if not 0 < damping <= 1:
        raise InputError(f"damping must be above 0 and at most 1; got {damping}")
    if max_iterations < 1 or not tolerance > 0 or not quadrature_threshold >= 0:
        raise InputError("max_iterations and tolerance must be positive, and quadrature_threshold not negative")
    if nodes is not None and (nodes < 3 or nodes % 2 == 0):
        raise InputError(f"nodes must be odd and at least 3; got {nodes}")
    problem = lay_out(network, np.dtype(usual.dtype), quadrature_threshold)
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        settings = usual.dtype(damping), usual.dtype(tolerance), nodes or usual.nodes
        final = jax.device_get(_run(network, problem, max_iterations, *settings))

    posterior = _posterior(network, problem, final, tolerance)
    if not posterior.converged:
        cause = (
            f"did not converge in {posterior.iterations} sweeps (residual {posterior.residual:.2g})"
            if posterior.status is Status.EXHAUSTED
            else "overflowed, and returned the prior's probabilities"
        )
        remedy = "Lower the prior variance, or raise max_iterations."
        return replace(posterior, failure=f"EP {cause}. {remedy}")
    return posterior


def default_precision(network: Network) -> Precision:
    limit = SMALL_EDGES if network.n_classes > FEW_CLASSES else LARGE_EDGES
    return COARSE if network.local_features.nnz > limit else FINE


def _run(network: Network, problem: Problem, limit: int, damping: Any, tolerance: Any, nodes: int) -> Progress:
    """On a huge network, the sweeps in the middle leave out the certain rows. The whole network has the last word."""

    def until(last: int, swept: Problem, state: Progress | None = None) -> Progress:
        return iterate(swept, np.int32(last), damping, tolerance, nodes, state)

    work = network.local_features.nnz * problem.scores.shape[1]
    if work <= THINNING_WORK or limit <= _SWEEPS_BEFORE_THINNING + 1:
        return until(limit, problem)
    unjudged = jnp.full_like(tolerance, jnp.inf)
    # A first state in the place of None lets the first and last stages share a compilation.
    state = until(_SWEEPS_BEFORE_THINNING, problem, _begin(problem, damping))
    if state.residual > tolerance:
        proba = np.asarray(probabilities(state.beliefs.fields))
        if thinned := without_certain_rows(network, problem, proba, np.asarray(state.weight_mean)):
            state = until(limit - 1, thinned, state)._replace(residual=unjudged)
    return until(limit, problem, state)


@jax.jit
def _begin(problem: Problem, damping: Array) -> Progress:
    first, zero = start(problem), jnp.int32(0)
    change = jnp.zeros_like(jnp.concatenate([first.fields, first.shifts, first.widths]))
    residual = jnp.full_like(damping, jnp.inf)
    return Progress(first, first, problem.mean, change, jnp.zeros_like(first.fields), damping, residual, zero, zero)


@partial(jax.jit, static_argnames="nodes")
def iterate(
    problem: Problem, max_iterations: Array, damping: Array, tolerance: Array, nodes: int, state: Progress | None = None
) -> Progress:
    """The whole iteration, from the priors or from ``state``, compiled once for each padded shape."""
    rule = gauss_hermite(nodes, problem.scores.dtype)
    prior_scale = jnp.sqrt(problem.variance[problem.edges.features, None])

    def unfinished(state: Progress) -> Array:
        # NaN compares false, so it ends the loop too.
        return (state.residual > tolerance) & (state.iterations < max_iterations)

    def advance(state: Progress) -> Progress:
        old = state.beliefs
        new, report = sweep(problem, rule, old, first=state.iterations == 0)
        # Judged before damping, or small steps would pass for a fixed point.
        moved = (new.shifts - old.shifts) / jnp.where(prior_scale > 0, prior_scale, 1)
        labels = probabilities(new.fields) - probabilities(old.fields)
        change = jnp.concatenate([labels, moved / new.widths, 1 - old.widths / new.widths])
        residual = jnp.abs(change).max()
        # An update that undoes most of the last one is an oscillation.
        reversed_ = (change * state.change).sum() < -0.5 * (state.change**2).sum()
        step = jnp.where(reversed_, state.step / 2, jnp.minimum(state.step * 1.1, damping))
        damped = jax.tree.map(lambda before, after: before + step * (after - before), old, new)
        # Rows near a tipping point drift one way for many sweeps. Each keeps some speed until it turns.
        drifting = (state.iterations >= _PLAIN_SWEEPS) & (state.velocity * (new.fields - old.fields) > 0) & ~reversed_
        damped = damped._replace(fields=damped.fields + jnp.where(drifting, _MOMENTUM * state.velocity, 0))
        velocity = damped.fields - old.fields
        counts = state.iterations + 1, state.repairs + report.repairs
        return Progress(damped, new, report.weight_mean, change, velocity, step, residual, *counts)

    return jax.lax.while_loop(unfinished, advance, state or _begin(problem, damping))


def _posterior(network: Network, problem: Problem, final: Progress, tolerance: float) -> Posterior:
    design, n_classes = network.design, network.n_classes
    n_features, factor = len(design.variance), variance_factor(n_classes)
    logits = _per_class(final.proposal.fields[: network.n_rows])
    mean = _per_class(final.weight_mean[:n_features])
    if n_classes == 2:
        mean += design.mean.mean(axis=1, keepdims=True)  # what both classes share is in no channel
    status = Status.CONVERGED if final.residual <= tolerance else Status.EXHAUSTED
    refined = problem.edges.features < n_features
    repairs = int(final.repairs)
    if not (np.isfinite(final.residual) and np.isfinite(logits).all() and np.isfinite(mean).all()):
        status, repairs, refined = Status.NON_FINITE, repairs + 1, np.zeros_like(refined)
        logits, mean = network.prior_logits, design.mean
    proba = softmax(logits, axis=1)

    # Each channel's variance over its prior's: to first order, or from quadrature where that ran.
    spread = (proba * (1 - proba))[:, : problem.scores.shape[1]]
    widening = 1 + factor * design.variance[:, None] * squares_transpose_dot(design, spread)
    widening[problem.edges.features[refined]] = np.asarray(final.proposal.widths)[refined] ** 2
    # λ = w/2 for two classes; for K, the direction that moves all logits alike is taken out again.
    relative = np.tile(widening, 2) if n_classes == 2 else n_classes * widening - 1
    return Posterior.from_design(
        network,
        proba,
        mean,
        design.variance[:, None] * relative,
        method="ep",
        status=status,
        iterations=int(final.iterations),
        residual=float(final.residual),
        repairs=repairs,
    )


def _per_class(channels: Array) -> Floats:
    values = np.asarray(channels, dtype=np.float64)
    return np.hstack([-values, values]) / 2 if values.shape[1] == 1 else values
