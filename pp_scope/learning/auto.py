"""The default preset, and `flat`, which is its global model alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pp_scope.features.rows import Rows
from pp_scope.features.weighting import FeatureMap, tf_idf
from pp_scope.learning.linear import Linear, as_scores
from pp_scope.learning.local import local_features
from pp_scope.learning.recipe import Evidence, Plan, Training, check_options
from pp_scope.network import Network


@dataclass(frozen=True)
class Auto:
    flat: Linear | None = None
    row_counts: Any = None

    def expand(self, rows: Rows) -> Rows:
        return rows

    def plan(self, evidence: Evidence) -> Plan:
        rows, settings, scores = evidence.rows, evidence.settings, as_scores(evidence.logits)
        if settings.preset == "flat" or settings.strength == 0:
            return Plan(Network(scores, np.zeros((rows.n_rows, 0)), known_labels=evidence.known_labels))
        local = local_features(rows, settings.local_columns)
        features = local.transform(rows)
        network = Network(
            scores,
            features,
            prior_variance=np.bincount(features.indices, minlength=len(local)) ** -0.25,
            centre=True,
            intercept_variance=2 / evidence.logits.size,
            known_labels=evidence.known_labels,
        )
        return Plan(network.with_strength(settings.strength or 1 + np.sqrt(rows.n_rows / 400)), local)


def fit(training: Training) -> Auto:
    from sklearn.linear_model import LogisticRegression

    check_options(training.settings, [])
    blocks = training.rows.blocks
    features = FeatureMap(tuple(tf_idf(key, block, block.row_counts > 0) for key, block in blocks.items()))
    matrix = features.transform(training.rows)
    model = LogisticRegression(C=training.settings.C or 1000, class_weight="balanced", max_iter=1000)
    model.fit(matrix, training.labels)
    weights, intercept = model.coef_.T, model.intercept_
    if training.n_classes == 2:
        weights, intercept = weights * [-0.5, 0.5], intercept * [-0.5, 0.5]
    return Auto(Linear(features, weights, intercept), np.bincount(matrix.indices, minlength=len(features)))
