"""A `Linear`'s logits for one text, with no sparse matrix. For a single served row, building those takes most time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.features.blocks import places_in
from pp_scope.features.tokens import tokenise
from pp_scope.features.wording import without_plain
from pp_scope.learning.flat import Linear
from pp_scope.network import Floats


class OneText:
    """The log counts of a text's words, pairs and marks, for a model of the default that reads nothing else."""

    def __init__(self, text: str) -> None:
        words = tokenise(text)
        pairs = map(" ".join, pairwise(words))
        self._bags = {"words": _counted(words), "pairs": _counted(pairs), "marks": _counted(without_plain(text))}

    @staticmethod
    def serves(linear: Linear) -> bool:
        """Whether its features are all log counts. The default has those in groups of unit length."""
        return all((part.frequency, part.gain) == ("log", 1) for part in linear.features.parts)

    @property
    def has_words(self) -> bool:
        """A text without any may be an empty row, which has a rule of its own."""
        return not self._bags["words"][0].empty

    def logits(self, linear: Linear) -> tuple[Floats, bool]:
        """Of shape (1, K); and whether the text holds any of the features."""
        groups: list[tuple[Floats, Any]] = []
        for part, own in linear.features.spans():
            names, counts = self._bags[part.block.partition(":")[0]]
            columns = places_in(part.names, names)
            values, columns = counts[columns >= 0], columns[columns >= 0]
            values = values * part.scale[columns]
            total, squares = groups.pop() if part.joins else (0.0, 0.0)
            groups.append((total + values @ linear.weights[own][columns], squares + values @ values))
        held = any(squares for _, squares in groups)
        groups += [spelling.of_text(*self._bags["words"]) for spelling in linear.spellings]
        return sum((total / np.sqrt(squares or 1.0) for total, squares in groups), linear.intercept)[None], held


def _counted(names: Iterable[str]) -> tuple[pd.Index, Floats]:
    counts = Counter(names)
    return pd.Index(list(counts), dtype=object), 1 + np.log(list(counts.values()))
