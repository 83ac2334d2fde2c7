"""Blocked Gibbs sampling, for words and mixtures alike: exact, at any size. docs/inference.md derives it.

    given the weights and the centres, the labels are independent:   logits = fields + A u C + the mixture's term
    given the labels Y, the weights are independent:                 u ~ N(σ² Aᵀ Y Cᵀ, σ²)
    and so is each direction of the shift and the centres; the mix is Dirichlet

Between the two, moves on the labels, with all the rest integrated out, cross from one mode to another.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pp_scope.inference.chains import CHAINS, DRAWS, Draw, choose, observe, sample
from pp_scope.inference.mixture import given, log_evidence
from pp_scope.inference.potts import LabelModel
from pp_scope.io.progress import Advance
from pp_scope.network import Floats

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


class Gibbs:
    """A `Sampler`. Half way through the warm-up it chooses the clusters that it will move."""

    method = "gibbs"

    def __init__(
        self, model: LabelModel, starts: Floats, warmup: int, rng: np.random.Generator, advance: Advance
    ) -> None:
        self.model, self.rng, self.clusters = model, rng, None
        (width, k), mixture = model.known_weights.shape, model.mixture
        self.dimensions = width * (k - 1) + (mixture.centres.shape[1] * (k + 1) + k - 1 if mixture else 0)
        work = model.design.values.nnz * (k - 1) + _POINT_WORK * model.fields.size * bool(mixture)
        self.most_draws = min(MAX_DRAWS, MAX_WORK / max(work, 1))
        labels, seen = choose(starts, rng), np.zeros_like(starts)
        self.last = self._given(model.tally(labels), model.mean_given(labels), 1.0)
        for done in range(warmup):
            # Their moves know only the words' couplings.
            if done == warmup // 2 and model.design.values.nnz and not mixture:
                self.clusters = Clusters.chosen(model, np.concatenate([seen / done, starts]) if done else starts)
            seen += self.draw().proba
            advance(1)

    def draw(self) -> Draw:
        last, rng = self.last, self.rng
        model, labels, mean, tally = self.model, swap_classes(self.model, last, rng), last.mean, last.tally
        if labels is not last.labels:
            mean, tally = model.mean_given(labels), model.tally(labels)
        if self.clusters:
            mean = mean + self.clusters.move(labels, mean, rng)
        # The weights' deviation from their mean is independent of the labels, so it may stay while they move.
        relaxed = mean + OVER_RELAXATION * (last.weights - last.mean)
        self.last = self._given(tally, relaxed, 1 - OVER_RELAXATION**2)
        return self.last

    def _given(self, tally: list[Floats], mean: Floats, share: float) -> Draw:
        """Weights about ``mean``, with this share of their prior's variance, and the rest given the ``tally``."""
        model, rng, variance = self.model, self.rng, self.model.design.variance
        weights = mean + np.sqrt(share * variance)[:, None] * rng.standard_normal(mean.shape, np.float32)
        log_prior = -(_precision(variance) @ weights**2).reshape(CHAINS, -1).sum(axis=1) / 2
        centres = mix = np.zeros((CHAINS, len(model.fields), 0))
        if mixture := model.mixture:
            found = given(mixture, *tally)
            moved = np.sqrt(found.shift_variance) * rng.standard_normal(found.shift.shape)
            own = np.sqrt(mixture.centre_variance * found.kept) * rng.standard_normal(found.centres.shape)
            centres = found.centres + found.kept * moved + own
            mix = np.maximum(rng.standard_gamma(mixture.prior_counts + tally[0][..., 0]), 1e-300)
            mix, shift = mix / mix.sum(axis=1, keepdims=True), found.shift + moved
            # The known rows' factors do not depend on any label, so they count with the prior.
            counts, sums = model.known_tally
            log_prior += np.log(mix) @ (mixture.prior_counts + counts[:, 0])
            log_prior += mixture.precision * (centres * (sums - counts * centres / 2)).sum(axis=(1, 2))
            for moves, prior in (
                (shift, mixture.shift_variance),
                (centres - mixture.centres - shift, mixture.centre_variance),
            ):
                log_prior -= (moves**2).sum(axis=1) @ _precision(prior) / 2
        draw = observe(model, weights, centres, mix, rng)
        draw.stats["lp"] += log_prior
        return draw


solve = partial(sample, Gibbs)


def _precision(variance: Floats) -> Floats:
    """A parameter of no variance is a constant, and adds nothing to the log density."""
    return 1 / np.where(variance > 0, variance, np.inf)


def swap_classes(model: LabelModel, draw: Draw, rng: np.random.Generator) -> Floats:
    """Offer each chain to exchange two classes in every free row. The words' couplings cannot tell."""
    labels, (chains, k, _) = draw.labels, draw.labels.shape
    each, order = np.arange(chains)[:, None], np.tile(np.arange(k), (chains, 1))
    pair = rng.permuted(order, axis=1)[:, :2]
    order[each, pair] = pair[:, ::-1]
    swapped = labels[each, order]
    gain = (swapped - labels).reshape(chains, -1) @ model.fields.ravel()
    if model.mixture:
        pairs = zip(draw.tally, model.known_tally, strict=True)
        masses = log_evidence(model.mixture, *(np.array([(x - known)[each, order] + known, x]) for x, known in pairs))
        gain += masses[0] - masses[1]
    taken = rng.logistic(size=chains) < gain
    return np.where(taken[:, None, None], swapped, labels) if taken.any() else labels


class Clusters:
    """Sets of free rows that hold each other's labels in place. They may overlap. S is their 0/1 matrix ``members``."""

    def __init__(self, model: LabelModel, members: sparse.csr_array) -> None:
        self.model, self.members, self.design = model, members, model.design.summed(members)
        self.fields, self.overlaps = model.fields @ members.T, (members @ members.T).toarray()
        self.couplings = model.network.n_classes * self.design.couplings()

    def move(self, labels: Floats, mean: Floats, rng: np.random.Generator) -> Floats:
        """In turn, each cluster whose rows all have one label draws a new one, given all the other labels.

        Returns the change in the ``mean`` of u. All turns are drawn at once, and again after each that changed a label.
        """
        model, (chains, k, n) = self.model, labels.shape
        sums = (self.members @ labels.reshape(-1, n).T).T.reshape(chains, k, -1)
        logits = self.fields + model.to_classes(self.design.dot(mean)) + rng.gumbel(size=sums.shape)
        moves, waiting, each = np.zeros_like(sums), np.True_, np.arange(chains)
        while True:
            held = sums / self.overlaps.diagonal()
            drawn = (logits - self.couplings.diagonal() * held).argmax(axis=1, keepdims=True)
            change = (drawn == np.arange(k)[:, None]) - held
            due = waiting & (change.min(axis=1) == -1)  # unanimous, and for another label
            if not due.any():
                return self.design.variance[:, None] * self.design.transpose_dot(model.to_contrasts(moves))
            waiting, turn = due.cumsum(axis=1) > due, due.argmax(axis=1)
            moves[each, :, turn] += (step := change[each, :, turn] * due[each, turn, None])
            sums += step[..., None] * self.overlaps[turn, None]
            logits += step[..., None] * self.couplings[turn, None]

    @classmethod
    def chosen(cls, model: LabelModel, probas: Floats) -> Clusters | None:
        """The sticky clusters that are most in doubt under these probabilities. The choice affects only the mixing."""
        candidates, k = _candidates(model, probas.argmax(axis=1)), model.network.n_classes
        design, sizes = model.design.summed(candidates), candidates.sum(axis=1)
        own, doubt = design.self_couplings(), np.full(len(sizes), np.inf)
        for proba in probas:
            shares = proba @ candidates.T / sizes
            logits = model.fields @ candidates.T + model.to_classes(design.dot(model.mean_given(proba[None])))[0]
            logits -= k * own * shares
            # How far the label that the cluster has leads its best rival: below zero, it is stuck on the wrong one.
            held = np.arange(k)[:, None] == shares.argmax(axis=0)
            lead = (logits * held).sum(axis=0) - np.where(held, -np.inf, logits).max(axis=0)
            # Only a cluster whose rows have one label moves. This counts about how many differ from the rest.
            dissenters = candidates @ (proba**2).sum(axis=0) - sizes * (shares**2).sum(axis=0)
            doubt = np.minimum(doubt, np.where(dissenters < 1, lead, np.inf))
        stickiness = model.network.channel_factor * own
        useful = np.flatnonzero((stickiness > _STICKY) & (doubt < _CERTAIN_LEAD))
        # A plain draw takes about exp(stickiness / 8) tries to move a cluster, which matters as often as it would move.
        need = np.minimum(stickiness / 8, _CERTAIN_LEAD) - np.maximum(doubt, 0) / 2
        chosen = useful[np.argsort(-need[useful], kind="stable")[:MAX_CLUSTERS]]
        return cls(model, candidates[chosen]) if len(chosen) else None


def _candidates(model: LabelModel, labels: np.ndarray) -> sparse.csr_array:
    """Each free row, each set that the rarer features link, and each on which a chain differs from the first."""
    values, n = model.design.values, len(model.rows)
    counts = np.bincount(values.indices, minlength=values.shape[1])
    by_rarity = np.argsort(counts, kind="stable")
    rare = by_rarity[np.cumsum(counts[by_rarity] ** 2) <= max(_PRODUCTS, _PRODUCTS_PER_EDGE * values.nnz)]
    links = (values[:, rare] * (model.network.channel_factor * model.design.variance[rare]) @ values[:, rare].T).tocoo()
    groupings = [np.arange(n), *(other * model.network.n_classes + labels[0] for other in labels[1:])]
    for least in _LINKS:
        kept = links.data > least
        linked = sparse.coo_array((links.data[kept], (links.row[kept], links.col[kept])), shape=(n, n))
        groupings.append(connected_components(linked, directed=False)[1])
    sets = sparse.vstack(
        [sparse.csr_array((np.ones(n, values.dtype), (each, np.arange(n)))) for each in groupings], "csr"
    )
    # A set is known by its sum of some arbitrary numbers.
    sums, firsts = np.unique(sets @ np.random.default_rng(0).random(n), return_index=True)
    return sets[firsts[sums > 0]]
