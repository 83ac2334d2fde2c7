"""What EP believes about the labels and the weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Beliefs(NamedTuple):
    """All that the next sweep needs. The weights' means follow from these in closed form."""

    fields: Float[Array, "rows channels"]  # the labels' beliefs, as logits
    corrections: Float[Array, "edges channels"]  # each listed edge's message, less its closed form
    shifts: Float[Array, "refined channels"]  # each refined weight's mean, less its closed form
    widths: Float[Array, "refined channels"]  # its standard deviation over the prior's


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
