"""Training's measurements column by column and in a plane, against which a scope's are set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pp_scope.features.gauge import Values, filled, group_means
from pp_scope.features.kinds import Integers
from pp_scope.learning.measurements.space import Space
from pp_scope.network import Floats

#: A picture shows at most this many rows of training, and as many of a scope.
PICTURED_ROWS = 600


@dataclass(frozen=True)
class Profile:
    """``plane`` (d, 2) holds the directions that part the classes best, and ``picture`` some training rows in it."""

    means: Floats  # (K, columns), of each class
    counts: Floats  # (K,)
    deviation: Floats  # (columns,), within a class and scope
    usual: Floats  # (columns,), the root mean square of the training scopes' shifts; NaN with one scope
    plane: Floats
    picture: Values
    picture_labels: Integers

    @classmethod
    def learn(cls, values: Values, points: Values, labels: Integers, scopes: Integers, space: Space) -> Profile:
        values, scopes = filled(values), np.unique(scopes, return_inverse=True)[1]
        means = group_means(values, labels)
        shifts = group_means(residuals := values - means[labels], scopes)
        usual = shifts.std(axis=0, ddof=1) if len(shifts) > 1 else np.full(values.shape[1], np.nan)
        # Two classes differ along one line. The second direction is then that in which scopes move most.
        spread = space.between(np.full(len(means), 1 / len(means))) + 1e-4 * np.diag(space.shift_variance + 1e-3)
        plane = np.pad(np.linalg.eigh(spread)[1][:, ::-1], ((0, 0), (0, 1)))[:, :2]
        shown = np.random.default_rng(0).permutation(len(labels))[:PICTURED_ROWS]
        deviation, picture = (residuals - shifts[scopes]).std(axis=0), (points[shown] @ plane).astype(np.float32)
        return cls(
            means.astype(float),
            np.bincount(labels).astype(float),
            deviation * 1.0,
            usual * 1.0,
            plane,
            picture,
            labels[shown],
        )


@dataclass(frozen=True)
class Moved:
    """Each column's ``mean``, ``variance`` and filled cells; and some ``rows`` in training's plane.

    They are there ``before`` adapting, and ``after`` each has been taken back by the move of its class, if any.
    """

    mean: Floats
    variance: Floats
    counts: Integers
    rows: Integers
    before: Floats
    after: Floats | None
