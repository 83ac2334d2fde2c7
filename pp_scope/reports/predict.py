"""The report of each scope's health, and of what was learned in it. Its size is bounded, however large the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from heapq import nlargest
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from pp_scope.io.output import PathLike
from pp_scope.reports.page import render, write_page

LISTED_SCOPES = 500
DETAIL_BYTES = 2_500_000
#: A wider interval of a share says nothing. So many random labels bring any within ten points of what they measure.
WIDEST, LABELS_FOR_TEN_POINTS = 0.5, 80
STREAMS = 12  # the largest, whose trends are shown
PERIODS = 24
PERIOD_ROWS = 20  # Thinner windows are merged, or chance would look like a trend.
TREND_FEATURES = 20

#: The fields of one scope's record, and its place in the page.
ScopeRecord = Mapping[str, Any]


def write_report(path: PathLike, records: Sequence[Any], source: str = "") -> None:
    """Where there are too many scopes to show, those that need attention come first, then the largest.

    Each of the ``records`` has a name, rows, status, failed, changed, warnings, health and details.
    ``source`` names the data in the subtitle. Every figure for all scopes weighs each by its rows.
    """
    scopes: list[dict[str, Any]] = [
        dict(vars(record), failed=record.failed, report=record.details.get("report"), number=number, section=None)
        for number, record in enumerate(records, 1)
    ]
    by_need, room = sorted(scopes, key=_need, reverse=True), DETAIL_BYTES
    for scope in by_need[:LISTED_SCOPES]:
        section = render("predict_scope.html", scope=scope, plane=_plane, count=len(scopes), widest=WIDEST)
        if (room := room - len(section.encode(errors="replace"))) < 0:
            break
        scope["section"] = Markup(section)
    judged, rows = [scope for scope in scopes if scope["report"]], _rows(scopes)
    streams = defaultdict(list)
    for scope in judged:
        if scope["report"]["window"]:
            streams[scope["report"]["stream"]].append(scope)
    largest = nlargest(STREAMS, streams, lambda name: _rows(streams[name]))
    error = sum(
        scope["rows"] / (rows or 1) * np.r_[scope["health"]["expected_error"], scope["health"]["error_interval"]]
        for scope in scopes
    )
    # None pass in a scope that was never judged.
    passing = sum((scope["rows"] / rows * np.array(scope["report"]["automated"]) for scope in judged), np.zeros(1))
    page = render(
        "predict.html",
        source=source,
        everyone=scopes,
        by_need=by_need,
        most_listed=LISTED_SCOPES,
        error=error,
        unit="window" if streams else "scope",
        trends={name: _trend(streams[name]) for name in largest if len(streams[name]) > 1},
        automation=[{"share": share, "allowed": percent / 100} for percent, share in enumerate(passing)],
        mix=class_shares(judged, rows),
        widest=WIDEST,
        enough=LABELS_FOR_TEN_POINTS,
    )
    write_page(path, page)


def _rows(scopes: Iterable[ScopeRecord]) -> int:
    return sum(scope["rows"] for scope in scopes)


def _need(scope: ScopeRecord) -> tuple[bool, bool, bool, int]:
    return scope["failed"], bool(scope["health"]["alerts"]), scope["status"] != "ok", scope["rows"]


def class_shares(judged: Iterable[ScopeRecord], rows: int) -> list[tuple[Any, ...]]:
    """Each class's position, name, share of all ``rows`` and bounds. A scope that was not judged may hold anything."""
    totals: dict[str, Any] = defaultdict(float)
    for scope in judged:
        for name, share in zip(scope["report"]["classes"], scope["report"]["mix"], strict=True):
            low, high = scope["health"].get("class_mix_intervals", {}).get(name, (0, 1))
            totals[name] += scope["rows"] * np.array([np.clip(share, low, high), low, high])
    seen = _rows(judged)
    return [
        (position, name, share / seen, low / rows, 1 - (seen - high) / rows)
        for position, (name, (share, low, high)) in enumerate(totals.items())
    ]


def _trend(windows: Sequence[ScopeRecord]) -> dict[str, Any]:
    """A stream's class mix through time, and the features whose influence peaks furthest above its median."""
    windows = sorted(windows, key=lambda scope: scope["report"]["window"]["first"])
    count = np.clip(_rows(windows) // PERIOD_ROWS, 2, min(PERIODS, len(windows)))
    influence: dict[tuple[Any, ...], Any] = defaultdict(partial(np.zeros, count))
    periods = []
    for place, members in enumerate(np.array_split(np.array(windows), count)):
        rows = _rows(members)
        periods.append((members[0]["report"]["window"]["first"], class_shares(members, rows)))
        for report in (scope["report"] for scope in members):
            for word in report["window"]["tracked"]:
                key = word["name"], word["label"], report["classes"][word["label"]], word["training_rows"] == 0
                influence[key][place] += word["influence"] / max(rows, PERIOD_ROWS)
    shown = sorted(influence.items(), key=lambda item: np.median(item[1]) - item[1].max())[:TREND_FEATURES]
    return {"periods": periods, "features": sorted(shown, key=lambda item: item[1].argmax())}


def _plane(moves: dict[str, Any]) -> dict[str, Any]:
    """The ``box`` that the pictures of measurements share, and for each of training's classes, its ring.

    A ring is the unit circle under the class's Cholesky factor and mean, as an SVG matrix.
    """
    rows = np.array([*moves["training"], *moves["before"], *(moves["after"] or ())])
    low, high = np.quantile(rows[:, :2], [0.002, 0.998], axis=0)
    margin, rings = 0.06 * (high - low) + 0.01, {}
    for label, own in pd.DataFrame(moves["training"]).groupby(2)[[0, 1]]:
        factor = np.linalg.cholesky(own.cov().fillna(0) + 1e-6 * np.eye(2))
        rings[label] = [*factor.T.ravel(), *own.mean()]
    return {"box": [*low - margin, *high - low + 2 * margin], "rings": rings}
