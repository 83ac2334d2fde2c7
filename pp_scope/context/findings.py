"""What an analysis found, as plain records that can say themselves in words and as JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import starmap
from math import floor, log10
from typing import Any, Literal

import pandas as pd

from pp_scope.spellings import some


@dataclass(frozen=True)
class Witness:
    """One place where p(label | feature = value, context) differs from p(label | context).

    ``by_value`` gives the first probability for each value that the feature takes in this context.
    ``weight`` is the number of rows behind it or, in an exact distribution, their probability.
    From a test, ``p_value`` is corrected for the whole search and rests on every cell of the context, and
    ``epsilon`` is the tolerance of Eq. 19 that the level implies for this cell alone.
    """

    feature: str
    value: str
    context: dict[str, str]
    label: str
    probability: float
    baseline: float
    by_value: dict[str, float]
    weight: float
    epsilon: float
    p_value: float | None

    @property
    def gap(self) -> float:
        """How far the two probabilities differ."""
        return abs(self.probability - self.baseline)

    def sentence(self, label_name: str) -> str:
        """The two probabilities in words, with enough decimals to differ; and the first for the most unlike value."""
        digits = max(2, -floor(log10(self.gap)))
        where = " and ".join(starmap(condition, self.context.items()))
        other, rival = max(self.by_value.items(), key=lambda item: abs(item[1] - self.probability))
        return (
            f"{f'Where {where}' if where else 'Over all rows'}, the probability that {label_name} = {self.label} is "
            f"{self.baseline:.{digits}f}. It becomes {self.probability:.{digits}f} when "
            f"{condition(self.feature, self.value)}, but {rival:.{digits}f} when {condition(self.feature, other)}."
        )


def condition(name: str, value: str) -> str:
    return f"{name} {value}" if value.startswith(("≤ ", "> ")) else f"{name} = {value}"


@dataclass(frozen=True)
class Feature:
    """Definitions 1 to 6 for one column. As bounds, α ≤ ``min_context`` and β ≥ ``max_context``."""

    relevance: Literal["strong", "weak", "irrelevant"]
    role: Literal["primary", "contextual", "irrelevant"]
    treatment: str
    proven: bool  # False when the relevance or the role rests on a sample or an unfinished search
    min_context: int | None = None
    max_context: int | None = None
    min_context_is_bound: bool = False
    max_context_is_bound: bool = False
    witness: Witness | None = None  # in the smallest context found
    largest_witness: Witness | None = None  # in the largest


@dataclass(frozen=True)
class Sensitivity:
    """Definitions 7 and 8. The two witnesses are one cell, seen from each of the two columns."""

    feature: str
    context: str
    strong: bool
    witness: Witness  # Eq. 11: the context adds to the feature
    converse: Witness  # Eq. 10: the feature adds to the context

    def title(self) -> str:
        """Which column is sensitive to which, in a few words."""
        if self.strong:
            return f"{self.feature} is strongly sensitive to {self.context}"
        return f"{self.feature} and {self.context} are weakly sensitive to each other"

    def sentence(self, label_name: str) -> str:
        """The witness in words, from both sides."""
        return (
            f"{self.witness.sentence(label_name)} Where {condition(self.context, self.witness.value)} "
            f"but {self.feature} is unknown, it is {self.converse.baseline:.2f}."
        )


@dataclass(frozen=True)
class Shift:
    """A column that is not primary but moves relevant measurements within each class: a likely context."""

    context: str
    features: list[str]  # those tested together, the most moved first
    p_value: float  # corrected for the whole search

    def sentence(self) -> str:
        """The shift in words."""
        return (
            f"Within each class, {self.context} shifts {some(self.features, 5)} "
            f"(p ≤ {self.p_value:.2g}), so normalising by {self.context} may help."
        )


@dataclass(frozen=True)
class SearchSummary:
    """How much of the space of contexts was examined."""

    method: Literal["exhaustive", "heuristic"]
    subsets: int  # in each, every column is judged in the context of the others
    complete_context_size: int  # every context of up to this many columns was examined
    budget: int


@dataclass(frozen=True)
class ContextAnalysis:
    """The result of `identify`. ``sensitive`` has each pair both ways round: Definition 7 is symmetric."""

    label: str
    mode: str  # "exact", "test" or "epsilon"
    rows: int
    level: float | None
    epsilon: float | None
    search: SearchSummary
    features: dict[str, Feature]
    sensitive: list[Sensitivity]
    shifts: list[Shift]
    excluded: dict[str, str]
    notes: list[str]

    def with_role(self, role: str) -> list[str]:
        """The names of the "primary", "contextual" or "irrelevant" columns."""
        return [name for name, feature in self.features.items() if feature.role == role]

    def role_of(self, name: str) -> str:
        """The role for display: a column with a shift but no other finding is a "likely context"."""
        role = self.features[name].role
        return "likely context" if role == "irrelevant" and any(s.context == name for s in self.shifts) else role

    def headlines(self) -> list[str]:
        """A sentence for each role, which names its columns."""
        named = {
            "tell something about the label alone": self.with_role("primary"),
            "matter only beside others": self.with_role("contextual"),
            "shift the measurements, which is a sign of context": [shift.context for shift in self.shifts],
        }
        lines = [f"Columns that {do}: {some(names, 6)}." for do, names in named.items() if names]
        return lines or [f"No column was found relevant to {self.label}."]

    def pairs(self) -> list[Sensitivity]:
        """Each sensitive pair once: strong ones first, then by the size of the difference."""
        unique: dict[frozenset[str], Sensitivity] = {}
        for each in sorted(self.sensitive, key=lambda each: (not each.strong, -round(each.witness.gap, 9))):
            unique.setdefault(frozenset((each.feature, each.context)), each)
        return list(unique.values())

    def to_frame(self) -> pd.DataFrame:
        """A row for each column: its relevance, its role, α and β."""
        fields = ["relevance", "role", "min_context", "max_context"]
        frame = pd.DataFrame(map(vars, self.features.values()), list(self.features), fields)
        return frame.astype({"min_context": "Int64", "max_context": "Int64"})

    def to_dict(self) -> dict[str, Any]:
        """Every field, as values that JSON can hold."""
        return asdict(self)
