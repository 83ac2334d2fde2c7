"""The result of an audit or of several, and the forms in which it can be kept."""

from __future__ import annotations

import json
import platform
import tempfile
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pp_scope.audit.evidence import MIN_SD, Case, Evidence
from pp_scope.audit.verdict import judge
from pp_scope.errors import InputError
from pp_scope.inference import NAMES
from pp_scope.inference.chains import BATCHES, CHAINS, Chains, check_counts
from pp_scope.io.output import PathLike, atomic_write, temporary_space
from pp_scope.version import __version__

Name = TypeVar("Name", bound=Hashable)

MAX_SCOPES = 5
_WORST_FIRST = ("disagree", "inconclusive", "agree")
_LISTED = 20
#: A report shows this many weights' histograms, from so many draws of each chain.
_OVERLAYS, _CHARTED_DRAWS = 3, 100
#: ArviZ gets this many weights of each kind by default, and up to this many numbers in all.
_KEPT_WEIGHTS, _KEPT_CELLS = 30, 50_000_000


class Audit:
    """Whether the answer that was given matches the model's. It says nothing of whether the labels are right.

    ``verdict`` equals "agree", "disagree" or "inconclusive". The reference is enumeration where that ran, and
    the sampler elsewhere. ``case.ep``, ``evidence.sampled`` and ``case.exact`` are the backends' posteriors.
    """

    def __init__(self, case: Case, chains: Chains) -> None:
        self.case, self.chains, self.evidence = case, chains, (evidence := Evidence(case, chains))
        self.verdict, self.findings = judge(case, evidence)
        #: The largest and the mean gap in label probability, over rows and classes.
        self.max_gap, self.mean_gap = float(evidence.labels.gap.iloc[0]), float(evidence.mean_gap)
        #: Why the verdict is what it is, and what to do about it, in sentences.
        self.reasons, remedies = map(list, zip(*self.findings, strict=True))
        self.remedies = list(dict.fromkeys(filter(None, remedies)))
        if (status := case.output.status) != "ok":
            self.reasons.append(f"This scope was left flat ({status}); its network was checked all the same.")
        if case.network is not case.whole:
            self.reasons.append(
                f"Audited on a sample of {case.network.n_rows:,} of the {case.whole.n_rows:,} rows, "
                "with the prior variances scaled to keep the coupling strength."
            )

    def __repr__(self) -> str:
        return (
            f"{self.verdict}: largest gap {self.max_gap:.4f}, mean {self.mean_gap:.4f}, against {self.case.reference}"
        )

    def __str__(self) -> str:
        return "\n".join([repr(self), *self.reasons, *self.remedies])

    def rows(self) -> pd.DataFrame:
        """Each audited row at its worst class, the largest gap first. ``error`` is Monte Carlo error."""
        return self.evidence.labels.reset_index(drop=True)

    def features(self) -> pd.DataFrame:
        """Each weight at its worst class. ``gap`` and ``error`` are in the reference's standard deviations."""
        return self.evidence.weights.reset_index(drop=True)

    def modes(self) -> pd.DataFrame:
        """The modes found, the heaviest first, with their estimated mass and the chains' time in each."""
        modes, visits = pd.DataFrame(self.case.modes).drop(columns="proba"), self.evidence.visits
        shares = np.bincount(visits.ravel(), minlength=len(modes)) / visits.size
        return modes.assign(negligible=modes.index >= len(self.case.substantial), share_of_draws=shares)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON. ``worst_rows`` and ``worst_features`` hold 20 each at most."""
        case, evidence, network = self.case, self.evidence, self.case.network
        return _strict(
            _named(self, "verdict", "max_gap", "mean_gap", "reasons", "remedies")
            | _named(case, "reference", "method", "tolerance", "weight_tolerance", "seed")
            | {
                "status": case.output.status,
                "rows_audited": network.n_rows,
                "scope_rows": case.whole.n_rows,
                "features": network.n_features,
                "classes": case.class_names,
                "known_labels": len(network.known_labels),
                "strength": network.coupling_strength,
                "labels_differing": evidence.labels_differing,
                "worst_rows": self.rows()[:_LISTED].to_dict("records"),
                "worst_features": self.features()[:_LISTED].to_dict("records"),
                "modes": self.modes().to_dict("records"),
                "ep": _named(case.ep, "status", "iterations", "residual", "repairs"),
                case.method: {
                    "chains": CHAINS,
                    "draws": self.chains.n_draws,
                    "warmup": case.warmup,
                    "checks": [check._asdict() for check in evidence.checks],
                    "max_error": evidence.sampled_error.max(),
                },
                "versions": {"pp_scope": __version__, "python": platform.python_version()}
                | {package: version(package) for package in ("jax", "numpyro", "arviz", "numpy")},
            }
        )

    def to_arviz(self, features: Iterable[str] | None = None) -> Any:
        """The draws, as InferenceData (ArviZ 0.23) or a DataTree (1.x): ``posterior`` and ``sample_stats``.

        ``proba`` holds each draw's label probabilities, and ``weights`` the named features' weights: by default those
        with the largest gaps and those that moved most.
        ``row`` counts positions in the scope, and the coordinate ``row_id`` beside it holds the rows' ids.
        The chains keep only sums, so their draws are made again from the seed: on a large scope, only the first.
        Nothing is observed in this model, so there is no observed data and no log-likelihood.
        """
        from pp_scope.audit.diagnostics import inference_data

        case, table = self.case, self.evidence.weights
        columns = table.index[:_KEPT_WEIGHTS].union(table.moved.nlargest(_KEPT_WEIGHTS).index)
        if features is not None:
            names = [features] if isinstance(features, str) else list(map(str, features))
            if missing := set(names) - set(table.feature):
                raise InputError(f"the audited network has no feature named {min(missing)!r}")
            columns = table.index[table.feature.isin(names)]
        room = _KEPT_CELLS // (CHAINS * (case.network.n_rows + len(columns)) * case.network.n_classes)
        proba, weights = self.chains.replay(max(room, BATCHES), columns)
        stats = {name: values[:, : proba.shape[1]] for name, values in self.chains.stats.items()}
        data = inference_data(
            {"posterior": {"proba": proba, "weights": weights}, "sample_stats": stats},
            coords={"row": case.positions, "feature": case.feature_names[columns], "class_label": case.class_names},
            dims={"proba": ["row", "class_label"], "weights": ["feature", "class_label"]},
        )
        data["posterior"].coords["row_id"] = "row", case.row_ids
        return data

    def save_draws(self, path: PathLike, features: Iterable[str] | None = None) -> None:
        """Write `to_arviz` as netCDF, which ``arviz.from_netcdf`` reads."""
        with atomic_write(path) as output:
            with temporary_space(), tempfile.TemporaryDirectory() as folder:  # ArviZ 0.23 writes only to a named file
                self.to_arviz(features).to_netcdf(made := f"{folder}/draws.nc", engine="h5netcdf")
                content = Path(made).read_bytes()
            output.write(content)

    def save_report(self, path: PathLike, name: str = "") -> None:
        """Write one HTML page that opens offline. ``name`` is the scope's, for its heading."""
        Audits(parts={name: self}).save_report(path)

    def section(self) -> dict[str, Any]:
        """The values from which this scope's part of a report is drawn."""
        case, weights = self.case, self.evidence.weights
        lines = weights[weights.reference_sd > MIN_SD][:_OVERLAYS]
        draws = np.concatenate(self.chains.replay(_CHARTED_DRAWS, lines.index)[1])
        labels = list(map(case.class_names.tolist().index, lines["class"]))
        return self.to_dict() | {
            "sampler": NAMES[case.method],
            "solver": case.solver,
            "labels": self.rows(),
            "weights": self.features(),
            "overlays": list(zip(lines.to_dict("records"), draws[:, range(len(lines)), labels].T, strict=True)),
            "log_density": self.chains.stats["lp"],
        }


@dataclass
class Audits:
    """The audits of several scopes, or of one scope's tags, by name."""

    not_audited: int = 0
    parts: dict[str, Audit] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {audit}" for name, audit in self.parts.items())

    def add(self, name: str, audit: Audit | Audits) -> None:
        """Count one more scope, or each audited tag of one."""
        self.parts |= (
            {name: audit} if isinstance(audit, Audit) else {f"{name}, {tag}": each for tag, each in audit.parts.items()}
        )

    @property
    def verdict(self) -> str:
        """The worst of the scopes' verdicts."""
        return min((each.verdict for each in self.parts.values()), key=_WORST_FIRST.index)

    @property
    def max_gap(self) -> float:
        """The largest gap in any audited probability, or NaN."""
        return float(np.max([each.max_gap for each in self.parts.values()]))

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the gaps over all audited rows; ``scopes`` holds each `Audit.to_dict`."""
        scopes = [{"scope": name} | audit.to_dict() for name, audit in self.parts.items()]
        table = pd.DataFrame(scopes)
        totals = table[["rows_audited", "labels_differing"]].sum().to_dict()
        totals["mean_gap"] = np.average(table.mean_gap.astype(float), weights=table.rows_audited)
        return _strict(_named(self, "verdict", "max_gap", "not_audited") | totals | {"scopes": scopes})

    def save_report(self, path: PathLike) -> None:
        """Write one HTML page that opens offline."""
        from pp_scope.reports.audit import write_audits  # Matplotlib is slow to import

        write_audits(path, [audit.section() | {"name": name} for name, audit in self.parts.items()], self.not_audited)


def _named(owner: object, *names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _strict(values: dict[str, Any]) -> Any:
    """With no NumPy types, and None for what is not finite."""
    return json.loads(json.dumps(values, default=lambda value: value.tolist()), parse_constant=lambda _: None)


def audit_each(
    scopes: Mapping[Name, Any], only: Iterable[Name] = (), max_scopes: int = MAX_SCOPES, **options: Any
) -> Audits:
    """Audit the scopes named in ``only``, or else the ``max_scopes`` largest.

    ``scopes`` maps names to adapted scopes, as the result of ``adapt_each`` does. ``options`` go to `audit`.
    """
    chosen = choose_scopes({name: scope.network.n_rows for name, scope in scopes.items()}, only, max_scopes)
    audits = Audits(len(scopes) - len(chosen))
    for name in chosen:
        audits.add(str(name), scopes[name].audit(**options))
    return audits


def choose_scopes(sizes: Mapping[Name, int], only: Iterable[Name] = (), max_scopes: int = MAX_SCOPES) -> list[Name]:
    """The names in ``only``, or else those of the ``max_scopes`` scopes with the most rows."""
    check_counts(max_scopes=max_scopes)
    if not sizes:
        raise InputError("there is nothing to audit: there are no rows, or no row has a scope")
    largest = sorted(sizes, key=lambda name: -sizes[name])
    named: list[Any] = [only] if isinstance(only, str) else list(dict.fromkeys(only))
    if missing := [name for name in named if name not in sizes]:
        raise InputError(f"`only`: there is no scope {missing[0]!r}; the largest are {str(largest[:5])[1:-1]}")
    return named or largest[:max_scopes]
