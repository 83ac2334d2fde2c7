"""Answer row by row as a sensor runs. Imports neither JAX nor scikit-learn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.alignment import Alignment, as_inputs, reusable
from pp_scope.features.kinds import Data, KnownLabels, Labels
from pp_scope.features.labels import labels_by_row, note_strangers
from pp_scope.io.output import PathLike
from pp_scope.learning.bends import softmax
from pp_scope.learning.live import RECENT, WAYS, Filter, Seen, State, located, readings_of
from pp_scope.learning.plan import log_proba
from pp_scope.network import Floats
from pp_scope.scope.dense import Dense, export, obstacle
from pp_scope.scope.health import Estimate
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.solution import Solution

#: How far a recording's error e lies from its doubt, in units of √(e(1 − e)).
_SCATTER = 0.35
#: Health raises an alert once more than this share of the recent readings were of no use.
_UNUSABLE = 0.1


class Live:
    """One scope, followed row by row in constant time and memory. It comes from ``clf.live()`` or ``scope.live()``.

    ``predictor`` gives each row's answer by itself, which the rows before it then correct. ``memory`` is all that was
    learned, as one vector.
    """

    def __init__(self, predictor: Predictor, memory: Floats | None = None) -> None:
        self.predictor, self.model = predictor, (model := predictor.model)
        if model.schema.text or not model.target.exclusive:
            raise InputError("live follows classes of measurements; for words or tags, use Stream or predict's `every`")
        if not (model.measurements and (space := model.measurements.space)):
            raise InputError("live needs a model that this release's default preset has fitted on numeric columns")
        if model.added:  # They start in the middle, and their own rows place them.
            centres = np.vstack([space.centres, *[space.mix @ space.centres] * model.added])
            mix = np.append(space.mix * len(space.mix), np.ones(model.added)) / len(centres)
            space = replace(space, centres=centres, mix=mix)
        self._filter, self._known = Filter(space, WAYS if model.live is None else model.live), model.measurements
        self._dense = Dense(predictor) if model.schema.is_matrix else None
        # The tally has the number of rows, and the recent means of their doubt, their changed labels and lost weight.
        self._state, self._tally = self._filter.start(), np.zeros(4)
        if memory is not None:
            self.memory = memory

    @classmethod
    def after(cls, scope: Solution) -> Live:
        """With the scope's predictor, and its classes where its rows left them. They count as the recent rows."""
        live, mixture = cls(scope.predictor), scope.network.mixture
        points = mixture.points if mixture else scope.moved.points if scope.moved else None
        if points is not None and points.shape[1] == live._filter.centres.shape[1]:
            shares = (scope.proba * ~(scope.empty | scope.aside)[:, None]).T * min(1, RECENT / len(points))
            live._state.counts[:] = Filter.rate * shares.sum(axis=1, keepdims=True)
            live._state.sums[:] = Filter.rate * shares @ points
        return live

    def __repr__(self) -> str:
        return f"Live({len(self.classes_)} classes, {self._tally[0]:.0f} rows)"

    @property
    def classes_(self) -> Labels:
        """The labels, in the order of the columns of the probabilities."""
        return self.model.classes

    @property
    def memory(self) -> Floats:
        return np.concatenate([*self._state, self._tally], axis=None)

    @memory.setter
    def memory(self, memory: Floats) -> None:
        if np.shape(memory) != self.memory.shape or not np.isfinite(memory).all():
            raise InputError("this live state is damaged, or belongs to another model")
        self._state, self._tally = self._unpacked(memory), memory[-len(self._tally) :]

    def update(self, X: Data, known_labels: KnownLabels | None = None) -> Floats:
        """Each row's probabilities (n, K), from itself and the rows before it; and then it has learned from them.

        ``known_labels`` is {position in X: label}, or a label or None for each row. Such a row is given its label.
        If anything is refused, nothing is learned.
        """
        state, tally, answers = self._state, self._tally, []
        for row in map(Seen, *self._read(X, known_labels)):
            proba, state = self._answer(state, row)
            news = 1 - proba.max(), proba.argmax() != row.flat.argmax(), 1 - state.heed.item()
            tally = np.append(rows := tally[0] + 1, tally[1:] + (news - tally[1:]) / min(rows, RECENT))
            answers.append(proba)
        self._state, self._tally = state, tally
        return np.concatenate(answers)

    def predict_proba(self, X: Data) -> Floats:
        """What `update` would answer for each of these rows, if it came next. Nothing is learned."""
        return np.concatenate([self._answer(self._state, row)[0] for row in map(Seen, *self._read(X))])

    def health(self) -> dict[str, Any]:
        """How far to trust about the last 200 answers: ``expected_error``, its ``error_interval``, and ``alerts``.

        ``rows`` counts all that were answered, and ``changed`` is the recent share that adapting gave another label.
        """
        rows, doubt, changed, lost = self._tally.tolist()
        chances = np.full(min(int(rows), RECENT), doubt)
        estimate = Estimate(chances, chances, chances, _SCATTER)
        alert = f"{lost:.0%} of the recent readings were empty, far outside training's range, or stuck at one value."
        return {
            "rows": int(rows),
            "expected_error": doubt if rows else None,
            "error_interval": estimate.interval(np.arange(len(chances))) if rows else (0.0, 1.0),
            "changed": changed,
            "alerts": [alert] if lost > _UNUSABLE else [],
        }

    def save(self, path: PathLike) -> None:
        """Write the model and all that it has learned. `pp_scope.load` goes on from there."""
        storage.save(path, "live", {"predictor": self.predictor, "memory": self.memory})

    def to_onnx(self, path: PathLike, known_labels: bool = False) -> None:
        """Write one step: from one row "X" and a "state", to "probabilities" and the "next_state".

        The state starts as zeros, which stand for all that was learned until now. With ``known_labels``, a further
        input of that name has a one under the row's class, or only zeros.
        """
        start = self.memory[: -len(self._tally)]

        def step(X: Any, state: Any, known_labels: Any = None) -> tuple[Any, dict[str, Any]]:
            xp, seen = X.__array_namespace__(), self._seen(X)
            row = Seen(*(part[0, :] for part in (*seen, 0 * seen[0] if known_labels is None else known_labels)))
            proba, learned = self._answer(self._unpacked(state + start), row)
            whole = xp.concat([xp.reshape(part, (-1,)) for part in learned])
            return proba, {"next_state": xp.reshape(whole - start, start.shape)}

        labels = {"known_labels": (1, len(self.classes_))} if known_labels else {}
        export(self.predictor, path, step, state=start.shape, **labels)

    def _answer(self, state: State, row: Seen) -> tuple[Any, State]:
        offset = self.model.flat.class_offset  # The user's class weights belong to the answer, not to what is learned.
        logits, state = self._filter.step(state, row._replace(flat=softmax(log_proba(row.flat) - offset, axis=0)))
        proba = softmax(self._filter.pooled(logits, state) + offset)
        return row.known + proba * (1 - row.known.sum(axis=0)), state

    def _unpacked(self, memory: Any) -> State:
        xp, ends = memory.__array_namespace__(), np.cumsum([part.size for part in self._state]).tolist()
        parts = zip(self._state, ends, strict=True)
        return State(*(xp.reshape(memory[end - part.size : end], part.shape) for part, end in parts))

    def _seen(self, X: Any, flat: Any = None) -> tuple[Any, Any, Any]:
        """A matrix's flat probabilities, points and filled cells. A row of zeros comes from a dead sensor."""
        dense: Any = self._dense
        xp, values = X.__array_namespace__(), dense.standard(X)
        points, filled = located(dense.features(self._known.gauge.features, dense.tame(values)), self._known)
        alive = xp.any(X != 0, axis=1, keepdims=True)
        return dense.proba(values) if flat is None else flat, points, xp.where(alive, filled, 0.0)

    def _read(self, X: Data, known_labels: KnownLabels | None = None) -> Seen:
        X, model, classes = reusable(X), self.model, self.classes_
        flat: Any = self.predictor.predict_proba(X) if obstacle(self.predictor) else None
        if self._dense:
            flat, points, filled = self._seen(self._matrix(X), flat)
        else:
            points, filled = located(readings_of(model.schema.read(as_inputs(X)), model.flat, self._known), self._known)
        known = np.zeros(flat.shape)
        if known_labels is not None:
            labels = labels_by_row(known_labels, classes, aligned := Alignment.of(X, len(flat)), "known_labels")
            known[:] = labels[:, None] == classes.astype(object)
            strangers = [(row, label) for row, label in enumerate(labels) if label is not None and not known[row].any()]
            note_strangers(strangers, classes, aligned)
            issue(aligned.notices, depth=1)
        return Seen(flat, points, filled, known)

    def _matrix(self, X: Data) -> Floats:
        """Plain numbers in training's order are taken as they are, since checking them would take most of the time."""
        schema = self.model.schema
        values = X.to_numpy() if isinstance(X, pd.DataFrame) and tuple(X.columns) == schema.numeric else X
        if not (type(values) is np.ndarray and values.ndim == 2 and values.dtype.kind in "fiu" and len(values)):
            matrix, notices = schema.read_numbers(schema.select(as_inputs(X)))
            issue(map(ScopeWarning, notices), depth=2)
            values = matrix.toarray()
        if values.shape[1] != schema.width:
            raise InputError(f"X has {values.shape[1]} features, but the model is expecting {schema.width} features")
        return values.astype(float)
