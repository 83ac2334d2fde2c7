"""The one way in: rows to predict with all that is known of them, checked once, from Python or from a file."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.errors import InputError, issue
from pp_scope.features.alignment import Alignment, Inputs, as_inputs, reusable
from pp_scope.features.kinds import ClassMix, Data, Integers, KnownLabels, Labels, Objects, PerRow
from pp_scope.features.labels import as_labels, labels_by_row, note_strangers, read_scopes, scope_name
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema, as_texts
from pp_scope.features.tags import given_tags, known_tags
from pp_scope.learning.model import Model
from pp_scope.network import Floats
from pp_scope.spellings import Note, name_some
from pp_scope.target import Target

#: The name of the only scope, when rows are not given one.
POOLED = "all"
#: Between the name of a scope and that of one of its windows.
SEPARATOR = " / "
#: For a field that may be None, where those who read it know whether it is.
MaybeNone: TypeAlias = Any
_PER_ROW = ("inputs", "positions", "ids", "scopes", "keys", "times", "known", "drawn", "outside", "kept")


@dataclass(frozen=True)
class Rows:
    """A chunk of a file, a few scopes, or one. The fields up to ``kept`` have an entry for each row."""

    inputs: Inputs
    positions: Integers  # in the whole input, from 0; −1 for a row of an earlier run
    ids: pd.Index | Objects
    scopes: Objects  # by name, and "" for a row that has none
    keys: Objects | MaybeNone = None  # each row's scope as the user or the file gave it, even where the run pools them
    times: NDArray[np.datetime64] | MaybeNone = None
    known: Objects | MaybeNone = None  # a label, which need not be a class; or a row's tags as a text; or None
    drawn: Objects | None = None  # the same for randomly drawn rows, whose labels only judge the predictions
    outside: Outside | None = None
    kept: pd.DataFrame | None = None  # columns that pass through to the output
    classes: Labels | MaybeNone = None  # those of the model, or else of the other classifier's answers
    mixes: Mapping[str | None, Any] = field(default_factory=dict)  # by scope, and under None for any other
    new_classes: bool = False  # whether a known label that is no class becomes one
    has_ids: bool = True  # rather than row numbers, which start again in every file
    past: Rows | MaybeNone = None  # earlier rows of a window's stream, which lend evidence but are not predicted
    notices: list[Warning] = field(default_factory=list)

    @classmethod
    def parse(
        cls,
        model: Model,
        X: Data,
        given: OutsideArguments | None,
        aligned: Alignment | None = None,
        *,
        scopes: PerRow | None = None,
        known_labels: KnownLabels | Mapping[Hashable, KnownLabels] | None = None,
        class_mix: ClassMix | Mapping[Any, Any] | None = None,
        new_classes: bool = False,
    ) -> Rows:
        """From the arguments of `ScopeClassifier.adapt_each`. A file brings its own ``aligned``, and may be empty."""
        X, target = reusable(X), model.target
        inputs = pd.DataFrame() if aligned and not aligned.n_rows else as_inputs(X)
        aligned = aligned or Alignment.of(X, inputs.shape[0])
        if not isinstance(new_classes, bool | np.bool_):
            raise InputError(f"`new_classes` is True or False, and known labels name them; got {new_classes!r:.60}")
        if not target.exclusive and (given or new_classes or class_mix is not None):
            raise InputError("tags take no other classifier's answers, no class mix and no `new_classes`")
        names, keys = np.full(n := aligned.n_rows, POOLED, object), None
        if scopes is not None:
            model.schema.check(inputs)  # Later, a bad cell would only make its scope fail.
            names, keys = read_scopes(scopes, aligned)
        rows = cls(
            inputs,
            np.arange(n),
            pd.RangeIndex(n) if aligned.index is None else aligned.index,
            names,
            keys,
            outside=model.outside(X, given, aligned) if n or given else None,
            classes=model.classes,
            mixes={} if class_mix is None else _mixes(class_mix, names, aligned),
            new_classes=new_classes,
            notices=aligned.notices,
        )
        return rows if known_labels is None else replace(rows, known=rows._known(known_labels, target, aligned))

    def __len__(self) -> int:
        return len(self.positions)

    def note(self, message: str) -> None:
        """Keep a warning for the public method to issue, once."""
        Alignment(len(self), notices=self.notices).note(message)

    def take(self, rows: Integers) -> Rows:
        """The rows at these positions among the present ones."""
        if np.array_equal(rows, np.arange(len(self))):
            return self  # A large matrix is not copied.
        return replace(self, **{name: _take(getattr(self, name), rows) for name in _PER_ROW})

    @staticmethod
    def join(pieces: Sequence[Rows]) -> Rows:
        """The pieces' rows, one piece after another. A field that any piece lacks is left out."""
        return replace(pieces[0], **{name: joined([getattr(piece, name) for piece in pieces]) for name in _PER_ROW})

    def members(self) -> dict[str, Integers]:
        """Each scope's name and the positions of its rows, in order of first appearance."""
        codes, names = pd.factorize(self.scopes)
        order = np.argsort(codes, kind="stable")
        return dict(zip(names.tolist(), np.split(order, np.cumsum(np.bincount(codes)))[:-1], strict=True))

    def by_scope(self) -> Iterator[tuple[str, Rows]]:
        """Each scope's name and rows, in order of first appearance."""
        return ((name, self.take(rows)) for name, rows in self.members().items())

    def with_past(self) -> Rows:
        """These rows and then those of ``past``: all that a window's network holds."""
        return Rows.join([replace(self, past=None), self.past]) if self.past else self

    def labels(self, kind: str = "known") -> dict[int, Any]:
        """The labels that are "known" or "drawn", by position."""
        labels = getattr(self, kind)
        return {} if labels is None else {row: label for row, label in enumerate(labels) if label is not None}

    def labels_in_reach(self) -> dict[Any, Any]:
        """The known labels of these rows and of their ``past``, under keys by which each row of a run counts once."""
        rows = self.with_past()
        return {(rows.positions[row], rows.ids[row], label): label for row, label in rows.labels().items()}

    def contents(self) -> list[int]:
        """A hash of each row's inputs, by which a copy of the row is recognised within this process."""
        inputs = self.inputs
        if isinstance(inputs, pd.DataFrame):
            return [hash(tuple(map(_hashable, row))) for row in inputs.itertuples(index=False)]
        parts = (np.split(values, inputs.indptr[1:-1]) for values in (inputs.indices, inputs.data))
        return [hash((*columns.tolist(), values.tobytes())) for columns, values in zip(*parts, strict=True)]

    def _known(self, given: Any, target: Target, aligned: Alignment) -> Objects:
        """Labels that come scope by scope are each as `adapt` takes them for that scope."""
        # A row's tags are no scalar either, so for tags only a key that is no position can be a scope's.
        if (
            self.keys is None
            or not isinstance(given, Mapping)
            or all(
                pd.api.types.is_scalar(given[key]) if target.exclusive else isinstance(key, Integral) for key in given
            )
        ):
            return known_column(given, target, aligned, self.new_classes)
        known, members = np.full(len(self), None), self.members()
        for name, own in _by_name(given, self.scopes, "known_labels", aligned).items():
            within = replace(aligned, n_rows=len(rows := members[name]), index=_take(aligned.index, rows))
            known[rows] = known_column(own, target, within, self.new_classes)
        return known


def known_column(given: KnownLabels, target: Target, aligned: Alignment, new_classes: bool = False) -> Objects:
    """`Rows.known`. Labels that are no class are named, unless they are to become ``new_classes``."""
    if not target.exclusive:
        return known_tags(given, target.classes, aligned)
    labels, classes = labels_by_row(given, target.classes, aligned, "known_labels"), {*target.classes.tolist(), None}
    if not new_classes:
        strangers = [(row, label) for row, label in enumerate(labels) if label not in classes]
        note_strangers(strangers, target.classes, aligned, "; `new_classes=True` learns them")
    return labels


def drawn_column(given: KnownLabels, target: Target, aligned: Alignment) -> Objects:
    """`Rows.drawn`. A label or a tag that the model lacks stays, and makes its row wrong."""
    if target.exclusive:
        return labels_by_row(given, target.classes, aligned, "random_labels")
    return given_tags(given, target.classes, aligned, "random_labels").cells(target.classes)


def accuracy(target: Target, proba: Floats, X: Data, y: PerRow, sample_weight: PerRow | None = None) -> float:
    """The share of right answers among the rows that ``y`` labels, by position. A label that is no class is missed."""
    (aligned := Alignment.of(X, len(proba))).check_order(y, "y")
    issue(aligned.notices, depth=1)
    if target.exclusive:
        labels = labels_by_row(as_labels(y, len(proba)), target.classes, Alignment(len(proba)), "y")
        labelled, wrong = pd.notna(labels), labels != target.labels(proba).astype(object)
    else:
        given = given_tags(y, target.classes, Alignment(len(proba)), "y")
        labelled, wrong = given.labelled, given.wrong(target.chosen(proba))
    if not (weights := labelled * (1.0 if sample_weight is None else np.asarray(sample_weight))).any():
        raise InputError("no row of y has a label")
    return float(np.average(~wrong, weights=weights))


def plain_inputs(X: Data, schema: Schema, note: Note = str) -> Inputs:
    """Only the columns that the model reads, under its names for them, as plain text, floats and vectors.

    ``note`` is told of cells that should be numbers and are not.
    """
    if not isinstance(frame := as_inputs(X), pd.DataFrame):
        return frame
    frame = schema.select(frame)
    columns: dict[str, Any] = {
        name: np.array(as_texts(frame[name]), object) for name in schema.text + schema.categorical
    }
    if schema.numbers:
        matrix, notices = schema.read_numbers(frame)
        for notice in notices:
            note(notice)
        if not schema.columns:
            return matrix
        columns |= zip(schema.numeric, matrix.toarray().T, strict=True)
    return pd.DataFrame(columns | {name: frame[name].to_numpy(object) for name in schema.vectors})


def joined(pieces: Sequence[Any]) -> Any:
    """Arrays, frames or matrices, one under another; or None if any is None."""
    if any(piece is None for piece in pieces):
        return None
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(first := pieces[0], Outside):
        return Outside(joined([p.proba for p in pieces]), joined([p.answers for p in pieces]), pieces[-1].accuracy)
    if isinstance(first, pd.DataFrame):
        return pd.concat(pieces, ignore_index=True)
    return sparse.vstack(pieces, format="csr") if sparse.issparse(first) else np.concatenate(pieces)


def _take(values: Any, rows: Integers) -> Any:
    if isinstance(values, Outside):
        return Outside(_take(values.proba, rows), _take(values.answers, rows), values.accuracy)
    return None if values is None else values.take(rows) if isinstance(values, pd.DataFrame) else values[rows]


def _mixes(class_mix: Any, names: Objects, aligned: Alignment) -> Mapping[Any, ClassMix]:
    if isinstance(class_mix, pd.Series) and class_mix.index.nlevels == 2:  # from groupby(scope).value_counts()
        class_mix = class_mix.unstack(fill_value=0)
    if isinstance(class_mix, pd.DataFrame):
        class_mix = class_mix.to_dict("index")
    if isinstance(class_mix, Mapping) and not any(isinstance(mix, Number | str) for mix in class_mix.values()):
        return _by_name(class_mix, names, "class_mix", aligned)
    return {None: class_mix}


def _by_name(by_id: Mapping[Any, Any], names: Objects, argument: str, aligned: Alignment) -> dict[str, Any]:
    given = {scope_name(id_): value for id_, value in by_id.items() if value is not None}
    if strangers := sorted(given.keys() - set(names)):
        if len(strangers) == len(given):
            raise InputError(f"{argument} is given for the scopes {name_some(strangers)}, but X has {name_some(names)}")
        aligned.note(f"{argument} is also given for scopes that X does not have: {name_some(strangers)}")
    return {name: value for name, value in given.items() if name not in strangers}


def _hashable(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | list):
        return np.asarray(cell, np.float32).tobytes()
    return None if pd.isna(cell) else cell
