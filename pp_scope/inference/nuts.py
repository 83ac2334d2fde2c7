"""The No-U-Turn sampler on the NumPyro model: four chains, float64, in the space of row scores.

With the loadings L = U S Vᵀ, the labels see the standardised weights ε only through Vᵀε, which has at most as many rows
as the scope. Every other direction keeps its prior, exactly, and need not be sampled.

NumPyro's kernel is compiled here with the network as an argument and its shape padded, so that scopes share
a few compilations and a long-lived process does not grow. The chains are vectorised: they need no extra
device, and one pass over the loadings serves all four.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from pp_scope.errors import InputError
from pp_scope.inference.chains import CHAINS, DRAWS, Draw, Sampler, choose, sample
from pp_scope.inference.mixture import given
from pp_scope.inference.potts import LabelModel
from pp_scope.model import scores_model  # before NumPyro itself: it explains a failed import
from pp_scope.network import Floats, Mixture, Network

# isort: split
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

#: Each row adds K − 1 dimensions.
MAX_ROWS, MAX_DIMENSIONS = 2000, 8000
#: Eigenvalues under this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-12
#: Transitions are made so many at a time: few enough for progress to show, and for an interrupt to be heard.
_ROUND = 50


class Nuts(Sampler):
    """Its chains begin near the parameters' mean given labels from ``starts``."""

    method, most_draws = "nuts", 4 * DRAWS

    def __init__(self, network: Network, starts: Sequence[Floats], warmup: int, rng: np.random.Generator) -> None:
        inside, k, mixture = np.flatnonzero(network.row_weights), network.n_classes, network.mixture
        if len(inside) > (limit := min(MAX_ROWS, MAX_DIMENSIONS // (k - 1))):
            raise InputError(
                f"NUTS takes at most {limit:,} rows with {k} classes, not {len(inside):,}; `method='gibbs'` takes any"
            )
        self.model, self.rng, self.warmup = (model := LabelModel(network)), rng, warmup
        values, vectors = np.linalg.eigh(model.loadings.couplings())
        kept = values > _RANK_TOLERANCE * values.max(initial=0.0)
        self._dual = vectors[:, kept] / np.sqrt(values[kept])  # U S⁻¹

        # The known rows' pull on the weights is in the fields, so only a mixture still needs those rows. Without one,
        # padded rows add a constant to the log density. Padded directions keep their prior.
        rows = np.append(model.rows, np.setdiff1d(inside, model.rows))
        logits = np.vstack([model.fields.T, network.logits[rows[len(model.rows) :]]])
        logits = np.pad(logits, ((0, 0 if mixture else _padding(len(rows))), (0, 0)))
        loadings = np.pad(self._dual * values[kept], ((0, len(logits) - len(values)), (0, _padding(kept.sum()))))

        labels = choose(self.first_probabilities(starts), rng)
        position = {"standard": rng.normal(loadings[: len(values)].T @ labels.mT @ model.contrasts.T)}
        if mixture:  # Each move is at its mean where the rows' pull on it balances its prior's.
            counts, sums = model.tally(labels)
            pull = mixture.precision * (sums - counts * given(mixture, counts, sums).centres)
            shift = mixture.shift_variance**0.5 * pull.sum(axis=1, keepdims=True)
            position |= {
                "moves": np.hstack([shift, mixture.centre_variance**0.5 * pull]),
                "mix": np.zeros((CHAINS, k - 1)),
            }
        with jax.enable_x64(True):
            self._arrays = jax.device_put(
                (logits, loadings, mixture and vars(mixture) | {"points": mixture.points[rows]})
            )
            self._state = _start(self._arrays, position, rng.integers(2**31, size=CHAINS), warmup)
        for _ in range(0, warmup, _ROUND):
            self._round()
        self._waiting: list[Any] = []

    def _round(self) -> list[Any]:
        """The sites and the statistics of each of the next transitions."""
        with jax.enable_x64(True):
            self._state, record = _transitions(self._arrays, self._state, self.warmup)
        record = jax.device_get(record)
        return [jax.tree.map(itemgetter(np.s_[:, place]), record) for place in range(_ROUND)]

    def draw(self) -> Draw:
        (sites, stats), *self._waiting = self._waiting or self._round()
        loadings, dual = self.model.loadings, self._dual
        # A draw from the prior, with its part in the sampled directions replaced (Matheron's rule).
        sampled = np.hstack(sites["standard"][:, : dual.shape[1]])
        weights = self.rng.standard_normal((len(loadings.offsets), sampled.shape[1]))
        weights += loadings.transpose_dot(dual @ (sampled - dual.T @ loadings.dot(weights)))
        return self.labelled(weights, sites.get("centres"), sites.get("mix"), stats)


solve = partial(sample, Nuts)


def _model(prior_logits: Any, loadings: Any, priors: dict[str, Any] | None) -> None:
    scores_model(prior_logits, loadings, Mixture(**priors) if priors else None)


def _kernel(arrays: Any, position: Any, seed: Any, warmup: int) -> tuple[Any, Callable[[Any], Any]]:
    start, transition = hmc(partial(potential_energy, _model, arrays, {}), algo="NUTS")
    # With words alone the curvature is at most the prior's, which is 1 in every direction, so the mass matrix needs no
    # tuning. The density is then close to Gaussian, for which the best acceptance rate is under the usual 0.8.
    # Most directions oscillate with period 2π, and a deeper tree could pass their U-turn unseen, and circle.
    settings = {"step_size": 0.3, "adapt_mass_matrix": False, "target_accept_prob": 0.7, "max_tree_depth": 4}
    if "mix" in position:
        settings = {"target_accept_prob": 0.9, "max_tree_depth": 8}
    return start(position, warmup, rng_key=jax.random.key(seed), **settings), transition


@partial(jax.jit, static_argnums=3)
@partial(jax.vmap, in_axes=(None, 0, 0, None))
def _start(arrays: Any, position: Any, seed: Any, warmup: int) -> Any:
    return _kernel(arrays, position, seed, warmup)[0]


@partial(jax.jit, static_argnums=2)
@partial(jax.vmap, in_axes=(None, 0, None))
def _transitions(arrays: Any, state: Any, warmup: int) -> tuple[Any, Any]:
    """The state after a round of transitions, and their sites and statistics."""
    transition = _kernel(arrays, state.z, 0, warmup)[1]

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = transition(state)
        stats = {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return state, (constrain_fn(_model, arrays, {}, state.z, return_deterministic=True), stats)

    return jax.lax.scan(step, state, length=_ROUND)


def _padding(size: int) -> int:
    return -size % 128 if size > 32 else 32 - size
