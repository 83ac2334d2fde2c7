"""The No-U-Turn sampler on the NumPyro model: four chains, float64, in the space of row scores.

With A diag(σ) = U S Vᵀ, the labels see the standardised weights ε only through Vᵀε, which has at most as many rows as
the scope. Every other direction keeps its prior, exactly, and need not be sampled.

NumPyro's kernel is compiled here with the network as an argument and its shape padded, so that scopes share
a few compilations and a long-lived process does not grow. The chains are vectorised: they need no extra
device, and one pass over the loadings serves all four.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from pp_scope.errors import InputError
from pp_scope.inference.chains import CHAINS, DRAWS, Draw, observe, sample
from pp_scope.inference.gibbs import Gibbs
from pp_scope.inference.potts import LabelModel
from pp_scope.io.progress import Advance
from pp_scope.model import scores_model  # before NumPyro itself: it explains a failed import
from pp_scope.network import Floats, Mixture

# isort: split
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

#: Each row adds K − 1 dimensions.
MAX_ROWS, MAX_DIMENSIONS = 2000, 8000
#: The positions are kept, so chains are doubled only while each stays under both of these.
MAX_DRAWS, MAX_CELLS = 4 * DRAWS, 5_000_000
#: Eigenvalues under this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-12
#: Transitions are made so many at a time, so that progress shows and an interrupt is heard.
_ROUND = 50


class Nuts:
    """A `Sampler`. Its chains begin at a draw of the parameters given labels from ``starts``."""

    method = "nuts"

    def __init__(
        self, model: LabelModel, starts: Floats, warmup: int, rng: np.random.Generator, advance: Advance
    ) -> None:
        network, k = model.network, len(model.fields)
        rows, limit = np.flatnonzero(network.row_weights), min(MAX_ROWS, MAX_DIMENSIONS // (k - 1))
        if len(rows) > limit:
            raise InputError(
                f"NUTS takes at most {limit:,} rows with {k} classes, not {len(rows):,}; `method='gibbs'` takes any"
            )
        self.model, self.rng, self.warmup, self.design = model, rng, warmup, network.design.take_rows(rows)
        values, vectors = np.linalg.eigh(self.design.couplings())
        kept = np.flatnonzero(values > _RANK_TOLERANCE * values.max(initial=0.0))
        self._dual = vectors[:, kept] / np.sqrt(values[kept])  # U S⁻¹
        self._known = np.tile((model.known_weights - self.design.mean) @ model.contrasts.T / k, CHAINS)
        gibbs = Gibbs(model, starts, 0, rng, advance)
        self.dimensions = gibbs.dimensions - (len(self._known) - len(kept)) * (k - 1)
        self.most_draws = min(MAX_DRAWS, MAX_CELLS / max(self.dimensions, 1))

        # Padded rows add a constant to the log density, unless there is a mixture; padded directions keep their prior.
        extra, spare = 0 if network.mixture else _padding(len(rows)), _padding(len(kept))
        loadings = np.pad(self._dual * values[kept], ((0, extra), (0, spare)))
        position = {"standard": rng.standard_normal((CHAINS, loadings.shape[1], k - 1))}
        first = self._dual.T @ self.design.dot(gibbs.last.weights + self._known)
        position["standard"][:, : len(kept)] = first.reshape(-1, CHAINS, k - 1).swapaxes(0, 1)
        if mixture := network.mixture:
            moves = gibbs.last.centres - mixture.centres
            shift = moves.mean(axis=1, keepdims=True) * (mixture.shift_variance > 0)
            scales = np.sqrt([mixture.shift_variance, *[mixture.centre_variance] * k])
            position["moves"] = np.hstack([shift, moves - shift]) / np.where(scales > 0, scales, np.inf)
            position["mix"] = np.zeros((CHAINS, k - 1))
        priors = mixture and vars(mixture.replace(points=mixture.points[rows]))
        with jax.enable_x64(True):
            self._arrays = jax.device_put((np.pad(network.prior_logits[rows], ((0, extra), (0, 0))), loadings, priors))
            self._state = _start(self._arrays, position, rng.integers(2**31, size=CHAINS), warmup)
            for done in range(0, warmup, _ROUND):
                self._run(size := min(_ROUND, warmup - done))
                advance(size)
            if not mixture:
                adapted = self._state.adapt_state
                shared = jax.device_put(np.full(CHAINS, _shared_step(np.asarray(adapted.step_size))))
                self._state = self._state._replace(adapt_state=adapted._replace(step_size=shared))
        self._made: list[Any] = []  # Copies share it, and so replay these transitions.
        self._place = 0

    def draw(self) -> Draw:
        if self._place == len(self._made):
            record = self._run(_ROUND)
            self._made += [jax.tree.map(itemgetter(np.s_[:, place]), record) for place in range(_ROUND)]
        (sites, stats), design = self._made[self._place], self.design
        self._place += 1
        # A draw from the prior, with its part in the sampled directions replaced (Matheron's rule).
        weights = np.sqrt(design.variance)[:, None] * self.rng.standard_normal(self._known.shape)
        missing = np.hstack(sites["standard"][:, : self._dual.shape[1]]) - self._dual.T @ design.dot(weights)
        weights += design.variance[:, None] * design.transpose_dot(self._dual @ missing) - self._known
        centres = sites.get("centres", np.zeros((CHAINS, len(self.model.fields), 0)))
        return observe(self.model, weights, centres, sites.get("mix"), self.rng)._replace(stats=stats)

    def _run(self, size: int) -> Any:
        with jax.enable_x64(True):
            self._state, record = _transitions(self._arrays, self._state, size, self.warmup)
        return jax.device_get(record)


solve = partial(sample, Nuts)


def _model(prior_logits: Any, loadings: Any, priors: dict[str, Any] | None) -> None:
    scores_model(prior_logits, loadings, Mixture(**priors) if priors else None)


def _kernel(arrays: Any, position: Any, seed: Any, warmup: int) -> tuple[Any, Callable[[Any], Any]]:
    start, transition = hmc(partial(potential_energy, _model, arrays, {}), algo="NUTS")
    # With words alone the curvature is at most the prior's, which is 1 in every direction, so the mass matrix needs no
    # tuning. The density is then close to Gaussian, for which the best acceptance rate is under the usual 0.8.
    settings = {"step_size": 0.3, "adapt_mass_matrix": False, "target_accept_prob": 0.7, "max_tree_depth": (4, 8)}
    if "mix" in position:
        settings = {"target_accept_prob": 0.9, "max_tree_depth": 8}
    return start(position, warmup, rng_key=jax.random.key(seed), **settings), transition


@partial(jax.jit, static_argnums=3)
@partial(jax.vmap, in_axes=(None, 0, 0, None))
def _start(arrays: Any, position: Any, seed: Any, warmup: int) -> Any:
    return _kernel(arrays, position, seed, warmup)[0]


@partial(jax.jit, static_argnums=3)
@partial(jax.vmap, in_axes=(None, 0, None, None))
def _transitions(arrays: Any, state: Any, size: Any, warmup: int) -> tuple[Any, Any]:
    """The state after ``size`` transitions, and their sites and statistics in the first entries of a round's arrays."""
    transition = _kernel(arrays, state.z, 0, warmup)[1]

    def step(state: Any, index: Any) -> tuple[Any, Any]:
        state = jax.lax.cond(index < size, transition, lambda same: same, state)
        stats = {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return state, (constrain_fn(_model, arrays, {}, state.z, return_deterministic=True), stats)

    return jax.lax.scan(step, state, np.arange(_ROUND))


def _shared_step(adapted: Floats) -> float:
    """One step size, since every chain waits for the longest trajectory: the median, kept off resonance.

    Most directions oscillate with period 2π, and a U-turn shows only on a trajectory between π and 2π long.
    A tree that doubles from under π to over 2π misses it, and circles for hundreds of steps.
    """
    step = float(np.median(adapted))
    steps = 2 ** np.ceil(np.log2(1.08 * np.pi / step + 1)) - 1
    return float(min(step, 1.5 * np.pi / steps))


def _padding(size: int) -> int:
    return -size % 128 if size > 32 else 32 - size
