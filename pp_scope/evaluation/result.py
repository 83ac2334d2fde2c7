"""What `compare` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from pp_scope.features.kinds import Labels
from pp_scope.io.output import PathLike
from pp_scope.network import Floats


@dataclass(repr=False, eq=False)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    summary
        Every figure, as plain values: what ``pp-scope compare --json`` prints.
    proba
        Each method's (n, K) probabilities, in the order of ``classes``; NaN for rows never held out.
    """

    summary: dict[str, Any]
    classes: Labels
    proba: dict[str, Floats]

    def __repr__(self) -> str:
        return f"Comparison({self.recommendation})"

    @property
    def recommendation(self) -> str:
        """What to do and why, in a few sentences."""
        advice = self.summary["recommendation"]
        return " ".join([f"{advice['headline']}.", *advice["reasons"]])

    def overall(self) -> pd.DataFrame:
        """A row for each method, over all held-out rows."""
        methods = self.summary["methods"]
        rows = [{k: v for k, v in scores.items() if k not in ("about", "reliability")} for scores in methods.values()]
        return pd.json_normalize(rows, sep="_").set_axis(pd.Index(list(methods), name="method"))

    def by_class(self) -> pd.DataFrame:
        """A row for each class or tag: its precision and recall, adapted and flat, and a tag's average precision."""
        return pd.DataFrame(self.summary["by_class"]).set_index("name").rename_axis("class")

    def by_scope(self) -> pd.DataFrame:
        """A row for each held-out scope and method."""
        rows = [
            {"scope": scope["name"], "method": method, "rows": scope["rows"], **scores}
            for scope in self.summary["scopes"]
            for method, scores in scope["methods"].items()
        ]
        return pd.DataFrame(rows).set_index(["scope", "method"])

    def to_html(self, path: PathLike, source: str = "") -> None:
        """Write the report as one page. ``source`` names the data in its subtitle."""
        from pp_scope.reports.compare import render_comparison
        from pp_scope.reports.page import write_page

        write_page(path, render_comparison(self.summary, source))
