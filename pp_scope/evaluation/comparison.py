"""`compare`: hold out scopes, run every method on each, and only then look at the held-out labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from pp_scope.batch.reading import outside_in, score_columns
from pp_scope.batch.roles import Roles, TrainingRoles
from pp_scope.batch.training import read_labelled, read_tables, read_validation
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.estimator import ScopeClassifier, TagClassifier
from pp_scope.evaluation.methods import COMMONEST, ON_BASE, Trial, choose_methods, run_methods
from pp_scope.evaluation.result import Comparison, summarise
from pp_scope.evaluation.scoring import Marked
from pp_scope.features.alignment import Alignment, Inputs, as_inputs, reusable
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.embeddings import Embedder
from pp_scope.features.kinds import Data, Integers, Labels, PerRow
from pp_scope.features.labels import encode_labels, read_scopes, row_times, row_weights, training_labels
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema, as_texts
from pp_scope.features.tags import training_tags
from pp_scope.io.cells import cell_text
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.io.table import as_times
from pp_scope.learning.copies import copy_groups, without_copies_of
from pp_scope.learning.folds import windows_of
from pp_scope.learning.gauge import measured_blocks
from pp_scope.network import Floats
from pp_scope.scope.rows import joined
from pp_scope.spellings import Classes
from pp_scope.streams.windows import cut_windows
from pp_scope.target import Tags, Target

WINDOWS, MIN_WINDOW_ROWS = 8, 30
RARE_SHARE = 0.1
#: Most data has a few near-copies, which need no remark until they are this share of training.
_NOTABLE_COPIES = 0.1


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
    progress: Progress = silent,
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
        Names from `METHODS`; unless given, all that suit the rows. "commonest-class", "flat" and "auto" always run.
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
        As in `ScopeClassifier.fit`.
    """
    inputs = as_inputs(X := reusable(X))
    rows = Alignment.of(X, inputs.shape[0])
    own, foreign = (estimator, None) if isinstance(estimator, ScopeClassifier) else (ScopeClassifier(), estimator)
    target, y, truth = _read_labels(y, rows, exact_labels, tags := isinstance(own, TagClassifier))
    outside = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits).read(target.classes, rows)
    if foreign is not None and (outside or not hasattr(foreign, "get_params")):
        raise InputError("give your own classifier either as a scikit-learn estimator or by its answers")
    if tags and (outside or validation or rare is not None or {*(methods or ())} - {"flat", "auto"}):
        raise InputError("for tags, only flat and auto are compared, and every tag is reported: give no more")
    watched = None if tags else _rare_class(rare, precision, target.classes, truth.mean(0, float))

    # Kinds are settled once, so that no column changes its kind from one split to the next.
    kinds = text_columns or own.text_columns, categorical_columns or own.categorical_columns, own.vector_columns
    schema = Schema.learn(inputs, *kinds, None, own.missing_values)
    own = _embedded_once(clone(own), inputs, schema).set_params(
        text_columns=schema.text, categorical_columns=schema.categorical, vector_columns=tuple(schema.vectors)
    )
    features, preset = schema.read(inputs), "auto" if own.preset == "flat" else own.preset
    tabular = bool(measured_blocks(features) or (schema.categorical and not schema.text))
    needed = [COMMONEST, "flat", "auto", preset, *(ON_BASE if outside or foreign is not None else ())]
    names = choose_methods([] if tags else methods, needed, tabular)
    codes, scope_names, fitting = _group(rows, scopes, times, every, inputs, schema)
    if sample_weight is not None:
        fitting["sample_weight"] = row_weights(sample_weight, rows)
    forward = times is not None
    splits, notes = _choose_splits(codes, scope_names, forward, truth, features, max_scopes, max_train_rows, seed)
    issue([*rows.notices, *map(ScopeWarning, notes)])
    # Another classifier gets the rows in the form that the user gave.
    given = inputs if foreign is None and own.base is None and own.estimator is None else X
    trials = (
        Trial(
            train=_safe_indexing(given, train),
            y=_safe_indexing(y, train),
            scope=_safe_indexing(given, held),
            target=target,
            rows=features.take(np.r_[train, held]),
            train_scopes=codes[train],
            estimator=own,
            fitting={name: values[train] for name, values in fitting.items()},
            validation=validation,
            other=_said_of(held, outside, target.classes) if outside else foreign,
        )
        for _, train, held in splits
    )
    results = Parallel(n_jobs, return_as="generator")(delayed(run_methods)(names, trial) for trial in trials)

    held_out, answers, skipped = [], [], dict[str, str]()
    with progress("Comparing", len(splits)) as advance:
        for (scope, train, held), (own_answers, statuses) in zip(splits, results, strict=True):
            skipped |= {name: statuses[name] for name in names if name not in own_answers}
            for name in filter(skipped.get, needed):
                raise InputError(f"{name} cannot predict {scope!r}: {skipped[name]}")
            held_out.append({"name": scope, "rows": len(held), "train_rows": len(train), "methods": statuses})
            answers.append(own_answers)
            advance(1)
    held = np.concatenate([held for *_, held in splits])
    marked = {
        name: Marked(truth[held], np.ones(len(held)), *map(np.concatenate, zip(*parts, strict=True)))
        for name, parts in pd.DataFrame(answers).dropna(axis=1).items()  # One that lacks a scope would not compare.
    }
    proba = {name: pd.DataFrame(marked[name].proba, held).reindex(range(len(truth))).to_numpy() for name in marked}
    summary = summarise(held_out, marked, list(map(str, target.classes)), tags, watched, preset) | {
        "split": "forward in time" if forward else "each scope in turn",
        "notes": notes,
        "skipped": skipped,
        "estimator": None if estimator is None else repr(estimator),
    }
    return Comparison(summary, target.classes, proba)


def compare_files(
    sources: PathLike | Sequence[PathLike],
    roles: TrainingRoles,
    options: ReadOptions | None = None,
    *,
    estimator: ScopeClassifier | None = None,
    base: Roles | None = None,
    validation: PathLike | None = None,
    rare: str | None = None,
    **settings: Any,
) -> Comparison:
    """What ``pp-scope compare`` does. ``roles`` names the scope or the time, and ``settings`` go to `compare`.

    ``base`` names the columns of another classifier's answers, which are then never inputs.
    """
    tables, base = read_tables(sources, roles, options), base or Roles()
    reserved = [*score_columns(tables[0], base).values(), *filter(None, [base.base_label])]
    rows = read_labelled(tables, roles, reserved, estimator.missing_values if estimator else None)
    said = [outside_in(table, base) for table in rows.tables]
    answers = {name: joined([each.by_name[name] for each in said]) for name in said[0].by_name}
    return compare(
        rows.X,
        rows.y,
        rows.scopes,
        times=rows.times,
        estimator=clone(estimator or (TagClassifier if roles.tags else ScopeClassifier)()).set_params(
            **rows.parameters
        ),
        sample_weight=rows.weights,
        validation=read_validation(validation, rows, roles, options),
        rare=rare,
        base_accuracy=base.base_accuracy,
        exact_labels=True,  # They were settled in reading.
        **answers | settings,
    )


def _read_labels(y: PerRow, rows: Alignment, exact: bool | None, tags: bool) -> tuple[Target, Any, Floats]:
    """The classes or tags; the labels as `fit` is to have them; and their matrix."""
    if tags:
        classes, truth = training_tags(y, rows, exact)
        target: Target = Tags(classes, np.full(len(classes), 0.5))
        y, labelled = pd.DataFrame(truth, columns=classes), (truth >= 0).any(axis=1)
    else:
        y, labelled = training_labels(y, rows, exact)
        target, truth = Target(encode_labels(y)[0]), pd.get_dummies(y).to_numpy(np.float32)
    if not labelled.all():
        raise InputError(f"y has rows with no label, such as row {labelled.argmin()}; drop them")
    return target, y, truth


def _rare_class(rare: Any, precision: float, classes: Labels, shares: Floats) -> dict[str, Any] | None:
    """The class that was named; or else the smallest, if it has under a tenth of the rows and half an even share."""
    if not 0 < precision <= 1:
        raise InputError(f"precision must be above 0 and at most 1; got {precision}")
    if rare is None and shares.min() >= min(RARE_SHARE, shares.mean() / 2):
        return None
    name = classes[shares.argmin()] if rare is None else Classes(classes).require(rare, "`rare`")
    return {"class": str(name), "precision": precision}


def _embedded_once(estimator: ScopeClassifier, inputs: Inputs, schema: Schema) -> ScopeClassifier:
    """Make it look up the vectors of these rows' texts, which every fit would otherwise compute again."""
    texts = [text for name in schema.text for text in as_texts(inputs[name]) if text.strip()]
    if estimator.embeddings is not None and texts:
        vectors = dict(zip(texts, Embedder.pin(estimator.embeddings, texts[0]).embed(texts), strict=True))
        estimator.embeddings = lambda asked: [vectors[text] for text in asked]
    return estimator


def _said_of(rows: Integers, outside: Outside, classes: Labels) -> dict[str, Any]:
    if outside.answers is None:
        return {"base_proba": pd.DataFrame(np.asarray(outside.proba)[rows], columns=classes)}
    answers = pd.Categorical.from_codes(outside.answers[rows], pd.Index(classes))
    return {"base_labels": answers, "base_accuracy": outside.accuracy}


def _group(
    rows: Alignment, scopes: Any, times: Any, every: str | None, inputs: Inputs, schema: Schema
) -> tuple[Integers, Any, dict[str, Any]]:
    """Each row's scope, or −1 for none; their names, with windows oldest first; and what `fit` is told of them."""
    if (scopes is None) == (times is None):
        raise InputError("give either `scopes` or `times`, to say what is held out")
    if times is None:
        if every is not None:
            raise InputError("`every` is the length of a window of time, so it needs `times`")
        codes, names = pd.factorize(pd.Series(read_scopes(scopes, rows)[0]).replace("", None))
        return codes, names, {"scopes": codes}
    dates = as_times(cast(Any, rows.align(times, "times")))
    if every is None:
        codes = windows_of(row_times(dates, rows), np.clip(len(dates) // MIN_WINDOW_ROWS, 2, WINDOWS))
        names = [f"from {cell_text(first)}" for first in pd.Series(dates).groupby(codes).min().dropna()]
    else:
        codes, names, _ = cut_windows(dates, every, inputs, schema=schema)
    return codes, names, {"times": dates}


def _choose_splits(
    codes: Integers,
    names: Sequence[str],
    forward: bool,
    truth: Floats,
    features: FeatureRows,
    max_scopes: int | None,
    max_train_rows: int | None,
    seed: int,
) -> tuple[list[tuple[str, Any, Any]], list[str]]:
    """Each held-out scope's name, training rows and own rows; and a sentence for each thing that is left out.

    Training has the other scopes or, going ``forward`` in time, the earlier windows.
    """
    unit = "window" if forward else "scope"
    if len(names) < 2:
        raise InputError(f"comparing needs at least two {unit}s, and the rows have {len(names)}")
    random, copies, notes, splits = np.random.default_rng(seed), copy_groups(features), [], []

    def sample(items: Integers, most: int | None, what: str) -> Integers:
        if most is None or most >= len(items):
            return items
        if most < 1:
            raise InputError(f"the number of {what} must be 1 or more")
        notes.append(f"only a random {most:,} {what} are used")
        return np.sort(random.choice(items, most, replace=False))

    if blank := (codes < 0).sum():
        notes.append(f"{blank:,} row(s) have no {unit}, and are left out")
    most_copies = 0
    for scope in sample(np.arange(forward, len(names)), max_scopes, f"held-out {unit}s"):
        held = np.flatnonzero(codes == scope)
        others = np.flatnonzero((codes >= 0) & (codes < scope if forward else codes != scope))
        train = without_copies_of(held, others, copies)
        if len(train) < (1 - _NOTABLE_COPIES) * len(others):
            most_copies = max(most_copies, len(others) - len(train))
        train = sample(train, max_train_rows, "training rows")
        if np.diff(truth[train] == 1, axis=0).any():
            splits.append((names[scope], train, held))
        else:
            notes.append(f"some {unit}s are not held out, since training would have one class")
    if most_copies:
        notes.append(f"up to {most_copies:,} near-copies of a held-out {unit}'s rows are left out of its training")
    if not splits:
        raise InputError(f"whichever {unit} is held out, training has only one class, once near-copies are left out")
    return splits, list(dict.fromkeys(notes))
