"""EP for all of a scope's tags. They share the features' layout, and the same sweeps run with one more axis."""

from functools import partial
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Array, Float

from pp_scope.inference.ep.driver import COARSE, is_strong, marginals
from pp_scope.inference.ep.layout import STRONG_COUPLING, Problem, lay_out
from pp_scope.inference.ep.loop import Findings, iterate, precise_jax
from pp_scope.inference.layout import pad, to_channels
from pp_scope.inference.posterior import Posterior
from pp_scope.network.tags import TagNetworks

#: Tags are solved in groups of this many, so that any number of them shares one compilation, in bounded memory.
GROUP = 8
_MAX_SWEEPS, _DAMPING = 1000, 0.9


def solve_together(networks: TagNetworks) -> list[Posterior]:
    """As `solve` on each tag's network, at `COARSE` precision."""
    dtype, found = COARSE.dtype, []
    problem = lay_out(networks.shared, dtype, COARSE.quadrature_threshold)
    # Under ρ = 1 no pattern of labels can sustain itself, and EP needs no correction, which each tag would pay for.
    mild = networks.coupling_strength < 1 and problem.self_couplings.max() <= STRONG_COUPLING
    for start in range(0, len(networks), GROUP):
        group = [networks[tag] for tag in range(start, min(start + GROUP, len(networks)))]
        scores = np.stack([pad(to_channels(each.logits), len(problem.scores), dtype) for each in group])
        with precise_jax():
            runs = jax.device_get(_iterate(problem, np.resize(scores, (GROUP, *scores.shape[1:]))))
        for place, network in enumerate(group):
            run = jax.tree.map(itemgetter(place), runs)
            correct = not mild and is_strong(network, problem, run, _DAMPING)
            found.append(marginals(network, problem, run, float(dtype(COARSE.tolerance)), correct))
    return found


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _iterate(problem: Problem, scores: Float[Array, "rows channels"]) -> Findings:
    """Each tag takes its own steps, and stops when it has converged."""
    damping, tolerance = COARSE.dtype(_DAMPING), COARSE.dtype(COARSE.tolerance)
    return iterate(problem._replace(scores=scores), np.int32(_MAX_SWEEPS), damping, tolerance, COARSE.nodes).found
