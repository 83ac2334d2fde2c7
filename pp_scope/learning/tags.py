"""The planner for tags: a binary Eq. 2 for each, over the same features. Coupling only reorders a tag's rows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from pp_scope.features.blocks import FeatureMap, plain_features
from pp_scope.inference import trusted_strength
from pp_scope.learning.couplings import couplings
from pp_scope.learning.gauge import SAMPLE_ROWS, Readings
from pp_scope.learning.known import fit_tag_update
from pp_scope.learning.mixture import NEIGHBOURS
from pp_scope.learning.placement import Neighbourhoods
from pp_scope.learning.plan import ADVISED_AGAINST, FEW_ROWS, SETTLED, Calibration, Evidence, Plan, Planner, departure
from pp_scope.learning.survey import survey
from pp_scope.network import Floats, Network
from pp_scope.network.tags import TagNetworks

#: The strength of every tag's coupling, through words and through neighbours.
_STRENGTH, _NEIGHBOUR_STRENGTH = 0.3, 0.75
#: The rounds of mean field that forecast EP's answer. The offset that restores a tag's share takes twice as many.
_ROUNDS = 4


class TagPlanner(Planner):
    """A way says whether the rows are coupled, and whether the shift of their measurements is taken out first."""

    ways = {(0, 0): 1.0, (1, 0): 2.0, (1, 1): 1.0}  # noqa: RUF012
    blends = False

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.seen = evidence, survey(evidence)
        self.novelty, self.passage = self.seen.novelty, self.seen.passage
        self.known = np.full(evidence.logits.shape, np.nan) if evidence.known_tags is None else evidence.known_tags

    @cached_property
    def signs(self) -> Floats:
        """How new its words are, how far the tags' shares are from training's, and the spread of their log-odds."""
        logits, rates = self.evidence.logits, self.evidence.flat.mix
        assert rates is not None
        spread = np.log(logits.var(axis=0).mean() + SETTLED)
        return np.array([self.novelty or 0.0, departure(expit(logits).mean(axis=0), rates), spread])

    def forecast(self, way: Floats) -> tuple[Floats, bool]:
        start = coupled = self._shifted(way[1])[1]
        if not way[0] or not (shared := self._coupled[2]).coupling_strength:
            return start, False
        weights = shared.row_weights
        for _ in range(_ROUNDS):
            excess = (proba := expit(coupled)) - weights @ proba / weights.sum()
            coupled = start + 4 * shared.design.from_others(excess)
        return self._restoring(start, coupled, weights).after(coupled, weights), False

    def plan(self, way: Floats, temperature: float, doubt: float) -> Plan:
        evidence, update = self.evidence, None
        strength = evidence.settings.strength
        told = evidence.known_tags is not None
        if evidence.settings.preset == "flat" or not (told or (way[0] if strength is None else strength)):
            plan = Planner(replace(evidence, logits=np.zeros((len(self.known), 2)))).alone(ADVISED_AGAINST)
            return replace(plan, network=TagNetworks(plan.network, evidence.logits, self.known))
        shift, start = self._shifted(way[1] * (strength != 0))
        moved = TagPlanner(replace(evidence, rows=evidence.rows.moved(shift), logits=start)) if shift else self
        local, near, shared = moved._coupled
        if told:
            assert evidence.flat.informing is not None
            update = fit_tag_update(moved.evidence, moved.seen, self.known)
            start = start + update.logits(moved.evidence.rows) + evidence.flat.informing.told(start, self.known)
        shared = shared.with_strength(way[0] * shared.coupling_strength if strength is None else strength)
        account = "The shift of the measurements was taken out, and like" if shift else "Like"
        account += " rows informed each other of their tags."
        return Plan(TagNetworks(shared, start, self.known), account, local, Calibration(), update, shift, None, near)

    def calibration(self, plan: Plan, marginals: Floats) -> Calibration:
        return self._restoring(plan.network.log_odds, marginals, plan.network.row_weights)

    def _restoring(self, start: Floats, coupled: Floats, row_weights: Floats) -> Calibration:
        """The map that gives ``coupled`` log-odds the spread and the mean probability that they had at the ``start``.

        The offset then rises until as many rows have each tag as had it before, so that a rare tag cannot vanish.
        """
        weights = row_weights[:, None] * np.isnan(self.known)
        cuts = logit(self.evidence.target.thresholds)
        free, totals = weights > 0, np.maximum(weights.sum(axis=0), 1e-12)

        def mean(values: Floats) -> Floats:
            return np.einsum("nt,nt->t", weights, values) / totals

        before, after = (np.sqrt(mean((each - mean(each)) ** 2)) for each in (start, coupled))
        maps = Calibration(temperature=np.maximum(after / np.maximum(before, 1e-6), 1.0))
        tempered, share = coupled / maps.temperature, mean(expit(start))
        offset = mean(start - tempered)
        for _ in range(2 * _ROUNDS):
            proba = expit(tempered + offset)
            offset += np.clip((share - mean(proba)) / (mean(proba - proba**2) + 1e-12), -1, 1)
        # The offset at which each row would reach the threshold.
        needs = (cuts + 1e-4 - maps.after(coupled, row_weights)) / np.where(free, np.minimum(weights, 1.0), 1.0)
        keep = ((start >= cuts) & free).sum(axis=0)
        least = np.sort(np.where(free, needs, np.inf), axis=0)[np.maximum(keep - 1, 0), np.arange(len(keep))]
        return replace(maps, evening=np.where(keep > 0, np.maximum(offset, least), offset) * maps.temperature)

    def _shifted(self, share: float) -> tuple[dict[str, Floats], Floats]:
        """The move back, if the tags have their usual shares, and the flat log-odds after it."""
        evidence, known = self.evidence, self.evidence.measurements
        if share and known and evidence.flat.mix is not None:
            readings = Readings.of(evidence.rows, known.gauge.features, self.seen.weights == 0)
            if readings.present.any():
                shift = known.shift(readings, evidence.flat.mix)
                return shift, evidence.flat.terms(evidence.rows.moved(shift)).logits
        return {}, evidence.logits

    @cached_property
    def _coupled(self) -> tuple[FeatureMap, Neighbourhoods | None, Network]:
        """The local features, and the binary network that every tag has, but for its scores."""
        evidence = self.evidence
        near = None if evidence.settings.local_columns else self._neighbourhoods()
        rows = near.added(evidence.rows) if near else evidence.rows
        proba = expit(evidence.logits)
        local, wide, categories = couplings(evidence, rows, np.c_[proba, np.prod(1 - proba, axis=1)], self.seen)
        n = wide.row_weights.sum()
        strength = (_NEIGHBOUR_STRENGTH if near else _STRENGTH) * n / (n + FEW_ROWS)
        variance = strength * wide.prior_variance + categories
        shared = wide.replace(global_scores=np.zeros(rows.n_rows), prior_mean=0.0, prior_variance=variance)
        if not categories.any():
            shared.coupling_strength = float(strength * wide.coupling_strength)  # ρ is linear in σ²: no second solve
        # Up to these bounds EP is trusted without its correction, whose cost each tag would pay again.
        excess = 2 * shared.design.self_couplings().max() + 1e-4, shared.coupling_strength / trusted_strength(0, 2)
        return local, near, shared.with_strength(shared.coupling_strength / max(1, *excess))

    def _neighbourhoods(self) -> Neighbourhoods | None:
        """None where there are too few rows, or words or vectors to couple them instead."""
        rows = self.evidence.rows
        numbers = {key: block for key, block in rows.blocks.items() if block.kind != "categories"}
        if {block.kind for block in numbers.values()} != {"numbers"}:
            return None
        readings = Readings.of(rows, features := plain_features(numbers))
        landmarks = np.nan_to_num(readings.dense(readings.sample(SAMPLE_ROWS)))
        count = min(NEIGHBOURS, len(landmarks) // NEIGHBOURS)
        return Neighbourhoods(features, landmarks, count) if count > 1 else None
