"""From a scope's measurements and flat logits to its Network, in the steps of docs/default.md."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pp_scope.features.gauge import Gauge, Readings
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.calibration import Calibration, dissent, offset_to_mix
from pp_scope.learning.measurements.first_look import Look, first_look
from pp_scope.learning.measurements.profile import Profile
from pp_scope.learning.measurements.space import Space
from pp_scope.learning.placement import Neighbours, Placement, Placer, project
from pp_scope.learning.recipe import Evidence, Plan
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats, Mixture, Network
from pp_scope.network.mixture import given

#: A space is learned from at most this many rows.
_MOST_KEPT = 6000


@dataclass(frozen=True)
class Way:
    """One way to adapt to measurements. The defaults leave the flat logits as they are.

    Attributes
    ----------
    shift, centres
        Factors on the learned variances of the shared shift b, and of each class's own move δ.
    neighbours
        The share of the way that a row is drawn to its neighbours.
    flat, prior
        The weights of the flat logits and of training's centres in the global scores.
    precision
        w.
    steadiness
        The log of the rows for each class that training's class mix is worth, unless the training scopes' own say less.
    """

    shift: float = 0.0
    centres: float = 0.0
    neighbours: float = 0.0
    flat: float = 1.0
    prior: float = 0.0
    precision: float = 0.0
    steadiness: float = 0.0

    def in_words(self) -> str:
        """For a sentence of ``validation_``."""
        if self.centres:
            return "the model will follow the shift of all the measurements, and each class's own move"
        return "the model will follow the shift of all the measurements, but no class's own move"


@dataclass(frozen=True)
class Tempering:
    """The more the network overturns the flat model, the less sure is its answer.

    A scope's temperature is ``temperature``, times their `dissent` if held-out scopes found it ``proportional``.
    """

    temperature: float = 1.0
    proportional: bool = False

    def applied(
        self, calibration: Calibration, flat: Floats, marginals: Floats, mix: Floats, rules: Rules
    ) -> Calibration:
        """The map for the scope with these logits, which spreads a share of each row's probability by this ``mix``."""
        apart = rules.least_dissent + dissent(softmax(flat, axis=1), softmax(marginals + calibration.evening, axis=1))
        temperature = self.temperature * (apart if self.proportional else 1.0)
        return replace(calibration, temperature=temperature, blend=rules.blended_dissent * apart * mix)


@dataclass(frozen=True)
class Measurements:
    """What training taught. With no ``way``, held-out rows spoke against adapting, and it only describes a scope.

    ``balanced`` says that the user's weights ask for equal classes.
    """

    gauge: Gauge
    space: Space
    profile: Profile
    way: Way | None = None
    tempering: Tempering = field(default_factory=Tempering)
    balanced: bool = False

    @classmethod
    def learn(cls, features: FeatureMap, readings: Readings, labels: Integers, scopes: Integers) -> Measurements:
        """Where the classes lie, from the rows that are present. It has no ``way`` yet."""
        gauge = Gauge.learn(features, readings, scopes * (labels.max() + 1) + labels)
        rows = sample_of(np.flatnonzero(readings.present), labels)
        read = gauge.read(values := readings.dense(rows))
        space = Space.learn(read, labels[rows], scopes[rows])
        return cls(gauge, space, Profile.learn(values, read @ space.projection, labels[rows], scopes[rows], space))

    def plan(self, evidence: Evidence, rules: Rules, flat_offset: Floats | float) -> Plan | None:
        """None if there is nothing to adapt to. ``flat_offset`` is what class weights added to the flat logits."""
        readings, way = Readings.of(evidence.rows, self.gauge.features), self.way
        if way is None or readings.present.sum() < rules.fewest_points:
            return None
        usual = self.gauge.usual(readings.dense(readings.sample(rules.landmarks)))
        projected, present = project(readings, self.gauge, self.space.projection, usual), readings.present
        wanted = self.space.scopes > 1 or evidence.edited or evidence.from_base
        if not (wanted or has_moved(self.space, projected[present], rules)):
            return None
        if evidence.from_base:  # Nothing is known of its bias, and the user means it to count.
            way = replace(way, flat=max(way.flat, rules.outside_weight))
        logits, place = evidence.logits - flat_offset, np.cumsum(present) - 1
        known = {int(place[row]): label for row, label in evidence.known_labels.items() if present[row]}
        scope = Rows(projected[present], logits[present], known, evidence.class_mix, evidence.from_base)
        placement, mixture = arrange(_with_new_classes(self.space, scope), way, scope, rules)

        points = np.zeros_like(projected)
        points[present] = mixture.points
        evening, offset = np.zeros(k := logits.shape[1]), np.zeros(k) + flat_offset
        if (mix := evidence.class_mix) is None:
            evening[: len(self.space.mix)] = self.space.evening(1e9 if self.balanced else rules.half_steadiness)
            mix = np.full(k, 1 / k)
        # A row with no measurement keeps its flat logits, once the final offset is added.
        scores = np.where(present[:, None], placement.scores(points, logits), evidence.logits - offset)
        network = Network(
            scores,
            np.zeros((len(scores), 0)),
            row_weights=present,
            known_labels=evidence.known_labels,
            mixture=mixture.replace(points=points),
        )
        placement = replace(placement, flat_offset=placement.flat_offset - flat_offset)
        return Plan(
            network,
            calibration=Calibration(-offset, network_offset=offset, final_offset=offset, evening=evening),
            placer=Placer(self.gauge, self.space.projection, usual, placement),
            temper=lambda given, marginals: self.tempering.applied(given, scope.logits, marginals[present], mix, rules),
        )


def sample_of(rows: Integers, labels: Integers) -> Integers:
    """A bounded sample that has every class in its share, and at least once."""
    if len(rows) <= _MOST_KEPT:
        return rows
    rows = np.random.default_rng(0).permutation(rows)
    return np.union1d(rows[:_MOST_KEPT], rows[np.unique(labels[rows], return_index=True)[1]])


class Rows(NamedTuple):
    """A scope's rows in training's space, and what is known of their labels."""

    projected: Floats
    logits: Floats
    known: Mapping[int, int] = {}
    mix: Floats | None = None
    from_base: bool = False


def arrange(space: Space, way: Way, scope: Rows, rules: Rules) -> tuple[Placement, Mixture]:
    """Set the priors, read the shift off the scope's mean, draw neighbours together, and restore training's spread."""
    n, k, mean = len(scope.projected), len(space.mix), scope.projected.mean(axis=0)
    usual = Look(space.mix, 0 * mean, min(np.exp(way.steadiness), space.steadiness))
    if scope.mix is not None:
        usual = Look(np.maximum(scope.mix, 1e-6), 0 * mean, rules.given_steadiness)
    shift_variance, centre_variance = _variances(space, mean - usual.mix @ space.centres, rules)
    if scope.known:  # They show how far the classes went, and need the flat logits less to say which is which.
        if (seen := _seen_moves(space, scope)) > rules.surprising_moves * centre_variance.mean():
            way, centre_variance = replace(way, centres=max(way.centres, 1.0)), np.maximum(centre_variance, seen)
        way = replace(way, flat=way.flat / (1 + bool(way.centres) * len(scope.known) / k))
    variances = way.shift * shift_variance, way.centres * centre_variance
    look = first_look(scope.projected, space.centres, usual, (variances[0], centre_variance), rules)
    mix, centres = look.mix, space.centres + look.shift

    neighbours, points = None, scope.projected
    if way.neighbours and (count := min(rules.neighbours, n // (rules.rows_per_neighbour * k))) > 1:
        landmarks = np.random.default_rng(0).permutation(n)[: rules.landmarks]
        neighbours = Neighbours.among(points[landmarks], count, way.neighbours)
        points = neighbours.drawn(points)
    expected = space.within + space.between(mix) + np.diag(space.centre_variance) * (1 - mix @ mix)
    rescale = _rescaling(points, expected, way.shift, rules)
    offset = mean - points.mean(axis=0) @ rescale
    counts = usual.mix * look.steadiness * max(n, rules.steady_rows) / rules.mix_rows
    mixture = Mixture(points @ rescale + offset, space.centres, *variances, way.precision, counts)

    if scope.known:  # They show where their classes went, better than training can.
        prior = Mixture(mixture.points[list(scope.known)], centres, variances[0] / 10, variances[1])
        centres = given(prior, *prior.tally(np.eye(k)[list(scope.known.values())])).centres
    slopes = (centres / (1 + rules.prior_widening * centre_variance)).T
    flat_offset = np.zeros(k)
    if way.shift and not scope.from_base:  # The shift added a constant to each flat logit.
        sample = scope.logits[:: 1 + n // rules.landmarks] + np.log(mix)
        flat_offset = offset_to_mix(sample.T, np.full(len(sample), 1 / len(sample)), mix, steps=30)
    opinions = way.flat, flat_offset, way.prior, slopes, -(centres.T * slopes).sum(axis=0) / 2, rules.opinion_doubt
    return Placement(neighbours, rescale, offset, *opinions), mixture


def _with_new_classes(space: Space, scope: Rows) -> Space:
    """A new class lay in training where its known rows lie, less the shift that the other known rows show."""
    trained, n_classes = len(space.mix), scope.logits.shape[1]
    if trained == n_classes:
        return space
    members = np.eye(n_classes)[list(scope.known.values())]
    counts, sums = members.sum(axis=0), members.T @ scope.projected[list(scope.known)]
    shift = (sums[:trained].sum(axis=0) - counts[:trained] @ space.centres) / (counts[:trained].sum() + 1)
    centres = sums[trained:] / np.maximum(counts[trained:, None], 1) - shift
    shares = np.maximum(counts[trained:], 1) / (counts.sum() + n_classes)
    mix = np.append((1 - shares.sum()) * space.mix, shares)
    return replace(space, centres=np.vstack([space.centres, centres]), mix=mix)


def has_moved(space: Space, projected: Floats, rules: Rules) -> bool:
    """Whether the scope's mean lies further from training's than sampling and another class mix explain."""
    (n, d), between = projected.shape, space.between(space.mix)
    spread = space.within + between + np.cov(projected.T, bias=True) + 0.1 * np.eye(d)
    moved = projected.mean(axis=0) - space.mix @ space.centres
    surprise = moved @ np.linalg.solve(spread / 2 * (1 / n + 1 / space.rows) + rules.usual_mixing * between, moved)
    return bool(surprise > d + rules.moved_deviations * np.sqrt(2 * d))


def _variances(space: Space, moved: Floats, rules: Rules) -> tuple[Floats, Floats]:
    """B and Λ: partly along the training scopes' own axes, and partly alike in all. This scope counts as one more."""
    seen, own = space.scopes - 1, float(np.mean(moved**2))
    shared = (seen * space.shift_variance.mean() + own) / (seen + 1)
    apart = space.centre_variance.mean() if seen else rules.own_move * own
    alike = rules.alike_share if seen else 1.0
    return (
        (1 - alike) * space.shift_variance + alike * max(shared, rules.least_variance),
        (1 - alike) * space.centre_variance + alike * max(apart, rules.least_variance),
    )


def _seen_moves(space: Space, scope: Rows) -> float:
    """The variance of the classes' own moves that the known rows show, beyond their noise."""
    labels = np.array(list(scope.known.values()))
    moves = scope.projected[list(scope.known)] - space.centres[labels]
    moves = np.array([moves[labels == label].mean(axis=0) for label in np.unique(labels)])
    return (
        float(moves.var(axis=0, ddof=1).mean() - np.mean(1 / np.unique(labels, return_counts=True)[1]))
        if len(moves) > 1
        else 0.0
    )


def _rescaling(points: Floats, expected: Floats, share: float, rules: Rules) -> Floats:
    """The matrix that gives the points the ``expected`` total variance, and goes part of the way to its shape."""
    (n, d), ridge = points.shape, 0.1 * np.eye(len(expected))
    found = np.atleast_2d(np.cov(points.T))
    ratio = np.clip((np.trace(expected) + 1e-9) / (np.trace(found) + 1e-9), 1 / rules.most_rescale, rules.most_rescale)
    ratio **= share * n / (n + rules.rescale_rows)
    shape = share * rules.shape_share * n / (n + 2 * d)

    def power(matrix: Floats, exponent: float) -> Floats:
        values, vectors = np.linalg.eigh(matrix + ridge)
        return vectors * np.maximum(values, 0.1) ** exponent @ vectors.T

    return np.sqrt(ratio) * power(shape * ratio * found + (1 - shape) * expected, -0.5) @ power(expected, 0.5)
