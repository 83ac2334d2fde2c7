"""What is audited: a network with its names, or a seeded sample of its rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pp_scope.audit.output import Output
from pp_scope.errors import InputError
from pp_scope.inference.sampling import check_count, row_limit
from pp_scope.network import Indices, Network

INTERCEPT = "(intercept)"
METHODS = ("auto", "nuts", "gibbs")
#: Each row adds K − 1 dimensions to NUTS. "auto" takes it up to this many, where it needs seconds.
AUTO_DIMENSIONS = 500
#: Asked for on a larger scope, NUTS takes as many rows as keep it to minutes.
NUTS_ROWS, NUTS_DIMENSIONS = 1000, 2400


@dataclass(frozen=True)
class Subject:
    """``network`` is ``whole``, or the sample of it that has the rows at ``positions``."""

    whole: Network
    network: Network
    positions: Indices
    row_ids: NDArray[np.object_]
    feature_names: NDArray[np.object_]  # of the design's columns, so the intercept's too
    class_names: NDArray[np.object_]
    output: Output  # of the whole

    @property
    def sampled(self) -> bool:
        return self.network is not self.whole

    def score_names(self, rows: Indices) -> list[str]:
        return [f"score of row {name}" for name in self.row_ids[rows]]


def choose_subject(
    network: Network,
    rows: int | None,
    seed: int,
    row_ids: Iterable[object] | None,
    feature_names: Iterable[object] | None,
    class_names: Iterable[object] | None,
    method: str = "auto",
    output: Output | None = None,
) -> Subject:
    ids = _names("row_ids", row_ids, network.n_rows)
    names = _names("feature_names", feature_names, network.n_features)
    classes = _names("class_names", class_names, network.n_classes)
    audited, positions, coupled = network, np.arange(network.n_rows), np.flatnonzero(network.row_weights)
    if (size := _sample_size(len(coupled), network.n_classes, rows, method)) < len(coupled):
        positions = np.sort(np.random.default_rng(seed).choice(coupled, size, replace=False))
        features = np.unique(network.local_features[positions].indices)
        audited, names = _restrict(network, positions, features), names[features]
    if network.has_intercept:
        names = np.append(names, INTERCEPT)
    if network.mixture:
        names = np.append(names, [f"(centres, direction {each})" for each in range(network.mixture.points.shape[1])])
    return Subject(
        network, audited, positions, ids[positions], names, classes, output or Output(np.ones(network.n_rows))
    )


def choose_method(network: Network, method: str) -> str:
    """The sampler for the audited network: "nuts" or "gibbs"."""
    small = np.count_nonzero(network.row_weights) * (network.n_classes - 1) <= AUTO_DIMENSIONS
    return ("nuts" if small and not network.mixture else "gibbs") if method == "auto" else method


def _sample_size(n_rows: int, n_classes: int, rows: int | None, method: str) -> int:
    if rows is None:
        return min(n_rows, NUTS_ROWS, NUTS_DIMENSIONS // (n_classes - 1)) if method == "nuts" else n_rows
    check_count("rows", rows, 2)
    if method == "nuts" and min(rows, n_rows) > (limit := row_limit(n_classes)):
        raise InputError(
            f"NUTS takes at most {limit:,} rows with {n_classes} classes, not {rows:,}; `method='gibbs'` takes any"
        )
    return min(rows, n_rows)


def _restrict(network: Network, rows: Indices, features: Indices) -> Network:
    """Fewer rows would couple more weakly, so the variances are raised until the strength is the same."""
    weights, known = network.row_weights, network.known_labels
    sample = network.replace(
        global_scores=network.global_scores[rows],
        local_features=network.local_features[rows][:, features],
        prior_mean=network.prior_mean[features],
        prior_variance=network.prior_variance[features],
        # The intercept's own strength is its variance times the sum of the squared row weights.
        intercept_variance=network.intercept_variance * (weights @ weights) / (weights[rows] @ weights[rows]),
        row_weights=weights[rows],
        known_labels={place: known[row] for place, row in enumerate(rows.tolist()) if row in known},
        mixture=network.mixture and network.mixture.take(rows),
    )
    if not network.coupling_strength:
        return sample
    if not sample.coupling_strength:
        raise InputError(f"a sample of {len(rows)} rows shares no feature, so it would test nothing; raise rows")
    return sample.with_strength(network.coupling_strength)


def _names(argument: str, given: Iterable[object] | None, count: int) -> NDArray[np.object_]:
    names = np.array([str(name) for name in (range(count) if given is None else given)], dtype=object)
    if len(names) != count:
        raise InputError(f"{argument} has {len(names):,} entries, but the network needs {count:,}")
    return names
