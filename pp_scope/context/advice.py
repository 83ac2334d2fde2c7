"""The command to run next, given what was found in a table."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import pandas as pd

from pp_scope.context.columns import is_continuous, is_number, is_ordered
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.scopes import ScopeRanking
from pp_scope.io import ReadOptions

MIN_OWN_VOCABULARY = 0.02  # Less than this share of the words leaves little to learn in a new scope.


class NextStep(NamedTuple):
    """Why to run a subcommand, and its flags. With no ``subcommand``, there is nothing worth running."""

    reason: str
    subcommand: str = ""
    flags: Sequence[str] = ()

    def command(self, source: str) -> str | None:
        """The line to type, for the table in the file ``source``."""
        return shlex.join(["pp-scope", self.subcommand, source, *self.flags]) if self.subcommand else None


def next_step(
    analysis: ContextAnalysis, ranking: ScopeRanking | None, frame: pd.DataFrame, texts: list[str], reading: ReadOptions
) -> NextStep:
    """Compare across the likeliest scope if there is one, and otherwise fit on the columns that matter."""
    relevant = [*analysis.with_role("primary"), *analysis.with_role("contextual")]
    if ranking:
        likely = [c.column for c in ranking.candidates if c.words or c.own_vocabulary >= MIN_OWN_VOCABULARY]
        likely += [c.column for c in ranking.candidates if c.column in relevant]  # Its class mix differs.
    else:
        strong = [each.context for each in analysis.pairs() if each.strong]
        shifts = sorted((shift.context for shift in analysis.shifts), key=lambda name: -frame[name].nunique())
        likely = [*strong, *shifts, *analysis.with_role("contextual")]
    dates = [name for name in analysis.features if is_ordered(frame[name]) and not is_number(frame[name])]
    scope = next((name for name in likely if name in dates or not is_continuous(frame[name])), None)
    inputs = [("--text", name) for name in texts] or [
        ("--numeric" if is_continuous(frame[name]) else "--categorical", name)
        for name in relevant
        if name != scope and name not in dates
    ]
    if not inputs:
        more = "more rows" if analysis.search.method == "exhaustive" else "more rows or a larger budget"
        return NextStep(f"No column was found to learn from, so there is nothing to run; {more} may find one.")
    flags = ["--label", analysis.label, *(word for pair in inputs for word in pair)]
    for name, value in asdict(reading).items():
        flags += (
            [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
            if value is not None and value is not False
            else []
        )
    flags += ["--loose-labels"] * (reading.exact_labels is False)
    if scope is None:
        reason = "No column stands out as a scope, so fit one model."
        return NextStep(reason, "fit", [*flags, "-o", "model.ppscope"])
    reason = f"The likeliest scope is the column {scope}. See whether adapting to each of its values lowers the error."
    return NextStep(reason, "compare", ["--time" if scope in dates else "--scope", scope, *flags])
