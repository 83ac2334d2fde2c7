"""EP's messages between the labels and a `Mixture`: the mathematics alone. docs/inference.md derives them.

Row j's site is Gaussian in each centre, and counts the row in each class by its probability. Taking that out gives the
cavity, under which the row's factor is a mixture of K Gaussians, whose weights are the new probabilities.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import DTypeLike

from pp_scope.inference.layout import pad, round_up
from pp_scope.network import Network
from pp_scope.network.mixture import given, left_out, quick_messages

#: Up to this many rows × classes × directions, each row gets its own cavity. Beyond, one row hardly moves a centre.
_CAVITY_CELLS = 2**21


class Points(NamedTuple):
    """A `Mixture`, padded. Padded directions have no variance, and add the same to every class."""

    points: Float[Array, "rows directions"]
    inside: Float[Array, "rows 1"]
    centres: Float[Array, "classes directions"]
    shift_variance: Float[Array, "1 directions"]
    centre_variance: Float[Array, "1 directions"]
    precision: Float[Array, ""]
    prior_counts: Float[Array, "1 classes"]
    whole_cavities: Bool[Array, ""] | None  # None where they would take too much memory


def lay_out_points(network: Network, n_rows: int, dtype: DTypeLike) -> Points | None:
    if (mixture := network.mixture) is None:
        return None
    width = round_up(max(mixture.points.shape[1], 8), steps=2)

    def wide(array: np.ndarray, rows: int) -> Array:
        return pad(np.pad(np.atleast_2d(array), ((0, 0), (0, width - array.shape[-1]))), rows, dtype)

    return Points(
        points=wide(mixture.points, n_rows),
        inside=pad(network.row_weights[:, None] > 0, n_rows, dtype),
        centres=wide(mixture.centres, network.n_classes),
        shift_variance=wide(mixture.shift_variance, 1),
        centre_variance=wide(mixture.centre_variance, 1),
        precision=np.asarray(mixture.precision, dtype),  # type: ignore[arg-type]
        prior_counts=pad(mixture.prior_counts[None], 1, dtype),
        whole_cavities=np.True_ if n_rows * network.n_classes * width <= _CAVITY_CELLS else None,  # type: ignore[arg-type]
    )


def point_messages(mixture: Points, proba: Float[Array, "rows channels"]) -> Float[Array, "rows channels"]:
    """What the other rows, through the centres and the class mix, add to each row's logits."""
    two = proba.shape[1] == 1
    proba = mixture.inside * (jnp.hstack([1 - proba, proba]) if two else proba)
    counts, sums = proba.sum(axis=0)[:, None], proba.T @ mixture.points

    def under_cavity(point: Array, own: Array) -> Array:
        return left_out(mixture, point[None, :], own[:, None], counts, sums)

    def quick() -> Array:
        return quick_messages(mixture, mixture.points, proba, given(mixture, counts, sums))

    if mixture.whole_cavities is None:
        logits = quick()
    else:
        logits = jax.lax.cond(mixture.whole_cavities, lambda: jax.vmap(under_cavity)(mixture.points, proba), quick)
    logits += jnp.log(mixture.prior_counts + jnp.maximum(counts.T - proba, 0))
    logits = mixture.inside * (logits - logits.max(axis=1, keepdims=True))
    return logits[:, 1:] - logits[:, :1] if two else logits
