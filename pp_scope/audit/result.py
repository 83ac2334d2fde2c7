"""The result of an audit, and the forms in which it can be kept."""

from __future__ import annotations

import json
import platform
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.audit.digest import chart_values
from pp_scope.audit.evidence import WATCHED_WEIGHTS, Measurements
from pp_scope.audit.gaps import beyond
from pp_scope.audit.reference import NAMES, Sampler
from pp_scope.audit.verdict import Case, Finding, Verdict
from pp_scope.errors import InputError
from pp_scope.io.output import PathLike, atomic_write, temporary_space
from pp_scope.network import Indices
from pp_scope.version import __version__

_LISTED = 20


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """Whether the answer that was given matches the model's. It says nothing of whether the labels are right.

    ``verdict`` equals "agree", "disagree" or "inconclusive". The reference is enumeration where that ran, and
    the sampler elsewhere. ``case.ep``, ``evidence.sampled`` and ``case.exact`` are the backends' posteriors.
    """

    verdict: Verdict
    findings: list[Finding]
    case: Case
    evidence: Measurements
    chains: Sampler
    seed: int
    seconds: dict[str, float]

    def __repr__(self) -> str:
        return f"Audit({self.verdict}, max_gap={self.max_gap:.4f}, mean_gap={self.mean_gap:.4f})"

    def __str__(self) -> str:
        gaps = f"largest gap {self.max_gap:.4f}, mean {self.mean_gap:.4f}, against {self.case.reference}"
        notes = [self.sample_note] if self.sample_note else []
        return "\n".join([f"{self.verdict}: {gaps}", *self.reasons, *notes, *self.remedies])

    @property
    def reasons(self) -> list[str]:
        """Why the verdict is what it is, in sentences."""
        return [finding.reason for finding in self.findings]

    @property
    def remedies(self) -> list[str]:
        """What to do about it, in sentences."""
        return list(dict.fromkeys(finding.remedy for finding in self.findings if finding.remedy))

    @property
    def max_gap(self) -> float:
        """The largest gap in label probability, over rows and classes."""
        return float(self.evidence.labels["gap"].iloc[0])

    @property
    def mean_gap(self) -> float:
        """The mean gap in label probability, over rows and classes."""
        return float(self.evidence.labels["gap"].mean(skipna=False))

    @property
    def sample_note(self) -> str | None:
        """A sentence on the sample of rows, or None if the scope was audited whole."""
        subject = self.case.subject
        if not subject.sampled:
            return None
        return (
            f"Audited on a sample of {subject.network.n_rows:,} of the {subject.whole.n_rows:,} rows (seed "
            f"{self.seed}), with the prior variances scaled to keep the coupling strength at "
            f"{subject.network.coupling_strength:.3g}."
        )

    def rows(self) -> pd.DataFrame:
        """Each audited row at its worst class, the largest gap first. ``error`` is Monte Carlo error."""
        return self.evidence.labels.drop_duplicates("row", ignore_index=True)

    def features(self) -> pd.DataFrame:
        """Each weight at its worst class. ``gap`` and ``error`` are in the reference's standard deviations."""
        return self.evidence.weights.drop(columns=["column", "label"])

    def modes(self) -> pd.DataFrame:
        """The modes found, the heaviest first, with their estimated mass and the chains' time in each."""
        case, evidence = self.case, self.evidence
        main = case.modes[0].proba.argmax(axis=1)
        return pd.DataFrame(
            {
                "start": mode.start,
                "share": mode.share,
                "log_mass": mode.log_mass,
                "labels_differing": int((mode.proba.argmax(axis=1) != main).sum()),
                "holds_ep": mode.holds_ep,
                "negligible": place >= len(case.substantial),
                "share_of_draws": float((evidence.visits == place).mean()),
                "entries": evidence.entries(place),
            }
            for place, mode in enumerate(case.modes)
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON. ``worst_rows`` and ``worst_features`` hold 20 each at most."""
        case, evidence, network = self.case, self.evidence, self.case.subject.network
        chains, draws = evidence.log_density.shape
        result = {
            "verdict": self.verdict,
            "max_gap": self.max_gap,
            "mean_gap": self.mean_gap,
            "reasons": self.reasons,
            "remedies": self.remedies,
            "reference": case.reference,
            "method": case.method,
            "tolerance": case.tolerance,
            "weight_tolerance": case.weight_tolerance,
            "max_weight_gap": evidence.weights["gap"].to_numpy().max(initial=0.0),
            "rows": network.n_rows,
            "rows_audited": network.n_rows,
            "scope_rows": case.subject.whole.n_rows,
            "sampled": case.subject.sampled,
            "features": network.n_features,
            "classes": case.subject.class_names,
            "known_labels": len(network.known_labels),
            "strength": network.coupling_strength,
            "labels_differing": evidence.labels_differing,
            "rows_beyond_tolerance": beyond(evidence.labels, case.tolerance)["row"].nunique(),
            "features_beyond_tolerance": len(beyond(evidence.weights, case.weight_tolerance)),
            "worst_rows": self.rows().head(_LISTED).to_dict("records"),
            "worst_features": self.features().head(_LISTED).to_dict("records"),
            "modes": self.modes().to_dict("records"),
            "ep": {name: getattr(case.ep, name) for name in ("status", "iterations", "residual", "repairs")},
            case.method: {
                "chains": chains,
                "draws": draws,
                "warmup": self.chains.warmup,
                "dimensions": self.chains.dimensions,
                "checks": [check._asdict() for check in evidence.checks],
                "max_error": evidence.sampled_error.max(),
                "max_gap_to_enumeration": case.exact and np.abs(evidence.sampled.proba - case.exact.proba).max(),
            },
            "seed": self.seed,
            "seconds": self.seconds,
            "versions": {"pp_scope": __version__, "python": platform.python_version()}
            | {package: version(package) for package in ("jax", "numpyro", "arviz", "numpy")},
        }
        text = json.dumps(result, default=lambda value: value.tolist())
        return dict(json.loads(text, parse_constant=lambda not_finite: None))

    def to_arviz(self, features: Iterable[str] | None = None) -> Any:
        """The draws, as InferenceData (ArviZ 0.23) or a DataTree (1.x): ``posterior`` and ``sample_stats``.

        ``proba`` holds each draw's label probabilities for the rows that have local features, and ``weights``
        the named features' weights: by default those with the largest gaps and those that moved most.
        ``row`` counts positions in the scope, and the coordinate ``row_id`` beside it holds the rows' ids.
        Gibbs sampling keeps no draws, so these are made afresh, and are fewer on a large scope.
        Nothing is observed in this model, so there is no observed data and no log-likelihood.
        """
        from pp_scope.audit.diagnostics import inference_data

        subject, columns = self.case.subject, self._columns(features)
        draws, coupled = self.chains.keep(columns), subject.network.row_weights > 0
        coords = {
            "row": subject.positions[coupled],
            "feature": subject.feature_names[columns].tolist(),
            "class_label": subject.class_names.tolist(),
        }
        groups = {"posterior": {"proba": draws.proba, "weights": draws.weights}, "sample_stats": draws.stats}
        data = inference_data(groups, coords, {"proba": ["row", "class_label"], "weights": ["feature", "class_label"]})
        data["posterior"].coords["row_id"] = "row", subject.row_ids[coupled].astype(str)
        return data

    def save_draws(self, path: PathLike, features: Iterable[str] | None = None) -> None:
        """Write `to_arviz` as netCDF, which ``arviz.from_netcdf`` reads."""
        with ExitStack() as stack, atomic_write(path, "wb") as output:
            draws = self.to_arviz(features)
            with temporary_space():  # ArviZ 0.23 writes only to a named file
                made = Path(stack.enter_context(tempfile.TemporaryDirectory()), "draws.nc")
                draws.to_netcdf(str(made), engine="h5netcdf")
            with made.open("rb") as source:
                shutil.copyfileobj(source, output)

    def save_report(self, path: PathLike, name: str = "") -> None:
        """Write one HTML page that opens offline. ``name`` is the scope's, for its heading."""
        write_report(path, [self.section(name)])

    def section(self, name: str = "", status: str = "ok") -> dict[str, Any]:
        """The plain values from which this scope's part of a report is drawn."""
        heading = {"name": name, "status": status, "sample_note": self.sample_note}
        heading |= {"sampler": NAMES[self.case.method], "solver": self.case.solver}
        return self.to_dict() | heading | chart_values(self.case, self.evidence)

    def _columns(self, features: Iterable[str] | None) -> Indices:
        table = self.evidence.weights
        if features is None:
            network = self.case.subject.network
            means = np.vstack([network.design.mean, *([network.mixture.centres.T] if network.mixture else [])])
            prior = means[table["column"], table["label"]]
            moved = (table["reference_mean"] - prior).abs().nlargest(WATCHED_WEIGHTS).index
            return table.loc[table.index[:WATCHED_WEIGHTS].union(moved), "column"].to_numpy()
        columns = dict(zip(table["feature"], table["column"], strict=True))
        names = dict.fromkeys([features] if isinstance(features, str) else map(str, features))
        if missing := [name for name in names if name not in columns]:
            raise InputError(f"the audited network has no feature named {missing[0]!r}")
        return np.array([columns[name] for name in names], dtype=np.intp)


def write_report(path: PathLike, sections: list[dict[str, Any]], not_audited: int = 0) -> None:
    from pp_scope.reports.audit import render_audits  # Matplotlib is slow to import
    from pp_scope.reports.page import write_page

    write_page(path, render_audits(sections, not_audited))
