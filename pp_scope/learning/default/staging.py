"""From a scope's rows and flat logits to the `Stage` on which ways to adapt are rehearsed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Mask
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.default.boilerplate import Passage, find_passages
from pp_scope.learning.default.copies import copy_weights
from pp_scope.learning.default.couplings import Couplings
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.default.local import local_features
from pp_scope.learning.default.novelty import Vocabulary, novelty, training_counts
from pp_scope.learning.default.rehearsal import Stage
from pp_scope.learning.default.rules import Rules, confidence
from pp_scope.learning.mix import probabilities
from pp_scope.learning.recipe import Evidence
from pp_scope.network import Floats, Network

#: Another model's logits are softened to this confidence, since nothing says that they are calibrated.
_MOST_OUTSIDE_CONFIDENCE = 0.9
#: How new a scope is taken to be for another model, whose training we never saw.
_OUTSIDE_NEWNESS = 0.2
#: The range of the log of the factor on the logits, and the bisections that search it.
_LOG_FACTORS, _BISECTIONS = (-4.0, 6.0), 12


class Survey(NamedTuple):
    """Each row's weight; the scope's novelty; its longest passage, and the words of all its passages, by block.

    ``in_training`` has the `training_counts`.
    """

    weights: Floats
    novelty: float | None
    passage: Passage | None
    left_out: dict[str, Mask]
    in_training: dict[str, Floats]


@dataclass(frozen=True)
class Staged:
    """``network`` has the gentle strength, or the user's. There is no ``stage`` if no two rows share a feature."""

    couplings: Couplings
    network: Network
    stage: Stage | None


@dataclass(frozen=True)
class Stager:
    """What is the same for every scope. ``training`` is empty where there was none."""

    rules: Rules
    experience: Experience
    training: dict[str, Vocabulary]

    def survey(self, rows: FeatureRows) -> Survey:
        """What can be said of a scope without any logits."""
        counts = training_counts(rows, self.training)
        passages = find_passages(rows, counts, self.experience.training_rows)
        left_out: dict[str, Mask] = {}
        for each in passages:
            left_out[each.block] = each.words | left_out.get(each.block, False)
        weights = copy_weights(rows, left_out)
        unlike = novelty(rows, weights, self.training, counts) if self.training else None
        return Survey(weights, unlike, passages[0] if passages else None, left_out, counts)

    def stage(self, evidence: Evidence, survey: Survey, logits: Floats, trained: FeatureMap | None) -> Staged:
        """``trained`` has the categories that need not be learned again."""
        rules, experience, rows, settings = self.rules, self.experience, evidence.rows, evidence.settings
        weights, unlike, passage, left_out, _ = survey
        own = not evidence.from_base
        newness = rules.newness(unlike or 0.0) if own else _OUTSIDE_NEWNESS

        by_class = np.ascontiguousarray(logits.T)
        sharpened = 1.0 if evidence.answers is not None else self.sharpening(by_class, weights, own)
        by_class = sharpened * by_class
        proba = probabilities(by_class).T
        memberships = proba * weights[:, None]
        local = local_features(rows, memberships, rules.relevance_power, settings.local_columns, trained, left_out)
        known = dict(evidence.known_labels)
        couplings = Couplings.of(rows, local, proba, weights, known, experience.embedding_share, sharpened)
        inside = couplings.shared.row_weights
        if not inside.any():
            return Staged(couplings, couplings.shared, None)

        mix = inside @ proba / inside.sum()
        if evidence.answers is None:
            # Another model's noise would pass for disagreement, and the user's strength needs words left to scale.
            agreement = couplings.agreement(proba) if own and settings.strength is None else 1.0
            network = couplings.at_gain(rules.gain(inside.sum(), newness, mix, sharpened, agreement))
        else:
            network = couplings.at_gain(rules.gain_on_answers(inside.sum(), mix))
        if settings.strength is not None:
            network = network.with_strength(settings.strength)
        usual = training = None
        if own and evidence.class_mix is None:
            equal = np.full(len(by_class), 1 / len(by_class))
            usual, training = equal if experience.usual_mix is None else experience.usual_mix, experience.training_mix
        stage = Stage(rules, network.design, by_class, sharpened, newness, known, usual, training, passage is None)
        return Staged(couplings, network, stage)

    def sharpening(self, logits: Floats, weights: Floats, calibrated: bool) -> float:
        """The factor nearest to one that brings the confidence of (K, n) logits into its range."""
        weights = weights / weights.sum()
        found = confidence(probabilities(logits), weights)
        wanted = np.clip(found, self.rules.least_confidence, 1.0 if calibrated else _MOST_OUTSIDE_CONFIDENCE)
        if wanted == found or found < 1e-9:
            return 1.0
        low, high = _LOG_FACTORS
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            too_sure = confidence(probabilities(np.exp(middle) * logits), weights) > wanted
            low, high = (low, middle) if too_sure else (middle, high)
        return float(np.exp((low + high) / 2))
