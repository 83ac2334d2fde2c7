"""The No-U-Turn sampler on the NumPyro model: four chains, float64, in the space of row scores.

NumPyro's kernel is compiled here with the network as an argument and its shape padded, so that scopes share
a few compilations and a long-lived process does not grow. The chains are vectorised: they need no extra
device, and one pass over the loadings serves all four.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference.gibbs.chains import heaviest_starts, settled
from pp_scope.inference.gibbs.mixture import Conjugate, Draw, MixtureChains
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.inference.rowspace import RowSpace
from pp_scope.inference.sampling import CHAINS, DRAWS, MAX_R_HAT, MIN_ESS, WARMUP, check_settings, row_limit
from pp_scope.io.progress import Advance
from pp_scope.model import network_model, scores_model  # before NumPyro itself: it explains a failed import
from pp_scope.network import Floats, Network

# isort: split
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.distributions.transforms import StickBreakingTransform
from numpyro.infer import NUTS
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

_ROUND = 50
_TREE_DEPTHS = 4, 8  # in warm-up, and after it


def solve(network: Network, *, draws: int = DRAWS, warmup: int = WARMUP, seed: int = 0) -> Posterior:
    """Marginals from four chains of ``draws`` each, started from labels drawn from the prior's logits.

    Chains can agree and still miss a mode; ``pp_scope.audit.audit`` looks for those.
    """
    check_settings(draws, warmup, seed)
    if network.mixture:
        starts = heaviest_starts(network)
        chains_ = MixtureChains(network, starts, 0, MixtureNuts(network, starts, warmup, seed))
        found, divergences = settled(chains_, draws), chains_.source.divergences
        failure = f"NUTS diverged {divergences} times. Use method='gibbs'."
        return replace(found, status=Status.EXHAUSTED, failure=failure) if divergences else found
    start = softmax(network.prior_logits, axis=1)
    chains = Chains(network, [start] * CHAINS, warmup, seed)
    chains.extend(draws)
    watched = np.concatenate([chains.draws.reshape(CHAINS, draws, -1), chains.stats["lp"][..., None]], axis=2)
    with np.errstate(all="ignore"):  # a chain that never moves gives NaN, which fails below
        r_hat = np.max(split_gelman_rubin(watched))
        # Antithetic chains can drive this estimate's denominator below zero: they mix well.
        ess = np.abs(effective_sample_size(watched)).min()
    divergences = int(chains.stats["diverging"].sum())
    if r_hat <= MAX_R_HAT and ess >= MIN_ESS and not divergences:
        return chains.space.posterior(chains.draws)
    failure = (
        f"NUTS did not converge (R-hat {r_hat:.3f}, effective sample size {ess:.0f}, {divergences} "
        "divergences). Raise draws, or run an audit to look for competing modes."
    )
    return replace(chains.space.posterior(chains.draws, Status.EXHAUSTED), failure=failure)


class Chains:
    """Warmed-up chains that can be extended. Each starts from labels drawn from one (n, K) array of ``starts``.

    ``draws`` holds coordinates of ``space``; ``stats`` holds (chains, draws) arrays under ArviZ's names.
    ``advance`` is called with the number of transitions that each chain has just made.
    """

    def __init__(
        self,
        network: Network,
        starts: Sequence[Floats],
        warmup: int,
        seed: int,
        advance: Advance | None = None,
    ) -> None:
        n_rows, limit = np.count_nonzero(network.row_weights), row_limit(network.n_classes)
        if n_rows > limit:
            raise InputError(
                f"NUTS takes at most {limit:,} rows with {network.n_classes} classes, and this network has "
                f"{n_rows:,}; use method='gibbs' or 'ep'"
            )
        self.space = space = RowSpace(network)
        self.warmup = warmup
        # Padded rows add a constant to the log density, and padded directions keep their prior.
        rows, directions = (_padded(size) for size in space.loadings.shape)
        rng = np.random.default_rng(seed)
        positions = rng.standard_normal((len(starts), directions, network.n_classes - 1))
        positions[:, : space.loadings.shape[1]] = [space.draw_given(proba, rng) for proba in starts]
        with jax.enable_x64(True):
            arrays = _pad(space.prior_logits, rows), _pad(space.loadings, rows, directions)
            self._arrays = jax.device_put(arrays)
            self._state = _start(self._arrays, positions, rng.integers(2**31, size=len(starts)), warmup)
            self._run(warmup, advance)
            adapted = self._state.adapt_state
            shared = jax.device_put(np.full(len(starts), _shared_step(np.asarray(adapted.step_size))))
            self._state = self._state._replace(adapt_state=adapted._replace(step_size=shared))
        self.draws = np.empty((len(starts), 0, space.loadings.shape[1], network.n_classes - 1))
        self.stats: dict[str, Any] = {}

    def extend(self, count: int, advance: Advance | None = None) -> None:
        """Add ``count`` draws to every chain."""
        rounds = self._run(count, advance)
        self.draws = np.concatenate([self.draws, *(part.pop("draws") for part in rounds)], axis=1)
        parts = [self.stats, *rounds] if self.stats else rounds
        self.stats = {name: np.concatenate([part[name] for part in parts], axis=1) for name in rounds[0]}

    def _run(self, count: int, advance: Advance | None) -> list[dict[str, Any]]:
        """Run in short rounds, so that progress shows and an interrupt is heard."""
        rounds = []
        for done in range(0, count, _ROUND):
            size = min(_ROUND, count - done)
            with jax.enable_x64(True):
                self._state, record = _transitions(self._arrays, self._state, size, self.warmup)
            record = {name: np.asarray(values)[:, :size] for name, values in record.items()}
            rounds.append(record | {"draws": record["draws"][:, :, : self.space.loadings.shape[1]]})
            if advance:
                advance(size)
        return rounds


class MixtureNuts:
    """NumPyro's own kernel on `network_model`, as a source of draws for `MixtureChains`. It tunes its mass matrix."""

    method = "nuts"

    def __init__(self, network: Network, starts: Sequence[Floats], warmup: int, seed: int) -> None:
        mixture, rng = network.mixture, np.random.default_rng(seed)
        assert mixture is not None
        first = Conjugate(network, rng).draw(np.stack([start.T for start in starts]))
        scales = np.sqrt([mixture.shift_variance, *[mixture.centre_variance] * network.n_classes])
        moves = np.hstack([first.shift, first.centres - mixture.centres - first.shift]) / np.maximum(scales, 1e-9)
        kernel = NUTS(partial(network_model, network), target_accept_prob=0.9, max_tree_depth=8)
        with jax.enable_x64(True):
            sites = {"moves": moves, "mix": StickBreakingTransform().inv(first.mix)}
            if width := len(network.design.variance):
                sites["standard"] = rng.standard_normal((len(starts), width, network.n_classes - 1))
            self._state = kernel.init(jax.random.split(jax.random.key(seed), len(starts)), warmup, sites)
            named = jax.vmap(kernel.postprocess_fn((), {}))
            self._step = jax.jit(lambda state: ((after := kernel.sample(state, (), {})), named(after.z)))
            for _ in range(warmup):
                self._state = self._step(self._state)[0]
        self.divergences: int | None = 0

    def fork(self) -> MixtureNuts:
        return copy(self)

    def draw(self, proba: Floats) -> Draw:
        """The labels are summed out, so ``proba`` is not needed."""
        with jax.enable_x64(True):
            self._state, sites = self._step(self._state)
        self.divergences = (self.divergences or 0) + int(np.asarray(self._state.diverging).sum())
        return Draw(*(np.asarray(sites[name]) for name in Draw._fields))


def _kernel(arrays: Any, position: Any, seed: Any, warmup: int) -> tuple[Any, Callable[[Any], Any]]:
    def potential(standard: Any) -> Any:
        return -log_density(scores_model, arrays, {}, {"standard": standard})[0]

    start, transition = hmc(potential, algo="NUTS")
    # The curvature is at most the prior's, which is 1 in every direction: the mass matrix needs no tuning.
    # The density is close to Gaussian, for which the best acceptance rate is under the usual 0.8.
    settings = {"step_size": 0.3, "adapt_mass_matrix": False, "target_accept_prob": 0.7}
    state = start(position, warmup, rng_key=jax.random.key(seed), max_tree_depth=_TREE_DEPTHS, **settings)
    return state, transition


@partial(jax.jit, static_argnums=3)
@partial(jax.vmap, in_axes=(None, 0, 0, None))
def _start(arrays: Any, position: Any, seed: Any, warmup: int) -> Any:
    return _kernel(arrays, position, seed, warmup)[0]


@partial(jax.jit, static_argnums=3)
@partial(jax.vmap, in_axes=(None, 0, None, None))
def _transitions(arrays: Any, state: Any, count: Any, warmup: int) -> tuple[Any, dict[str, Any]]:
    """The state after ``count`` transitions, and their record in the first entries of a round's arrays."""
    transition = _kernel(arrays, state.z, 0, warmup)[1]

    def step(state: Any, index: Any) -> tuple[Any, dict[str, Any]]:
        state = jax.lax.cond(index < count, transition, lambda same: same, state)
        return state, {
            "draws": state.z,
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }

    return jax.lax.scan(step, state, np.arange(_ROUND))


def _shared_step(adapted: Floats) -> float:
    """One step size, since every chain waits for the longest trajectory: the median, kept off resonance.

    Most directions oscillate with period 2π, and a U-turn shows only on a trajectory between π and 2π long.
    A tree that doubles from under π to over 2π misses it, and circles for hundreds of steps.
    """
    step = float(np.median(adapted))
    steps = 2 ** np.ceil(np.log2(1.08 * np.pi / step + 1)) - 1
    return float(min(step, 1.5 * np.pi / steps))


def _padded(size: int) -> int:
    return 32 if size <= 32 else -(-size // 128) * 128


def _pad(matrix: Floats, rows: int, columns: int | None = None) -> Floats:
    padded = np.zeros((rows, columns or matrix.shape[1]))
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded
