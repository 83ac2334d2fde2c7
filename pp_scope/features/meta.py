"""Meta-features: features of a word, from which its weight can be guessed before any label is seen.

A meta-feature source is a function of a text's tokens, as written, and a position among them. It returns
names that describe the word there.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.tokens import Tokens, tokenise

Describe = Callable[[Sequence[str], int], Iterable[str]]

WINDOW = 3
MIN_COUNT = 10
MAX_CONTEXT_COUNT = 250


def context(tokens: Sequence[str], position: int) -> list[str]:
    """The words within three places, and the consecutive pairs among them."""
    before = " ".join(tokens[max(position - WINDOW, 0) : position]).casefold().split()
    after = " ".join(tokens[position + 1 : position + WINDOW + 1]).casefold().split()
    pairs = (f"{side[i - 1]} {side[i]}" for side in (before, after) for i in range(1, len(side)))
    return [*before, *after, *pairs]


def capitalisation(tokens: Sequence[str], position: int) -> list[str]:
    word = tokens[position]
    if word.islower() or word.lower() == word.upper():
        return ["lower case"] if word.islower() else []
    return ["Capitalised" if word.istitle() else "UPPER CASE" if word.isupper() else "mIxed case"]


def shape(tokens: Sequence[str], position: int) -> list[str]:
    """Each run of capitals, small letters or digits as one mark: CS414 is X9, and McCoy is XxXx."""
    marks = (
        "X" if c.isupper() else "x" if c.islower() else "9" if c.isdigit() else "·" for c in tokens[position]
    )
    return ["".join(mark for mark, _ in groupby(marks))]


def affixes(tokens: Sequence[str], position: int) -> list[str]:
    """The first and the last two, three and four letters, where at least two more remain."""
    word = tokens[position].casefold()
    sizes = [size for size in (2, 3, 4) if size + 2 <= len(word)]
    return [f"{word[:size]}-" for size in sizes] + [f"-{word[-size:]}" for size in sizes]


def listed(lists: Mapping[str, Iterable[str]]) -> Describe:
    """The names of the user's lists that hold the word. An entry of several words lists each of them."""
    members = {
        name: {word for entry in entries for word in tokenise(entry)} for name, entries in lists.items()
    }
    return lambda tokens, position: [
        n for n, words in members.items() if tokens[position].casefold() in words
    ]


BUILT_IN: dict[str, Describe] = {f.__name__: f for f in (context, capitalisation, shape, affixes)}


class Source(NamedTuple):
    """A function, and how often a name from it must be seen in training to be kept."""

    name: str
    describe: Describe
    min_count: float = MIN_COUNT
    max_count: float = np.inf


def source(wanted: Any) -> Source:
    """From a built-in's name, a mapping {list name: words}, or a function."""
    if isinstance(wanted, str) and wanted in BUILT_IN:
        return Source(
            wanted, BUILT_IN[wanted], max_count=MAX_CONTEXT_COUNT if wanted == "context" else np.inf
        )
    if isinstance(wanted, Mapping):
        for name, words in wanted.items():
            if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
                raise InputError(f"the word list {name!r} must be a list of strings")
        return Source("list", listed(wanted), min_count=1)
    if callable(wanted):
        return Source(getattr(wanted, "__name__", "custom"), wanted)
    raise InputError(
        f"a meta-feature must be one of {', '.join(BUILT_IN)}, a mapping of word lists or a function; "
        f"got {wanted!r}"
    )


def count_meta_features(
    describe: Describe, texts: Sequence[str], tokens: Tokens, words: pd.Index
) -> tuple[sparse.csr_array, pd.Index]:
    """How often each of ``words`` is given each name, over all its occurrences in the texts; and the names."""
    places = words.get_indexer(tokens.words)[tokens.ids]
    index: dict[str, int] = defaultdict(count().__next__)
    columns, sizes = array("i"), array("i")
    for text, start, end in zip(texts, tokens.starts[:-1], tokens.starts[1:], strict=True):
        written = tokenise(text, fold=False)
        for position in np.flatnonzero(places[start:end] >= 0).tolist():
            size = len(columns)
            columns.extend(map(index.__getitem__, describe(written, position)))
            sizes.append(len(columns) - size)
    cells = np.repeat(places[places >= 0].astype(np.int32), sizes), np.asarray(columns)
    counts = sparse.csr_array((np.ones(len(columns), np.float32), cells), shape=(len(words), len(index)))
    return counts, pd.Index(list(index), dtype=object)
