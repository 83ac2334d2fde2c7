"""How strongly to couple a scope's rows, judged with no labels. docs/default.md gives the reasons."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from pp_scope.features.blocks import presence
from pp_scope.inference.trust import trusted_strength
from pp_scope.network import Design, Floats, Network


@dataclass(frozen=True)
class StrengthRule:
    """ρ = weakest · maturity(rows) + min(rows / rows_per_unit, most) · support, where support runs from 0 to 1.

    Support begins where `alignment` passes ``least_alignment``, and is full ``ramp`` above that. An uneven class
    mix raises that bar, by ``imbalance_cost`` for a scope of one class. Beyond four classes support is cut by
    (4 / K)²: alignment vouches only for the strongest divisions, and strong coupling merges the classes within them.
    ρ never leaves the range where EP is trusted, which binds on small scopes of many classes.
    """

    weakest: float = 0.4
    rows_per_unit: float = 175.0
    most: float = 12.0
    least_alignment: float = 0.87
    ramp: float = 0.05
    imbalance_cost: float = 0.115

    def __call__(self, rows: float, alignment: float, imbalance: float, n_classes: int) -> float:
        support = np.clip((alignment - self.least_alignment - self.imbalance_cost * imbalance) / self.ramp, 0, 1)
        support *= min(4 / n_classes, 1) ** 2
        wanted = self.weakest * maturity(rows) + min(rows / self.rows_per_unit, self.most) * support
        return float(min(wanted, trusted_strength(rows, n_classes)))


def maturity(rows: float) -> float:
    """From 0 to 1: a handful of rows says little about the class mix, and centring them forces a split."""
    return rows / (rows + 10)


def alignment(network: Network, logits: Floats) -> float:
    """How nearly the way that the logits divide the rows is the scope's strongest division: at most 1.

    The logits are passed once through the couplings, which averages out each row's own noise. This is the
    Rayleigh quotient of the result, over ρ. Strong coupling pulls the labels toward the strongest division.
    """
    smoothed = _couple(network.design, _centred(logits, network.row_weights))
    length = (smoothed**2).sum() * network.coupling_strength
    return float((smoothed * _couple(network.design, smoothed)).sum() / length) if length else 0.0


def imbalance(logits: Floats, row_weights: Floats) -> float:
    """The distance of the mean probabilities from an even mix: 0 when even, and 1 for one class."""
    mix, n_classes = np.average(softmax(logits, axis=1), axis=0, weights=row_weights), logits.shape[1]
    return float(np.sqrt(((mix - 1 / n_classes) ** 2).sum() * n_classes / (n_classes - 1)))


def agreement(features: sparse.csr_array, logits: Floats, row_weights: Floats) -> float:
    """The correlation between each row's logits and those of the rows that share its features.

    Only the presence of a feature counts. Its value was chosen with these logits, and would flatter them.
    """
    held = presence(features)
    counts = np.maximum(row_weights @ held, 1)
    weights = row_weights / np.sqrt(np.maximum(np.diff(held.indptr), 1))
    values = sparse.csr_array((np.repeat(weights, np.diff(held.indptr)), held.indices, held.indptr), held.shape)
    design = Design(values, weights, np.zeros(len(counts)), np.zeros(0), 1 / counts)
    own = _centred(logits, weights)
    others = _couple(design, own)
    length = np.linalg.norm(own) * np.linalg.norm(others)
    return float((own * others).sum() / length) if length > 1e-12 else 0.0


def _centred(logits: Floats, row_weights: Floats) -> Floats:
    return (logits - np.average(logits, axis=0, weights=row_weights)) * (row_weights > 0)[:, None]


def _couple(design: Design, rows: Floats) -> Floats:
    """What the other rows say to each row, through the features that they share."""
    return design.dot(design.variance[:, None] * design.transpose_dot(rows)) - design.self_couplings()[:, None] * rows
