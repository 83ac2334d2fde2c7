"""Run an audit from start to finish."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Real

from pp_scope.audit.evidence import gather
from pp_scope.audit.modes import find_modes
from pp_scope.audit.output import Output
from pp_scope.audit.reference import NAMES, Sampler
from pp_scope.audit.result import Audit
from pp_scope.audit.subject import METHODS, Subject, choose_method, choose_subject
from pp_scope.audit.verdict import Case, judge, needs_more_draws
from pp_scope.errors import InputError
from pp_scope.inference import Posterior, solve
from pp_scope.inference.exact import is_enumerable
from pp_scope.inference.sampling import CHAINS, DRAWS, WARMUP, check_settings
from pp_scope.io.progress import Advance, Progress, silent
from pp_scope.network import Network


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
    count = DRAWS if draws is None else draws
    check_settings(count, warmup, seed)
    subject = choose_subject(network, rows, seed, row_ids, feature_names, class_names, method, output)
    method = choose_method(subject.network, method)
    warm_up = _sampler(method, bool(network.mixture))

    seconds: dict[str, float] = {}

    @contextmanager
    def stage(name: str, description: str, total: int | None = None) -> Iterator[Advance]:
        began = time.perf_counter()
        with (progress or silent)(description, total) as advance:
            yield advance
        seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - began

    with stage("modes", "Looking for modes"):
        whole, ep = _answer(subject, posterior, solver)
        exact = solve(subject.network, "exact") if is_enumerable(subject.network) else None
        modes = find_modes(subject, ep.proba, seed)
    converged, strays = whole.converged and ep.converged, subject.output.strays(network, whole, float(tolerance))
    case = Case(subject, ep, converged, exact, method, modes, float(tolerance), float(weight_tolerance), strays)
    starts = [case.substantial[chain % len(case.substantial)].proba for chain in range(CHAINS)]
    with stage(method, f"Warming up {NAMES[method]}", warmup) as advance:
        sampler = warm_up(subject, modes, starts, warmup, seed, advance)
    while True:
        with stage(method, "Sampling", count) as advance:
            sampler.extend(count, advance)
        with stage("diagnostics", "Checking the chains"):
            evidence = gather(subject, ep, exact, sampler)
        verdict, findings = judge(case, evidence)
        count = evidence.log_density.shape[1]
        if not (draws is None and sampler.may_double() and needs_more_draws(findings)):
            return Audit(verdict, findings, case, evidence, sampler, int(seed), seconds)


def _sampler(method: str, mixture: bool) -> Callable[..., Sampler]:
    """Imported only now: Gibbs sampling does without NumPyro, and the package without either."""
    if method == "nuts" and not mixture:
        from pp_scope.audit.nuts import Nuts

        return Nuts
    from pp_scope.audit.gibbs import Summed

    return partial(Summed, method=method)


def _answer(
    subject: Subject, given: Posterior | None, solver: Callable[[Network], Posterior]
) -> tuple[Posterior, Posterior]:
    """The posterior of the whole scope, and that of the audited network."""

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
    return whole, audited
