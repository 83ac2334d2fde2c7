"""The pages of `compare` and `score`. Each is made from the command's JSON summary alone."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup

from pp_scope.io.output import PathLike
from pp_scope.presets import PAPER_PRESETS
from pp_scope.reports.page import COLOURS, GREY, chart, line_chart, render, write_page

#: The accuracy of fewer rows than this is mostly noise.
MIN_BIN_ROWS = 10
_BEFORE_AND_AFTER = COLOURS[-1], COLOURS[0]


def write_report(path: PathLike, summary: dict[str, Any], source: str) -> None:
    """The page of `compare` if the summary has its methods, and otherwise that of `score`."""
    curves = {name: [(each["share"], each["error"]) for each in own] for name, own in summary["automation"].items()}
    axes = "Share of rows automated", "Error among them"
    charts = {"automation": line_chart(curves, *axes, _BEFORE_AND_AFTER[-len(curves) :])}
    if compared := "methods" in summary:
        charts |= _pair_charts(summary, summary["baseline"], summary["adapted"])
    template = "compare.html" if compared else "score.html"
    write_page(path, render(template, summary=summary, source=source, charts=charts, paper_presets=PAPER_PRESETS))


def _pair_charts(summary: dict[str, Any], *pair: str) -> dict[str, Markup]:
    bins = {name: summary["methods"][name]["reliability"] for name in pair}
    curves = {
        name: [(each["confidence"], each["accuracy"]) for each in own if each["rows"] >= MIN_BIN_ROWS]
        for name, own in bins.items()
    }
    axes = "Probability of the predicted class", "Share that is right"
    return {
        "reliability": line_chart({"ideal": [(0, 0), (1, 1)], **curves}, *axes, ("#d0d5db", *_BEFORE_AND_AFTER)),
        "scopes": chart(
            partial(_draw_scopes, summary["scopes"], pair), "Each scope's error, before and after adapting"
        ),
    }


def _draw_scopes(scopes: list[Any], pair: tuple[str, ...], axes: Any) -> None:
    before, after = np.array([[100 * scope["methods"][name]["error"] for scope in scopes] for name in pair])
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    axes.scatter(before, after, color=np.where(after > before, COLOURS[1], COLOURS[0]), alpha=0.75, rasterized=True)
    axes.set(xlabel=f"Error of {pair[0]}, %", ylabel=f"Error of {pair[1]}, %")
