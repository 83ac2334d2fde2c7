"""Blocked Gibbs sampling, for words and mixtures alike: exact, at any size. docs/inference.md derives it.

The labels are drawn given the weights and the centres, and those given the labels, as `LabelModel` has it.
Given the labels, each direction of a mixture's shift and centres is Gaussian too, and its class mix is Dirichlet.

Between the two, moves on the labels, with all the rest integrated out, cross from one mode to another.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pp_scope.inference.chains import CHAINS, DRAWS, Draw, Sampler, choose, sample
from pp_scope.inference.mixture import given
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Floats, Network

#: Over-relaxation: each draw of the weights starts on the far side of their mean. Slow directions then move
#: 1 − α times as fast, and the weights' spread keeps an autocorrelation of only α².
OVER_RELAXATION = -0.7
#: Chains are doubled while in doubt, up to this many draws and this many draws × edges × (K − 1).
MAX_DRAWS, MAX_WORK = 64 * DRAWS, 4 * 10**10
#: Each probability of a mixture costs as much as this many edges.
_POINT_WORK = 200
MAX_CLUSTERS = 128
#: Rows are linked where their coupling τ² aⱼ·aₗ passes each of these in turn, which gives nested clusters.
_LINKS = (4.0, 2.0, 1.0, 0.5, 0.25)
#: Links are sought through the rarest features, as many as make this many products, or this many for each edge.
_PRODUCTS, _PRODUCTS_PER_EDGE = 10_000_000, 10
#: A cluster whose coupling with itself is under this changes label in one plain draw out of eight, or more often.
_STICKY = 5.0
#: A cluster whose best label leads by more than this many nats is as good as certain.
_CERTAIN_LEAD = 8.0


class Gibbs(Sampler):
    """Half way through the warm-up it chooses the clusters that it will move.

    Its log density is that of the labels, and of the other parameters' standardised deviations from their means.
    """

    method, clusters = "gibbs", None

    @np.errstate(all="ignore")  # the chains report an overflow
    def __init__(self, network: Network, starts: Sequence[Floats], warmup: int, rng: np.random.Generator) -> None:
        # Rounding is far below any Monte Carlo error, and single precision halves the time.
        self.model, self.rng = (model := LabelModel(network, np.float32)), rng
        edges, first = model.loadings.values.nnz, self.first_probabilities(starts)
        work = edges * (model.k - 1) + _POINT_WORK * model.fields.size * bool(model.mixture)
        self.most_draws = min(MAX_DRAWS, MAX_WORK / max(work, 1))
        self.labels = choose(first, rng)
        self.pull = model.pull(self.labels)
        self.deviation = rng.standard_normal(self.pull.shape, np.float32)
        seen = sum((self.draw().proba for _ in range(warmup // 2)), first) / (warmup // 2 + 1)
        if edges and not model.mixture:  # Their moves know only the words' couplings.
            self.clusters = Clusters.chosen(model, np.concatenate([seen, first]))
        for _ in range(warmup // 2, warmup):
            self.draw()

    def draw(self) -> Draw:
        model, rng, centres, mix = self.model, self.rng, None, None
        labels, density = swap_classes(model, self.labels, rng)
        pull = self.pull if np.array_equal(labels, self.labels) else model.pull(labels)
        density += (pull**2 - self.deviation**2).sum(axis=0).reshape(CHAINS, -1).sum(axis=1) / 2
        if self.clusters:
            pull = pull + self.clusters.move(labels, pull, rng)
        # The weights' deviation from their mean is independent of the labels, so it may stay while they move.
        fresh = (1 - OVER_RELAXATION**2) ** 0.5 * rng.standard_normal(pull.shape, np.float32)
        weights = pull + OVER_RELAXATION * self.deviation + fresh
        if mixture := model.mixture:
            counts, sums = model.tally(labels)
            found, noise = given(mixture, counts, sums), rng.standard_normal((CHAINS, 1 + model.k, sums.shape[-1]))
            centres = found.centres + found.kept * np.sqrt(found.shift_variance) * noise[:, :1]
            centres += np.sqrt(mixture.centre_variance * found.kept) * noise[:, 1:]
            mix = rng.standard_gamma(mixture.prior_counts + counts[..., 0]) + 1e-300  # Dirichlet, but for a factor
            density -= (noise**2).sum(axis=(1, 2)) / 2
        draw = self.labelled(weights, centres, mix, {"lp": density})
        self.labels, self.pull, self.deviation = draw.labels, draw.pull, weights - draw.pull
        return draw


solve = partial(sample, Gibbs)


def swap_classes(model: LabelModel, labels: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Offer each chain to exchange two classes in every free row. The words' couplings cannot tell.

    Returns the labels, and their log mass without those couplings.
    """
    chains, swapped = np.arange(CHAINS), labels.copy()
    pair = rng.random((model.k, CHAINS)).argsort(axis=0)[:2]
    swapped[chains, pair] = labels[chains, pair[::-1]]
    masses = model.log_mass(both := np.concatenate([labels, swapped]), coupled=False)
    taken = chains + CHAINS * (rng.logistic(size=CHAINS) < masses[CHAINS:] - masses[:CHAINS])
    return both[taken], masses[taken]


class Clusters:
    """Sets of free rows that hold each other's labels in place. They may overlap. S is their 0/1 matrix ``members``."""

    def __init__(self, model: LabelModel, members: sparse.csr_array) -> None:
        self.model, self.members, self.sizes = model, members, members.sum(axis=1)
        self.loadings = model.loadings.combined(members)
        self.fields, self.own = model.fields @ members.T, model.k * self.loadings.self_couplings()

    def sums(self, labels: Floats) -> Floats:
        """The sum over each cluster's rows, (batch, K, clusters)."""
        return (self.members @ np.concatenate(labels).T).T.reshape(*labels.shape[:2], -1)

    def logits(self, pull: Floats) -> Floats:
        """Each cluster's, with its own pull still in them."""
        return self.fields + self.model.to_classes(self.loadings.dot(pull))

    @cached_property
    def _between(self) -> tuple[Floats, Floats]:
        """What a change of one cluster's label adds to each one's `sums`, and to its `logits`."""
        return (self.members @ self.members.T).toarray(), self.model.k * self.loadings.couplings()

    def move(self, labels: Floats, pull: Floats, rng: np.random.Generator) -> Floats:
        """In turn, each cluster whose rows all have one label draws a new one, given all the other labels.

        Returns the change in the ``pull``. All turns are drawn at once, and again after each that changed a label.
        """
        counts, (overlaps, couplings) = self.sums(labels), self._between
        logits = self.logits(pull) + rng.gumbel(size=counts.shape)
        moves, waiting, chains = np.zeros_like(counts), np.True_, np.arange(CHAINS)
        while True:
            held = counts / self.sizes
            change = _one_hot(logits - self.own * held) - held
            due = waiting & (change.min(axis=1) == -1)  # unanimous, and for another label
            if not due.any():
                return self.loadings.transpose_dot(self.model.to_contrasts(moves))
            waiting, turn = due.cumsum(axis=1) > due, due.argmax(axis=1)
            moves[chains, :, turn] += (step := change[chains, :, turn] * due[chains, turn, None])
            counts += step[..., None] * overlaps[turn, None]
            logits += step[..., None] * couplings[turn, None]

    @classmethod
    def chosen(cls, model: LabelModel, probas: Floats) -> Clusters | None:
        """The sticky clusters that are most in doubt under these probabilities. The choice affects only the mixing."""
        every = cls(model, _candidates(model, probas.argmax(axis=1)))
        shares = every.sums(probas) / every.sizes
        logits, held = every.logits(model.pull(probas)) - every.own * shares, _one_hot(shares)
        # How far the label that the cluster has leads its best rival: below zero, it is stuck on the wrong one.
        lead = (logits * held).sum(axis=1) - logits.max(axis=1, where=~held, initial=-np.inf)
        # Only a cluster whose rows have one label moves. This counts about how many differ from the rest.
        dissenters = (every.sums(probas**2) - every.sizes * shares**2).sum(axis=1)
        doubt = lead.min(axis=0, where=dissenters < 1, initial=np.inf)
        stickiness = every.own * model.network.channel_factor / model.k
        useful = np.flatnonzero((stickiness > _STICKY) & (doubt < _CERTAIN_LEAD))
        # A plain draw takes about exp(stickiness / 8) tries to move a cluster, which matters as often as it would move.
        need = np.minimum(stickiness / 8, _CERTAIN_LEAD) - np.maximum(doubt, 0) / 2
        chosen = useful[np.argsort(-need[useful])[:MAX_CLUSTERS]]
        return cls(model, every.members[chosen]) if len(chosen) else None


def _one_hot(logits: Floats) -> np.ndarray:
    return logits.argmax(axis=1, keepdims=True) == np.arange(logits.shape[1])[:, None]


def _candidates(model: LabelModel, labels: np.ndarray) -> sparse.csr_array:
    """Each free row, each set that the rarer features link, and each on which a chain differs from the first."""
    values, n = model.loadings.values, len(model.rows)
    by_rarity = np.argsort(counts := np.bincount(values.indices))
    rare = values[:, by_rarity[np.cumsum(counts[by_rarity] ** 2) <= max(_PRODUCTS, _PRODUCTS_PER_EDGE * values.nnz)]]
    links = model.network.channel_factor * rare @ rare.T
    linked = (connected_components(links > least, directed=False)[1] for least in _LINKS)
    groupings = np.arange(n), *linked, *(labels[1:] * model.k + labels[0])
    sets = sparse.vstack([sparse.csr_array((np.ones(n, np.float32), (each, np.arange(n)))) for each in groupings])
    # A set is known by its sum of some arbitrary numbers.
    sums, firsts = np.unique(sets @ np.random.default_rng(0).random(n), return_index=True)
    return sets[firsts[sums > 0]]
