"""The planner for words, categories and embeddings: from a scope's flat logits to its Network."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logit

from pp_scope.features.blocks import FeatureMap, presence
from pp_scope.inference import trusted_strength
from pp_scope.learning.couplings import GENTLE_GAIN, agreement, couplings
from pp_scope.learning.feedback import fed_back, spelled_like, variety
from pp_scope.learning.flat import ABSENT, Linear, as_scores
from pp_scope.learning.known import HALVING_ROWS, Update, fit_update
from pp_scope.learning.offsets import OffsetSearch, balance
from pp_scope.learning.outside import zero_floor
from pp_scope.learning.plan import (
    ADVISED_AGAINST,
    FEW_ROWS,
    NOTHING_SHARED,
    Calibration,
    Evidence,
    Plan,
    Planner,
    departure,
    free_weights,
    probabilities,
    spread,
)
from pp_scope.learning.survey import survey
from pp_scope.network import Design, Floats

#: Flat logits are sharpened up to the first confidence. Another model's are softened down to the second.
_LEAST_CONFIDENCE, _MOST_OUTSIDE_CONFIDENCE = 0.5, 0.9
#: The log of that factor lies within this of zero. Categories couple more with it, up to the second number.
_LOG_FACTOR, _CATEGORY_SHARPENING = 6, 4.0
#: Strength is written as the *gain* Kρ, which acts alike for any K classes. This is that of a familiar scope, and
#: that of hard answers, which the other rows must be able to outvote.
_BASE_GAIN, _ANSWERS_GAIN = GENTLE_GAIN, 7.5
#: The rows of a wholly new scope that add one to the gain, and the most that any gain can be.
_ROWS_PER_GAIN, _MOST_GAIN = 200.0, 18.0
#: A scope of this novelty is half new. For another model, whose training is unknown, each is this new.
_HALF_NOVELTY, _OUTSIDE_NEWNESS = 0.06, 0.2
#: Couplings of less agreement than this get less than the whole gain.
_FULL_AGREEMENT = 0.6
#: The share of the labels that may change.
_MOST_CHANGED = 0.4
#: The least correlation between another model's logits for a row, and for the rows that share its features.
_LEAST_LIKENESS = 0.25
#: What the cosine of a row's spelling with a name's counts, in logits; and the share of their spread that the scope's
#: own rows decide, against names and against a zero-shot model.
_NAME_SPELLING, _NAME_FEEDBACK, _ZERO_SHOT_FEEDBACK = 12.0, 0.7, 0.5


class WordPlanner(Planner):
    """A way is a factor on the gentle strength; how far the class mix is drawn to training's; and how far the scope's
    own predictions may move it. With neither, the flat model's mix is held.
    """

    ways = {  # noqa: RUF012
        (boost, *mix): strength * share
        for boost, strength in ((0, 1), (0.5, 1), (1, 2), (2, 1))
        for mix, share in (((0, 0), 1), ((0, 1), 3), ((1, 0), 1))
    }

    def __init__(self, evidence: Evidence) -> None:
        """Survey the scope, and let its names and known labels correct the flat logits."""
        self.seen = seen = survey(evidence)
        self.novelty, self.passage = seen.novelty, seen.passage
        self.own = not evidence.from_base
        kept = evidence.logits.shape[1] - evidence.added
        doubted = evidence.from_base and evidence.base_accuracy is None  # A stated accuracy sets the doubt itself.
        floor = zero_floor(evidence.logits[:, :kept], evidence.answers is not None) if doubted else None
        lift = -ABSENT * (np.arange(evidence.logits.shape[1]) >= kept)  # New classes start level.
        self.logits = evidence.logits + lift
        self.evidence = replace(evidence, logits=self.logits)
        maps = replace(self.unadapted(), floor=floor)
        self.change: Linear | None
        self.change, trust = self._update(maps.before(self.logits, seen.weights), kept) or (None, 1.0)
        self.served = self.change and replace(self.change, intercept=self.change.intercept + lift)
        if self.change:
            self.logits = self.logits + self.change.logits(evidence.rows)
        self.start = trust * maps.before(self.logits, seen.weights)
        self.maps = replace(maps, scale=trust)

    @property
    def apart(self) -> Plan:
        """Each row by itself, after what is known of the scope."""
        return self._instead(NOTHING_SHARED)

    @cached_property
    def signs(self) -> Floats:
        """How new its words are, how far the flat model's class mix is from the usual one, and its doubt."""
        proba, usual = probabilities(self.evidence.logits.T), self.evidence.flat.usual_mix
        doubt = np.clip(1 - proba.max(axis=0).mean(), 1e-4, 1)
        return np.array(
            [self.novelty or 0.0, 0.0 if usual is None else departure(proba.mean(axis=1), usual), logit(doubt)]
        )

    def forecast(self, way: Floats) -> tuple[Floats, bool]:
        if not way.any() or (search := self._coupled[1]) is None:
            return self.logits, False
        found = search.run(*self._bounded(way, search))[1].T / search.sharpening
        return np.where(search.network.row_weights[:, None] > 0, found, self.logits), True

    def plan(self, way: Floats, temperature: float, doubt: float) -> Plan:
        evidence, settings = self.evidence, self.evidence.settings
        if not (way.any() or evidence.informed):
            return self._instead(ADVISED_AGAINST)
        if settings.strength == 0 or (search := self._coupled[1]) is None:
            return self.apart
        # Named features have the user's word, and categories a test of their own. Every row has every embedding.
        gentle = search.network
        vouched = self.own or evidence.informed or settings.local_columns or self._kinds & {"categories", "embedding"}
        if not vouched and _likeness(gentle.local_features, self.start, gentle.row_weights) < _LEAST_LIKENESS:
            return self._instead("rows that share features do not share flat predictions")
        way, factor = self._bounded(way, search), search.sharpening
        offset, _ = search.run(*way)
        self.temperature = temperature
        maps = replace(
            self.maps, scale=factor * self.maps.scale, temperature=factor * temperature, network_offset=offset
        )
        network = gentle.with_strength(way[0] * gentle.coupling_strength)
        network = network.with_scores(as_scores(maps.before(self.logits, network.row_weights)))
        account = "Rows that share words or categories informed each other, and taught what those mean in this scope."
        account = account if network.coupling_strength else "Only the class mix was adapted to this scope."
        return Plan(network, account, self._coupled[0], maps, self.served)

    def revised(self, plan: Plan, marginals: Floats) -> Plan | None:
        """With nothing known of the scope, couplings may mend the flat model's labels but not replace them."""
        if not plan.local.parts or plan.update or self.evidence.informed:
            return None
        changed = free_weights(plan.network) @ (marginals.argmax(axis=1) != self.start.argmax(axis=1))
        if changed <= _MOST_CHANGED + 1 / np.sqrt(plan.network.row_weights.sum()):
            return None
        return self._instead(f"adapting would have overturned {changed:.0%} of the labels")

    def calibration(self, plan: Plan, marginals: Floats) -> Calibration:
        """Coupling counts the same words twice, so the logits go back to their flat spread. Hard answers have none."""
        if plan.local.parts and self.evidence.answers is None and (weights := free_weights(plan.network)).any():
            widening = self.temperature * spread(marginals.T, weights) / max(spread(self.start.T, weights), 1e-12)
            temperature = max(plan.calibration.temperature, widening)
            plan = replace(plan, calibration=replace(plan.calibration, temperature=temperature))
        return super().calibration(plan, marginals)

    def _instead(self, reason: str) -> Plan:
        plan = self.alone(reason, self.change)
        account = "What is known of this scope's rows corrected the flat model, and each was predicted by itself."
        return replace(plan, account=account, update=self.served) if self.served else plan

    @property
    def _kinds(self) -> set[str]:
        return {self.evidence.rows.blocks[part.block].kind for part in self._coupled[0].parts}

    @cached_property
    def _coupled(self) -> tuple[FeatureMap, OffsetSearch | None]:
        """The local features, and their network at the gentle strength, if any two rows share one."""
        evidence, seen, own = self.evidence, self.seen, self.own
        flat, settings = evidence.flat, evidence.settings
        hard = evidence.answers is not None
        by_class = np.ascontiguousarray(self.start.T)
        sharpening = 1.0 if hard else self._sharpening(by_class)
        proba = probabilities(by_class := sharpening * by_class).T
        local, network, categories = couplings(evidence, evidence.rows, proba, seen)
        if not (inside := network.row_weights).any():
            return local, None
        n, novelty = inside.sum(), seen.novelty or 0.0
        newness = novelty / (novelty + _HALF_NOVELTY) if own else _OUTSIDE_NEWNESS
        gain = (_ANSWERS_GAIN if hard else _BASE_GAIN) * n / (n + FEW_ROWS)
        gain += 0.0 if hard else newness * min(n / _ROWS_PER_GAIN, _MOST_GAIN)
        gain *= balance(inside @ proba / n) / max(sharpening, 1) ** 2
        # Another model's noise would pass for disagreement, and the user's strength needs words left to scale.
        if own and settings.strength is None:
            gain *= min(agreement(network, proba) / _FULL_AGREEMENT, 1) ** 2
        network = network.with_strength(gain / network.n_classes)
        if categories.any():
            added = np.clip(sharpening, 1, _CATEGORY_SHARPENING) * categories
            network = network.replace(prior_variance=network.prior_variance + added)
        if settings.strength is not None:
            network = network.with_strength(settings.strength)
        usual = training = None
        if own and evidence.class_mix is None and not evidence.added:
            usual = np.full(len(by_class), 1 / len(by_class)) if flat.usual_mix is None else flat.usual_mix
            training = flat.mix
        return local, OffsetSearch(network, by_class, sharpening, newness, usual, training, bool(seen.passage))

    def _bounded(self, way: Floats, search: OffsetSearch) -> Floats:
        """What was advised, as far as the user's evidence and EP's trusted range leave room for it."""
        evidence, network = self.evidence, search.network
        boost = way[0] * (1 + (evidence.class_mix is not None) / 2)  # With the mix settled, there is less to get wrong.
        if evidence.settings.strength is not None:
            boost = 1.0
        elif network.coupling_strength and "categories" not in self._kinds:
            limit = (1 - 1e-9) * trusted_strength(network.row_weights.sum(), network.n_classes)
            boost = min(boost, min(limit, _MOST_GAIN / network.n_classes) / network.coupling_strength)
        return np.append(boost, way[1:] / (1 + len(evidence.known) / HALVING_ROWS))

    def _sharpening(self, logits: Floats) -> float:
        return _factor(logits, self.seen.weights, _LEAST_CONFIDENCE, 1.0 if self.own else _MOST_OUTSIDE_CONFIDENCE)

    def _update(self, logits: Floats, kept: int) -> Update | None:
        """What the scope's rows say of names or a zero-shot model, and then what its known labels say of any model."""
        evidence, seen = self.evidence, self.seen
        update = None
        rows, unbias = evidence.rows, evidence.class_mix is None
        if self.own and (names := evidence.flat.names):
            update = spelled_like(names, rows, logits.shape[1], _NAME_SPELLING * variety(logits, seen.weights))
            update = update.then(fed_back(rows, update.applied(logits, rows), seen, unbias, _NAME_FEEDBACK))
            factor = _factor(update.applied(logits, rows).T, seen.weights, _LEAST_CONFIDENCE, _LEAST_CONFIDENCE)
            update = update._replace(trust=update.trust * factor)
        elif evidence.settings.zero_shot and not self.own:
            update = fed_back(rows, logits, seen, unbias, _ZERO_SHOT_FEEDBACK)
        if not evidence.known:
            return update
        logits = update.applied(logits, rows) if update else logits
        taught = fit_update(evidence, seen, logits, self._sharpening(logits[:, :kept].T))
        return update.then(taught) if update else taught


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
    middle, step = 0.0, _LOG_FACTOR / 2
    for _ in range(2 * _LOG_FACTOR):  # by bisection
        middle += -step if confidence(np.exp(middle)) > wanted else step
        step /= 2
    return float(np.exp(middle))


def _likeness(features: sparse.csr_array, logits: Floats, weights: Floats) -> float:
    """The correlation of a row's logits with those of the rows that share its features, plus two standard errors.

    Only the presence of a feature counts. Its value was chosen with these logits, and would flatter them.
    """
    held, lengths = presence(features), np.diff(features.indptr)
    counts, scales = np.maximum(weights @ held, 1), weights / np.sqrt(np.maximum(lengths, 1))
    held.data = np.repeat(scales, lengths)
    design = Design(held, scales, 0 * counts, np.zeros(0), 1 / counts)
    own = logits - logits.mean(axis=1, keepdims=True)
    own = (own - np.average(own, axis=0, weights=scales)) * (scales > 0)[:, None]
    others = design.from_others(own)
    correlation = (own * others).sum() / max(np.linalg.norm(own) * np.linalg.norm(others), 1e-12)
    return float(correlation + 2 * np.sqrt(2 / weights.sum()))
