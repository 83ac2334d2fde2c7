"""The planner for measurements: leave a scope alone, take its shift out, or follow each class as a cluster."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pp_scope.features.blocks import plain_features
from pp_scope.features.kinds import Integers
from pp_scope.inference.mixture import search
from pp_scope.learning.gauge import SAMPLE_ROWS, Gauge, Readings
from pp_scope.learning.placement import Neighbours, Placer, nearest, project
from pp_scope.learning.plan import ADVISED_AGAINST, Calibration, Evidence, Plan, Planner, free_weights
from pp_scope.learning.space import LEAST_VARIANCE, Measurements, Space
from pp_scope.learning.words import WordPlanner
from pp_scope.network import Floats, Mixture, Network
from pp_scope.target import indicator

OVERLAPPING = "the classes form no clusters here"
#: Clusters are followed for at most this many classes, in a scope of at least the second number of rows.
MOST_CLASSES, FEWEST_ROWS = 100, 5
#: A row goes halfway to the mean of this many neighbours, itself included, if its class is likely to have twice that.
NEIGHBOURS = 6
#: The chance that the flat model's opinion of a row means nothing.
_DOUBT = 0.03
#: Training's class mix is worth this many rows for each class. A freer mix would follow the flat model's bias.
_STEADY_ROWS = 1000.0
#: A rehearsal gives up its search for modes after this many moves for each class.
_PATIENCE = 0.3
#: With no training rows: the temperature, and the marginals' mean doubt that rules clusters out.
_UNTRAINED_TEMPERATURE, _MOST_OVERLAP = 10.0, 0.05


class MixturePlanner(Planner):
    """A way is the share of the scope's shift that is taken out of the flat model's inputs; the weight of the flat
    logits in the network; and w, the weight of the clusters, which is zero where the rows stay apart.
    """

    ways = {(0, 1, 0): 2, (1, 1, 0): 1, (0, 1, 0.3): 1, (0, 0.7, 1): 1}  # noqa: RUF012
    blends = False

    def __init__(self, evidence: Evidence) -> None:
        known = evidence.measurements
        assert known is not None and known.space is not None
        self.evidence, self.known, self.space = evidence, known, known.space
        self.logits = evidence.logits - evidence.class_offset
        self.readings = readings = Readings.of(evidence.rows, known.gauge.features, evidence.aside)
        self.present, self.sample = readings.present, readings.sample(SAMPLE_ROWS)
        self.usual = known.gauge.usual(readings.dense(self.sample))
        self.projected = project(readings, known.gauge, known.space.projection, self.usual)
        self.points = self.projected[self.present]
        labels = self.logits[self.present, : len(known.means)].argmax(axis=1)
        self.shares = np.bincount(labels, minlength=len(known.means)) / len(labels)

    @cached_property
    def signs(self) -> Floats:
        """The share of the rows on which the two ways with clusters disagree, as they do where a class is missing; the
        flat labels' mix; the spread between the classes, which a shift leaves alone; and the move of the mean.
        """
        if self.evidence.known and not self.evidence.added:  # No rehearsal had known labels.
            return MixturePlanner(replace(self.evidence, known={})).signs
        space, between = self.space, self.space.between(self.space.mix)
        dissent = np.not_equal(*(each[self.present].argmax(axis=1) for each in self._searched.values())).mean()
        spread = np.vdot(np.cov(self.points.T, ddof=0), between) / (np.vdot(space.within + between, between) + 1e-12)
        sizes = np.log(np.array([spread, self._moved(space, space.mix)]) + LEAST_VARIANCE**2)
        return np.array([dissent, np.abs(self.shares - space.mix).sum() / 2, *sizes])

    def _moved(self, space: Space, mix: Floats) -> float:
        """The mean square by which the scope's mean is off that of the classes in this mix."""
        return float(np.mean((self.points.mean(axis=0) - mix @ space.centres) ** 2))

    def forecast(self, way: Floats) -> tuple[Floats, bool]:
        if not way[2]:
            return self._shifted(way[0])[1], False
        return self._searched[tuple(way)] + self.evidence.class_offset, True

    @cached_property
    def _searched(self) -> dict[tuple[float, ...], Floats]:
        """The log probabilities under each way that has clusters, by a short search in mean field."""
        return {way: search(self._network(np.array(way))[0], _PATIENCE) for way in self.ways if way[2]}

    def plan(self, way: Floats, temperature: float, doubt: float) -> Plan:
        evidence = self.evidence
        if (strength := evidence.settings.strength) is not None:  # It is the weight of the clusters.
            way, temperature, doubt = np.array([0, 1, strength]), 1.0, _DOUBT * min(strength, 1)
        if not way[2]:
            shift, logits = self._shifted(way[0])
            moved = replace(evidence, rows=evidence.rows.moved(shift), logits=logits)
            # Known labels then teach the flat model, as they do for words.
            alone = WordPlanner(moved).apart if evidence.known else Planner(moved).alone(ADVISED_AGAINST)
            account = (
                "The scope's measurements were moved back by their common shift, and each row predicted by itself."
            )
            return replace(alone, account=account, shift=shift, back_off=None) if shift else alone
        network, placer = self._network(way)
        offset = np.zeros(network.n_classes) + evidence.class_offset
        mix = np.full(len(offset), 1 / len(offset)) if evidence.class_mix is None else evidence.class_mix
        calibration = Calibration(-offset, 1.0, offset, temperature, offset, blend=doubt * mix)
        account = "Each class was followed as a cluster to where it lies in this scope"
        account += ", with the flat model as a close guide." if way[1] >= 1 else "."
        placer = replace(placer, flat_offset=placer.flat_offset - offset)
        return Plan(network, account, calibration=calibration, placer=placer)

    def _shifted(self, share: float) -> tuple[dict[str, Floats], Floats]:
        """The move back, and the flat logits after it. Only our own flat model can be asked again."""
        evidence = self.evidence
        if not share or evidence.from_base or evidence.settings.estimator is not None:
            return {}, evidence.logits
        shares = self.shares if evidence.class_mix is None else evidence.class_mix[: len(self.shares)]
        shift = self.known.shift(self.readings, shares)
        return shift, evidence.flat.terms(evidence.rows.moved(shift)).logits

    def _network(self, way: Floats) -> tuple[Network, Placer]:
        evidence, k = self.evidence, self.logits.shape[1]
        neighbours, mixture = self._mixture
        # Known labels say which cluster is which, and the flat logits are needed less.
        weight = way[1] / (1 + len(evidence.known) / k)
        # The mixture has the class mix, so the flat logits must not bring it a second time.
        mix = evidence.flat.mix
        prior = np.zeros(k) if mix is None or evidence.from_base else np.log(np.where(mix > 0, mix, 1 / k))
        doubt = _DOUBT + evidence.flat.overconfidence
        placer = Placer(self.known.gauge, self.space.projection, self.usual, neighbours, weight, -prior, doubt)
        network = Network(
            np.where(self.present[:, None], placer.scores(self.logits), self.logits),
            np.zeros((len(self.present), 0)),
            row_weights=self.present,
            known_labels=evidence.known,
            mixture=mixture.replace(precision=way[2]),
        )
        return network, placer

    @cached_property
    def _mixture(self) -> tuple[Neighbours | None, Mixture]:
        evidence = self.evidence
        known = [row for row in evidence.known if self.present[row]]
        members = np.eye(self.logits.shape[1])[[evidence.known[row] for row in known]]
        counts, sums = members.sum(axis=0), members.T @ self.projected[known]
        space = _with_new_classes(self.space, counts, sums)
        mix = space.mix if evidence.class_mix is None else np.maximum(evidence.class_mix, 1e-6)
        apart = 0.0
        if (held := counts > 0).sum() > 1:  # Known rows may show that the classes went further apart than usual.
            moves = sums[held] / counts[held, None] - space.centres[held]
            apart = moves.var(axis=0, ddof=1).mean() - np.mean(1 / counts[held])
        shift, own = space.priors(self._moved(space, mix), apart)
        neighbours, drawn = None, self.projected
        if (count := min(NEIGHBOURS, 2 * len(self.points) // (NEIGHBOURS * len(mix)))) > 1:
            neighbours = Neighbours.among(self.projected[self.sample], count, 0.5)
            drawn = neighbours.drawn(drawn)
        drawn = drawn * self.present[:, None]
        return neighbours, Mixture(drawn, space.centres, shift, own, 1.0, _STEADY_ROWS * len(mix) * mix)


class UntrainedPlanner(MixturePlanner):
    """For another model's answers and no training rows. Those answers then stand in for training's labels."""

    @classmethod
    def of(cls, evidence: Evidence) -> UntrainedPlanner | None:
        """None unless the rows hold only measurements, and enough of them have answers to place two classes by."""
        blocks, (n, k) = evidence.rows.blocks, evidence.logits.shape
        if {block.kind for block in blocks.values()} != {"numbers"} or k > MOST_CLASSES or evidence.added:
            return None
        readings = Readings.of(evidence.rows, features := plain_features(blocks), evidence.unanswered)
        labels = evidence.logits.argmax(axis=1)
        labels[list(evidence.known)] = list(evidence.known.values())
        if readings.present.sum() < NEIGHBOURS * max(k, FEWEST_ROWS):
            return None
        if len(set((labels := _voted(readings, labels, k))[readings.present])) < 2:
            return None
        gauge = Gauge.learn(features, readings, labels)
        found = Measurements.learn(gauge, readings, np.arange(n), indicator(labels, k), np.zeros(n, int))
        return cls(replace(evidence, measurements=found))

    def plan(self, way: Floats, temperature: float, doubt: float) -> Plan:
        return super().plan(np.array(list(self.ways)[-1]), _UNTRAINED_TEMPERATURE, _DOUBT)

    def revised(self, plan: Plan, marginals: Floats) -> Plan | None:
        overlap = free_weights(plan.network) @ (1 - softmax(marginals, axis=1).max(axis=1))
        return self.alone(OVERLAPPING) if overlap > _MOST_OVERLAP and not self.evidence.informed else None


def _with_new_classes(space: Space, counts: Floats, sums: Floats) -> Space:
    """A new class lay in training where its known rows lie, less the shift that the other known rows show."""
    if (trained := len(space.mix)) == len(counts):
        return space
    shift = (sums[:trained].sum(axis=0) - counts[:trained] @ space.centres) / (counts[:trained].sum() + 1)
    centres = sums[trained:] / np.maximum(counts[trained:, None], 1) - shift
    mix = np.append(space.mix * trained, np.ones(len(centres))) / len(counts)
    return replace(space, centres=np.vstack([space.centres, centres]), mix=mix)


def _voted(readings: Readings, labels: Integers, k: int) -> Integers:
    """Each row's answer, unless most of its neighbours share another. Scattered errors would blur the classes."""
    landmarks = np.nan_to_num(readings.dense(voters := readings.sample(SAMPLE_ROWS)))
    near = np.vstack([nearest(np.nan_to_num(part), landmarks, NEIGHBOURS) for _, part in readings.chunks()])
    votes = indicator(labels[voters], k)[near].sum(axis=1)
    return np.where(2 * votes.max(axis=1) > NEIGHBOURS, votes.argmax(axis=1), labels)
