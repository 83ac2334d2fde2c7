"""How a stream's class mix and learned features move through time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.dates
import numpy as np
import pandas as pd

from pp_scope.reports.page import COLOURS, chart, shorten
from pp_scope.reports.ranking import leading

STREAMS = 12  # the largest
COLUMNS = 24
COLUMN_ROWS = 20  # Thinner windows are merged, or chance would look like a trend.
FEATURES = 20


def colour(label: int) -> str:
    return COLOURS[label % len(COLOURS)]


def trends(records: Sequence[Mapping[str, Any]]) -> tuple[list[dict[str, Any]], int]:
    """A trend for each of the largest scopes with two windows or more, and the number left out."""
    streams = defaultdict(list)
    for record in records:
        if window := record["details"].get("report", {}).get("window"):
            streams[window["stream"]].append(record)
    names = [name for name, windows in streams.items() if len(windows) > 1]
    names.sort(key=lambda name: -sum(window["rows"] for window in streams[name]))
    return [_trend(name, streams[name]) for name in names[:STREAMS]], len(names[STREAMS:])


def _trend(name: str, records: list[Mapping[str, Any]]) -> dict[str, Any]:
    records = sorted(records, key=lambda record: record["details"]["report"]["window"]["first"])
    digests, sizes = [record["details"]["report"] for record in records], np.array([r["rows"] for r in records])
    count = int(np.clip(sizes.sum() // COLUMN_ROWS, 2, min(COLUMNS, len(records))))
    groups = np.array_split(np.arange(len(records)), count)
    firsts = pd.to_datetime([digests[group[0]]["window"]["first"] for group in groups])
    lasts = pd.to_datetime([digests[group[-1]]["window"]["last"] for group in groups])
    spelling = "%Y-%m-%d" if firsts.normalize().is_unique else "%Y-%m-%d %H:%M"
    mix = np.array([np.average([digests[i]["mix"] for i in g], axis=0, weights=sizes[g]) for g in groups])

    classes = digests[0]["classes"]
    return {
        "name": name,
        "windows": len(records),
        "columns": firsts.strftime(spelling).tolist(),
        "features": _moving([[digests[i] for i in g] for g in groups], [sizes[g].sum() for g in groups]),
        "chart": _mix_chart(firsts + (lasts - firsts) / 2, mix, classes),
    }


def _moving(periods: list[list[Any]], sizes: list[int]) -> list[dict[str, Any]]:
    """The features whose influence for each row peaks furthest above its median, the earliest peak first."""
    series: dict[tuple[str, str, str, bool], Any] = defaultdict(lambda: np.zeros(len(periods)))
    for column, digests in enumerate(periods):
        for digest in digests:
            for name, label, is_new, value in digest["window"]["tracked"]:
                key = name, digest["classes"][label], colour(label), is_new
                series[key][column] += value / max(sizes[column], COLUMN_ROWS)
    if not series:
        return []
    keys, influence = list(series), np.array(list(series.values()))
    ranked = np.argsort(np.median(influence, axis=1) - influence.max(axis=1), kind="stable")
    shown = leading(ranked, np.array([key[-1] for key in keys]), FEATURES)
    shown = shown[np.argsort(influence[shown].argmax(axis=1), kind="stable")]
    return [
        dict(zip(("name", "label", "colour", "is_new"), keys[i], strict=True), shades=shades)
        for i, shades in zip(shown, influence[shown] / influence[shown].max(), strict=True)
    ]


def _mix_chart(dates: pd.DatetimeIndex, mix: Any, classes: list[str]) -> Any:
    def draw(axes: Any) -> None:
        shown = np.sort(np.argsort(-mix.sum(axis=0), kind="stable")[: len(COLOURS)])
        lines = [axes.plot(dates, mix[:, label], marker=".", color=colour(label))[0] for label in shown]
        axes.legend(lines, [shorten(classes[label], 20) for label in shown], ncols=2, fontsize=9)
        axes.set(ylim=(0, 1.02), ylabel="share of rows")
        locator = matplotlib.dates.AutoDateLocator(minticks=2, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
        axes.yaxis.set_major_formatter("{x:.0%}")

    return chart(draw, "The estimated share of each class over time")
