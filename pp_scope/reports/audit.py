"""The audit's report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from scipy.stats import norm, rankdata

from pp_scope.reports.page import COLOURS, GREY, chart, render, shorten

Section = dict[str, Any]


def render_audits(sections: Sequence[Section], not_audited: int = 0) -> str:
    """The page, from one `Audit.section` for each scope."""
    return render("audit.html", audits=[section | _charts(section) for section in sections], not_audited=not_audited)


def _charts(section: Section) -> dict[str, list[Markup]]:
    labels, weights = section["label_points"], section["weight_points"]
    names = section["solver"], section["reference"]
    moments = {"Weights' means": "mean", "Weights' standard deviations": "sd"} if len(weights) else {}
    return {
        "label_charts": [
            _against("Label probabilities", labels["reference"], labels["ep"], labels["bad"], names),
            _gaps(labels, section["tolerance"], names),
        ],
        "weight_charts": [
            _against(title, weights[f"reference_{moment}"], weights[f"ep_{moment}"], weights["bad"], names)
            for title, moment in moments.items()
        ],
        "overlays": [_overlay(line, section["solver"], section["sampler"]) for line in section["overlays"]],
        "chain_charts": [_traces(section["log_density"]), _ranks(section["log_density"])],
    }


def _against(title: str, truth: pd.Series, ep: pd.Series, bad: pd.Series, names: tuple[str, str]) -> Markup:
    solver, reference = names

    def draw(axes: Axes) -> None:
        axes.axline((truth.mean(), truth.mean()), slope=1, color=GREY, linewidth=0.8, zorder=0)
        axes.scatter(truth[~bad], ep[~bad], s=9, alpha=0.6, linewidths=0, rasterized=True)
        if bad.any():
            axes.scatter(truth[bad], ep[bad], s=18, marker="x", label="beyond tolerance", rasterized=True)
            axes.legend(loc="upper left")
        axes.set(title=title, xlabel=reference, ylabel=solver)

    return chart(draw, f"{title}: {solver} against {reference}. Points on the diagonal agree.")


def _gaps(labels: pd.DataFrame, tolerance: float, names: tuple[str, str]) -> Markup:
    solver, reference = names

    def draw(axes: Axes) -> None:
        axes.axhspan(-tolerance, tolerance, color=COLOURS[2], alpha=0.1, linewidth=0, label="tolerance")
        gaps = labels["ep"] - labels["reference"]
        axes.vlines(labels["reference"], gaps - labels["error"], gaps + labels["error"], colors=GREY, rasterized=True)
        axes.scatter(labels["reference"], gaps, s=9, linewidths=0, zorder=3, rasterized=True)
        reach = 1.35 * max(tolerance, gaps.abs().max())
        axes.set(title="Gaps, with their Monte Carlo error", xlim=(-0.03, 1.03), ylim=(-reach, reach))
        axes.set(xlabel=f"probability by {reference}", ylabel=f"{solver} − {reference}")
        axes.legend(loc="upper left", borderaxespad=0)

    return chart(draw, "Each probability's gap, against the band of the tolerance.")


def _overlay(line: dict[str, Any], solver: str, sampler: str) -> Markup:
    def draw(axes: Axes) -> None:
        axes.hist(line["draws"], bins=40, density=True, alpha=0.45, label=sampler)
        if line["ep_sd"] > 0:
            grid = line["ep_mean"] + line["ep_sd"] * np.linspace(-4, 4, 100)
            axes.plot(grid, norm.pdf(grid, line["ep_mean"], line["ep_sd"]), color=COLOURS[1], label=solver)
        axes.set(title=shorten(line["feature"], 30), xlabel=f"weight for {shorten(line['class'], 24)}", yticks=[])
        axes.spines["left"].set_visible(False)
        axes.set_ylim(top=1.25 * axes.get_ylim()[1])
        axes.legend(loc="upper center", ncols=2, borderaxespad=0, handlelength=1, columnspacing=1)

    return chart(draw, f"The posterior of {shorten(line['feature'])} by {sampler} and by {solver}.", (3.2, 2.5))


def _traces(log_density: np.ndarray) -> Markup:
    def draw(axes: Axes) -> None:
        axes.plot(log_density.T - log_density.mean(), linewidth=0.5, alpha=0.7, rasterized=True)
        axes.set(title="The four chains", xlabel="draw", ylabel="log density, less its mean")

    return chart(draw, "The trace of the log density in each chain.")


def _ranks(log_density: np.ndarray) -> Markup:
    ranks = rankdata(log_density).reshape(log_density.shape) / log_density.size

    def draw(axes: Axes) -> None:
        for chain, values in enumerate(ranks):
            heights, edges = np.histogram(values, bins=20, range=(0, 1), density=True)
            axes.stairs(chain + 1 + heights * 0.8 / max(2, heights.max()), edges, baseline=chain + 1, fill=True)
        axes.set(title="Ranks: flat if the chains mix", xlabel="rank of the log density", ylabel="chain")
        axes.set_yticks(range(1, len(ranks) + 1))

    return chart(draw, "Each chain's histogram of ranks among all draws.")
