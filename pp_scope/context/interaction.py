"""Does a word's odds ratio between two classes differ from scope to scope?

A change of class mix, or of how common the word is, moves only the margins of a scope's 2×2 table. Given all
margins and the word's total count in the first class, the tables have a known law if they share one odds
ratio, whatever it is (as in Zelen's test). Each scope is compared with the others under that law. Classes are
taken in pairs, never one against the rest: the rest would change its make-up with the class mix.

A table's first axis is the class, its second is whether a row holds the word, and its third is the scope.
"""

from __future__ import annotations

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri, gammaln, softmax

MIN_ROOM = 3  # how far the margins must let a count move, both in the scope and outside it
MIN_TOTAL_ROOM = 12  # with less, a word could hardly reach significance, and would only cost the others power
TRIES = 3  # exact tests for one word
#: The only change to a 2×2 table that keeps its margins.
_MOVE = np.array([[[1], [-1]], [[-1], [1]]])


def find_interactions(counts: np.ndarray, sizes: np.ndarray, level: float) -> list[tuple[float, int, list[int], int]]:
    """``counts[class, scope, word]`` rows hold the word, among ``sizes[class, scope]``.

    Returns a p-value, corrected for every comparison that the margins allowed, with its word, pair of classes and
    scope: the clearest first.
    """

    def tables(pair: list[int], words: Any) -> np.ndarray:
        held = np.array([counts[label][:, words] for label in pair])
        return np.stack([held, sizes[pair, :, None] - held], axis=1)

    hypotheses, leads, totals = 0, [], counts.sum(axis=1)
    for pair in map(list, combinations(range(len(sizes)), 2)):
        words = np.flatnonzero(totals[pair].sum(axis=0) >= MIN_TOTAL_ROOM)
        testable = _testable(table := tables(pair, words))
        hypotheses += int(testable.sum())
        scores = testable * _rough_scores(table)
        # The score's χ² law only dismisses, generously. The count so far can only grow.
        promising = np.argwhere(scores > chdtri(1, min(100 * level / max(hypotheses, 1), 0.99)))
        leads += [(-scores[scope, at], words[at], pair, scope) for scope, at in promising]
    tries, found = Counter[int](), {}
    for _, word, pair, scope in sorted(leads):
        tries[word] += 1
        if word in found or tries[word] > TRIES:
            continue
        if (p_value := hypotheses * exact_p(tables(pair, [word]), scope)) <= level:
            found[word] = p_value, word, pair, scope
    return sorted(found.values())


def exact_p(table: np.ndarray, scope: int) -> float:
    """Two-sided: the probability that this scope's table is no likelier than the one seen.

    ``table`` is one word's, of shape (2, 2, scopes, 1). Each scope's may take some steps of `_MOVE`, if all sum to 0.
    """
    reach = _room(table).max()
    steps = np.arange(-reach, reach + 1)
    ways = -gammaln(table + _MOVE[..., None] * steps + 1).sum(axis=(0, 1))
    # The conditional law is the same at any common odds ratio. One near the fitted ratio avoids underflow.
    tilt = brentq(lambda t: (softmax(ways + t * steps, axis=1) @ steps).sum() + t / 100, -60, 60, xtol=1e-3)
    laws = softmax(ways + tilt * steps, axis=1)
    elsewhere, needed = np.ones(1), -steps
    for law in np.delete(laws, scope, axis=0):
        kept = law > 1e-100
        elsewhere, needed = np.convolve(elsewhere, law[kept]), needed - steps[kept][0]
    joint = laws[scope] * np.pad(elsewhere, 1).take(needed + 1, mode="clip")
    # Mass was cut off at 1e-100, so no smaller p-value is claimed.
    return float(max(joint[joint <= joint[reach] * (1 + 1e-7)].sum() / joint.sum(), 1e-90))


def _room(table: np.ndarray) -> np.ndarray:
    """How far a count can move, from its least to its most: the smallest margin."""
    return np.minimum(table.sum(axis=0), table.sum(axis=1)).min(axis=0)


def _testable(table: np.ndarray) -> np.ndarray:
    """This reads only margins, on which the test conditions, so the others need no share of the level."""
    room = _room(table)
    total, movable = room.sum(axis=0), (room > 0).cumsum(axis=0)
    mirrored = (movable == 2) & (movable[-1] == 2)  # Two scopes give one test.
    return (np.minimum(room, total - room) >= MIN_ROOM) & (total >= MIN_TOTAL_ROOM) & ~mirrored


def _rough_scores(table: np.ndarray) -> np.ndarray:
    """Each scope's squared term of the Mantel–Haenszel equation Σ (ad − ψ bc) / n = 0, over about its variance."""
    (a, b), (c, d) = table.astype(float)
    n = np.maximum(a + b + c + d, 1)
    agreeing, opposed = a * d / n, b * c / n
    ratio = (agreeing.sum(axis=0) + 0.05) / (opposed.sum(axis=0) + 0.05)
    variance = ratio * (a + b) * (c + d) * (a + c) * (b + d) / n**3 + 1e-9
    return (agreeing - ratio * opposed) ** 2 / (variance * (1 - variance / variance.sum(axis=0)) + 1e-6)
