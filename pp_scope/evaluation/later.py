"""`score`: find the prediction that each later label belongs to, and set the two against each other."""

from __future__ import annotations

import os
from itertools import chain, takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pp_scope.batch.output import DRAWN, SUGGESTED
from pp_scope.batch.reading import LabelIndex, unescaped
from pp_scope.errors import InputError, issue, warn
from pp_scope.evaluation import scoring
from pp_scope.evaluation.result import Summarised
from pp_scope.evaluation.scoring import Answers, Figures, Truth
from pp_scope.features.alignment import Alignment, to_pandas
from pp_scope.features.kinds import Mask, Objects, PerRow
from pp_scope.features.labels import labels_by_row
from pp_scope.features.outside import PROBA
from pp_scope.features.schema import as_text
from pp_scope.features.tags import given_tags, read_cells
from pp_scope.io.cells import TEXT
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.reading import read_table
from pp_scope.io.table import Table
from pp_scope.network import Floats
from pp_scope.scope.rows import POOLED, SEPARATOR
from pp_scope.spellings import Classes, listed, name_some, written
from pp_scope.target import Tags, Target

#: A few labels may all be of new classes. More of them, or very many new classes, mean a wrong column.
FEW_ROWS, MANY_CLASSES = 10, 200
#: From this many matched rows on, predictions that beat chance would show it.
CHANCE_ROWS = 50


class Scores(Summarised):
    """The result of `score`."""

    template = "score.html"

    def __repr__(self) -> str:
        return "Scores({rows:,} rows, error {error:.1%}, flat error {flat_error:.1%})".format(**self.summary)

    def by_scope(self) -> pd.DataFrame:
        """A row for each scope: its real error, flat and adapted, and the error that was expected."""
        return pd.DataFrame(self.summary["scopes"]).set_index("name").rename_axis("scope")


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

    Where only some rows have labels, each counts by the size of its scope in the figures for all scopes.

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
    made = _as_table(predictions, "predictions", ["id", "prediction", "flat_prediction"])
    if not (made.find("prediction") and made.find("flat_prediction")):
        raise InputError(f"{made.name} is not a table of predictions: it lacks 'prediction' or 'flat_prediction'")
    after = made.columns[made.columns.index("status") + 1 :] if "status" in made.columns else []
    classes = [name.removeprefix(PROBA) for name in takewhile(lambda name: name.startswith(PROBA), after)]
    if tags := all(listed(cell) is not None and cell not in classes for cell in set(made.text("prediction"))):
        if not classes:
            raise InputError(f"{made.name} has no rows, or lacks the columns {PROBA}TAG that follow 'status'")
        target: Target = Tags(np.array(classes, object), np.empty(0))
    else:
        target = Target(pd.unique(np.r_[classes, _texts(made, "prediction"), _texts(made, "flat_prediction")]))
    given, unused = _match(made, predictions, labels, (label, id, scope), options, target)
    labelled, known = pd.notna(given), _flags(made, "known")
    if not (scored := labelled & ~known).any():
        raise InputError(
            f"every label belongs to a row of {made.name} whose label was known in predicting, so it says nothing of "
            "the model; score other rows, such as those of `pp-scope predict --draw`"
            if labelled.any()
            else f"no label belongs to a row of {made.name}"
        )
    if unused:
        warn(f"{len(unused):,} label(s) belong to no prediction, such as that of the id {unused[0]!r}")
    names, matrix = read_truth(given[scored], target)
    truth = Truth(matrix, scoring.scope_weights(_texts(made, "scope", POOLED)[~known], labelled[~known]))
    apart = {"unlabelled_rows": int(np.sum(~labelled)), "known_rows": int(np.sum(labelled & known))}
    return Scores(_summary(made.take(scored), truth, names, tags) | apart | {"unmatched_labels": len(unused)})


def read_truth(labels: Any, target: Target) -> tuple[Objects, Floats]:
    """The classes, followed by any others that the labels name; and the labels as the matrix of a `Truth`."""
    classes = target.classes.astype(object)
    named = labels if target.exclusive else chain(*read_cells([labels], classes, "labels").strangers.values())
    names = pd.unique(np.array([*classes, *named], object))
    others = name_some(map(written, names[len(classes) :]))
    matrix = _matrix(labels, names[: len(classes) + MANY_CLASSES], not target.exclusive)
    if len(names) > matrix.shape[1] or (np.nansum(matrix) > FEW_ROWS and 1 not in matrix[:, : len(classes)]):
        raise InputError(f"the labels are not the classes {name_some(classes)}, but {others} (choose with `label`)")
    if others:
        warn(f"some labels are no class of the model, so their rows count as wrong: {others}")
    return names, matrix


def _matrix(cells: Any, names: Objects, tags: bool) -> Floats:
    return (
        read_cells([cells], names, "tags").matrix
        if tags
        else np.equal.outer(pd.Index(names).get_indexer(cells), range(len(names)))
    )


def _summary(made: Table, truth: Truth, names: Objects, tags: bool) -> Figures:
    flat, adapted = _answers(made, "flat_", names, tags), _answers(made, "", names, tags)
    if "confidence" in made.columns:
        adapted = adapted._replace(confidence=made.numbers("confidence"))
    wrong, was_wrong, review = truth.wrong(adapted.chosen), truth.wrong(flat.chosen), _flags(made, "review")

    def figures(rows: Any) -> Figures:
        own = truth.take(rows)
        found = {"rows": len(rows), "expected_error": own.mean(1 - adapted.confidence[rows])}
        for prefix, answers in (("", adapted), ("flat_", flat)):
            found |= {
                prefix + key: value for key, value in scoring.label_scores(own, answers.chosen[rows], tags).items()
            }
        if "review" in made.columns:
            rest = rows[~review[rows]]
            found |= {
                "reviewed": own.mean(review[rows]),
                "unreviewed_error": truth.take(rest).mean(wrong[rest]),
            }
        return found | scoring.changes(was_wrong[rows], wrong[rows])

    members = pd.Series(wrong).groupby(_texts(made, "scope", POOLED), sort=False).indices
    return {
        **figures(np.arange(len(wrong))),
        "scopes": [{"name": name} | figures(rows) for name, rows in members.items()],
        **scoring.breakdown(truth, {"flat": flat, "adapted": adapted}, list(map(written, names)), tags),
    }


def _answers(made: Table, prefix: str, names: Objects, tags: bool) -> Answers:
    """The flat probabilities are there only with ``--flat-proba``. A class that the model lacks has none."""
    chosen = _matrix(_texts(made, f"{prefix}prediction"), names, tags) == 1
    proba = np.full(chosen.shape, np.nan)
    for place, name in enumerate(names):
        if (column := f"{prefix}{PROBA}{name}") in made.columns:
            proba[:, place] = made.numbers(column)
    right = pd.DataFrame(np.where(chosen, proba, 1 - proba if tags else np.nan))
    return Answers(chosen, proba, right.prod(axis=1, min_count=1).to_numpy())


def _match(
    made: Table,
    predictions: Any,
    labels: Any,
    columns: tuple[Any, ...],
    options: ReadOptions | None,
    target: Target,
) -> tuple[Objects, list[str]]:
    """A label or None for each prediction, and the ids of the labels that found none.

    They go by the index if both have one, by scope and id in a table, and otherwise by order.
    """
    (label, id_, scope), rows = columns, Alignment.of(predictions, len(made))
    if not _is_table(labels := to_pandas(labels), label, target):
        found = _parsed(labels, target, rows)
        issue(rows.notices, depth=2)
        return found, []
    given = _as_table(labels, "labels", list(columns), options)
    column = given.column(label, "`label`")
    if target.exclusive:
        found = _parsed(_texts(given, column), target, Alignment(len(given)))
    else:  # Tags may stand in several columns of one name.
        found = read_cells(given.copies(column), target.classes, given.name).cells(target.classes)
    if not id_ and _goes_by_index(made, rows.index, given, getattr(labels, "index", None)):
        return np.asarray(rows.align(pd.Series(found, labels.index, object), "labels", sparse=True)), []
    id_column = given.column(id_, "`id`") if id_ else given.find("id")
    scope_column = given.column(scope, "`scope`") if scope else given.find("scope")
    scopes = given.scopes(scope_column) if scope_column else np.full(len(given), "", dtype=object)
    if id_column is None:
        _check_order(made, given, scopes)
        return found, []
    ids, own_ids, own = _texts(given, id_column), _texts(made, made.column("id")), _streams(made)
    if np.array_equal(ids, own_ids) and ((own == POOLED) | (own == scopes)).all():
        return found, []  # The file that was predicted, in which an id may well repeat.
    filed = LabelIndex(given.name, "name the column of scopes with `scope`")
    filed.add(scopes, ids, found)
    keys = zip(np.where(own == POOLED, own, _texts(made, "scope", POOLED)), own_ids, range(len(made)), strict=True)
    matched = np.array([filed.find(*key) for key in keys], dtype=object)
    # `predict` wrote a sheet of suggested or drawn rows, with its own ids.
    if not (id_ or given.columns in (DRAWN, SUGGESTED) or np.array_equal(ids, own_ids)) and _are_row_numbers(own_ids):
        _check_row_numbers(made, given, found, matched)
    return matched, filed.unused()


def _parsed(labels: Any, target: Target, rows: Alignment) -> Objects:
    if target.exclusive:
        return labels_by_row(labels, target.classes, rows, "labels")
    return given_tags(labels, target.classes, rows, "labels").cells(target.classes)


def _is_table(labels: object, label: str, target: Target) -> bool:
    """Whether the labels are one column of a file or a frame. A frame may instead have a column for each tag."""
    if not isinstance(labels, pd.DataFrame):
        return isinstance(labels, str | os.PathLike)
    return target.exclusive or label in labels or {*map(Classes(target.classes).find, labels)} == {None}


def _goes_by_index(made: Table, own_index: Any, given: Table, index: Any) -> bool:
    """`to_frame` has X's index for ids, which need not be the ids that X's own frame has in a column."""
    if own_index is None or not isinstance(index, pd.Index) or not index.isin(own_index).all():
        return False
    if not (given.find("id") and made.find("id")):
        return True
    own, ids = made.text("id"), given.text("id")
    if own != list(map(_as_cell, own_index)) or ids == list(map(_as_cell, index)):
        return False
    if set(ids) <= set(own):
        raise InputError(
            "labels could be matched by its index or by its column 'id', and the two differ; "
            "pass the column of labels alone to go by the index, or id='id'"
        )
    return True


def _check_order(made: Table, given: Table, scopes: Objects) -> None:
    """With no ids, the other columns that the two share must show that the order is the same."""
    advice = "no column 'id' to match them by (choose with `id`)"
    if len(given) != len(made):
        raise InputError(f"{given.name} has {len(given):,} rows for {len(made):,} predictions, and {advice}")
    own = _streams(made)
    differs = (own != POOLED) & (scopes != "") & (own != "") & (own != scopes)
    if made.find("text") and given.find("text"):
        differs |= _texts(made, "text") != _texts(given, "text")
    if differs.any():
        row = given.rows[differs.argmax()]
        raise InputError(f"{given.name} is not in the order of the predictions, from row {row} on, and has {advice}")
    if made.find("id") and not _are_row_numbers(_texts(made, "id")):
        warn(f"{given.name} is taken to be in the order of the predictions, since it has {advice}")


def _check_row_numbers(made: Table, given: Table, labels: Objects, matched: Objects) -> None:
    """Predictions of a file with no ids are numbered 1, 2, 3..., and may only happen to share numbers with the labels.

    Real ids may look the same, so the match is refused only if something speaks against it.
    """
    predicted, present = _texts(made, "prediction"), pd.notna(matched)
    right = np.sum(predicted == matched)
    chances = pd.Series(predicted[present]).value_counts(normalize=True).reindex(matched[present], fill_value=0)
    luck = 2 * np.sqrt(chances.sum() * (1 - chances.mean()))  # two standard deviations of the lucky matches
    if len(given) == len(made) and (present.sum() < pd.notna(labels).sum() or np.sum(predicted == labels) > right):
        doubt = "they fit the order of the rows better"
    elif present.sum() >= CHANCE_ROWS and luck and right <= chances.sum() + luck:
        doubt = "so matched, they agree no more than by chance"
    else:
        return
    raise InputError(
        f"the ids of {made.name} look like row numbers, as for a file with no ids, and not like those of "
        f"{given.name}: {doubt}. Predict again from a file with the ids, or remove them from the labels to match "
        "by order, or pass `id='id'` if the two are the same ids"
    )


def _as_table(source: object, name: str, wanted: list[str | None], options: ReadOptions | None = None) -> Table:
    """A file, or a frame as if it were one."""
    if isinstance(frame := to_pandas(source), pd.DataFrame):
        typed = {str(key): [_as_cell(cell) for cell in frame[key].tolist()] for key in frame}
        return Table(name, pa.table(typed, pa.schema(dict.fromkeys(typed, TEXT))), np.arange(1, len(frame) + 1))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{name} must be a file's path or a frame, such as to_frame(); got a {type(source).__name__}")
    return read_table(source, options, wanted=wanted)


def _texts(table: Table, name: str, absent: str = "") -> Objects:
    """A column's cells, as they were before `predict` wrote them."""
    return np.array(list(map(unescaped, table.categories(name))) if table.find(name) else [absent] * len(table), object)


def _as_cell(value: object) -> str:
    if pd.api.types.is_scalar(value):
        return as_text(value).strip()
    return str(value) if isinstance(value, tuple) else "" if (items := listed(value)) is None else str(items)


def _flags(made: Table, name: str) -> Mask:
    return np.isin(_texts(made, name), ["true", "True", "TRUE"])


def _streams(made: Table) -> Objects:
    """Each prediction's scope without its window, which stands alone where the rows had no scopes."""
    pairs = zip(_texts(made, "scope", POOLED), _texts(made, "window"), strict=True)
    return np.array([name.removesuffix(last).removesuffix(SEPARATOR) or POOLED for name, last in pairs], object)


def _are_row_numbers(ids: Objects) -> bool:
    return any(ids.tolist() == list(map(str, range(first, first + len(ids)))) for first in (0, 1))
