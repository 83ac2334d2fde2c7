"""Fit a task's model once, adapt it in any variant, and score the result."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

import pp_scope
from comparisons.data import FIELD_SUITES, Task, field_tasks
from pp_scope import Scope, ScopeClassifier, ScopeWarning

T = TypeVar("T")

_PACKAGE, _FOLDER = Path(pp_scope.__file__).parent, Path(__file__).resolve().parent / ".cache"


#: For what no change to the package can outdate, such as a peer's predictions.
LASTING = joblib.Memory(_FOLDER / "lasting", verbose=0)
_UNTIL_CHANGED = joblib.Memory(
    _FOLDER / joblib.hash([*map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py")))]), verbose=0
)


def logistic(C: float) -> LogisticRegression:
    """The regression of the baselines, which weighs the classes alike."""
    return LogisticRegression(C=C, class_weight="balanced", max_iter=500)


def fitted(train: pd.DataFrame, by_scope: bool = False, **settings: Any) -> ScopeClassifier:
    """The default, fitted on ``text`` and ``label``; and with ``by_scope``, given each row's ``scope``."""
    return _fit(
        train["text"].tolist(), train["label"].tolist(), train["scope"].tolist() if by_scope else None, settings
    )


@_UNTIL_CHANGED.cache
def _fit(texts: list[str], labels: list[Any], scopes: list[Any] | None, settings: dict[str, Any]) -> ScopeClassifier:
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        return ScopeClassifier(**settings).fit(texts, labels, scopes)


def adapted(model: ScopeClassifier, rows: pd.DataFrame, **arguments: Any) -> Scope:
    """`ScopeClassifier.adapt` on ``text``, without its warnings."""
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        return model.adapt(rows["text"].tolist(), **arguments)


def score(proba: Any, classes: Any, labels: Any) -> dict[str, float]:
    """Error in percent, macro-F1 and log loss; and where two classes are present, the rarer one's average precision.

    A row of a class that training lacked is an error, and is left out of the log loss.
    """
    truth, predicted = pd.Index(classes).get_indexer(labels), proba.argmax(axis=1)
    seen = np.flatnonzero(truth >= 0)
    found = {
        "error": 100 * np.mean(predicted != truth),
        "macro_f1": f1_score(np.asarray(labels), np.asarray(classes)[predicted], average="macro", zero_division=0),
    }
    if len(seen):
        found["log_loss"] = -np.log(np.maximum(proba[seen, truth[seen]], 1e-15)).mean()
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


def geometric_mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(ratios)))))


def over_field(title: str, measure: Callable[[Task], T], suites: Sequence[str] = FIELD_SUITES) -> dict[str, list[T]]:
    """Measure every task of the field suite."""
    return {suite: [measure(task) for task in tracked(f"{title}: {suite}", field_tasks(suite))] for suite in suites}


def tracked(title: str, items: Sequence[T]) -> Iterable[T]:
    return track(items, title, console=Console(stderr=True))
