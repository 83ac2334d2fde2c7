"""Find passages that many rows of a scope repeat and training never had, such as a footer or a tracking link."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pp_scope.features.blocks import FeatureRows, presence
from pp_scope.features.kinds import Mask
from pp_scope.features.tokens import Tokens
from pp_scope.network import Floats

#: A passage is in at least this share and this number of the rows.
_LEAST_SHARE, _LEAST_ROWS = 0.15, 15
#: It has at least this many words that are this many times rarer in training, and that come together.
_LEAST_WORDS, _RARER = 4, 10
#: Words come together if this share of the rows with any one of them has the other.
_TOGETHER = 0.9
#: Its words are all those that this share of its rows have. Rows with fewer words of their own than the second number
#: are copies of one message, and are left to `copy_weights`.
_USUAL, _OWN_WORDS = 0.8, 3
_MOST_CANDIDATES, _SHOWN_WORDS = 300, 15


class Passage(NamedTuple):
    """``words`` marks its words in the block ``block``. ``text`` is its beginning, and ``rows`` the rows' number."""

    block: str
    words: Mask
    text: str
    rows: int


def find_passages(rows: FeatureRows, in_training: dict[str, Floats], training_rows: float) -> list[Passage]:
    """The longest first. ``in_training`` counts the training rows that held each word, by block."""
    least, passages = max(_LEAST_ROWS, _LEAST_SHARE * rows.n_rows), []
    for key, tokens in rows.tokens.items():
        here = rows.blocks[key].row_counts
        new = (here >= least) & (here * training_rows >= _RARER * in_training.get(key, np.inf) * rows.n_rows)
        if new.sum() < _LEAST_WORDS:
            continue
        held = presence(rows.blocks[key].values)
        candidates = np.flatnonzero(new)[np.argsort(-here[new], kind="stable")[:_MOST_CANDIDATES]]
        columns = held[:, candidates].toarray()
        together = columns.T @ columns >= _TOGETHER * np.maximum.outer(here[candidates], here[candidates])
        while (core := together[together.sum(axis=1).argmax()].copy()).sum() >= _LEAST_WORDS:
            together[core], together[:, core] = False, False
            members = columns[:, core].mean(axis=1) >= _TOGETHER
            words = members @ held >= _USUAL * members.sum()
            if members.sum() >= least and np.median((held @ ~words)[members]) >= _OWN_WORDS:
                text = _beginning(tokens, int(members.argmax()), words)
                passages.append(Passage(key, words, text, int(members.sum())))
    return passages


def _beginning(tokens: Tokens, row: int, words: Mask) -> str:
    """That of the row's longest unbroken run of the passage's ``words``."""
    ids = tokens.ids[tokens.starts[row] : tokens.starts[row + 1]]
    breaks = np.flatnonzero(np.concatenate([[True], ~words[ids], [True]]))
    longest = np.diff(breaks).argmax()
    return " ".join(tokens.words[ids[breaks[longest] : breaks[longest + 1] - 1][:_SHOWN_WORDS]])
