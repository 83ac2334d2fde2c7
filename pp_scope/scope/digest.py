"""What the report needs of one adapted scope, as JSON of bounded size. It is made where the scope ran."""

from __future__ import annotations

import re
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import as_inputs, as_text
from pp_scope.features.kinds import Data, PerRow
from pp_scope.io.output import PathLike
from pp_scope.network import per_class
from pp_scope.reports.ranking import MAX_ERRORS, leading
from pp_scope.scope.excerpts import excerpt, one_line, plain_inputs
from pp_scope.scope.explanation import explain_row
from pp_scope.scope.groups import EXAMPLES, new_groups
from pp_scope.scope.health import scope_health, scope_review
from pp_scope.scope.review import Review
from pp_scope.scope.shift import moves_digest
from pp_scope.scope.solution import Solution

CLASSES = 20  # the largest, whose words are shown
WORDS = 48  # shared among those classes
WORDS_PER_CLASS = 10
CHANGED_ROWS = 15
UNCERTAIN_ROWS = 10
REASONS = 5
TRACKED = 200  # features of a window, for following them through time
#: A word of digits alone, after any column's name. It may count, but tells a reader nothing.
_BARE_NUMBER = re.compile(r"([^=]*:)?[\W_]*\d[\d\W_]*")


def digest(
    scope: Solution, X: Data, ids: Any, review: Review, times: NDArray[np.datetime64] | None = None
) -> dict[str, Any]:
    """The counts and examples of the rows of X, which are the scope's first. ``times`` makes them a window."""
    found = digest_of(scope, X, ids)
    curve = review.curve()
    passing = np.append(0.0, curve["automated"])[np.searchsorted(curve["max_error"], MAX_ERRORS, side="right")]
    return found.as_json() | {
        "automated": passing.round(4).tolist(),
        "window": None if times is None else found.window(times),
    }


def write_scope_report(path: PathLike, scope: Solution, summary: dict[str, Any], X: Data, ids: PerRow | None) -> None:
    """The report of one scope, which was adapted to ``X``."""
    from pp_scope.reports.predict import write_report

    inputs, n = _own_inputs(scope, X), len(scope.proba)
    names = [as_text(id_) for id_ in (range(n) if ids is None else Alignment.of(X, n).align(ids, "ids"))]
    details = summary | {"report": digest(scope, inputs, names, scope_review(scope, None, None))}
    record = {"name": "all", "rows": n, "status": scope.status, "changed": details["changed"], "failed": False}
    told = {"warnings": list(map(str, scope.notices)), "details": details, "health": scope_health(scope, None, None)}
    write_report(path, [record | told])


def example_texts(scope: Solution, X: Data, groups: list[list[int]]) -> list[list[str]]:
    """Each of these rows of X as one line."""
    schema = scope.predictor.model.schema
    inputs = plain_inputs(_own_inputs(scope, X), schema)
    return [[one_line(inputs, schema, row, 280) for row in rows] for rows in groups]


def _own_inputs(scope: Solution, X: Data) -> Any:
    if (inputs := as_inputs(X)).shape[0] != (n := len(scope.proba)):
        raise InputError(f"the scope has {n} rows, but X has {inputs.shape[0]}; pass the X that it was adapted to")
    return inputs


@singledispatch
def digest_of(scope: Solution, X: Data, ids: Any) -> Digest:
    """`scope.tags.digest` registers its own."""
    return Digest(scope, X, ids)


class Digest:
    """The figures and examples of one scope."""

    def __init__(self, scope: Solution, X: Data, ids: Any) -> None:
        self.scope, self.schema, self.n = scope, scope.predictor.model.schema, len(ids)
        self.inputs, self.ids = plain_inputs(X, self.schema), ids
        self.classes = [str(name) for name in scope.classes]
        self.proba, self.flat_proba = scope.proba[: self.n], scope.flat_proba[: self.n]
        self.labels, self.flat_labels = self.proba.argmax(axis=1), self.flat_proba.argmax(axis=1)
        self.inferred = ~scope.known[: self.n]
        self.features = sparse.csc_array(scope.network.local_features[: self.n])
        weights = per_class(scope.posterior.weight_mean) * (scope.status == "ok")
        self.favours, self.weight = weights.argmax(axis=1), weights.max(axis=1)
        self.influence = self.weight * (abs(self.features).T @ scope.network.row_weights[: self.n])
        self.is_new = (scope.training_counts == 0) & (scope.new_share is not None)
        self.ranked = np.argsort(-self.influence, kind="stable")[: np.count_nonzero(self.influence > 0)]
        if self.schema.text:
            self.ranked = self.ranked[[not _BARE_NUMBER.fullmatch(scope.local_names[i]) for i in self.ranked]]

    def as_json(self) -> dict[str, Any]:
        everyone, certainty = np.arange(self.n), self.scope.confidence[: self.n]
        changed = np.flatnonzero(self.inferred & self.scope.changed[: self.n])
        moved = np.abs(self.proba - self.flat_proba)[everyone, self.labels]
        changed = changed[np.argsort(-moved[changed], kind="stable")]
        doubtful = everyone[self.inferred][np.argsort(certainty[self.inferred], kind="stable")]
        given = np.full(self.n, -1) if self.scope.answers is None else self.scope.answers[: self.n]
        overruled, changed = changed[given[changed] >= 0], changed[given[changed] < 0]
        return {
            "classes": self.classes,
            "method": self.scope.posterior.method,
            "past_rows": len(self.scope.proba) - self.n,
            "known_labels": int((~self.inferred).sum()),
            "mix": self.proba.mean(axis=0).tolist(),
            "flat_mix": self.flat_proba.mean(axis=0).tolist(),
            "words": self._words(),
            "moves": moves_digest(self.scope, self.n),
            "groups": self._groups(),
            "changed_count": len(changed),
            "changed": [self._changed(int(row)) for row in changed[:CHANGED_ROWS]],
            "uncertain": [self._row(int(row), []) for row in doubtful[:UNCERTAIN_ROWS]],
            "doubted_count": len(overruled),
            "doubted": [self._changed(int(row)) for row in overruled[:CHANGED_ROWS]],
        }

    def _words(self) -> list[dict[str, Any]]:
        largest = np.sort(np.argsort(-self.proba.sum(axis=0), kind="stable")[:CLASSES])
        count = min(WORDS_PER_CLASS, max(3, WORDS // len(largest)))
        chosen = {
            int(label): leading(self.ranked[self.favours[self.ranked] == label], self.is_new, count)
            for label in largest
        }
        return [
            {"label": label, "features": [self._word(int(feature), label) for feature in features]}
            for label, features in chosen.items()
            if len(features)
        ]

    def _groups(self) -> list[dict[str, Any]]:
        own = [(members[members < self.n], words) for members, words in new_groups(self.scope)]
        return [
            {
                "rows": len(members),
                "words": [word[:80] for word in words],
                "examples": [self._row(int(row), words) for row in members[:EXAMPLES]],
            }
            for members, words in own
            if len(members)
        ]

    def _word(self, feature: int, label: int) -> dict[str, Any]:
        span = slice(*self.features.indptr[feature : feature + 2])
        holders, name = self.features.indices[span], self.scope.local_names[feature]
        example = int(holders[np.argmax(self.features.data[span] * self.proba[holders, label])])
        return {
            "name": name[:80],
            "weight": float(self.weight[feature]),
            "rows": len(holders),
            "training_rows": None if self.scope.new_share is None else int(self.scope.training_counts[feature]),
            "id": self._id(example),
            "fields": excerpt(self.inputs, self.schema, example, [name], width=90),
        }

    def _changed(self, row: int) -> dict[str, Any]:
        """The reasons are the parts of the row's score that adapting added in favour of its new label."""
        parts = self._parts(row)
        added = parts[parts["source"].isin(["local", "scope"]) & (parts["contribution"] > 0)]
        added = added.groupby("feature", sort=False).agg({"contribution": "sum", "source": "first"})
        added = added.nlargest(REASONS, "contribution")
        added = added[added["contribution"] >= 0.1 * added["contribution"].max()]
        reasons = [(name[:80], value) for name, value in added["contribution"].items()]
        return self._row(row, added.index[added["source"] != "scope"].tolist()) | {"reasons": reasons}

    def _row(self, row: int, marked: list[str]) -> dict[str, Any]:
        first, second = self._leading(row)
        flat = int(self.flat_labels[row])
        return {
            "id": self._id(row),
            "label": (first, float(self.proba[row, first])),
            "runner_up": (second, float(self.proba[row, second])),
            "flat": (flat, float(self.flat_proba[row, flat])),
            "fields": excerpt(self.inputs, self.schema, row, marked, width=280),
        }

    def _parts(self, row: int) -> pd.DataFrame:
        return explain_row(self.scope, row, None)

    def _leading(self, row: int) -> list[int]:
        return list(np.argsort(-self.proba[row], kind="stable")[:2].tolist())

    def _id(self, row: int) -> str:
        return str(self.ids[row])[:80]

    def window(self, times: Any) -> dict[str, Any]:
        names = self.scope.local_names
        tracked = [
            (names[i][:80], int(self.favours[i]), bool(self.is_new[i]), float(self.influence[i]))
            for i in leading(self.ranked, self.is_new, TRACKED)
        ]
        return {"first": str(times.min()), "last": str(times.max()), "tracked": tracked}
