"""What a text has beside its words: pairs of adjacent words, and punctuation marks.

Pairs are handled as integers: only those that training kept ever get a name.
"""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pp_scope.features.blocks import Block, Tokens, count, places_in
from pp_scope.features.kinds import Integers


class PairCounter:
    """Counts the given pairs, each named by its two words with a space between."""

    def __init__(self, names: pd.Index) -> None:
        ids, words = pd.factorize(np.array(" ".join(names).split(), dtype=object))
        self.names, self._words = names, pd.Index(words, dtype=object)
        self._codes = pd.Index(ids[::2].astype(np.int64) * len(words) + ids[1::2])

    def block(self, tokens: Tokens, prefix: str = "") -> Block:
        """How often each text holds each of the pairs."""
        codes = _pair_codes(places_in(self._words, tokens.words)[tokens.ids], tokens.starts, len(self._words))
        return Block("pairs", count(places_in(self._codes, codes), tokens.starts, len(self.names)), self.names, prefix)


def repeated_pairs(tokens: Tokens) -> pd.Index:
    """The pairs that two texts or more hold."""
    words = tokens.words.to_numpy()
    columns, codes = pd.factorize(_pair_codes(tokens.ids, tokens.starts, len(words)))
    rows = np.bincount(count(columns, tokens.starts, len(codes)).indices)
    first, second = np.divmod(codes[(rows >= 2) & (codes >= 0)], len(words))
    return pd.Index(words[first] + " " + words[second], dtype=object)


def _pair_codes(ids: Integers, starts: Integers, width: int) -> Integers:
    """That of the pair that each word ends. It is −1 at the start of a text, and where either word's id is."""
    before = np.concatenate([[-1], ids], dtype=np.int64)
    before[starts] = -1
    return np.where(np.minimum(before[:-1], ids) < 0, -1, before[:-1] * width + ids)


_PLAIN = (string.ascii_letters + string.digits + string.whitespace).encode()
#: Unicode's categories of punctuation, and of mathematical and currency symbols.
_MARKS = ("P", "Sm", "Sc")


def marks_in(texts: Sequence[str]) -> pd.Index:
    """The marks that these texts hold."""
    characters = sorted(set("".join(map(without_plain, texts))))
    return pd.Index([each for each in characters if unicodedata.category(each).startswith(_MARKS)], dtype=object)


def mark_block(texts: Sequence[str], names: pd.Index, prefix: str = "") -> Block:
    """Count the marks ``names`` in each text."""
    rests = [without_plain(text) for text in texts]
    points, known = (np.frombuffer("".join(each).encode("utf-32-le"), np.uint32) for each in (rests, names.tolist()))
    starts = np.cumsum([0, *map(len, rests)])
    return Block("marks", count(pd.Index(known).get_indexer(points), starts, len(names)), names, prefix)


def without_plain(text: str) -> str:
    """Deleting bytes is many times faster than a pattern, and leaves little to look at."""
    return unicodedata.normalize("NFKC", text).encode(errors="ignore").translate(None, _PLAIN).decode()
