"""Fit the default for tags: their flat model, and what held-out scopes say about adapting."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from pp_scope.features.kinds import Mask
from pp_scope.learning.default.experience import Approach, Experience
from pp_scope.learning.fitting import expanded, row_counts
from pp_scope.learning.recipe import Training
from pp_scope.learning.tags.flat import HeldOut, Truth, fit_flat
from pp_scope.learning.tags.informing import MACRO_WEIGHT, learn_informing
from pp_scope.learning.tags.measurements import Drift
from pp_scope.learning.tags.measures import average_precision, f1
from pp_scope.learning.tags.planner import Tagging, TagMap, boosted, couple
from pp_scope.learning.words.learning import as_new
from pp_scope.network import Floats, Network

#: At most this many held-out scopes are adapted to, and none of fewer rows than the second number.
_MOST_SCOPES, _FEWEST_ROWS = 12, 5
#: Taking out shifts must lower the held-out log loss by this share. Smaller gains often did not carry to new scopes.
_DRIFT_GAIN = 0.2
#: The rounds of mean field by which EP's answer is forecast.
_ROUNDS = 3
#: The powers among which that of `Tagging.confidence` is chosen.
_POWERS = np.geomspace(0.25, 2, 22)


def fit(training: Training, matrix: Floats, each_alike: bool = False) -> Tagging:
    """``matrix`` has the rows' tags, with NaN where nothing is said. ``training.labels`` only stratify the folds.

    With ``each_alike``, the thresholds seek the best macro-F1. ``training.class_weight`` divides their odds.
    """
    bare, training = expanded(training)
    truth = Truth.of(matrix, training.sample_weight)
    (flat, held), rates = fit_flat(training, truth), truth.rates
    macro_weight = 1e3 if each_alike else MACRO_WEIGHT
    counts = row_counts(training, flat.features)
    experience = Experience(len(matrix), rates, approach=Approach(1.0, 0.0, 0.0))
    informing = learn_informing(held, rates, macro_weight)
    recipe = Tagging(flat, counts, bare.pairs, marks=bare.marks, experience=experience, informing=informing)
    scopes = [(rows, part) for rows, part in zip(held.scopes, held.parts(), strict=True) if len(rows) >= _FEWEST_ROWS]
    adapting = bool(scopes) and held.unit != "rows" and training.settings.preset != "flat"
    if adapting and any(block.kind == "numbers" for block in training.rows.blocks.values()):
        recipe = _with_drift(recipe, held, macro_weight)
    if training.class_weight is not None:
        cuts = expit(logit(recipe.thresholds) - np.log(np.clip(training.class_weight, 1e-9, 1e9)))
        recipe = replace(recipe, informing=replace(recipe.informing, thresholds=cuts))
    if not held.scopes:
        return recipe
    before = recipe.informing.logits(held.logits, held.lengths)
    after, facts = before.copy(), dict[str, Floats]()
    if adapting:
        recipe, forecasts, facts = _boosted(recipe, training, held, scopes[:_MOST_SCOPES])
        for (_, part), forecast in zip(scopes, forecasts, strict=False):
            after[part] = forecast
    recipe = _with_confidence(recipe, expit(after), held.truth)
    if adapting:
        trials = [_figures(recipe, before[part], after[part], held, part) for _, part in scopes[:_MOST_SCOPES]]
        columns = {name: np.array([trial[name] for trial in trials]) for name in trials[0]}
        recipe = replace(recipe, experience=replace(recipe.experience, trials=columns | facts))
    return replace(recipe, validation=_describe(recipe, held, before, after))


def _with_drift(recipe: Tagging, held: HeldOut, macro_weight: float) -> Tagging:
    """With a `Drift`, if the held-out scopes plainly gain by it."""
    rates, parts = recipe.experience.training_mix, held.parts()
    assert rates is not None
    drift, truth = Drift.learn(held, rates, macro_weight), held.truth
    scopes = [(held.logits[part], held.lengths[part]) for part in parts]
    shifted = np.vstack([own + drift.shift(own, lengths, np.ones(len(own)), recipe.rules) for own, lengths in scopes])
    drift = replace(drift, informing=learn_informing(held._replace(logits=shifted), rates, macro_weight))

    logits = recipe.informing.logits(held.logits, held.lengths), drift.informing.logits(shifted, held.lengths)
    before, after = ((truth.weights * (np.logaddexp(0, each) - truth.values * each)).sum() for each in logits)
    if after >= (1 - _DRIFT_GAIN) * before:
        return recipe
    return replace(recipe, informing=replace(recipe.informing, thresholds=drift.informing.thresholds), drift=drift)


def _boosted(
    recipe: Tagging, training: Training, held: HeldOut, scopes: list[tuple[np.ndarray, slice]]
) -> tuple[Tagging, list[Floats], dict[str, Floats]]:
    """With the mean of the boosts, each as probable as the scopes make it; their log-odds then; and their surveys."""
    rules, supports, surveys, staged = recipe.rules, 0.0, [], []
    boosts, priors = np.array(rules.boosts).T
    with training.progress("Adapting to held-out scopes", len(scopes)) as advance:
        for positions, part in scopes:
            rows, planner, trained = as_new(training, positions, recipe.words)
            surveys.append(seen := planner.survey(rows))
            maps = recipe.maps(training.settings, held.logits[part], rows, seen.weights)
            start = recipe.informed(maps, held.logits[part], rows)
            staged.append((couple(training.settings, rows, maps, seen, expit(start), trained, rules)[1], start, maps))
            losses = [_loss(recipe, _forecast(recipe, *staged[-1], boost), held.truth.take(part)) for boost in boosts]
            weight = rules.evidence_power * rows.n_rows / (rows.n_rows + rules.evidence_rows)
            supports -= weight * np.log(np.array(losses) + rules.loss_floor)
            advance(1)
    proba = softmax(np.log(priors) + supports)
    boost = 0.0 if proba[boosts == 0].sum() > 0.5 else float(proba @ boosts)
    experience = replace(recipe.experience, approach=replace(recipe.experience.approach, boost=boost))
    facts = {"novelty": [seen.novelty or 0.0 for seen in surveys], "passage": [bool(seen.passage) for seen in surveys]}
    forecasts = [_forecast(recipe, *each, boost) for each in staged]
    return replace(recipe, experience=experience), forecasts, {name: np.array(each) for name, each in facts.items()}


def _forecast(recipe: Tagging, shared: Network, start: Floats, maps: TagMap, boost: float) -> Floats:
    if not (factor := 4 * boosted(shared, boost, recipe.rules)):
        return start
    design, weights, coupled = shared.design, shared.row_weights, start
    own = design.self_couplings()[:, None]
    for _ in range(_ROUNDS):
        excess = (proba := expit(coupled)) - weights @ proba / weights.sum()
        coupled = start + factor * (design.couple(excess) - own * excess)
    maps = maps.fitted(start, coupled, weights[:, None] * np.ones(start.shape), np.zeros(start.shape[1]))
    return maps.after(coupled, weights)


def _loss(recipe: Tagging, logits: Floats, truth: Truth) -> float:
    """One less the mean of micro-F1 and mean average precision, which no rare tag can be given up for."""
    said = truth.weights > 0
    has = (truth.values > 0) & said
    ranking = average_precision(has, np.where(said, logits, -np.inf))[has.any(axis=0)]
    return 1 - (f1(has, _chosen(recipe, logits) & said) + ranking.sum() / max(len(ranking), 1)) / 2


def _with_confidence(recipe: Tagging, proba: Floats, truth: Truth) -> Tagging:
    chances = np.clip(recipe.confidence(proba), 1e-6, 1 - 1e-6) ** _POWERS[:, None]
    fits = np.log(np.where(_wrong(proba >= recipe.thresholds, truth), 1 - chances, chances)).sum(axis=1)
    power = float(_POWERS[np.argmax(fits - 2 * np.log(_POWERS) ** 2)])
    return replace(recipe, experience=replace(recipe.experience, sharpness=power))


def _figures(recipe: Tagging, before: Floats, after: Floats, held: HeldOut, part: slice) -> dict[str, float]:
    truth = held.truth.take(part)
    doubt, wrong = 1 - recipe.confidence(expit(after)), _wrong(_chosen(recipe, after), truth)
    return {
        "rows": len(doubt),
        "flat_error": float(_wrong(_chosen(recipe, before), truth).mean()),
        "error": float(wrong.mean()),
        "expected_error": float(doubt.mean()),
        "share_miss": _share_miss(expit(after), truth),
    }


def _share_miss(proba: Floats, truth: Truth) -> float:
    """The root mean square of the change in log-odds that would give each tag its true share, beyond chance."""
    chance = (truth.weights * proba * (1 - proba)).sum(axis=0) + 1
    surplus = (truth.weights * (truth.values - proba)).sum(axis=0)
    return float(np.sqrt(max(np.mean((surplus**2 - chance) / chance**2), 0.0)))


def _describe(recipe: Tagging, held: HeldOut, before: Floats, after: Floats) -> dict[str, Any]:
    """``TagClassifier.validation_``. A row's error is that any of its tags is wrong."""
    said, way, trials = held.truth.weights > 0, recipe.experience.approach, recipe.experience.trials
    chosen = [_chosen(recipe, each) & said for each in (before, after)]
    flat_f1, adapted_f1 = (f1((held.truth.values > 0) & said, each) for each in chosen)
    flat_error, error = (float(_wrong(each, held.truth).mean()) for each in chosen)
    figures = {"rows": len(said), "flat_error": flat_error, "flat_micro_f1": flat_f1}
    if not trials:
        summary = [f"On {len(said):,} held-out rows, the flat model's micro-F1 was {flat_f1:.1%}."]
        return {"held_out": "rows", "scopes": 0, **figures, "adapted_error": None, "summary": summary}
    summary = [
        f"On {len(held.scopes)} held-out {held.unit} ({len(said):,} rows), micro-F1 was {flat_f1:.1%} flat "
        f"and {adapted_f1:.1%} adapted.",
        f"So the model will adapt at {way.boost:.1f} times its usual strength"
        + (", and will follow the shift of the measurements." if recipe.drift else "."),
    ]
    figures |= {"adapted_error": error, "adapted_micro_f1": adapted_f1, "boost": way.boost}
    return {"held_out": held.unit, "scopes": len(held.scopes), **figures, "summary": summary}


def _chosen(recipe: Tagging, logits: Floats) -> Mask:
    return logits >= logit(recipe.thresholds)


def _wrong(chosen: Mask, truth: Truth) -> Mask:
    return ((chosen != truth.values) & (truth.weights > 0)).any(axis=1)
