"""`compare`: hold out scopes, run every method on each, and only then look at the held-out labels."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.evaluation.methods import Outcome, Trial, choose_methods, run_methods
from pp_scope.evaluation.recommendation import recommend
from pp_scope.evaluation.scoring import HeldOut, Rare, rarest, score
from pp_scope.evaluation.splits import Grouping, Split, choose_splits, group_rows
from pp_scope.features.inputs import as_inputs, take
from pp_scope.features.labels import as_labels, encode_labels
from pp_scope.features.schema import Schema
from pp_scope.io.output import PathLike, atomic_write
from pp_scope.learning.trained import checked_proba
from pp_scope.network import Floats


@dataclass(repr=False, eq=False)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    summary
        Every figure, as plain values: what ``pp-scope compare --json`` prints.
    proba
        Each method's (n, K) probabilities, in the order of ``classes``; NaN for rows never held out.
    """

    summary: dict[str, Any]
    classes: Any
    proba: dict[str, Floats]

    def __repr__(self) -> str:
        return f"Comparison({self.recommendation})"

    @property
    def recommendation(self) -> str:
        advice = self.summary["recommendation"]
        return " ".join([f"{advice['headline']}.", *advice["reasons"]])

    def overall(self) -> pd.DataFrame:
        """A row for each method, over all held-out rows."""
        methods = self.summary["methods"]
        rows = [{k: v for k, v in scores.items() if k not in ("about", "reliability")} for scores in methods.values()]
        return pd.json_normalize(rows, sep="_").set_axis(pd.Index(list(methods), name="method"))

    def by_scope(self) -> pd.DataFrame:
        """A row for each held-out scope and method."""
        rows = [
            {"scope": scope["name"], "method": method, "rows": scope["rows"], **scores}
            for scope in self.summary["scopes"]
            for method, scores in scope["methods"].items()
        ]
        return pd.DataFrame(rows).set_index(["scope", "method"])

    def to_html(self, path: PathLike, source: str = "") -> None:
        """Write the report as one page. ``source`` names the data in its subtitle."""
        from pp_scope.reports.compare import render_comparison

        page = render_comparison(self.summary, source)
        with atomic_write(path) as handle:
            handle.write(page)


def compare(
    X: Any,
    y: Any,
    scopes: Any = None,
    *,
    times: Any = None,
    every: str | None = None,
    methods: Sequence[str] | None = None,
    base_proba: Any = None,
    rare: Any = None,
    precision: float = 0.9,
    text_columns: Sequence[str] | None = None,
    categorical_columns: Sequence[str] | None = None,
    max_scopes: int | None = None,
    max_train_rows: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Measure whether adapting helps on labelled rows: texts, a DataFrame or a matrix.

    Parameters
    ----------
    scopes
        Each row's scope. Each is held out in turn, with the others for training.
    times, every
        Instead of scopes, each row's date. Each window is held out, with the earlier ones for training.
        ``every`` is a length such as "30d", or "auto"; without it, up to eight windows share the rows equally.
    methods
        Names from `METHODS`; all of them unless given. "flat" and "auto" always run.
    base_proba
        Your own classifier's probabilities for every row, which it must not have been trained on.
    rare, precision
        A class to report average precision for, and recall at this precision. Unless given, it is the
        smallest class, if that is rare.
    max_scopes, max_train_rows, seed
        Hold out only a random sample of the scopes, or train on only a random sample of rows.
    progress
        Called with the number of fits done, and their total.
    """
    if not 0 < precision <= 1:
        raise InputError(f"precision must be above 0 and at most 1; got {precision}")
    names = choose_methods(methods, base_proba is not None)
    inputs = as_inputs(X)
    classes, labels = encode_labels(as_labels(y, inputs.shape[0]))
    if rare is not None and rare not in classes.tolist():
        raise InputError(f"the rare class {rare!r} is not among the labels")
    base = None if base_proba is None else checked_proba(base_proba, classes)
    if base is not None and len(base) != len(labels):
        raise InputError(f"base_proba has {len(base)} rows, but X has {len(labels)}")
    # Kinds are settled once, so that no column changes its kind from one split to the next.
    schema = Schema.learn(inputs, text_columns, categorical_columns)
    columns = {"text_columns": schema.text, "categorical_columns": schema.categorical}

    grouping = group_rows(len(labels), scopes, times, every, inputs, schema)
    splits, notes = choose_splits(grouping, labels, max_scopes, max_train_rows, seed)
    for message in notes:
        warnings.warn(message, ScopeWarning, stacklevel=2)

    def trial(split: Split) -> Trial:
        train, held_out = split.train, split.held_out
        given = None if base is None else base[held_out]
        groups = grouping.codes[train]
        return Trial(take(inputs, train), labels[train], take(inputs, held_out), len(classes), groups, given, columns)

    outcomes = _run(names, splits, trial, n_jobs, progress or (lambda done, total: None))
    skipped = _skipped(names, splits, outcomes)
    held_out = [
        HeldOut(split, labels[split.held_out], {n: o for n, o in found.items() if n not in skipped})
        for split, found in zip(splits, outcomes, strict=True)
    ]
    position = rarest(labels) if rare is None else classes.tolist().index(rare)
    summary = _header(grouping, classes, held_out, notes, skipped)
    summary |= score(held_out, None if position is None else Rare(position, str(classes[position]), precision))
    proba = {name: np.full((len(labels), len(classes)), np.nan) for name in summary["methods"]}
    for scope in held_out:
        for name, outcome in scope.outcomes.items():
            proba[name][scope.split.held_out] = outcome.proba
    return Comparison({"recommendation": recommend(summary), **summary}, classes, proba)


def _run(
    names: list[str],
    splits: list[Split],
    trial: Callable[[Split], Trial],
    n_jobs: int | None,
    progress: Callable[[int, int], object],
) -> list[dict[str, Outcome]]:
    trials: Any = map(trial, splits)
    if n_jobs in (None, 1):
        runs = (run_methods(names, one) for one in trials)
    else:
        runs = Parallel(n_jobs, return_as="generator")(delayed(_run_all)(names, one) for one in trials)
    outcomes: list[dict[str, Outcome]] = [{} for _ in splits]
    progress(0, total := len(splits) * len(names))
    for number, (found, run) in enumerate(zip(outcomes, runs, strict=True)):
        for name, outcome in zip(names, run, strict=True):
            found[name] = outcome
            progress(number * len(names) + len(found), total)
    return outcomes


def _run_all(names: list[str], trial: Trial) -> list[Outcome]:
    return list(run_methods(names, trial))


def _skipped(names: list[str], splits: list[Split], outcomes: list[dict[str, Outcome]]) -> dict[str, str]:
    """A method that cannot predict every scope is left out, since its figures would not be comparable."""
    skipped: dict[str, str] = {}
    for split, found in zip(splits, outcomes, strict=True):
        for name in (name for name in names if found[name].proba is None):
            if name in ("flat", "auto", "base-adapted"):
                raise InputError(f"{name} cannot predict {split.name!r}: {found[name].status}")
            skipped.setdefault(name, found[name].status)
    return skipped


def _header(
    grouping: Grouping, classes: Any, held_out: list[HeldOut], notes: list[str], skipped: dict[str, str]
) -> dict[str, Any]:
    counts = np.bincount(np.concatenate([scope.truth for scope in held_out]), minlength=len(classes))
    return {
        "split": "forward in time" if grouping.forward else "each scope in turn",
        "rows": int(counts.sum()),
        "classes": dict(zip(map(str, classes), counts.tolist(), strict=True)),
        "notes": notes,
        "skipped": skipped,
    }
