"""The *channels* on which EP and Gibbs work.

Two classes have one, the log-odds of +1, whose weights are w = 2λ with prior variance τ² = 4σ². K classes have K,
the logits, with independent weights of variance τ² = Kσ²: the direction that this adds to the prior moves all logits
alike, and no label feels it.
"""

import numpy as np
from numpy.typing import ArrayLike

from pp_scope.network import Floats


def to_channels(per_class: Floats) -> Floats:
    """Logits or weights, with a column for each channel in place of each class."""
    return per_class[:, 1:] - per_class[:, :1] if per_class.shape[1] == 2 else per_class


def from_channels(channels: ArrayLike) -> Floats:
    """The reverse, on the last axis, in float64. With two classes, what both shared is in no channel."""
    values = np.asarray(channels, dtype=np.float64)
    return np.concatenate([-values, values], axis=-1) / 2 if values.shape[-1] == 1 else values


def variance_factor(n_classes: int) -> float:
    """τ² / σ²."""
    return 4.0 if n_classes == 2 else float(n_classes)


def class_variances(variance: Floats, widening: Floats) -> Floats:
    """The variances of λ, (D, K), from the prior's σ² and each channel's variance over its prior's."""
    n_channels = widening.shape[1]
    # λ = w/2 for two classes; for K, the direction that moves all logits alike is taken out again.
    return variance[:, None] * (np.tile(widening, 2) if n_channels == 1 else n_channels * widening - 1)
