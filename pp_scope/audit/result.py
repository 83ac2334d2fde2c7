"""The result of an audit or of several, and the forms in which it can be kept."""

from __future__ import annotations

import json
import platform
import shutil
import tempfile
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pp_scope.audit.evidence import MIN_SD, Case, Measurements, beyond
from pp_scope.audit.verdict import Finding
from pp_scope.errors import InputError
from pp_scope.inference import NAMES
from pp_scope.inference.chains import BATCHES, CHAINS, Chains, check_count
from pp_scope.io.output import PathLike, atomic_write, temporary_space
from pp_scope.network import Indices
from pp_scope.version import __version__

Name = TypeVar("Name", bound=Hashable)

MAX_SCOPES = 5
_WORST_FIRST = ("disagree", "inconclusive", "agree")
_LISTED = 20
#: A report charts the largest gaps, up to this many, and as many again from the rest.
_POINTS = 5000
#: It shows this many weights' histograms, from so many draws of each chain.
_OVERLAYS, _CHARTED_DRAWS = 3, 100
#: ArviZ gets this many weights of each kind by default, and up to this many numbers in all.
_KEPT_WEIGHTS, _KEPT_CELLS = 30, 50_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """Whether the answer that was given matches the model's. It says nothing of whether the labels are right.

    ``verdict`` equals "agree", "disagree" or "inconclusive". The reference is enumeration where that ran, and
    the sampler elsewhere. ``case.ep``, ``evidence.sampled`` and ``case.exact`` are the backends' posteriors.
    """

    verdict: str
    findings: list[Finding]
    case: Case
    evidence: Measurements
    chains: Chains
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
        case = self.case
        if case.network is case.whole:
            return None
        return (
            f"Audited on a sample of {case.network.n_rows:,} of the {case.whole.n_rows:,} rows (seed "
            f"{self.seed}), with the prior variances scaled to keep the coupling strength at "
            f"{case.network.coupling_strength:.3g}."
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
        return pd.DataFrame(
            mode._asdict()
            | {
                "labels_differing": mode.differing(case.modes[0]),
                "negligible": place >= len(case.substantial),
                "share_of_draws": (evidence.visits == place).mean(),
                "entries": evidence.entries(place),
            }
            for place, mode in enumerate(case.modes)
        ).drop(columns="proba")

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON. ``worst_rows`` and ``worst_features`` hold 20 each at most."""
        case, evidence, network = self.case, self.evidence, self.case.network
        result = {
            **{
                name: getattr(self, name)
                for name in ("verdict", "max_gap", "mean_gap", "reasons", "remedies", "seed", "seconds")
            },
            **{name: getattr(case, name) for name in ("reference", "method", "tolerance", "weight_tolerance")},
            "max_weight_gap": evidence.weights["gap"].to_numpy().max(initial=0.0),
            "rows": network.n_rows,
            "rows_audited": network.n_rows,
            "scope_rows": case.whole.n_rows,
            "sampled": network is not case.whole,
            "features": network.n_features,
            "classes": case.class_names,
            "known_labels": len(network.known_labels),
            "strength": network.coupling_strength,
            "labels_differing": evidence.labels_differing,
            "worst_rows": self.rows().head(_LISTED).to_dict("records"),
            "worst_features": self.features().head(_LISTED).to_dict("records"),
            "modes": self.modes().to_dict("records"),
            "ep": {name: getattr(case.ep, name) for name in ("status", "iterations", "residual", "repairs")},
            case.method: {
                "chains": CHAINS,
                "draws": self.chains.n_draws,
                "warmup": self.chains.warmup,
                "dimensions": self.chains.sampler.dimensions,
                "checks": [check._asdict() for check in evidence.checks],
                "max_error": evidence.sampled_error.max(),
                "max_gap_to_enumeration": case.exact and np.abs(evidence.sampled.proba - case.exact.proba).max(),
            },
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
        The chains keep only sums, so their draws are made again from the seed: on a large scope, only the first.
        Nothing is observed in this model, so there is no observed data and no log-likelihood.
        """
        from pp_scope.audit.diagnostics import inference_data

        case, columns = self.case, self._columns(features)
        coupled = case.network.row_weights > 0
        room = _KEPT_CELLS // (CHAINS * (case.network.n_rows + len(columns)) * case.network.n_classes)
        proba, weights = self.chains.replay(max(room, BATCHES), columns)
        stats = {name: values[:, : proba.shape[1]] for name, values in self.chains.stats.items()}
        coords = {
            "row": case.positions[coupled],
            "feature": case.feature_names[columns].tolist(),
            "class_label": case.class_names.tolist(),
        }
        groups = {"posterior": {"proba": proba, "weights": weights}, "sample_stats": stats}
        data = inference_data(groups, coords, {"proba": ["row", "class_label"], "weights": ["feature", "class_label"]})
        data["posterior"].coords["row_id"] = "row", case.row_ids[coupled].astype(str)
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
        """The values from which this scope's part of a report is drawn. They are small, so many can be kept."""
        case, evidence = self.case, self.evidence

        def points(gaps: pd.DataFrame, tolerance: float) -> pd.DataFrame:
            shown = pd.concat([gaps.iloc[:_POINTS], gaps.iloc[_POINTS :: 1 + len(gaps) // _POINTS]])
            return shown.assign(bad=shown.index.isin(beyond(shown, tolerance).index))

        lines = evidence.weights[evidence.weights["reference_sd"] > MIN_SD].head(_OVERLAYS)
        draws = self.chains.replay(_CHARTED_DRAWS, lines["column"].to_numpy())[1]
        return self.to_dict() | {
            "name": name,
            "status": status,
            "sample_note": self.sample_note,
            "sampler": NAMES[case.method],
            "solver": case.solver,
            "label_points": points(evidence.labels, case.tolerance),
            "weight_points": points(evidence.weights, case.weight_tolerance),
            "overlays": [
                line | {"draws": draws[:, :, place, line["label"]].ravel()}
                for place, line in enumerate(lines.to_dict("records"))
            ],
            "log_density": self.chains.stats["lp"],
        }

    def _columns(self, features: Iterable[str] | None) -> Indices:
        table = self.evidence.weights
        if features is None:
            network = self.case.network
            means = np.vstack([network.design.mean, *([network.mixture.centres.T] if network.mixture else [])])
            prior = means[table["column"], table["label"]]
            moved = (table["reference_mean"] - prior).abs().nlargest(_KEPT_WEIGHTS).index
            return table.loc[table.index[:_KEPT_WEIGHTS].union(moved), "column"].to_numpy()
        columns = dict(zip(table["feature"], table["column"], strict=True))
        names = dict.fromkeys([features] if isinstance(features, str) else map(str, features))
        if missing := [name for name in names if name not in columns]:
            raise InputError(f"the audited network has no feature named {missing[0]!r}")
        return np.array([columns[name] for name in names], dtype=np.intp)


class Audits:
    """The results of several scopes' audits. It keeps their figures, and none of their draws."""

    def __init__(self, not_audited: int = 0) -> None:
        self.not_audited = not_audited
        self.parts: dict[str, Audit] = {}  # Only for the tags of one scope, by name.
        self._summaries: list[dict[str, Any]] = []
        self._sections: list[dict[str, Any]] = []

    def __repr__(self) -> str:
        return f"Audits({', '.join('{scope}: {verdict}'.format(**each) for each in self._summaries)})"

    def __str__(self) -> str:
        return "\n".join(f"{name}: {audit}" for name, audit in self.parts.items()) or repr(self)

    def add(self, name: str, audit: Audit | Audits, status: str = "ok") -> None:
        """Count one more scope, or each audited tag of one. ``status`` is the `Scope`'s."""
        if isinstance(audit, Audits):
            for tag, each in audit.parts.items():
                self.add(f"{name}, {tag}", each, status)
            return
        self._summaries.append({"scope": name, "status": status} | audit.to_dict())
        self._sections.append(audit.section(name, status))

    @property
    def verdict(self) -> str:
        """The worst of the scopes' verdicts."""
        return min((each["verdict"] for each in self._summaries), key=_WORST_FIRST.index)

    @property
    def max_gap(self) -> float:
        """The largest gap in any audited probability, or NaN."""
        return float("nan") if (gap := self.to_dict()["max_gap"]) is None else gap

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the gaps over all audited rows; ``scopes`` holds each `Audit.to_dict`."""
        scopes, rows = self._summaries, sum(each["rows"] for each in self._summaries)
        finite = all(each["mean_gap"] is not None for each in scopes)
        return {
            "verdict": self.verdict,
            "max_gap": max(each["max_gap"] for each in scopes) if finite else None,
            "mean_gap": sum(each["mean_gap"] * each["rows"] for each in scopes) / rows if finite else None,
            "rows_audited": rows,
            "labels_differing": sum(each["labels_differing"] for each in scopes),
            "not_audited": self.not_audited,
            "scopes": scopes,
        }

    def save_report(self, path: PathLike) -> None:
        """Write one HTML page that opens offline."""
        write_report(path, self._sections, self.not_audited)


def audit_each(
    scopes: Mapping[Name, Any], only: Iterable[Name] = (), max_scopes: int = MAX_SCOPES, **options: Any
) -> Audits:
    """Audit the scopes named in ``only``, or else the ``max_scopes`` largest.

    ``scopes`` maps names to adapted scopes, as the result of ``adapt_each`` does. ``options`` go to `audit`.
    """
    chosen = choose_scopes({name: scope.network.n_rows for name, scope in scopes.items()}, only, max_scopes)
    audits = Audits(len(scopes) - len(chosen))
    for name in chosen:
        audits.add(str(name), scopes[name].audit(**options), scopes[name].status)
    return audits


def choose_scopes(sizes: Mapping[Name, int], only: Iterable[Name] = (), max_scopes: int = MAX_SCOPES) -> list[Name]:
    """The names in ``only``, or else those of the ``max_scopes`` scopes with the most rows."""
    check_count("max_scopes", max_scopes, 1)
    if not sizes:
        raise InputError("there is nothing to audit: there are no rows, or no row has a scope")
    if isinstance(only, str):
        raise InputError(f"only must be a list of names, such as [{only!r}]")
    largest, named = sorted(sizes, key=lambda name: -sizes[name]), list(dict.fromkeys(only))
    if missing := [name for name in named if name not in sizes]:
        raise InputError(f"`only`: there is no scope {missing[0]!r}; the largest are {str(largest[:5])[1:-1]}")
    return named or largest[:max_scopes]


def write_report(path: PathLike, sections: list[dict[str, Any]], not_audited: int = 0) -> None:
    from pp_scope.reports.audit import render_audits  # Matplotlib is slow to import
    from pp_scope.reports.page import write_page

    write_page(path, render_audits(sections, not_audited))
