"""EP's sweep and its compiled loop: the mathematics alone. docs/inference.md derives it.

Two classes have one *channel*, the log-odds of +1, whose weights are w = 2λ with prior variance τ² = 4σ². K classes
have K, the logits, with independent weights of variance τ² = Kσ²: the direction that this adds to the prior moves all
logits alike, and no label feels it. Every edge gets the message's closed form to second order in its value:

    weight means   m = μ + τ² · Aᵀ(p − 1/K)
    row logits     h + A m − s · (p − 1/K),   sⱼ = Σᵢ τᵢ² aᵢⱼ²

The edges of strongly coupled features add what Gauss–Hermite quadrature finds beyond that. There a weight acts on the
log-odds of one class against the rest, its belief is N(m, v), and everything is written in δ = w − m, so that only
small numbers are summed. Sums over nodes use Python's `sum`: written out, they fuse with their terms, which is several
times faster on a CPU.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pp_scope.inference.mixture import left_out, log_mix, mean_field

#: Beyond this log-odds a label is certain to 1e-13, and the sigmoid is still far from underflow in float32.
CERTAIN = 30.0
#: A matched standard deviation this far under the prior's is more than quadrature error, and counts as a repair.
_REPAIR_BELOW = 0.99
#: Up to this many rows × classes × directions, each row gets its own cavity. Beyond, one row hardly moves a centre.
_CAVITY_CELLS = 2**21
#: An update that undoes more than this share of the last one is an oscillation.
_REVERSAL = 0.5
#: The step shrinks by the first factor at each oscillation, and otherwise grows back by the second.
_SHRINK, _GROW = 0.5, 1.1
#: Momentum begins after this many sweeps, by when most scopes have settled in their mode.
_PLAIN_SWEEPS, _MOMENTUM = 8, 0.7
#: It can carry a row of a mixture's small class to and fro for ever, so there it ends after this many.
_CIRCLING_SWEEPS = 100


class Blocks(NamedTuple):
    """A sparse matrix whose rows are cut into zero-padded blocks: a gather, a short sum and one scatter."""

    columns: Int[Array, "block _blocks"]
    values: Float[Array, "block _blocks"]
    owners: Int[Array, " _blocks"]  # the row of each block, sorted


class FullColumns(NamedTuple):
    """The columns that nearly every row fills, as one dense matrix."""

    values: Float[Array, "filled full"]  # of the first rows: the rest are padding
    features: Int[Array, " full"]


class Layout(NamedTuple):
    """A = sparse + full − row_weights · offsetsᵀ."""

    by_row: Blocks
    by_feature: Blocks
    full: FullColumns | None
    row_weights: Float[Array, " rows"]
    offsets: Float[Array, " features"]


class Edges(NamedTuple):
    """The edges of the features whose messages are refined by quadrature. Padding has value zero."""

    rows: Int[Array, " edges"]
    slots: Int[Array, " edges"]  # positions in `features`, sorted
    values: Float[Array, " edges"]  # centred
    features: Int[Array, " refined"]  # columns of the design


class Points(NamedTuple):
    """A `Mixture`, padded. Padded directions have no variance, and add the same to every class."""

    points: Float[Array, "rows directions"]
    inside: Float[Array, "rows 1"]
    centres: Float[Array, "classes directions"]
    shift_variance: Float[Array, "1 directions"]
    centre_variance: Float[Array, "1 directions"]
    precision: Float[Array, ""]
    prior_counts: Float[Array, "1 classes"]


class Problem(NamedTuple):
    """All that a sweep reads and never changes. A mixture alone has no layout, and compiles no feature's messages."""

    layout: Layout | None
    edges: Edges
    scores: Float[Array, "rows channels"]  # h
    start: Float[Array, "rows channels"]  # the labels' first beliefs
    self_couplings: Float[Array, " rows"]  # s
    mean: Float[Array, "features channels"]  # the prior's
    variance: Float[Array, " features"]  # τ²
    mixture: Points | None


class Beliefs(NamedTuple):
    """All that the next sweep needs. The weights' means follow from these in closed form."""

    fields: Float[Array, "rows channels"]  # the labels' beliefs, as logits
    corrections: Float[Array, "edges channels"]  # each listed edge's message, less its closed form
    shifts: Float[Array, "refined channels"]  # each refined weight's mean, less its closed form
    widths: Float[Array, "refined channels"]  # its standard deviation over the prior's


class Findings(NamedTuple):
    """What the last sweep found, before damping, and the counts so far."""

    beliefs: Beliefs
    weight_mean: Float[Array, "features channels"]
    residual: Float[Array, ""]
    sweeps: Int[Array, ""]
    repairs: Int[Array, ""]


class Run(NamedTuple):
    """The state of the loop: the damped beliefs, and what the step rule remembers of the last sweep."""

    beliefs: Beliefs
    step: Float[Array, ""]  # the share of the update that was taken
    change: Float[Array, "beliefs channels"]  # what was proposed
    velocity: Float[Array, "rows channels"]  # how the labels' logits then moved
    found: Findings


class Rule(NamedTuple):
    """E f(x) ≈ Σ weights · f(nodes), for a standard normal x."""

    nodes: Float[Array, " nodes"]
    weights: Float[Array, " nodes"]


@partial(jax.jit, static_argnames="nodes")
def iterate(
    problem: Problem, max_sweeps: Int[Array, ""], damping: Float[Array, ""], tolerance: Float[Array, ""], nodes: int
) -> Findings:
    """The whole iteration, compiled once for each padded shape."""
    rule = gauss_hermite(nodes, problem.scores.dtype)

    def unfinished(run: Run) -> Array:
        # NaN compares false, so it ends the loop too.
        return (run.found.residual > tolerance) & (run.found.sweeps < max_sweeps)

    def advance(run: Run) -> Run:
        old, (*_, sweeps, repairs) = run.beliefs, run.found
        new, mean, repaired = sweep(problem, rule, old, first=sweeps == 0)
        change = _change(problem, old, new)  # before damping, or small steps would pass for a fixed point
        found = Findings(new, mean, abs(change).max(), sweeps + 1, repairs + repaired)

        oscillating = jnp.vdot(change, run.change) < -_REVERSAL * jnp.vdot(run.change, run.change)
        step = jnp.where(oscillating, run.step * _SHRINK, jnp.minimum(run.step * _GROW, damping))
        damped = jax.tree.map(lambda before, after: before + step * (after - before), old, new)
        # Rows near a tipping point drift one way for many sweeps. Each keeps some speed until it turns.
        drifting = (sweeps >= _PLAIN_SWEEPS) & (run.velocity * (new.fields - old.fields) > 0) & ~oscillating
        if problem.mixture:
            drifting &= sweeps < _CIRCLING_SWEEPS
        fields = damped.fields + drifting * _MOMENTUM * run.velocity
        return Run(damped._replace(fields=fields), step, change, fields - old.fields, found)

    # At first the messages are uniform, and the weights at their priors.
    shifts, zero = jnp.zeros_like(problem.mean[problem.edges.features]), jnp.int32(0)
    first = Beliefs(problem.start, jnp.zeros_like(problem.scores[problem.edges.rows]), shifts, shifts + 1)
    unjudged = Findings(first, problem.mean, damping * jnp.inf, zero, zero)
    still = jnp.zeros_like(_change(problem, first, first)), jnp.zeros_like(problem.start)
    return jax.lax.while_loop(unfinished, advance, Run(first, damping, *still, unjudged)).found


def sweep(
    problem: Problem, rule: Rule, beliefs: Beliefs, first: Bool[Array, ""] | bool = False
) -> tuple[Beliefs, Float[Array, "features channels"], Int[Array, ""]]:
    """From the labels to the weights, and back: the new beliefs, the weights' means, and the number of repairs.

    In the ``first`` sweep the labels have not yet heard the weights.
    """
    edges, proba = problem.edges, probabilities(beliefs.fields)
    scores = problem.scores + (point_messages(problem.mixture, proba) if problem.mixture else 0)
    if problem.layout is None:
        return beliefs._replace(fields=scores), problem.mean, jnp.int32(0)
    excess = proba - 1 / max(proba.shape[1], 2)
    mean = problem.mean + problem.variance[:, None] * to_features(problem.layout, excess)

    unheard = (mean - problem.mean)[edges.features] * first
    refinement = partial(refine, edges, problem.variance[edges.features], rule, beliefs, proba, unheard)
    refined, repairs = jax.lax.cond(edges.values.any(), refinement, lambda: (beliefs, jnp.int32(0)))
    mean = mean.at[edges.features].add(refined.shifts)

    # A row does not hear its own echo: the last term takes back what it told its features.
    fields = scores + to_rows(problem.layout, mean) - problem.self_couplings[:, None] * excess
    return refined._replace(fields=fields.at[edges.rows].add(refined.corrections)), mean, repairs


def _change(problem: Problem, old: Beliefs, new: Beliefs) -> Float[Array, "beliefs channels"]:
    """In each probability, and in each refined weight's mean and width over its standard deviation."""
    prior_scale = jnp.sqrt(problem.variance[problem.edges.features, None])
    moved = (new.shifts - old.shifts) / jnp.where(prior_scale > 0, prior_scale, 1)
    proba = probabilities(new.fields)
    labels = proba - probabilities(old.fields)
    if problem.mixture:
        # A class can drain slowly from many rows at once. So its count is judged too, against the doubt about it.
        inside = problem.mixture.inside.T
        labels = jnp.concatenate([labels, inside @ labels / (1 + inside @ (proba * (1 - proba)))])
    return jnp.concatenate([labels, moved / new.widths, 1 - old.widths / new.widths])


def refine(
    edges: Edges,
    prior_variance: Float[Array, " refined"],
    rule: Rule,
    beliefs: Beliefs,
    proba: Float[Array, "rows channels"],
    unheard: Float[Array, "refined channels"],
) -> tuple[Beliefs, Int[Array, ""]]:
    """The beliefs with new corrections, shifts and widths, and the number of repairs that those took.

    ``unheard`` is how far each weight's mean has moved since the labels last heard of it.
    """
    prior_scale = jnp.sqrt(jnp.where(prior_variance > 0, prior_variance, 1))[:, None]
    scale, values, edge_proba = prior_scale * beliefs.widths, edges.values[:, None], proba[edges.rows]
    self_coupling = values**2 * prior_variance[edges.slots, None]
    echo = self_coupling * (edge_proba - 0.5)
    # What each row, and all of them, add to the weight's variance, as a share of the prior's.
    own = self_coupling * edge_proba * (1 - edge_proba)
    total = jax.ops.segment_sum(own, edges.slots, len(edges.features), indices_are_sorted=True)

    # A feature that can tip its rows by itself (a total above 1) must tell them of its move at once, or it may pick the
    # wrong side. The others wait for the closed form to tell them.
    news = values * (unheard * jnp.clip(total - 1, 0, 1))[edges.slots]
    # Each row's log-odds with this edge's message taken out, and its weight put at its mean.
    at_mean = log_odds(beliefs.fields)[edges.rows] + echo - beliefs.corrections + news
    to_label, to_weight = jax.vmap(edge_messages, (None, 0, 0, 0))(rule, edges.values, at_mean, scale[edges.slots])
    if proba.shape[1] > 1:
        to_label += _cross_class_message(self_coupling * jnp.maximum(total[edges.slots] - own, 0), edge_proba)

    # The linear part of each message, at the label's belief, is in the closed-form mean already.
    to_weight -= (values * edge_proba * scale[edges.slots])[:, None, :] * rule.nodes[None, :, None]
    points = beliefs.shifts[:, None, :] + rule.nodes[None, :, None] * scale[:, None, :]
    log_prior = -((points / prior_scale[:, None, :]) ** 2) / 2
    log_density = log_prior.at[edges.slots].add(to_weight, indices_are_sorted=True)
    step, variance = jax.vmap(match_moments, (None, 0, 0))(rule, log_density, scale)
    shifts, widths = beliefs.shifts + step, jnp.sqrt(variance) / prior_scale
    # Every message is log-convex, so the true belief is never narrower than the prior.
    repairs = (widths < _REPAIR_BELOW).sum(dtype=jnp.int32)
    return Beliefs(beliefs.fields, jnp.where(values == 0, 0, to_label + echo), shifts, jnp.maximum(widths, 1)), repairs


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


def point_messages(mixture: Points, proba: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
    """What the other rows, through the centres and the class mix, add to each row's logits.

    Row j's site is Gaussian in each centre, and counts the row in each class by its probability. Taking that out gives
    the cavity, under which the row's factor is a mixture of K Gaussians, whose weights are the new probabilities.
    """
    two = proba.shape[1] == 1
    proba = mixture.inside * (jnp.hstack([1 - proba, proba]) if two else proba)
    counts, sums = proba.sum(axis=0)[:, None], proba.T @ mixture.points
    if len(proba) * sums.size > _CAVITY_CELLS:
        logits = mean_field(mixture, proba, counts, sums)
    else:
        under_cavities = jax.vmap(left_out, (None, 0, 0, None, None))
        logits = under_cavities(mixture, mixture.points[:, None], proba[:, :, None], counts, sums)
        logits += log_mix(mixture, counts, proba)
    logits = mixture.inside * (logits - logits.max(axis=1, keepdims=True))
    return logits[:, 1:] - logits[:, :1] if two else logits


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


def to_rows(layout: Layout, weights: Float[Array, "features width"]) -> Float[Array, "rows width"]:
    """A @ weights."""
    centring = layout.row_weights[:, None] * (layout.offsets[None, :] @ weights)
    rows = product(layout.by_row, weights, len(layout.row_weights)) - centring
    if full := layout.full:
        rows += jnp.pad(full.values @ weights[full.features], ((0, len(rows) - len(full.values)), (0, 0)))
    return rows


def to_features(layout: Layout, rows: Float[Array, "rows width"]) -> Float[Array, "features width"]:
    """Aᵀ @ rows."""
    centring = layout.offsets[:, None] * (layout.row_weights[None, :] @ rows)
    features = product(layout.by_feature, rows, len(layout.offsets)) - centring
    if full := layout.full:
        features = features.at[full.features].add((rows[: len(full.values)].T @ full.values).T)
    return features


def product(matrix: Blocks, dense: Float[Array, "_inner width"], size: int) -> Float[Array, "_size width"]:
    """matrix @ dense, with ``size`` rows."""
    # Written out term by term, the sum fuses with the gathers. As a reduction it is many times slower on a CPU.
    # The operations are lax's, since tracing jax.numpy's indexing would take a tenth of a second for each new shape.
    whole_rows = jax.lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0,))

    def term(k: int) -> Array:
        values, columns = (jax.lax.index_in_dim(part, k).reshape(-1, 1) for part in (matrix.values, matrix.columns))
        return values * jax.lax.gather(dense, columns, whole_rows, (1, dense.shape[1]), mode="promise_in_bounds")

    sums = sum(term(k) for k in range(len(matrix.values)))
    return jax.ops.segment_sum(sums, matrix.owners, size, indices_are_sorted=True, mode="promise_in_bounds")
