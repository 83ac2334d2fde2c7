"""`compare`: hold out scopes, run every method on each, and only then look at the held-out labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.estimator import ScopeClassifier
from pp_scope.evaluation.methods import MethodResult, Trial, choose_methods, run_methods
from pp_scope.evaluation.recommendation import recommend
from pp_scope.evaluation.result import Comparison
from pp_scope.evaluation.scoring import HeldOut, Rare, before_and_after, rarest, score
from pp_scope.evaluation.splits import Grouping, Positions, Split, choose_splits, group_rows
from pp_scope.features.alignment import Alignment
from pp_scope.features.copies import copy_groups
from pp_scope.features.embeddings import Embedder
from pp_scope.features.gauge import measured_blocks
from pp_scope.features.inputs import Inputs, as_inputs, as_texts, reusable, take
from pp_scope.features.kinds import Data, Labels, PerRow
from pp_scope.features.labels import encode_labels, row_weights, training_labels
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.features.tags import training_tags
from pp_scope.features.vectors import Vectors
from pp_scope.presets import PRESETS
from pp_scope.spellings import Classes
from pp_scope.tagger import TagClassifier


def compare(
    X: Data,
    y: PerRow,
    scopes: PerRow | None = None,
    *,
    times: PerRow | None = None,
    every: str | None = None,
    methods: Sequence[str] | None = None,
    base_proba: PerRow | None = None,
    rare: Any = None,
    precision: float = 0.9,
    text_columns: Sequence[str] | None = None,
    categorical_columns: Sequence[str] | None = None,
    max_scopes: int | None = None,
    max_train_rows: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    estimator: BaseEstimator | None = None,
    sample_weight: PerRow | None = None,
    validation: tuple[Data, PerRow] | None = None,
    base_labels: PerRow | None = None,
    base_accuracy: float | None = None,
    base_logits: PerRow | None = None,
    exact_labels: bool | None = None,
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
        Names from `METHODS`; unless given, all that suit the rows. "flat" and "auto" always run.
    estimator
        What you would deploy; it is cloned and fitted afresh for each held-out scope. A `ScopeClassifier` is
        tested with its preset, embeddings and other settings. With a `TagClassifier`, ``y`` holds tags.
        Any other scikit-learn classifier is the method "base", and is adapted as "base-adapted".
    sample_weight, validation, exact_labels
        As in `ScopeClassifier.fit`. The scores count every row alike.
    base_proba, base_logits, base_labels, base_accuracy
        Instead, what your own classifier said of every row, which it must not have been trained on.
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
    inputs = as_inputs(X := reusable(X))
    rows = Alignment.of(X, inputs.shape[0])
    classes, labels, truth = _read_labels(y, rows, exact_labels, tagged := isinstance(estimator, TagClassifier))
    if tagged:
        unfit = rare, validation, base_proba, base_labels, base_logits
        if any(each is not None for each in unfit) or not {*(methods or ())} <= {"flat", "auto"}:
            raise InputError("for tags, only flat and auto are compared, and every tag is reported: give no more")
        methods = []
    if (rare_class := None if rare is None else Classes(classes).find(rare)) is None and rare is not None:
        raise InputError(f"the rare class {rare!r} is not among the labels")
    outside = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits).read(classes, rows)
    own = estimator if isinstance(estimator, ScopeClassifier) else ScopeClassifier()
    foreign = estimator is not None and estimator is not own
    if foreign and not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise InputError(f"estimator must be a scikit-learn classifier; got {estimator!r:.60}")
    if foreign and outside:
        raise InputError("give your own classifier either as estimator or by its answers, and not both")
    preset = "auto" if own.preset == "flat" else own.preset
    weights = None if sample_weight is None else row_weights(sample_weight, rows)
    # Kinds are settled once, so that no column changes its kind from one split to the next.
    kinds = text_columns or own.text_columns, categorical_columns or own.categorical_columns, own.vector_columns
    schema = Schema.learn(inputs, *kinds)
    columns = {
        "text_columns": schema.text,
        "categorical_columns": schema.categorical,
        "vector_columns": tuple(schema.vectors),
    }

    read = schema.read(inputs)
    measured = bool(measured_blocks(read))
    names = choose_methods([preset] if preset not in PRESETS else methods, foreign or bool(outside), preset, measured)
    grouping = group_rows(rows, scopes, times, every, inputs, schema)
    splits, notes = choose_splits(grouping, labels, copy_groups(read), max_scopes, max_train_rows, seed)
    issue([*rows.notices, *map(ScopeWarning, notes)])

    tested = estimator if foreign else _embedded_once(own, inputs, schema)

    def trial(split: Split) -> Trial:
        train, held_out = split.train, split.held_out
        per_row = {"sample_weight": weights, "times": grouping.times}
        fitting = {name: values[train] for name, values in per_row.items() if values is not None}
        as_given = foreign or own.base is not None
        return Trial(
            train=take(inputs, train),
            labels=truth[train],
            scope=take(inputs, held_out),
            n_classes=len(classes),
            train_scopes=None if grouping.forward else grouping.codes[train],
            outside=_said_of(held_out, outside, classes),
            columns=columns,
            classes=classes,
            fitting=fitting | ({} if validation is None else {"validation": validation}),
            estimator=tested,
            given=(_safe_indexing(X, train), _safe_indexing(X, held_out)) if as_given else None,
        )

    outcomes = _run(names, splits, trial, n_jobs, progress or (lambda done, total: None))
    skipped = _skipped(names, splits, outcomes, preset)
    held_out = [
        HeldOut(split, truth[split.held_out], {n: o for n, o in found.items() if n not in skipped})
        for split, found in zip(splits, outcomes, strict=True)
    ]
    position = rarest(labels) if rare is None and not tagged else rare_class
    summary = _header(grouping, classes, held_out, notes, skipped)
    summary |= score(held_out, None if position is None else Rare(position, str(classes[position]), precision), preset)
    summary |= before_and_after(held_out, summary["adapted"], list(summary["classes"]))
    summary["estimator"] = None if estimator is None else " ".join(repr(estimator).split())
    proba = {name: np.full((len(labels), len(classes)), np.nan) for name in summary["methods"]}
    for scope in held_out:
        for name, outcome in scope.outcomes.items():
            proba[name][scope.split.held_out] = outcome.proba
    return Comparison({"recommendation": recommend(summary), **summary}, classes, proba)


def _read_labels(y: PerRow, rows: Alignment, exact: bool | None, tagged: bool) -> tuple[Labels, Any, Any]:
    """The classes; a number for each row, equal for equal labels; and what is scored, which is that or a matrix."""
    labels: Any
    if tagged:
        classes, truth = training_tags(y, rows, exact)
        labelled, labels = ~np.isnan(truth).all(axis=1), np.unique(truth == 1, axis=0, return_inverse=True)[1].ravel()
    else:
        given, labelled = training_labels(y, rows, exact)
    if not labelled.all():
        raise InputError(f"y has no label in {(~labelled).sum():,} rows, first in row {labelled.argmin()}; drop them")
    if not tagged:
        classes, labels = encode_labels(given)
    return classes, labels, truth if tagged else labels


def _embedded_once(estimator: ScopeClassifier, inputs: Inputs, schema: Schema) -> ScopeClassifier:
    """A copy that looks up the vectors of these rows' texts, which every fit would otherwise compute again."""
    texts = [text for name in schema.text for text in as_texts(inputs[name]) if text.strip()]
    if estimator.embeddings is None or not texts:
        return estimator
    vectors = Embedder.pin(estimator.embeddings, texts[0]).embed(texts)
    return clone(estimator).set_params(embeddings=partial(_look_up, dict(zip(texts, vectors, strict=True))))


def _look_up(vectors: dict[str, Vectors], texts: list[str]) -> list[Vectors]:
    return [vectors[text] for text in texts]


def _said_of(rows: Positions, outside: Outside | None, classes: Labels) -> dict[str, Any]:
    if outside is None:
        return {}
    if outside.answers is None:
        return {"base_proba": pd.DataFrame(outside.proba, columns=classes).iloc[rows].reset_index(drop=True)}
    answers = pd.Categorical.from_codes(outside.answers[rows], pd.Index(classes))
    return {"base_labels": answers, "base_accuracy": outside.accuracy}


def _run(
    names: list[str],
    splits: list[Split],
    trial: Callable[[Split], Trial],
    n_jobs: int | None,
    progress: Callable[[int, int], object],
) -> list[dict[str, MethodResult]]:
    trials: Any = map(trial, splits)
    if n_jobs in (None, 1):
        runs = (run_methods(names, one) for one in trials)
    else:
        runs = Parallel(n_jobs, return_as="generator")(delayed(_run_all)(names, one) for one in trials)
    outcomes: list[dict[str, MethodResult]] = [{} for _ in splits]
    progress(0, total := len(splits) * len(names))
    for number, (found, run) in enumerate(zip(outcomes, runs, strict=True)):
        for name, outcome in zip(names, run, strict=True):
            found[name] = outcome
            progress(number * len(names) + len(found), total)
    return outcomes


def _run_all(names: list[str], trial: Trial) -> list[MethodResult]:
    return list(run_methods(names, trial))


def _skipped(
    names: list[str], splits: list[Split], outcomes: list[dict[str, MethodResult]], preset: str
) -> dict[str, str]:
    """A method that cannot predict every scope is left out, since its figures would not be comparable."""
    skipped: dict[str, str] = {}
    for split, found in zip(splits, outcomes, strict=True):
        for name in (name for name in names if found[name].proba is None):
            if name in ("flat", "auto", preset, "base", "base-adapted"):
                raise InputError(f"{name} cannot predict {split.name!r}: {found[name].status}")
            skipped.setdefault(name, found[name].status)
    return skipped


def _header(
    grouping: Grouping, classes: Labels, held_out: list[HeldOut], notes: list[str], skipped: dict[str, str]
) -> dict[str, Any]:
    truth = np.concatenate([scope.truth for scope in held_out])
    counts = (truth == 1).sum(axis=0) if truth.ndim == 2 else np.bincount(truth, minlength=len(classes))
    return {
        "split": "forward in time" if grouping.forward else "each scope in turn",
        "rows": len(truth),
        "classes": dict(zip(map(str, classes), counts.tolist(), strict=True)),
        "notes": notes,
        "skipped": skipped,
    }
