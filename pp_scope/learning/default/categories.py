"""The prior variances of a table's local categories. Each column gets its own, from the scope itself."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import fdtri

from pp_scope.features.blocks import FeatureRows, presence
from pp_scope.features.weighting import FeatureMap
from pp_scope.network import Floats

#: The coupling of a large category's rows, per unit of calibrated logits. At about 1, a category's class mix
#: acts as the prior of its rows; much more, and its majority would overrule them.
STRENGTH = 1.5
_LARGEST_SCALE = 4.0
#: A category of this many rows has half that.
HALF_ROWS = 10
_LEVEL = 0.01


def category_variances(local: FeatureMap, rows: FeatureRows, proba: Floats, scale: float) -> Floats:
    """σ² for each local feature, and zero for all but categories.

    A column that has nothing to do with the classes, such as a cost centre, must not couple its rows. So its
    variance follows how much the flat probabilities differ between its categories, beyond chance.
    ``scale`` is the factor by which calibrated logits were multiplied for the network.
    """
    variances, strength = [np.zeros(0)], STRENGTH * np.clip(scale, 1, _LARGEST_SCALE)
    for part in local.parts:
        block, variance = rows.blocks[part.block], np.zeros(len(part.names))
        if block.kind == "categories":
            members = presence(part.transform(block))
            variance = strength * _reliability(members, proba) / (members.sum(axis=0) + HALF_ROWS)
        variances.append(variance)
    return np.concatenate(variances)


def _reliability(members: sparse.csr_array, proba: Floats) -> float:
    """1 − F*/F, or zero: F is that of an analysis of variance, and F* its critical value."""
    sizes, held = members.sum(axis=0), members.sum(axis=1) > 0
    means = members.T @ proba / sizes[:, None]
    between = sizes @ ((means - proba[held].mean(axis=0)) ** 2).sum(axis=1)
    within = ((proba - members @ means)[held] ** 2).sum()
    freedom = len(sizes) - 1, held.sum() - len(sizes)
    if not min(freedom) or between < 1e-12:
        return 0.0
    return max(0.0, 1 - fdtri(*freedom, 1 - _LEVEL) * (within / freedom[1]) / (between / freedom[0]))
