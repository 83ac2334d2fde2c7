"""A short view of one row, with chosen features marked. The result is plain text in JSON, never markup."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import regex

from pp_scope.features.kinds import Data
from pp_scope.features.schema import Inputs, Schema, as_inputs, as_text, as_texts
from pp_scope.features.tokens import tokenise
from pp_scope.spellings import Note

#: Pieces of text, each with whether it is marked.
Pieces = list[tuple[str, bool]]

MAX_FIELDS = 6
_SEARCHED_CHARACTERS = 50_000
_RUN = regex.compile(r"[\p{L}\p{M}\p{N}\u00ad\u200c\u200d\u2060]+|\p{So}")


def plain_inputs(X: Data, schema: Schema, note: Note = str) -> Inputs:
    """Only the columns that the model reads, under its names for them, as plain text, floats and vectors.

    ``note`` is told of cells that should be numbers and are not.
    """
    if not isinstance(frame := as_inputs(X), pd.DataFrame):
        return frame
    frame = schema.select(frame) if schema.columns else frame
    columns: dict[str, Any] = {
        name: np.array(as_texts(frame[name]), object) for name in schema.text + schema.categorical
    }
    if schema.numbers:
        matrix, notices = schema.read_numbers(frame, schema.numeric or list(frame.columns))
        for notice in notices:
            note(notice)
        if not schema.columns:
            return matrix
        columns |= zip(schema.numeric, matrix.toarray().T, strict=True)
    return pd.DataFrame(columns | {name: frame[name].to_numpy(object) for name in schema.vectors})


def excerpt(cells: pd.Series, texts: Sequence[str], features: Sequence[str], width: int) -> dict[str, Pieces]:
    """One row's cells, by column. Those of the columns of ``texts`` are cut to about ``width`` characters.

    ``features`` are named as in `Scope.features`, the most important first.
    """
    fields = {}
    for name, value in cells.items():
        cell = " ".join(as_text(value)[:_SEARCHED_CHARACTERS].split())
        if name in texts:
            prefix = f"{name}:" if len(texts) > 1 else ""
            words = [word for f in features if f.startswith(prefix) for word in f[len(prefix) :].split()]
            fields[str(name)] = _pieces(cell, words, width // min(len(texts), 2))
        else:
            fields[str(name)] = [(cell[:40], f"{name}={cell}" in features or name in features)]
    return fields


def _pieces(text: str, words: list[str], width: int) -> Pieces:
    """The text's beginning; or the surroundings of the most important word, if that comes later."""
    marked, places = np.zeros(len(text), bool), dict[str, int]()
    for start, stop, word in _spans(text, set(words)):
        marked[start:stop] = True
        places.setdefault(word, start)
    first = next((places[word] for word in words if word in places), 0)
    start = 0 if len(text) <= width or first < 0.8 * width else first - width // 2
    shown = zip(text[start : start + width], marked[start:].tolist(), strict=False)
    pieces = [("".join(letter for letter, _ in run), mark) for mark, run in groupby(shown, itemgetter(1))]
    return [("…", False)] * (start > 0) + pieces + [("…", False)] * (start + width < len(text))


def _spans(text: str, words: set[str]) -> Iterator[tuple[Any, ...]]:
    """The start and stop of each occurrence of these words, and the word."""
    for run in _RUN.finditer(text):
        tokens = tokenise(run[0])
        if len(tokens) == 1 and tokens[0] in words:
            yield *run.span(), tokens[0]
        elif len(tokens) > 1:  # a script without spaces
            for word in words.intersection(tokens):
                for match in regex.finditer(regex.escape(word), text, regex.IGNORECASE, *run.span()):
                    yield *match.span(), word


def one_line(inputs: Any, schema: Schema, row: int, width: int) -> str:
    """A row's first few cells as plain text. A matrix has none."""
    if not isinstance(inputs, pd.DataFrame):
        return ""
    fields = excerpt(inputs.iloc[row].drop(list(schema.vectors)), schema.text, [], width)
    cells = {name: cell for name, pieces in fields.items() if (cell := "".join(piece for piece, _ in pieces))}
    return " | ".join([f"{name}: {cell}" if len(fields) > 1 else cell for name, cell in cells.items()][:MAX_FIELDS])
