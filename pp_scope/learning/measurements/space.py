"""The few directions in which measurements are modelled, and how far the training scopes moved along each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from pp_scope.features.gauge import Values, group_means, leading_directions
from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

#: Beside the differences between the classes, this many directions are kept: those in which rows vary most.
_FURTHER_DIRECTIONS = 31
#: In a table wider than that, a column is noise unless classes or scopes differ in it at this level.
_NOISE_LEVEL = 0.01
#: This share of a column's mean variance is added to every direction's, so that the faint ones are not magnified.
_RIDGE = 0.1
#: A class with this many rows in a scope counts half as much as a large one.
_FEW_ROWS = 10
#: The range of the steadiness.
_STEADINESS = 1.0, 250.0
_ROUNDS = 12


@dataclass(frozen=True)
class Space:
    """points = readings @ projection, in which a class's rows have about unit variance within a scope.

    The axes are those along which the training scopes' shifts, and their classes' own moves, are uncorrelated.
    """

    projection: Values  # (columns, d)
    centres: Floats  # (K, d), m
    within: Floats  # (d, d), the covariance within a class and scope
    shift_variance: Floats  # (d,), of the training scopes' b
    centre_variance: Floats  # (d,), of their δ
    mix: Floats  # (K,)
    scopes: int
    rows: int
    steadiness: float  # the rows for each class that ``mix`` is worth, by how the training scopes' mixes varied

    @classmethod
    def learn(cls, values: Values, labels: Integers, scopes: Integers) -> Space:
        """By least squares on the mean of each class in each scope. Every class up to the last must have a row."""
        scopes = np.unique(scopes, return_inverse=True)[1]
        n_classes, n_scopes = labels.max() + 1, scopes.max() + 1
        found, cells, sizes = np.unique(scopes * n_classes + labels, return_inverse=True, return_counts=True)
        (scope_of, class_of), means = np.divmod(found, n_classes), group_means(values, cells)
        weights, shifts = sizes / (sizes + _FEW_ROWS), np.zeros((n_scopes, values.shape[1]), np.float32)
        for _ in range(_ROUNDS):
            centres = group_means(means - shifts[scope_of], class_of, weights)
            shifts = group_means(means - centres[class_of], scope_of, weights, extra=0.1 * weights.mean())
            shifts -= shifts.mean(axis=0)
        moves = means - centres[class_of] - shifts[scope_of]
        # A lone row cannot tell its class's move from its own noise, and is taken for noise.
        residuals = values - (means - moves * (sizes == 1)[:, None])[cells]
        residuals /= max(len(values) - int((sizes > 1).sum()), 1) ** 0.5

        kept = np.ones(values.shape[1], bool)
        if len(kept) > n_classes - 1 + _FURTHER_DIRECTIONS:
            kept = _informative(values, residuals, len(found), n_classes)
        spread = np.vstack([residuals, shifts / np.sqrt(n_scopes, dtype=np.float32)])
        basis = np.zeros((len(kept), min(kept.sum(), n_classes - 1 + _FURTHER_DIRECTIONS)), np.float32)
        differences = (centres - centres.mean(axis=0))[1:, kept].T
        basis[kept] = leading_directions(spread if kept.all() else spread[:, kept], _FURTHER_DIRECTIONS, differences)
        narrow = (residuals @ basis).astype(float)
        variances, axes = np.linalg.eigh(within := narrow.T @ narrow)
        ridge = _RIDGE * max(float(np.einsum("nc,nc->c", residuals, residuals)[kept].mean()), 1e-3)
        whiten = axes / np.sqrt(np.maximum(variances, 0) + ridge)

        shifted, moved = shifts @ basis @ whiten, moves @ basis @ whiten
        shared = shifted.T @ shifted / max(n_scopes - 1, 1)
        own = weights * moved.T @ moved / weights.sum() / max((1 - 1 / n_scopes) * (1 - 1 / n_classes), 0.25)
        axes = np.linalg.eigh(shared + own)[1][:, ::-1]
        whiten, mix = whiten @ axes, np.bincount(labels) / len(labels)
        shared, own = (np.maximum(np.diag(axes.T @ each @ axes), 0) for each in (shared, own))
        projection = (basis @ whiten).astype(np.float32)
        centres = (centres @ projection).astype(float)
        counts = np.bincount(found, sizes, n_scopes * n_classes).reshape(n_scopes, n_classes)
        counted = int(n_scopes), len(values), _steadiness(counts.astype(float))
        return cls(projection, centres, whiten.T @ within @ whiten, shared, own, mix, *counted)

    def evening(self, half: float) -> Floats:
        """What takes training's mix out of a mixture's logits: all of it, but for as much as its scopes agreed on."""
        return -np.log(self.mix * len(self.mix)) * half / (half + self.steadiness)

    def between(self, mix: Floats) -> Floats:
        """The covariance of the centres under this class mix."""
        centred = self.centres - mix @ self.centres
        return mix * centred.T @ centred


def _steadiness(counts: Floats) -> float:
    """A Dirichlet's concentration for each class, by its moments. A lone scope is set against equal classes."""
    (n_scopes, n_classes), sizes = counts.shape, counts.sum(axis=1)
    mix = counts.sum(axis=0) / sizes.sum() if n_scopes > 1 else np.full(n_classes, 1 / n_classes)
    departure = sizes @ ((counts / sizes[:, None] - mix) ** 2).sum(axis=1) / (1 - mix @ mix)
    spare = max(n_scopes - 1, 1)
    share = (departure - spare) / (sizes.sum() * spare / n_scopes)  # What sampling explains is taken off.
    return float(np.clip((1 / max(share, 1e-9) - 1) / n_classes, *_STEADINESS))


def _informative(values: Values, residuals: Values, n_cells: int, n_classes: int) -> Mask:
    """By an F test of the cells' means. The clearest few columns stay in any case."""
    within, spare = np.einsum("nc,nc->c", residuals, residuals), max(len(values) - n_cells, 1)
    ratios = (len(values) * values.var(axis=0) - spare * within) / max(n_cells - 1, 1) / (within + 1e-9)
    clearest = ratios >= np.sort(ratios)[-max(n_classes, 8)]
    return clearest | (fdtrc(max(n_cells - 1, 1), spare, np.maximum(ratios, 0)) < _NOISE_LEVEL)
