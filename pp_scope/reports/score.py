"""The page that `score` writes. It is made from the JSON summary alone."""

from __future__ import annotations

from typing import Any

from pp_scope.reports.breakdown import breakdown
from pp_scope.reports.page import render

MAX_SCOPES = 500


def render_scores(summary: dict[str, Any], source: str = "") -> str:
    """The scopes with the most wrong rows come first."""
    shown = sorted(summary["scopes"], key=lambda scope: -scope["error"] * scope["rows"])[:MAX_SCOPES]
    return render("score.html", summary=summary, source=source, shown=shown, breakdown=breakdown(summary))
