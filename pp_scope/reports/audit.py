"""The audit's report."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from scipy.stats import norm, rankdata

from pp_scope.audit.gaps import beyond
from pp_scope.reports.page import COLOURS, GREY, chart, render, shorten

if TYPE_CHECKING:
    from pp_scope.audit import Audit

_OVERLAYS, _WORST = 3, 10


def describe(audit: Audit, name: str = "", status: str = "ok") -> dict[str, Any]:
    """One scope's section. It holds no draws, so many can wait for `render_audits`."""
    case, evidence = audit.case, audit.evidence
    weights, reference = evidence.weights, case.reference
    against = partial(_against, reference=reference)
    bad_labels = evidence.labels.index.isin(beyond(evidence.labels, case.tolerance).index)
    bad_weights = weights.index.isin(beyond(weights, case.weight_tolerance).index)
    pairs = {
        "Label probabilities": (evidence.labels["reference"], evidence.labels["ep"], bad_labels),
        "Weights' means": (weights["reference_mean"], weights["ep_mean"], bad_weights),
        "Weights' standard deviations": (weights["reference_sd"], weights["ep_sd"], bad_weights),
    }
    labels, *moments = (against(title, *pair) for title, pair in pairs.items())
    varying = np.flatnonzero(evidence.weight_draws.std(axis=(0, 1)) > 1e-9)
    result = audit.to_dict()
    return result | {
        "name": name,
        "status": status,
        "sample_note": audit.sample_note,
        "worst_rows": result["worst_rows"][:_WORST],
        "worst_features": result["worst_features"][:_WORST],
        "label_charts": [labels, _gaps(audit)],
        "weight_charts": moments if len(weights) else [],
        "overlays": [_overlay(audit, place) for place in varying[:_OVERLAYS]],
        "chain_charts": [_traces(audit.chains.stats["lp"]), _ranks(audit.chains.stats["lp"])],
    }


def render_audits(sections: Sequence[dict[str, Any]], not_audited: int = 0) -> str:
    return render("audit.html", audits=sections, not_audited=not_audited)


def _against(title: str, truth: Any, ep: Any, bad: Any, reference: str) -> Markup:
    def draw(axes: Any) -> None:
        axes.axline((truth.mean(), truth.mean()), slope=1, color=GREY, linewidth=0.8, zorder=0)
        axes.scatter(truth[~bad], ep[~bad], s=9, alpha=0.6, linewidths=0, rasterized=True)
        if bad.any():
            axes.scatter(truth[bad], ep[bad], s=18, marker="x", label="beyond tolerance", rasterized=True)
            axes.legend(loc="upper left")
        axes.set(title=title, xlabel=reference, ylabel="EP")

    return chart(draw, f"{title}: EP against {reference}. Points on the diagonal agree.")


def _gaps(audit: Audit) -> Markup:
    labels, tolerance = audit.evidence.labels, audit.case.tolerance

    def draw(axes: Any) -> None:
        axes.axhspan(-tolerance, tolerance, color=COLOURS[2], alpha=0.1, linewidth=0, label="tolerance")
        gaps = labels["ep"] - labels["reference"]
        axes.vlines(labels["reference"], gaps - labels["error"], gaps + labels["error"], GREY, rasterized=True)
        axes.scatter(labels["reference"], gaps, s=9, linewidths=0, zorder=3, rasterized=True)
        reach = 1.35 * max(tolerance, np.nanmax(gaps.abs().to_numpy(), initial=0))
        axes.set(title="Gaps, with their Monte Carlo error", xlim=(-0.03, 1.03), ylim=(-reach, reach))
        axes.set(xlabel=f"probability by {audit.case.reference}", ylabel=f"EP − {audit.case.reference}")
        axes.legend(loc="upper left", borderaxespad=0)

    return chart(draw, "Each probability's gap, against the band of the tolerance.")


def _overlay(audit: Audit, place: int) -> Markup:
    line, draws = audit.evidence.weights.iloc[place], audit.evidence.weight_draws[:, :, place].ravel()

    def draw(axes: Any) -> None:
        axes.hist(draws, bins=40, density=True, alpha=0.45, label="NUTS")
        if line["ep_sd"] > 0:
            grid = line["ep_mean"] + line["ep_sd"] * np.linspace(-4, 4, 100)
            axes.plot(grid, norm.pdf(grid, line["ep_mean"], line["ep_sd"]), color=COLOURS[1], label="EP")
        axes.set(title=shorten(line["feature"], 30), xlabel=f"weight for {shorten(line['class'], 24)}", yticks=[])
        axes.spines["left"].set_visible(False)
        axes.legend()

    return chart(draw, f"The posterior of {shorten(line['feature'])} by NUTS and by EP.", (3.2, 2.5))


def _traces(log_density: Any) -> Markup:
    def draw(axes: Any) -> None:
        axes.plot(log_density.T - log_density.mean(), linewidth=0.5, alpha=0.7, rasterized=True)
        axes.set(title="The four chains", xlabel="draw", ylabel="log density, less its mean")

    return chart(draw, "The trace of the log density in each chain.")


def _ranks(log_density: Any) -> Markup:
    ranks = rankdata(log_density).reshape(log_density.shape) / log_density.size

    def draw(axes: Any) -> None:
        for chain, values in enumerate(ranks):
            heights, edges = np.histogram(values, bins=20, range=(0, 1), density=True)
            axes.stairs(chain + 1 + heights * 0.8 / max(2, heights.max()), edges, baseline=chain + 1, fill=True)
        axes.set(title="Ranks: flat if the chains mix", xlabel="rank of the log density", ylabel="chain")
        axes.set_yticks(range(1, len(ranks) + 1))

    return chart(draw, "Each chain's histogram of ranks among all draws.")
