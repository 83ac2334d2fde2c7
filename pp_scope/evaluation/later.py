"""`score`: set predictions against the labels that came later."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.output import FLAT_PROBA
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.evaluation import breakdown, tags
from pp_scope.evaluation.matching import Names, as_table, match, scopes_of, texts
from pp_scope.features.kinds import Mask, Objects, PerRow
from pp_scope.features.score_forms import PROBA
from pp_scope.features.tags import read_cells
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.table import Table
from pp_scope.network import Floats
from pp_scope.spellings import Classes, listed, name_some, one_label, written

#: Up to this many labels may all be of new classes; more mean a wrong column.
FEW_ROWS = 10


@dataclass(repr=False, eq=False)
class Scores:
    """The result of `score`. ``summary`` holds every figure as plain values: what ``pp-scope score --json`` prints."""

    summary: dict[str, Any]

    def __repr__(self) -> str:
        return "Scores({rows:,} rows, error {error:.1%}, flat error {flat_error:.1%})".format(**self.summary)

    def by_scope(self) -> pd.DataFrame:
        """A row for each scope: its real error, flat and adapted, and the error that was expected."""
        return pd.DataFrame(self.summary["scopes"]).set_index("name").rename_axis("scope")

    def by_class(self) -> pd.DataFrame:
        """A row for each class or tag: its precision and recall, adapted and flat, and a tag's average precision."""
        return pd.DataFrame(self.summary["by_class"]).set_index("name").rename_axis("class")

    def to_html(self, path: PathLike, source: str = "") -> None:
        """Write the report as one page. ``source`` names the data in its subtitle."""
        from pp_scope.reports.page import write_page
        from pp_scope.reports.score import render_scores

        write_page(path, render_scores(self.summary, source))


def score(
    predictions: PathLike | pd.DataFrame,
    labels: PathLike | PerRow,
    *,
    label: str = "label",
    id: str | None = None,
    scope: str | None = None,
    options: ReadOptions | None = None,
) -> Scores:
    """Score the rows that have a label, for each scope and class. Those whose label the model was told are set apart.

    Parameters
    ----------
    predictions
        The output of ``pp-scope predict``, or of `AdaptedScopes.to_frame`.
    labels
        A file or a frame with labels for some or all of those rows, matched by id, and by scope if it has one.
        With no ids, it must have a row for every prediction, in order, as must a list. A Series, or the frame that
        was predicted, goes by the index of ``predictions``.
    label, id, scope
        The names of those columns of ``labels``, where they differ.
    options
        How to read the file of labels.
    """
    made = as_table(predictions, "predictions", ["id", "prediction", "flat_prediction"])
    if not (made.find("prediction") and made.find("flat_prediction")):
        raise InputError(f"{made.name} is not a table of predictions: it lacks 'prediction' or 'flat_prediction'")
    classes = _classes(made)
    tagged = len(made) > 0 and all(
        listed(cell) is not None and cell not in classes for cell in set(made.text("prediction"))
    )
    given, unused = match(
        made, predictions, labels, Names(label, id, scope, np.array(classes, object) if tagged else None), options
    )
    if not tagged:
        classes = list(dict.fromkeys([*classes, *texts(made, "prediction"), *texts(made, "flat_prediction")]))
        given = _spelled(given, classes)
    known = np.equal([cell.lower() for cell in made.text("known")], "true") if "known" in made.columns else False
    present, told = (given != "") & ~np.asarray(known), int(((given != "") & known).sum())
    if told and not present.any():
        raise InputError(
            f"every label belongs to a row of {made.name} whose label was known in predicting, so it says nothing of "
            "the model; score other rows, such as those of `pp-scope predict --draw`"
        )
    if not present.any():
        raise InputError(f"no label belongs to a row of {made.name}" + (f", not even {unused[0]!r}" if unused else ""))
    if unused:
        message = f"{len(unused):,} label(s) belong to no prediction, such as that of the id {unused[0]!r}"
        warnings.warn(message, ScopeWarning, stacklevel=2)
    summary = (_tag_summary if tagged else _class_summary)(made.take(present), given[present], classes)
    apart = {"unlabelled_rows": int((given == "").sum()), "known_rows": told, "unmatched_labels": len(unused)}
    return Scores(summary | apart)


def _classes(made: Table) -> list[str]:
    """Those of the columns of probabilities, which follow ``status``."""
    after = made.columns[made.columns.index("status") + 1 :] if "status" in made.columns else []
    return [name.removeprefix(PROBA) for name in takewhile(lambda name: name.startswith(PROBA), after)]


def _spelled(labels: Objects, classes: list[str]) -> Objects:
    """Each label as the predictions spell it, or "". One that is no class is kept, and so counts as an error."""
    known = Classes(classes)

    def spell(cell: str) -> str:
        if (position := known.find(cell)) is not None:
            return classes[position]
        return "" if known.is_no_label(cell) else written(one_label(cell, "labels"))

    spelled = {cell: spell(cell) for cell in set(labels)}
    if strangers := sorted(set(spelled.values()) - {"", *classes}):
        if set(classes).isdisjoint(spelled.values()) and sum(spelled[cell] != "" for cell in labels) > FEW_ROWS:
            raise InputError(
                f"no label is among the classes {classes[:5]}, such as {strangers[0]!r} (choose with `label`)"
            )
        names = ", ".join(map(repr, strangers[:5]))
        message = f"{len(strangers):,} label(s) are no class of the model, so their rows count as wrong: {names}"
        warnings.warn(message, ScopeWarning, stacklevel=3)
    return np.array([spelled[cell] for cell in labels], dtype=object)


def _confidence(made: Table, predicted: Objects) -> tuple[Floats | None, str | None]:
    if "confidence" in made.columns:
        return made.numbers("confidence"), "confidence"
    if any(PROBA + name not in made.columns for name in set(predicted)):
        return None, None
    confidence = np.empty(len(made))
    for name in set(predicted):
        confidence[predicted == name] = made.take(predicted == name).numbers(PROBA + name)
    return confidence, "probabilities"


def _class_summary(made: Table, labels: Objects, classes: list[str]) -> dict[str, Any]:
    spelled, predicted = labels.tolist(), texts(made, "prediction")
    names = pd.Index(list(dict.fromkeys([*classes, *spelled])))
    truth, flat, adapted = map(names.get_indexer, (spelled, texts(made, "flat_prediction"), predicted))
    return _summary(made, adapted != truth, flat != truth, *_confidence(made, predicted)) | {
        "by_class": breakdown.by_class(truth, flat, adapted, list(names)),
        "confusions": breakdown.confusions(truth, flat, adapted, list(names)),
    }


def _tag_summary(made: Table, labels: Objects, names: list[str]) -> dict[str, Any]:
    """The flat average precision needs the columns of ``--flat-proba``."""
    if not names:
        raise InputError(f"{made.name} lacks the columns {PROBA}TAG, which follow 'status' and name the tags")
    given = read_cells([labels.tolist()], classes := np.array(names, object), "labels")
    if given.strangers:
        named = name_some(tag for tags in given.strangers.values() for tag in tags)
        if len(given.strangers) > FEW_ROWS and not (given.matrix == 1).any():
            raise InputError(f"no label is among the tags {names[:5]}, such as {named} (choose with `label`)")
        message = f"{len(given.strangers):,} row(s) have tags that the model lacks, and count as wrong: {named}"
        warnings.warn(message, ScopeWarning, stacklevel=3)

    def read(column: str, prefix: str) -> tags.Tagged:
        complete = all(prefix + name in made.columns for name in names)
        proba = np.column_stack([made.numbers(prefix + name) for name in names]) if complete else None
        return tags.Tagged(read_cells([made.text(column)], classes, column).matrix == 1, proba)

    flat, adapted = read("flat_prediction", FLAT_PROBA), read("prediction", PROBA)
    assert adapted.proba is not None
    confidence, basis = np.where(adapted.chosen, adapted.proba, 1 - adapted.proba).prod(axis=1), "probabilities"
    if "confidence" in made.columns:
        confidence, basis = made.numbers("confidence"), "confidence"

    def figures(rows: Any) -> dict[str, Any]:
        truth = given.matrix[rows]
        return tags.overall(truth, adapted.take(rows)) | tags.overall(truth, flat.take(rows), "flat_")

    summary = _summary(made, given.wrong(adapted.chosen), given.wrong(flat.chosen), confidence, basis, figures)
    return summary | {"by_class": tags.by_tag(given.matrix, flat, adapted, names), "confusions": []}


def _summary(
    made: Table,
    wrong: Mask,
    flat_wrong: Mask,
    confidence: Floats | None,
    basis: str | None,
    more: Callable[[Any], dict[str, Any]] = lambda rows: {},
) -> dict[str, Any]:
    marks = [cell.lower() for cell in made.text("review")] if "review" in made.columns else [""]
    review = np.equal(marks, "true") if set(marks) <= {"true", "false"} else None

    def figures(rows: Any) -> dict[str, Any]:
        found = {
            "rows": len(rows),
            "error": float(wrong[rows].mean()),
            "flat_error": float(flat_wrong[rows].mean()),
            "expected_error": None if confidence is None else float(1 - confidence[rows].mean()),
            "fixed": int((flat_wrong & ~wrong)[rows].sum()),
            "broken": int((wrong & ~flat_wrong)[rows].sum()),
        }
        if review is not None:
            rest = wrong[rows][~review[rows]]
            found |= {
                "reviewed": float(review[rows].mean()),
                "unreviewed_error": float(rest.mean()) if len(rest) else None,
            }
        return found | more(rows)

    members = pd.Series(wrong).groupby(scopes_of(made), sort=False).indices
    return figures(np.arange(len(wrong))) | {
        "expected_from": basis,
        "scopes": [{"name": name} | figures(rows) for name, rows in members.items()],
        "automation": {} if confidence is None else {"adapted": breakdown.automation(wrong, confidence)},
    }
