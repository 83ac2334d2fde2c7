"""What each rule of the default is worth: the first tasks of every suite, with one rule turned off at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np

from comparisons import measured, results
from comparisons.data import FIELD_SUITES, field_tasks, tasks
from comparisons.runs import geometric_mean, tracked
from pp_scope import ScopeClassifier
from pp_scope.learning.mixture import MixturePlanner

WHOLE = "The default"
#: Each variant gives some constants of pp_scope.learning the values that turn their rule off.
Variants = dict[str, dict[str, Any]]
CHOOSING: Variants = {
    "Rehearsals ignored": {"plan._EVIDENCE": 0.0},
    "All rehearsals count as equally like the scope": {
        "plan._FREEDOM": 1e-300,
        "plan.Rehearsals._scales": property(lambda table: np.full(4, np.inf)),
    },
    "No standard error added to a way's regret": {"plan._STANDARD_ERRORS": 0},
}
WORDS: Variants = {
    "Timid logits not sharpened": {"words._LEAST_CONFIDENCE": 0.0},
    "No strength for a familiar scope": {"words._BASE_GAIN": 0.0},
    "Strength does not grow with novelty": {"words._ROWS_PER_GAIN": np.inf},
    "No upper bound on the strength": {"words._MOST_GAIN": np.inf},
    "Strength ignores agreement": {"words._FULL_AGREEMENT": 1e-9},
    "No limit on the labels that change": {"words._MOST_CHANGED": 1.0},
    "No relevance in local values": {"couplings._RELEVANCE_POWER": 0.0},
    "No offset toward the scope's own mix": {"offsets._HALF_DEPARTURE": 1e9},
    "No offset against the bias": {"offsets._DEBIAS": 0.0},
    "No slack toward training's mix": {"offsets._SLACK": 0.0},
    "No search for passages": {"survey._PASSAGE_SHARE": 2.0},
}


def without_way(place: int) -> dict[str, Any]:
    """The way is still rehearsed, since the signs need it, but never chosen."""
    return {
        "mixture.MixturePlanner.ways": {
            way: 1e-300 if at == place else prior for at, (way, prior) in enumerate(MixturePlanner.ways.items())
        }
    }


#: These change what `fit` learns.
FITTING: Variants = {
    "No forest or kernel": {"blending.MOST_CLASSES": 0},
    "No way that takes the shift out": without_way(1),
    "No gentle way with clusters": without_way(2),
    "No bold way with clusters": without_way(3),
    "Whole scopes alone are rehearsed": {"rehearsing._HARD_SCOPES": 0},
    "Rows not drawn to their neighbours": {"mixture.NEIGHBOURS": 1},
    "The flat model's opinion is unbounded": {"mixture._DOUBT": 1e-12},
    "A free class mix": {"mixture._STEADY_ROWS": 2.0},
    "Every column read linearly": {"gauge._MARGIN": 1e9},
}
Case = tuple[str, tuple[Any, ...], Any, Any]  # its suite, the arguments of fit, the scope's rows and their labels


def text_cases() -> Iterator[Case]:
    chosen = [(suite, task) for suite in FIELD_SUITES for task in field_tasks(suite)[:2]]
    chosen += [(f"{suite}, one scope", tasks(suite)[0]) for suite in ("reuters", "webkb", "youtube")]
    for suite, task in chosen:
        scopes = task.train["scope"].tolist() if suite in FIELD_SUITES else None
        yield (
            suite,
            (task.train["text"].tolist(), task.train["label"].tolist(), scopes),
            task.scope["text"][:1000].to_numpy(),
            task.scope["label"][:1000].to_numpy(),
        )


def measured_cases() -> Iterator[Case]:
    return (
        (suite, task[:3], task.new[:600], task.truth[:600])
        for suite in measured.SUITES
        for task in measured.tasks(suite)[:2]
    )


def errors(cases: list[Case], variants: Variants) -> dict[str, dict[str, list[list[float]]]]:
    """For each variant and suite: each task's error on the whole scope, and on a lopsided and a one-class cut of it."""
    found: dict[str, dict[str, list[list[float]]]] = {}
    for suite, training, X, truth in tracked("Ablation", cases):
        usual, cuts = ScopeClassifier().fit(*training), dict(reversed(list(measured.hard_cuts(truth.astype(str)))))
        for name, changes in ({WHOLE: dict[str, Any]()} | variants).items():
            with ExitStack() as stack:
                for target, value in changes.items():
                    stack.enter_context(patch(f"pp_scope.learning.{target}", value))
                model = ScopeClassifier().fit(*training) if name in FITTING else usual
                parts = slice(None), *(cuts.get(kind, slice(None)) for kind in ("lopsided", "one class"))
                own = [round(100 * float(np.mean(model.predict(X[rows]) != truth[rows])), 2) for rows in parts]
            found.setdefault(name, {}).setdefault(suite, []).append(own)
    return found


def measure() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        return {
            "Text": errors(list(text_cases()), CHOOSING | WORDS),
            "Numbers": errors(list(measured_cases()), CHOOSING | FITTING),
        }


def publish() -> None:
    rows = []
    for kind in ("Text", "Numbers"):
        variants = {
            name: {suite: np.mean(own, axis=0) for suite, own in suites.items()}
            for name, suites in results.load("ablation")[kind].items()
        }
        usual = variants.pop(WHOLE)
        for name, own in variants.items():
            ratios = [
                f"{geometric_mean((own[s][cut] + 0.1) / (usual[s][cut] + 0.1) for s in own):.3f}" for cut in range(3)
            ]
            rise, suite = max(((own[suite] - usual[suite]).max(), suite) for suite in own)
            rows.append([kind, name, *ratios, f"+{rise:.1f} ({suite})" if rise > 0 else ""])
    results.show(
        "rules-ablation",
        results.table(["Data", "Variant", "Whole", "Lopsided", "One class", "Largest rise, points"], rows),
    )


if __name__ == "__main__":
    results.command("ablation", __doc__, measure, publish)
