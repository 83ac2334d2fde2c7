"""From a scope's words and flat logits to its Network, in the steps of docs/default.md."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from pp_scope.features.blocks import BAGS, FeatureRows, presence
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap, tf_idf
from pp_scope.inference.posterior import trusted_strength
from pp_scope.learning.calibration import Calibration, balance, free_weights, probabilities, spread
from pp_scope.learning.default.experience import Approach, Experience
from pp_scope.learning.default.known import Group, Update, fit_update
from pp_scope.learning.linear import Linear, as_scores
from pp_scope.learning.outside import ABSENT, zero_floor
from pp_scope.learning.recipe import Evidence, Plan, uncoupled_plan
from pp_scope.learning.rules import Rules
from pp_scope.learning.words.couplings import Couplings, local_features
from pp_scope.learning.words.feedback import fed_back, spelled_like
from pp_scope.learning.words.offsets import Found, OffsetSearch
from pp_scope.learning.words.survey import Survey, Vocabulary, survey
from pp_scope.network import Design, Floats

NOTHING_SHARED = "no two rows share a local feature"
#: The range of the log of the sharpening, and the bisections that search it.
_LOG_FACTORS, _BISECTIONS = (-4.0, 6.0), 12


@dataclass(frozen=True)
class WordPlanner:
    """``vocabulary`` is training's, and ``row_counts`` has the training rows that held each feature of ``flat``."""

    rules: Rules
    experience: Experience
    vocabulary: dict[str, Vocabulary]
    flat: Linear | None = None
    row_counts: Integers | None = None

    def plan(self, evidence: Evidence) -> Plan:
        """Survey the scope, learn from its known labels, couple its rows, choose a strength, and find the offsets."""
        rules, rows, own = self.rules, evidence.rows, not evidence.from_base
        experience = self.experience if own else Experience()
        seen, said = self.survey(rows), evidence.logits[:, : evidence.logits.shape[1] - self.experience.new_classes]
        doubted = not own and evidence.base_accuracy is None  # A stated accuracy sets the doubt itself.
        floor = zero_floor(said, evidence.answers is not None, rules) if doubted else None

        lift = np.where(np.arange(evidence.logits.shape[1]) < said.shape[1], 0.0, -ABSENT)  # New classes start level.
        evidence = replace(evidence, logits=evidence.logits + lift)
        alone, logits, trust = uncoupled_plan(evidence, experience.class_offset), evidence.logits, 1.0
        calibration = replace(alone.calibration, floor=floor)
        if update := self._update(evidence, calibration, seen):
            change, trust = update
            alone, logits = uncoupled_plan(evidence, experience.class_offset, change), logits + change.logits(rows)
            alone = replace(alone, update=replace(change, intercept=change.intercept + lift))
        start = trust * calibration.before(logits, seen.weights)
        # Where held-out scopes had passages of their own, such as a form's headings, one more is no news.
        passage = None if np.any(self.experience.trials.get("passage", False)) else seen.passage
        alone = replace(alone, novelty=seen.novelty, passage=passage and (passage.text, passage.rows))

        trained = self.flat.features if self.flat and own else None
        local, search = self.couple(evidence, seen, start, trained)
        if search is None or evidence.settings.strength == 0:
            return alone if evidence.informed else replace(alone, back_off=NOTHING_SHARED)
        gentle, kinds = search.network, {evidence.rows.blocks[part.block].kind for part in local.parts}
        # Named features have the user's word, and categories a test of their own. Every row has every embedding.
        vouched = own or evidence.informed or evidence.settings.local_columns or kinds & {"categories", "embedding"}
        if not vouched and _likeness(gentle.local_features, start, gentle.row_weights) < rules.least_likeness:
            return replace(alone, back_off="rows that share features do not share flat predictions")

        calibration = replace(
            calibration, scale=trust * search.sharpening, temperature=search.sharpening / experience.sharpness
        )
        # Hard answers have no spread of their own to return to.
        widest = experience.sharpness * spread(start.T, free_weights(gentle)) if evidence.answers is None else None
        plan = replace(alone, local=local, calibration=calibration, spread=widest)
        labels = None if evidence.informed or experience.names else start.argmax(axis=1)
        approach = self._approach(evidence, experience.approach, search, "categories" in kinds)
        halvings = rules.most_halvings * (evidence.settings.strength is None)
        return _Coupler(search, logits, plan, alone, labels).at(approach, halvings)

    def survey(self, rows: FeatureRows) -> Survey:
        """What can be said of a scope without any logits."""
        return survey(rows, self.vocabulary, self.experience.training_rows, self.rules)

    def couple(
        self, evidence: Evidence, seen: Survey, logits: Floats, trained: FeatureMap | None
    ) -> tuple[FeatureMap, OffsetSearch | None]:
        """The local features, and their network at the gentle strength, if any two rows share one.

        ``trained`` has the categories that need not be learned again.
        """
        rules, experience, rows, settings = self.rules, self.experience, evidence.rows, evidence.settings
        own, hard = not evidence.from_base, evidence.answers is not None
        by_class = np.ascontiguousarray(logits.T)
        sharpening = 1.0 if hard else self._sharpening(by_class, seen.weights, own)
        by_class = sharpening * by_class
        proba = probabilities(by_class).T
        local = local_features(
            rows, proba * seen.weights[:, None], rules, settings.local_columns, trained, seen.left_out
        )
        share = experience.embedding_share
        couplings = Couplings.of(rows, local, proba, seen.weights, evidence.known_labels, share, rules)
        if not (inside := couplings.shared.row_weights).any():
            return local, None

        n, novelty = inside.sum(), seen.novelty or 0.0
        newness = novelty / (novelty + rules.half_novelty) if own else rules.outside_newness
        gain = (rules.answers_gain if hard else rules.base_gain) * n / (n + rules.few_rows)
        gain += 0.0 if hard else newness * min(n / rules.rows_per_gain, rules.most_gain)
        gain *= balance(inside @ proba / n) / max(sharpening, 1) ** 2
        # Another model's noise would pass for disagreement, and the user's strength needs words left to scale.
        if own and settings.strength is None and (agreement := couplings.agreement(proba)) < rules.full_agreement:
            gain *= (agreement / rules.full_agreement) ** 2
        network = couplings.at_gain(gain, float(np.clip(sharpening, 1, rules.category_sharpening)))
        if settings.strength is not None:
            network = network.with_strength(settings.strength)

        usual = training = None
        if own and evidence.class_mix is None:
            equal = np.full(len(by_class), 1 / len(by_class))
            usual, training = equal if experience.usual_mix is None else experience.usual_mix, experience.training_mix
        return local, OffsetSearch(rules, network, by_class, sharpening, newness, usual, training, bool(seen.passage))

    def _approach(self, evidence: Evidence, learned: Approach, search: OffsetSearch, categories: bool) -> Approach:
        """What held-out scopes advised, as far as the user's evidence and EP's trusted range leave room for it."""
        rules, network = self.rules, search.network
        unsettled = 1 / (1 + len(evidence.known_labels) / rules.halving_labels)
        boost = learned.boost * (1.0 if evidence.class_mix is None else rules.given_mix_boost)
        if evidence.settings.strength is not None:
            boost = 1.0
        elif network.coupling_strength and not categories:
            limit = (1 - 1e-9) * trusted_strength(network.row_weights.sum(), network.n_classes)
            boost = min(boost, min(limit, rules.most_gain / network.n_classes) / network.coupling_strength)
        return Approach(boost, unsettled * learned.steady, unsettled * learned.free)

    def _sharpening(self, logits: Floats, weights: Floats, calibrated: bool) -> float:
        most = 1.0 if calibrated else self.rules.most_outside_confidence
        return _factor(logits, weights, self.rules.least_confidence, most)

    def _update(self, evidence: Evidence, calibration: Calibration, seen: Survey) -> Update | None:
        """What the scope's rows say of names or a zero-shot model, and then what its known labels say of any model."""
        rows, rules, names = evidence.rows, self.rules, () if evidence.from_base else self.experience.names
        zero_shot = evidence.from_base and evidence.settings.zero_shot
        if not (names or zero_shot or evidence.known_labels):
            return None
        logits, update = calibration.before(evidence.logits, seen.weights), None
        bias = rules.name_bias * (evidence.class_mix is None)
        if names:
            update = spelled_like(names, rows, logits.shape[1], rules.name_spelling * rules.name_sharpness)
            update = update.then(fed_back(rows, update.applied(logits, rows), seen, bias, rules.name_feedback, rules))
            factor = _factor(update.applied(logits, rows).T, seen.weights, rules.name_confidence, rules.name_confidence)
            update = update._replace(trust=update.trust * factor)
        elif zero_shot:
            update = fed_back(rows, logits, seen, bias, rules.zero_shot_feedback, rules)
        logits = update.applied(logits, rows) if update else logits
        if evidence.known_labels:
            taught = self._taught(evidence, logits, seen)
            update = update.then(taught) if update else taught
        return update

    def _taught(self, evidence: Evidence, logits: Floats, seen: Survey) -> Update:
        """From the flat model's features, if it is ours, and from the scope's own."""
        rows, rules, added = evidence.rows, self.rules, self.experience.new_classes
        kept, own = evidence.logits.shape[1] - added, not evidence.from_base
        groups, trained = [], own and self.experience.training_rows
        if self.flat and self.row_counts is not None and trained:
            groups.append(Group(self.flat.features, rules.known_variance, self.row_counts))
        for key, block in rows.blocks.items():
            if block.kind in (*BAGS, "embedding", "numbers") or (block.kind == "categories" and not trained):
                chosen = (block.row_counts >= 2) & ~seen.left_out.get(key, np.False_)
                counts = seen.in_training[key][chosen] if own and key in seen.in_training else 0.0
                variance = rules.meaning_variance if block.kind == "embedding" else rules.known_variance
                groups.append(Group(FeatureMap((tf_idf(key, block, chosen),)), variance, counts, topical=True))

        scale = self._sharpening(logits[:, :kept].T, seen.weights, own)
        untrained = logits.shape[1] if self.experience.names and own else added
        return fit_update(groups, rows, logits, scale, evidence.known_labels, untrained, rules)


@dataclass(frozen=True)
class _Coupler:
    """Gives ``plan`` its network at any strength, and the checks on the solver's answer.

    The plan ``alone`` takes its place if too many of the flat ``labels`` would change, unless those are None.
    """

    search: OffsetSearch
    logits: Floats
    plan: Plan
    alone: Plan
    labels: Integers | None

    def at(self, approach: Approach, halvings: int) -> Plan:
        found, gentle = self.search.run(approach), self.search.network
        maps = replace(self.plan.calibration, network_offset=found.offset)
        network = gentle.with_strength(approach.boost * gentle.coupling_strength)
        network = network.with_scores(as_scores(maps.before(self.logits, network.row_weights)))
        check = partial(self._check, approach, halvings, found)
        return replace(self.plan, network=network, calibration=maps, check=check)

    def _check(self, approach: Approach, halvings: int, found: Found, marginals: Floats) -> Plan | None:
        search, weights = self.search, free_weights(self.search.network)
        if halvings and search.tipped(found, marginals, weights) > search.rules.most_tipped:
            return self.at(replace(approach, boost=approach.boost / 2), halvings - 1)
        changed = 0.0 if self.labels is None else weights @ (marginals.argmax(axis=1) != self.labels)
        if changed <= search.rules.most_changed + search.network.row_weights.sum() ** -0.5:
            return None
        return replace(self.alone, back_off=f"adapting would have overturned {changed:.0%} of the labels")


def _factor(logits: Floats, weights: Floats, least: float, most: float) -> float:
    """The factor nearest to one that brings the confidence of (K, n) logits between these two."""

    def confidence(factor: float) -> float:
        """The mean probability of each row's label, from 0 for a guess to 1."""
        mean = probabilities(factor * logits).max(axis=0) @ weights / weights.sum()
        return float(len(logits) * mean - 1) / (len(logits) - 1)

    found = confidence(1.0)
    wanted = np.clip(found, least, most)
    if wanted == found or found < 1e-9:
        return 1.0
    low, high = _LOG_FACTORS
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if confidence(np.exp(middle)) > wanted else (middle, high)
    return float(np.exp((low + high) / 2))


def _likeness(features: sparse.csr_array, logits: Floats, weights: Floats) -> float:
    """The correlation of a row's logits with those of the rows that share its features, plus two standard errors.

    Only the presence of a feature counts. Its value was chosen with these logits, and would flatter them.
    """
    held = presence(features)
    counts = np.maximum(weights @ held, 1)
    scales = weights / np.sqrt(np.maximum(np.diff(held.indptr), 1))
    values = sparse.csr_array((np.repeat(scales, np.diff(held.indptr)), held.indices, held.indptr), held.shape)
    design = Design(values, scales, np.zeros(len(counts)), np.zeros(0), 1 / counts)
    own = logits - logits.mean(axis=1, keepdims=True)
    own = (own - np.average(own, axis=0, weights=scales)) * (scales > 0)[:, None]
    others = design.couple(own) - design.self_couplings()[:, None] * own
    correlation = (own * others).sum() / max(np.linalg.norm(own) * np.linalg.norm(others), 1e-12)
    return float(correlation + 2 * np.sqrt(2 / weights.sum()))
