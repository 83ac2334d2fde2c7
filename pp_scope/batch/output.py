"""What a run gives: the table of predictions, a record of each scope, and sheets of rows to label."""

from __future__ import annotations

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from numbers import Real
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.kinds import Integers
from pp_scope.features.outside import PROBA
from pp_scope.features.tags import read_cells
from pp_scope.io.output import PathLike
from pp_scope.network import Floats
from pp_scope.reports.digest import digest, lines
from pp_scope.scope.health import scope_review
from pp_scope.scope.result import Scope
from pp_scope.scope.review import Review
from pp_scope.scope.rows import SEPARATOR, MaybeNone, Rows, plain_inputs
from pp_scope.spellings import Classes, Note, name_some
from pp_scope.target import Target

#: How the status of a failed scope begins.
FAILED = "failed: "
SHOWN_WARNINGS = 10
#: A stream gives rows that have no dates moments in this year, which no report shows.
UNDATED = np.datetime64("0001")
SUGGESTED = ["id", "scope", "label", "prediction", "text"]
#: Drawn rows show no prediction, which would sway the person who labels them.
DRAWN = ["id", "scope", "label", "text"]
_TEXT_CHARACTERS = 2000
#: At four bytes each, a name still fits every file system's 255.
_STEM_CHARACTERS = 50
#: Random labels were not drawn from pooled scopes as from one, if their spread over them is less likely than this.
_UNEVEN = 1e-4

#: A row of a sheet.
Entry = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """What happened to one scope. It holds JSON data only."""

    name: str
    rows: int
    status: str
    changed: int = 0  # rows whose prediction differs from the flat one
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    health: dict[str, Any] = field(default_factory=dict)  # as `Scope.health` gives it

    @property
    def failed(self) -> bool:
        """Whether an error or the memory budget left the scope with flat predictions."""
        return self.status.startswith(FAILED)


class Outcome(NamedTuple):
    """The predictions for the rows of one scope, which stand at ``positions`` in the input."""

    record: Record
    positions: Integers
    proba: Floats
    flat_proba: Floats
    table: pd.DataFrame | MaybeNone  # indexed by those positions
    notices: tuple[Warning, ...]
    scope: Scope | None


@dataclass(frozen=True)
class Extras:
    """The columns that are added on request, after the probabilities.

    Parameters
    ----------
    max_error
        Adds ``review``, true for the rows that a person should see so that the rest have about this error;
        and ``confidence``. In a scope that has random labels, that error is guaranteed.
    confidence
        Adds ``confidence``: the estimated chance that the prediction is right.
    flat_proba
        Adds ``flat_p_CLASS``, the probabilities before adapting.
    reasons
        Adds ``reasons``: the features that spoke most for the prediction.
    """

    max_error: float | None = None
    confidence: bool = False
    flat_proba: bool = False
    reasons: bool = False

    def __post_init__(self) -> None:
        if self.max_error is not None and not (isinstance(self.max_error, Real) and 0 <= self.max_error < 1):
            raise InputError(f"`max_error` must be a share of rows below 1, such as 0.05; got {self.max_error!r}")

    def table(
        self, target: Target, rows: Rows, proba: Floats, flat: Floats, scope: Scope | None, status: str
    ) -> pd.DataFrame:
        """The output for these rows. Those that have a ``status`` in place of a ``scope`` were never judged."""
        n = len(rows)  # The scope's further rows are a window's past.
        cells = {
            "id": rows.ids,
            "scope": rows.scopes,
            "prediction": target.labels(proba),
            "flat_prediction": target.labels(flat),
            "status": scope.row_status[:n] if scope else status,
            **_by_class(PROBA, target.classes, proba),
        }
        if rows.times is not None:
            cells["window"] = [name.rpartition(SEPARATOR)[2] for name in rows.scopes]
        if rows.known is not None:
            cells["known"] = pd.notna(known_truth(target, rows)).any(axis=1)
        if rows.outside and rows.outside.answers is not None:
            cells["doubted"] = np.isin(range(n), scope.doubted()) if scope else False
        if self.confidence or self.max_error is not None:
            cells["confidence"] = scope.confidence[:n] if scope else target.confidence(proba)
        if self.max_error is not None:
            cells["review"] = own_review(scope, rows).marks(self.max_error) if scope else True
        if self.flat_proba:
            cells |= _by_class("flat_" + PROBA, target.classes, flat)
        if self.reasons:
            cells["reasons"] = list(map(scope.reasons, range(n))) if scope else ""
        for name, column in () if rows.kept is None else rows.kept.items():
            while name in {*cells, "confidence", "known"}:  # `score` would read those two.
                name = f"input_{name}"
            cells[name] = column.array
        return pd.DataFrame(cells, rows.positions)


@dataclass(frozen=True)
class Details:
    """What a run gathers from a scope while it has it: its summary and, as asked, what a report or a sheet needs."""

    report: bool = False
    suggest: int = 0
    draw: int = 0
    seed: int = 0

    def __call__(self, scope: Scope, rows: Rows) -> dict[str, Any]:
        details, n = scope.summary(), len(rows)
        if rows.past:
            mix = dict(zip(map(str, scope.classes), scope.proba[:n].mean(axis=0).tolist(), strict=True))
            details |= {
                "rows": n,
                "past_rows": len(rows.past),
                "changed": int(scope.changed[:n].sum()),
                "class_mix": mix,
            }
        if rows.outside and rows.outside.answers is not None:
            details["doubted"] = [str(rows.ids[row]) for row in scope.doubted() if row < n]
        if self.report:
            dates = None if rows.times is None or rows.times[0] < UNDATED + 1 else rows.times
            inputs = plain_inputs(rows.inputs, scope.model.schema)
            report = digest(scope, inputs, rows.ids, own_review(scope, rows).curve(), dates)
            details["report"] = report | {"stream": rows.scopes[0].rpartition(SEPARATOR)[0]}
        if self.suggest:
            errors, best = n - scope.confidence[:n].sum(), scope.suggest(self.suggest, among=range(n))
            details["suggested"] = _entries(scope, rows, best, errors)
        if self.draw:
            random = np.random.default_rng([self.seed, zlib.crc32(rows.scopes[0].encode(errors="backslashreplace"))])
            drawn = random.permutation(np.setdiff1d(np.arange(n), list(rows.labels())))[: self.draw]
            details["drawn"] = _entries(scope, rows, drawn)
        return details

    def sheet(self, records: Iterable[Record], kind: str) -> pd.DataFrame:
        """From all scopes' records, the "suggested" or "drawn" rows for a person to label, indexed by position."""
        entries = [entry for record in records for entry in record.details.get(kind, ())]
        if kind == "suggested":  # Scopes share the labels in proportion to their expected errors, by D'Hondt's rule.
            entries = nlargest(self.suggest, entries, itemgetter("claim"))
        positions = [entry["position"] for entry in entries]
        return pd.DataFrame(entries, positions, DRAWN if kind == "drawn" else SUGGESTED, object)


def table_of(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Their tables as one, in the order of the input."""
    return pd.concat(outcome.table for outcome in outcomes).sort_index()


def known_truth(target: Target, rows: Rows) -> Floats:
    """(n, K): 1 or 0 where the known labels say whether a row has a class or a tag, and else NaN."""
    truth, labels, find = np.full((len(rows), len(target.classes)), np.nan), rows.labels(), Classes(target.classes).find
    if labels and not target.exclusive:
        return read_cells([rows.known], target.classes, "known_labels").matrix
    for row, label in labels.items():
        if (position := find(label)) is not None:
            truth[row], truth[row, position] = 0, 1
    return truth


def random_labels(rows: Rows, note: Note = str) -> dict[int, Any] | None:
    """Those that can judge a scope's rows, by position, if there are any. ``note`` is told of the others.

    A run may pool several of a file's scopes, from each of which as many rows were drawn. So that each counts by
    its size, a scope then keeps only as large a share of labelled rows as the most thinly labelled one has.
    """
    labels = rows.labels("drawn")
    if known := labels.keys() & rows.labels():
        note(f"{len(known)} random label(s) are known labels too, so they judge nothing")
    drawn = sorted(labels.keys() - known)
    if drawn and rows.keys is not None:
        from scipy.stats import chisquare

        scopes = pd.factorize(rows.keys, use_na_sentinel=False)[0]
        sizes = np.bincount(scopes)
        counts = np.bincount(scopes[drawn], minlength=len(sizes))
        if chisquare(counts, sizes * len(drawn) / len(rows)).pvalue < _UNEVEN:
            quota = np.round(sizes * (counts / sizes)[counts > 0].min())
            own = pd.Series(scopes[drawn], drawn).sample(frac=1, random_state=0)
            drawn = own.index[own.groupby(own).cumcount() < quota[own]].tolist()
            note(
                "the random labels are spread unevenly over the scopes that this run pools, "
                f"so {len(drawn)} are used, in proportion to the scopes' sizes"
            )
    return {row: labels[row] for row in drawn} or None


def own_review(scope: Scope, rows: Rows) -> Review:
    """That of a scope's own rows, without a window's past. It rests on their random labels, if they have any."""
    return scope_review(scope, random_labels(rows), range(len(rows)))


def notices_of(records: Sequence[Record], outcomes: Iterable[Outcome] = ()) -> list[Warning]:
    """Failures first. A night's run could have thousands of warnings, so the rest are counted.

    A scope's warning keeps the category that it has in ``outcomes``.
    """
    kinds = {str(notice): type(notice) for outcome in outcomes for notice in outcome.notices}
    notices: list[Warning] = []
    said_by = defaultdict(list)  # What several scopes say, such as a remark on a column, is said once.
    for record in records:
        if record.failed or not record.name:
            failure = f"scope {record.name!r} {record.status}; its rows got flat predictions"
            blank = f"{record.rows:,} row(s) have no scope (a blank scope id or date), and got flat predictions"
            notices.append(ScopeWarning(failure if record.name else blank))
        for text in record.warnings:
            said_by[text].append(record.name)
    for text, names in said_by.items():
        notices.append(kinds.get(text, ScopeWarning)(f"scope {name_some(names)}: {text}" if records[1:] else text))
    if more := notices[SHOWN_WARNINGS:]:
        notices[SHOWN_WARNINGS:] = [ScopeWarning(f"and {len(more):,} more warnings, which each scope's record holds")]
    return notices


def predictor_paths(folder: PathLike, names: Collection[str]) -> dict[str, Path]:
    """A file in the folder, which is made, for each scope: NAME.ppscope, if the name is safe on any system.

    Otherwise, and where names differ only by case, a hash of the name follows what is left of it.
    """
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    alike, paths = Counter(map(str.casefold, names)), {}
    for name in names:
        stem = regex.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:_STEM_CHARACTERS]
        if stem != name or alike[name.casefold()] > 1:
            stem += "_" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
        paths[name] = folder / f"{stem}.ppscope"
    return paths


def _entries(scope: Scope, rows: Rows, chosen: Integers, errors: float = 0) -> list[Entry]:
    schema, labels, picked = scope.predictor.model.schema, scope.labels, rows.take(chosen)
    texts = lines(plain_inputs(picked.inputs, schema), schema, _TEXT_CHARACTERS) if len(picked) else []
    return [
        {
            "position": rows.positions[row],
            "id": str(rows.ids[row]),
            "scope": rows.scopes[row],
            "label": "",
            "claim": errors / (place + 1),
            "prediction": str(labels[row]),
            "text": texts[place],
        }
        for place, row in enumerate(chosen)
    ]


def _by_class(prefix: str, classes: Iterable[Any], proba: Floats) -> dict[str, Any]:
    return {f"{prefix}{name}": column for name, column in zip(classes, proba.T, strict=True)}
