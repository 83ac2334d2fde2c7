"""The models of Taskar, Wong and Koller (2003), as printed: no centring, scope intercept or calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.features.blocks import Block, FeatureRows
from pp_scope.features.html import PREFIX, as_pages
from pp_scope.features.weighting import FeatureMap, Weighting
from pp_scope.inference import solve
from pp_scope.learning.linear import Linear, as_scores, penalty
from pp_scope.learning.paper.means import PriorMeans, fit_means
from pp_scope.learning.paper.options import PaperOptions
from pp_scope.learning.recipe import Evidence, Plan, Training, is_named
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats, Network

DEFAULT_C = 1000.0
C_GRID = 10.0 ** np.arange(-2, 6)
#: With no validation scope, the variance gives each scope this ρ: half of the least at which it can collapse.
DEFAULT_STRENGTH = 0.5
#: The variances tried are those that give the validation scope these ρ, whatever the scale of the features.
STRENGTH_GRID = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
_SEARCH_SWEEPS = 200


@dataclass(frozen=True)
class Paper:
    """``C`` and ``variance`` (α or β; None for the default strength) are as given, or as validation chose."""

    preset: str
    options: PaperOptions
    flat: Linear
    row_counts: Any
    C: float
    variance: float | None = None
    means: PriorMeans | None = None
    validation: ClassVar[None] = None
    rules: ClassVar[Rules] = Rules()

    def expand(self, rows: FeatureRows) -> FeatureRows:
        return as_pages(rows) if self.options.html else rows

    def plan(self, evidence: Evidence) -> Plan:
        strength = evidence.settings.strength
        if evidence.class_mix is not None:
            raise InputError(f"the preset {self.preset!r} cannot use class_mix; the preset 'auto' can")
        if self.preset.startswith("paper-flat") or strength == 0:
            nothing = np.zeros((evidence.rows.n_rows, 0))
            return Plan(Network(as_scores(evidence.logits), nothing, known_labels=evidence.known_labels))
        plan = self.unit_plan(evidence)
        if strength is None and self.variance is not None:
            network = plan.network.replace(prior_variance=self.variance * plan.network.prior_variance)
        else:
            network = plan.network.with_strength(strength or DEFAULT_STRENGTH)
        return replace(plan, network=network)

    def unit_plan(self, evidence: Evidence) -> Plan:
        """The scope's network with α = 1, or β = 1."""
        rows, logits, update = evidence.rows, evidence.logits, None
        local = self._local_features(rows, evidence.settings.local_columns)
        features = local.transform(rows)
        if not evidence.from_base:
            # A local feature's λ stands in place of whatever γ a few training rows gave it.
            trained = local.look_up(self.flat.features, self.flat.weights)
            update, logits = Linear(local, -trained, np.zeros(logits.shape[1])), logits - features @ trained
        network = Network(
            as_scores(logits),
            features,
            as_scores(self.means.predict(rows, local)) if self.means else 0.0,
            1.0 if self.preset == "unseen" else 1 / np.bincount(features.indices, minlength=len(local)),
            known_labels=evidence.known_labels,
        )
        return Plan(network, local, update=update)

    def _local_features(self, rows: FeatureRows, named: Any) -> FeatureMap:
        """Section 4's rule: rare in training, and frequent in the scope. Named features need not be rare."""
        parts = []
        for key, block in rows.blocks.items():
            if named is None:
                every = FeatureMap((_weighting(key, block, slice(None), self.options),))
                rare = every.look_up(self.flat.features, self.row_counts) <= self.options.max_train_rows
                wanted = rare & (block.kind != "numbers")
            else:
                wanted = is_named(block, named)
            chosen = wanted & (block.row_counts >= self.options.min_scope_rows)
            if chosen.any():
                parts.append(_weighting(key, block, chosen, self.options))
        return FeatureMap(tuple(parts))


def fit(training: Training) -> Paper:
    settings, options = training.settings, PaperOptions.read(training.settings)
    if any(block.kind == "embedding" for block in training.rows.blocks.values()):
        raise InputError(f"the preset {settings.preset!r} cannot use embeddings; the preset 'auto' can")
    if not training.rows.texts and (options.html or settings.preset == "context"):
        user = "the option 'html'" if options.html else "the preset 'context'"
        raise InputError(f"{user} needs texts, but X has none")
    if options.html:
        validation = training.validation and (as_pages(training.validation[0]), training.validation[1])
        training = replace(training, rows=as_pages(training.rows), validation=validation)

    recipe = _fit_flat(training, options)
    if settings.preset == "context":
        recipe = replace(recipe, means=fit_means(options.meta_features, training.rows, recipe.flat))
    is_fixed = options.variance is not None or settings.strength is not None
    if training.validation is None or is_fixed or settings.preset.startswith("paper-flat"):
        return recipe
    rows, labels = training.validation
    network = recipe.unit_plan(Evidence(settings, rows, recipe.flat.logits(rows))).network
    return replace(recipe, variance=_choose_variance(network, labels))


def _fit_flat(training: Training, options: PaperOptions) -> Paper:
    """γ of section 3.1. Eq. 1 has no intercept; standardised numbers get one, having lost their means."""
    from sklearn.linear_model import LogisticRegression

    settings, blocks = training.settings, training.rows.blocks
    least = options.min_train_rows if settings.preset == "paper-flat-global" else 1
    parts = [_weighting(key, b, b.row_counts >= least, options) for key, b in blocks.items() if key != PREFIX]
    features = FeatureMap(tuple(parts))
    if not len(features):
        raise InputError(f"no word or feature is in {least} or more of the training rows")
    matrix = features.transform(training.rows)
    row_counts = np.bincount(matrix.indices, minlength=len(features))

    def fitted(C: float) -> Paper:
        model = LogisticRegression(
            **penalty(C), solver="lbfgs", fit_intercept="numbers" in blocks, tol=1e-6, max_iter=5000
        )
        model.fit(matrix, training.labels, training.weights)
        halves = np.array([-0.5, 0.5]) if training.n_classes == 2 else 1.0
        flat = Linear(features, model.coef_.T * halves, model.intercept_ * halves)
        return Paper(settings.preset, options, flat, row_counts, float(C), options.variance)

    if settings.C is not None or training.validation is None:
        return fitted(settings.C or DEFAULT_C)
    rows, labels = training.validation
    held_out = features.transform(rows)

    def loss(recipe: Paper) -> float:
        return _log_loss(softmax(held_out @ recipe.flat.weights + recipe.flat.intercept, axis=1), labels)

    return min(map(fitted, C_GRID), key=loss)


def _choose_variance(unit: Network, labels: Any) -> float | None:
    """Raise the variance while the validation scope's log loss falls.

    Its error would be a poor guide: it is flat until the scope collapses, and may be least just before.
    """
    if not unit.coupling_strength:
        return None
    best, least = 0.0, np.inf
    for strength in STRENGTH_GRID:
        posterior = solve(unit.with_strength(strength), max_iterations=_SEARCH_SWEEPS)
        loss = _log_loss(posterior.proba, labels)
        if not posterior.converged or loss >= least:
            break
        best, least = strength, loss
    return best / unit.coupling_strength


def _log_loss(proba: Floats, labels: Any) -> float:
    return float(-np.log(np.maximum(proba[np.arange(len(labels)), labels], np.finfo(float).tiny)).mean())


def _weighting(key: str, block: Block, chosen: Any, options: PaperOptions) -> Weighting:
    """A feature has the same value whether it is global or local, so that γ and λ share one scale."""
    names = block.names[chosen]
    plain = Weighting(key, names, np.ones(len(names)), prefix=block.prefix)
    if block.kind in ("numbers", "categories"):
        return plain
    return replace(plain, frequency=options.frequency, norm=options.norm)
