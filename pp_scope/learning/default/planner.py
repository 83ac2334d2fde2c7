"""The default's way from a scope's rows and flat logits to its Network. docs/default.md gives the reasons."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from pp_scope.features.weighting import FeatureMap
from pp_scope.inference import Posterior, solve
from pp_scope.learning.calibration import Calibration, bounded, log_proba, shift_to_mix, spread
from pp_scope.learning.default.categories import category_variances, is_category
from pp_scope.learning.default.copies import copy_weights
from pp_scope.learning.default.known import fit_update
from pp_scope.learning.default.local import local_features, relative_variances
from pp_scope.learning.default.strength import StrengthRule, agreement, alignment, imbalance, maturity
from pp_scope.learning.linear import Linear, as_scores
from pp_scope.learning.recipe import Evidence, Plan, Recipe
from pp_scope.network import Floats, Network

#: The default backs off when `agreement` is under this by two standard errors.
_LEAST_AGREEMENT = 0.25


@dataclass(frozen=True)
class Planner:
    """The default's constants. comparisons/ablation.py measures what each is worth.

    Attributes
    ----------
    score_spread
        The root mean square that the global logits are scaled to.
    relevance_power, count_power
        A local word's value goes with this power of its relevance, and its variance with that of its count.
    intercept_strength
        The scope intercept's prior variance, in units of 2/(Kn). Under 1, it cannot run away with the class mix.
    """

    score_spread: float | None = 1.6
    relevance_power: float = 0.75
    count_power: float = -0.5
    intercept_strength: float = 0.8
    discount_copies: bool = True
    temper: bool = True
    rule: StrengthRule = field(default_factory=StrengthRule)

    def plan(self, evidence: Evidence, recipe: Recipe) -> Plan:
        rows, settings, known = evidence.rows, evidence.settings, evidence.known_labels
        shift = 0.0 if evidence.class_mix is None else shift_to_mix(evidence.logits, evidence.class_mix)
        logits, calibration = evidence.logits + shift, Calibration(shift)
        if settings.preset == "flat" or (settings.strength == 0 and not known):
            return Plan(_uncoupled(logits, evidence), calibration=calibration)

        weights = copy_weights(rows) if self.discount_copies else np.ones(rows.n_rows)
        update = self._update(evidence, recipe, logits, weights) if known else None
        logits = logits + update.logits(rows) if update else logits
        scale = self._scale(logits, weights)
        view = scale * bounded(logits, weights)
        named, proba = settings.local_columns, softmax(view, axis=1)
        seen = recipe.flat.features if recipe.flat and not evidence.from_base else FeatureMap()
        local = local_features(rows, proba, weights, self.relevance_power, named, seen)
        values = local.transform(rows)
        inside, calibration = np.diff(values.indptr) > 0, replace(calibration, scale=scale)
        network = Network(
            as_scores(calibration.before(logits - shift, inside)),
            values,
            prior_variance=relative_variances(values, weights, self.count_power) * ~is_category(local, rows),
            centre=True,
            row_weights=weights,
            known_labels=known,
        )

        informed = bool(known) or any(given is not None for given in (evidence.class_mix, settings.strength, named))
        # The user's own probabilities may be timid, so their scale says nothing of their worth.
        categories = category_variances(local, rows, proba, min(scale, 1.0) if evidence.from_base else scale)
        reason = None if inside.any() else "no two rows share a local feature"
        if not (reason or informed or categories.any()) and not _rows_agree(network, view):
            reason = "rows that share features do not share flat predictions"
        if reason or settings.strength == 0:
            uncoupled = _uncoupled(logits, evidence)
            return Plan(uncoupled, calibration=Calibration(shift), update=update, back_off=None if informed else reason)

        network = self._couple(network, view, categories, settings.strength)
        posterior = solve(network, evidence.method)
        calibration = self._calibrate(calibration, network, posterior, logits, evidence.class_mix)
        return Plan(network, local, calibration, update, posterior=posterior)

    def _update(self, evidence: Evidence, recipe: Recipe, logits: Floats, weights: Floats) -> Linear:
        """The user's own classifier has no weights to copy, so the scope's features stand in for them."""
        rows = evidence.rows
        if recipe.flat and not evidence.from_base:
            features, counts = recipe.flat.features, recipe.row_counts
        else:
            features = local_features(rows, softmax(logits, axis=1), weights, 0.0, evidence.settings.local_columns)
            counts = np.bincount(features.transform(rows).indices, minlength=len(features))
        return fit_update(features, counts, rows, logits, self._scale(logits, weights), evidence.known_labels)

    def _scale(self, logits: Floats, weights: Floats) -> float:
        current = spread(logits, weights)
        return self.score_spread / current if self.score_spread and current > 1e-9 else 1.0

    def _couple(self, words: Network, view: Floats, categories: Floats, strength: float | None) -> Network:
        """Scale the words' variances to the rule's strength, and add those of the categories and the intercept."""
        rows = words.row_weights.sum()
        chosen = self.rule(rows, alignment(words, view), imbalance(view, words.row_weights), words.n_classes)
        intercept = 2 * self.intercept_strength * maturity(rows) / (words.n_classes * rows)
        network = words.with_strength(chosen, intercept_variance=intercept)
        if categories.any():
            network = network.replace(prior_variance=network.prior_variance + categories)
        return network if strength is None else network.with_strength(strength)

    def _calibrate(
        self, calibration: Calibration, network: Network, posterior: Posterior, flat: Floats, mix: Floats | None
    ) -> Calibration:
        """Coupling counts the same words twice, so the marginals are brought back to the flat logits' spread."""
        weights, marginals = network.row_weights.copy(), log_proba(posterior.proba)
        weights[list(network.known_labels)] = 0.0
        if self.temper and weights.any() and (wanted := spread(flat, weights)) > 1e-9:
            calibration = replace(calibration, temperature=max(spread(marginals, weights), 1e-9) / wanted)
        if mix is None:
            return calibration
        return replace(calibration, offset=shift_to_mix(calibration.after(marginals, network.row_weights), mix))


def _rows_agree(network: Network, logits: Floats) -> bool:
    error = np.sqrt(2 / network.row_weights.sum())  # of the correlation, were the logits dealt at random
    return bool(agreement(network.local_features, logits, network.row_weights) + 2 * error >= _LEAST_AGREEMENT)


def _uncoupled(logits: Floats, evidence: Evidence) -> Network:
    return Network(as_scores(logits), np.zeros((len(logits), 0)), known_labels=evidence.known_labels)
