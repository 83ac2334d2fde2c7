"""Fit a task's model once, adapt it in any variant, and score the result."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import pp_scope
from pp_scope import Scope, ScopeClassifier, ScopeWarning
from pp_scope.cli.common import progress
from pp_scope.learning.default.auto import Auto
from pp_scope.learning.default.planner import Planner
from pp_scope.learning.recipe import Evidence, Plan, Settings
from pp_scope.scope.adaptation import adapt

T = TypeVar("T")

_PACKAGE = Path(pp_scope.__file__).parent
#: The cache is keyed by the code that fits, so a change to the planner or to EP keeps it.
_FITTING = [
    *sorted(_PACKAGE.glob("features/*.py")),
    *(_PACKAGE / "learning" / f"{name}.py" for name in ("default/auto", "flat", "relevance")),
]
CACHE = joblib.Memory(
    Path(__file__).resolve().parent / ".cache" / joblib.hash([path.read_bytes() for path in _FITTING]), verbose=0
)


def fitted(train: pd.DataFrame, **settings: Any) -> ScopeClassifier:
    """The default, fitted on ``text`` and ``label`` alone."""
    return _fit(train["text"].tolist(), train["label"].tolist(), settings)


@CACHE.cache
def _fit(texts: list[str], labels: list[Any], settings: dict[str, Any]) -> ScopeClassifier:
    return ScopeClassifier(**settings).fit(texts, labels)


@dataclass(frozen=True)
class _Variant(Auto):
    planner: Planner = field(default_factory=Planner)

    def plan(self, evidence: Evidence) -> Plan:
        return self.planner.plan(evidence, self)


def adapted(model: ScopeClassifier, rows: pd.DataFrame, planner: Planner | None = None, **settings: Any) -> Scope:
    """`ScopeClassifier.adapt`, or the same with other constants. The advice to run an audit is silenced."""
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        if planner is None:
            return model.adapt(rows["text"])
        own: Any = model.model_.recipe
        recipe = _Variant(own.flat, own.row_counts, own.pairs, own.validation, planner)
        return adapt(replace(model.model_, recipe=recipe), Settings(**settings), model.model_.read(rows["text"]))


def score(proba: Any, classes: Any, labels: Any) -> dict[str, float]:
    """Error in percent and log loss; and where two classes are present, the rarer one's average precision."""
    truth = np.searchsorted(classes, labels)
    found = {
        "error": 100 * np.mean(proba.argmax(axis=1) != truth),
        "log_loss": -np.log(np.maximum(proba[np.arange(len(truth)), truth], 1e-15)).mean(),
    }
    if len(classes) == len(set(truth)) == 2:
        rare = np.bincount(truth).argmin()
        found["average_precision"] = average_precision_score(truth == rare, proba[:, rare])
    return {name: round(float(value), 4) for name, value in found.items()}


def flat_and_adapted(scope: Scope, rows: pd.DataFrame) -> dict[str, dict[str, float]]:
    return {
        "flat": score(scope.flat_proba, scope.classes, rows["label"]),
        "auto": score(scope.proba, scope.classes, rows["label"]),
    }


def by_method(tasks: Sequence[dict[str, dict[str, float]]]) -> dict[str, dict[str, list[float]]]:
    """From task → method → figure, to method → figure → a list over the tasks that have it."""
    columns: dict[str, dict[str, list[float]]] = {}
    for task in tasks:
        for method, figures in task.items():
            for name, value in figures.items():
                columns.setdefault(method, {}).setdefault(name, []).append(value)
    return columns


def mean(columns: dict[str, dict[str, list[float]]], method: str, figure: str = "error") -> float:
    return float(np.mean(columns[method][figure]))


def tracked(title: str, items: Sequence[T]) -> Iterator[T]:
    with progress(title, len(items)) as advance:
        for item in items:
            yield item
            advance()
