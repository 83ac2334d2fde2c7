"""`score`: find the prediction that each later label belongs to, and set the two against each other."""

from __future__ import annotations

import os
from itertools import chain, count, dropwhile, takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import binom

from pp_scope.batch.output import DRAWN, SUGGESTED
from pp_scope.batch.reading import LabelIndex, unescaped
from pp_scope.errors import InputError, issue, warn
from pp_scope.evaluation.result import Summarised
from pp_scope.evaluation.scoring import Figures, Marked, breakdown, scope_weights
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
    predicted = np.r_[_texts(made, made.column("prediction")), _texts(made, made.column("flat_prediction"))]
    after_status = list(dropwhile("status".__ne__, made.columns))[1:]
    classes = [name.removeprefix(PROBA) for name in takewhile(lambda name: name.startswith(PROBA), after_status)]
    if tags := all(listed(cell) is not None and cell not in classes for cell in set(predicted)):
        if not classes:
            raise InputError(f"{made.name} has no rows, or lacks the columns {PROBA}TAG that follow 'status'")
        target: Target = Tags(np.array(classes, object), np.empty(0))
    else:
        target = Target(pd.unique(np.r_[classes, predicted]))
    rows = Alignment.of(predictions, len(made))
    if _is_table(labels := to_pandas(labels), label, target):
        given, unused = _match(made, rows, labels, (label, id, scope), options, target)
    else:
        given, unused = _parsed(labels, target, rows), []
    issue(rows.notices)
    labelled, known = pd.notna(given), _flags(made, "known")
    if not (scored := labelled & ~known).any():
        raise InputError(
            f"no label belongs to a row of {made.name}, leaving out any whose label was known in predicting; "
            "`pp-scope predict --draw` chooses rows to label"
        )
    if unused:
        warn(f"{len(unused):,} label(s) belong to no prediction, such as that of the id {unused[0]!r}")
    names, truth = read_truth(given[scored], target)
    weights, made = scope_weights(_texts(made, "scope", POOLED)[~known], labelled[~known]), made.take(scored)
    pair = {
        name: Marked(truth, weights, *_answers(made, prefix, names, tags))
        for name, prefix in {"flat": "flat_", "adapted": ""}.items()
    }
    review = _flags(made, "review")

    def figures(rows: Any) -> Figures:
        before, after = (each.take(rows) for each in pair.values())
        found = {"rows": len(rows), "expected_error": after.mean(1 - after.confidence)} | after.label_scores(tags)
        found |= {f"flat_{key}": value for key, value in before.label_scores(tags).items()} | after.changes(before)
        if "review" in made.columns:
            rest = after.take(~review[rows])
            found |= {"reviewed": after.mean(review[rows]), "unreviewed_error": rest.mean(rest.wrong)}
        return found

    members = pd.Series(weights).groupby(_texts(made, "scope", POOLED), sort=False).indices
    return Scores(
        figures(range(len(made)))
        | breakdown(pair, list(map(written, names)), tags)
        | {
            "scopes": [{"name": name} | figures(rows) for name, rows in members.items()],
            "unlabelled_rows": int(np.sum(~labelled)),
            "known_rows": int(np.sum(labelled & known)),
            "unmatched_labels": len(unused),
        }
    )


def read_truth(labels: Any, target: Target) -> tuple[Objects, Floats]:
    """The classes, followed by any others that the labels name; and the labels as the matrix of a `Marked`."""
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


def _answers(made: Table, prefix: str, names: Objects, tags: bool) -> tuple[Mask, Floats, Floats]:
    """The last fields of a `Marked`. Flat probabilities come only with ``--flat-proba``, and a new class has none."""

    def numbers(column: str, absent: Any = np.nan) -> Floats:
        return made.numbers(prefix + column) if prefix + column in made.columns else np.full(len(made), absent)

    chosen = _matrix(_texts(made, f"{prefix}prediction"), names, tags) == 1
    proba = np.column_stack([numbers(f"{PROBA}{name}") for name in names])
    right = pd.DataFrame(np.where(chosen, proba, 1 - proba if tags else np.nan))
    return chosen, proba, numbers("confidence", right.prod(axis=1, min_count=1))


def _match(
    made: Table, rows: Alignment, labels: Any, columns: tuple[Any, ...], options: ReadOptions | None, target: Target
) -> tuple[Objects, list[str]]:
    """A label or None for each prediction, and the ids of the labels that found none.

    They go by the index if both have one; by order if nothing speaks against it; and otherwise by scope and id.
    """
    (label, id_, scope), given = columns, _as_table(labels, "labels", list(columns), options)
    column = given.column(label, "`label`")
    if target.exclusive:
        found = _parsed(_texts(given, column), target, Alignment(len(given)))
    else:  # Tags may stand in several columns of one name.
        found = read_cells(given.copies(column), target.classes, given.name).cells(target.classes)
    id_column = given.column(id_, "`id`") if id_ else given.find("id")
    ids, own_ids = _texts(given, id_column or "id"), _texts(made, "id")
    if not id_ and _goes_by_index(own_ids, rows.index, ids, getattr(labels, "index", None)):
        return np.asarray(rows.align(pd.Series(found, labels.index, object), "labels", sparse=True)), []
    scope_column = given.column(scope, "`scope`") if scope else given.find("scope")
    scopes = given.scopes(scope_column) if scope_column else [""] * len(given)
    # Each prediction's scope without its window, which stands alone where the rows had no scopes.
    pairs = zip(_texts(made, "scope", POOLED), _texts(made, "window"), strict=True)
    own = np.array([name.removesuffix(window).removesuffix(SEPARATOR) or POOLED for name, window in pairs])
    are_numbered = any(list(own_ids) == list(map(str, range(first, first + len(made)))) for first in (0, 1))

    unsaid = np.equal(scopes, "") & (not id_column)
    in_order = len(given) == len(made) and ((own == POOLED) | (own == scopes) | unsaid).all()
    if in_order and made.find("text") and given.find("text"):
        in_order = np.array_equal(_texts(made, "text"), _texts(given, "text"))
    if not id_column:
        doubt = f"{given.name} has no column 'id' to match by (choose with `id`)"
        if not in_order:
            raise InputError(f"{doubt}, and its {len(given):,} rows are not the {len(made):,} predictions' in order")
        if own_ids.any() and not are_numbered:
            warn(f"{doubt}, so it is taken to be in the order of the predictions")
        return found, []
    if (are_same := np.array_equal(ids, own_ids)) and in_order:
        return found, []  # The file that was predicted, in which an id may well repeat.
    filed = LabelIndex(given.name, "name the column of scopes with `scope`")
    filed.add(scopes, ids, found)
    keys = np.where(own == POOLED, own, _texts(made, "scope"))
    matched = np.fromiter(map(filed.find, keys, _texts(made, made.column("id")), count()), object)
    # A sheet of suggested or drawn rows has the ids that `predict` wrote.
    if are_numbered and not (id_ or are_same or given.columns in (DRAWN, SUGGESTED)):
        _check_row_numbers(_texts(made, "prediction"), found, matched)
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


def _goes_by_index(own_ids: Objects, own_index: Any, ids: Objects, index: Any) -> bool:
    """`to_frame` has X's index for ids, which need not be the ids that X's own frame has in a column."""
    if own_index is None or not isinstance(index, pd.Index) or not index.isin(own_index).all():
        return False
    if not (ids.any() and own_ids.any()):
        return True
    if list(own_ids) != list(map(_as_cell, own_index)) or list(ids) == list(map(_as_cell, index)):
        return False
    if set(ids) <= set(own_ids):
        raise InputError(
            "labels could be matched by its index or by its column 'id', and the two differ; "
            "pass the column of labels alone to go by the index, or id='id'"
        )
    return True


def _check_row_numbers(predicted: Objects, labels: Objects, matched: Objects) -> None:
    """Predictions of a file with no ids are numbered 1, 2, 3..., and may only happen to share numbers with the labels.

    Real ids may look the same, so the match is refused only if it is no better than chance, or than the rows' order.
    """
    pairs = pd.DataFrame({"predicted": predicted, "label": matched}).dropna()
    chance = (pairs["predicted"].value_counts(normalize=True) * pairs["label"].value_counts(normalize=True)).sum()
    right = sum(predicted == matched)
    by_chance = len(pairs) >= CHANCE_ROWS and 0 < chance < 1 and right <= binom.ppf(0.975, len(pairs), chance)
    as_many = len(labels) == len(predicted)
    if by_chance or (as_many and (len(pairs) < sum(pd.notna(labels)) or sum(predicted == labels) > right)):
        raise InputError(
            "the ids of the predictions look like row numbers, as for a file with no ids, and fit those of the labels "
            "badly. Predict again from a file with the ids, or remove them from the labels to match by order, or pass "
            "`id='id'` if the two are the same ids"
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
