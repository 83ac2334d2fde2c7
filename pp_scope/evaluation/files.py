"""`compare`, on labelled files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pp_scope.batch.roles import Roles, TrainingRoles
from pp_scope.batch.training import read_labelled, read_tables, read_validation
from pp_scope.estimator import ScopeClassifier
from pp_scope.evaluation.comparison import compare
from pp_scope.evaluation.result import Comparison
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.probabilities import probability_columns, read_probabilities
from pp_scope.spellings import Classes
from pp_scope.tagger import TagClassifier


def compare_files(
    sources: PathLike | Sequence[PathLike],
    roles: TrainingRoles,
    options: ReadOptions | None = None,
    *,
    estimator: ScopeClassifier | None = None,
    base: Roles | None = None,
    validation: PathLike | None = None,
    rare: str | None = None,
    **settings: Any,
) -> Comparison:
    """What ``pp-scope compare`` does. ``roles`` names the scope or the time, and ``settings`` go to `compare`.

    ``base`` names the columns of another classifier's answers, which are then never inputs.
    """
    tables, base = read_tables(sources, roles, options), base or Roles()
    scores = base.base_proba or base.base_logits
    reserved = [*probability_columns(tables[0], scores).values(), *filter(None, [base.base_label])]
    rows = read_labelled(tables, roles, reserved)
    classes = sorted(set(rows.y))
    if scores:
        frames = [read_probabilities(table, scores, classes, logits=bool(base.base_logits)) for table in rows.tables]
        settings["base_proba"] = pd.concat(frames, ignore_index=True)
    if base.base_label:
        answers = [table.categories(table.column(base.base_label, "`base_label`")) for table in rows.tables]
        settings |= {"base_labels": np.concatenate(answers), "base_accuracy": base.base_accuracy}
    return compare(
        rows.X,
        rows.y,
        rows.scopes,
        times=rows.times,
        estimator=clone(estimator or (TagClassifier if roles.tags else ScopeClassifier)()).set_params(
            **rows.columns.estimator_options()
        ),
        sample_weight=rows.weights,
        validation=read_validation(validation, rows, roles, options),
        rare=rare and Classes(classes).require(rare, "`rare`"),
        exact_labels=True,  # They were settled in reading.
        **settings,
    )
