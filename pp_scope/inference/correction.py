"""Solve the doubtful labels again, by adaptive TAP, with the correlations among weights that EP's beliefs leave out.

A *rival* is a class other than a row's most probable. The weightiest rivals become 0/1 variables s, and everything else
stays at EP's means while they settle. For log p(s) = b·s + ½ sᵀJs, with means m, group g has the distribution

    p(s_g) ∝ exp{ s_g·(b + J m)_g + ½ (s_g − m_g)ᵀ (J_gg + V_g) (s_g − m_g) }

V_g is the covariance of the field that the other groups would put on g if g were not there. It is whatever makes
that distribution's covariance χ_g equal to g's block of the linear response (χ⁻¹ + V − J between groups)⁻¹.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from pp_scope.network import RULED_OUT, Floats, Indices, Network

#: The cost is the cube of the number of rivals, so a few go first, and many only if those moved a probability so far.
_FEW_RIVALS, _MANY_RIVALS, _WORTH_MORE = 400, 1500, 0.005
_RIVALS_PER_ROW = 4
#: A rival this improbable hardly varies, and so correlates nothing.
_MIN_PROBABILITY = 1e-5
#: A row whose coupling with itself passes this could be held to a wrong label by a few near-copies.
STRONG_COUPLING = 2.0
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


class Correction(NamedTuple):
    proba: Floats  # (n, K)
    #: (D, K): Σ aᵢⱼ aᵢₗ Cov(yⱼₖ, yₗₖ) over the pairs of different rows that share a group. It widens the weights.
    shared_spread: Floats


def corrected(network: Network, proba: Floats) -> Correction | None:
    """From EP's probabilities, (n, K). None if there is nothing to correct, or the correction does not settle."""
    # Rivals are ranked by the variance that they send: their chance times their row's coupling with itself.
    rows, own = network.free_rows, network.channel_factor * network.design.self_couplings()
    classes = np.argsort(-proba[rows], axis=1, kind="stable")[:, 1 : 1 + _RIVALS_PER_ROW]
    rows, classes = np.repeat(rows, classes.shape[1]), classes.ravel()
    chances, own = proba[rows, classes], own[rows]
    # Two copies of a row could lower its rival's log-odds by as much as that coupling.
    eligible = np.flatnonzero(chances > _MIN_PROBABILITY * np.exp(-own))
    many = eligible[np.argsort(-(chances * own)[eligible], kind="stable")[:_MANY_RIVALS]]
    few, left_out = np.split(many, [_FEW_RIVALS])
    found = _solve_rivals(network, proba, rows[few], classes[few])
    # Near-copies make each other look certain, so they may be among the rows left out.
    if (
        found
        and len(left_out)
        and (abs(found.proba - proba).max() > _WORTH_MORE or own[left_out].max() > STRONG_COUPLING)
    ):
        return _solve_rivals(network, proba, rows[many], classes[many]) or found
    return found


def _solve_rivals(network: Network, proba: Floats, rows: Indices, classes: Indices) -> Correction | None:
    design, k = network.design, network.n_classes
    if len(rows) < 2:
        return None
    doubtful, owners = np.unique(rows, return_inverse=True)
    is_rival = np.zeros((len(doubtful), k), bool)
    is_rival[owners, classes] = True

    logits = (network.prior_logits + k * design.from_others(proba - 1 / k))[doubtful]
    rest = np.where(is_rival, -np.inf, logits)
    # Setting a variable moves its row from the classes that are no rivals to that rival.
    moves = np.eye(k)[classes] - softmax(rest, axis=1)[owners]
    each_row, apart = sparse.eye_array(len(proba), format="csr"), owners[:, None] != owners
    start = proba[rows, classes]
    couplings = design.combined(each_row[doubtful]).couplings()[np.ix_(owners, owners)] * apart * (k * moves @ moves.T)
    bias = logits[owners, classes] - logsumexp(rest, axis=1)[owners] - couplings @ start
    if (moments := adaptive_tap(bias, couplings, owners, start)) is None:
        return None
    means, covariance = moments

    # The rest of the scope hears of the change once.
    change = np.zeros_like(proba)
    np.add.at(change, rows, (means - start)[:, None] * moves)
    with np.errstate(divide="ignore"):
        logits = np.log(proba) + k * design.from_others(change)
    logits[rows, classes] = -np.inf
    result = softmax(logits, axis=1) * np.maximum(1 - np.bincount(rows, means, len(proba)), 0)[:, None]
    result[rows, classes] = means

    # For each pair of rivals in one group, 2 aⱼ aₗ = ((aⱼ + aₗ)² − (aⱼ − aₗ)²) / 2.
    first, second = np.nonzero(np.triu(covariance) * apart)
    terms, one, other = (
        covariance[first, second, None] * moves[first] * moves[second],
        each_row[rows[first]],
        each_row[rows[second]],
    )
    plus, minus = (design.combined(pairs).squares.transpose_dot(terms) for pairs in (one + other, one - other))
    return Correction(result, (plus - minus) / 2)


class _Groups:
    """All the groups of one size. ``members`` is (groups, size)."""

    def __init__(self, members: Indices, owners: Indices, couplings: Floats) -> None:
        self.members, self.block = members, (members[:, :, None], members[:, None, :])
        size = members.shape[1]
        self.states = np.array(list(product((0.0, 1.0), repeat=size)))
        self.pairs = (self.states[:, :, None] * self.states[:, None, :]).reshape(len(self.states), -1)
        rivals = (owners[self.block[0]] == owners[self.block[1]]) & ~np.eye(size, dtype=bool)
        self.ruled_out, self.inner = RULED_OUT * rivals, couplings[self.block]
        self.field_covariance: Floats | float = 0.0  # V

    def update(self, fields: Floats, means: Floats) -> Floats:
        """Find each group's distribution over its states, given b + J m and m. Returns its means."""
        reaction = self.inner + self.field_covariance
        linear = fields[self.members] - np.einsum("gab,gb->ga", reaction, means[self.members])
        energy = linear @ self.states.T + (reaction + self.ruled_out).reshape(len(linear), -1) @ self.pairs.T / 2
        self.mass = softmax(energy, axis=1)
        return self.mass @ self.states

    def covariance(self) -> Floats:
        """χ of that distribution, (groups, size, size)."""
        first = self.mass @ self.states
        return (self.mass @ self.pairs).reshape(self.inner.shape) - first[:, :, None] * first[:, None, :]


def adaptive_tap(bias: Floats, couplings: Floats, owners: Indices, start: Floats) -> tuple[Floats, Floats] | None:
    """The means and the covariance within groups, found from ``start``, or None if they do not settle.

    Variables with the same owner exclude each other, and have no coupling. Each owner has only a few.
    """
    groups = [_Groups(members, owners, couplings) for members in _group(couplings, owners)]
    means = _settle(groups, bias, couplings, start)
    for _ in range(_MAX_ROUNDS):
        if means is None or not _update_field_covariances(groups, couplings):
            return None
        last, means = means, _settle(groups, bias, couplings, means)
        if means is not None and np.abs(means - last).max() < _ROUND_TOLERANCE:
            covariance = np.zeros_like(couplings)
            for each in groups:
                covariance[each.block] = each.covariance()
            return means, covariance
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

    def update(means: Floats) -> Floats:
        fields, proposal = bias + couplings @ means, np.empty_like(means)
        for each in groups:
            proposal[each.members] = each.update(fields, means)
        return proposal

    for _ in range(_MAX_STEPS):
        change = update(means) - means
        if np.abs(change).max() < _STEP_TOLERANCE:
            update(means := means + change)
            return means
        # As in EP's own step rule: a shorter step while the updates oscillate, and momentum while they drift.
        step = step / 2 if change @ last < -(last @ last) / 2 else min(1.1 * step, _MEAN_DAMPING)
        velocity = step * change + _MOMENTUM * velocity * (change @ velocity > 0)
        means, last = np.clip(means + velocity, 0, 1), change
    return None


def _update_field_covariances(groups: list[_Groups], couplings: Floats) -> bool:
    """Move each V towards the value that the linear response implies. False if the means are not a stable point."""
    from scipy.linalg import lapack  # slow to import, and most scopes do without it

    curvature = -couplings
    for each in groups:
        jitter = _JITTER * np.eye(each.members.shape[1])
        curvature[each.block] = np.linalg.inv(each.covariance() + jitter) + each.field_covariance
    factor, failed = lapack.dpotrf(curvature.T, lower=True)
    if failed:
        return False
    root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T  # the response is root @ rootᵀ
    for each in groups:
        rows = root[each.members]
        implied = curvature[each.block] - np.linalg.inv(rows @ rows.mT)
        each.field_covariance += _FIELD_DAMPING * (implied - each.field_covariance)
    return True
