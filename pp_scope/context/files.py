"""The whole analysis of a file's table: its columns' roles, its texts' scopes, and what to run next."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from pp_scope.batch.training import labelled_tables
from pp_scope.context.analysis import DEFAULT_LEVEL, check_level, identify
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.scopes import ScopeRanking, rank_scopes
from pp_scope.context.search import DEFAULT_BUDGET
from pp_scope.context.table import MAX_UNBINNED, is_continuous, names_of, typed
from pp_scope.errors import InputError
from pp_scope.features.columns import bookkeeping, kind_of, split_names
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike, file_title
from pp_scope.io.progress import Progress, silent
from pp_scope.io.table import Table

MIN_OWN_VOCABULARY = 0.02  # Less than this share of the words leaves little to learn in a new scope.


@dataclass(frozen=True)
class TableFindings:
    """The result of `analyse_table`. ``ranking`` is None for a table with no texts."""

    source: str
    analysis: ContextAnalysis
    ranking: ScopeRanking | None
    reason: str  # for what to run next
    words: list[str]  # that subcommand and its flags, or none
    counted: bool  # A row stands for many cases, or for a probability, so no model can be fitted on the file.

    def summary(self, source: str | None = None) -> dict[str, Any]:
        """The findings in words, as the terminal shows them. ``source`` renames the file in the next command."""
        analysis, label, ranking = self.analysis, self.analysis.label, self.ranking
        features, candidates = analysis.in_order(), ranking.candidates if ranking else []
        source = "rows.csv" if self.counted else source or self.source
        return {
            "headlines": [result.headline() for result in (ranking, analysis) if result],
            "candidates": [
                vars(each) | {"words": [w.sentence(each.column) for w in each.words]} for each in candidates
            ],
            "columns": [
                {
                    "name": name,
                    "role": analysis.role_of(name),
                    "relevance": each.relevance.replace("irrelevant", "–"),
                    "sizes": each.sizes(),
                    "sensitive_to": analysis.sensitivity_of(name),
                    "treatment": each.treatment,
                }
                for name, each in features.items()
            ],
            "witnesses": [
                f"{name} is {f.role}. {f.witness.sentence(label)}" for name, f in features.items() if f.witness
            ],
            "pairs": [f"{each.title()}. {each.sentence(label)}" for each in analysis.pairs()],
            "shifts": [shift.sentence() for shift in analysis.shifts],
            "notes": list(dict.fromkeys(analysis.notes + (ranking.notes if ranking else []))),
            "next": {
                "reason": self.reason + " Use a file with one row for each case." * self.counted,
                "command": shlex.join(["pp-scope", self.words[0], source, *self.words[1:]]) if self.words else None,
            },
        }

    def to_dict(self) -> dict[str, Any]:
        """What ``pp-scope context --json`` prints."""
        return self.analysis.to_dict() | {
            "scopes": self.ranking and self.ranking.to_dict(),
            "next": self.summary()["next"],
        }

    def report(self, path: PathLike) -> None:
        """Write one HTML page, of bounded size."""
        from pp_scope.reports.page import render, write_page

        title = file_title(self.source)
        write_page(path, render("context.html", **vars(self) | self.summary(title), file=title))


def analyse_table(
    table: Table,
    label: str = "label",
    *,
    text: str | Sequence[str] = (),
    exact: bool = False,
    weight: str | None = None,
    level: float | None = None,
    epsilon: float | None = None,
    group: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    bins: int | None = None,
    budget: int = DEFAULT_BUDGET,
    exhaustive: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> TableFindings:
    """Run `identify` on a table from `pp_scope.io.read_table`, and `rank_scopes` too if it has texts.

    The texts are the columns ``text``, or else the one of that name. The two analyses get half the level each.
    """
    if table.format == "svmlight":
        raise InputError(f"{table.name} is an svmlight file, which has no columns to analyse")
    label, weight = table.column(label, "`label`"), weight and table.column(weight, "`weight`")
    texts, ignore, categorical, group = (
        [table.column(name, f"`{argument}`") for name in split_names(names_of(names), table)]
        for argument, names in {"text": text, "ignore": ignore, "categorical": categorical, "group": group}.items()
    )
    tested = not exact and epsilon is None and weight is None
    if texts and not tested:
        raise InputError("`text` needs a plain sample: it cannot go with `exact=True`, `weight` or `epsilon`")
    if tested and not texts and table.find("text") not in (None, label, *ignore, *categorical):
        texts = [table.column("text")]
    if not exact and weight is None:
        [table], _ = labelled_tables([table], label)

    def column(name: str) -> object:
        if name in texts:
            return table.joined(name)
        if name in ignore and name not in (label, weight, *group):
            return table.copies(name)[0]
        if name == weight:
            return table.numbers(name)
        return table.categories(name) if name in (label, *ignore, *categorical) else _guessed(table, name)

    copies = {name for name, first in table.repeats.items() if first in (*texts, *ignore)}
    frame = pd.DataFrame({name: column(name) for name in table.columns if name not in copies})
    if texts:
        check_level(level := DEFAULT_LEVEL if level is None else level)
        level /= 2
    shared: dict[str, Any] = {"level": level, "group": group, "categorical": categorical, "bins": bins, "seed": seed}
    with progress("Examining subsets of columns", None) as advance:
        analysis = identify(
            frame,
            label,
            exact=exact,
            weight=weight,
            epsilon=epsilon,
            ignore=[*ignore, *texts],
            budget=budget,
            exhaustive=exhaustive,
            progress=lambda: advance(1),
            **shared,
        )
    ranking = None
    if texts:
        analysis.notes.append("Roles leave the texts out, so an “irrelevant” column may still be their scope.")
        with progress("Testing words", None):
            ranking = rank_scopes(frame, label, texts, ignore=ignore, **shared)
    advice = _next_step(analysis, ranking, frame, texts, table.options)
    return TableFindings(table.name, analysis, ranking, *advice, counted=exact or weight is not None)


def _guessed(table: Table, name: str) -> object:
    """Numbers or dates if the cells are those, with the marks and orders that every command understands."""
    if (kind := kind_of(cells := table.series(name))) == "numeric":
        return typed(table.series(name, numeric=True))
    if bookkeeping(cells, kind) == "dates" and cells.nunique() > MAX_UNBINNED:
        return table.dates(name, allow_missing=True)
    return typed(pd.Series(table.categories(name), dtype=object))


def _next_step(
    analysis: ContextAnalysis, ranking: ScopeRanking | None, frame: pd.DataFrame, texts: list[str], reading: ReadOptions
) -> tuple[str, list[str]]:
    """Compare across the likeliest scope if there is one, and otherwise fit on the columns that matter."""
    relevant = [*analysis.with_role("primary"), *analysis.with_role("contextual")]
    if ranking:
        likely = [c.column for c in ranking.candidates if c.words or c.own_vocabulary >= MIN_OWN_VOCABULARY]
        likely += [c.column for c in ranking.candidates if c.column in relevant]  # Its class mix differs.
    else:
        strong = [each.context for each in analysis.pairs() if each.strong]
        shifts = sorted((shift.context for shift in analysis.shifts), key=lambda name: -frame[name].nunique())
        likely = [*strong, *shifts, *analysis.with_role("contextual")]
    dates = [name for name in analysis.features if frame[name].dtype.kind == "M"]
    scope = next((name for name in likely if name in dates or not is_continuous(frame[name])), None)
    inputs = [("--text", name) for name in texts] or [
        ("--numeric" if is_continuous(frame[name]) else "--categorical", name)
        for name in relevant
        if name != scope and name not in dates
    ]
    if not inputs:
        more = "more rows" if analysis.search.method == "exhaustive" else "more rows or a larger budget"
        return f"No column was found to learn from, so there is nothing to run; {more} may find one.", []
    flags = ["--label", analysis.label, *(word for pair in inputs for word in pair)]
    for name, value in asdict(reading).items():
        if value is not None and value is not False:
            flags += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    flags += ["--loose-labels"] * (reading.exact_labels is False)
    if scope is None:
        return "No column stands out as a scope, so fit one model.", ["fit", *flags, "-o", "model.ppscope"]
    reason = f"The likeliest scope is the column {scope}. See whether adapting to each of its values lowers the error."
    return reason, ["compare", "--time" if scope in dates else "--scope", scope, *flags]
