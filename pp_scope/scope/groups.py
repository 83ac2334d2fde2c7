"""Rows that fit no class: a score for each, and the groups that they form. No label is ever made from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import entr, expit, logit, ndtri

from pp_scope.features.blocks import presence, unit_length
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.vectors import EMBEDDING, unit_rows
from pp_scope.learning.gauge import SAMPLE_ROWS
from pp_scope.network import Floats
from pp_scope.scope.solution import Group, Solution

#: A group is shown by this many rows, and as many words.
EXAMPLES = 5
#: A row's score is smoothed over up to this many of the rows that are most like it. A group has as many rows.
_NEIGHBOURS = 20
#: Groups are sought among this many rows.
_CLUSTERED = 500
#: The chance that a row of a group fits worse than one outside it is at least this.
_WORSE = 0.75
#: The share of the rows that are taken to be of no class, beside those of any groups.
_RARE = 0.02


@dataclass(frozen=True)
class Likeness:
    """The mean of two cosines: that of the rows' ``words`` by TF-IDF, and that of their centred ``vectors``.

    Those are embeddings or measurements. Each word has one of the ``names``, and its ``counts`` of training rows.
    """

    words: sparse.csr_array
    vectors: Any
    names: pd.Index
    counts: Any

    @classmethod
    def of(cls, scope: Solution) -> Likeness:
        """From the local features; or where a scope has none, from its words or the flat model's features."""
        counts: Any
        values, names, counts = scope.network.local_features, scope.local_names, scope.training_counts
        flat, vectors = scope.model.flat, _points(scope)
        if not names and vectors is None and flat.linear and (terms := scope.terms):
            values, names, counts = terms.features, flat.linear.features.names, flat.row_counts
            for spelling, own in zip(flat.linear.spellings[:1], terms.spelled, strict=False):
                values, names, counts = presence(own.values), own.words, flat.counts_of(spelling.block, own.words)
        held, n = presence(values).sum(axis=0), len(scope.proba)
        is_dense = np.array([EMBEDDING in name for name in names], bool) | (held == n)
        vectors = values[:, is_dense].toarray() if vectors is None else vectors
        words = values[:, is_word := ~is_dense & (held > 1)].astype(np.float32)
        words.data *= (1 + np.log((1 + n) / (1 + held[is_word])))[words.indices]
        unit_length(words)
        return cls(words, unit_rows(vectors - vectors.mean(axis=0)), pd.Index(names)[is_word], counts[is_word])

    def between(self, rows: Integers, others: Integers) -> Floats:
        """A row for each of ``rows``, and a column for each of ``others``."""
        total = (self.words[rows] @ self.words[others].T).toarray() + self.vectors[rows] @ self.vectors[others].T
        return total / 2 if self.words.nnz and self.vectors.size else total

    def nearest(self, sample: Integers, count: int) -> sparse.csr_array:
        """Each row's likeness to the ``count`` other rows of the sample that are most like it."""
        rows, found = np.arange(len(self.vectors)), []
        for chunk in np.split(rows, rows[SAMPLE_ROWS::SAMPLE_ROWS]):
            alike = self.between(chunk, sample).clip(0) * (chunk[:, None] != sample)
            np.put_along_axis(alike, alike.argpartition(-count)[:, :-count], 0, axis=1)
            found.append(sparse.csr_array(alike))
        return sparse.vstack(found)


def evenly(rows: Integers, most: int) -> Integers:
    """At most this many of the rows, in their order. They are drawn at random, so no period in a file biases them."""
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]


def unfamiliar(scope: Solution) -> Floats:
    """See `Scope.unfamiliar`. A new class shows in a group and not in a row, so each row's neighbours count too."""
    likeness, strangers = Likeness.of(scope), list(scope.strangers)
    scores = own = _misfit(scope, likeness)
    sample = np.union1d(evenly(np.arange(len(own)), SAMPLE_ROWS), strangers[:SAMPLE_ROWS]).astype(int)
    near = likeness.nearest(sample, min(_NEIGHBOURS, 1 + len(sample) // EXAMPLES))
    for _ in range(2):
        scores = (own + near @ scores[sample]) / (1 + near.sum(axis=1))
    share = _RARE + misfit_rows(scope).mean() / 2
    chances = expit((scores - scores.mean()) / max(scores.std(), 1e-9) + logit(share))
    chances *= 1 - scope.proba[:, len(scope.model.trained_classes) :].sum(axis=1)
    chances[scope.known], chances[strangers] = 0.0, 1.0
    return chances


def new_groups(scope: Solution) -> list[Group]:
    """The groups that fit no class, the largest first. They are sought once for each scope."""
    if scope.groups is None:
        scope.groups = sorted(_sought(scope), key=lambda group: -len(group.members))
    return scope.groups


def misfit_rows(scope: Solution) -> Mask:
    """The rows of those groups, and the rows whose known label is no class."""
    rows = chain(scope.strangers, *(group.members for group in new_groups(scope)))
    return np.isin(np.arange(len(scope.proba)), list(rows))


def _sought(scope: Solution) -> Iterator[Group]:
    """A sample of the rows is clustered by likeness alone. A group is a cluster that fits far worse than the rest."""
    labels = scope.proba.argmax(axis=1)
    # A class that the scope has learned by now is no longer a misfit.
    free = ~(scope.empty | scope.aside | scope.known) & (labels < len(scope.model.trained_classes))
    if free.sum() < 2 * _NEIGHBOURS or not (_is_trained(scope) and scope.target.exclusive):
        return
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    likeness = Likeness.of(scope)
    sample = evenly(np.flatnonzero(free), _CLUSTERED)
    alike = likeness.between(sample, sample)
    ranks = _ranks(_misfit(scope, likeness)[sample])
    # A cluster is its rows, and the two that were merged into it.
    tree: list[Any] = [([place],) for place in range(len(sample))]
    points = _points(scope)
    apart = np.sqrt(np.abs(1 - squareform(alike, checks=False))) if points is None else points[sample]
    for left, right, *_ in linkage(apart, "ward").astype(int):
        tree.append((tree[left][0] + tree[right][0], tree[left], tree[right]))
    clusters = [(tree[-1], False)]
    for (members, *halves), is_misfit in clusters:
        if len(members) < _NEIGHBOURS:
            continue
        inside = np.bincount(members, minlength=len(sample)) > 0
        is_misfit = is_misfit or _stands_out(scope, sample, inside, ranks)
        # Halves that are no more alike than any two rows are two groups.
        if not (is_misfit and alike[halves[0][0]][:, halves[1][0]].mean() > alike.mean()):
            clusters += [(half, is_misfit) for half in halves]
            continue
        held = free & (likeness.nearest(sample, 1) @ inside > 0)  # Any other row goes with its nearest in the sample.
        held[sample] = inside
        rows = np.flatnonzero(held)
        typical = likeness.between(rows, evenly(rows, _NEIGHBOURS)).sum(axis=1)
        yield Group(rows[np.argsort(-typical, kind="stable")], _marks(scope, likeness, rows))


def _stands_out(scope: Solution, sample: Integers, inside: Mask, ranks: Floats) -> bool:
    """Whether the rows ``inside`` fit worse than the others, by Mann and Whitney's U less its sampling error.

    They must not be just a class that is hard here. With measurements, they must lie clear of the rest of their class.
    """
    if 2 * (size := inside.sum()) >= len(sample):
        return False
    if 1 / 2 + ranks[inside].mean() - ranks[~inside].mean() - 1 / np.sqrt(size) < _WORSE:
        return False
    labels = scope.proba[sample].argmax(axis=1)
    if (rest := ~inside & (labels == np.bincount(labels[inside]).argmax())).sum() < _NEIGHBOURS / 2:
        return False
    if (points := _points(scope)) is None:
        return True
    own, others = points[sample[inside]], points[sample[rest]]
    line = own.mean(axis=0) - others.mean(axis=0)
    return bool(line @ line > 2 * ((own @ line).std() + (others @ line).std()))


def _misfit(scope: Solution, likeness: Likeness) -> Floats:
    """Each row's doubt, plus its distance from training. Both are normal scores, so that neither outweighs the other.

    The doubt is the flat model's, since adapting makes any large group sure of some class. For measurements the
    distance stands alone, since that model is surest far from training.
    """
    signs, words = [entr(scope.flat_proba).sum(axis=1)], likeness.words
    if _is_trained(scope) and (points := _points(scope)) is not None:
        centres = scope.model.measurements.space.centres  # type: ignore[union-attr]
        signs = [np.min([((points - centre) ** 2).sum(axis=1) for centre in centres], axis=0)]
    elif _is_trained(scope):  # A misfit lacks the words that training had more of than the scope has.
        here = (presence(words).sum(axis=0) - 1) * scope.model.flat.rows / len(scope.proba)
        rarer = np.minimum(np.log((here + 1) / (likeness.counts + 1)), 0)
        signs.append(words @ rarer / np.maximum(abs(words).sum(axis=1), 1e-9))
    scores: Any = sum(ndtri(_ranks(sign)) for sign in signs)
    scores[list(scope.strangers)] = scores.max()
    return scores


def _marks(scope: Solution, likeness: Likeness, rows: Integers) -> list[str]:
    """The words or the measurements that set these rows apart."""
    if _points(scope) is None:
        gaps = likeness.words[rows].mean(axis=0) - likeness.words.mean(axis=0)
        return [likeness.names[word] for word in np.argsort(-gaps)[:EXAMPLES] if gaps[word] > 0]
    assert scope.model.flat.linear and scope.terms
    names, values = scope.model.flat.linear.features.names, scope.terms.features
    gaps = values[rows].mean(axis=0) - values.mean(axis=0)
    return [f"{'high' if gaps[column] > 0 else 'low'} {names[column]}" for column in np.argsort(-abs(gaps))[:EXAMPLES]]


def _points(scope: Solution) -> Any:
    """The rows in the space of the measurements, unless words or categories were adapted to."""
    if scope.network.mixture:
        return scope.network.mixture.points
    return None if scope.network.n_features or scope.moved is None else scope.moved.points


def _is_trained(scope: Solution) -> bool:
    return bool(scope.model.flat.rows) and not scope.predictor.from_base


def _ranks(values: Floats) -> Floats:
    """Between 0 and 1."""
    return (pd.Series(values).rank().to_numpy() - 1 / 2) / len(values)
