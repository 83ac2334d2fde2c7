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
from pp_scope.learning.live import UNTRIED, Filter, Seen, State, located, located_rows
from pp_scope.network import Floats
from pp_scope.scope.dense import Dense, export, obstacle
from pp_scope.scope.health import Estimate
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.solution import Solution

#: Health is that of about this many recent rows, which are also as many as an adapted scope counts for.
_RECENT = 200
#: How far a recording's error e lies from its doubt, in units of √(e(1 − e)).
_SCATTER = 0.35
_FADING = np.append(1, np.full(5, 1 - 1 / _RECENT))
_CHUNK_ROWS = 512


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
        self._filter = Filter.of(space, UNTRIED if model.live is None else model.live)
        self._dense = Dense(predictor) if model.schema.is_matrix else None
        self._gauge, self._projection = model.measurements.gauge, space.projection
        self._weights, self._is_ours = np.exp(model.flat.class_offset), not obstacle(predictor)
        # The tally has the rows, and then over recent ones: their weight, doubt, changed labels, gaps and stillness.
        self._state, self._tally = self._filter.start(), np.zeros(6)
        if memory is not None:
            self.memory = memory

    @classmethod
    def after(cls, scope: Solution) -> Live:
        """With the scope's predictor, and its classes where its rows left them."""
        live, mixture = cls(scope.predictor), scope.network.mixture
        points = mixture.points if mixture else scope.moved.points if scope.moved else None
        if points is not None and points.shape[1] == live._projection.shape[1]:
            shares = (scope.proba * ~(scope.empty | scope.aside)[:, None]).T * min(1, _RECENT / len(points))
            rates = live._filter.ways[:, 3, None, None]
            live._state = live._state._replace(
                counts=rates * shares.sum(axis=1)[:, None], sums=rates * (shares @ points)
            )
        return live

    def __repr__(self) -> str:
        return f"Live({len(self.classes_)} classes, {self._tally[0]:.0f} rows)"

    @property
    def classes_(self) -> Labels:
        """The labels, in the order of the columns of the probabilities."""
        return self.model.classes

    @property
    def memory(self) -> Floats:
        return np.concatenate([*map(np.ravel, self._state), self._tally])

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
        seen, state, tally, answers = self._read(X, known_labels), self._state, self._tally, []
        for row in map(Seen, *seen):
            proba, learned = self._answer(state, row)
            changed, heed = proba.argmax() != (row.flat * self._weights).argmax(), (learned.total - state.total).sum()
            news = 1, 1, 1 - proba.max(), changed, 1 - row.filled[0], row.filled[0] - heed
            state, tally = learned, tally * _FADING + news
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
        rows, weight = self._tally[:2]
        doubt, changed, gaps, still = (self._tally[2:] / weight).tolist() if rows else (np.nan, 0.0, 0.0, 0.0)
        alerts = {
            f"{gaps:.0%} of the recent cells were empty or far outside training's range.": gaps > 1 / 10,
            f"{still:.0%} of the recent rows were all but the same as the one before, as from a stuck sensor.": still
            > 1 / 4,
            f"Adapting changed {changed:.0%} of the recent labels. Give a few known labels of each class.": changed
            > 1 / 2,
        }
        chance = np.full(max(int(weight), 1), doubt)
        return {
            "rows": int(rows),
            "expected_error": doubt if rows else None,
            "error_interval": Estimate(chance, chance, chance, _SCATTER).interval(np.arange(len(chance)))
            if rows
            else (0.0, 1.0),
            "changed": changed,
            "alerts": [alert for alert, holds in alerts.items() if holds],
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
            xp, (flat, *rest) = X.__array_namespace__(), self._seen(X)
            seen = flat, *rest, 0 * flat if known_labels is None else known_labels
            proba, learned = self._answer(self._unpacked(state + start), Seen(*(part[0, :] for part in seen)))
            whole = xp.concat([xp.reshape(part, (-1,)) for part in learned])
            return proba, {"next_state": xp.reshape(whole - start, start.shape)}

        labels = {"known_labels": (1, len(self.classes_))} if known_labels else {}
        export(self.predictor, path, step, state=start.shape, **labels)

    def _answer(self, state: State, row: Seen) -> tuple[Any, State]:
        each, state = self._filter.step(state, row)
        proba = self._filter.pooled(each, row.flat, state) * self._weights
        return row.known + proba * ((1 - row.known.sum(axis=0)) / proba.sum(axis=1)), state

    def _unpacked(self, memory: Any) -> State:
        xp, ends = memory.__array_namespace__(), np.cumsum([part.size for part in self._state]).tolist()
        parts = zip(self._state, ends, strict=True)
        return State(*(xp.reshape(memory[end - part.size : end], part.shape) for part, end in parts))

    def _seen(self, X: Any, proba: Any = None) -> tuple[Any, Any, Any]:
        """A matrix's flat probabilities, points and filled cells. A row of zeros comes from a dead sensor."""
        assert self._dense is not None
        xp, values = X.__array_namespace__(), self._dense.standard(X)
        readings = self._dense.features(self._gauge.features, self._dense.tame(values))
        points, filled = located(readings, self._gauge, self._projection)
        alive = xp.any(X != 0, axis=1, keepdims=True)
        return (
            self._unweighted(self._dense.proba(values) if proba is None else proba),
            points,
            xp.where(alive, filled, 0.0),
        )

    def _unweighted(self, proba: Any) -> Any:
        """Without the user's class weights, which belong to the answer and not to what is learned."""
        return (proba := proba / self._weights) / proba.sum(axis=1, keepdims=True)

    def _read(self, X: Data, known_labels: KnownLabels | None = None) -> Seen:
        X, model, classes = reusable(X), self.model, self.classes_
        if self._dense:
            matrix = self._matrix(X)
            proba = None if self._is_ours else self.predictor.predict_proba(X)
            chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, len(matrix), _CHUNK_ROWS)]
            parts = (self._seen(matrix[rows], None if proba is None else proba[rows]) for rows in chunks)
            flat, points, filled = map(np.concatenate, zip(*parts, strict=True))
        else:
            assert model.measurements is not None
            flat = self._unweighted(self.predictor.predict_proba(X))
            points, filled = located_rows(model.schema.read(as_inputs(X)), model.flat, model.measurements)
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
            if isinstance(values := as_inputs(X), pd.DataFrame):
                frame = schema.select(values) if schema.numeric else values
                values, notices = schema.read_numbers(frame, schema.numeric or list(frame.columns))
                issue(map(ScopeWarning, notices), depth=2)
            values = values.toarray()
        if values.shape[1] != schema.width:
            raise InputError(f"X has {values.shape[1]} features, but the model is expecting {schema.width} features")
        return values.astype(float)
