"""Learn how to adapt to measurements, by adapting to held-out training scopes, as they are and made lopsided."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import softmax

from pp_scope.features.gauge import Gauge, Readings, measured_blocks, plain_features
from pp_scope.features.kinds import Integers
from pp_scope.io.progress import Advance
from pp_scope.learning.calibration import Calibration
from pp_scope.learning.flat.fitting import Flat, HeldOutLogits
from pp_scope.learning.flat.folds import folds_of, windows_of
from pp_scope.learning.measurements.planner import Measurements, Rows, Tempering, Way, arrange, sample_of
from pp_scope.learning.measurements.space import Space
from pp_scope.learning.recipe import Training
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats, Network

#: Candidates with their prior probabilities, in families that are not averaged with each other.
Families = tuple[dict[Way, float], ...]
FOR_SCOPES: Families = (
    {Way(): 0.15},
    {  # The classes move as one.
        Way(1.0, flat=0.6, prior=0.3, precision=0.3, steadiness=1.6): 0.08,
        Way(1.0, flat=0.9, prior=0.9, precision=0.3, steadiness=6.0): 0.15,
    },
    {  # Each class moves by itself too, less and less held by the global scores.
        Way(1.0, 0.1, 0.0, flat=0.7, prior=0.7, precision=0.5, steadiness=6.0): 0.15,
        Way(1.0, 1.5, 0.3, flat=0.3, prior=0.5, precision=0.7, steadiness=4.0): 0.2,
        Way(1.0, 1.5, 0.5, flat=0.15, prior=0.2, precision=0.8, steadiness=2.5): 0.17,
        Way(1.0, 1.5, 0.6, flat=0.0, prior=0.05, precision=1.0, steadiness=2.5): 0.08,
    },
)
#: Held-out rows of one scope have not moved. They can only tell how far the classes are clusters.
FOR_ROWS: Families = (
    {Way(): 0.15},
    {
        Way(1.0, 1.0, 0.0, flat=1.0, prior=0.1, precision=0.5, steadiness=1.0): 0.15,
        Way(1.0, 1.0, 0.35, flat=0.45, prior=0.1, precision=0.75, steadiness=1.0): 0.7,
    },
)
#: A way is tried on this many scopes of at most this many rows.
_MOST_SCOPES, _MOST_HELD = 6, 512
#: A rehearsal gives up its search for modes after this many moves for each class.
_PATIENCE = 0.6
#: A scope multiplies a way's probability by (its error + a floor) to minus a power, with harm counted so many times.
#: Its lopsided version counts less, and so do held-out rows, which flatter the flat model.
_SCOPE, _LOPSIDED, _ROWS = (9.0, 0.04, 2.0), (2.5, 0.1, 1.0), (5.0, 0.05, 1.0)
#: A scope of this many rows counts half.
_HALF_ROWS = 150
#: A way is tried no further once it is this many nats behind the best. From this many scopes on, no further one
#: is tried once a family is this likely.
_HOPELESS, _ENOUGH_SCOPES, _SETTLED = 6.0, 3, 0.99
#: Whole clusters can be misnamed, however well a few held-out scopes went. So the temperature is fitted as if this
#: share of the flat model's error were rows of their second class. With no held-out scope, that error is assumed.
_SECOND, _LONE_ERROR = 0.05, 0.45


@dataclass(frozen=True)
class Trial:
    """Held-out rows, in a space that was learned without them from the ``classes`` at these positions."""

    held: HeldOutLogits
    labels: Integers
    space: Space
    classes: Integers
    projected: Floats

    def logits(self, way: Way, rules: Rules) -> Floats:
        """The log of the marginals, with the classes evened."""
        from pp_scope.inference.mixture import search

        if not way.precision:
            return self.held.logits
        flat = self.held.logits[:, self.classes]
        placement, mixture = arrange(self.space, way, Rows(self.projected, flat), rules)
        network = Network(placement.scores(mixture.points, flat), np.zeros((len(flat), 0)), mixture=mixture)
        logits = np.full(self.held.logits.shape, np.log(np.finfo(float).tiny))
        found = np.maximum(search(network, _PATIENCE), logits[0, 0])
        logits[:, self.classes] = found + self.space.evening(rules.half_steadiness)
        return logits

    def reported(self, logits: Floats, tempering: Tempering, rules: Rules) -> Floats:
        """The log of the probabilities that a user would get."""
        n, k = logits.shape
        calibration = tempering.applied(Calibration(), self.held.logits, logits, np.full(k, 1 / k), rules)
        return calibration.after(logits, np.ones(n))

    def error(self, logits: Floats) -> float:
        return float(np.mean(logits.argmax(axis=1) != self.labels))

    def take(self, rows: Integers) -> Trial:
        held = HeldOutLogits(self.held.rows[rows], self.held.logits[rows], self.held.learnable[rows])
        return replace(self, held=held, labels=self.labels[rows], projected=self.projected[rows])

    def lopsided(self, seed: int) -> Trial:
        """Half of the classes keep a tenth of their rows. Successive seeds take opposite halves."""
        cut = np.random.default_rng(seed // 2).permutation(self.held.logits.shape[1]) % 2 == seed % 2
        places = np.argsort(np.argsort(self.labels, kind="stable"), kind="stable")
        return self.take(np.flatnonzero(~cut[self.labels] | (places % 10 == 0)))


@dataclass(frozen=True)
class Learned:
    """With the held-out scopes that were tried, and their logits under the way that was chosen, or the flat ones."""

    measurements: Measurements
    scopes: list[HeldOutLogits]
    adapted: list[Floats]

    def errors(self, labels: Integers) -> tuple[float, float]:
        """The mean over those scopes, before and after."""
        truths, flat = [labels[held.rows] for held in self.scopes], [held.logits for held in self.scopes]
        before, after = (
            float(np.mean([np.mean(each.argmax(axis=1) != truth) for each, truth in zip(logits, truths, strict=True)]))
            for logits in (flat, self.adapted)
        )
        return before, after


def learn_measurements(training: Training, flat: Flat, rules: Rules) -> Learned | None:
    """None if there are no measurements, or too few rows to place the classes by."""
    if not (blocks := measured_blocks(training.rows)) or training.n_classes > rules.most_centres:
        return None
    labels, readings = training.labels, Readings.of(training.rows, features := plain_features(blocks))
    if len(np.unique(labels[readings.present])) < training.n_classes:
        return None
    scopes = np.zeros(len(labels), int)
    if flat.unit == "scopes" and training.scopes is not None:
        scopes = 1 + training.scopes
    elif flat.unit == "windows" and training.times is not None:
        scopes = 1 + windows_of(training.times)
    found = Measurements.learn(features, readings, labels, scopes)
    if training.settings.preset == "flat" or not rules.places_centres(readings.present.sum(), training.n_classes):
        return Learned(found, [], [])
    if not (trials := _trials(training, flat, readings, found.gauge, scopes, rules)):
        return Learned(found, [], [])

    with training.progress("Adapting to held-out scopes", len(trials)) as advance:
        way = _choose(trials, flat.unit != "rows", rules, advance)
    held = [trial.held for trial in trials]
    if not way.precision:
        return Learned(found, held, [each.logits for each in held])
    adapted = [trial.logits(way, rules) for trial in trials]
    tempering = _tempering(trials, adapted, flat.unit != "rows", rules)
    reported = [trial.reported(logits, tempering, rules) for trial, logits in zip(trials, adapted, strict=True)]
    return Learned(replace(found, way=way, tempering=tempering), held, reported)


def _choose(trials: list[Trial], are_scopes: bool, rules: Rules, advance: Advance) -> Way:
    """The mean of the likeliest family, since picking the best way would follow the noise of a few scopes."""
    families = FOR_SCOPES if are_scopes else FOR_ROWS
    ways = [way for family in families for way in family]
    support = np.log([prior for family in families for prior in family.values()])
    family = np.repeat(np.arange(len(families)), list(map(len, families)))
    for place, whole in enumerate(trials):
        versions = [(whole, _SCOPE), (whole.lopsided(place), _LOPSIDED)] if are_scopes else [(whole, _ROWS)]
        for trial, (power, floor, harm) in versions:
            if len(trial.labels) < rules.fewest_points:
                continue
            hopeful = np.flatnonzero(support > support.max() - _HOPELESS)
            errors = np.array([trial.error(trial.logits(ways[each], rules)) for each in hopeful])
            ratios = np.log((errors + floor) / (trial.error(trial.held.logits) + floor))
            support[np.delete(np.arange(len(ways)), hopeful)] = -np.inf
            support[hopeful] -= (
                power * np.where(ratios > 0, harm * ratios, ratios) / (1 + _HALF_ROWS / len(trial.labels))
            )
        advance(1)
        if place + 1 >= _ENOUGH_SCOPES and np.bincount(family, softmax(support)).max() > _SETTLED:
            advance(len(trials) - place - 1)
            break
    proba = softmax(support)
    weights = proba * (family == np.bincount(family, proba).argmax())
    return Way(*np.round(weights @ list(map(astuple, ways)) / weights.sum(), 6).tolist())


def _trials(
    training: Training, flat: Flat, readings: Readings, gauge: Gauge, scopes: Integers, rules: Rules
) -> list[Trial]:
    trials: list[Trial] = []
    labels, each_held = training.labels, iter(flat.held_out)
    for fold in folds_of(training)[1]:
        kept, space = sample_of(fold.kept[readings.present[fold.kept]], labels), None
        classes, positions = np.unique(labels[kept], return_inverse=True)
        for held in [next(each_held) for _ in fold.held]:
            usable = np.flatnonzero(readings.present[held.rows] & np.isin(labels[held.rows], classes))
            rows = np.random.default_rng(0).permutation(usable)[:_MOST_HELD]
            if len(rows) < rules.fewest_points or len(classes) < 2 or len(trials) == _MOST_SCOPES:
                continue
            space = space or Space.learn(gauge.read(readings.dense(kept)), positions, scopes[kept])
            held = HeldOutLogits(held.rows[rows], held.logits[rows], held.learnable[rows])
            projected = (gauge.read(readings.dense(held.rows)) @ space.projection).astype(float)
            trials.append(Trial(held, labels[held.rows], space, classes, projected))
    return trials


def _tempering(trials: list[Trial], adapted: list[Floats], are_scopes: bool, rules: Rules) -> Tempering:
    """That of least log loss, with each scope counting alike."""
    error = float(np.mean([trial.error(trial.held.logits) for trial in trials])) if are_scopes else _LONE_ERROR
    second, targets = _SECOND * (error + 0.01), []
    for trial, logits in zip(trials, adapted, strict=True):
        each = np.eye(logits.shape[1])
        targets.append(((1 - second) * each[trial.labels] + second * each[logits.argsort()[:, -2]]) / len(logits))

    def loss(tempering: Tempering) -> float:
        scopes = zip(trials, adapted, targets, strict=True)
        return -sum(
            float(np.vdot(target, trial.reported(logits, tempering, rules))) for trial, logits, target in scopes
        )

    return min((Tempering(float(each), are_scopes) for each in np.geomspace(0.5, 2000, 48)), key=loss)
