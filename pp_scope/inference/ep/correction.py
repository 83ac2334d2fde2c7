"""Solve the doubtful labels again, with the correlations among weights that EP's beliefs leave out.

A *rival* is a class other than a row's most probable. The weightiest rivals become 0/1 variables for adaptive TAP,
and everything else stays at EP's means while they settle.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pp_scope.inference.ep.layout import STRONG_COUPLING
from pp_scope.inference.ep.tap import adaptive_tap
from pp_scope.inference.layout import variance_factor
from pp_scope.inference.potts import free_rows
from pp_scope.network import Design, Floats, Indices, Network

#: The cost is the cube of the number of rivals, so a few go first, and many only if those moved a probability so far.
_FEW_RIVALS, _MANY_RIVALS, _WORTH_MORE = 400, 1500, 0.005
_RIVALS_PER_ROW = 4
#: A rival this improbable hardly varies, and so correlates nothing.
_MIN_PROBABILITY = 1e-5


class Correction(NamedTuple):
    proba: Floats  # (n, K)
    #: (D, K): Σ aᵢⱼ aᵢₗ Cov(yⱼₖ, yₗₖ) over the pairs of different rows that share a group. It widens the weights.
    shared_spread: Floats


def corrected(network: Network, proba: Floats) -> Correction | None:
    """From EP's probabilities, (n, K). None if there is nothing to correct, or the correction does not settle."""
    rows, classes = _rivals(network, proba)
    found = _solve_rivals(network, proba, rows[:_FEW_RIVALS], classes[:_FEW_RIVALS])
    if found is None:
        return None
    # Near-copies make each other look certain, so they may be among the rows left out.
    left_out = _self_couplings(network)[rows[_FEW_RIVALS:]]
    if len(left_out) and (np.abs(found.proba - proba).max() > _WORTH_MORE or left_out.max() > STRONG_COUPLING):
        wider = _solve_rivals(network, proba, rows, classes)
        return found if wider is None else wider
    return found


def _solve_rivals(network: Network, proba: Floats, rows: Indices, classes: Indices) -> Correction | None:
    design, k = network.design, network.n_classes
    if len(rows) < 2:
        return None
    doubtful, owners = np.unique(rows, return_inverse=True)
    is_rival = np.zeros((len(doubtful), k), bool)
    is_rival[owners, classes] = True

    def pull(change: Floats) -> Floats:
        """What these changes in the other rows' probabilities add to each row's logits."""
        return k * (design.couple(change) - own * change)

    own = design.self_couplings()[:, None]
    logits = (network.prior_logits + pull(proba - 1 / k))[doubtful]
    rest = np.where(is_rival, -np.inf, logits)
    # Setting a variable moves its row from the classes that are no rivals to that rival.
    moves = np.eye(k)[classes] - softmax(rest, axis=1)[owners]
    between = k * design.take_rows(doubtful).couplings()
    np.fill_diagonal(between, 0.0)
    couplings, start = between[np.ix_(owners, owners)] * (moves @ moves.T), proba[rows, classes]
    bias = logits[owners, classes] - logsumexp(rest, axis=1)[owners] - couplings @ start
    if (moments := adaptive_tap(bias, couplings, owners, start)) is None:
        return None
    means = moments.means

    # The rest of the scope hears of the change once.
    change = np.zeros_like(proba)
    np.add.at(change, rows, (means - start)[:, None] * moves)
    with np.errstate(divide="ignore"):
        logits = np.log(proba) + pull(change)
    logits[rows, classes] = -np.inf
    left = np.maximum(1 - np.bincount(rows, means, network.n_rows), 0)
    result = softmax(logits, axis=1) * left[:, None]
    result[rows, classes] = means
    first, second = np.nonzero(np.triu(moments.covariance) * (owners[:, None] != owners))
    covariances = 2 * moments.covariance[first, second, None] * moves[first] * moves[second]
    return Correction(
        result, _sum_over_pairs(design.take_rows(rows[first]), design.take_rows(rows[second]), covariances)
    )


def _sum_over_pairs(first: Design, second: Design, terms: Floats) -> Floats:
    """(A₁ ∘ A₂)ᵀ @ terms, without forming the centred features."""
    both = first.values.multiply(second.values).T @ terms
    one = first.values.T @ (second.row_weights[:, None] * terms) + second.values.T @ (
        first.row_weights[:, None] * terms
    )
    offsets = first.offsets[:, None]
    return both - offsets * one + offsets**2 * (first.row_weights * second.row_weights @ terms)


def _rivals(network: Network, proba: Floats) -> tuple[Indices, Indices]:
    """The row and the class of each rival, by the variance that it sends: its chance times its row's own coupling."""
    rows = free_rows(network)
    classes = np.argsort(-proba[rows], axis=1, kind="stable")[:, 1 : 1 + _RIVALS_PER_ROW]
    chances = proba[rows[:, None], classes]
    # Two copies of a row could lower its rival's log-odds by as much as its coupling with itself.
    own = _self_couplings(network)[rows, None]
    eligible = np.flatnonzero(chances > _MIN_PROBABILITY * np.exp(-own))
    chosen = eligible[np.argsort(-(chances * own).ravel()[eligible], kind="stable")[:_MANY_RIVALS]]
    return rows[chosen // classes.shape[1]], classes.ravel()[chosen]


def _self_couplings(network: Network) -> Floats:
    return variance_factor(network.n_classes) * network.design.self_couplings()
