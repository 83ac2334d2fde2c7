"""The audit's report."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from scipy.stats import norm, rankdata

from pp_scope.io.output import PathLike
from pp_scope.reports.page import COLOURS, GREY, chart, render, shorten, write_page

#: An `Audit.section`, with its name.
Section = dict[str, Any]
#: A chart has the largest gaps, up to this many, and as many again from the rest.
_POINTS = 5000


def write_audits(path: PathLike, sections: Sequence[Section], not_audited: int) -> None:
    write_page(path, render("audit.html", audits=[each | _charts(each) for each in sections], not_audited=not_audited))


def _charts(section: Section) -> dict[str, list[Markup]]:
    solver, reference, density = section["solver"], section["reference"], section["log_density"]
    labels, weights = (
        table[(table.index < _POINTS) | (table.index % (1 + len(table) // _POINTS) == 0)]
        for table in (section["labels"], section["weights"])
    )

    def against(title: str, table: Any, suffix: str = "") -> Markup:
        truth, answer, bad = table[f"reference{suffix}"], table[f"ep{suffix}"], table.beyond

        def draw(axes: Axes) -> None:
            axes.axline((truth.mean(), truth.mean()), slope=1, color=GREY, linewidth=0.8, zorder=0)
            axes.scatter(truth[~bad], answer[~bad], s=9, alpha=0.6, rasterized=True)
            if bad.any():
                axes.scatter(truth[bad], answer[bad], s=18, marker="x", label="beyond tolerance", rasterized=True)
                axes.legend(loc="upper left")
            axes.set(title=title, xlabel=reference, ylabel=solver)

        return chart(draw, f"{title}. Points on the diagonal agree.")

    def gaps(axes: Axes) -> None:
        axes.axhspan(-section["tolerance"], section["tolerance"], color=COLOURS[2], alpha=0.1)
        axes.errorbar(
            labels.reference, labels.ep - labels.reference, labels.error, fmt=".", ecolor=GREY, rasterized=True
        )
        axes.set(title="Gaps, their errors, and the tolerance", xlabel=reference, ylabel=f"{solver} − {reference}")

    def overlay(line: dict[str, Any], draws: np.ndarray, axes: Axes) -> None:
        axes.hist(draws, bins=40, density=True, alpha=0.45, label=section["sampler"])
        if line["ep_sd"] > 0:
            belief = norm(line["ep_mean"], line["ep_sd"])
            axes.plot(grid := np.linspace(*belief.interval(0.9999)), belief.pdf(grid), label=solver)
        axes.set(title=shorten(line["feature"], 30), xlabel=f"weight for {shorten(line['class'], 24)}", yticks=[])
        axes.margins(y=0.25)
        axes.legend(loc="upper center", ncols=2)

    def traces(axes: Axes) -> None:
        axes.plot(density.T - density.mean(), linewidth=0.5, alpha=0.7, rasterized=True)
        axes.set(title="The four chains", xlabel="draw", ylabel="log density, less its mean")

    def ranks(axes: Axes) -> None:
        axes.hist(rankdata(density).reshape(density.shape).T, histtype="step")
        axes.set(title="Ranks: flat if the chains mix", xlabel="rank of the log density", ylabel="draws of each chain")

    return {
        "label_charts": [against("Label probabilities", labels), chart(gaps, "Each row's gap, and the tolerance.")],
        "weight_charts": [against("Weights' means", weights, "_mean"), against("Their deviations", weights, "_sd")]
        if len(weights)
        else [],
        "overlays": [
            chart(partial(overlay, *each), "One weight's posterior.", (3.2, 2.5)) for each in section["overlays"]
        ],
        "chain_charts": [chart(traces, "Each chain's log density."), chart(ranks, "Each chain's histogram of ranks.")],
    }
