"""Look for the posterior's modes and weigh them, so that chains cannot agree by all missing one.

The search runs over labels, with the weights integrated out: mean-field ascent from EP's answer, from its
flipped and one-class versions, and from random weights. Each labelling belongs to its nearest mode, and a
mode's mass is estimated by importance sampling from its mean-field distribution.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, repeat
from typing import NamedTuple

import numpy as np
from scipy.special import entr, logsumexp, softmax

from pp_scope.inference.chains import choose, nearest
from pp_scope.inference.mixture import Search, ascend
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Floats, Network

EP_START = "EP's answer"
_RANDOM_STARTS, _MAX_MODES, _SAMPLES, _MAX_STEPS = 16, 12, 1000, 400
#: So many of the likeliest exchanges of two classes are tried, and one-class starts for so many of the largest classes.
_FLIPS, _SOLE_CLASSES = 12, 8
#: On a large scope the samples are fewer, down to 32: so many probabilities in all, with so many edges counted as one.
_SAMPLE_CELLS, _EDGES, _MIN_SAMPLES = 10**7, 100, 32
#: A mode whose mean-field bound is this many nats under the best is weighed by that bound alone.
_HOPELESS = 50.0
#: End points that differ by less than this in every probability are one mode.
_SAME = 0.25


class Mode(NamedTuple):
    start: str  # the first start that ended here
    proba: Floats  # (n, K)
    log_mass: float  # less that of the heaviest mode
    share: float
    labels_differing: int  # from those of the heaviest


def find_modes(network: Network, ep_proba: Floats, classes: Sequence[str], seed: int) -> list[Mode]:
    """The modes found, the heaviest first."""
    model, rng = LabelModel(network), np.random.default_rng(seed)
    # A broken answer is judged later, like any other.
    names, starts = zip(
        *_starts(model, model.of_free_rows([np.nan_to_num(ep_proba, posinf=0)])[0], classes, rng), strict=True
    )
    # The noise leaves saddles. The couplings without their diagonal have no eigenvalue under minus that diagonal, so
    # this step is stable.
    ends = np.exp(ascend(model.logits, rng.normal(starts, 0.1), _MAX_STEPS, 1e-4, 1 / (1 + model.self_couplings / 2)))
    bounds, kept = model.log_mass(ends) + entr(ends).sum(axis=(1, 2)), [0]
    for index, end in enumerate(ends):
        if (abs(ends[kept] - end) > _SAME).any(axis=(1, 2)).all():
            kept.append(index)
    kept[1:] = sorted(kept[1:], key=lambda index: -bounds[index])[: _MAX_MODES - 1]
    masses, ends = bounds[kept], ends[kept]
    if len(rivals := np.flatnonzero(masses > masses.max() - _HOPELESS)) > 1:
        masses[rivals] = [_log_mass(model, ends, place, rng) for place in rivals.tolist()]
    labels, shares, order = ends.argmax(axis=1), softmax(masses), np.argsort(-masses, kind="stable")
    differing, masses = (labels != labels[order[0]]).sum(axis=1), masses - masses.max()
    return [Mode(names[kept[at]], model.complete(ends[at]), masses[at], shares[at], differing[at]) for at in order]


def _starts(
    model: LabelModel, proba: Floats, classes: Sequence[str], rng: np.random.Generator
) -> Iterator[tuple[str, Floats]]:
    """Each start's name and logits, from EP's probabilities."""
    logits, k = np.log(np.maximum(proba, 1e-6)), model.k
    search = Search(model.mixture, model.fields, rng) if model.mixture and len(model.rows) else None
    yield from [(EP_START, logits), ("the prior", model.fields)]
    # The words' couplings cannot tell if two classes are exchanged, so the likeliest lose the least elsewhere.
    gains, sizes = search.gains(logits) if search else model.fields @ proba.T, proba.sum(axis=1)
    losses = gains.diagonal() - gains
    pairs = [pair for pair in combinations(range(k), 2) if sizes.take(pair).sum() > _SAME]
    for a, b in sorted(pairs, key=(losses + losses.T).item)[:_FLIPS]:
        flipped = logits.copy()
        flipped[[a, b]] = logits[[b, a]]
        yield f"{classes[a]} and {classes[b]} flipped", flipped
    for label in np.argsort(-sizes)[:_SOLE_CLASSES]:
        yield f"every row {classes[label]}", np.outer(np.arange(k) == label, np.full(len(model.rows), 10.0))
    if search:
        yield from zip(repeat("a class moved to other rows"), search.reseeded(logits, _RANDOM_STARTS))
        yield from zip(repeat("classes shared out afresh"), search.pooled(logits, _RANDOM_STARTS))
        return
    for width in np.geomspace(2, 30, _RANDOM_STARTS) * k**0.5:
        yield "random weights", model.fields + model.loadings.dot(rng.normal(0, width, (len(model.scale), k))).T


def _log_mass(model: LabelModel, ends: Floats, place: int, rng: np.random.Generator) -> float:
    proposal = ends[place]
    count = np.clip(
        _SAMPLE_CELLS // (proposal.size + model.loadings.values.nnz * model.k // _EDGES), _MIN_SAMPLES, _SAMPLES
    )
    labels = choose(np.broadcast_to(proposal, (count, *proposal.shape)), rng)
    ratios = model.log_mass(labels) - np.log((labels * proposal).sum(axis=1)).sum(axis=1)
    return logsumexp(ratios[nearest(labels, ends) == place]) - np.log(count)
