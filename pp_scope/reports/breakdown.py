"""What the reports of `compare` and `score` share: classes, confusions, and error against the share automated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pp_scope.reports.page import COLOURS, chart

MAX_CLASSES = 100  # the largest
SHARES = (0.25, 0.5, 0.75, 0.9, 1.0)


def breakdown(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The values of ``breakdown.html``. Of the summary's curves of automation, the adapted one is last."""
    curves = summary["automation"]

    def draw(axes: Any) -> None:
        for (name, curve), colour in zip(curves.items(), (COLOURS[-1], COLOURS[0])[-len(curves) :], strict=True):
            shares, errors = ([point[key] for point in curve] for key in ("share", "error"))
            axes.plot(shares, errors, color=colour, label=name, clip_on=False)
        axes.set(xlim=(0, 1), xlabel="Share of rows automated", ylabel="Error among them")
        axes.set_ylim(0, max(0.05, axes.get_ylim()[1]))
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.yaxis.set_major_formatter("{x:.1%}")
        axes.legend()

    return {
        "classes": sorted(summary["by_class"], key=lambda line: -line["rows"])[:MAX_CLASSES],
        "class_count": len(summary["by_class"]),
        "confusions": summary["confusions"],
        "shares": SHARES,
        "errors": {name: [p["error"] for p in curve if p["share"] in SHARES] for name, curve in curves.items()},
        "chart": chart(draw, "Error against the share of rows automated") if curves else None,
    }
