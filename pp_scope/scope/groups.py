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
from pp_scope.learning.plan import FEW_ROWS
from pp_scope.network import Floats
from pp_scope.scope.solution import Solution

#: Every row is compared with this many, and its score is smoothed over the second number of them.
_SAMPLE, _NEIGHBOURS = 1000, 20
#: A group has at least this many rows, and is shown by as many words.
_LEAST_ROWS, EXAMPLES = 8, 5
#: Groups start from this share of the rows, which is also the chance that a row is of no class if any is found.
_SUSPECTS = 0.15
#: Those are cut into at most this many clusters, which are one at this cosine.
_CLUSTERS, _ONE_COSINE = 6, 0.3
#: Groups are sought if the doubtful words that are `EXAMPLES` times rarer in training are this share of all words;
_WORD_SHARE, _DOUBTFUL = 0.06, 0.7
#: or if this share of the rows lie twice as far from a class as the median row;
_FAR_SHARE = 0.1
#: or if one cut explains this share of a class's variance along its longest axis. In a normal cloud it is 0.64.
_SPLIT_SHARE = 0.85


@dataclass(frozen=True)
class Likeness:
    """The mean of two cosines: that of the rows' ``words`` by TF-IDF, and that of their centred ``vectors``.

    Those are embeddings or measurements. ``is_word`` marks the local features that ``words`` has, if they are local.
    """

    words: sparse.csr_array
    vectors: NDArray[np.float32]
    is_word: Mask

    @classmethod
    def of(cls, scope: Solution) -> Likeness:
        """From the local features; or where a scope has none, from those of the flat model."""
        network, values = scope.network, scope.network.local_features
        is_word = sparse_columns = np.array([EMBEDDING not in name for name in scope.local_names], bool)
        if (vectors := points_of(scope)) is None:
            if not network.n_features and scope.terms:
                values = scope.terms.features
                sparse_columns = np.bincount(values.indices, minlength=values.shape[1]) < values.shape[0]
            vectors = values[:, ~sparse_columns].toarray()
        words = values[:, sparse_columns]
        rarity = 1 + np.log((1 + words.shape[0]) / (1 + np.bincount(words.indices, minlength=words.shape[1])))
        words = sparse.csr_array((words.data * rarity[words.indices], words.indices, words.indptr), words.shape)
        unit_length(words)
        return cls(words.astype(np.float32), unit_rows(vectors - vectors.mean(axis=0)), is_word)

    def between(self, rows: Integers, others: Integers) -> NDArray[np.float32]:
        """A row for each of ``rows``, and a column for each of ``others``."""
        found = (self.words[rows] @ self.words[others].T).toarray() + self.vectors[rows] @ self.vectors[others].T
        return found / np.float32(2 if self.words.nnz and self.vectors.size else 1)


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
        (
            len(members),
            words,
            members[:EXAMPLES].tolist(),
            pd.Series(labels[members]).value_counts().index[0],
            np.sort(members),
        )
        for members, words in new_groups(scope)
    ]
    return pd.DataFrame(rows, columns=["rows", "words", "examples", "taken_for", "members"]).astype({"rows": int})


@dataclass(frozen=True)
class Misfits:
    """What is unfamiliar in one scope. Each part is worked out when first asked for, the cheapest first."""

    scope: Solution

    def chances(self) -> Floats:
        """See `Scope.unfamiliar`."""
        scope = self.scope
        chances = expit(self._scores + logit(_SUSPECTS if new_groups(scope) else _SUSPECTS**2))
        chances *= 1 - scope.proba[:, len(scope.model.trained_classes) :].sum(axis=1)
        chances[list(scope.network.known_labels)], chances[list(scope.strangers)] = 0.0, 1.0
        return chances

    def groups(self) -> list[Group]:
        """Each starts from unfamiliar rows, and takes those that are nearer to it than to a class."""
        scope = self.scope
        if not self._suspected():
            return []
        sample, labels = self._sample, scope.proba.argmax(axis=1)
        alike = self._likeness.between(sample, sample).astype(float)
        np.fill_diagonal(alike, 0.0)
        alike -= alike.mean(axis=1, keepdims=True)
        alike -= alike.mean(axis=0)
        scores, known = self._scores[sample], np.isin(sample, list(scope.network.known_labels))
        classes = _members(labels[sample]) * ((scores <= np.median(scores)) | known)[:, None]
        # A class that the scope has learned by now is no longer a misfit.
        free = labels < len(scope.model.trained_classes)
        free[list(scope.network.known_labels)] = False
        seeds = np.flatnonzero((scores >= np.quantile(scores, 1 - _SUSPECTS)) & free[sample])
        if len(seeds) < _LEAST_ROWS:
            return []
        from scipy.cluster.hierarchy import fcluster, linkage

        distances = (alike.max() - alike[np.ix_(seeds, seeds)])[np.triu_indices(len(seeds), 1)]
        groups = np.zeros((len(sample), _CLUSTERS), bool)
        groups[seeds, fcluster(linkage(distances, "ward"), _CLUSTERS, "maxclust") - 1] = True
        for _ in range(_CLUSTERS // 2):
            groups = _merged(alike, groups, _ONE_COSINE)
            nearness = alike @ _directions(alike, np.hstack([classes, groups]))
            nearest = nearness.argmax(axis=1) - classes.shape[1]
            groups = (nearest[:, None] == np.arange(groups.shape[1])) & (free[sample] & (scores > np.median(scores)))[
                :, None
            ]
            sizes = groups.sum(axis=0)
            groups = groups[:, sizes >= max(_LEAST_ROWS, _SUSPECTS**2 * len(sample))]
            if not groups.size:
                return []

        directions = _directions(alike, np.hstack([classes, groups]))
        nearness = np.vstack([self._others(rows) @ (directions - directions.mean(axis=0)) for rows in self._chunks])
        nearness -= nearness.mean(axis=0)
        nearest = np.where(free & (self._scores > np.median(scores)), nearness.argmax(axis=1), -1)
        order = np.argsort(-nearness.max(axis=1), kind="stable")
        found = [order[nearest[order] == place] for place in range(classes.shape[1], directions.shape[1])]
        found = [rows for rows in found if len(rows) >= _LEAST_ROWS]
        return [Group(rows, self._words(rows)) for rows in sorted(found, key=len, reverse=True)]

    def _suspected(self) -> bool:
        """Whether the scope as a whole shows a sign. Every scope has its most unfamiliar rows, so those are none."""
        scope = self.scope
        if len(scope.proba) < FEW_ROWS + _LEAST_ROWS or not self._training_rows or not scope.target.exclusive:
            return False
        if (points := points_of(scope)) is not None:
            squares = (points**2).sum(axis=1) + ((self._centres**2).sum(axis=1) - 2 * points @ self._centres.T).min(
                axis=1
            )
            squares = squares[self._inside]
            return bool(np.mean(squares > 2**2 * np.median(squares)) > _FAR_SHARE) or self._has_split_class(points)
        if not self._likeness.words.nnz or not self._likeness.is_word.any():
            return False
        # New words whose rows the flat model is far less sure of than it is of the rest.
        here, ratios = self._usage
        doubts = presence(self._likeness.words).T @ self._doubt / np.maximum(here, 1)
        return bool(
            here[(ratios > np.log(EXAMPLES)) & (doubts > _DOUBTFUL) & (here >= EXAMPLES)].sum()
            > _WORD_SHARE * here.sum()
        )

    def _has_split_class(self, points: Floats) -> bool:
        """Whether a class's measurements form two clouds with a gap, about as far apart as two classes are."""
        sample, centres = self._sample[self._inside[self._sample]], self._centres
        points, labels = points[sample], self.scope.proba[sample].argmax(axis=1)
        apart = np.median(np.sort(((centres[:, None] - centres) ** 2).sum(axis=2), axis=1)[:, 1])
        least = int(max(_LEAST_ROWS, _FAR_SHARE * len(points)))
        for own in (points[labels == label] for label in np.flatnonzero(np.bincount(labels) > 2 * least)):
            own = own - own.mean(axis=0)
            line = np.sort(own @ np.linalg.eigh(own.T @ own)[1][:, -1])
            left = np.arange(least, len(line) - least + 1)
            between = np.cumsum(line)[left - 1] ** 2 / (left * (len(line) - left))
            cut = left[between.argmax()]
            if between.max() > _SPLIT_SHARE * line.var() and (line[cut:].mean() - line[:cut].mean()) ** 2 > apart / 2:
                return True
        return False

    @cached_property
    def _scores(self) -> Floats:
        """About standard normal. A new class shows in a group and not in a row, so each row's neighbours count too."""
        scope, scores = self.scope, self._doubt
        if (
            (points := points_of(scope)) is not None
            and scope.model.measurements
            and (space := scope.model.measurements.space)
        ):
            # The flat model's disbelief in the adapted label, and the distance from where the classes should be. That
            # from their own centres would say little, since one of those can move over to a new class.
            believed = np.take_along_axis(scope.flat_proba, scope.proba.argmax(axis=1)[:, None], axis=1)[:, 0]
            centres = space.centres + np.median(self._centres[: len(space.centres)] - space.centres, axis=0)
            near = log_densities(points, centres, np.tile(1 + space.centre_variance, (len(centres), 1))).max(axis=1)
            scores = scores + _normal(-believed) + _normal(-np.where(self._inside, near, near.max()))
        elif self._training_rows and self._likeness.is_word.any():
            # It lacks the words that training had more of, and has newer ones, which come with doubt.
            (here, ratios), words = self._usage, self._likeness.words
            doubts, lengths = (
                presence(words).T @ self._doubt / (here + EXAMPLES),
                np.maximum(abs(words).sum(axis=1), 1e-9),
            )
            lacking, newer = np.minimum(ratios, 0), np.maximum(ratios, 0) * np.maximum(doubts, 0)
            scores = scores + (2 * _normal(words @ lacking / lengths) + _normal(words @ newer / lengths)) / (2 + 1)
        if scope.strangers:
            scores = np.where(np.isin(np.arange(len(scores)), list(scope.strangers)), scores.max(), scores)
        if count := min(_NEIGHBOURS, len(self._sample) // EXAMPLES):
            nearest, weights = map(np.vstack, zip(*(self._nearest(rows, count) for rows in self._chunks), strict=True))
            smooth = scores
            for _ in range(2):
                smooth = (scores + (weights * smooth[nearest]).sum(axis=1)) / (1 + weights.sum(axis=1))
            scores = smooth
        return (scores - scores.mean()) / max(scores.std(), 1e-9)

    @cached_property
    def _doubt(self) -> Floats:
        """By the flat model alone, since adapting makes any large group sure of some class."""
        return _normal(entr(self.scope.flat_proba).sum(axis=1))

    @cached_property
    def _inside(self) -> Mask:
        """The rows that have a place among the measurements."""
        return ~np.any(
            [
                np.zeros(len(self.scope.proba), bool),
                *(each for each in (self.scope.empty, self.scope.aside) if each is not None),
            ],
            axis=0,
        )

    @cached_property
    def _centres(self) -> Floats:
        """Where each class of measurements lies in this scope. One that is absent lies in the middle."""
        if found := self.scope.posterior.centres:
            return found.mean
        points, members = points_of(self.scope)[self._inside], self.scope.indicator[self._inside]
        return (members.T @ points + points.mean(axis=0) * 1e-9) / (members.sum(axis=0)[:, None] + 1e-9)

    @property
    def _training_rows(self) -> int:
        return 0 if self.scope.predictor.from_base else self.scope.model.flat.rows

    @cached_property
    def _usage(self) -> tuple[Integers, Floats]:
        """The rows that hold each word, and the log of how many times commoner it is in the others than in training."""
        scope, words = self.scope, self._likeness.words
        here, size = np.bincount(words.indices, minlength=words.shape[1]), len(scope.proba)
        expected = (scope.training_counts[self._likeness.is_word] + 1) * size / self._training_rows
        return here, np.log((np.maximum(here - 1, 0) + size / self._training_rows) / expected)

    def _words(self, rows: Integers) -> list[str]:
        scope, likeness = self.scope, self._likeness
        flat = scope.model.flat.linear
        if likeness.is_word.any():
            held, (here, ratios) = presence(likeness.words[rows]).sum(axis=0), self._usage
            excess = held - here * len(rows) / len(scope.proba)
            marks = excess / np.sqrt(here + 1) * expit(ratios)
            names = np.array(scope.local_names, object)[likeness.is_word]
            return [names[word] for word in np.argsort(-marks, kind="stable")[:_LEAST_ROWS] if excess[word] > 1]
        if flat is None or scope.terms is None or points_of(scope) is None:
            return []
        gaps = scope.terms.features[rows].mean(axis=0) - scope.terms.features.mean(axis=0)
        widest = np.argsort(-np.abs(gaps), kind="stable")[: _LEAST_ROWS // 2]
        return [f"{'high' if gaps[column] > 0 else 'low'} {flat.features.names[column]}" for column in widest]

    def _nearest(self, rows: Integers, count: int) -> tuple[Integers, Floats]:
        alike = self._others(rows)
        nearest = np.argpartition(-alike, count - 1, axis=1)[:, :count]
        return self._sample[nearest], np.maximum(np.take_along_axis(alike, nearest, axis=1), 0)

    def _others(self, rows: Integers) -> Floats:
        """The rows' likeness to the sample, without that to themselves."""
        return self._likeness.between(rows, self._sample) * (rows[:, None] != self._sample)

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness.of(self.scope)

    @cached_property
    def _sample(self) -> Integers:
        return np.union1d(
            evenly(np.arange(len(self.scope.proba)), _SAMPLE), list(self.scope.strangers)[:_SAMPLE]
        ).astype(int)

    @property
    def _chunks(self) -> list[Integers]:
        return np.split(rows := np.arange(len(self.scope.proba)), rows[_SAMPLE::_SAMPLE])


def _normal(values: Floats) -> Floats:
    """The normal score of each value's rank, so that no sign of misfit outweighs the others by its scale."""
    ordered = np.sort(values)
    return ndtri((np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / (2 * len(values)))


def _members(labels: Integers) -> Mask:
    return labels[:, None] == np.unique(labels)


def _directions(alike: Floats, members: Mask) -> Floats:
    """For each column of ``members``, the weights on the rows that make its centre a unit vector."""
    members = members.astype(float)
    return members / np.sqrt(
        np.maximum(np.einsum("ng,ng->g", members, alike @ members), 0) + members.sum(axis=0) * _FAR_SHARE + 1e-9
    )


def _merged(alike: Floats, groups: Mask, least: float) -> Mask:
    """Join the groups whose centres point the same way, the closest pair first."""
    groups = groups[:, groups.any(axis=0)]
    while groups.shape[1] > 1:
        directions = _directions(alike, groups)
        cosines = np.triu(directions.T @ alike @ directions, 1)
        if cosines.max() < least:
            break
        first, second = np.unravel_index(cosines.argmax(), cosines.shape)
        groups[:, first] |= groups[:, second]
        groups = np.delete(groups, second, axis=1)
    return groups
