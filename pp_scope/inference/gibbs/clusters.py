"""Find the sets of rows that hold each other's labels in place, so that the sampler can move each set at once.

The choice affects how fast the chains mix, never what they converge to.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pp_scope.inference.layout import variance_factor
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Design, Floats, Indices

MAX_CLUSTERS = 128
#: Rows are linked where their coupling τ² aⱼ·aₗ passes each of these in turn, which gives nested clusters.
_LINKS = (4.0, 2.0, 1.0, 0.5, 0.25)
#: Links are sought through the rarest features, as many as make this many products, or this many for each edge.
_PRODUCTS, _PRODUCTS_PER_EDGE = 10_000_000, 10
#: A cluster whose coupling with itself is under this changes label in one plain draw out of eight, or more often.
_STICKY = 5.0
#: A cluster whose best label leads by more than this many nats is as good as certain.
_CERTAIN_LEAD = 8.0


def choose_clusters(model: LabelModel, probas: Sequence[Floats]) -> sparse.csr_array:
    """The 0/1 membership matrix, (clusters, n), of the sticky clusters that are most in doubt.

    ``probas`` holds each chain's label probabilities, (n, K). Where chains differ, the rows are a cluster too.
    """
    network, k = model.network, model.network.n_classes
    candidates = _candidates(model, probas)
    design = summed(network.design, candidates)
    own, sizes = design.self_couplings(), candidates.sum(axis=1)
    doubt = np.full(len(own), np.inf)
    for proba in probas:
        shares = candidates @ proba / sizes[:, None]
        logits = candidates @ network.logits + design.dot(model.weights_given(proba)) - k * own[:, None] * shares
        # How far the label that the cluster has leads its best rival: below zero, it is stuck on the wrong one.
        held = np.arange(k) == shares.argmax(axis=1)[:, None]
        lead = logits[held] - np.where(held, -np.inf, logits).max(axis=1)
        # Only a cluster whose rows have one label moves. This counts about how many differ from the rest.
        dissenters = candidates @ (proba**2).sum(axis=1) - sizes * (shares**2).sum(axis=1)
        doubt = np.minimum(doubt, np.where(dissenters < 1, lead, np.inf))
    stickiness = variance_factor(k) * own
    useful = np.flatnonzero((stickiness > _STICKY) & (doubt < _CERTAIN_LEAD))
    # A plain draw takes about exp(stickiness / 8) tries to move a cluster, which matters as often as it would move.
    need = np.minimum(stickiness / 8, _CERTAIN_LEAD) - np.maximum(doubt, 0) / 2
    return candidates[useful[np.argsort(-need[useful], kind="stable")[:MAX_CLUSTERS]]]


def summed(design: Design, members: sparse.csr_array) -> Design:
    """S A: each cluster as one row."""
    return Design(members @ design.values, members @ design.row_weights, design.offsets, design.mean, design.variance)


def _candidates(model: LabelModel, probas: Sequence[Floats]) -> sparse.csr_array:
    """Each free row, each linked set of them, and each set on which a chain differs from the first."""
    links, labels = _links(model), [proba[model.rows].argmax(axis=1) for proba in probas]
    groupings = [np.arange(len(model.rows))]
    for least in _LINKS:
        groupings.append(connected_components(links > least, directed=False)[1])
    for other in labels[1:]:
        groupings.append(np.where(other == labels[0], -1, other * model.network.n_classes + labels[0]))
    sets = {rows.tobytes(): rows for grouping in groupings for rows in _groups(model.rows, grouping)}
    columns = np.concatenate([model.rows[:0], *sets.values()])
    starts = np.cumsum([0, *map(len, sets.values())])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(sets), model.network.n_rows))


def _groups(rows: Indices, grouping: Indices) -> list[Indices]:
    order = np.argsort(grouping, kind="stable")[np.count_nonzero(grouping < 0) :]
    return np.split(rows[order], np.flatnonzero(np.diff(grouping[order])) + 1) if len(order) else []


def _links(model: LabelModel) -> sparse.csr_array:
    """The free rows' couplings through the rarer features, without centring."""
    design = model.network.design
    values = design.values[model.rows]
    counts = np.bincount(values.indices, minlength=values.shape[1])
    by_rarity = np.argsort(counts, kind="stable")
    rare = by_rarity[np.cumsum(counts[by_rarity] ** 2) <= max(_PRODUCTS, _PRODUCTS_PER_EDGE * values.nnz)]
    variance = variance_factor(model.network.n_classes) * design.variance[rare]
    return values[:, rare] @ sparse.diags_array(variance) @ values[:, rare].T
