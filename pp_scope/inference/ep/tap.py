"""Adaptive TAP over groups of 0/1 variables. docs/inference.md derives it.

For log p(s) = b·s + ½ sᵀJs, with means m, group g has the distribution

    p(s_g) ∝ exp{ s_g·(b + J m)_g + ½ (s_g − m_g)ᵀ (J_gg + V_g) (s_g − m_g) }

V_g is the covariance of the field that the other groups would put on g if g were not there. It is whatever makes
that distribution's covariance χ_g equal to g's block of the linear response (χ⁻¹ + V − J between groups)⁻¹.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pp_scope.network import Floats, Indices

#: Variables coupled more strongly than this share a group, up to a size whose states are all enumerated.
_JOIN_ABOVE, _MAX_GROUP = 0.5, 10
#: Each round settles the means, and then updates V at the cost of one inverse.
_MAX_ROUNDS, _MAX_STEPS = 12, 300
#: The rounds end when one moves no mean by more than the first; the steps, by more than the second.
_ROUND_TOLERANCE, _STEP_TOLERANCE = 5e-3, 2e-4
#: The share of each update that is taken.
_MEAN_DAMPING, _FIELD_DAMPING = 0.7, 0.8
_MOMENTUM = 0.7
#: Added to each variance, so that a certain variable has an inverse.
_JITTER = 1e-7


class Moments(NamedTuple):
    means: Floats
    covariance: Floats  # within groups; zero between them


class _Groups:
    """All the groups of one size. ``members`` is (groups, size)."""

    def __init__(self, members: Indices, owners: Indices, couplings: Floats) -> None:
        self.members, self.block = members, (members[:, :, None], members[:, None, :])
        size = members.shape[1]
        self.states = np.array(list(product((0.0, 1.0), repeat=size)))
        self.pairs = (self.states[:, :, None] * self.states[:, None, :]).reshape(len(self.states), -1)
        rivals = (owners[self.block[0]] == owners[self.block[1]]) & ~np.eye(size, dtype=bool)
        self.ruled_out = np.where(rivals.reshape(len(members), -1) @ self.pairs.T > 0, -np.inf, 0.0)
        self.inner = couplings[self.block]
        self.field_covariance = np.zeros_like(self.inner)

    def distribution(self, fields: Floats, means: Floats) -> Floats:
        """(groups, states), given b + J m and m."""
        reaction = self.inner + self.field_covariance
        linear = fields[self.members] - np.einsum("gab,gb->ga", reaction, means[self.members])
        energy = linear @ self.states.T + reaction.reshape(len(linear), -1) @ self.pairs.T / 2 + self.ruled_out
        mass = np.exp(energy - energy.max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)

    def covariance(self, fields: Floats, means: Floats) -> Floats:
        """χ, (groups, size, size)."""
        mass = self.distribution(fields, means)
        first, second = mass @ self.states, (mass @ self.pairs).reshape(self.inner.shape)
        return second - first[:, :, None] * first[:, None, :]

    def precision(self, fields: Floats, means: Floats) -> Floats:
        """χ⁻¹ + V."""
        jitter = _JITTER * np.eye(self.members.shape[1])
        return np.linalg.inv(self.covariance(fields, means) + jitter) + self.field_covariance


def adaptive_tap(bias: Floats, couplings: Floats, owners: Indices, start: Floats) -> Moments | None:
    """The variables' moments, found from ``start``, or None if they do not settle.

    Variables with the same owner exclude each other, and have no coupling. Each owner has only a few.
    """
    groups = [_Groups(members, owners, couplings) for members in _group(couplings, owners)]
    means = _settle(groups, bias, couplings, start)
    for _ in range(_MAX_ROUNDS):
        if means is None or not _update_field_covariances(groups, bias + couplings @ means, couplings, means):
            return None
        last, means = means, _settle(groups, bias, couplings, means)
        if means is not None and np.abs(means - last).max() < _ROUND_TOLERANCE:
            covariance = np.zeros_like(couplings)
            for each in groups:
                covariance[each.block] = each.covariance(bias + couplings @ means, means)
            return Moments(means, covariance)
    return None


def _group(couplings: Floats, owners: Indices) -> list[Indices]:
    """Join owners, the most strongly coupled first. Returns the members of all the groups of each size."""
    group_of = np.unique(owners, return_inverse=True)[1]
    first, second = np.nonzero(np.triu(np.abs(couplings) > _JOIN_ABOVE))
    sizes = np.bincount(group_of)
    for pair in np.argsort(-np.abs(couplings[first, second]), kind="stable")[: 4 * len(owners)]:
        kept, joined = group_of[first[pair]], group_of[second[pair]]
        if kept != joined and sizes[kept] + sizes[joined] <= _MAX_GROUP:
            group_of[group_of == joined] = kept
            sizes[kept] += sizes[joined]
    order = np.argsort(group_of, kind="stable")
    size_of = sizes[group_of[order]]
    return [order[size_of == size].reshape(-1, size) for size in np.unique(size_of)]


def _settle(groups: list[_Groups], bias: Floats, couplings: Floats, means: Floats) -> Floats | None:
    """Iterate the means at a fixed V."""
    velocity, last, step = np.zeros_like(means), np.zeros_like(means), _MEAN_DAMPING
    for _ in range(_MAX_STEPS):
        fields, proposal = bias + couplings @ means, np.empty_like(means)
        for each in groups:
            proposal[each.members] = each.distribution(fields, means) @ each.states
        change = proposal - means
        if np.abs(change).max() < _STEP_TOLERANCE:
            return proposal
        # As in EP's own step rule: a shorter step while the updates oscillate, and momentum while they drift.
        step = step / 2 if change @ last < -(last @ last) / 2 else min(1.1 * step, _MEAN_DAMPING)
        velocity = step * change + _MOMENTUM * velocity * (change @ velocity > 0)
        means, last = np.clip(means + velocity, 0, 1), change
    return None


def _update_field_covariances(groups: list[_Groups], fields: Floats, couplings: Floats, means: Floats) -> bool:
    """Move each V towards the value that the linear response implies. False if the means are not a stable point."""
    curvature, precisions = -couplings, [each.precision(fields, means) for each in groups]
    for each, precision in zip(groups, precisions, strict=True):
        curvature[each.block] = precision
    factor, failed = lapack.dpotrf(curvature.T, lower=True, overwrite_a=True)
    if failed:
        return False
    root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T  # the response is root @ rootᵀ
    for each, precision in zip(groups, precisions, strict=True):
        rows = root[each.members]
        implied = precision - np.linalg.inv(rows @ rows.swapaxes(1, 2))
        each.field_covariance += _FIELD_DAMPING * (implied - each.field_covariance)
    return True
