"""Run an audit from start to finish, on a network or on a seeded sample of its rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real

import numpy as np

from pp_scope.audit.evidence import Case, gather
from pp_scope.audit.modes import find_modes
from pp_scope.audit.output import Output
from pp_scope.audit.result import Audit
from pp_scope.audit.verdict import judge, needs_more_draws
from pp_scope.errors import InputError
from pp_scope.inference import NAMES, Posterior, solve
from pp_scope.inference.chains import CHAINS, DRAWS, WARMUP, Chains, WarmUp, check_count, check_settings
from pp_scope.inference.exact import is_enumerable
from pp_scope.inference.gibbs import Gibbs
from pp_scope.io.progress import Advance, Progress, silent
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
    solver: Callable[[Network], Posterior] = solve,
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
        The answer to check. By default, and on a sample of rows, it is ``solver(network)``.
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
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise InputError(f"tolerance must be above 0 and below 1; got {tolerance!r}")
    if not (isinstance(weight_tolerance, Real) and weight_tolerance > 0):
        raise InputError(f"weight_tolerance must be above 0; got {weight_tolerance!r}")
    if method not in METHODS:
        raise InputError(f"an audit's method must be one of {', '.join(METHODS)}; got {method!r}")
    check_settings(draws, warmup, seed)
    ids = _names("row_ids", row_ids, network.n_rows)
    names = _names("feature_names", feature_names, network.n_features)
    classes = _names("class_names", class_names, network.n_classes)

    whole, positions, coupled = network, np.arange(network.n_rows), np.flatnonzero(network.row_weights)
    if rows is not None:
        check_count("rows", rows, 2)
    elif method == "nuts":
        rows = min(NUTS_ROWS, NUTS_DIMENSIONS // (network.n_classes - 1))
    if rows and rows < len(coupled):
        coupled = positions = np.sort(np.random.default_rng(seed).choice(coupled, rows, replace=False))
        features = np.unique(network.local_features[positions].indices)
        network, names = _restrict(network, positions, features), names[features]
    directions = [
        f"(centres, direction {each})" for each in range(network.mixture.centres.shape[1] if network.mixture else 0)
    ]
    names = np.array([*names, *["(intercept)"] * network.has_intercept, *directions], dtype=object)
    if method == "auto":
        small = 0 < len(coupled) * (network.n_classes - 1) <= AUTO_DIMENSIONS
        method = "nuts" if small and not network.mixture else "gibbs"
    warm_up: WarmUp = Gibbs
    if method == "nuts":  # Gibbs sampling does without NumPyro, and the package without either.
        from pp_scope.inference.nuts import Nuts as warm_up

    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str, description: str, total: int | None = None) -> Iterator[Advance]:
        began = time.perf_counter()
        with (progress or silent)(description, total) as advance:
            yield advance
        seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - began

    with stage("modes", "Looking for modes"):
        given = posterior or solver(whole)
        shapes = whole.logits.shape, whole.prior_mean.shape, whole.has_intercept
        if (given.proba.shape, given.weight_mean.shape, given.intercept_mean is not None) != shapes:
            raise InputError(f"the posterior is not that of this {whole!r}: their shapes differ")
        ep, output = given if network is whole else solver(network), output or Output(np.ones(whole.n_rows))
        case = Case(
            whole,
            network,
            positions,
            ids[positions],
            names,
            classes,
            output,
            strays=output.strays(whole, given, tolerance),
            ep=ep,
            ep_converged=given.converged and ep.converged,
            exact=solve(network, "exact") if is_enumerable(network) else None,
            method=method,
            modes=find_modes(network, ep.proba, classes.tolist(), seed),
            tolerance=tolerance,
            weight_tolerance=weight_tolerance,
        )
    with stage(method, f"Warming up {NAMES[method]}", warmup) as advance:
        starts = [case.substantial[chain % len(case.substantial)].proba for chain in range(CHAINS)]
        # Not the stream of `infer(network, "gibbs", seed=seed)`, whose answer may be the one under audit.
        rng = np.random.default_rng(seed).spawn(1)[0]
        chains = Chains(network, warm_up, starts, warmup, rng, [mode.proba for mode in case.modes], advance)
    while True:
        with stage(method, "Sampling", count := chains.n_draws or draws or DRAWS) as advance:
            chains.extend(count, advance)
        with stage("diagnostics", "Checking the chains"):
            evidence = gather(case, chains)
        verdict, findings = judge(case, evidence)
        if draws or not (chains.may_double and needs_more_draws(findings)):
            return Audit(verdict, findings, case, evidence, chains, seed, seconds)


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


def _names(argument: str, given: Iterable[object] | None, count: int) -> np.ndarray:
    names = np.array([str(name) for name in (range(count) if given is None else given)], dtype=object)
    if len(names) != count:
        raise InputError(f"{argument} has {len(names):,} entries, but the network needs {count:,}")
    return names
