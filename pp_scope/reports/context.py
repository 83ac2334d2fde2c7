"""The report of ``pp-scope context``."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from pp_scope.reports.page import COLOURS, GREY, chart, render, shorten

MAX_DRAWN = 16  # columns in the picture
MAX_LISTED = 60  # findings of each kind
MAX_ROWS = 300


def context_report(summary: dict[str, Any], title: str) -> str:
    """One HTML page, of bounded size, from the plain values of ``TableFindings.summary``."""
    involved = list(dict.fromkeys(name for pair in summary["pairs"] for name in pair["names"]))
    roles = {column["name"]: column["role"] for column in summary["columns"] if column["name"] in involved[:MAX_DRAWN]}
    return render(
        "context.html",
        **summary,
        source=title,
        picture=_picture(roles, summary["links"]) if roles else None,
        undrawn=max(len(involved) - MAX_DRAWN, 0),
        listed=MAX_LISTED,
        max_rows=MAX_ROWS,
    )


def _picture(roles: dict[str, str], links: list[tuple[str, str, bool]]) -> Markup:
    """A grid with a mark where the row's column is sensitive to the grid column's."""
    names = list(roles)

    def draw(axes: Axes) -> None:
        for strong, colour, marker in ((True, COLOURS[1], "s"), (False, COLOURS[0], "o")):
            chosen = [link for link in links if link[2] == strong and link[0] in roles and link[1] in roles]
            down, across = [names.index(link[0]) for link in chosen], [names.index(link[1]) for link in chosen]
            size = min(260, 1500 / len(names))
            axes.scatter(across, down, size, colour, marker=marker, label="strongly" if strong else "weakly", zorder=3)
        labels, ticks = [shorten(name, 16) for name in names], range(len(names))
        axes.set_xticks(ticks, labels, rotation=90 * (len(names) * max(map(len, labels)) > 36))
        axes.set_yticks(ticks, labels)
        for name, *texts in zip(names, axes.get_xticklabels(), axes.get_yticklabels(), strict=True):
            for text in texts:
                text.set_fontweight("bold" if roles[name] == "contextual" else "normal")
        edge = len(names) - 0.5
        axes.set(xlim=(-0.5, edge), ylim=(edge, -0.5), ylabel="this column …", xlabel="… is sensitive to this one")
        axes.grid(color=GREY, alpha=0.25)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, markerscale=0.6)

    side = min(3.0 + 0.15 * len(names), 5.0)
    return chart(draw, "A grid that marks which column is sensitive to which", (side + 0.3, side))
