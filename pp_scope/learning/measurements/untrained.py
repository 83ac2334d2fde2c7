"""Measurements with another model's answers and no training rows. Those answers then stand in for training's labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from pp_scope.features.gauge import Readings, plain_features
from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.calibration import free_weights
from pp_scope.learning.measurements.planner import Measurements, Tempering, Way
from pp_scope.learning.placement import nearest
from pp_scope.learning.recipe import Evidence, Plan, uncoupled_plan
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats

OVERLAPPING = "the classes form no clusters here"


def plan_untrained(evidence: Evidence, rules: Rules) -> Plan | None:
    """None unless the rows hold only measurements, and enough of them have answers to place two classes by."""
    blocks, (n, k) = evidence.rows.blocks, evidence.logits.shape
    if {block.kind for block in blocks.values()} != {"numbers"}:
        return None
    readings, labels = Readings.of(evidence.rows, features := plain_features(blocks)), evidence.logits.argmax(axis=1)
    labels[list(evidence.known_labels)] = list(evidence.known_labels.values())
    answered = readings.present & (True if evidence.unanswered is None else ~evidence.unanswered)
    if not rules.places_centres(answered.sum(), k):
        return None
    readings, labels = replace(readings, present=answered), _voted(readings, labels, answered, k, rules)
    if len(classes := np.unique(labels[answered])) < 2:
        return None
    found = Measurements.learn(features, readings, np.searchsorted(classes, labels), np.zeros(n, int))
    # A class that no row was given lies in the middle, and is all but ruled out by its share.
    centres, mix = np.tile(found.space.mix @ found.space.centres, (k, 1)), np.full(k, 0.01 / n)
    centres[classes], mix[classes] = found.space.centres, found.space.mix
    space = replace(found.space, centres=centres, mix=mix / mix.sum())
    way, tempering = Way(*rules.untrained_way), Tempering(rules.untrained_temperature)
    plan = replace(found, space=space, way=way, tempering=tempering).plan(evidence, rules, 0.0)
    assert plan is not None
    weights = free_weights(plan.network)

    def check(marginals: Floats) -> Plan | None:
        if evidence.informed or weights @ (1 - softmax(marginals, axis=1).max(axis=1)) <= rules.most_overlap:
            return None
        return replace(uncoupled_plan(evidence, 0.0), back_off=OVERLAPPING)

    return replace(plan, check=check)


def _voted(readings: Readings, labels: Integers, answered: Mask, k: int, rules: Rules) -> Integers:
    """Each row's answer, unless most of its neighbours share another. Scattered errors would blur the classes."""
    voters = replace(readings, present=answered).sample(rules.landmarks)
    landmarks, count = np.nan_to_num(readings.dense(voters)), min(rules.neighbours, len(voters) // k)
    near = np.vstack([nearest(np.nan_to_num(part), landmarks, count) for _, part in readings.chunks()])
    votes = np.eye(k, dtype=np.int8)[labels[voters][near]].sum(axis=1, dtype=np.int8)
    return np.where(2 * votes.max(axis=1) > count, votes.argmax(axis=1), labels)
