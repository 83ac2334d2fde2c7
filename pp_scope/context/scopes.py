"""The bridge to scopes: which column divides labelled texts into scopes, and which words depend on it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.context.analysis import DEFAULT_LEVEL, checked_level
from pp_scope.context.findings import condition
from pp_scope.context.interaction import find_interactions
from pp_scope.context.table import Names, check_limit, discretise, names_of
from pp_scope.errors import InputError
from pp_scope.features.blocks import word_block
from pp_scope.features.tokens import tokenise_all
from pp_scope.spellings import some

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
        shares = "is in {2:.1%} of {0} rows and {3:.1%} of {1} rows; elsewhere, in {4:.1%} and {5:.1%}."
        found = shares.format(*self.classes, *self.inside, *self.elsewhere)
        return f"Where {condition(column, self.scope)}, “{self.word}” {found}"


@dataclass(frozen=True)
class Candidate:
    """One column, taken as the scope.

    ``own_vocabulary`` is the share of word occurrences that belong to a single scope, less that share once
    scopes are shuffled within each class.
    """

    column: str
    scopes: int
    words: list[ScopeWord]
    own_vocabulary: float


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
        if column is not None:
            raise InputError(f"{column!r} is not among the candidate scope columns")
        return []

    def headlines(self) -> list[str]:
        """A sentence that names the likeliest scope."""
        if words := some(self.words()):
            return [
                f"The texts' likeliest scope is {self.candidates[0].column}, which changes the meaning of: {words}."
            ]
        return ["No word's meaning was shown to depend on any column."]

    def to_frame(self) -> pd.DataFrame:
        """A row for each candidate, in rank order."""
        rows = [vars(each) | {"words": len(each.words)} for each in self.candidates]
        return pd.DataFrame(rows, columns=list(Candidate.__annotations__)).set_index("column")

    def to_dict(self) -> dict[str, Any]:
        """Every field, as values that JSON can hold."""
        return asdict(self)


def rank_scopes(
    data: pd.DataFrame,
    label: str = "label",
    text: Names = "text",
    *,
    level: float = DEFAULT_LEVEL,
    group: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    bins: int | None = None,
    seed: int = 0,
) -> ScopeRanking:
    """Try every other column as the scope of the texts, and list the words whose meaning depends on it.

    ``level`` bounds the chance of listing any word whose odds ratios are the same in every scope. Several
    ``text`` columns are joined. The other arguments are those of `identify`.
    """
    level, texts = checked_level(level), names_of(text)
    if not texts:
        raise InputError("name a text column")
    table = discretise(data, label, texts + names_of(ignore), group, categorical, bins or BINS, seed)
    check_limit(len(table.varying), MAX_CANDIDATES, "columns that could be the scope")
    block = word_block(tokenise_all(map(" ".join, table.rows[texts].astype("string").fillna("").to_numpy())))
    present, labels = (block.values > 0).astype(np.int32), table.label.codes
    common = np.argsort(-block.row_counts, kind="stable")[:MAX_WORDS]
    classes = np.sort(np.argsort(-table.count(), kind="stable")[:COMPARED_CLASSES])
    compared, by_class = np.array(table.label.levels)[classes], labels == classes[:, None]

    def candidate(name: str) -> Candidate:
        codes, scopes, _ = table.columns[name]
        members, words = sparse.eye_array(len(scopes), dtype=np.int32, format="csr")[:, codes], []
        counts = np.array([(members[:, rows] @ present[rows][:, common]).toarray() for rows in by_class])
        sizes = (members @ by_class.T).T
        for p_value, word, pair, scope in find_interactions(counts, sizes, level / len(table.varying)):
            held, rows = counts[pair, :, word].T, sizes[pair].T
            shares = held[scope] / rows[scope], (sum(held) - held[scope]) / (sum(rows) - rows[scope])
            pairs: Any = (tuple(each.tolist()) for each in (compared[pair], *shares))
            words.append(ScopeWord(block.names[common[word]], scopes[scope], p_value * len(table.varying), *pairs))
        return Candidate(name, len(scopes), words, _own_vocabulary(present, members, labels, seed))

    candidates = sorted(map(candidate, table.varying), key=lambda each: (-len(each.words), -each.own_vocabulary))
    table.notes.append(
        f"The chance of listing any word that means the same in every scope is at most {level:g}, if the rows are "
        "independent; copies of one message are not. A word that occurs in one scope alone cannot be compared, and "
        "counts as own vocabulary."
    )
    if len(classes) < len(table.label.levels):
        table.notes.append(f"Words were compared between the {COMPARED_CLASSES} largest classes only.")
    return ScopeRanking(level, len(labels), candidates, table.notes)


def _own_vocabulary(present: sparse.csr_array, members: sparse.csr_array, labels: np.ndarray, seed: int) -> float:
    """``members`` marks each scope's rows. Random ``ties`` shuffle the texts within each class."""

    def confined(ties: np.ndarray) -> float:
        counts = members[:, np.argsort(labels, kind="stable")] @ present[np.lexsort((ties, labels))]
        return float(counts.data[np.bincount(counts.indices)[counts.indices] == 1].sum() / max(present.nnz, 1))

    return confined(labels) - fmean(map(confined, np.random.default_rng(seed).random((SHUFFLES, len(labels)))))
