"""How good some tags are. The arguments are (n, T)."""

from __future__ import annotations

import numpy as np

from pp_scope.features.kinds import Mask
from pp_scope.network import Floats


def f1(truth: Mask, chosen: Mask) -> float:
    """Over all the cells given, so micro-F1 for a matrix. It is 1 if there was nothing to find, and nothing chosen."""
    return float(2 * (truth & chosen).sum() / total) if (total := truth.sum() + chosen.sum()) else 1.0


def average_precision(truth: Mask, scores: Floats) -> Floats:
    """Each tag's, as scikit-learn defines it: rows of equal score enter together. NaN for a tag that no row has."""
    order = np.argsort(-scores, axis=0)
    ranked, hits = (np.take_along_axis(each, order, axis=0) for each in (scores, truth))
    ranks = np.arange(len(ranked))[:, None]
    last = np.vstack([ranked[1:] != ranked[:-1], np.ones((1, ranked.shape[1]), bool)])
    ends = np.minimum.accumulate(np.where(last, ranks, len(ranked))[::-1], axis=0)[::-1]
    precision = np.take_along_axis(hits.cumsum(axis=0) / (ranks + 1), ends, axis=0)
    return (precision * hits).sum(axis=0) / np.where(hits.any(axis=0), hits.sum(axis=0), np.nan)
