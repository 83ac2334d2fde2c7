"""Known labels update a copy of γ, and give the scope's own words a weight."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from pp_scope.features.blocks import BAGS, FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.weighting import FeatureMap, side_by_side, tf_idf
from pp_scope.learning.linear import Linear
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats


def fit_update(
    groups: Sequence[tuple[FeatureMap, Floats | Integers]],
    rows: FeatureRows,
    logits: Floats,
    scale: float,
    known: Mapping[int, int],
    rules: Rules,
) -> Linear:
    """The most probable change to γ, under a Gaussian prior around the trained γ.

    Each of ``groups`` is some features, and the number of rows that held each. The training data enters only through
    those and γ: a weight that many rows settled moves less.
    ``scale`` brings ``logits`` to the spread that the priors assume, however confident their source.
    """
    from scipy.optimize import minimize

    positions, n_classes = sorted(known), logits.shape[1]
    features = FeatureMap(tuple(part for group, _ in groups for part in group.parts))
    matrices = [group.transform(rows)[positions] for group, _ in groups]
    # A table's rows are longer than a text's, and would otherwise get a looser prior.
    lengths = [max(1.0, (each.data**2).sum() / len(positions)) for each in matrices]
    firmness = [
        length * (1 + counts / rules.known_halving_rows) for length, (_, counts) in zip(lengths, groups, strict=True)
    ]
    matrix = side_by_side(matrices)
    used = np.unique(matrix.indices)
    deviation = np.sqrt(rules.known_variance / np.concatenate(firmness)[used])
    start, targets = scale * logits[positions], np.eye(n_classes)[[known[row] for row in positions]]
    intercept_deviation = np.sqrt(intercept_variance(softmax(start, axis=1), targets, rules))
    constant = sparse.csr_array(np.full((len(positions), 1), intercept_deviation))
    design = sparse.hstack([matrix[:, used].multiply(deviation[None, :]), constant], format="csr")

    def loss(whitened: Floats) -> tuple[float, Floats]:
        fitted = log_softmax(start + design @ whitened.reshape(-1, n_classes), axis=1)
        gradient = (design.T @ (np.exp(fitted) - targets)).ravel() + whitened
        return whitened @ whitened / 2 - (targets * fitted).sum(), gradient

    best = minimize(loss, np.zeros(design.shape[1] * n_classes), jac=True, method="L-BFGS-B", tol=1e-12)
    change, weights = best.x.reshape(-1, n_classes) / scale, np.zeros((len(features), n_classes))
    weights[used] = deviation[:, None] * change[:-1]
    return Linear(features, weights, intercept_deviation * change[-1])


def scope_words(
    rows: FeatureRows, in_training: Mapping[str, Floats], left_out: Mapping[str, Mask]
) -> Iterator[tuple[FeatureMap, Floats]]:
    """The words that two rows share, by the scope's own IDF, and the training rows that held each.

    γ has no weight for a new word, and next to no room for one that had nothing to do with the classes in training.
    """
    for key, counts in in_training.items():
        if (block := rows.blocks[key]).kind in BAGS:
            chosen = (block.row_counts >= 2) & ~left_out.get(key, np.False_)
            yield FeatureMap((tf_idf(key, block, chosen),)), counts[chosen]


def intercept_variance(proba: Floats, targets: Floats, rules: Rules) -> float:
    """Wider where the known labels' class counts are further from the predicted ones than chance explains.

    Their difference has the covariance H + τ²H², where H is that of the counts, and τ² follows by its moments.
    """
    surplus, chance = (targets - proba).sum(axis=0), np.diag(proba.sum(axis=0)) - proba.T @ proba
    variance = (surplus @ surplus - np.trace(chance)) / max((chance**2).sum(), 1e-12)
    return float(np.clip(variance, *rules.known_intercept_variances))
