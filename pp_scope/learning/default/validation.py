"""Learn how to adapt from held-out training scopes, as the paper does from its validation scope."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.default.experience import CANDIDATES, Approach, Experience, averaged, drift, support
from pp_scope.learning.default.novelty import Vocabulary, vocabularies
from pp_scope.learning.default.rehearsal import Stage
from pp_scope.learning.default.rules import Rules, departure
from pp_scope.learning.default.staging import Stager, Survey
from pp_scope.learning.flat.blend import blend
from pp_scope.learning.flat.fitting import Flat, HeldOutLogits, judging_weights
from pp_scope.learning.recipe import Evidence, Training
from pp_scope.network import Floats

#: At most this many held-out scopes are rehearsed, and none of fewer rows than the second number.
_MOST_SCOPES, _FEWEST_ROWS = 24, 5
#: In calibrating, all the held-out rows count as this many for each scope, since a scope's rows err together.
_ROWS_PER_SCOPE = 6
#: Held-out rows are *sure* as far as their mean chance of error stays under this.
_SURE_ERROR = 0.1


@dataclass(frozen=True)
class _Tried:
    """One held-out scope, staged as if it were new."""

    logits: Floats
    labels: Integers
    survey: Survey
    stage: Stage | None

    @classmethod
    def of(cls, training: Training, flat: Flat, held: HeldOutLogits, whole: Stager) -> _Tried:
        rows = training.rows.take(held.rows)
        others = _without(whole.training, rows)
        experience = replace(whole.experience, training_rows=len(training.labels) - rows.n_rows)
        stager = Stager(whole.rules, experience, others)
        survey = stager.survey(rows)
        staged = stager.stage(
            Evidence(training.settings, rows, held.logits), survey, held.logits, _features_of(flat, others)
        )
        return cls(held.logits, training.labels[held.rows], survey, staged.stage)

    @cached_property
    def support(self) -> Floats:
        return support(np.array([_error(self.adapted(way), self.labels) for way in CANDIDATES]), len(self.labels))

    def adapted(self, approach: Approach) -> Floats:
        if self.stage is None:
            return self.logits
        inside = self.stage.design.row_weights[:, None] > 0
        return np.where(inside, self.stage.rehearse(approach).logits.T / self.stage.sharpened, self.logits)

    def figures(self, adapted: Floats, usual: Floats) -> dict[str, float]:
        """This scope's entry in `Experience.trials`."""
        doubt = 1 - softmax(adapted, axis=1).max(axis=1)
        order = np.argsort(doubt, kind="stable")
        sure = order[np.cumsum(doubt[order]) <= _SURE_ERROR * np.arange(1, len(doubt) + 1)]
        return {
            "rows": len(self.labels),
            "flat_error": _error(self.logits, self.labels),
            "error": _error(adapted, self.labels),
            "expected_error": float(doubt.mean()),
            "sure_errors": int((adapted[sure].argmax(axis=1) != self.labels[sure]).sum()),
            "sure_expected": float(doubt[sure].sum()),
            "changed": _error(adapted, self.logits.argmax(axis=1)),
            "departure": departure(softmax(self.logits, axis=1).mean(axis=0), usual),
            "novelty": self.survey.novelty or 0.0,
            "passage": self.survey.passage is not None,
        }


def learn_experience(training: Training, flat: Flat, row_counts: Integers, rules: Rules) -> Experience:
    """What the flat model's held-out logits show. Only scopes and windows can show how to adapt."""
    labels, n_classes = training.labels, training.n_classes
    experience = Experience(len(labels), np.bincount(labels) / len(labels), embedding_share=flat.embedding_share)
    if not flat.held_out:
        return experience
    proba = softmax(np.vstack([held.logits for held in flat.held_out]), axis=1)
    truth = labels[np.concatenate([held.rows for held in flat.held_out])]
    usual = np.sqrt(proba.mean(axis=0) * (judging_weights(truth, n_classes) @ proba))
    usual /= usual.sum()
    experience = replace(experience, usual_mix=usual)
    scopes = [held for held in flat.held_out if len(held.rows) >= _FEWEST_ROWS][:_MOST_SCOPES]
    if flat.unit == "rows" or training.settings.preset == "flat" or not scopes:
        return experience

    known = vocabularies(flat.model.features, row_counts)
    tried, total = [], np.zeros(len(CANDIDATES))
    with training.progress("Adapting to held-out scopes", len(scopes)) as advance:
        for held in scopes:
            tried.append(_Tried.of(training, flat, held, Stager(rules, experience, known)))
            total = total + tried[-1].support
            advance(1)
    counts = [np.bincount(each.labels, minlength=n_classes).astype(float) for each in tried]
    drifts = np.array([drift(own, np.bincount(labels) - own) for own in counts])
    # Each scope is adapted as the others advise, so that its error is one that a new scope could have.
    adapted = [each.adapted(averaged(total - each.support, np.delete(drifts, i))) for i, each in enumerate(tried)]
    sharpness = _sharpness(adapted, scopes, labels)
    trials = [each.figures(sharpness * logits, usual) for each, logits in zip(tried, adapted, strict=True)]
    columns = {name: np.array([trial[name] for trial in trials]) for name in trials[0]}
    return replace(experience, support=total, sharpness=sharpness, trials=columns | {"drift": drifts})


def describe(training: Training, flat: Flat, experience: Experience) -> dict[str, Any] | None:
    """``ScopeClassifier.validation_``."""
    if not flat.held_out:
        return None
    if not experience.trials:
        rows = np.concatenate([held.rows for held in flat.held_out])
        error = _error(np.vstack([held.logits for held in flat.held_out]), training.labels[rows])
        summary = [f"On {len(rows):,} held-out rows, the flat model's error was {error:.1%}."]
        if training.settings.preset != "flat":
            summary.append("There were no scopes or dates of enough rows to hold out, so the model will adapt gently.")
        figures = {"scopes": 0, "rows": len(rows), "flat_error": error, "adapted_error": None}
        return {"held_out": "rows", **figures, "summary": summary}
    sizes, way = experience.trials["rows"], experience.approach
    before, after = (float(np.average(experience.trials[name], weights=sizes)) for name in ("flat_error", "error"))
    summary = [
        f"On {len(sizes)} held-out {flat.unit} ({sizes.sum():,} rows), error was {before:.1%} flat "
        f"and {after:.1%} adapted.",
        f"So the model will adapt {_manner(way.boost)} ({way.boost:.1f} times its usual strength), and will "
        + ("expect training's class mix." if way.steady > 0.5 else "judge each scope's class mix by its own rows."),
    ]
    figures = {"scopes": len(sizes), "rows": int(sizes.sum()), "flat_error": before, "adapted_error": after}
    return {"held_out": flat.unit, **figures, "boost": way.boost, "steady": way.steady, "summary": summary}


def _manner(boost: float) -> str:
    return "the class mix alone" if boost == 0 else "gently" if boost < 1.25 else "strongly"


def _without(training: dict[str, Vocabulary], rows: FeatureRows) -> dict[str, Vocabulary]:
    """Training's vocabulary, had it lacked these rows."""
    rest = {}
    for key, whole in training.items():
        block, counts = rows.blocks[key], whole.counts.copy()
        places = whole.names.get_indexer(block.names)
        counts[places[places >= 0]] -= block.row_counts[places >= 0]
        rest[key] = Vocabulary(whole.names, np.maximum(counts, 0))
    return rest


def _features_of(flat: Flat, training: dict[str, Vocabulary]) -> FeatureMap:
    """The names of the flat model's features that this vocabulary has."""
    parts = flat.model.features.parts
    return FeatureMap(tuple(replace(part, names=part.names[training[part.block].counts > 0]) for part in parts))


def _sharpness(logits: list[Floats], scopes: list[HeldOutLogits], labels: Integers) -> float:
    """A row of a class that its fold lacked says nothing of the final model, which has every class."""
    weights = np.concatenate([_ROWS_PER_SCOPE * held.learnable / len(held.rows) for held in scopes])
    truth = labels[np.concatenate([held.rows for held in scopes])]
    return float(blend(np.vstack(logits)[None], ["adapted"], truth, weights)[0][0])


def _error(logits: Floats, labels: Integers) -> float:
    return float(np.mean(logits.argmax(axis=1) != labels))
