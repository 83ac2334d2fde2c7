"""How much each feature has to do with the classes."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pp_scope.features.blocks import presence
from pp_scope.network import Floats


def relevance(values: sparse.csr_array, memberships: Floats) -> Floats:
    """The standard deviation, over the classes, of the log of each feature's smoothed rate in the class.

    With two classes this is half the size of naive Bayes' log-count ratio. ``memberships`` is (n, K):
    labels as indicators, or probabilities. Every feature is worth a little, so that none is lost.
    """
    counts = presence(values).T @ memberships + 1
    return np.log(counts / counts.sum(axis=0)).std(axis=1) + 1e-3
