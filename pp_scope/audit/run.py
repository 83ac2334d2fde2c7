"""Run an audit from start to finish."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from pp_scope.audit.evidence import gather
from pp_scope.audit.modes import find_modes
from pp_scope.audit.result import Audit
from pp_scope.audit.subject import Subject, choose_subject
from pp_scope.audit.verdict import Case, judge, needs_more_draws
from pp_scope.errors import InputError
from pp_scope.inference import Posterior, solve
from pp_scope.inference.exact import is_enumerable
from pp_scope.inference.sampling import CHAINS, DRAWS, WARMUP, check_settings
from pp_scope.io.progress import Advance, Progress, silent
from pp_scope.network import Network

#: Chains are doubled while more draws could settle the verdict, and stay under both of these.
MAX_DRAWS, MAX_CHAIN_CELLS = 4 * DRAWS, 5_000_000


def audit(
    network: Network,
    *,
    posterior: Posterior | None = None,
    solver: Callable[[Network], Posterior] = solve,
    rows: int | None = None,
    tolerance: float = 0.05,
    weight_tolerance: float = 0.25,
    draws: int | None = None,
    warmup: int = WARMUP,
    seed: int = 0,
    class_names: Iterable[Any] | None = None,
    feature_names: Iterable[Any] | None = None,
    row_ids: Iterable[Any] | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Check EP's answer on a network against NUTS, and against enumeration where that is possible.

    Parameters
    ----------
    posterior
        The answer to check. By default, and on a sample of rows, it is ``solver(network)``.
    rows
        Audit a seeded sample of at most this many rows, at the same coupling strength.
        By default up to 1,000 rows with two or three classes, and 2,400 / (K − 1) with more.
    tolerance
        The largest acceptable gap in any label probability.
    weight_tolerance
        The same for any weight's mean or standard deviation, in units of its true standard deviation.
    draws, warmup
        For each of four chains. By default 1,000 draws, doubled up to 4,000 while that could settle a doubt.
    class_names, feature_names, row_ids
        For the result's tables. Positions by default.
    progress
        ``with progress(description, total) as advance`` surrounds each stage; ``advance`` gets amounts done.
    """
    if not isinstance(network, Network):
        raise InputError(f"audit needs a Network, such as scope.network; got {type(network).__name__}")
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise InputError(f"tolerance must be above 0 and below 1; got {tolerance!r}")
    if not (isinstance(weight_tolerance, Real) and weight_tolerance > 0):
        raise InputError(f"weight_tolerance must be above 0; got {weight_tolerance!r}")
    count = DRAWS if draws is None else draws
    check_settings(count, warmup, seed)
    subject = choose_subject(network, rows, seed, row_ids, feature_names, class_names)
    from pp_scope.inference.nuts import Chains

    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str, description: str, total: int | None = None) -> Iterator[Advance]:
        began = time.perf_counter()
        with (progress or silent)(description, total) as advance:
            yield advance
        seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - began

    with stage("modes", "Looking for modes"):
        ep, converged = _answer(subject, posterior, solver)
        exact = solve(subject.network, "exact") if is_enumerable(subject.network) else None
        modes = find_modes(subject, ep.proba, seed)
    case = Case(subject, ep, converged, exact, modes, float(tolerance), float(weight_tolerance))
    starts = [case.substantial[chain % len(case.substantial)].proba for chain in range(CHAINS)]
    with stage("nuts", "Warming up NUTS", warmup) as advance:
        chains = Chains(subject.network, starts, warmup, seed, advance)
    while True:
        with stage("nuts", "Sampling", count) as advance:
            chains.extend(count, advance)
        with stage("diagnostics", "Checking the chains"):
            evidence = gather(subject, ep, exact, chains, modes, seed)
        verdict, findings = judge(case, evidence)
        count = chains.draws.shape[1]
        room = draws is None and 2 * count <= MAX_DRAWS and 2 * chains.draws[0].size <= MAX_CHAIN_CELLS
        if not (room and needs_more_draws(findings)):
            return Audit(verdict, findings, case, evidence, chains, int(seed), seconds)


def _answer(
    subject: Subject, given: Posterior | None, solver: Callable[[Network], Posterior]
) -> tuple[Posterior, bool]:
    """The posterior to check, and whether the solver converged both on it and on the whole scope."""

    def fitting(posterior: Posterior, network: Network) -> Posterior:
        shapes = (network.n_rows, network.n_classes), network.prior_mean.shape, network.has_intercept
        if (
            posterior.proba.shape,
            posterior.weight_mean.shape,
            posterior.intercept_mean is not None,
        ) != shapes:
            raise InputError(f"the posterior is not that of this {network!r}: their shapes differ")
        return posterior

    whole = fitting(given or solver(subject.whole), subject.whole)
    audited = fitting(solver(subject.network), subject.network) if subject.sampled else whole
    return audited, whole.converged and audited.converged
