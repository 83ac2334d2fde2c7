"""One draw of every chain: the mathematics alone.

Write u for the weights less their mean given the known labels alone, and e for the free rows' one-hot labels less 1/K.

    given u, the labels are independent:   logits = fields + A u
    given e, the weights are independent:  u ~ N(τ² Aᵀe, τ²)

Between the two, Metropolis moves on the labels, with the weights integrated out, cross from one mode to another.
The random numbers are arguments, so a draw is a pure function.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.layout import Layout, to_features, to_rows

#: Over-relaxation: each draw of the weights starts on the far side of their mean. Slow directions then move
#: 1 − α times as fast, and the weights' spread keeps an autocorrelation of only α².
OVER_RELAXATION = -0.7


class Clusters(NamedTuple):
    """Sets of free rows, which may overlap. S is their 0/1 membership matrix."""

    features: Layout  # S A
    members: Layout  # S
    fields: Float[Array, "clusters channels"]  # S fields
    couplings: Float[Array, "clusters clusters"]  # S A τ² Aᵀ Sᵀ
    overlaps: Float[Array, "clusters clusters"]  # S Sᵀ
    used: Int[Array, ""]  # the rest is padding


class Target(NamedTuple):
    """The distribution to draw from."""

    layout: Layout
    fields: Float[Array, "rows channels"]
    free: Float[Array, " rows"]  # 1 where the label is unknown and feels the weights
    variance: Float[Array, " features"]  # τ²
    clusters: Clusters


class Noise(NamedTuple):
    """The random numbers of one draw: standard normal for the weights, and otherwise uniform."""

    weights: Float[Array, "features chains channels"]
    labels: Float[Array, "rows chains"]
    clusters: Float[Array, "clusters chains"]
    swap: Float[Array, "3 chains"]


class Draw(NamedTuple):
    """What a draw saw on its way."""

    logits: Float[Array, "rows chains channels"]
    proba: Float[Array, "rows chains channels"]  # of the labels, given the weights
    weight_mean: Float[Array, "features chains channels"]  # of u, given the labels
    log_density: Float[Array, " chains"]  # of the weights, with the labels summed out, up to a constant


def draw(
    target: Target, weights: Float[Array, "features chains channels"], noise: Noise
) -> tuple[Float[Array, "features chains channels"], Draw]:
    """The next weights, from the last."""
    variance = target.variance[:, None, None]
    logits = target.fields[:, None, :] + _each_chain(to_rows, target.layout, weights)
    proba, log_normaliser = _normalise(logits)
    log_prior = -(weights**2 / jnp.where(variance > 0, variance, 1)).sum(axis=(0, 2)) / 2
    log_density = log_prior + target.free @ log_normaliser

    labels = target.free[:, None, None] * _choose(proba, noise.labels)
    labels, weights = _swap_classes(target.fields, labels, weights, noise.swap)
    mean = variance * _each_chain(to_features, target.layout, labels)
    # The deviation from the mean is independent of the labels, so it may stay while they move.
    deviation = weights - mean
    moves = _move_clusters(target.clusters, labels, mean, noise.clusters)
    mean += variance * _each_chain(to_features, target.clusters.features, moves)

    fresh = jnp.sqrt((1 - OVER_RELAXATION**2) * variance) * noise.weights
    return mean + OVER_RELAXATION * deviation + fresh, Draw(logits, proba, mean, log_density)


def _normalise(logits: Float[Array, "*each channels"]) -> tuple[Float[Array, "*each channels"], Float[Array, "*each"]]:
    """The probabilities, and log Σₖ exp(logits · e) over the labels e."""
    if logits.shape[-1] == 1:
        return jax.nn.sigmoid(logits), jnp.logaddexp(logits / 2, -logits / 2)[..., 0]
    return jax.nn.softmax(logits, axis=-1), jax.nn.logsumexp(logits, axis=-1) - logits.mean(axis=-1)


def _choose(proba: Float[Array, "*each channels"], uniform: Float[Array, "*each"]) -> Float[Array, "*each channels"]:
    """A label from each distribution, one-hot less 1/K."""
    channels = proba.shape[-1]
    if channels == 1:
        return (uniform[..., None] < proba).astype(proba.dtype) - 0.5
    cumulative = proba @ jnp.triu(jnp.ones((channels, channels), proba.dtype))  # on a CPU, faster than cumsum
    label = (cumulative[..., :-1] <= uniform[..., None] * cumulative[..., -1:]).sum(axis=-1)
    return jax.nn.one_hot(label, channels, dtype=proba.dtype) - 1 / channels


def _swap_classes(
    fields: Float[Array, "rows channels"],
    labels: Float[Array, "rows chains channels"],
    weights: Float[Array, "features chains channels"],
    uniform: Float[Array, "3 chains"],
) -> tuple[Float[Array, "rows chains channels"], Float[Array, "features chains channels"]]:
    """Offer to exchange two classes throughout. The couplings cannot tell, so the fields alone decide."""
    channels = fields.shape[1]
    if channels == 1:
        axis = jnp.full((uniform.shape[1], 1), 2**0.5, fields.dtype)
    else:
        first = (uniform[0] * channels).astype(jnp.int32)
        second = (first + 1 + (uniform[1] * (channels - 1)).astype(jnp.int32)) % channels
        axis = jax.nn.one_hot(first, channels, dtype=fields.dtype) - jax.nn.one_hot(
            second, channels, dtype=fields.dtype
        )
    # The exchange is the reflection x − (x · axis) axis.
    along = (labels * axis[None]).sum(axis=2)
    gain = -(along * (fields @ axis.T)).sum(axis=0)
    taken = (axis * (uniform[2] < jax.nn.sigmoid(gain))[:, None])[None]
    return labels - along[..., None] * taken, weights - (weights * taken).sum(axis=2, keepdims=True) * taken


def _move_clusters(
    clusters: Clusters,
    labels: Float[Array, "rows chains channels"],
    mean: Float[Array, "features chains channels"],
    uniform: Float[Array, "clusters chains"],
) -> Float[Array, "clusters chains channels"]:
    """In turn, give each cluster whose rows all have one label a new one, drawn given all the other labels.

    Returns each cluster's new label less its old.
    """
    channels = labels.shape[2]
    unanimous_square = 0.25 if channels == 1 else 1 - 1 / channels  # the squared length of a label
    pulls = clusters.fields[:, None, :] + _each_chain(to_rows, clusters.features, mean)
    sums = _each_chain(to_rows, clusters.members, labels)

    def move(place: Array, moves: Array) -> Array:
        couplings, overlaps = clusters.couplings[place], clusters.overlaps[place]
        total, size = sums[place] + jnp.tensordot(overlaps, moves, 1), overlaps[place]
        label = total / size
        # One dissenter shortens the sum by at least half a label's squared length.
        unanimous = (total * label).sum(axis=1) > (size - 0.5) * unanimous_square
        logits = pulls[place] + jnp.tensordot(couplings, moves, 1) - couplings[place] * label
        return moves.at[place].set(unanimous[:, None] * (_choose(_normalise(logits)[0], uniform[place]) - label))

    return jax.lax.fori_loop(0, clusters.used, move, jnp.zeros_like(pulls))


def _each_chain(
    product: Callable[[Layout, Array], Array], layout: Layout, array: Float[Array, "_inner chains channels"]
) -> Float[Array, "_outer chains channels"]:
    """One pass over the matrix serves all the chains and channels."""
    return product(layout, array.reshape(len(array), -1)).reshape(-1, *array.shape[1:])
