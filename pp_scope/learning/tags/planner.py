"""From a scope's rows and each tag's own logits to their networks, and from those networks' marginals to its tags."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.weighting import FeatureMap
from pp_scope.inference.posterior import trusted_strength
from pp_scope.learning.auto import Auto
from pp_scope.learning.linear import Linear, Terms
from pp_scope.learning.recipe import Settings
from pp_scope.learning.rules import Rules
from pp_scope.learning.tags.flat import lengths_of
from pp_scope.learning.tags.informing import Informing
from pp_scope.learning.tags.logistic import Scores, fit_each
from pp_scope.learning.tags.measurements import Drift, Neighbourhoods
from pp_scope.learning.words.couplings import Couplings, local_features
from pp_scope.learning.words.survey import Survey
from pp_scope.network import Floats, Network
from pp_scope.network.tags import TagNetworks

#: The log-odds by which a row that must keep a tag clears its threshold.
_CLEARANCE = 1e-3
_OFFSET_STEPS = 8


@dataclass(frozen=True)
class TagMap:
    """The maps on either side of a scope's networks. For a row that is wholly in them, with its tags' own logits x:

        global log-odds   = informing.logits(x + shift) + what known labels taught
        reported log-odds = those of the marginals / temperature + offset

    A row outside the networks has neither temperature nor offset, and a near-copy has a part of them.
    ``neighbourhoods`` give measurements their local features.
    """

    informing: Informing
    shift: Floats | float = 0.0
    temperature: Floats | float = 1.0
    offset: Floats | float = 0.0
    neighbourhoods: Neighbourhoods | None = None

    def with_local(self, rows: FeatureRows) -> FeatureRows:
        """The rows with every block that local features come from."""
        return self.neighbourhoods.added(rows) if self.neighbourhoods else rows

    def parts(self, row_weights: Floats) -> tuple[Floats, Floats]:
        """The temperature and the offset of each row and tag."""
        inside = np.minimum(row_weights, 1.0)[:, None] * np.ones(len(self.informing.thresholds))
        return 1 + inside * (self.temperature - 1), inside * self.offset

    def after(self, log_odds: Floats, row_weights: Floats) -> Floats:
        """The log-odds that are reported."""
        temperatures, offsets = self.parts(row_weights)
        return log_odds / temperatures + offsets

    def fitted(self, start: Floats, coupled: Floats, weights: Floats, keep: Floats) -> TagMap:
        """The map that gives ``coupled`` log-odds the spread and the mean probability that they had at the ``start``.

        Coupling so only reorders a tag's rows. The offset then rises until ``keep`` rows have the tag.
        ``weights`` is (n, T), with none on a known label.
        """
        free, totals = weights > 0, np.maximum(weights.sum(axis=0), 1e-12)

        def mean(values: Floats) -> Floats:
            return np.einsum("nt,nt->t", weights, values) / totals

        before, after = (np.sqrt(mean((each - mean(each)) ** 2)) for each in (start, coupled))
        temperature = np.maximum(after / np.maximum(before, 1e-6), 1.0)
        tempered, share = coupled / temperature, mean(expit(start))
        offset = mean(start - tempered)
        for _ in range(_OFFSET_STEPS):
            proba = expit(tempered + offset)
            offset += np.clip((share - mean(proba)) / (mean(proba - proba**2) + 1e-12), -1, 1)
        # The offset at which each row would reach the threshold.
        inside = np.where(free, np.minimum(weights, 1.0), 1.0)
        needs = (logit(self.informing.thresholds) + _CLEARANCE - coupled / (1 + inside * (temperature - 1))) / inside
        needs = np.sort(np.where(free, needs, np.inf), axis=0)
        least = needs[np.clip(keep.astype(int) - 1, 0, len(needs) - 1), np.arange(len(keep))]
        raised = np.where((keep > 0) & np.isfinite(least), np.maximum(offset, least), offset)
        return replace(self, temperature=temperature, offset=raised)


class TagPlan(NamedTuple):
    """``keep`` has the number of rows that each tag must have after coupling."""

    networks: TagNetworks
    maps: TagMap
    keep: Floats
    local: FeatureMap = FeatureMap()
    update: Linear | None = None
    seen: Survey | None = None

    @property
    def free_weights(self) -> Floats:
        """(n, T): the rows' weights, with none on a known label."""
        return self.networks.row_weights[:, None] * np.isnan(self.networks.known)


@dataclass(frozen=True)
class Tagging(Auto):
    """The default for tags. ``flat`` gives each tag's own logit, and ``informing`` the flat log-odds from those.

    It has a ``drift`` if held-out scopes of measurements gained by taking out their shifts.
    ``experience.sharpness`` is the power in `confidence`.
    """

    informing: Informing = field(kw_only=True)
    drift: Drift | None = None

    @property
    def thresholds(self) -> Floats:
        """The probability from which a row has each tag."""
        return self.informing.thresholds

    def flat_logits(self, own: Floats, rows: FeatureRows) -> Floats:
        """The log-odds before adapting."""
        return self.informed(TagMap(self.informing), own, rows)

    def informed(self, maps: TagMap, own: Floats, rows: FeatureRows) -> Floats:
        """A row that holds no feature keeps each tag's rate."""
        return np.where(rows.empty[:, None], own, maps.informing.logits(own + maps.shift, lengths_of(rows)))

    def confidence(self, proba: Floats) -> Floats:
        """The chance that all of a row's tags are right. They err together, so the product is taken to a power."""
        right = np.where(proba >= self.thresholds, proba, 1 - proba)
        return np.prod(right, axis=1) ** self.experience.sharpness

    def maps(self, settings: Settings, own: Floats, rows: FeatureRows, weights: Floats) -> TagMap:
        """Those that need no solver, for a scope of these own logits."""
        near = None if settings.local_columns else Neighbourhoods.of(rows, self.rules)
        if self.drift is None or settings.strength == 0:
            return TagMap(self.informing, neighbourhoods=near)
        shift = self.drift.shift(own, lengths_of(rows), weights * ~rows.empty, self.rules)
        return TagMap(replace(self.drift.informing, thresholds=self.thresholds), shift, neighbourhoods=near)

    def plan_tags(self, settings: Settings, rows: FeatureRows, terms: Terms, known: Floats) -> TagPlan:
        """Survey the scope, let the tags inform each other, learn from known labels, and couple the rows."""
        flat, unknown = self.flat_logits(terms.logits, rows), np.isnan(known)
        alone = Network(np.zeros(rows.n_rows), np.zeros((rows.n_rows, 0)))
        networks = TagNetworks(alone, flat, known)
        plan = TagPlan(networks, TagMap(self.informing), np.zeros(flat.shape[1]))
        if settings.preset == "flat" or (settings.strength == 0 and unknown.all()):
            return plan
        assert self.flat is not None
        seen = self.words.survey(rows)
        maps = self.maps(settings, terms.logits, rows, seen.weights)
        start, update = self.informed(maps, terms.logits, rows), None
        local, shared = couple(settings, rows, maps, seen, expit(start), self.flat.features, self.rules)
        if not unknown.all():
            groups = [(self.flat.features, terms.features), (local, shared.local_features)]
            update, change = _update(groups, self.row_counts, start, known, self.rules)
            start = start + change + maps.informing.told(start, known)
        strength = shared.coupling_strength * boosted(shared, self.experience.approach.boost, self.rules)
        shared = shared.with_strength(strength if settings.strength is None else settings.strength)
        free, cuts = (shared.row_weights > 0)[:, None] & unknown, logit(self.thresholds)
        had, has = (((each >= cuts) & free).sum(axis=0) for each in (flat, start))
        keep = np.maximum(has, (had > 0) & unknown.all(axis=0))
        networks = TagNetworks(shared, start, known)
        return TagPlan(networks, maps, keep, local, update, seen)


def boosted(shared: Network, boost: float, rules: Rules) -> float:
    """The boost, as far as EP is trusted without its correction, whose cost each tag would pay again."""
    if not shared.coupling_strength:
        return 0.0
    strongest = min(rules.most_tag_gain / 2, trusted_strength(shared.row_weights.sum(), 2)) * (1 - 1e-9)
    alone = rules.most_self_coupling / (4 * shared.design.self_couplings().max())
    return float(min(boost, strongest / shared.coupling_strength, alone))


def couple(
    settings: Settings,
    rows: FeatureRows,
    maps: TagMap,
    seen: Survey,
    proba: Floats,
    trained: FeatureMap | None,
    rules: Rules,
) -> tuple[FeatureMap, Network]:
    """The local features, and the binary network that every tag has, but for its scores."""
    rows, gain = maps.with_local(rows), rules.tag_neighbour_gain if maps.neighbourhoods else rules.tag_gain
    proba = np.column_stack([proba, np.prod(1 - proba, axis=1)])
    local = local_features(rows, proba * seen.weights[:, None], rules, settings.local_columns, trained, seen.left_out)
    couplings = Couplings.of(rows, local, proba, seen.weights, {}, 0.5, rules)
    n, wide = couplings.shared.row_weights.sum(), couplings.shared
    strength = gain / 2 * n / (n + rules.few_rows)
    variance = strength * wide.prior_variance + couplings.categories
    shared = wide.replace(global_scores=np.zeros(rows.n_rows), prior_mean=0.0, prior_variance=variance)
    if not couplings.categories.any():
        shared.coupling_strength = float(strength * wide.coupling_strength)  # ρ is linear in σ²: no second solve
    return local, shared


def _update(
    groups: list[tuple[FeatureMap, sparse.csr_array]],
    row_counts: np.ndarray,
    logits: Floats,
    known: Floats,
    rules: Rules,
) -> tuple[Linear, Floats]:
    """The most probable change to the weights of training's features and of the scope's own, and to the logits.

    As in `default.known`, a weight that many training rows settled moves less.
    """
    rows, (variance, constant) = np.flatnonzero(~np.isnan(known).all(axis=1)), rules.known_tag_variances
    (trained, _), (local, _) = groups
    every = sparse.hstack([values for _, values in groups], format="csr")
    # A table's rows are longer than a text's, and would otherwise get a looser prior.
    lengths = [np.full(len(features), max(1.0, (values.data**2).sum() / len(logits))) for features, values in groups]
    counts = np.append(row_counts, local.look_up(trained, row_counts))
    used = np.unique(every[rows].indices)
    variances = (variance / np.concatenate(lengths) / (1 + counts / rules.known_halving_rows))[used, None]
    values = every[rows][:, used]

    def gram(dual: Scores) -> Scores:
        return (values @ (variances * (values.T @ dual)) + constant * dual.sum(axis=0)).astype(np.float32)

    dual = fit_each(gram, np.nan_to_num(known[rows]), ~np.isnan(known[rows]) * 1.0, logits[rows], tolerance=0.01)
    weights, intercept = np.zeros((every.shape[1], logits.shape[1])), constant * dual.sum(axis=0, dtype=float)
    weights[used] = variances * (values.T @ dual)
    return Linear(FeatureMap((*trained.parts, *local.parts)), weights, intercept), every @ weights + intercept
