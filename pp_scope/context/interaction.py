"""Does a word's odds ratio between two classes differ from scope to scope?

A change of class mix, or of how common the word is, moves only the margins of a scope's 2×2 table. Given all
margins and the word's total count in the first class, the tables have a known law if they share one odds
ratio, whatever it is (as in Zelen's test). Each scope is compared with the others under that law. Classes are
taken in pairs, never one against the rest: the rest would change its make-up with the class mix.
"""

from __future__ import annotations

from collections import Counter
from itertools import combinations
from operator import itemgetter

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri, softmax

from pp_scope.context.independence import log_ways

MIN_ROOM = 3  # how far the margins must let a count move, both in the scope and outside it
MIN_TOTAL_ROOM = 12  # with less, a word could hardly reach significance, and would only cost the others power
TRIES = 3  # exact tests for one word


def find_interactions(counts: np.ndarray, sizes: np.ndarray, level: float) -> list[tuple[float, int, list[int], int]]:
    """``counts[class, scope, word]`` rows hold the word, among ``sizes[class, scope]``.

    Returns a p-value, corrected for every comparison that the margins allowed, with its word, pair of classes and
    scope: the clearest first.
    """
    hypotheses = 0
    leads: list[tuple[float, int, list[int], int]] = []
    totals = counts.sum(axis=1)
    for pair in map(list, combinations(range(len(sizes)), 2)):
        words = np.flatnonzero(totals[pair].sum(axis=0) >= MIN_TOTAL_ROOM)
        tables = *counts[pair][:, :, words], *sizes[pair, :, None]
        testable = _testable(*tables)
        hypotheses += int(testable.sum())
        scores = np.where(testable, _rough_scores(*tables), 0)
        # The score's χ² law only dismisses, generously. The count so far can only grow.
        promising = np.argwhere(scores > chdtri(1, min(100 * level / max(hypotheses, 1), 0.99)))
        leads += [(-scores[scope, at], words[at], pair, scope) for scope, at in promising]
    tries, found = Counter[int](), {}
    for _, word, pair, scope in sorted(leads):
        if word not in found and tries[word] < TRIES:
            tries[word] += 1
            (a, b), (rows_a, rows_b) = counts[pair, :, word], sizes[pair]
            if (p_value := hypotheses * exact_p(a, b, rows_a, rows_b, scope)) <= level:
                found[word] = p_value, word, pair, scope
    return sorted(found.values(), key=itemgetter(0))


def exact_p(a: np.ndarray, b: np.ndarray, rows_a: np.ndarray, rows_b: np.ndarray, scope: int) -> float:
    """Two-sided: the probability of a count ``a[scope]`` no likelier than the one seen."""
    low, high = _range(a, b, rows_a, rows_b)
    seen, total = a[scope] - low[scope], (a - low).sum()
    if total in (0, (high - low).sum()):
        return 1.0
    steps = np.arange((high - low).max() + 1)
    support = np.minimum(low[:, None] + steps, high[:, None])
    ways = log_ways(support, (a + b)[:, None], rows_a[:, None], (rows_a + rows_b)[:, None])
    ways[steps > (high - low)[:, None]] = -np.inf
    # The conditional law is the same at any common odds ratio. The fitted one avoids underflow.
    tilt = brentq(lambda t: (softmax(ways + t * steps, axis=1) @ steps).sum() - total, -60, 60, xtol=1e-3)
    laws = softmax(ways + tilt * steps, axis=1)
    elsewhere, needed = np.ones(1), total - steps
    for law in np.delete(laws, scope, axis=0):
        kept = np.flatnonzero(law > 1e-100)
        elsewhere, needed = np.convolve(elsewhere, law[kept]), needed - kept[0]
    joint = laws[scope] * np.where((needed >= 0) & (needed < len(elsewhere)), elsewhere.take(needed, mode="clip"), 0)
    # Mass was cut off at 1e-100, so no smaller p-value is claimed.
    return float(max(joint[joint <= joint[seen] * (1 + 1e-7)].sum() / joint.sum(), 1e-90))


def _range(a: np.ndarray, b: np.ndarray, rows_a: np.ndarray, rows_b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.maximum(a + b - rows_b, 0), np.minimum(a + b, rows_a)


def _testable(a: np.ndarray, b: np.ndarray, rows_a: np.ndarray, rows_b: np.ndarray) -> np.ndarray:
    """This reads only margins, on which the test conditions, so the others need no share of the level."""
    low, high = _range(a, b, rows_a, rows_b)
    room = high - low
    total = room.sum(axis=0)
    mirrored = ((room > 0).sum(axis=0) == 2) & ((room > 0).cumsum(axis=0) == 2)  # two scopes give one test
    return (room >= MIN_ROOM) & (total - room >= MIN_ROOM) & (total >= MIN_TOTAL_ROOM) & ~mirrored


def _rough_scores(a: np.ndarray, b: np.ndarray, rows_a: np.ndarray, rows_b: np.ndarray) -> np.ndarray:
    """Each scope's squared Breslow–Day residual, about the Mantel–Haenszel odds ratio."""
    held, rows = (a + b).astype(float), np.maximum(rows_a + rows_b, 1)
    ratio = ((a * ((rows_b - b) / rows)).sum(axis=0) + 0.05) / ((b * ((rows_a - a) / rows)).sum(axis=0) + 0.05)
    linear, constant = ratio * (held + rows_a) + rows_b - held, ratio * held * rows_a
    root = np.sqrt(np.maximum(linear**2 - 4 * (ratio - 1) * constant, 0))
    expected = 2 * constant / np.maximum(linear + root, 1e-9)
    cells = (expected, held - expected, rows_a - expected, rows_b - held + expected)
    variance = 1 / np.sum([1 / np.maximum(cell, 1e-9) for cell in cells], axis=0)
    share = variance / variance.sum(axis=0)
    residual = a - expected - share * (a - expected).sum(axis=0)
    return residual**2 / np.maximum(variance * (1 - share), 1e-6)
