"""Write the synthetic sample, then fit and predict it as ``pp-scope fit`` and ``pp-scope predict`` would."""

from __future__ import annotations

import csv
import io
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pp_scope.batch import Record, Roles, Rows, TrainingRoles, fit_files, predict_to_file, read_rows
from pp_scope.demo import gestures, sample
from pp_scope.errors import InputError
from pp_scope.estimator import ScopeClassifier
from pp_scope.evaluation.later import score
from pp_scope.io.output import PathLike, atomic_write, check_outputs
from pp_scope.io.progress import Progress, silent
from pp_scope.scope.result import Scope

SHOWN_WORDS, SHOWN_SENSORS = 5, 3


class Demo(NamedTuple):
    """The files that were written; the predictions' scores; and each scope, with new words by label as details."""

    files: list[Path]  # training rows, new rows, model, predictions
    errors: pd.DataFrame
    scopes: list[Record]


def run_demo(output: PathLike, progress: Progress = silent, measurements: bool = False) -> Demo:
    """Leave train.csv, new.csv, model.ppscope and predictions.csv in the folder ``output``.

    With ``measurements`` the sample is of sensors, and the details are those that moved most.
    """
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write the demo in {folder}: it is a file")
    folder.mkdir(parents=True, exist_ok=True)
    train, new, model, predictions = paths = [
        folder / name for name in ("train.csv", "new.csv", "model.ppscope", "predictions.csv")
    ]
    check_outputs(paths, [])
    samples = {
        train: _csv(sample.messages(sample.TRAINING, date(2024, 7, 1), seed=0)),
        new: _csv(sample.messages(sample.NEW, date(2025, 1, 1), seed=1)),
    }
    measured = {train: _csv(gestures.recordings(gestures.TRAINING, 0)), new: _csv(gestures.recordings(gestures.NEW, 1))}
    _spare_other_files(paths, [samples, measured])
    for path, content in (measured if measurements else samples).items():
        with atomic_write(path, "wb") as handle:
            handle.write(content)
    classifier = fit_files(
        ScopeClassifier(),
        train,
        TrainingRoles(scope="scope", numeric=gestures.SENSORS * measurements),
        progress=progress,
    )
    classifier.save(model)
    rows = read_rows(classifier, new, Roles(scope="scope"))
    run = predict_to_file(
        classifier, rows, predictions, inspect=_moved if measurements else _new_words, progress=progress
    )
    scores = score(predictions, new)
    errors = scores.by_scope().sort_index()[["rows", "flat_error", "error"]]
    errors.loc["all"] = [scores.summary[name] for name in errors]
    return Demo(paths, errors, sorted(run.scopes, key=lambda scope: scope.name))


def _csv(rows: list[dict[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _spare_other_files(paths: list[Path], samples: list[dict[Path, bytes]]) -> None:
    """The demo's names are common ones. It replaces files only in a folder that holds its own sample."""
    present = [path for path in paths if path.exists()]
    ours = [path for path in present if path.read_bytes() in [sample.get(path) for sample in samples]]
    others = [path for path in present if path not in ours and (path in samples[0] or not ours)]
    if others:
        raise InputError(f"{others[0]} is not the demo's, and would be replaced; choose another folder with -o")


def _new_words(scope: Scope, rows: Rows) -> dict[str, Any]:
    if scope.status != "ok":
        return {}
    features = scope.features()
    unseen = features[features["training_rows"] == 0]
    return {label: unseen["feature"][unseen["favours"] == label].tolist()[:SHOWN_WORDS] for label in scope.classes}


def _moved(scope: Scope, rows: Rows) -> dict[str, Any]:
    lines = scope.shift().head(SHOWN_SENSORS).itertuples()
    return {line.measurement: [f"{line.shift:+.1f} ± {2 * line.standard_error:.1f}"] for line in lines}
