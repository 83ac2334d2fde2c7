"""Drive the compiled sampler: hold the chains' state, feed it random numbers, and fetch its sums."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy, deepcopy
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from pp_scope.inference.gibbs.batches import Batch
from pp_scope.inference.gibbs.tally import Sums, Watch, run_round
from pp_scope.inference.gibbs.target import DTYPE, lay_out_target
from pp_scope.inference.layout import pad, round_up, to_channels
from pp_scope.inference.potts import LabelModel
from pp_scope.io.progress import Advance
from pp_scope.network import Floats

#: A round has at most this many draws, and this many random numbers: progress shows, and an interrupt is heard.
_ROUND_DRAWS, _ROUND_CELLS = 32, 2**22


class Stretch(NamedTuple):
    """What some consecutive draws measured."""

    batch: Batch
    trace: Floats  # (chains, draws, 1 + probes)
    weight_sums: Floats  # (2, D, channels): Σ and Σ² over all chains of the conditional means, less a constant


class Runner:
    """The state is ``weights``, (features, chains, channels): the u of `kernel`, padded.

    The random numbers come from NumPy, which on a CPU makes normal ones several times faster than JAX.
    """

    def __init__(
        self, model: LabelModel, starts: Sequence[Floats], rng: np.random.Generator, probes: Sequence[Floats]
    ) -> None:
        self._model, self._rng, self._probes = model, rng, probes
        # With two classes the channel holds p₁, and p · probe = p₁ (probe₁ − probe₀) + probe₀.
        self._constants = [0.0, *(probe[model.rows, 0].sum() * (probe.shape[1] == 2) for probe in probes)]
        self.use(sparse.csr_array((0, model.network.n_rows)), starts[0])
        means = np.stack([self._mean_given(rng.multinomial(1, proba).astype(float)) for proba in starts], axis=1)
        scale = np.sqrt(np.asarray(self._target.variance))[:, None, None]
        self.weights = np.asarray(pad(means, len(scale), DTYPE))
        self.weights += scale * rng.standard_normal(self.weights.shape, DTYPE)

    def use(self, clusters: sparse.csr_array, typical: Floats) -> None:
        """From now on move these clusters, and sum squares about the values that probabilities ``typical`` give."""
        model, target = self._model, lay_out_target(self._model, clusters)
        (n_rows, channels), mean = target.fields.shape, self._mean_given(typical)
        logits, leading = (
            to_channels(model.fields) + model.network.design.dot(mean),
            to_channels(typical).argmax(axis=1),
        )
        probes = np.zeros((round_up(len(self._probes)), n_rows, channels), DTYPE)
        for probe, values in zip(probes, self._probes, strict=False):
            probe[model.rows] = to_channels(values)[model.rows]
        watch = Watch(
            leading=pad(leading, n_rows, np.int32),
            score=pad(logits[np.arange(len(logits)), leading], n_rows, DTYPE),
            weight_mean=pad(mean, len(target.variance), DTYPE),
            probes=pad(probes, len(probes), DTYPE),
        )
        self._target, self._watch = jax.device_put((target, watch))

    def run(self, count: int, advance: Advance | None = None) -> Stretch:
        """Make ``count`` draws in every chain."""
        (n_rows, n_features), (_, chains, channels) = self._model.network.design.values.shape, self.weights.shape
        by_row = len(self._target.free), chains
        shapes = (*by_row, channels), by_row, by_row, self.weights.shape, self.weights.shape
        sums, weights = Sums(*jax.device_put([np.zeros(shape, DTYPE) for shape in shapes])), self.weights
        length = int(np.clip(_ROUND_CELLS // self.weights.size, 1, _ROUND_DRAWS))
        traces = [np.empty((0, chains, 1 + len(self._watch.probes)))]
        noises = self._noises(length, min(length, count))
        for done in range(0, count, length):
            size = min(length, count - done)
            with jax.enable_x64(False), jax.default_matmul_precision("highest"):
                weights, sums, trace = run_round(self._target, self._watch, weights, sums, noises, np.int32(size))
            noises = self._noises(length, min(length, count - done - size))  # while the round runs
            traces.append(np.asarray(trace)[:size])
            if advance:
                advance(size)
        self.weights = np.asarray(weights)
        proba, score, score_squared, *moments = (np.asarray(total) for total in sums)
        return Stretch(
            Batch(count, proba[:n_rows].copy(), score[:n_rows].astype(float), score_squared[:n_rows].astype(float)),
            np.concatenate(traces).swapaxes(0, 1)[:, :, : len(self._constants)] + self._constants,
            np.stack([moment[:n_features].sum(axis=1, dtype=float) for moment in moments]),
        )

    def fork(self) -> Runner:
        """A copy that runs on by itself."""
        other = copy(self)
        other._rng = deepcopy(self._rng)
        return other

    def _noises(self, length: int, count: int) -> tuple[np.ndarray, ...]:
        """The fields of ``length`` stacked `Noise` tuples, of which ``count`` are filled."""
        normal = np.empty((length, *self.weights.shape), DTYPE)
        self._rng.standard_normal(dtype=DTYPE, out=normal[:count])
        sizes = len(self._target.free), len(self._target.clusters.fields), 3
        return normal, *(self._rng.random((length, size, self.weights.shape[1]), DTYPE) for size in sizes)

    def _mean_given(self, proba: Floats) -> Floats:
        model = self._model
        return to_channels(model.weights_given(model.complete(proba[model.rows])) - model.known_weights)
