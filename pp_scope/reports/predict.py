"""The report of each scope's health, and of what was learned in it. Its size is bounded, however large the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from pp_scope.io.output import PathLike
from pp_scope.reports.moves import pictures
from pp_scope.reports.page import COLOURS, chart, render, write_page
from pp_scope.reports.ranking import MAX_ERRORS
from pp_scope.reports.trends import colour, trends

LISTED_SCOPES = 500
ALERTED_SCOPES = 10  # whose alerts open the page
DETAIL_BYTES = 2_500_000
MIX_CLASSES = 12  # the largest, in a scope's bar
OPENING_CLASSES = 7  # the largest, at the top of the page

#: One scope's name, rows, status, failed, changed, warnings, health and details.
ScopeRecord = Mapping[str, Any]


def write_report(path: PathLike, records: Sequence[ScopeRecord], source: str = "") -> None:
    """Where there are too many scopes to show, those that need attention come first, then the largest.

    ``source`` names the data in the subtitle.
    """
    by_need = sorted(range(len(records)), key=lambda i: (*_calm(records[i]), -records[i]["rows"]))
    listed = {i: _overview(i, records[i]) for i in sorted(by_need[:LISTED_SCOPES])}
    room = DETAIL_BYTES
    for i in by_need[:LISTED_SCOPES]:
        section = render(
            "predict_scope.html", scope=listed[i], colour=colour, pictures=pictures, opened=len(records) <= 3
        )
        room -= len(section.encode(errors="replace"))
        if room < 0:
            break
        listed[i]["section"] = Markup(section)
    digests = [record["details"]["report"] for record in records if "report" in record["details"]]
    windows = [digest["window"] for digest in digests if digest["window"]]
    earlier = {key for window in windows for key in window["earlier_labels"]}
    rows = sum(record["rows"] for record in records)
    reviewed = any("review" in record["details"] for record in records)
    shown_trends, more_trends = trends(records)
    page = render(
        "predict.html",
        source=source,
        scopes=list(listed.values()),
        count=len(records),
        detailed=sum(scope["section"] is not None for scope in listed.values()),
        rows=rows,
        expected_error=sum(r["health"]["expected_error"] * r["rows"] for r in records) / rows if rows else None,
        alerted=[listed[i] for i in by_need[:LISTED_SCOPES] if records[i]["health"]["alerts"]][:ALERTED_SCOPES],
        alerted_count=sum(bool(record["health"]["alerts"]) for record in records),
        changed=sum(record["changed"] for record in records),
        review=sum(r["details"].get("review", r["rows"]) for r in records) if reviewed else None,
        adapted=sum(record["status"] == "ok" for record in records),
        known=sum(digest["known_labels"] for digest in digests) + len(earlier),
        unit="window" if windows else "scope",
        trends=shown_trends,
        more_trends=more_trends,
        bases=list(dict.fromkeys(r["health"]["basis"] for r in records if "basis" in r["health"])),
        automation=_automation(records) if digests else None,
        mix=_mix(records) if digests else None,
        colour=colour,
    )
    write_page(path, page)


def _automation(records: Sequence[ScopeRecord]) -> dict[str, Any]:
    """The share of all rows that passes at each ``max_error``. None pass in a scope that was never judged."""
    passing = [r["rows"] * np.array(r["details"]["report"]["automated"]) for r in records if "report" in r["details"]]
    shares = np.sum(passing, axis=0) / sum(record["rows"] for record in records)
    shown = slice(max(int(shares.argmax()), 5) + 1)

    def draw(axes: Any) -> None:
        axes.plot(shares[shown], MAX_ERRORS[shown], color=COLOURS[0], clip_on=False)
        axes.set(xlim=(0, 1), xlabel="Share of rows that need no review", ylabel="Error allowed among them")
        axes.set_ylim(0)
        axes.grid(alpha=0.3)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:.0%}")
        axes.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])

    return {
        "chart": chart(draw, "The error allowed, against the share of rows that need no review", (4.4, 2.6)),
        "half": MAX_ERRORS[(shares >= 0.5).argmax()] if shares.max() >= 0.5 else None,
        "guaranteed": all("random_labels" in record["health"] for record in records),
    }


def _mix(records: Sequence[ScopeRecord]) -> dict[str, Any]:
    """Each class's share of all rows, with the mean of the scopes' bounds. An unjudged scope may hold anything."""
    shares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    total, judged = sum(record["rows"] for record in records), 0
    for record in (record for record in records if "report" in record["details"]):
        report, bounds = record["details"]["report"], record["health"].get("class_mix_intervals", {})
        judged += record["rows"]
        for name, share in zip(report["classes"], report["mix"], strict=True):
            low, high = bounds.get(name, (0, 1))
            shares[name] += record["rows"] * np.array([np.clip(share, low, high), low, high])
    names, table = list(shares), np.array(list(shares.values()))
    table = (table + np.array([0, 0, total - judged])) / [judged, total, total]
    largest = np.argsort(-table[:, 0], kind="stable")[:OPENING_CLASSES].tolist()
    return {"classes": names, "lines": [(position, *table[position]) for position in largest]}


def _calm(record: ScopeRecord) -> tuple[bool, bool, bool]:
    return not record["failed"], not record["health"]["alerts"], record["status"] == "ok"


def _overview(number: int, record: ScopeRecord) -> dict[str, Any]:
    report = record["details"].get("report")
    largest = np.sort(np.argsort(report["mix"])[::-1][:MIX_CLASSES]).tolist() if report else []
    return {
        "anchor": f"scope-{number + 1}",
        "record": {**record, "name": record["name"] or "(no scope or date)"},
        # No tone for "ok", which says that adapting ran, and nothing of how many rows are right.
        "tone": "" if record["status"] == "ok" else "bad" if record["failed"] else "warn",
        "health": record["health"],
        "summary": record["details"],
        "report": report,
        "largest": largest,
        "section": None,
    }
