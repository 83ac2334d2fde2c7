"""The training scopes that were held out: which of them a planner learns from, and the record of how they fared."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from pp_scope.features.kinds import Integers
from pp_scope.learning.calibration import departure
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.flat.blend import blend
from pp_scope.learning.flat.fitting import Flat, HeldOutLogits, judging_weights
from pp_scope.learning.measurements.planner import Measurements
from pp_scope.learning.recipe import Training
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats

#: At most this many held-out scopes are adapted to, and none of fewer rows than the second number.
_MOST_SCOPES, _FEWEST_ROWS = 24, 5


def flat_experience(training: Training, flat: Flat) -> Experience:
    """What is known before any scope is adapted to."""
    labels = training.labels
    experience = Experience(len(labels), np.bincount(labels) / len(labels), embedding_share=flat.embedding_share)
    if not flat.held_out:
        return experience
    proba = softmax(np.vstack([held.logits for held in flat.held_out]), axis=1)
    truth = labels[np.concatenate([held.rows for held in flat.held_out])]
    usual = np.sqrt(proba.mean(axis=0) * (judging_weights(truth, training.n_classes) @ proba))
    return replace(experience, usual_mix=usual / usual.sum())


def scopes_to_try(training: Training, flat: Flat) -> list[HeldOutLogits]:
    """Only scopes and windows can show how to adapt."""
    if flat.unit == "rows" or training.settings.preset == "flat":
        return []
    return [held for held in flat.held_out if len(held.rows) >= _FEWEST_ROWS][:_MOST_SCOPES]


def with_trials(
    experience: Experience, scopes: list[HeldOutLogits], adapted: list[Floats], labels: Integers, rules: Rules
) -> Experience:
    """With the sharpness that calibrates each scope's ``adapted`` logits, and with the figures that health needs."""
    assert experience.usual_mix is not None
    # A row of a class that its fold lacked says nothing of the final model, which has every class.
    weights = np.concatenate([rules.calibrating_rows * held.learnable / len(held.rows) for held in scopes])
    truth = labels[np.concatenate([held.rows for held in scopes])]
    sharpness = float(blend(np.vstack(adapted)[None], ["adapted"], truth, weights)[0][0])
    trials = [
        _figures(held.logits, sharpness * logits, labels[held.rows], experience.usual_mix)
        for held, logits in zip(scopes, adapted, strict=True)
    ]
    columns = {name: np.array([trial[name] for trial in trials]) for name in trials[0]}
    return replace(experience, sharpness=sharpness, trials=columns)


def describe(
    training: Training, flat: Flat, experience: Experience, measurements: Measurements | None = None
) -> dict[str, Any] | None:
    """``ScopeClassifier.validation_``."""
    if not flat.held_out:
        return None
    measured = measurements and measurements.way
    settings = {"measurements": vars(measured).copy()} if measured else {}
    if not experience.trials:
        rows = np.concatenate([held.rows for held in flat.held_out])
        error = _error(np.vstack([held.logits for held in flat.held_out]), training.labels[rows])
        summary = [f"On {len(rows):,} held-out rows, the flat model's error was {error:.1%}."]
        if measured:
            summary.append(f"There were no scopes or dates to hold out. If a scope has moved, {measured.in_words()}.")
        elif training.settings.preset != "flat":
            summary.append("There were no scopes or dates of enough rows to hold out, so the model will adapt gently.")
        figures = {"scopes": 0, "rows": len(rows), "flat_error": error, "adapted_error": None}
        return {"held_out": "rows", **figures, **settings, "summary": summary}
    sizes, way = experience.trials["rows"], experience.approach
    before, after = (float(np.average(experience.trials[name], weights=sizes)) for name in ("flat_error", "error"))
    manner = "the class mix alone" if way.boost == 0 else "gently" if way.boost < 1.25 else "strongly"
    summary = [
        f"On {len(sizes)} held-out {flat.unit} ({sizes.sum():,} rows), error was {before:.1%} flat "
        f"and {after:.1%} adapted.",
        f"So the model will adapt {manner} ({way.boost:.1f} times its usual strength), and will "
        + ("expect training's class mix." if way.steady > 0.5 else "judge each scope's class mix by its own rows."),
    ]
    if measured:
        summary[1] = f"So {measured.in_words()}."
    elif all(block.kind == "numbers" for block in training.rows.blocks.values()):
        summary[1] = "Adapting did not help there, so the model will leave a scope's measurements as they are."
    figures = {"scopes": len(sizes), "rows": int(sizes.sum()), "flat_error": before, "adapted_error": after}
    return {"held_out": flat.unit, **figures, **settings, "boost": way.boost, "steady": way.steady, "summary": summary}


def _figures(flat: Floats, adapted: Floats, labels: Integers, usual: Floats) -> dict[str, float]:
    doubt = 1 - softmax(adapted, axis=1).max(axis=1)
    return {
        "rows": len(labels),
        "flat_error": _error(flat, labels),
        "error": _error(adapted, labels),
        "expected_error": float(doubt.mean()),
        "departure": departure(softmax(flat, axis=1).mean(axis=0), usual),
    }


def _error(logits: Floats, labels: Integers) -> float:
    return float(np.mean(logits.argmax(axis=1) != labels))
