"""Running sums over draws, so that memory does not grow with their number, and the compiled loop that fills them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.gibbs.kernel import Draw, Noise, Target, draw


class Watch(NamedTuple):
    """What to measure in each draw. Squares are summed about a typical value, or single precision would lose them."""

    leading: Int[Array, " rows"]  # the channel whose logit is each row's score
    score: Float[Array, " rows"]
    weight_mean: Float[Array, "features channels"]
    probes: Float[Array, "probes rows channels"]  # each is summed against every draw's probabilities


class Sums(NamedTuple):
    proba: Float[Array, "rows chains channels"]
    score: Float[Array, "rows chains"]
    score_squared: Float[Array, "rows chains"]
    weight_mean: Float[Array, "features chains channels"]
    weight_mean_squared: Float[Array, "features chains channels"]


@partial(jax.jit, donate_argnames="sums")
def run_round(
    target: Target,
    watch: Watch,
    weights: Float[Array, "features chains channels"],
    sums: Sums,
    noises: tuple[Array, ...],
    count: Int[Array, ""],
) -> tuple[Float[Array, "features chains channels"], Sums, Float[Array, "round chains traced"]]:
    """Make ``count`` draws, one for each of the first entries in the fields of a stacked `Noise`.

    The trace holds each draw's log density, and then its probes.
    """

    def step(index: Array, carried: tuple[Array, Sums, Array]) -> tuple[Array, Sums, Array]:
        weights, sums, trace = carried
        weights, seen = draw(target, weights, Noise(*(noise[index] for noise in noises)))
        traced = jnp.column_stack([seen.log_density, jnp.einsum("rck,prk->cp", seen.proba, watch.probes)])
        return weights, jax.tree.map(jnp.add, sums, _terms(watch, seen)), trace.at[index].set(traced)

    trace = jnp.zeros((len(noises[0]), weights.shape[1], 1 + len(watch.probes)), weights.dtype)
    return jax.lax.fori_loop(0, count, step, (weights, sums, trace))


def _terms(watch: Watch, seen: Draw) -> Sums:
    score = jnp.take_along_axis(seen.logits, watch.leading[:, None, None], axis=2)[..., 0] - watch.score[:, None]
    mean = seen.weight_mean - watch.weight_mean[:, None, :]
    return Sums(seen.proba, score, score**2, mean, mean**2)
