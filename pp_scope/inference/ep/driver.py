"""Expectation propagation: its settings, the stages in which a network is solved, and the resulting `Posterior`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference.centres import centres_from
from pp_scope.inference.ep.layout import STRONG_COUPLING, Problem, lay_out, without_certain_rows
from pp_scope.inference.ep.loop import EPRun, Findings, begin, iterate, precise_jax
from pp_scope.inference.ep.messages import probabilities
from pp_scope.inference.ep.search import PATIENCE, heaviest_mode
from pp_scope.inference.layout import class_variances, from_channels, pad, to_channels, variance_factor
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.network import Floats, Network
from pp_scope.network.mixture import given, log_densities


class Precision(NamedTuple):
    dtype: type[np.floating]
    nodes: int
    tolerance: float
    quadrature_threshold: float


FINE = Precision(np.float64, 11, 1e-4, 1e-3)
#: Where time counts: above LARGE_EDGES edges, or above SMALL_EDGES with more than FEW_CLASSES classes.
COARSE = Precision(np.float32, 5, 1e-3, 1e-2)
LARGE_EDGES, SMALL_EDGES, FEW_CLASSES = 100_000, 100, 4
#: For a mixture. Its centres can drift slowly, so a small residual is further from the fixed point.
POINTS = Precision(np.float32, 5, 2e-4, 1e-3)
#: Its modes are sought on at most this many rows, by runs of at most this many sweeps, to this tolerance.
_SEARCH_ROWS, _SEARCH_SWEEPS, _SEARCH_TOLERANCE = 2048, 30, 1e-2
#: With this many edges times channels, leaving out the certain rows repays the compilation that it takes.
THINNING_WORK = 5_000_000
_SWEEPS_BEFORE_THINNING = 10
#: The correction runs on a network of at least this many rows...
CORRECTED_ROWS = 100
#: ...if a sweep leaves more than this share of an error, or a row passes `STRONG_COUPLING`.
_STRONG_FEEDBACK = 0.42


def solve(
    network: Network,
    *,
    max_iterations: int = 1000,
    damping: float = 0.9,
    tolerance: float | None = None,
    quadrature_threshold: float | None = None,
    nodes: int | None = None,
    correct: bool | None = None,
) -> Posterior:
    """Run EP until one more undamped sweep would move no belief by more than ``tolerance``.

    ``damping`` is the largest share of each update that is taken; the share falls while the updates
    oscillate. A feature gets quadrature with ``nodes`` points where the closed-form message would err by more
    than ``quadrature_threshold``; zero gives it to every feature that two rows share. The defaults are those
    of `FINE`, or of `COARSE` on a large network or one of many classes, unless the tolerance is under `FINE`'s.
    ``correct`` says whether adaptive TAP then solves the doubtful labels again; by default it does on a large,
    strongly coupled network. With a mixture, the sweeps begin at the heaviest mode that `search` finds.
    """
    # Single precision could never meet a tight tolerance.
    usual = FINE if tolerance is not None and tolerance < FINE.tolerance else default_precision(network)
    tolerance = usual.tolerance if tolerance is None else tolerance
    quadrature_threshold = usual.quadrature_threshold if quadrature_threshold is None else quadrature_threshold
    if not 0 < damping <= 1:
        raise InputError(f"damping must be above 0 and at most 1; got {damping}")
    if max_iterations < 1 or not tolerance > 0 or not quadrature_threshold >= 0:
        raise InputError("max_iterations and tolerance must be positive, and quadrature_threshold not negative")
    if nodes is not None and (nodes < 3 or nodes % 2 == 0):
        raise InputError(f"nodes must be odd and at least 3; got {nodes}")
    precision = Precision(usual.dtype, nodes or usual.nodes, tolerance, quadrature_threshold)
    problem = lay_out(network, precision.dtype, quadrature_threshold)
    with precise_jax():
        run = _run(network, problem, precision, damping, max_iterations)
    if network.mixture:
        correct = False  # It knows only the local features' couplings.
    elif correct is None:
        correct = is_strong(network, problem, run.found, damping)
    return marginals(network, problem, run.found, float(precision.dtype(tolerance)), correct)


def default_precision(network: Network) -> Precision:
    if network.mixture:
        return POINTS
    limit = SMALL_EDGES if network.n_classes > FEW_CLASSES else LARGE_EDGES
    return COARSE if network.local_features.nnz > limit else FINE


def _run(network: Network, problem: Problem, precision: Precision, damping: float, limit: int) -> EPRun:
    """On a huge network, the sweeps in the middle leave out the certain rows. The whole network has the last word."""
    step, tolerance = precision.dtype(damping), precision.dtype(precision.tolerance)

    def until(last: int, swept: Problem, resumed: EPRun | None = None) -> EPRun:
        return iterate(swept, np.int32(last), step, tolerance, precision.nodes, resumed)

    if network.mixture and network.row_weights.any():
        fields = pad(to_channels(search(network)), len(problem.scores), precision.dtype)
        run = begin(problem, step, fields)
        if (rough := _roughly(problem)) is not problem:
            run = _unjudged(until(limit // 2, rough, run))
        return until(limit, problem, run)
    work = network.design.parts.by_row.nnz * problem.scores.shape[1]
    if work <= THINNING_WORK or limit <= _SWEEPS_BEFORE_THINNING + 1:
        return until(limit, problem)
    # A first run in the place of None lets the first and last stages share a compilation.
    run = until(_SWEEPS_BEFORE_THINNING, problem, begin(problem, step))
    if run.found.residual > tolerance:
        proba = np.asarray(probabilities(run.state.beliefs.fields))
        if thinned := without_certain_rows(network, problem, proba, np.asarray(run.found.weight_mean)):
            run = _unjudged(until(limit - 1, thinned, run))
    return until(limit, problem, run)


def search(network: Network, patience: float = PATIENCE) -> Floats:
    """The logits (n, K) of a mixture's heaviest mode, roughly: by short runs of EP, on a sample of a large scope."""
    mixture, inside = network.mixture, np.flatnonzero(network.row_weights)
    assert mixture is not None
    rows = np.sort(np.random.default_rng(0).permutation(inside)[:_SEARCH_ROWS])
    sample = network.of_points(rows)
    problem, step = lay_out(sample, np.float32, 0.0), np.float32(0.9)
    problem = jax.device_put(_roughly(problem))

    def settle(start: Floats) -> Floats:
        run = begin(problem, step, pad(to_channels(start), len(problem.scores), np.float32))
        run = iterate(problem, np.int32(_SEARCH_SWEEPS), step, np.float32(_SEARCH_TOLERANCE), POINTS.nodes, run)
        return from_channels(np.asarray(run.found.beliefs.fields)[: len(rows)])

    with precise_jax():
        found = heaviest_mode(sample, settle, patience)
    logits = network.prior_logits.copy()
    if len(rows) < len(inside):  # The others are placed by the sample's centres.
        assert sample.mixture is not None
        counts, sums = sample.mixture.tally(np.exp(found))
        centres = given(sample.mixture, counts, sums).centres
        densities = log_densities(mixture.points, centres, np.full(centres.shape, 1 / mixture.precision))
        logits[inside] += densities[inside] + np.log(sample.mixture.prior_counts + counts.T)
    logits[rows] = found
    return logits


def is_strong(network: Network, problem: Problem, found: Findings, damping: float) -> bool:
    """Whether the network is large and strongly coupled, so that EP's answer needs the correction."""
    strong = _feedback(found, damping) > _STRONG_FEEDBACK or problem.self_couplings.max() > STRONG_COUPLING
    return network.n_rows >= CORRECTED_ROWS and bool(strong)


def _roughly(problem: Problem) -> Problem:
    """With a mixture's quick messages, under the same compilation."""
    if problem.mixture is None or problem.mixture.whole_cavities is None:
        return problem
    return problem._replace(mixture=problem.mixture._replace(whole_cavities=jnp.asarray(False)))


def _feedback(found: Findings, damping: float) -> float:
    """The share of an error that one undamped sweep leaves, judged by how fast the residual fell from about 1.

    The same feedback that slows the sweeps multiplies whatever they neglect.
    """
    return 1 - (1 - float(found.residual) ** (1 / int(found.sweeps))) / damping


def _unjudged(run: EPRun) -> EPRun:
    """The run with its residual forgotten, since the problem is about to change."""
    return run._replace(found=run.found._replace(residual=jnp.full_like(run.found.residual, jnp.inf)))


_REMEDY = "Lower the prior variance, or raise max_iterations."


def marginals(network: Network, problem: Problem, found: Findings, tolerance: float, correct: bool) -> Posterior:
    """The last sweep's beliefs, corrected if asked, or the prior's if they overflowed."""
    design, n_classes = network.design, network.n_classes
    n_features, factor = len(design.variance), variance_factor(n_classes)
    logits = from_channels(np.asarray(found.beliefs.fields)[: network.n_rows])
    mean = from_channels(np.asarray(found.weight_mean)[:n_features])
    if n_classes == 2:
        mean += design.mean.mean(axis=1, keepdims=True)  # what both classes share is in no channel
    refined = problem.edges.features < n_features
    residual, sweeps, repairs = float(found.residual), int(found.sweeps), int(found.repairs)
    status, failure = Status.CONVERGED, ""
    if not (np.isfinite(residual) and np.isfinite(logits).all() and np.isfinite(mean).all()):
        status, failure = Status.NON_FINITE, f"EP overflowed, and returned the prior's probabilities. {_REMEDY}"
        logits, mean, refined, repairs = network.prior_logits, design.mean, refined & False, repairs + 1
    elif residual > tolerance:
        status = Status.EXHAUSTED
        failure = f"EP did not converge in {sweeps} sweeps (residual {residual:.2g}). {_REMEDY}"
    proba = softmax(logits, axis=1)

    # Each channel's variance over its prior's: to first order, or from quadrature where that ran.
    channels, prior = problem.scores.shape[1], factor * design.variance[:, None]

    def first_order(proba: Floats) -> Floats:
        return 1 + prior * design.squares_transpose_dot((proba * (1 - proba))[:, :channels])

    plain = first_order(proba)
    widening = plain.copy()
    widening[problem.edges.features[refined]] = np.asarray(found.beliefs.widths)[refined] ** 2
    if correct and status is Status.CONVERGED:
        from pp_scope.inference.ep.correction import corrected  # most scopes are spared SciPy's linear algebra

        if new := corrected(network, proba):
            mean = mean + n_classes * design.variance[:, None] * design.transpose_dot(new.proba - proba)
            # Quadrature and the groups each find some of the rows' covariance, in part the same: the larger counts.
            by_groups = prior * new.shared_spread[:, :channels]
            beyond = np.where(np.abs(by_groups) > np.abs(widening - plain), by_groups, widening - plain)
            proba, widening = new.proba, np.maximum(first_order(new.proba) + beyond, 1)
    variance = class_variances(design.variance, widening)
    run = {"status": status, "iterations": sweeps, "residual": residual, "repairs": repairs, "failure": failure}
    return Posterior.from_design(
        network, proba, mean, variance, method="ep", centres=network.mixture and centres_from(network, proba), **run
    )
