"""A short view of one row, with chosen features marked. The result is plain text in JSON, never markup."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex

from pp_scope.features.kinds import Data
from pp_scope.features.schema import Inputs, Schema, as_inputs, as_numbers, as_text, as_texts
from pp_scope.features.tokens import tokenise

#: Pieces of text, each with whether it is marked.
Pieces = list[tuple[str, bool]]

MAX_FIELDS = 6
_SEARCHED_CHARACTERS = 50_000
_MAX_MARKS = 12
_RUN = regex.compile(r"[\p{L}\p{M}\p{N}\u00ad\u200c\u200d\u2060]+|\p{So}")


def plain_inputs(X: Data, schema: Schema) -> Inputs:
    """Only the columns that the model reads, under its names for them, as plain text, floats and vectors."""
    frame = as_inputs(X)
    if not isinstance(frame, pd.DataFrame):
        return frame
    if not schema.columns:
        return as_inputs(frame.to_numpy())
    frame, columns = schema.select(frame), {}
    for name in schema.columns:
        if name in schema.numeric:
            columns[name] = as_numbers(frame[name])[0]
        else:
            columns[name] = (
                frame[name].to_numpy(object) if name in schema.vectors else np.array(as_texts(frame[name]), object)
            )
    return pd.DataFrame(columns)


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
    spans = list(_spans(text, set(words))) if words else []
    pieces: Pieces = []
    shown_to = 0
    for start, stop in _stretches(text, spans, words, width):
        if start > shown_to:
            pieces.append((" … " if pieces else "… ", False))
        shown_to = max(start, shown_to)
        for first, last, _ in [span for span in spans if start <= span[0] < stop][:_MAX_MARKS]:
            if last > shown_to:
                pieces += [(text[shown_to:first], False), (text[max(first, shown_to) : last], True)]
                shown_to = last
        pieces.append((text[shown_to:stop], False))
        shown_to = max(stop, shown_to)
    if shown_to < len(text):
        pieces.append((" …", False))
    return [piece for piece in pieces if piece[0]]


def _stretches(text: str, spans: list[tuple[int, int, str]], words: list[str], width: int) -> list[Any]:
    """The whole of a short text; or else the surroundings of the three most important words."""
    first_seen = {word: start for start, _, word in reversed(spans)}
    centres = [first_seen[word] for word in dict.fromkeys(words) if word in first_seen][:3]
    if len(text) <= width or max(centres, default=0) < 0.8 * width:
        return [(0, _word_end(text, width))]
    reach = width // (2 * len(centres))
    return [(_word_end(text, centre - reach), _word_end(text, centre + reach)) for centre in sorted(centres)]


def _word_end(text: str, position: int) -> int:
    """The next space, if there is one close by."""
    if not 0 < position < len(text):
        return max(0, min(position, len(text)))
    return max(position, text.find(" ", position, position + 15))


def _spans(text: str, words: set[str]) -> Iterator[tuple[int, int, str]]:
    for run in _RUN.finditer(text):
        tokens = tokenise(run[0])
        if len(tokens) == 1 and tokens[0] in words:
            yield run.start(), run.end(), tokens[0]
        elif len(tokens) > 1:  # a script without spaces
            yield from sorted(
                (run.start() + match.start(), run.start() + match.end(), word)
                for word in words.intersection(tokens)
                for match in regex.finditer(regex.escape(word), run[0], regex.IGNORECASE)
            )


def one_line(inputs: Any, schema: Schema, row: int, width: int) -> str:
    """A row's first few cells as plain text. A matrix has none."""
    if not isinstance(inputs, pd.DataFrame):
        return ""
    fields = excerpt(inputs.iloc[row].drop(list(schema.vectors)), schema.text, [], width)
    cells = {name: cell for name, pieces in fields.items() if (cell := "".join(piece for piece, _ in pieces))}
    return " | ".join([f"{name}: {cell}" if len(fields) > 1 else cell for name, cell in cells.items()][:MAX_FIELDS])
