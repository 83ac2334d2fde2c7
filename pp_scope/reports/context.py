"""The report of ``pp-scope context``."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from pp_scope.context import ContextAnalysis, ScopeRanking
from pp_scope.reports.page import COLOURS, GREY, chart, render, shorten

MAX_DRAWN = 16  # columns in the picture
MAX_LISTED = 60  # findings of each kind
MAX_ROWS = 300


def context_report(analysis: ContextAnalysis, ranking: ScopeRanking | None = None, source: str = "") -> str:
    """One HTML page, of bounded size."""
    order = [name for role in ("contextual", "primary", "irrelevant") for name in analysis.with_role(role)]
    pairs = analysis.pairs()
    involved = list(dict.fromkeys(name for each in pairs for name in (each.feature, each.context)))
    return render(
        "context.html",
        analysis=analysis,
        ranking=ranking,
        source=source,
        order=order,
        pairs=pairs,
        picture=_picture(analysis, involved[:MAX_DRAWN]) if pairs else None,
        undrawn=max(len(involved) - MAX_DRAWN, 0),
        listed=MAX_LISTED,
        max_rows=MAX_ROWS,
    )


def _picture(analysis: ContextAnalysis, drawn: list[str]) -> Markup:
    """A grid with a mark where the row's column is sensitive to the grid column's."""
    names = [name for role in ("primary", "contextual") for name in analysis.with_role(role) if name in drawn]
    links = [each for each in analysis.sensitive if each.feature in names and each.context in names]

    def draw(axes: Any) -> None:
        for strong, colour, marker in ((True, COLOURS[1], "s"), (False, COLOURS[0], "o")):
            chosen = [each for each in links if each.strong == strong]
            across, down = [names.index(e.context) for e in chosen], [names.index(e.feature) for e in chosen]
            size = min(260, 1500 / len(names))
            axes.scatter(across, down, size, colour, marker=marker, label="strongly" if strong else "weakly", zorder=3)
        labels, ticks = [shorten(name, 16) for name in names], range(len(names))
        axes.set_xticks(ticks, labels, rotation=90 * (len(names) * max(map(len, labels)) > 36))
        axes.set_yticks(ticks, labels)
        for name, *texts in zip(names, axes.get_xticklabels(), axes.get_yticklabels(), strict=True):
            for text in texts:
                text.set_fontweight("bold" if analysis.features[name].role == "contextual" else "normal")
        edge = len(names) - 0.5
        axes.set(xlim=(-0.5, edge), ylim=(edge, -0.5), ylabel="this column …", xlabel="… is sensitive to this one")
        axes.grid(color=GREY, alpha=0.25)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, markerscale=0.6)

    side = min(3.0 + 0.15 * len(names), 5.0)
    return chart(draw, "A grid that marks which column is sensitive to which", (side + 0.3, side))
