"""The default's way from a scope's rows and flat logits to its Network. docs/default.md gives the reasons."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.inference.posterior import trusted_strength
from pp_scope.learning.calibration import Calibration, Goal
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.default.guard import NOTHING_SHARED, overturned, unrelated
from pp_scope.learning.default.known import fit_update, scope_words
from pp_scope.learning.default.local import local_features
from pp_scope.learning.default.rules import Rules
from pp_scope.learning.default.staging import Staged, Stager, Survey
from pp_scope.learning.linear import Linear, as_scores
from pp_scope.learning.mix import shift_to_mix
from pp_scope.learning.outside import zero_floor
from pp_scope.learning.recipe import Evidence, Plan, Recipe
from pp_scope.network import Floats, Network

#: With the mix given, strong coupling cannot lose it, and the gentle strength is raised by this factor.
_GIVEN_MIX_BOOST = 1.5
#: Known labels bring the class mix into the logits themselves. With this many, the default's own moves are halved.
_HALVING_LABELS = 50


@dataclass(frozen=True)
class Planner:
    """Plans the scopes of one fitted model."""

    stager: Stager
    recipe: Recipe

    def plan(self, evidence: Evidence) -> Plan:
        """The network, what its marginals are calibrated to, and any reason to back off."""
        rows, settings, known = evidence.rows, evidence.settings, evidence.known_labels
        experience = Experience() if evidence.from_base else self.stager.experience
        shift = _to_given_mix(evidence.logits - experience.tilt, evidence.class_mix) - experience.tilt
        still = Calibration(shift, offset=experience.tilt)
        if settings.preset == "flat" or (settings.strength == 0 and not known):
            return Plan(_uncoupled(evidence.logits + shift, evidence), calibration=still)

        survey = self.stager.survey(rows)
        weights = survey.weights
        doubted = evidence.from_base and evidence.base_accuracy is None  # A stated accuracy sets the doubt itself.
        floor = zero_floor(evidence.logits, evidence.answers is not None) if doubted else None
        calibration = Calibration(shift, floor=floor)
        start = calibration.before(evidence.logits, weights)
        update = self._update(evidence, start, survey) if known else None
        logits = evidence.logits + update.logits(rows) if update else evidence.logits
        trained = self.recipe.flat.features if self.recipe.flat and not evidence.from_base else None
        staged = self.stager.stage(evidence, survey, calibration.before(logits, weights), trained)
        # Where held-out scopes had passages of their own, such as a form's headings, one more is no news.
        passage = None if np.any(self.stager.experience.trials.get("passage", False)) else survey.passage
        sign = (passage.text, passage.rows) if passage else None

        def uncoupled(reason: str | None) -> Plan:
            network = _uncoupled(logits + shift, evidence)
            return Plan(network, FeatureMap(), still, update, reason, None, survey.novelty, sign)

        given = evidence.class_mix, settings.strength, evidence.base_accuracy
        informed = bool(known) or any(each is not None for each in given)
        if staged.stage is None or settings.strength == 0:
            return uncoupled(None if informed else NOTHING_SHARED)
        stage, approach, unsettled = staged.stage, experience.approach, 1 / (1 + len(known) / _HALVING_LABELS)
        approach = approach._replace(steady=unsettled * approach.steady, free=unsettled * approach.free)
        if settings.strength is not None:
            approach = approach._replace(boost=1.0)
        elif evidence.class_mix is not None:
            approach = approach._replace(boost=_GIVEN_MIX_BOOST * approach.boost)
        if settings.strength is None and not staged.couplings.categories.any():
            approach = approach._replace(boost=min(approach.boost, _most_boost(staged.network, stage.rules)))
        rehearsed = stage.rehearse(approach)
        if not informed and (reason := _objection(evidence, staged, start, rehearsed.logits.T, experience)):
            return uncoupled(reason)

        calibration = replace(calibration, scale=stage.sharpened, lean=rehearsed.lean)
        network = staged.network.with_strength(approach.boost * staged.network.coupling_strength)
        network = network.with_scores(as_scores(calibration.before(logits, network.row_weights)))
        sharpness, tempered = experience.sharpness / stage.sharpened, evidence.answers is None
        goal = Goal(rehearsed.logits.T, sharpness, evidence.class_mix, experience.tilt, tempered)
        return Plan(network, staged.couplings.local, calibration, update, None, goal, survey.novelty, sign)

    def _update(self, evidence: Evidence, logits: Floats, survey: Survey) -> Linear:
        """The user's own classifier has no weights to copy, so the scope's features stand in for them."""
        rows, recipe = evidence.rows, self.recipe
        groups: list[tuple[FeatureMap, Floats | Integers]]
        if recipe.flat and not evidence.from_base:
            words = scope_words(rows, survey.in_training, survey.left_out)
            groups = [(recipe.flat.features, recipe.row_counts), *words]
        else:
            features = local_features(rows, softmax(logits, axis=1), 0.0, evidence.settings.local_columns)
            groups = [(features, np.bincount(features.transform(rows).indices, minlength=len(features)))]
        scale = self.stager.sharpening(logits.T, survey.weights, not evidence.from_base)
        return fit_update(groups, rows, logits, scale, evidence.known_labels)


def _to_given_mix(logits: Floats, mix: Floats | None) -> Floats | float:
    return 0.0 if mix is None else shift_to_mix(logits.T, np.full(len(logits), 1 / len(logits)), mix, precise=True)


def _most_boost(network: Network, rules: Rules) -> float:
    """Just what keeps the strength within its limit, and in the range where EP is trusted."""
    limit = (1 - 1e-9) * trusted_strength(network.row_weights.sum(), network.n_classes)
    limit = min(limit, rules.most_gain / network.n_classes)
    return limit / network.coupling_strength if network.coupling_strength else np.inf


def _objection(evidence: Evidence, staged: Staged, before: Floats, after: Floats, experience: Experience) -> str | None:
    features, weights = staged.network.local_features, staged.network.row_weights
    kinds = {evidence.rows.blocks[part.block].kind for part in staged.couplings.local.parts}
    # Named features have the user's word, and categories a test of their own. Every row has every embedding feature.
    exempt = evidence.settings.local_columns or staged.couplings.categories.any() or "embedding" in kinds
    reason = unrelated(features, before, weights) if evidence.from_base and not exempt else None
    return reason or overturned(before, after, weights, experience.vouched)


def _uncoupled(logits: Floats, evidence: Evidence) -> Network:
    return Network(as_scores(logits), np.zeros((len(logits), 0)), known_labels=evidence.known_labels)
