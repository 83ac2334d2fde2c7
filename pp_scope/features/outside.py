"""What another model said about each row: probabilities, logits, its likeliest classes, or one hard answer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.answers import answer_positions, distinct_classes
from pp_scope.features.inputs import to_pandas
from pp_scope.features.kinds import Integers, Labels, Mask, PerRow
from pp_scope.features.labels import cells
from pp_scope.features.score_forms import labelled_scores, score_matrix, score_table
from pp_scope.network import Floats
from pp_scope.scores import checked_probabilities, probabilities_of_logits


@dataclass(frozen=True)
class Outside:
    """Checked: either ``proba`` (n, K), with NaN where the model failed, or class positions, with −1 for none."""

    proba: Floats | None = None
    answers: Integers | None = None
    accuracy: float | None = None

    @property
    def unanswered(self) -> Mask:
        """The rows about which the model said nothing."""
        return np.isnan(self.proba[:, 0]) if self.proba is not None else np.asarray(self.answers) < 0


@dataclass(frozen=True)
class OutsideArguments:
    """``base_proba``, ``base_labels``, ``base_accuracy`` and ``base_logits``, as the user gave them."""

    proba: PerRow | None = None
    labels: PerRow | None = None
    accuracy: float | None = None
    logits: PerRow | None = None
    _doubts: list[str] = field(default_factory=list, init=False, compare=False)  # from `classes`, for `read` to tell

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.proba, self.labels, self.logits)) > 1:
            raise InputError("give only one of `base_proba`, `base_logits` and `base_labels`")
        if self.accuracy is not None and self.labels is None:
            raise InputError("`base_accuracy` is the share of `base_labels` that are right, so it needs them")
        if self.accuracy is not None and not (isinstance(self.accuracy, Real) and 0 < self.accuracy <= 1):
            raise InputError(f"`base_accuracy` must be above 0 and at most 1, such as 0.9; got {self.accuracy!r}")
        for name in ("proba", "labels", "logits"):  # They may be read twice: for their classes, and then in full.
            if isinstance(given := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(given))

    def __bool__(self) -> bool:
        return any(given is not None for given in (self.proba, self.labels, self.logits))

    def classes(self) -> Labels:
        """The classes that these imply, for a classifier that was never fitted."""
        if self.labels is not None:
            answers = getattr(labels := to_pandas(self.labels), "array", labels)
            if isinstance(answers, pd.Categorical):
                return distinct_classes(answers.categories.tolist(), "base_labels")
            return distinct_classes(cells(labels, "base_labels"), "base_labels", self._doubts.append)
        name, scores = self._scores()
        if isinstance(scores := to_pandas(scores), pd.DataFrame) and scores.shape[1] > 1:
            return scores.columns.to_numpy()
        if (listed := labelled_scores(scores, name)) is not None:
            return distinct_classes([label for row in listed for label, _ in row], name, self._doubts.append)
        return np.arange(max(score_matrix(scores, name).shape[1], 2))

    def read(self, classes: Labels, rows: Alignment) -> Outside | None:
        """Checked, in the order of the classes and of X's rows."""
        for doubt in self._doubts:
            rows.note(doubt)
        if self.labels is not None:
            if self.accuracy is not None and self.accuracy <= 1 / len(classes):
                raise InputError(f"`base_accuracy` is {self.accuracy}, no better than a guess among the classes")
            answers = cells(rows.align(self.labels, "base_labels", sparse=True), "base_labels")
            return Outside(answers=answer_positions(answers, classes, "base_labels", rows), accuracy=self.accuracy)
        if not self:
            return None
        name, scores = self._scores()
        are_logits = self.logits is not None
        values = score_table(rows.align(scores, name), classes, name, rows, np.logaddexp if are_logits else np.add)
        if len(classes) == 2 and values.shape[1] == 1:  # the second class's probability, or its log-odds
            values = np.hstack([np.where(np.isnan(values), np.nan, 0.0) if are_logits else 1 - values, values])
        if values.shape[1] != len(classes):
            raise InputError(f"{name} must have a column for each of {len(classes)} classes; got {values.shape}")
        check = probabilities_of_logits if are_logits else checked_probabilities
        return Outside(check(values, lambda row: f"{name}, row {row}"))

    def _scores(self) -> tuple[str, PerRow]:
        return ("base_proba", self.proba) if self.logits is None else ("base_logits", self.logits)
