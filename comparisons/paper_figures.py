"""The paper's Figs. 3, 4 and 5, redrawn from stored results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from comparisons import results
from pp_scope.reports.page import COLOURS, GREY

_COLOURS = {"Flat": GREY, "Unseen": COLOURS[5], "Unseen-fc": COLOURS[0], "Context": COLOURS[1]}
_STYLE = {
    "svg.hashsalt": "pp_scope",
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
}


@contextmanager
def figure(name: str, xlabel: str = "", columns: int = 4) -> Iterator[Any]:
    """The axes of docs/figures/NAME.svg, whose legend has so many columns."""
    with matplotlib.style.context(["default", _STYLE]):
        page = Figure(figsize=(7.2, 3.2), layout="constrained")
        axes = page.subplots()
        yield axes
        axes.set(xlabel=xlabel, ylabel="Test error, %", ylim=(0, None))
        axes.grid(axis="y", color="#e4e8ec")
        page.legend(loc="outside upper center", ncols=columns)
        (results.DOCS / "figures").mkdir(exist_ok=True)
        page.savefig(results.DOCS / "figures" / f"{name}.svg", metadata={"Date": None})


def by_pairing(name: str, errors: pd.DataFrame, pairings: Sequence[str]) -> None:
    """Figs. 3 and 5: a bar for each model, by pairing and on average."""
    means = errors.groupby(list(pairings)).mean()
    means.loc["average"] = errors.mean()
    width = 0.8 / len(means.columns)
    with figure(name) as axes:
        for place, model in enumerate(means):
            left = np.arange(len(means)) - 0.4 + place * width
            axes.bar(left, means[model], width, align="edge", label=model, color=_COLOURS[model])
        axes.set_xticks(range(len(means)), [pairing.replace(" / ", "\n") for pairing in means.index])


def by_distance(name: str, errors: pd.DataFrame, distances: Sequence[int]) -> None:
    """Fig. 4: a line for each model."""
    means = errors.groupby(list(distances)).mean()
    with figure(name, "Temporal distance from the test scope (1 is segment 5, the nearest)") as axes:
        for model in means:
            axes.plot(means[model], "o-", label=model, color=_COLOURS[model])
        axes.set_xticks(means.index)
        axes.set_ylim(top=1.1 * means.to_numpy().max())


def by_strength(name: str, strengths: Sequence[float], curves: Mapping[str, Sequence[float]]) -> None:
    """Error as the prior variance grows, for each strength of Flat's own prior."""
    with figure(name, "Coupling strength ρ of the test scope") as axes:
        for (label, curve), colour in zip(curves.items(), COLOURS, strict=False):
            axes.plot(curve, "o-", label=label, color=colour)
        axes.set_xticks(range(len(strengths)), [f"{strength:g}" for strength in strengths])
