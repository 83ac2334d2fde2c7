"""The table of predictions: its columns and their order, for files and for frames alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pp_scope.batch.record import Record
from pp_scope.batch.rows import SEPARATOR, Positions, Rows, by_position
from pp_scope.errors import InputError
from pp_scope.features.kinds import Labels
from pp_scope.features.score_forms import PROBA
from pp_scope.features.tags import as_lists
from pp_scope.network import Floats
from pp_scope.scope.health import scope_review
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope
from pp_scope.scope.review import Review
from pp_scope.spellings import Classes

FLAT_PROBA = "flat_" + PROBA
PREDICTIONS = ("prediction", "flat_prediction")
KEPT = "input_"  # Before the name of a kept column, if the output has a column of that name.

Cells = dict[str, NDArray[Any]]


class Outcome(NamedTuple):
    """The predictions for the rows of one scope, which stand at ``members`` among the rows of its task."""

    record: Record
    members: Positions
    proba: Floats
    flat_proba: Floats
    cells: Cells  # each row's status, and the columns of `Extras`
    notices: tuple[Warning, ...] = ()
    scope: Scope | None = None
    predictor: Predictor | None = None
    thresholds: Floats | None = None  # only if the classes are tags

    @property
    def changed(self) -> int:
        """The number of rows whose prediction differs from the flat one."""
        if self.thresholds is None:
            return int((self.proba.argmax(axis=1) != self.flat_proba.argmax(axis=1)).sum())
        return int(((self.proba >= self.thresholds) != (self.flat_proba >= self.thresholds)).any(axis=1).sum())

    @property
    def confidence(self) -> Floats:
        """The chance that each row's prediction is right. With no ``scope``, only the probabilities can say."""
        if self.scope:
            return self.scope.confidence[: len(self.proba)]
        if self.thresholds is None:
            return self.proba.max(axis=1)
        return np.where(self.proba >= self.thresholds, self.proba, 1 - self.proba).prod(axis=1)


@dataclass(frozen=True)
class Extras:
    """The columns that are added on request, after the probabilities.

    Parameters
    ----------
    max_error
        Adds ``review``, true for the rows that a person should see so that the rest have about this error;
        and ``confidence``. In a scope that has random labels, that error is guaranteed.
    confidence
        Adds ``confidence``: the estimated chance that the prediction is right.
    flat_proba
        Adds ``flat_p_CLASS``, the probabilities before adapting.
    reasons
        Adds ``reasons``: the features that spoke most for the prediction.
    """

    max_error: float | None = None
    confidence: bool = False
    flat_proba: bool = False
    reasons: bool = False

    def __post_init__(self) -> None:
        if self.max_error is not None and not (isinstance(self.max_error, Real) and 0 <= self.max_error < 1):
            raise InputError(f"`max_error` must be a share of rows below 1, such as 0.05; got {self.max_error!r}")

    def cells(self, outcome: Outcome, rows: Rows, classes: Sequence[Any]) -> Cells:
        """Each row's status and further columns. Rows that have no ``scope`` were never judged, so need review."""
        scope, n = outcome.scope, len(outcome.proba)
        own = np.arange(n)  # without the rows of a window's past
        cells = {"status": np.asarray(scope.row_status[:n] if scope else [outcome.record.status] * n, dtype=object)}
        if outcome.thresholds is not None:  # These take the place of the most probable classes.
            for name, proba in zip(PREDICTIONS, (outcome.proba, outcome.flat_proba), strict=True):
                cells[name] = np.fromiter(as_lists(proba >= outcome.thresholds, np.array(classes, object)), object, n)
        if rows.times is not None:
            cells["window"] = np.full(n, outcome.record.name.rpartition(SEPARATOR)[2], dtype=object)
        if rows.known is not None:
            find = Classes(classes).find if outcome.thresholds is None else str
            labels = rows.known[outcome.members]
            cells["known"] = np.array([label is not None and find(label) is not None for label in labels], bool)
        if rows.base_labels is not None:
            cells["doubted"] = np.isin(own, scope.doubted() if scope else ())
        if self.confidence or self.max_error is not None:
            cells["confidence"] = outcome.confidence
        if self.max_error is not None:
            review = scope and own_review(scope, rows, outcome.members)
            cells["review"] = review.marks(self.max_error) if review else np.ones(n, bool)
        if self.flat_proba:
            cells |= _by_class(FLAT_PROBA, classes, outcome.flat_proba)
        if self.reasons:
            cells["reasons"] = np.array([scope.reasons(row) if scope else "" for row in range(n)], dtype=object)
        return cells


def own_review(scope: Scope, rows: Rows, members: Positions) -> Review:
    """That of a scope's own rows, without a window's past. It rests on their random labels, if they have any."""
    drawn = {
        row: label for row, label in by_position(rows.drawn, members).items() if row not in scope.network.known_labels
    }
    return scope_review(scope, drawn or None, np.arange(len(members)))


def output_table(
    ids: ArrayLike,
    scopes: ArrayLike,
    labels: ArrayLike,
    flat_labels: ArrayLike,
    proba: Floats,
    cells: Mapping[str, ArrayLike],
    classes: Sequence[Any],
) -> pd.DataFrame:
    """The columns that every run has, and then the rest of ``cells``."""
    first = {"id": ids, "scope": scopes, "prediction": labels, "flat_prediction": flat_labels}
    return pd.DataFrame(first | {"status": cells["status"]} | _by_class(PROBA, classes, proba) | dict(cells))


def empty_table(
    rows: Rows, extras: Extras, classes: Sequence[Any], thresholds: Floats | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """The output's columns for rows like these, with no rows; and the names of those that come from cells."""
    none, proba, text = np.arange(0), np.empty((0, len(classes))), np.empty(0, object)
    cells = extras.cells(Outcome(Record("", 0, ""), none, proba, proba, {}, thresholds=thresholds), rows, classes)
    cells |= kept_cells(rows.take(none), list(cells), classes)
    table = output_table(text, text, text, text, proba, cells, classes)
    return table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "string")), list(cells)


def joined_table(parts: Sequence[tuple[Rows, Outcome]], classes: Labels) -> pd.DataFrame:
    """The table of outcomes that are in memory, each with the rows of its task, in the order of the input."""
    order = np.argsort(np.concatenate([rows.positions[outcome.members] for rows, outcome in parts]))

    def joined(pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(list(pieces))[order]

    outcomes = [outcome for _, outcome in parts]
    proba, flat = joined(o.proba for o in outcomes), joined(o.flat_proba for o in outcomes)
    ids = pd.Series(joined(rows.ids[outcome.members] for rows, outcome in parts)).infer_objects()
    scopes = joined(rows.scopes[outcome.members] for rows, outcome in parts)
    cells = {name: joined(o.cells[name] for o in outcomes) for name in outcomes[0].cells}
    names = pd.Index(classes)
    return output_table(ids, scopes, names[proba.argmax(axis=1)], names[flat.argmax(axis=1)], proba, cells, list(names))


def kept_cells(rows: Rows, taken: Sequence[str], classes: Sequence[Any]) -> Cells:
    """The columns that pass through, under names that no column has, nor any that `score` reads."""
    if rows.kept is None:
        return {}
    names = {
        "id",
        "scope",
        "prediction",
        "flat_prediction",
        "confidence",
        "known",
        *taken,
        *(f"{PROBA}{name}" for name in classes),
    }
    cells: Cells = {}
    for name, column in rows.kept.items():
        while name in names or name in cells:
            name = f"{KEPT}{name}"
        cells[name] = column.to_numpy(object)
    return cells


def _by_class(prefix: str, classes: Sequence[Any], proba: Floats) -> Cells:
    return {f"{prefix}{name}": column for name, column in zip(classes, proba.T, strict=True)}
