"""The paper's further features: a web page's formatting, and meta-features.

Meta-features are features of a word, from which its weight can be guessed before any label is seen.
A source is a function of a text's tokens, as written, and a position among them. It returns names that describe the
word there.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, groupby, pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows, Tokens, listed_block, places_in, word_block
from pp_scope.features.tokens import tokenise, tokenise_all

Describe = Callable[[Sequence[str], int], Iterable[str]]
#: How often each word (a row) is given each name (a column) over all its occurrences, and those names.
Counts = tuple[sparse.csr_array, pd.Index]

WINDOW = 3
MIN_COUNT = 10
MAX_CONTEXT_COUNT = 250
#: Formatting features are named "html:…", and ``local_columns=["html"]`` names them all.
PREFIX = "html:"


def as_pages(rows: FeatureRows) -> FeatureRows:
    """Read each text as HTML: its words become the visible ones, and its formatting a block of its own."""
    from pp_scope.io.documents import parse_page  # lxml and email, which other presets do without

    pages = {key: list(map(parse_page, texts)) for key, texts in rows.texts.items()}
    texts = {key: [page.text for page in column] for key, column in pages.items()}
    tokens = {key: tokenise_all(column) for key, column in texts.items()}
    blocks = {key: word_block(tokens[key], rows.blocks[key].prefix) for key in pages}
    formatting = ([name for page in row for name in page.formatting] for row in zip(*pages.values(), strict=True))
    blocks[PREFIX] = listed_block("counts", formatting, PREFIX)
    return replace(rows.with_blocks(blocks), texts=dict(texts), tokens=tokens)


def context(tokens: Sequence[str], position: int) -> list[str]:
    """The words within three places, and the consecutive pairs among them."""
    sides = tokens[max(0, position - WINDOW) : position], tokens[position + 1 : position + 1 + WINDOW]
    return [name.casefold() for side in sides for name in (*side, *map(" ".join, pairwise(side)))]


def capitalisation(tokens: Sequence[str], position: int) -> list[str]:
    """How the word is capitalised, if its script has capitals."""
    word = tokens[position]
    if word.islower() or word.lower() == word.upper():
        return ["lower case"] if word.islower() else []
    return ["Capitalised" if word.istitle() else "UPPER CASE" if word.isupper() else "mIxed case"]


def shape(tokens: Sequence[str], position: int) -> list[str]:
    """Each run of capitals, small letters or digits as one mark: CS414 is X9, and McCoy is XxXx."""
    marks = ("X" if c.isupper() else "x" if c.islower() else "9" if c.isdigit() else "·" for c in tokens[position])
    return ["".join(mark for mark, _ in groupby(marks))]


def affixes(tokens: Sequence[str], position: int) -> list[str]:
    """The first and the last two, three and four letters, where at least two more remain."""
    word = tokens[position].casefold()
    sizes = [size for size in (2, 3, 4) if size + 2 <= len(word)]
    return [f"{word[:size]}-" for size in sizes] + [f"-{word[-size:]}" for size in sizes]


def listed(lists: Mapping[str, Iterable[str]]) -> Describe:
    """The names of the user's lists that hold the word. An entry of several words lists each of them."""
    members = {name: set(chain(*map(tokenise, entries))) for name, entries in lists.items()}
    return lambda tokens, position: [n for n, words in members.items() if tokens[position].casefold() in words]


@dataclass(frozen=True)
class MetaSource:
    """A way to describe words, and how often a name must be given in training to be kept."""

    describe: Describe
    min_count: float = MIN_COUNT
    max_count: float = np.inf

    def count(self, texts: Sequence[str], tokens: Tokens, words: pd.Index) -> Counts:
        """Over all the occurrences of ``words``."""
        places = places_in(words, tokens.words)[tokens.ids]
        index: dict[str, int] = defaultdict(count().__next__)
        columns, sizes = array("i"), array("i")
        for text, own in zip(texts, np.split(places, tokens.starts[1:-1]), strict=False):
            written = tokenise(text, fold=False)
            for position in np.flatnonzero(own >= 0).tolist():
                size, names = len(columns), self.describe(written, position)
                columns.extend(map(index.__getitem__, [names] if isinstance(names, str) else names or ()))
                sizes.append(len(columns) - size)
        tally = np.ones(len(columns)), (np.repeat(places[places >= 0], sizes), columns)
        return sparse.coo_array(tally, (len(words), len(index))).tocsr(), pd.Index(list(index), dtype=object)


_BUILT_IN = {each.__name__: MetaSource(each) for each in (capitalisation, shape, affixes)}
_BUILT_IN["context"] = MetaSource(context, max_count=MAX_CONTEXT_COUNT)


def source(wanted: object) -> MetaSource:
    """From a built-in's name, a mapping {list name: words}, or a function."""
    if isinstance(wanted, Mapping):
        for name, words in wanted.items():
            if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
                raise InputError(f"the word list {name!r} must be a list of strings")
        return MetaSource(listed(wanted), min_count=1)
    if found := MetaSource(wanted) if callable(wanted) else _BUILT_IN.get(str(wanted)):
        return found
    choices = f"{', '.join(_BUILT_IN)}, a mapping of word lists or a function"
    raise InputError(f"a meta-feature must be one of {choices}; got {wanted!r}")
