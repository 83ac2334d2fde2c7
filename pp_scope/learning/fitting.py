"""Fit the default: its flat model, and what held-out scopes say about adapting."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.blocks import BAGS
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.features.wording import marks_in, repeated_pairs
from pp_scope.learning.auto import Auto
from pp_scope.learning.calibration import log_proba
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.default.held_out import describe, flat_experience, scopes_to_try, with_trials
from pp_scope.learning.flat.fitting import Flat, fit_flat
from pp_scope.learning.measurements.learning import learn_measurements
from pp_scope.learning.measurements.planner import Measurements
from pp_scope.learning.recipe import Training, check_options
from pp_scope.learning.words.learning import learn_approach
from pp_scope.network import Floats

#: An error this much above the flat model's is as good.
_AS_GOOD = 0.01


def fit(training: Training) -> Auto:
    """The fitted recipe."""
    check_options(training.settings, [])
    recipe, training = expanded(training)
    return with_flat(recipe, training, fit_flat(training))


def expanded(training: Training) -> tuple[Auto, Training]:
    """A recipe that knows the training texts' pairs and marks, and the training rows with those blocks."""
    if training.rows.empty.all():
        raise InputError("the training rows hold no word or feature to learn from")
    pairs = {key: repeated_pairs(tokens) for key, tokens in training.rows.tokens.items()}
    recipe = Auto(pairs=pairs, marks={key: marks_in(texts) for key, texts in training.rows.texts.items()})
    return recipe, replace(training, rows=recipe.expand(training.rows))


def with_flat(recipe: Auto, training: Training, flat: Flat) -> Auto:
    """The recipe with this flat model, and with what its held-out logits teach under the recipe's rules."""
    counts = row_counts(training, flat.model.features)
    recipe = replace(recipe, flat=flat.model, row_counts=counts, experience=flat_experience(training, flat))
    experience, measurements = _learn(recipe, training, flat)
    offset, balanced = _class_offset(training)
    measurements = measurements and replace(measurements, balanced=balanced)
    approach = replace(experience.approach, steady=0.0, free=0.0) if balanced else experience.approach
    experience = replace(experience, class_offset=offset, approach=approach)
    prior = log_proba(np.bincount(training.labels, training.weights).astype(float))
    model = replace(flat.model, intercept=flat.model.intercept + offset, prior=prior - prior.mean())
    validation = describe(training, flat, experience, measurements)
    return replace(recipe, flat=model, experience=experience, validation=validation, measurements=measurements)


def _learn(recipe: Auto, training: Training, flat: Flat) -> tuple[Experience, Measurements | None]:
    """Where rows have both words and measurements, the planner that gained more on held-out scopes gets them."""
    learned, scopes = learn_measurements(training, flat, recipe.rules), scopes_to_try(training, flat)
    kinds, words = {block.kind for block in training.rows.blocks.values()}, recipe.experience
    if scopes and not (learned and learned.scopes and kinds == {"numbers"}):
        words = learn_approach(training, scopes, recipe.words)
    if not (learned and learned.scopes):
        return words, learned.measurements if learned else None
    before, after = learned.errors(training.labels)
    if kinds == {"numbers"}:
        wins = True
    elif words.trials:
        wins = after - before < float(np.mean(words.trials["error"] - words.trials["flat_error"]))
    else:  # With no scope to try them on, words keep their planner, and measurements must do well on their own.
        wins = not kinds & set(BAGS) and after <= before + _AS_GOOD
    if not wins or (words.trials and not learned.measurements.way):
        return words, replace(learned.measurements, way=None)
    if not scopes:
        return words, learned.measurements
    calibrated = replace(recipe.rules, calibrating_rows=1e-9)  # Its logits have their temperature already.
    experience = with_trials(recipe.experience, learned.scopes, learned.adapted, training.labels, calibrated)
    return experience, learned.measurements


def row_counts(training: Training, features: FeatureMap) -> Integers:
    """The number of training rows that hold each of the features."""
    blocks = [(training.rows.blocks[part.block], part.names) for part in features.parts]
    return np.concatenate([np.zeros(0, int), *(own.row_counts[own.names.get_indexer(names)] for own, names in blocks)])


def _class_offset(training: Training) -> tuple[Floats, bool]:
    """What the user's weights add to each class's logit, and whether they ask for equal classes.

    Multiplying a class's loss by c has, for a calibrated model, the effect of adding log c to its logit. The flat
    model has equal classes to begin with, so weights that only ask for that add nothing.
    """
    totals, sizes = np.bincount(training.labels, training.weights), np.bincount(training.labels)
    equal = np.allclose(totals, totals.mean())
    if equal and (training.class_weight is not None or not np.allclose(sizes, sizes.mean())):
        return np.zeros(len(sizes)), True
    offset = np.log(np.maximum(totals / sizes, 1e-12 * (totals / sizes).max()))
    return offset - offset.mean(), False
