"""What is audited: a network with its names, or a seeded sample of its rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.inference.sampling import check_count, row_limit
from pp_scope.network import Network

INTERCEPT = "(intercept)"
#: By default, as many rows as keep an audit to minutes. Each row adds K − 1 dimensions.
DEFAULT_ROWS, DEFAULT_DIMENSIONS = 1000, 2400


@dataclass(frozen=True)
class Subject:
    """``network`` is ``whole``, or the sample of it that has the rows at ``positions``."""

    whole: Network
    network: Network
    positions: NDArray[np.intp]
    row_ids: NDArray[np.object_]
    feature_names: NDArray[np.object_]  # of the design's columns, so the intercept's too
    class_names: NDArray[np.object_]

    @property
    def sampled(self) -> bool:
        return self.network is not self.whole


def choose_subject(
    network: Network,
    rows: int | None,
    seed: int,
    row_ids: Iterable[Any] | None,
    feature_names: Iterable[Any] | None,
    class_names: Iterable[Any] | None,
) -> Subject:
    ids = _names("row_ids", row_ids, network.n_rows)
    names = _names("feature_names", feature_names, network.n_features)
    classes = _names("class_names", class_names, network.n_classes)
    audited, positions, coupled = network, np.arange(network.n_rows), np.flatnonzero(network.row_weights)
    if (size := _sample_size(len(coupled), network.n_classes, rows)) < len(coupled):
        positions = np.sort(np.random.default_rng(seed).choice(coupled, size, replace=False))
        features = np.unique(network.local_features[positions].indices)
        audited, names = _restrict(network, positions, features), names[features]
    if network.has_intercept:
        names = np.append(names, INTERCEPT)
    return Subject(network, audited, positions, ids[positions], names, classes)


def _sample_size(n_rows: int, n_classes: int, rows: int | None) -> int:
    if rows is None:
        return min(n_rows, DEFAULT_ROWS, DEFAULT_DIMENSIONS // (n_classes - 1))
    check_count("rows", rows, 2)
    if min(rows, n_rows) > (limit := row_limit(n_classes)):
        raise InputError(f"an audit takes at most {limit:,} rows with {n_classes} classes; got rows={rows:,}")
    return min(rows, n_rows)


def _restrict(network: Network, rows: NDArray[np.intp], features: NDArray[Any]) -> Network:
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
    )
    if not network.coupling_strength:
        return sample
    if not sample.coupling_strength:
        raise InputError(f"a sample of {len(rows)} rows shares no feature, so it would test nothing; raise rows")
    return sample.with_strength(network.coupling_strength)


def _names(argument: str, given: Iterable[Any] | None, count: int) -> NDArray[np.object_]:
    names = np.array([str(name) for name in (range(count) if given is None else given)], dtype=object)
    if len(names) != count:
        raise InputError(f"{argument} has {len(names):,} entries, but the network needs {count:,}")
    return names
