"""The folds of Taskar, Wong and Koller (2003), section 5, and the statistics that it reports."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from comparisons import results
from comparisons.data import SCHOOLS, segments
from pp_scope import Scope, ScopeClassifier, ScopeWarning
from pp_scope.cli.common import progress
from pp_scope.evaluation.statistics import paired

#: The paper's names for its models, and their presets.
MODELS = {"Flat": "paper-flat", "Unseen": "unseen", "Unseen-fc": "unseen-fc", "Context": "context"}

WITH_SPELLING = {"preset": "context", "options": {"meta_features": ["context", "capitalisation", "shape", "affixes"]}}

#: Each model's error in percent on each test scope.
Errors = Mapping[str, Sequence[float]]


class Fold(NamedTuple):
    """One trained model, and the scopes that it is tested on. Each frame has ``text`` and ``label``."""

    pairing: str
    source: str
    train: pd.DataFrame
    validation: pd.DataFrame
    tests: tuple[pd.DataFrame, ...]


def reuters_folds(stories: pd.DataFrame) -> list[Fold]:
    """Nine segments in order of date: each of 1–5 trains, 6 validates, and 7–9 together are the test scope."""
    folds = []
    for pairing, rows in _pairings(stories):
        parts = segments(rows)
        folds += [Fold(pairing, str(i + 1), parts[i], parts[5], (pd.concat(parts[6:]),)) for i in range(5)]
    return folds


def webkb_folds(pages: pd.DataFrame) -> list[Fold]:
    """Each school trains, the next validates, and the other two are a test scope each."""
    folds = []
    for pairing, rows in _pairings(pages):
        for i, school in enumerate(SCHOOLS):
            train, validation, *tests = (rows[rows["scope"] == name] for name in np.roll(SCHOOLS, -i))
            folds.append(Fold(pairing, school, train, validation, tuple(tests)))
    return folds


def _pairings(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for pair in combinations(sorted(rows["label"].unique()), 2):
        yield " / ".join(pair), rows[rows["label"].isin(pair)]


def fit(fold: Fold, preset: str, validate: bool = True, **settings: Any) -> ScopeClassifier:
    validation = (fold.validation["text"], fold.validation["label"]) if validate else None
    return ScopeClassifier(preset, **settings).fit(fold.train["text"], fold.train["label"], None, validation)


def adapt(model: ScopeClassifier, test: pd.DataFrame) -> Scope:
    """Quietly: `measure` counts the runs that do not converge, and these strengths are past EP's trusted range."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScopeWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.adapt(test["text"])


def error(labels: Any, test: pd.DataFrame) -> float:
    return round(100 * float(np.mean(labels != test["label"])), 3)


def measure(folds: Sequence[Fold], title: str, models: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Run each model, given as the arguments of `fit`, on every fold.

    ``one_label`` counts the test scopes in which a model gave every row the same label.
    """
    found: dict[str, Any] = {"error": {name: [] for name in models}}
    found |= {key: dict.fromkeys(models, 0) for key in ("not_converged", "one_label")}
    with progress(title, len(folds)) as advance:
        for fold in folds:
            for name, arguments in models.items():
                model = fit(fold, **arguments)
                for test in fold.tests:
                    scope = adapt(model, test)
                    found["error"][name].append(error(scope.labels, test))
                    found["not_converged"][name] += not scope.converged
                    found["one_label"][name] += len(set(scope.labels)) == 1
            advance()
    return found


def describe(folds: Sequence[Fold]) -> dict[str, list[str]]:
    """The pairing and the training rows behind each entry of a list of errors."""
    return {key: [getattr(fold, key) for fold in folds for _ in fold.tests] for key in ("pairing", "source")}


def reduction(errors: Errors, name: str, baseline: str = "Flat") -> str:
    """The relative reduction in mean error, as the paper reports it."""
    return f"{1 - np.mean(errors[name]) / np.mean(errors[baseline]):.1%}".replace("-", "−")


def p_value(errors: Errors, name: str, baseline: str = "Flat", groups: Sequence[str] | None = None) -> float:
    """The two-sided paired t-test over test scopes or, given ``groups``, over each group's mean."""
    gaps = pd.Series(np.subtract(errors[name], errors[baseline]))
    p = paired(gaps if groups is None else gaps.groupby(list(groups)).mean()).p
    assert p is not None
    return p


def wins(errors: Errors, name: str, baseline: str = "Flat") -> str:
    gaps = np.subtract(errors[name], errors[baseline])
    return f"{(gaps < 0).sum()} : {(gaps > 0).sum()}"


def as_p(p: float) -> str:
    return np.format_float_positional(p, precision=2, fractional=False, trim="-")


def summary(result: Mapping[str, Any], published: Mapping[str, tuple[str, float]]) -> str:
    """Each model against Flat, beside the paper's reduction and p-value."""
    errors, pairings = result["error"], result["folds"]["pairing"]
    rows = [["Flat", np.mean(errors["Flat"]), *[""] * 6]]
    for name in list(errors)[1:]:
        tests = [as_p(p_value(errors, name, groups=groups)) for groups in (None, pairings)]
        paper = [published[name][0], as_p(published[name][1])] if name in published else ["", ""]
        rows.append([name, np.mean(errors[name]), reduction(errors, name), wins(errors, name), *tests, *paper])
    header = [
        "Model",
        "Error, %",
        "Reduction",
        "Better : worse",
        "p",
        "p over pairings",
        "Paper's reduction",
        "Paper's p",
    ]
    failed, collapsed = (sum(result[key].values()) for key in ("not_converged", "one_label"))
    note = f"Of all these runs, {failed} did not converge, and {collapsed} gave a whole test scope one label."
    return f"{results.table(header, rows)}\n\n{note}"
