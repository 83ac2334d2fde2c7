"""Rows that fit no class: a score for each, and the groups that they form. No label is ever made from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr, expit, logit, ndtri

from pp_scope.features.blocks import presence
from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.auto import Auto
from pp_scope.learning.calibration import log_proba
from pp_scope.network import Floats
from pp_scope.network.mixture import log_densities
from pp_scope.scope.likeness import Likeness, evenly
from pp_scope.scope.solution import Solution

#: Every row is compared with this many, so many at a time.
_SAMPLE, _CHUNK = 1000, 4000
_WORDS, EXAMPLES = 8, 5
#: The rows under suspicion are cut into at most this many clusters, which are then merged or dropped.
_CLUSTERS, _ROUNDS = 6, 3


class Group(NamedTuple):
    """Positions, the most typical first; and the words or measurements that set them apart."""

    members: Integers
    words: list[str]


def new_groups(scope: Solution) -> list[Group]:
    """The groups that fit no class, the largest first. They are found once for each scope."""
    if "_groups" not in vars(scope):
        vars(scope)["_groups"] = Misfits(scope).groups() if scope.exclusive else []
    return list(vars(scope)["_groups"])


def misfit_rows(scope: Solution) -> Mask:
    """The rows of those groups, and the rows whose known label is no class."""
    rows = np.zeros(len(scope.proba), bool)
    rows[[*scope.strangers, *(row for group in new_groups(scope) for row in group.members)]] = True
    return rows


def group_table(scope: Solution) -> pd.DataFrame:
    """See `Scope.new_groups`."""
    labels = scope.labels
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
        scope, rules = self.scope, self.scope.rules
        chances = expit(self._scores + logit(rules.unfamiliar_shares[bool(new_groups(scope))]))
        chances *= scope.proba[:, : len(scope.predictor.model.trained_classes)].sum(axis=1)
        chances[list(scope.network.known_labels)], chances[list(scope.strangers)] = 0.0, 1.0
        return chances

    def groups(self) -> list[Group]:
        """Each starts from unfamiliar rows, and takes those that are nearer to it than to a class."""
        scope, rules = self.scope, self.scope.rules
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
        free = labels < len(scope.predictor.model.trained_classes)
        free[list(scope.network.known_labels)] = False
        seeds = np.flatnonzero((scores >= np.quantile(scores, 1 - rules.group_seeds)) & free[sample])
        if len(seeds) < rules.group_rows:
            return []
        from scipy.cluster.hierarchy import fcluster, linkage

        distances = (alike.max() - alike[np.ix_(seeds, seeds)])[np.triu_indices(len(seeds), 1)]
        groups = np.zeros((len(sample), _CLUSTERS), bool)
        groups[seeds, fcluster(linkage(distances, "ward"), _CLUSTERS, "maxclust") - 1] = True
        for _ in range(_ROUNDS):
            groups = _merged(alike, groups, rules.group_cosine)
            nearness = alike @ _directions(alike, np.hstack([classes, groups]))
            nearest = nearness.argmax(axis=1) - classes.shape[1]
            groups = (nearest[:, None] == np.arange(groups.shape[1])) & (
                free[sample] & (scores > np.quantile(scores, 0.4))
            )[:, None]
            sizes = groups.sum(axis=0)
            groups = groups[:, sizes >= max(rules.group_rows, rules.group_share * len(sample))]
            if not groups.size:
                return []

        directions = _directions(alike, np.hstack([classes, groups]))
        nearness = np.vstack([self._others(rows) @ (directions - directions.mean(axis=0)) for rows in self._chunks])
        nearness -= nearness.mean(axis=0)
        nearest = np.where(free & (self._scores > np.quantile(scores, 0.4)), nearness.argmax(axis=1), -1)
        order = np.argsort(-nearness.max(axis=1), kind="stable")
        found = [order[nearest[order] == place] for place in range(classes.shape[1], directions.shape[1])]
        found = [rows for rows in found if len(rows) >= rules.group_rows]
        return [Group(rows, self._words(rows)) for rows in sorted(found, key=len, reverse=True)]

    def _suspected(self) -> bool:
        """Whether the scope as a whole shows a sign. Every scope has its most unfamiliar rows, so those are none."""
        scope, rules = self.scope, self.scope.rules
        n, experience = len(scope.proba), scope.experience
        if n < rules.group_scope_rows or not experience.training_rows:
            return False
        if self._distances is not None:
            return bool(np.mean(self._distances > rules.far_distance) > rules.far_share) or self._has_split_class()
        if not self._likeness.words.nnz or not self._likeness.is_word.any():
            return False
        # New words whose rows the flat model is far less sure of than it is of the rest.
        here, ratios = self._usage
        doubts = presence(self._likeness.words).T @ self._doubt / np.maximum(here, 1)
        strange = (ratios > np.log(rules.group_rarer)) & (doubts > np.maximum(0.6, 4 / np.sqrt(np.maximum(here, 1))))
        if here[(ratios > np.log(5)) & (doubts > 0.7) & (here >= 5)].sum() > rules.group_word_share * here.sum():
            return True
        # Where held-out scopes were as new, such words are a scope's own topics.
        newer = (scope.novelty or 0.0) > rules.alert_beyond * experience.trials.get("novelty", np.zeros(1)).max()
        if newer and np.count_nonzero(strange & (here >= max(rules.group_rows, 0.02 * n))) >= rules.group_words:
            return True
        if "expected_error" not in experience.trials or scope.network.known_labels:
            return False
        # More doubt than held-out scopes had, and most of all in the rows that lack training's usual words.
        rise = logit(1 - scope.confidence.mean()) - logit(experience.trials["expected_error"].mean())
        together = np.mean(self._doubt * _normal(self._mean_over_words(np.minimum(ratios, 0))))
        return bool(rise + together > rules.group_rise + rules.group_noise / np.sqrt(n))

    def _has_split_class(self) -> bool:
        """Whether a class's measurements form two clouds with a gap, about as far apart as two classes are."""
        scope, rules, mixture = self.scope, self.scope.rules, self.scope.network.mixture
        assert mixture is not None and scope.posterior.centres is not None
        centres, points, labels = (
            scope.posterior.centres.mean,
            mixture.points[self._sample],
            scope.proba[self._sample].argmax(axis=1),
        )
        apart = np.median(np.sort(((centres[:, None] - centres) ** 2).sum(axis=2), axis=1)[:, 1])
        least = int(max(rules.group_rows, rules.far_share * len(points)))
        for own in (points[labels == label] for label in np.flatnonzero(np.bincount(labels) > 2 * least)):
            own = own - own.mean(axis=0)
            line = np.sort(own @ np.linalg.eigh(own.T @ own)[1][:, -1])
            left = np.arange(least, len(line) - least + 1)
            between = np.cumsum(line)[left - 1] ** 2 / (left * (len(line) - left))
            cut = left[between.argmax()]
            if (
                between.max() > rules.split_share * line.var()
                and (line[cut:].mean() - line[:cut].mean()) ** 2 > apart / 2
            ):
                return True
        return False

    @cached_property
    def _scores(self) -> Floats:
        """About standard normal. A new class shows in a group and not in a row, so each row's neighbours count too."""
        scope, words = self.scope, self._likeness.words
        scores: Any = self._doubt
        if self._distances is not None:
            scores = sum(map(_normal, self._signs_in_a_mixture()))
        elif scope.experience.training_rows and self._likeness.is_word.any():
            here, ratios = self._usage
            doubts = presence(words).T @ self._doubt / (here + 5)
            signs = (
                (0.7, np.minimum(ratios, 0)),  # It lacks the words that training had more of,
                (0.3, np.maximum(ratios, 0) * np.maximum(doubts, 0)),  # and has newer ones, which come with doubt.
            )
            scores = scores + sum(weight * _normal(self._mean_over_words(sign)) for weight, sign in signs)
            scores = scores - 0.3 * sum(map(_normal, self._oddities()))
        if scope.strangers:
            scores = np.where(np.isin(np.arange(len(scores)), list(scope.strangers)), scores.max(), scores)
        rules = scope.rules
        count = min(rules.unfamiliar_neighbours, len(self._sample) // 5)
        if count:
            nearest, weights = map(np.vstack, zip(*(self._nearest(rows, count) for rows in self._chunks), strict=True))
            own, smooth = rules.unfamiliar_own, scores
            for _ in range(2):
                smooth = (own * scores + (weights * smooth[nearest]).sum(axis=1)) / (own + weights.sum(axis=1))
            scores = smooth
        return (scores - scores.mean()) / max(scores.std(), 1e-9)

    @cached_property
    def _doubt(self) -> Floats:
        """By the flat model alone, since adapting makes any large group sure of some class."""
        proba = self.scope.flat_proba[:, : len(self.scope.predictor.model.trained_classes)]
        logits = log_proba(proba + 1e-12)
        return 0.75 * _normal(entr(proba).sum(axis=1)) + 0.25 * _normal(logits.mean(axis=1) - logits.max(axis=1))

    @cached_property
    def _distances(self) -> Floats | None:
        """For measurements: each row's squared distance from the nearest class's centre, over the median one."""
        mixture, centres = self.scope.network.mixture, self.scope.posterior.centres
        if mixture is None or centres is None:
            return None
        points = mixture.points
        squares = (points**2).sum(axis=1) + ((centres.mean**2).sum(axis=1) - 2 * points @ centres.mean.T).min(axis=1)
        squares = squares * (self.scope.network.row_weights > 0)
        return squares / max(np.median(squares), 1e-9)

    def _signs_in_a_mixture(self) -> list[Floats]:
        """The flat model's doubt, its disbelief in the adapted label, and the distance from where classes should be.

        That from the inferred centres would say little, since one of them can move over to a new class.
        """
        scope, mixture, found = self.scope, self.scope.network.mixture, self.scope.posterior.centres
        assert mixture is not None and found is not None
        variance = np.tile(1 + mixture.centre_variance, (len(mixture.centres), 1))
        near = log_densities(mixture.points, mixture.centres + found.shift, variance).max(axis=1)
        believed = np.take_along_axis(scope.flat_proba, scope.proba.argmax(axis=1)[:, None], axis=1)[:, 0]
        return [-scope.flat_proba.max(axis=1), -believed, -np.where(scope.network.row_weights > 0, near, near.max())]

    @cached_property
    def _usage(self) -> tuple[Integers, Floats]:
        """The rows that hold each word, and the log of how many times commoner it is in the others than in training."""
        scope, words = self.scope, self._likeness.words
        here, size = np.bincount(words.indices, minlength=words.shape[1]), len(scope.proba)
        expected = (scope.training_counts[self._likeness.is_word] + 1) * size / scope.experience.training_rows
        return here, np.log((np.maximum(here - 1, 0) + size / scope.experience.training_rows) / expected)

    def _oddities(self) -> list[Floats]:
        """What makes a row doubtful with no new class: its length, and words that no other row has had."""
        recipe, spelled = self.scope.predictor.model.recipe, self.scope.spelled
        if not (isinstance(recipe, Auto) and recipe.flat and spelled):
            return []
        held = [presence(each.values) for each in spelled]
        seen = [recipe.words.vocabulary[each.block] for each in recipe.flat.spellings]
        unseen = sum(
            own @ (there.counts_of(each.words) == 0) for own, there, each in zip(held, seen, spelled, strict=True)
        )
        lengths = np.maximum(sum(np.diff(own.indptr) for own in held), 1)
        return [lengths, unseen / lengths, -np.diff(self._likeness.words.indptr) / lengths]

    def _mean_over_words(self, values: Floats) -> Floats:
        words = self._likeness.words
        return words @ values / np.maximum(abs(words).sum(axis=1), 1e-9)

    def _words(self, rows: Integers) -> list[str]:
        scope, likeness = self.scope, self._likeness
        flat = scope.predictor.model.recipe.flat
        if likeness.is_word.any():
            held, (here, ratios) = presence(likeness.words[rows]).sum(axis=0), self._usage
            excess = held - here * len(rows) / len(scope.proba)
            marks = excess / np.sqrt(here + 1) * expit(ratios)
            names = np.array(scope.local_names, object)[likeness.is_word]
            return [names[word] for word in np.argsort(-marks, kind="stable")[:_WORDS] if excess[word] > 1]
        if flat is None or scope.global_features is None or scope.network.mixture is None:
            return []
        gaps = scope.global_features[rows].mean(axis=0) - scope.global_features.mean(axis=0)
        widest = np.argsort(-np.abs(gaps), kind="stable")[: _WORDS // 2]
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
        return np.split(rows := np.arange(len(self.scope.proba)), rows[_CHUNK::_CHUNK])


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
        np.maximum(np.einsum("ng,ng->g", members, alike @ members), 0) + members.sum(axis=0) * 0.1 + 1e-9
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
