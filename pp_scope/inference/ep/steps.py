"""The step rule: how far to go from the old beliefs towards a sweep's proposal. It never decides when to stop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pp_scope.inference.ep.beliefs import Beliefs

#: An update that undoes more than this share of the last one is an oscillation.
_REVERSAL = 0.5
#: The step shrinks by the first factor at each oscillation, and otherwise grows back by the second.
_SHRINK, _GROW = 0.5, 1.1
#: Momentum begins after this many sweeps, by when most scopes have settled in their mode.
_PLAIN_SWEEPS, _MOMENTUM = 8, 0.7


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
