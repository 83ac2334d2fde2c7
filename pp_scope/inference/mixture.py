"""A `Mixture` given its labels, and the search for its heaviest mode. docs/inference.md derives both.

`given`, `log_densities`, `left_out` and `mean_field` take NumPy's arrays or JAX's, with any leading axes, so that
every backend shares them. The rest is NumPy, and compiles nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import gammaln, polygamma

from pp_scope.network import RULED_OUT, Floats, Mixture, Network

#: The search ends once this many moves for each class have found nothing heavier, or after the second number in all.
PATIENCE, _MOST_MOVES = 6.0, 160
#: It reads at most this many rows, and settles each start by at most this many sweeps, to this tolerance.
_SEARCH_ROWS, _SEARCH_SWEEPS, _SEARCH_TOLERANCE = 2048, 30, 1e-2
#: As many moves are settled at once as have this many probabilities, up to the second number.
_ROUND_CELLS, _ROUND_MOVES = 2**15, 16
#: A gain of under this many nats is the same mode, settled a little further.
_GAIN = 0.05
#: The logit by which a move puts a row into a class or out of it.
_MOVE = 10.0
#: The linear response takes the cube of classes × directions, and is left out beyond this many.
_MOST_PARAMETERS = 1500
#: It is summed over the rows with at least this much doubt, or an even sample of the second number of them.
_DOUBT, _MOST_ROWS = 1e-4, 4000

#: A `Mixture`, or its arrays in JAX.
Priors: TypeAlias = Any


@dataclass(frozen=True)
class Centres:
    """Marginals of a `Mixture`: of the class centres λ (K, d), and the mean of the mix π."""

    mean: Floats
    variance: Floats
    mix: Floats


class Given(NamedTuple):
    """The Gaussian posterior given the labels. Each direction is independent of the others."""

    shift: Any  # (…, 1, d), the mean of b
    shift_variance: Any
    centres: Any  # (…, K, d), the mean of λ
    centre_variance: Any
    kept: Any  # (…, K, d), the share of b that a centre follows; its own rows decide the rest


def given(priors: Priors, counts: Any, sums: Any) -> Given:
    """From each class's rows (…, K, 1) and the sum of their points (…, K, d). The labels may be soft."""
    pull = priors.precision * (sums - counts * priors.centres)
    kept = 1 / (1 + priors.precision * counts * priors.centre_variance)
    heard = priors.precision * (counts * kept).sum(axis=-2, keepdims=True)
    variance = priors.shift_variance / (1 + priors.shift_variance * heard)
    shift, own = variance * (pull * kept).sum(axis=-2, keepdims=True), priors.centre_variance * kept
    return Given(shift, variance, priors.centres + kept * shift + own * pull, own + kept**2 * variance, kept)


def log_densities(points: Any, centres: Any, variance: Any) -> Any:
    """(…, n, K): log N(z; centre, diagonal variance) of each point under each class, less a constant."""
    constant = (centres**2 / variance + variance.__array_namespace__().log(variance)).sum(axis=-1, keepdims=True)
    # In memory the classes come first, which makes NumPy's sums over them several times faster.
    return ((centres / variance) @ points.mT - (0.5 / variance) @ points.mT**2 - constant / 2).mT


def left_out(priors: Priors, point: Any, own: Any, counts: Any, sums: Any) -> Any:
    """(…, K): the log density of a point (…, 1, d) under each class, without its ``own`` shares (…, K, 1)."""
    xp = counts.__array_namespace__()
    found = given(priors, xp.maximum(counts - own, 0), sums - own * point)
    variance = 1 / priors.precision + found.centre_variance
    return -((point - found.centres) ** 2 / variance + xp.log(variance)).sum(axis=-1) / 2


def log_mix(priors: Priors, counts: Any, proba: Any) -> Any:
    """(…, n, K): the log of the class mix that the other rows lead each to expect, less a constant."""
    xp = proba.__array_namespace__()
    return xp.log(priors.prior_counts + xp.maximum(counts.mT - proba, 0))


def mean_field(priors: Priors, proba: Any, counts: Any, sums: Any) -> Any:
    """(…, n, K): `left_out` plus `log_mix` for all the points at once, but for their share in the shift.

    Two products give it for a row that has no share and for one that has all, and a soft label lies between.
    With x = w · variance, a whole row's share is taken out by dividing its distance by 1 − x.
    """
    xp, noise, found = proba.__array_namespace__(), 1 / priors.precision, given(priors, counts, sums)
    own = xp.minimum(found.centre_variance, 0.9 * noise)  # Only a class of under one row comes near the noise.
    variances, k = xp.concat([noise + found.centre_variance, noise - own], axis=-2), proba.shape[-1]
    both = log_densities(priors.points, xp.concat([found.centres] * 2, axis=-2), variances)
    outside, inside = both[..., :k], both[..., k:] + xp.log(1 - own / noise).sum(axis=-1)[..., None, :]
    return outside + proba * (inside - outside) + log_mix(priors, counts, proba)


def log_evidence(mixture: Mixture, counts: Floats, sums: Floats) -> Floats:
    """The log of the labels' factors with b, δ and π integrated out, up to a constant."""
    w, found = mixture.precision, given(mixture, counts, sums)
    pull, kept = w * (sums - counts * mixture.centres), found.kept
    by_class = w * mixture.centres * (sums - counts * mixture.centres / 2)
    by_class += (pull * kept * (pull * mixture.centre_variance + found.shift) + np.log(kept)) / 2
    shared = np.log1p(mixture.shift_variance * w * (counts * kept).sum(axis=-2)).sum(axis=-1) / 2
    return by_class.sum(axis=(-2, -1)) - shared + gammaln(mixture.prior_counts + counts[..., 0]).sum(axis=-1)


def centres_from(mixture: Mixture, proba: Floats) -> Centres:
    """The moments given these soft labels, which are zero outside the network, widened by the doubt about them.

    Doubt takes information away (Louis, 1982): with u = (λ, log π), the precision given the labels loses
    C = Σⱼ Cov(∂ log factorⱼ / ∂u), so a covariance Σ becomes Σ + Σ (I − CΣ)⁻¹ C Σ.
    """
    from scipy.linalg import block_diag  # slow to import, and serving does without it

    counts, sums = mixture.tally(proba)
    found, counts = given(mixture, counts, sums), counts[:, 0] + mixture.prior_counts
    variance, (k, d), doubt = found.centre_variance, found.centres.shape, proba * (1 - proba)
    doubtful = np.flatnonzero(doubt.sum(axis=1) > _DOUBT)
    if len(doubtful) and k * (d + 1) <= _MOST_PARAMETERS:
        rows = doubtful[:: -(-len(doubtful) // _MOST_ROWS)]
        slopes = np.ones((len(rows), k, d + 1))
        slopes[..., :d] = mixture.precision * (mixture.points[rows, None] - found.centres)
        # A row's label does not follow its own effect on the centres, so that echo is taken out.
        echo = np.einsum("jku,ku,jk->j", slopes**2, np.column_stack([variance, 1 / counts]), doubt[rows])
        slopes /= np.sqrt((1 + echo) * len(rows) / len(doubtful))[:, None, None]
        weighted = slopes * proba[rows, :, None]
        mean = weighted.reshape(len(rows), -1)
        lost = block_diag(*(weighted[:, label].T @ slopes[:, label] for label in range(k))) - mean.T @ mean

        # Each centre has a variance of its own, and a share of the shift's.
        shared = np.vstack(np.eye(d + 1, d) * found.kept[:, None])
        own = np.column_stack([mixture.centre_variance * found.kept, polygamma(1, counts)]).ravel()
        covariance = np.diag(own) + shared * found.shift_variance @ shared.T
        pulled = lost @ covariance
        added = (covariance * np.linalg.solve(np.eye(len(own)) - pulled, pulled)).sum(axis=0)
        variance = variance + np.maximum(added, 0).reshape(k, -1)[:, :d]
    return Centres(found.centres, variance, counts / counts.sum())


def normalised(logits: Floats) -> tuple[Floats, Floats]:
    """The probabilities (…, K, n) of logits with the classes first, and the log of their normaliser (…, 1, n)."""
    top = logits.max(axis=-2, keepdims=True)
    mass = np.exp(np.maximum(logits - top, -60))  # Products with denormal numbers are a hundred times slower.
    total = mass.sum(axis=-2, keepdims=True)
    return mass / total, top + np.log(total)


def ascend(
    update: Callable[[Floats], Floats], starts: Floats, sweeps: int, tolerance: float, step: Floats | float = 1.0
) -> Floats:
    """Mean-field fixed points, as log probabilities (starts, K, n). ``update`` takes probabilities to logits."""
    logits, proba, moving = starts.copy(), normalised(starts)[0], np.arange(len(starts))
    for _ in range(sweeps):
        logits[moving] = proposal = update(proba)
        change = normalised(proposal)[0] - proba
        unsettled = np.abs(change).max(axis=(1, 2), initial=0) > tolerance
        proba, moving = (proba + step * change)[unsettled], moving[unsettled]
        if not len(moving):
            break
    return logits - normalised(logits)[1]


def search(network: Network, patience: float = PATIENCE) -> Floats:
    """The log probabilities (n, K) of the heaviest mode that a seeded search finds, on a sample of a large scope.

    A mixture has many modes, and EP describes the one that it starts near. A mode is weighed by the evidence of its
    soft labels plus their entropy, which bounds the log of its mass from below.
    """
    assert network.mixture is not None
    logits, inside = network.prior_logits.copy(), np.flatnonzero(network.row_weights)
    if len(inside):
        rows = np.random.default_rng(0).permutation(len(inside))[:_SEARCH_ROWS]
        whole = network.mixture.replace(points=network.mixture.points[inside])
        sample = whole.take(rows)
        found = Search(sample, logits[inside[rows]].T).heaviest(patience).T
        if len(rows) < len(inside):  # The others are placed by the sample's centres.
            others = sample.replace(points=whole.points)
            logits[inside] += mean_field(others, np.zeros_like(logits[inside]), *sample.tally(np.exp(found)))
        logits[inside[rows]] = found
    return logits - normalised(logits.T)[1].T


class Search:
    """Rounds of moves from the heaviest mode so far. Logits are (K, n), or (moves, K, n)."""

    def __init__(self, mixture: Mixture, scores: Floats, seed: Any = 0) -> None:
        self.mixture, self.scores, self.rng = mixture, np.ascontiguousarray(scores), np.random.default_rng(seed)
        fields: list[Any] = [np.asarray(field, np.float32, "F") for field in vars(mixture).values()]
        self.single = Mixture(*fields)
        possible = scores > RULED_OUT / 2
        self.known = possible * (possible.sum(axis=0) == 1) * 1.0  # one-hot where the scores leave one class
        # At first every centre is moved by the shift that the scope's mean alone implies, and then by the known rows.
        mix = mixture.prior_counts / mixture.prior_counts.sum()
        moved = mixture.points.mean(axis=0) - mix @ mixture.centres
        noise = mixture.centre_variance * (mix @ mix) + 1 / (mixture.precision * len(mixture.points))
        centres = mixture.centres + moved * mixture.shift_variance / (mixture.shift_variance + noise)
        centres = given(mixture.replace(centres=centres), *mixture.tally(self.known.T)).centres
        self.first = self.scores + (self._densities(centres) + np.log(mix)).T

    def heaviest(self, patience: float) -> Floats:
        starts = np.stack([self.first, self.first / 5])
        if not self.mixture.centre_variance.any():  # The classes then move as one, and cannot trade places.
            return self._best(self._settled(starts))[1]
        (mass, best), idle = self._best(self._renamed(self._settled(starts))), 1
        half = int(np.clip(min(_ROUND_CELLS / best.size, patience * len(best)), 2, _ROUND_MOVES)) // 2
        for _ in range(_MOST_MOVES // (2 * half)):
            if idle >= patience * len(best):
                break
            starts = np.concatenate([self.reseeded(best, half), self.pooled(best, half)])
            new_mass, new = self._best(self._renamed(self._settled(starts)))
            mass, best, idle = (new_mass, new, 0) if new_mass > mass + _GAIN else (mass, best, idle + 2 * half)
        return best

    def _settled(self, starts: Floats) -> Floats:
        mixture, scores = self.single, self.scores.astype(np.float32)

        def update(proba: Floats) -> Floats:
            return scores + mean_field(mixture, proba.mT, *mixture.tally(proba.mT)).mT

        return ascend(update, starts.astype(np.float32), _SEARCH_SWEEPS, _SEARCH_TOLERANCE)

    def _best(self, logits: Floats) -> tuple[float, Floats]:
        proba = normalised(logits.astype(float))[0]
        masses = log_evidence(self.mixture, *self.mixture.tally(proba.mT))
        masses = np.nan_to_num(masses + (proba * (self.scores - logits)).sum(axis=(1, 2)), nan=-np.inf)
        return masses.max(), logits[masses.argmax()].astype(float)

    def gains(self, logits: Floats) -> Floats:
        """(…, K, K): how well each class's scores, centre and share suit the cluster that each class now has."""
        mixture, proba = self.mixture, (normalised(logits)[0] * (1 - self.known.sum(axis=0))).mT
        counts, sums = mixture.tally(proba)
        shifted, sizes = mixture.centres + given(mixture, counts, sums).shift, np.maximum(counts, 1e-9)
        gains = log_densities(shifted, sums / sizes, mixture.centre_variance + 1 / (mixture.precision * sizes))
        gains += self.scores @ proba + np.log(mixture.prior_counts)[:, None] * counts.mT
        return np.nan_to_num(gains + self.known @ self._densities(sums / sizes) if self.known.any() else gains)

    def _renamed(self, logits: Floats) -> Floats:
        """These modes, and those in which each class has the cluster that suits it best."""
        from scipy.optimize import linear_sum_assignment  # slow to import, and serving does without it

        orders = np.array([linear_sum_assignment(gains, maximize=True)[1] for gains in self.gains(logits)])
        changed = np.flatnonzero((np.diff(orders) < 0).any(axis=1))
        return np.concatenate([logits, self._settled(logits[changed[:, None], orders[changed]])])

    def reseeded(self, logits: Floats, count: int) -> Floats:
        """A class that is easily spared gives its rows to the others, and takes those around a row that fits badly."""
        points, proba, k = self.mixture.points, normalised(logits)[0], len(logits)
        needed = -(proba * np.log1p(-np.minimum(proba, 1 - 1e-9))).sum(axis=1)
        spared = np.eye(k, dtype=bool)[np.argsort(needed)[(k * self.rng.random(count) ** 2).astype(int)], :, None]
        counts, sums = self.mixture.tally(proba.T)
        misfit = ((points - proba.T @ (sums / (counts + 1e-9))) ** 2).sum(axis=1) + 1e-9
        distances = (points**2).sum(axis=1) - 2 * self.rng.choice(points, count, p=misfit / misfit.sum()) @ points.T
        near = distances <= np.sort(distances)[:, (len(points) - 1) // (2 * k), None]
        others = np.where(spared, -1e9, logits)
        return np.where(spared, np.where(near, _MOVE, -_MOVE)[:, None], others - normalised(others)[1])

    def pooled(self, logits: Floats, count: int) -> Floats:
        """Up to three classes pool their rows, and share them out afresh."""
        chosen = self.rng.random((count, len(logits), 1)).argsort(axis=1) < 3
        shares = np.where(chosen, self.first / 5 + self.rng.standard_normal((count, *logits.shape)), -1e9)
        pool = normalised(np.where(chosen, logits, -1e9))[1]
        return np.where(chosen, pool + shares - normalised(shares)[1], logits)

    def _densities(self, centres: Floats) -> Floats:
        return log_densities(self.mixture.points, centres, np.full(centres.shape, 1 / self.mixture.precision))
