"""What a text holds beside its words: pairs of adjacent words, and punctuation marks.

Pairs are handled as integers: only those that training kept ever get a name.
"""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pp_scope.features.blocks import Block, count
from pp_scope.features.kinds import Integers
from pp_scope.features.tokens import Tokens


class PairCounter:
    """Counts the given pairs, each named by its two words with a space between."""

    def __init__(self, names: pd.Index) -> None:
        ids, words = pd.factorize(np.array(" ".join(names).split(), dtype=object))
        self.names, self._words = names, pd.Index(words, dtype=object)
        self._codes = pd.Index(ids[::2].astype(np.int64) * len(words) + ids[1::2])

    def block(self, tokens: Tokens, prefix: str = "") -> Block:
        """How often each text holds each of the pairs."""
        ids = self._words.get_indexer(tokens.words)[tokens.ids]
        places, codes = _adjacent(ids, tokens.starts, len(self._words))
        columns = self._codes.get_indexer(codes)
        found = np.flatnonzero(columns >= 0)
        values = count(columns[found], np.searchsorted(places[found], tokens.starts), len(self.names))
        return Block("pairs", values, self.names, prefix)


def repeated_pairs(tokens: Tokens) -> pd.Index:
    """The pairs that two texts or more hold."""
    width = len(tokens.words)
    places, codes = _adjacent(tokens.ids, tokens.starts, width)
    columns, distinct = pd.factorize(codes)
    values = count(columns, np.searchsorted(places, tokens.starts), len(distinct))
    first, second = np.divmod(distinct[np.bincount(values.indices, minlength=len(distinct)) >= 2], width)
    words = tokens.words.to_numpy()
    return pd.Index(words[first] + " " + words[second], dtype=object)


def _adjacent(ids: Integers, starts: Integers, width: int) -> tuple[Integers, Integers]:
    """Where each pair begins, and its code. No pair spans two texts, or holds a word whose id is −1."""
    follows = ids >= 0
    follows[starts[starts < len(ids)]] = False
    places = np.flatnonzero((ids[:-1] >= 0) & follows[1:])
    return places, ids[places].astype(np.int64) * width + ids[places + 1]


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
    places = np.full(max(points.max(initial=0), known.max(initial=0)) + 1, -1, np.int32)
    places[known] = np.arange(len(known))
    columns = places[points]
    found, starts = np.flatnonzero(columns >= 0), np.cumsum([0, *map(len, rests)])
    return Block("marks", count(columns[found], np.searchsorted(found, starts), len(names)), names, prefix)


def without_plain(text: str) -> str:
    """Deleting bytes is many times faster than a pattern, and leaves little to look at."""
    rest = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return rest.encode(errors="ignore").translate(None, _PLAIN).decode()
