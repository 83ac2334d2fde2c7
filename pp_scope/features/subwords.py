"""Subwords: the runs of three to five characters in a word, counting a space before and after it."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.features.kinds import Integers

SHORTEST, LONGEST = 3, 5
#: A longer word is a code or an address, and its end adds nothing.
_LONGEST_WORD = 30
#: A subword is known by its characters' code points, as digits in this base, modulo 2⁶⁴. Saved models rely on it.
_BASE = np.uint64(0x9E3779B97F4A7C15)


def subword_codes(words: pd.Index) -> tuple[NDArray[np.uint64], Integers]:
    """The code of every subword, word by word, and the position of its word."""
    cut = [word[:_LONGEST_WORD] for word in words.tolist()]
    points = np.frombuffer(f" {'  '.join(cut)} ".encode("utf-32-le"), np.uint32).astype(np.uint64)
    owners = np.repeat(np.arange(len(cut)), np.fromiter(map(len, cut), np.intp, len(cut)) + 2)
    size = len(owners)
    points, beyond = np.append(points, np.zeros(LONGEST, np.uint64)), np.append(owners, np.full(LONGEST, -1))
    code, codes, within = points[:size], [], []
    for last in range(1, LONGEST):
        code = code * _BASE + points[last : last + size]
        if last + 1 >= SHORTEST:
            codes.append(code)
            within.append(beyond[last : last + size] == owners)
    places, lengths = np.nonzero(np.column_stack(within))
    return np.column_stack(codes)[places, lengths], owners[places]
