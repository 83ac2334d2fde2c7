"""The paper's further features: a web page's formatting, and meta-features.

Meta-features are features of a word, from which its weight can be guessed before any label is seen.
Besides the paper's context, a source is a function of a text's tokens, as written, and a position among them. It
returns names that describe the word there.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows, listed_block, word_block
from pp_scope.features.kinds import Integers
from pp_scope.features.tokens import Tokens, tokenise, tokenise_all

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

    pages = {key: [parse_page(text) for text in texts] for key, texts in rows.texts.items()}
    texts = {key: [page.text for page in column] for key, column in pages.items()}
    tokens = {key: tokenise_all(column) for key, column in texts.items()}
    blocks = {key: word_block(tokens[key], rows.blocks[key].prefix) for key in pages}
    formatting = ([name for page in row for name in page.formatting] for row in zip(*pages.values(), strict=True))
    blocks[PREFIX] = listed_block("counts", formatting, PREFIX)
    return replace(rows.with_blocks(blocks), texts=dict(texts), tokens=tokens)


def count_context(texts: Sequence[str], tokens: Tokens, words: pd.Index) -> Counts:
    """The words within three places of each of ``words``, and the consecutive pairs among them."""
    width = len(tokens.words)
    # Three blanks stand before and after each text, so that no window crosses into the next.
    ids = np.insert(tokens.ids.astype(np.int64), np.repeat(tokens.starts, WINDOW), -1)
    is_pair = (ids[:-1] >= 0) & (ids[1:] >= 0)
    pairs = np.full(len(ids), -1)
    codes, distinct = pd.factorize((ids[:-1] * width + ids[1:])[is_pair])
    pairs[np.flatnonzero(is_pair)] = width + codes
    spelled = tokens.words.to_numpy()
    names = pd.Index([*spelled, *(spelled[distinct // width] + " " + spelled[distinct % width])], dtype=object)

    places = np.append(words.get_indexer(tokens.words), -1)[ids]
    centres = np.flatnonzero(places >= 0)
    sides = [*range(-WINDOW, 0), *range(1, WINDOW + 1)]
    counts = sparse.csr_array((len(words), len(names)))
    for found, offsets in ((ids, sides), (pairs, [offset for offset in sides if offset + 1 in sides])):
        for offset in offsets:
            inside = centres[found[centres + offset] >= 0]
            counts += _tally(places[inside], found[inside + offset], counts.shape)
    return counts, names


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
    members = {name: {word for entry in entries for word in tokenise(entry)} for name, entries in lists.items()}
    return lambda tokens, position: [n for n, words in members.items() if tokens[position].casefold() in words]


_SPELLING: dict[str, Describe] = {f.__name__: f for f in (capitalisation, shape, affixes)}


@dataclass(frozen=True)
class MetaSource:
    """A way to count meta-features, and how often one must be seen in training to be kept."""

    name: str
    count: Callable[[Sequence[str], Tokens, pd.Index], Counts]
    min_count: float = MIN_COUNT
    max_count: float = np.inf


def source(wanted: object) -> MetaSource:
    """From a built-in's name, a mapping {list name: words}, or a function."""
    if wanted == "context":
        return MetaSource(wanted, count_context, max_count=MAX_CONTEXT_COUNT)
    if isinstance(wanted, str) and wanted in _SPELLING:
        return MetaSource(wanted, partial(_count_each, _SPELLING[wanted]))
    if isinstance(wanted, Mapping):
        for name, words in wanted.items():
            if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
                raise InputError(f"the word list {name!r} must be a list of strings")
        return MetaSource("list", partial(_count_each, listed(wanted)), min_count=1)
    if callable(wanted):
        return MetaSource(getattr(wanted, "__name__", "custom"), partial(_count_each, wanted))
    raise InputError(
        f"a meta-feature must be one of context, {', '.join(_SPELLING)}, a mapping of word lists or a "
        f"function; got {wanted!r}"
    )


def _count_each(describe: Describe, texts: Sequence[str], tokens: Tokens, words: pd.Index) -> Counts:
    places = words.get_indexer(tokens.words)[tokens.ids]
    index: dict[str, int] = defaultdict(count().__next__)
    columns, sizes = array("i"), array("i")
    for text, start, end in zip(texts, tokens.starts[:-1], tokens.starts[1:], strict=True):
        written = tokenise(text, fold=False)
        for position in np.flatnonzero(places[start:end] >= 0).tolist():
            size, names = len(columns), describe(written, position)
            columns.extend(map(index.__getitem__, [names] if isinstance(names, str) else names or ()))
            sizes.append(len(columns) - size)
    counts = _tally(np.repeat(places[places >= 0], sizes), np.asarray(columns), (len(words), len(index)))
    return counts, pd.Index(list(index), dtype=object)


def _tally(rows: Integers, columns: Integers, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)
