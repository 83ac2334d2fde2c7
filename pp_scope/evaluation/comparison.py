"""`compare`: hold out scopes, run every method on each, and only then look at the held-out labels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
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
from pp_scope.evaluation.methods import Trial, choose_methods, run_methods
from pp_scope.evaluation.result import Comparison, HeldOut, summarise
from pp_scope.evaluation.scoring import Truth
from pp_scope.features.alignment import Alignment, Inputs, as_inputs, reusable
from pp_scope.features.embeddings import Embedder
from pp_scope.features.kinds import Data, Integers, Labels, PerRow
from pp_scope.features.labels import encode_labels, read_scopes, row_weights, training_labels
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema, as_texts
from pp_scope.features.tags import training_tags
from pp_scope.features.vectors import Vectors
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.io.table import as_times
from pp_scope.learning.copies import copy_groups, without_copies_of
from pp_scope.learning.gauge import measured_blocks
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
    own = estimator if isinstance(estimator, ScopeClassifier) else ScopeClassifier()
    foreign = None if estimator is own else estimator
    target, truth = _read_labels(y, rows, exact_labels, tags := isinstance(own, TagClassifier))
    outside = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits).read(target.classes, rows)
    if foreign is not None and (outside or not hasattr(foreign, "get_params")):
        raise InputError("give your own classifier either as a scikit-learn estimator or by its answers")
    if tags and (outside or validation or rare is not None or {*(methods or ())} - {"flat", "auto"}):
        raise InputError("for tags, only flat and auto are compared, and every tag is reported: give no more")
    watched = None if tags else _rare_class(rare, precision, target.classes, truth)
    weights = None if sample_weight is None else row_weights(sample_weight, rows)

    # Kinds are settled once, so that no column changes its kind from one split to the next.
    kinds = text_columns or own.text_columns, categorical_columns or own.categorical_columns, own.vector_columns
    schema = Schema.learn(inputs, *kinds, None, own.missing_values)
    own = _embedded_once(own, inputs, schema).set_params(
        text_columns=schema.text, categorical_columns=schema.categorical, vector_columns=tuple(schema.vectors)
    )
    features, preset = schema.read(inputs), "auto" if own.preset == "flat" else own.preset
    tabular = bool(measured_blocks(features) or (schema.categorical and not schema.text))
    names = choose_methods([] if tags else methods, foreign is not None or bool(outside), preset, tabular)
    codes, scope_names, dates = _group(rows, scopes, times, every, inputs, schema)
    forward, copies = dates is not None, copy_groups(features)
    splits, notes = _choose_splits(codes, scope_names, forward, truth, copies, max_scopes, max_train_rows, seed)
    issue([*rows.notices, *map(ScopeWarning, notes)])
    # Another classifier gets the rows in the form that the user gave.
    given = inputs if foreign is None and own.base is None and own.estimator is None else X

    def trial(train: Integers, held: Integers) -> Trial:
        per_row = {"scopes": None if forward else codes, "times": dates, "sample_weight": weights}
        fitting = {name: None if values is None else values[train] for name, values in per_row.items()}
        return Trial(
            train=_safe_indexing(given, train),
            truth=truth[train],
            scope=_safe_indexing(given, held),
            target=target,
            rows=features.take(np.r_[train, held]),
            train_scopes=codes[train],
            estimator=own,
            fitting=fitting,
            validation=validation,
            other=_said_of(held, outside, target.classes) if outside else foreign,
        )

    runs = Parallel(n_jobs, return_as="generator")(
        delayed(run_methods)(names, trial(*split)) for split in splits.values()
    )
    matrix = truth if tags else np.eye(len(target.classes), dtype=np.float32)[truth]
    proba = {name: np.full(matrix.shape, np.nan) for name in names}
    held_out, skipped = [], {}
    with progress("Comparing", len(splits)) as advance:
        for (scope, (train, held)), outcomes in zip(splits.items(), runs, strict=True):
            for name, outcome in outcomes.items():
                if not isinstance(outcome, str):
                    proba[name][held] = outcome.answers.proba
                elif name in ("flat", "auto", preset, "base", "base-adapted"):
                    raise InputError(f"{name} cannot predict {scope!r}: {outcome}")
                else:
                    skipped[name] = outcome
            held_out.append(HeldOut(scope, len(train), Truth(matrix[held], np.ones(len(held))), outcomes))
            advance(1)
    for name in skipped:  # A method that cannot predict every scope is left out, as its figures would not compare.
        del proba[name]
        for each in held_out:
            del each.outcomes[name]
    summary = summarise(held_out, list(map(str, target.classes)), tags, watched, preset) | {
        "split": "forward in time" if forward else "each scope in turn",
        "notes": notes,
        "skipped": skipped,
        "estimator": None if estimator is None else " ".join(repr(estimator).split()),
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
    answers = {f"base_{key}": joined([getattr(each, key) for each in said]) for key in ("proba", "logits", "labels")}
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


def _read_labels(y: PerRow, rows: Alignment, exact: bool | None, tags: bool) -> tuple[Target, Any]:
    """The classes, and each row's position among them; or the tags, and their matrix."""
    if tags:
        classes, truth = training_tags(y, rows, exact)
        labelled = ~np.isnan(truth).all(axis=1)
    else:
        labels, labelled = training_labels(y, rows, exact)
    if not labelled.all():
        raise InputError(f"y has no label in {(~labelled).sum():,} rows, first in row {labelled.argmin()}; drop them")
    if tags:
        return Tags(classes, np.full(len(classes), 0.5)), truth
    classes, positions = encode_labels(labels)
    return Target(classes), positions


def _rare_class(rare: Any, precision: float, classes: Labels, truth: Integers) -> dict[str, Any] | None:
    """The class that was named; or else the smallest, if it has under a tenth of the rows and half an even share."""
    if not 0 < precision <= 1:
        raise InputError(f"precision must be above 0 and at most 1; got {precision}")
    shares = np.bincount(truth) / len(truth)
    if rare is None and shares.min() >= min(RARE_SHARE, 0.5 / len(shares)):
        return None
    name = classes[shares.argmin()] if rare is None else Classes(classes).require(rare, "`rare`")
    return {"class": str(name), "precision": precision}


def _embedded_once(estimator: ScopeClassifier, inputs: Inputs, schema: Schema) -> ScopeClassifier:
    """A copy that looks up the vectors of these rows' texts, which every fit would otherwise compute again."""
    texts = [text for name in schema.text for text in as_texts(inputs[name]) if text.strip()]
    if estimator.embeddings is None or not texts:
        return clone(estimator)
    vectors = Embedder.pin(estimator.embeddings, texts[0]).embed(texts)
    return clone(estimator).set_params(embeddings=partial(_look_up, dict(zip(texts, vectors, strict=True))))


def _look_up(vectors: dict[str, Vectors], texts: list[str]) -> list[Vectors]:
    return [vectors[text] for text in texts]


def _said_of(rows: Integers, outside: Outside, classes: Labels) -> dict[str, Any]:
    if outside.answers is None:
        return {"base_proba": pd.DataFrame(np.asarray(outside.proba)[rows], columns=classes)}
    answers = pd.Categorical.from_codes(outside.answers[rows], pd.Index(classes))
    return {"base_labels": answers, "base_accuracy": outside.accuracy}


def _group(
    rows: Alignment, scopes: Any, times: Any, every: str | None, inputs: Inputs, schema: Schema
) -> tuple[Integers, Sequence[str], Any]:
    """Each row's scope, or −1 for none; the scopes' names; and any dates, whose windows stand oldest first."""
    if (scopes is None) == (times is None):
        raise InputError("give either `scopes` or `times`, to say what is held out")
    if every is not None and times is None:
        raise InputError("`every` is the length of a window of time, so it needs `times`")
    if times is None:
        codes, names = pd.factorize(np.array([name or None for name in read_scopes(scopes, rows)[0]], dtype=object))
        return codes, list(names), None
    dates = as_times(cast(Any, rows.align(times, "times")))
    if every is not None:
        windows = cut_windows(dates, every, inputs, schema=schema)
        return windows.codes, windows.names, dates
    # The windows share the rows equally, but rows of the same moment stay together.
    ordered = np.sort(dates[~np.isnat(dates)])
    count = np.clip(len(ordered) // MIN_WINDOW_ROWS, 2, WINDOWS)
    starts = pd.DatetimeIndex([part[0] for part in np.array_split(ordered, count) if len(part)]).unique()
    codes = np.where(np.isnat(dates), -1, np.searchsorted(starts.to_numpy(), dates, side="right") - 1)
    days = starts.normalize()
    return codes, [f"from {name}" for name in (days if days.is_unique else starts).astype(str)], dates


def _choose_splits(
    codes: Integers,
    names: Sequence[str],
    forward: bool,
    truth: Any,
    copies: Integers,
    max_scopes: int | None,
    max_train_rows: int | None,
    seed: int,
) -> tuple[dict[str, tuple[Integers, Integers]], list[str]]:
    """Each held-out scope's training rows and its own, and a sentence for each thing that is left out.

    Training has the other scopes or, going ``forward`` in time, the earlier windows. ``copies`` is `copy_groups`.
    """
    unit = "window" if forward else "scope"
    if len(names) < 2:
        raise InputError(f"comparing needs at least two {unit}s, and the rows have {len(names)}")
    if (max_scopes is not None and max_scopes < 1) or (max_train_rows is not None and max_train_rows < 2):
        raise InputError("max_scopes must be 1 or more, and max_train_rows 2 or more")
    random, notes = np.random.default_rng(seed), {}
    splits: dict[str, tuple[Integers, Integers]] = {}
    if blank := (codes < 0).sum():
        notes["blank"] = f"{blank:,} row(s) have no {'date' if forward else 'scope'}, and are left out"
    candidates = np.arange(forward, len(names))
    if max_scopes and max_scopes < len(candidates):
        notes["scopes"] = f"only a random {max_scopes} of {len(candidates):,} {unit}s are held out"
        candidates = np.sort(random.choice(candidates, max_scopes, replace=False))
    most_copies = 0
    for scope in candidates.tolist():
        held = np.flatnonzero(codes == scope)
        others = np.flatnonzero((codes >= 0) & (codes < scope if forward else codes != scope))
        train = without_copies_of(held, others, copies)
        if (copied := len(others) - len(train)) > max(_NOTABLE_COPIES * len(others), most_copies):
            most_copies = copied
            notes["copies"] = f"up to {copied:,} near-copies of a held-out {unit}'s rows are left out of its training"
        if max_train_rows and max_train_rows < len(train):
            notes["rows"] = f"training is cut to a random {max_train_rows:,} rows"
            train = np.sort(random.choice(train, max_train_rows, replace=False))
        if len(np.unique(np.nan_to_num(truth[train]), axis=0)) > 1:
            splits[names[scope]] = train, held
        else:
            notes["class"] = f"{unit}s such as {names[scope]!r} are not held out, since training would have one class"
    if not splits:
        raise InputError(f"whichever {unit} is held out, training has only one class ({'; '.join(notes.values())})")
    return splits, list(notes.values())
