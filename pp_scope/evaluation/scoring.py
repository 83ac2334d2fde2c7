"""The one place where held-out labels meet predictions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pp_scope.evaluation import breakdown, statistics, tags
from pp_scope.evaluation.methods import METHODS, MethodResult
from pp_scope.evaluation.splits import Split
from pp_scope.evaluation.statistics import Paired
from pp_scope.features.kinds import Integers
from pp_scope.features.tags import Given
from pp_scope.scope.solution import OK

RARE_SHARE = 0.1
WORST_SCOPES = 5


class HeldOut(NamedTuple):
    split: Split
    truth: Any  # class positions, or a matrix of tags
    outcomes: dict[str, MethodResult]


class Rare(NamedTuple):
    position: int
    name: str
    precision: float


def rarest(labels: Integers) -> int | None:
    """The smallest class, if it has under a tenth of the rows and under half an even share."""
    shares = np.bincount(labels) / len(labels)
    return int(shares.argmin()) if shares.min() < min(RARE_SHARE, 0.5 / len(shares)) else None


def score(held_out: Sequence[HeldOut], rare: Rare | None, preset: str = "auto") -> dict[str, Any]:
    """Every method on each scope, and on all their rows together. ``preset`` is the one under test."""
    names = list(held_out[0].outcomes)
    adapted = "base-adapted" if "base" in names else preset
    scopes = [
        {
            "name": scope.split.name,
            "rows": len(scope.truth),
            "train_rows": len(scope.split.train),
            "methods": {n: _scores([scope], n, rare) | {"status": scope.outcomes[n].status} for n in names},
        }
        for scope in held_out
    ]
    methods = {}
    for name in names:
        methods[name] = _scores(held_out, name, rare) | {
            "against": against(name),
            "difference": difference(scopes, name, against(name))._asdict(),
            "fell_back": sum(scope.outcomes[name].status != OK for scope in held_out),
            "reliability": _reliability(held_out, name) if METHODS[name].probabilities else None,
            "about": METHODS[name].about,
        }

    def harm(scope: dict[str, Any]) -> tuple[float, float]:
        scores = scope["methods"][adapted]
        return (scores["broken"] - scores["fixed"]) / scope["rows"], scores["error"]

    return {
        "baseline": against(adapted),
        "adapted": adapted,
        "rare": rare and {"class": rare.name, "precision": rare.precision},
        "methods": methods,
        "worst_scopes": [scope["name"] for scope in sorted(scopes, key=harm, reverse=True)[:WORST_SCOPES]],
        "scopes": scopes,
    }


def before_and_after(held_out: Sequence[HeldOut], adapted: str, classes: Sequence[str]) -> dict[str, Any]:
    """Each class, the confusions and the curves of automation, for a method and what it starts from."""
    if held_out[0].truth.ndim == 2:
        found = {name: _tagged(held_out, name) for name in (against(adapted), adapted)}
        (truth, flat, _), (_, last, _) = found.values()
        curves = {name: breakdown.automation(wrong, each.confidence) for name, (_, each, wrong) in found.items()}
        return {"by_class": tags.by_tag(truth, flat, last, classes), "confusions": [], "automation": curves}
    pooled = {name: _pooled(held_out, name)[1] for name in (against(adapted), adapted)}
    truth = _pooled(held_out, adapted)[0]
    before, after = (proba.argmax(axis=1) for proba in pooled.values())
    return {
        "by_class": breakdown.by_class(truth, before, after, classes),
        "confusions": breakdown.confusions(truth, before, after, classes),
        "automation": {
            name: breakdown.automation(proba.argmax(axis=1) != truth, proba.max(axis=1))
            for name, proba in pooled.items()
        },
    }


def against(name: str) -> str:
    """The method that this one's changes are counted from."""
    return "base" if METHODS[name].kind == "base" else "flat"


def difference(scopes: Sequence[dict[str, Any]], name: str, other: str, level: float = 0.95) -> Paired:
    """One method's error less another's, over all rows, with an interval over scopes.

    A few small scopes can agree by luck, so the standard error is never below that of counting the rows
    that must have changed.
    """
    gaps = [scope["methods"][name]["error"] - scope["methods"][other]["error"] for scope in scopes]
    rows = np.array([scope["rows"] for scope in scopes])
    return statistics.paired(gaps, rows, level, float(np.sqrt(np.abs(gaps) @ rows) / rows.sum()))


def _pooled(held_out: Sequence[HeldOut], name: str) -> tuple[Integers, Any]:
    parts: list[Any] = [scope.outcomes[name].proba for scope in held_out]
    return np.concatenate([scope.truth for scope in held_out]), np.vstack(parts)


def _tagged(held_out: Sequence[HeldOut], name: str) -> tuple[Any, Any, Any]:
    """All the rows' tags, those that a method gave them, and which rows are wrong."""
    parts: list[Any] = [scope.outcomes[name].tagged for scope in held_out]
    truth, found = _pooled(held_out, name)[0], tags.Tagged(*map(np.concatenate, zip(*parts, strict=True)))
    return truth, found, Given(truth.astype(float), {}).wrong(found.chosen)


def _reliability(held_out: Sequence[HeldOut], name: str) -> list[dict[str, float]]:
    if held_out[0].truth.ndim == 1:
        return statistics.reliability(*_pooled(held_out, name))
    _, found, wrong = _tagged(held_out, name)
    return statistics.binned(found.confidence, ~wrong)


def _tag_scores(held_out: Sequence[HeldOut], name: str) -> dict[str, Any]:
    """Log loss is the mean of the tags' own."""
    (truth, found, wrong), was = _tagged(held_out, name), _tagged(held_out, against(name))[2]
    return {
        "error": float(wrong.mean()),
        **tags.overall(truth, found),
        "log_loss": float(-np.nanmean(np.log(np.maximum(1 - abs(truth - found.proba), statistics.PROBABILITY_FLOOR)))),
        "calibration_error": statistics.calibration_error(_reliability(held_out, name)),
        "fixed": int(np.sum(was & ~wrong)),
        "broken": int(np.sum(wrong & ~was)),
        "seconds": sum(scope.outcomes[name].seconds for scope in held_out),
    }


def _scores(held_out: Sequence[HeldOut], name: str, rare: Rare | None) -> dict[str, Any]:
    if held_out[0].truth.ndim == 2:
        return _tag_scores(held_out, name)
    truth, proba = _pooled(held_out, name)
    scores: dict[str, Any] = statistics.label_scores(truth, proba) | {
        "log_loss": None,
        "calibration_error": None,
    }
    if METHODS[name].probabilities:
        scores |= statistics.probability_scores(truth, proba)
    if rare:
        scores |= statistics.rare_scores(truth == rare.position, proba[:, rare.position], rare.precision)
    scores |= statistics.changes(truth, _pooled(held_out, against(name))[1], proba)
    return scores | {"seconds": sum(scope.outcomes[name].seconds for scope in held_out)}
