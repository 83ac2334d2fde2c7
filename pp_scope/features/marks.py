"""Punctuation marks, which the words leave out: a question mark or a dollar sign can tell a class."""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pp_scope.features.blocks import Block, count

_PLAIN = (string.ascii_letters + string.digits + string.whitespace).encode()
#: Unicode's categories of punctuation, and of mathematical and currency symbols.
_MARKS = ("P", "Sm", "Sc")


def marks_in(texts: Sequence[str]) -> pd.Index:
    """The marks that these texts hold."""
    characters = sorted(set("".join(map(_without_plain, texts))))
    return pd.Index([each for each in characters if unicodedata.category(each).startswith(_MARKS)], dtype=object)


def mark_block(texts: Sequence[str], names: pd.Index, prefix: str = "") -> Block:
    """Count the marks ``names`` in each text."""
    rests = [_without_plain(text) for text in texts]
    points = np.frombuffer("".join(rests).encode("utf-32-le"), np.uint32)
    columns = pd.Index([ord(name) for name in names], dtype=np.uint32).get_indexer(points)
    found, starts = np.flatnonzero(columns >= 0), np.cumsum([0, *map(len, rests)])
    return Block("marks", count(columns[found], np.searchsorted(found, starts), len(names)), names, prefix)


def _without_plain(text: str) -> str:
    """Deleting bytes is many times faster than a pattern, and leaves little to look at."""
    rest = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return rest.encode(errors="ignore").translate(None, _PLAIN).decode()
