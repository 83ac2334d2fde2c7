"""The page that `compare` writes. It is made from the JSON summary alone."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from pp_scope.presets import PAPER_PRESETS
from pp_scope.reports.breakdown import breakdown
from pp_scope.reports.page import COLOURS, GREY, chart, render

MAX_SCOPES = 40
#: The accuracy of fewer rows than this is mostly noise.
MIN_BIN_ROWS = 10

Summary = dict[str, Any]


def render_comparison(summary: Summary, source: str = "") -> str:
    scopes = summary["scopes"]
    worst = sorted(
        (scope for scope in scopes if scope["name"] in summary["worst_scopes"]),
        key=lambda scope: summary["worst_scopes"].index(scope["name"]),
    )
    largest = sorted(np.argsort([-scope["rows"] for scope in scopes], kind="stable")[:MAX_SCOPES])
    pair = f"{summary['adapted']} and {summary['baseline']}"
    wanted = summary["adapted"], summary["recommendation"]["method"]
    folded = {name: row for name, row in summary["methods"].items() if name in PAPER_PRESETS and name not in wanted}
    main = {name: row for name, row in summary["methods"].items() if name not in folded}
    height = 1.4 + 0.24 * len(main)
    charts = {
        "intervals": chart(
            partial(_intervals, summary | {"methods": main}), "Each method's change in error", (4.4, height)
        ),
        "scopes": chart(partial(_scopes, summary), f"Each scope's error under {pair}", (4.4, height)),
        "reliability": chart(partial(_reliability, summary), f"Accuracy against confidence for {pair}"),
    }
    shown = [scopes[position] for position in largest]
    parts = {"main": main, "folded": folded, "worst": worst, "shown": shown, "breakdown": breakdown(summary)}
    return render("compare.html", **summary, **parts, source=source, charts=charts)


def _intervals(summary: Summary, axes: Any) -> None:
    methods = {name: scores for name, scores in summary["methods"].items() if name != scores["against"]}
    for place, (name, scores) in enumerate(methods.items()):
        gap, colour = scores["difference"], COLOURS[0] if name == summary["adapted"] else COLOURS[-1]
        if gap["low"] is not None:
            axes.plot([100 * gap["low"], 100 * gap["high"]], [place, place], color=colour)
        axes.plot(100 * gap["mean"], place, "o", color=colour, markersize=5)
    axes.axvline(0, color=GREY, linewidth=1, zorder=0)
    axes.set_yticks(range(len(methods)), list(methods))
    axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel="Change in error, points")


def _scopes(summary: Summary, axes: Any) -> None:
    scopes, pair = summary["scopes"], (summary["baseline"], summary["adapted"])
    before, after = (np.array([100 * scope["methods"][name]["error"] for scope in scopes]) for name in pair)
    rows = np.array([scope["rows"] for scope in scopes])
    top = 1.1 * max(before.max(), after.max(), 1)
    axes.plot([0, top], [0, top], color=GREY, linewidth=1)
    colours = np.where(after > before, COLOURS[1], COLOURS[0])
    axes.scatter(before, after, 12 + 50 * rows / rows.max(), colours, alpha=0.75, rasterized=len(rows) > 500)
    axes.set(xlabel=f"Error of {pair[0]}, %", ylabel=f"Error of {pair[1]}, %")


def _reliability(summary: Summary, axes: Any) -> None:
    lowest = 0.5
    for name, colour in ((summary["baseline"], COLOURS[-1]), (summary["adapted"], COLOURS[0])):
        bins = [part for part in summary["methods"][name]["reliability"] if part["rows"] >= MIN_BIN_ROWS]
        confidence, accuracy = ([part[key] for part in bins] for key in ("confidence", "accuracy"))
        axes.plot(confidence, accuracy, "o-", color=colour, label=name, markersize=4)
        lowest = min([lowest, *confidence])
    axes.plot([lowest, 1], [lowest, 1], color=GREY, linewidth=1, zorder=0)
    axes.set(xlabel="Probability of the predicted class", ylabel="Share that is right")
    axes.legend()
