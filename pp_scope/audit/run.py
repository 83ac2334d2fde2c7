"""Run an audit from start to finish, on a network or on a seeded sample of its rows."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from pp_scope.audit.evidence import Case, Output
from pp_scope.audit.modes import find_modes
from pp_scope.audit.result import Audit
from pp_scope.audit.verdict import needs_more_draws
from pp_scope.errors import InputError
from pp_scope.inference import NAMES, Posterior, solve
from pp_scope.inference.chains import WARMUP, Chains, check_counts
from pp_scope.inference.exact import is_enumerable
from pp_scope.inference.gibbs import Gibbs
from pp_scope.io.progress import Progress, silent
from pp_scope.network import Indices, Network

METHODS = ("auto", "nuts", "gibbs")
#: Each row adds K − 1 dimensions to NUTS. "auto" takes it up to this many, where it needs seconds.
AUTO_DIMENSIONS = 500
#: Asked for on a larger scope, NUTS takes as many rows as keep it to minutes.
NUTS_ROWS, NUTS_DIMENSIONS = 1000, 2400


def audit(
    network: Network,
    *,
    posterior: Posterior | None = None,
    method: str = "auto",
    rows: int | None = None,
    tolerance: float = 0.05,
    weight_tolerance: float = 0.25,
    draws: int | None = None,
    warmup: int = WARMUP,
    seed: int = 0,
    class_names: Iterable[object] | None = None,
    feature_names: Iterable[object] | None = None,
    row_ids: Iterable[object] | None = None,
    progress: Progress | None = None,
    output: Output | None = None,
) -> Audit:
    """Check EP's answer on a network against a sampler, and against enumeration where that is possible.

    Parameters
    ----------
    posterior
        The answer to check. By default, and on a sample of rows, it is EP's.
    method
        The sampler: "nuts", "gibbs", or "auto" for NUTS on a small scope and Gibbs sampling on a larger one.
    rows
        Audit a seeded sample of at most this many rows, at the same coupling strength. By default the whole scope
        is audited, but with ``method="nuts"`` at most 1,000 rows, or 2,400 / (K − 1) if that is fewer.
    tolerance
        The largest acceptable gap in any label probability.
    weight_tolerance
        The same for any weight's mean or standard deviation, in units of its true standard deviation.
    draws, warmup
        For each of four chains. By default 1,000 draws, doubled while that could settle a doubt.
    class_names, feature_names, row_ids
        For the result's tables. Positions by default.
    progress
        ``with progress(description, total) as advance`` surrounds each stage; ``advance`` gets amounts done.
    output
        What a user was given, and the map from the marginals to it. The gaps are then those of these probabilities,
        with the reference under the same map. `Scope.audit` supplies it.
    """
    if not isinstance(network, Network):
        raise InputError(f"audit needs a Network, such as scope.network; got {type(network).__name__}")
    for name, value, most in ("tolerance", tolerance, 1), ("weight_tolerance", weight_tolerance, np.inf):
        if not (isinstance(value, Real) and 0 < value < most):
            raise InputError(f"{name} must be above 0 and below {most}; got {value!r}")
    if method not in METHODS:
        raise InputError(f"an audit's method must be one of {', '.join(METHODS)}; got {method!r}")
    check_counts(draws=draws, rows=rows, warmup=warmup, seed=seed)
    whole, mixture, progress, answer = network, network.mixture, progress or silent, posterior or solve(network)
    if (answer.proba.shape, answer.weight_mean.shape) != (whole.logits.shape, whole.prior_mean.shape):
        raise InputError(f"the posterior is not that of this {whole!r}: their shapes differ")
    ids, classes = _names("row_ids", row_ids, whole.n_rows), _names("class_names", class_names, whole.n_classes)
    names = _names("feature_names", feature_names, whole.n_features)

    positions, coupled, per_row = np.arange(whole.n_rows), np.flatnonzero(whole.row_weights), whole.n_classes - 1
    if method == "nuts":
        rows = rows or min(NUTS_ROWS, NUTS_DIMENSIONS // per_row)
    if rows and rows < len(coupled):
        coupled = positions = np.sort(np.random.default_rng(seed).choice(coupled, rows, replace=False))
        features = np.unique(whole.local_features[positions].indices)
        network, names = _restrict(whole, positions, features), names[features]
    directions = [f"(centres, direction {each})" for each in range(len(mixture.centres.T) if mixture else 0)]
    if method == "auto":
        method = "nuts" if 0 < len(coupled) * per_row <= AUTO_DIMENSIONS and not mixture else "gibbs"
    sampler: Any = Gibbs
    if method == "nuts":  # Gibbs sampling does without NumPyro, and the package without either.
        from pp_scope.inference.nuts import Nuts as sampler

    with progress(f"Looking for modes, and warming up {NAMES[method]}", None):
        ep = answer if network is whole else solve(network)
        case = Case(
            whole,
            network,
            positions,
            ids[positions],
            np.append(names, ["(intercept)"] * whole.has_intercept + directions),
            classes,
            output or Output(np.ones((whole.n_rows, 1))),
            answer,
            ep,
            solve(network, "exact") if is_enumerable(network) else None,
            method,
            find_modes(network, ep.proba, classes.tolist(), seed),
            tolerance,
            weight_tolerance,
            seed,
            warmup,
        )
        # Not the stream of `infer(network, "gibbs", seed=seed)`, whose answer may be the one under audit.
        modes, rng = [mode.proba for mode in case.modes], np.random.default_rng(seed).spawn(1)[0]
        chains = Chains(sampler(network, modes[: len(case.substantial)], warmup, rng), modes)
    for _ in chains.rounds(draws, progress):
        if not needs_more_draws((result := Audit(case, chains)).findings):
            break
    return result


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
    if network.coupling_strength and not sample.coupling_strength:
        raise InputError(f"a sample of {len(rows)} rows shares no feature, so it would test nothing; raise rows")
    return sample.with_strength(network.coupling_strength) if network.coupling_strength else sample


def _names(argument: str, given: Iterable[object] | None, count: int) -> np.ndarray:
    names = np.array([str(name) for name in (range(count) if given is None else given)], dtype=object)
    if len(names) != count:
        raise InputError(f"{argument} has {len(names):,} entries, but the network needs {count:,}")
    return names
