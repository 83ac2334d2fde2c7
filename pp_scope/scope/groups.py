"""Rows that fit no class: a score for each, and the groups that they form. No label is ever made from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import entr, expit, logit, ndtri

from pp_scope.features.blocks import presence
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.vectors import EMBEDDING, unit_rows
from pp_scope.features.weighting import unit_length
from pp_scope.inference.mixture import log_densities
from pp_scope.learning.gauge import SAMPLE_ROWS
from pp_scope.learning.plan import FEW_ROWS
from pp_scope.network import Floats
from pp_scope.scope.solution import Solution

#: Every row is compared with `SAMPLE_ROWS` others, and its score is smoothed over this many of them.
_NEIGHBOURS = 20
#: A group has at least this many rows, and is shown by as many words.
_LEAST_ROWS, EXAMPLES = 8, 5
#: Groups start from this share of the rows, which is also the chance that a row is of no class if any is found.
_SUSPECTS = 0.15
#: Those are cut into at most `EXAMPLES` clusters, which are one at this cosine.
_ONE_COSINE = 0.3
#: Groups are sought if the doubtful words that are `EXAMPLES` times rarer in training have this share of the weight;
_WORD_SHARE, _DOUBTFUL = 0.06, 0.7
#: or if one cut explains this share of a class's variance along its longest axis. In a normal cloud it is 0.64.
_SPLIT_SHARE = 0.85


@dataclass(frozen=True)
class Likeness:
    """The mean of two cosines: that of the rows' ``words`` by TF-IDF, and that of their centred ``vectors``.

    Those are embeddings or measurements. Each word has one of the ``names``, and its ``counts`` of training rows.
    """

    words: sparse.csr_array
    vectors: NDArray[np.float32]
    names: pd.Index
    counts: NDArray[Any]

    @classmethod
    def of(cls, scope: Solution) -> Likeness:
        """From the local features; or where a scope has none, from its words or the flat model's features."""
        counts: NDArray[Any]
        values, names, counts = scope.network.local_features, scope.local_names, scope.training_counts
        flat, vectors = scope.model.flat, points_of(scope)
        if not names and vectors is None and flat.linear and (terms := scope.terms):
            values, names, counts = terms.features, flat.linear.features.names, flat.row_counts
            for spelling, own in zip(flat.linear.spellings[:1], terms.spelled, strict=False):
                values, names, counts = presence(own.values), own.words, flat.counts_of(spelling.block, own.words)
        held, n = presence(values).sum(axis=0), len(scope.proba)
        is_dense = np.array([EMBEDDING in name for name in names], bool) | (held == n)
        vectors = values[:, is_dense].toarray() if vectors is None else vectors
        words = values[:, is_word := ~is_dense & (held > 1)]
        words.data = words.data * (1 + np.log((1 + n) / (1 + held[is_word])))[words.indices]
        unit_length(words)
        half = np.sqrt(1 / 2 if words.nnz and vectors.size else 1, dtype=np.float32)
        vectors = half * unit_rows(vectors - vectors.mean(axis=0))
        return cls(half * words.astype(np.float32), vectors, pd.Index(names)[is_word], counts[is_word])

    def between(self, rows: Integers, others: Integers) -> NDArray[np.float32]:
        """A row for each of ``rows``, and a column for each of ``others``."""
        return (self.words[rows] @ self.words[others].T).toarray() + self.vectors[rows] @ self.vectors[others].T

    def toward(self, groups: Mask) -> tuple[Floats, Floats]:
        """Each row's cosine with the centre of each of (n, G) ``groups``, as seen from that of all; and the groups'.

        A row's likeness to itself is left out, or any rows at all would seem to form a group.
        """
        weights = groups - groups.mean(axis=0)
        sums: Any = sum(
            part @ (part.T @ weights) - (part * part).sum(axis=1)[:, None] * weights
            for part in (self.words, self.vectors)
        )
        products = groups.T @ (sums := sums - sums.mean(axis=0))
        lengths = np.sqrt(np.maximum(products.diagonal(), 0) + _SUSPECTS * groups.sum(axis=0))
        return sums / lengths, products / np.outer(lengths, lengths)


def evenly(rows: Integers, most: int) -> Integers:
    """At most this many of the rows, spread over them. The step is irrational, so no period in a file biases them."""
    if len(rows) <= most:
        return rows
    return rows[np.unique((np.arange(most) * np.sqrt(2) % 1 * len(rows)).astype(int))]


def points_of(scope: Solution) -> Any:
    """The rows in the space of the measurements, unless words or categories were adapted to."""
    if scope.network.mixture:
        return scope.network.mixture.points
    return None if scope.network.n_features or scope.moved is None else scope.moved.points


class Group(NamedTuple):
    """Positions, the most typical first; and the words or measurements that set them apart."""

    members: Integers
    words: list[str]


def new_groups(scope: Solution) -> list[Group]:
    """The groups that fit no class, the largest first. They are found once for each scope."""
    if "_groups" not in vars(scope):
        vars(scope)["_groups"] = Misfits(scope).groups()
    return list(vars(scope)["_groups"])


def misfit_rows(scope: Solution) -> Mask:
    """The rows of those groups, and the rows whose known label is no class."""
    rows = np.zeros(len(scope.proba), bool)
    rows[[*scope.strangers, *(row for group in new_groups(scope) for row in group.members)]] = True
    return rows


def group_table(scope: Solution) -> pd.DataFrame:
    """See `Scope.new_groups`."""
    labels = scope.classes[scope.proba.argmax(axis=1)]
    rows = [
        (len(rows), words, rows[:EXAMPLES].tolist(), pd.Series(labels[rows]).mode()[0], np.sort(rows))
        for rows, words in new_groups(scope)
    ]
    return pd.DataFrame(rows, columns=["rows", "words", "examples", "taken_for", "members"]).astype({"rows": int})


class Misfits:
    """What is unfamiliar in one scope. Each part is worked out when first asked for, the cheapest first."""

    def __init__(self, scope: Solution) -> None:
        self.scope, self.points, self.labels = scope, points_of(scope), scope.proba.argmax(axis=1)
        self.inside, self.rows = ~(scope.empty | scope.aside), np.arange(len(scope.proba))
        self.training_rows = 0 if scope.predictor.from_base else scope.model.flat.rows
        self.space: Any = scope.model.measurements and scope.model.measurements.space
        # By the flat model alone, since adapting makes any large group sure of some class.
        self.doubt = _normal(entr(scope.flat_proba).sum(axis=1))

    def chances(self) -> Floats:
        """See `Scope.unfamiliar`."""
        scope = self.scope
        chances = expit(self._scores + logit(_SUSPECTS if new_groups(scope) else _SUSPECTS**2))
        chances *= 1 - scope.proba[:, len(scope.model.trained_classes) :].sum(axis=1)
        chances[scope.known], chances[list(scope.strangers)] = 0.0, 1.0
        return chances

    def groups(self) -> list[Group]:
        """Each starts from unfamiliar rows, and takes those that are nearer to it than to a class."""
        if not self._suspected():
            return []
        from scipy.cluster.hierarchy import fcluster, linkage

        scores, likeness, known = self._scores, self._likeness, self.scope.known
        suspects, doubted = scores >= np.quantile(scores, 1 - _SUSPECTS), scores > np.median(scores)
        # A class that the scope has learned by now is no longer a misfit.
        free = doubted & self.inside & ~known & (self.labels < len(self.scope.model.trained_classes))
        seeds = evenly(np.flatnonzero(free & suspects), SAMPLE_ROWS)
        if len(seeds) < _LEAST_ROWS:
            return []
        distances = 2 - likeness.between(seeds, seeds)[np.triu_indices(len(seeds), 1)]
        places = np.full(len(scores), -1)
        places[seeds] = fcluster(linkage(distances, "ward"), EXAMPLES, "maxclust")
        groups, classes = _members(places), _members(np.where(~suspects | known, self.labels, -1))
        for _ in range(EXAMPLES):
            same = (likeness.toward(groups)[1] > _ONE_COSINE) | np.eye(groups.shape[1], dtype=bool)
            nearness = likeness.toward(np.hstack([classes, groups @ _members(same.argmax(axis=0))]))[0]
            groups = _members(np.where(free, nearness.argmax(axis=1) - classes.shape[1], -1))
            if not (groups := groups[:, groups.sum(axis=0) >= max(_LEAST_ROWS, _SUSPECTS**2 * len(scores))]).size:
                return []
        order = np.argsort(-nearness.max(axis=1), kind="stable")
        found = sorted((order[members[order]] for members in groups.T), key=len, reverse=True)
        return [Group(rows, self._words(rows)) for rows in found]

    def _suspected(self) -> bool:
        """Whether the scope as a whole shows a sign. Every scope has its most unfamiliar rows, so those are none."""
        if self.inside.sum() < FEW_ROWS + _LEAST_ROWS or not self.training_rows or not self.scope.target.exclusive:
            return False
        if self.points is not None:
            return self._has_split_class()
        # New words whose rows the flat model is far less sure of than it is of the rest.
        (here, ratios, doubts), weights = self._usage, (self._likeness.words**2).sum(axis=0)
        signs = (ratios > np.log(EXAMPLES)) & (doubts > _DOUBTFUL * here) & (here >= EXAMPLES)
        return bool(weights @ signs > _WORD_SHARE * weights.sum())

    def _has_split_class(self) -> bool:
        """Whether a class's measurements form two clouds with a gap, about as far apart as two classes are."""
        centres, sample = self.space.centres, evenly(self.rows[self.inside], SAMPLE_ROWS)
        apart = np.median(np.sort(((centres[:, None] - centres) ** 2).sum(axis=2), axis=1)[:, 1])
        least = max(_LEAST_ROWS, int(_SUSPECTS * len(sample)) // 2)
        for members in _members(self.labels[sample]).T:
            if len(own := self.points[sample[members]]) <= 2 * least:
                continue
            line = np.sort((own := own - own.mean(axis=0)) @ np.linalg.eigh(own.T @ own)[1][:, -1])
            left = np.arange(least, len(line) - least + 1)
            between = np.cumsum(line)[left - 1] ** 2 / (left * (len(line) - left))
            cut = left[between.argmax()]
            if between.max() > _SPLIT_SHARE * line.var() and (line[cut:].mean() - line[:cut].mean()) ** 2 > apart / 2:
                return True
        return False

    @cached_property
    def _scores(self) -> Floats:
        """About standard normal. A new class shows in a group and not in a row, so each row's neighbours count too."""
        scores, words, strangers = self.doubt.copy(), self._likeness.words, list(self.scope.strangers)
        if self.training_rows and self.points is not None and self.inside.any():
            # The distance from where the classes should be, after the scope's shift. That from their own centres
            # would say little, since one of those can move over to a new class.
            moves = self.points - self.space.centres.take(self.labels, axis=0, mode="clip")
            centres = self.space.centres + np.median(moves[self.inside], axis=0)
            near = log_densities(self.points, centres, 1 + self.space.centre_variance + 0 * centres).max(axis=1)
            scores += _normal(-near) * self.inside
        elif self.training_rows:  # A misfit lacks the words that training had more of than the scope has.
            scores += _normal(words @ np.minimum(self._usage[1], 0) / np.maximum(abs(words).sum(axis=1), 1e-9))
        scores[strangers] = scores.max()
        sample = np.union1d(evenly(self.rows, SAMPLE_ROWS), strangers[:SAMPLE_ROWS]).astype(int)
        if count := min(_NEIGHBOURS, len(sample) // EXAMPLES):
            chunks = np.split(self.rows, self.rows[SAMPLE_ROWS::SAMPLE_ROWS])
            near, own = sparse.vstack([self._nearest(rows, sample, count) for rows in chunks]), scores
            for _ in range(2):
                scores = (own + near @ scores[sample]) / (1 + near.sum(axis=1))
        return (scores - scores.mean()) / max(scores.std(), 1e-9)

    def _nearest(self, rows: Integers, sample: Integers, count: int) -> sparse.csr_array:
        """Each row's likeness to the few other rows of the sample that are most like it."""
        alike = self._likeness.between(rows, sample).clip(0) * (rows[:, None] != sample)
        np.put_along_axis(alike, alike.argpartition(-count)[:, :-count], 0, axis=1)
        return sparse.csr_array(alike)

    @cached_property
    def _usage(self) -> tuple[Floats, Floats, Floats]:
        """For each word: its rows, the log of how many times commoner it is than in training, and its rows' doubt."""
        held, size = presence(self._likeness.words), len(self.rows) / self.training_rows
        here, expected = held.sum(axis=0), (self._likeness.counts + 1) * size
        return here, np.log((np.maximum(here - 1, 0) + size) / expected), self.doubt @ held

    def _words(self, rows: Integers) -> list[str]:
        scope, likeness, flat = self.scope, self._likeness, self.scope.model.flat.linear
        if self.points is None:
            here, ratios, _ = self._usage
            excess = presence(likeness.words[rows]).sum(axis=0) - here * len(rows) / len(self.rows)
            marks = excess / np.sqrt(here + 1) * expit(ratios)
            return [
                likeness.names[word] for word in np.argsort(-marks, kind="stable")[:_LEAST_ROWS] if excess[word] > 1
            ]
        assert flat and scope.terms
        gaps = scope.terms.features[rows].mean(axis=0) - scope.terms.features.mean(axis=0)
        widest = np.argsort(-np.abs(gaps), kind="stable")[: _LEAST_ROWS // 2]
        return [f"{'high' if gaps[column] > 0 else 'low'} {flat.features.names[column]}" for column in widest]

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness.of(self.scope)


def _normal(values: Floats) -> Floats:
    """The normal score of each value's rank, so that no sign of misfit outweighs the others by its scale."""
    return ndtri((pd.Series(values).rank().to_numpy() - 1 / 2) / len(values))


def _members(places: Integers) -> Mask:
    """A column for each place that occurs. A negative one is none."""
    return places[:, None] == np.unique(places[places >= 0])
