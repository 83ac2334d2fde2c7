"""The bridge to scopes: which column divides labelled texts into scopes, and which words depend on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.context.analysis import DEFAULT_LEVEL, check_level
from pp_scope.context.findings import condition
from pp_scope.context.interaction import find_interactions
from pp_scope.context.table import Column, checked_frame, encode, names_of, usable_rows
from pp_scope.errors import InputError
from pp_scope.features.blocks import word_block
from pp_scope.features.tokens import tokenise_all

COMPARED_CLASSES = 20  # only the largest are compared, pair by pair
MAX_WORDS = 20_000  # only the commonest are tested
MAX_CANDIDATES = 100
BINS = 4  # of a date or a number
SHUFFLES = 3


@dataclass(frozen=True)
class ScopeWord:
    """A word whose odds ratio between two ``classes`` differs between one ``scope`` and the others.

    ``inside`` and ``elsewhere`` give the share of each class's rows that hold the word.
    """

    word: str
    scope: str
    p_value: float  # corrected for every word, scope, pair of classes and candidate column
    classes: tuple[str, str]
    inside: tuple[float, float]
    elsewhere: tuple[float, float]

    def sentence(self, column: str) -> str:
        """The word's shares inside and outside its scope, in words."""
        here, there = ([f"{100 * share:.3g}%" for share in pair] for pair in (self.inside, self.elsewhere))
        return (
            f"Where {condition(column, self.scope)}, “{self.word}” is in {here[0]} of {self.classes[0]} rows "
            f"and {here[1]} of {self.classes[1]} rows; elsewhere, in {there[0]} and {there[1]}."
        )


@dataclass(frozen=True)
class Candidate:
    """One column, taken as the scope.

    ``own_vocabulary`` is the share of word occurrences that belong to a single scope, less that share once
    scopes are shuffled within each class. ``class_mix_shift`` is the mean total variation between a scope's
    class mix and the whole table's. It is shown, but plays no part in the ranking.
    """

    column: str
    scopes: int
    words: list[ScopeWord]
    own_vocabulary: float
    class_mix_shift: float


@dataclass(frozen=True)
class ScopeRanking:
    """The result of ``rank_scopes``: candidates by their number of words, then by their own vocabulary."""

    level: float
    rows: int
    candidates: list[Candidate]
    notes: list[str]

    def words(self, column: str | None = None) -> list[str]:
        """The words that depend on this column, or on the first. Give them to ``local_columns``."""
        for candidate in self.candidates:
            if column is None or candidate.column == str(column):
                return [each.word for each in candidate.words]
        if column is None:
            return []
        raise InputError(f"{column!r} is not among the candidate scope columns")

    def headline(self) -> str:
        """One line that names the likeliest scope."""
        if not self.words():
            return "No word's meaning was shown to depend on any column."
        best = self.candidates[0]
        return f"The texts' likeliest scope is {best.column}. Words that depend on it: {len(best.words):,}."

    def to_frame(self) -> pd.DataFrame:
        """A row for each candidate, in rank order."""
        fields = ["column", "scopes", "words", "own_vocabulary", "class_mix_shift"]
        rows = [vars(each) | {"words": len(each.words)} for each in self.candidates]
        return pd.DataFrame(rows, columns=fields).set_index("column")

    def to_dict(self) -> dict[str, Any]:
        """Every field, as values that JSON can hold."""
        return asdict(self)


def rank_scopes(
    data: pd.DataFrame,
    label: str = "label",
    text: str | Sequence[str] = "text",
    *,
    level: float = DEFAULT_LEVEL,
    group: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    bins: int | None = None,
    seed: int = 0,
) -> ScopeRanking:
    """Try every other column as the scope of the texts, and list the words whose meaning depends on it.

    ``level`` bounds the chance of listing any word whose odds ratios are the same in every scope. Several
    ``text`` columns are joined. The other arguments are those of `identify`.
    """
    check_level(level)
    label, texts = str(label), names_of(text)
    group, ignore, categorical = names_of(group), names_of(ignore), names_of(categorical)
    if not texts or label in texts:
        raise InputError(f"name a text column other than the label {label!r}")
    frame = checked_frame(data, [label, *texts, *group, *ignore, *categorical])
    frame, _, notes = usable_rows(frame, label, None, group, seed)
    table = encode(
        frame.drop(columns=[label, *texts, *ignore]), frame[label], categorical, BINS if bins is None else bins
    )
    columns = {name: c for name, c in zip(table.names, table.columns, strict=True) if len(c.levels) > 1}
    if len(columns) > MAX_CANDIDATES:
        raise InputError(f"{len(columns):,} columns could be the scope, and the limit is {MAX_CANDIDATES}")

    joined = frame[texts].astype("string").fillna("").to_numpy()
    block = word_block(tokenise_all(map(" ".join, joined)))
    present = (block.values > 0).astype(np.int32)
    common = np.argsort(-block.row_counts, kind="stable")[:MAX_WORDS]
    classes = np.sort(np.argsort(-np.bincount(table.label.codes), kind="stable")[:COMPARED_CLASSES])
    rng = np.random.default_rng(seed)
    candidates = []
    for name, column in columns.items():
        scopes = len(column.levels)
        cells = _one_hot(table.label.codes * scopes + column.codes, len(table.label.levels) * scopes)
        sizes = cells.sum(axis=1).reshape(-1, scopes)
        chosen = cells[(classes[:, None] * scopes + np.arange(scopes)).ravel()]
        counts = (chosen @ present[:, common]).toarray().reshape(len(classes), scopes, len(common))
        words = []
        for p_value, word, pair, scope in find_interactions(counts, sizes[classes], level / len(columns)):
            held, rows = counts[pair, :, word], sizes[classes[pair]]
            inside, elsewhere = (
                held[:, scope] / rows[:, scope],
                np.delete(held, scope, 1).sum(1) / np.delete(rows, scope, 1).sum(1),
            )
            compared = np.array(table.label.levels)[classes[pair]]
            pairs: list[Any] = [tuple(each.tolist()) for each in (compared, inside, elsewhere)]
            words.append(ScopeWord(block.names[common[word]], column.levels[scope], p_value * len(columns), *pairs))
        own = _own_vocabulary(present, column, table.label.codes, rng)
        expected = np.outer(sizes.sum(axis=1), sizes.sum(axis=0)) / table.rows
        candidates.append(Candidate(name, scopes, words, own, float(abs(sizes - expected).sum() / table.rows / 2)))
    candidates.sort(key=lambda each: (-len(each.words), -each.own_vocabulary))

    notes.append(
        f"The chance of listing any word that means the same in every scope is at most {level:g}, if the "
        f"{'groups' if group else 'rows'} are independent; copies of one message are not. A word that "
        "occurs in one scope alone cannot be compared, and counts as own vocabulary."
    )
    if len(classes) < len(table.label.levels):
        notes.append(f"Words were compared between the {COMPARED_CLASSES} largest classes only.")
    return ScopeRanking(level, table.rows, candidates, notes)


def _one_hot(codes: np.ndarray, width: int) -> sparse.csr_array:
    rows = len(codes)
    return sparse.csr_array((np.ones(rows, np.int32), (codes, np.arange(rows))), shape=(width, rows))


def _own_vocabulary(present: sparse.csr_array, column: Column, labels: np.ndarray, rng: np.random.Generator) -> float:
    def confined(scopes: np.ndarray) -> float:
        by_scope = _one_hot(scopes, len(column.levels)) @ present
        alone = np.bincount(by_scope.indices)[by_scope.indices] == 1
        return float(by_scope.data[alone].sum() / max(present.nnz, 1))

    in_order, shuffled, by_chance = np.argsort(labels), np.empty_like(column.codes), 0.0
    for _ in range(SHUFFLES):
        shuffled[in_order] = column.codes[np.argsort(labels + rng.random(len(labels)))]
        by_chance += confined(shuffled) / SHUFFLES
    return confined(column.codes) - by_chance
