"""The parts of health, review and suggestions that differ for tags. A row is wrong if any of its tags is."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, KnownLabels
from pp_scope.features.tags import given_tags
from pp_scope.scope import health
from pp_scope.scope.error import DEVIATIONS, Estimate
from pp_scope.scope.health import Drawn, Intervals, labels_by_row
from pp_scope.scope.tags.solution import TagSolution


@health.drawn_labels.register(TagSolution)
def _drawn(scope: TagSolution, labels: KnownLabels | None, rows: Integers) -> Drawn:
    """A row that has a tag which the model lacks is wrong."""
    everyone = Alignment(len(scope.proba))
    if getattr(labels, "ndim", 1) == 2 or isinstance(labels, list):
        labels = given_tags(labels, scope.classes, everyone, "random_labels").cells(scope.classes)
    given = given_tags(labels_by_row(scope, labels, rows), scope.classes, everyone, "random_labels")
    if scope.known[given.labelled].any():
        raise InputError("`random_labels` has a row whose tags were given as known, so its prediction tests nothing")
    if np.isnan(given.matrix[given.labelled]).any():
        raise InputError("`random_labels` must give all of a row's tags, or its error would seem too low")
    return {
        "wrong": {
            int(row): bool(wrong) for row, wrong in pd.Series(given.wrong(scope.indicator))[given.labelled].items()
        },
        "counts": (given.matrix == 1).sum(axis=0),
        "strangers": [str(tags[0]) for tags in given.strangers.values()],
    }


@health.mix_intervals.register(TagSolution)
def _mix_intervals(scope: TagSolution, rows: Integers, estimate: Estimate) -> Intervals:
    """A tag's log-odds may be off in all rows alike, as far as held-out scopes' were; and the rows are a sample."""
    misses, rules = scope.experience.trials.get("share_miss", np.zeros(0)), scope.rules
    scatter = np.sqrt(
        (rules.scatter_scopes * rules.tag_scatter**2 + misses @ misses) / (rules.scatter_scopes + len(misses))
    )
    low, high = (expit(logit(scope.proba[rows]) + side * DEVIATIONS * scatter) for side in (-1, 1))
    free = np.isnan(scope.network.known[rows]).any(axis=0)
    low = np.maximum(low.sum(axis=0) - DEVIATIONS * np.sqrt((low - low**2).sum(axis=0)), 0) / len(rows)
    high = np.minimum((high.sum(axis=0) + DEVIATIONS * np.sqrt((high - high**2).sum(axis=0) + free)) / len(rows), 1)
    return dict(zip(map(str, scope.classes), zip(low.tolist(), high.tolist(), strict=True), strict=True))
