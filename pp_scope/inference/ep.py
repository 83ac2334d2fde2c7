"""Expectation propagation, the production solver: a network is laid out as padded arrays, swept, and read off."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference import Posterior, Status
from pp_scope.inference.correction import STRONG_COUPLING, corrected
from pp_scope.inference.mixture import centres_from, search
from pp_scope.inference.sweep import (
    Blocks,
    Edges,
    Findings,
    FullColumns,
    Layout,
    Points,
    Problem,
    Run,
    begin,
    iterate,
    probabilities,
)
from pp_scope.network import Design, Floats, Indices, Network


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
_MAX_SWEEPS, _DAMPING = 1000, 0.9
#: With this many edges times channels, leaving out the certain rows repays the compilation that it takes.
THINNING_WORK = 5_000_000
_SWEEPS_BEFORE_THINNING = 10
#: The correction runs on a network of at least this many rows...
CORRECTED_ROWS = 100
#: ...if a sweep leaves more than this share of an error, or a row passes `STRONG_COUPLING`.
_STRONG_FEEDBACK = 0.42
#: A row is certain if each of its probabilities is this close to 0 or 1.
_CERTAIN_DOUBT = 1e-5
#: Networks are solved together in groups of this many, so that any number shares one compilation, in bounded memory.
GROUP = 8

_BLOCK = 8
#: Up to the last of these numbers of blocks, all shapes follow from them, so that scopes share compilations.
_SHARED_BLOCKS = (2**8, 2**10, 2**12, 2**14, 2**15, 2**16)
#: From this many on, padding costs more time than a compilation.
_HUGE_BLOCKS = 2**18
#: A refined feature in at least this share of the rows has its absent (centring) edges listed as well.
_LIST_ABSENT_SHARE = 0.25
#: The least room for refined edges, and how many edges there are room for to each refined feature.
_MIN_EDGES, _EDGES_PER_SLOT = 256, 4
#: Mixtures of up to this many rows share one compilation.
_MIN_POINTS = 128


def solve(
    network: Network,
    *,
    max_iterations: int = _MAX_SWEEPS,
    damping: float = _DAMPING,
    tolerance: float | None = None,
    quadrature_threshold: float | None = None,
    correct: bool | None = None,
) -> Posterior:
    """Run EP until one more undamped sweep would move no belief by more than ``tolerance``.

    ``damping`` is the largest share of each update that is taken; the share falls while the updates
    oscillate. A feature gets quadrature where the closed-form message would err by more than
    ``quadrature_threshold``; zero gives it to every feature that two rows share. The defaults are those
    of `FINE`, or of `COARSE` on a large network or one of many classes, unless the tolerance is under `FINE`'s.
    ``correct`` says whether adaptive TAP then solves the doubtful labels again; by default it does on a large,
    strongly coupled network. With a mixture, the sweeps begin at the heaviest mode that `search` finds.
    """
    # Single precision could never meet a tight tolerance.
    usual = FINE if tolerance is not None and tolerance < FINE.tolerance else default_precision(network)
    tolerance = usual.dtype(usual.tolerance if tolerance is None else tolerance).item()
    threshold = usual.quadrature_threshold if quadrature_threshold is None else quadrature_threshold
    if not 0 < damping <= 1:
        raise InputError(f"damping must be above 0 and at most 1; got {damping}")
    if max_iterations < 1 or not tolerance > 0 or not threshold >= 0:
        raise InputError("max_iterations and tolerance must be positive, and quadrature_threshold not negative")
    problem, step = lay_out(network, usual.dtype, threshold, network.known_labels), usual.dtype(damping)

    def until(last: int, swept: Problem, resumed: Run | None = None) -> Run:
        return iterate(swept, np.int32(last), step, usual.dtype(tolerance), usual.nodes, resumed)

    with _precise_jax():
        work = 0 if network.mixture else network.design.parts.by_row.nnz * problem.scores.shape[1]
        if work <= THINNING_WORK or max_iterations <= _SWEEPS_BEFORE_THINNING + 1:
            run = until(max_iterations, problem)
        else:
            # The sweeps in the middle leave out the certain rows, and the whole network has the last word.
            # A first run in the place of None lets the first and last stages share a compilation.
            run = until(_SWEEPS_BEFORE_THINNING, problem, begin(problem, step))
            if run.found.residual > tolerance:
                proba = np.asarray(probabilities(run.beliefs.fields))
                if thinned := without_certain_rows(network, problem, proba, np.asarray(run.found.weight_mean)):
                    run = until(max_iterations - 1, thinned, run)
                run = until(max_iterations, problem, run)
    return _posterior(network, problem, run.found, tolerance, damping, correct)


def solve_together(networks: Sequence[Network]) -> list[Posterior]:
    """As `solve` at `COARSE` precision, on networks that differ only in their scores and known labels, as tags' do."""
    dtype, first, found = COARSE.dtype, networks[0], []
    problem = lay_out(first, dtype, COARSE.quadrature_threshold)
    # Under ρ = 1 no pattern of labels can sustain itself, and EP needs no correction, which each network would pay for.
    correct = False if first.coupling_strength < 1 and problem.self_couplings.max() <= STRONG_COUPLING else None
    for start in range(0, len(networks), GROUP):
        group = [networks[place] for place in range(len(networks))[start : start + GROUP]]
        logits = [
            [_channels(x, len(problem.scores), dtype) for x in (each.logits, each.prior_logits)] for each in group
        ]
        with _precise_jax():
            runs = jax.device_get(_iterate_each(problem, np.resize(logits, (GROUP, 2, *problem.scores.shape))))
        for place, network in enumerate(group):
            run = jax.tree.map(itemgetter(place), runs)
            found.append(_posterior(network, problem, run, dtype(COARSE.tolerance).item(), _DAMPING, correct))
    return found


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _iterate_each(problem: Problem, logits: jax.Array) -> Findings:
    """Each network takes its own steps, and stops when it has converged."""
    settings = np.int32(_MAX_SWEEPS), COARSE.dtype(_DAMPING), COARSE.dtype(COARSE.tolerance), COARSE.nodes
    return iterate(problem._replace(scores=logits[0], start=logits[1]), *settings).found


def default_precision(network: Network) -> Precision:
    if network.mixture:
        return POINTS
    limit = SMALL_EDGES if network.n_classes > FEW_CLASSES else LARGE_EDGES
    return COARSE if network.local_features.nnz > limit else FINE


#: The id of the process that first asked. A forked child inherits the answer.
_first_process = cache(os.getpid)


@contextmanager
def _precise_jax() -> Iterator[None]:
    """Double precision, for this thread alone. A child of a process that ran JAX lacks its threads, and would hang."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "this process was forked after adapting, so JAX cannot run in it; "
            "use n_jobs, joblib, or multiprocessing.get_context('spawn')"
        )
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def _posterior(
    network: Network, problem: Problem, found: Findings, tolerance: float, damping: float, correct: bool | None
) -> Posterior:
    """The last sweep's beliefs, corrected where that is due, or the prior's if they overflowed."""
    design, k, refined = network.design, network.n_classes, problem.edges.features < len(network.design.variance)
    logits, mean = _per_class(found.beliefs.fields, network.n_rows), _per_class(found.weight_mean, len(design.variance))
    if k == 2:
        mean += design.mean.mean(axis=1, keepdims=True)  # what both classes share is in no channel
    residual, sweeps, repairs = float(found.residual), int(found.sweeps), int(found.repairs)
    status, failure, remedy = Status.CONVERGED, "", "Lower the prior variance, or raise max_iterations."
    if not np.isfinite(residual + logits.sum() + mean.sum()):
        status, failure = Status.NON_FINITE, f"EP overflowed, and returned the prior's probabilities. {remedy}"
        logits, mean, refined, repairs = network.prior_logits, design.mean, refined & False, repairs + 1
    elif residual > tolerance:
        status = Status.EXHAUSTED
        failure = f"EP did not converge in {sweeps} sweeps (residual {residual:.2g}). {remedy}"
    proba = softmax(logits, axis=1)
    if correct is None:
        # The share of an error that one undamped sweep leaves, judged by how fast the residual fell from about 1.
        # The same feedback that slows the sweeps multiplies whatever they neglect.
        feedback = 1 - (1 - residual ** (1 / sweeps)) / damping
        strong = feedback > _STRONG_FEEDBACK or problem.self_couplings.max() > STRONG_COUPLING
        correct = network.n_rows >= CORRECTED_ROWS and bool(strong)

    # Each channel's variance over its prior's: to first order, or from quadrature where that ran.
    channels, prior = problem.scores.shape[1], network.channel_factor * design.variance[:, None]

    def first_order(proba: Floats) -> Floats:
        return 1 + prior * design.squares_transpose_dot((proba * (1 - proba))[:, :channels])

    plain = first_order(proba)
    widening = plain.copy()
    widening[problem.edges.features[refined]] = np.asarray(found.beliefs.widths)[refined] ** 2
    # The correction knows only the local features' couplings.
    if correct and not (failure or network.mixture) and (new := corrected(network, proba)):
        mean = mean + k * design.variance[:, None] * design.transpose_dot(new.proba - proba)
        # Quadrature and the groups each find some of the rows' covariance, in part the same: the larger counts.
        by_groups = prior * new.shared_spread[:, :channels]
        beyond = np.where(np.abs(by_groups) > np.abs(widening - plain), by_groups, widening - plain)
        proba, widening = new.proba, np.maximum(first_order(new.proba) + beyond, 1)
    # λ = w/2 for two classes; for K, the direction that moves all logits alike is taken out again.
    variance = design.variance[:, None] * (np.tile(widening, 2) if k == 2 else k * widening - 1)
    centres = network.mixture and centres_from(network.mixture, proba * (network.row_weights[:, None] > 0))
    return Posterior.from_design(
        network, proba, mean, variance, "ep", status, sweeps, residual, repairs, failure, centres
    )


def lay_out(network: Network, dtype: DTypeLike, quadrature_threshold: float, known: Collection[int] = ()) -> Problem:
    """The padded arrays that the compiled loop reads. The ``known`` rows' edges get no quadrature."""
    design, factor = network.design, network.channel_factor
    refined = _features_to_refine(design, factor, quadrature_threshold)
    rows, slots, values = _list_edges(design, refined, known)
    if network.mixture and not len(design.variance):
        layout, n_features, n_slots, n_edges = None, 0, 0, 0
        n_rows = _round_up(max(network.n_rows, _MIN_POINTS), steps=1 if network.n_rows <= 2**14 else 8)
    else:
        layout = _layout(design, dtype)
        n_rows, n_features = len(layout.row_weights), len(layout.offsets)
        n_slots, n_edges = _edge_room(layout, len(refined) + 1, len(rows))  # a spare slot takes the padding
    return Problem(
        layout,
        Edges(
            rows=_pad(rows, n_edges, np.int32),
            slots=_pad(slots, n_edges, np.int32, fill=n_slots - 1),
            values=_pad(values, n_edges, dtype),
            features=_pad(refined, n_slots, np.int32, fill=len(design.variance)),
        ),
        scores=_channels(network.logits, n_rows, dtype),
        start=_channels(search(network) if network.mixture else network.prior_logits, n_rows, dtype),
        self_couplings=_pad(factor * design.self_couplings(), n_rows, dtype),
        mean=_channels(design.mean, n_features, dtype),
        variance=_pad(factor * design.variance, n_features, dtype),
        mixture=_points(network, n_rows, dtype),
    )


def _layout(design: Design, dtype: DTypeLike) -> Layout:
    """All but a large design is padded generously, so that scopes of unlike sizes get one shape."""
    parts, (n_rows, n_features), full = design.parts, design.values.shape, None
    # One spare feature, of variance zero, takes the padding.
    needs = _count_blocks(parts.by_row).sum(), _count_blocks(parts.by_feature).sum(), n_rows, n_features + 1
    if max(needs) <= _SHARED_BLOCKS[-1]:
        row_blocks = feature_blocks = features = next(size for size in _SHARED_BLOCKS if size >= max(needs))
        rows = features // 4 if n_rows <= features // 4 else features
    else:
        row_blocks, feature_blocks, rows, features = (_round_up(n, 4 if n < _HUGE_BLOCKS else 16) for n in needs)
    if len(parts.full_columns):
        width = _round_up(len(parts.full_columns), steps=2)
        values = _pad(_pad(parts.full.T, width, dtype).T, min(_round_up(n_rows), rows), dtype)
        full = FullColumns(values, _pad(parts.full_columns, width, np.int32, fill=n_features))
    blocks = _blocks(parts.by_row, row_blocks, dtype), _blocks(parts.by_feature, feature_blocks, dtype)
    return Layout(*blocks, full, _pad(design.row_weights, rows, dtype), _pad(design.offsets, features, dtype))


def _points(network: Network, n_rows: int, dtype: DTypeLike) -> Points | None:
    if (mixture := network.mixture) is None:
        return None
    width = _round_up(max(mixture.points.shape[1], 8), steps=2)
    points, *priors = (
        _pad(np.atleast_2d(array).T, width, dtype).T
        for array in (mixture.points, mixture.centres, mixture.shift_variance, mixture.centre_variance)
    )
    inside = _pad(network.row_weights[:, None] > 0, n_rows, dtype)
    priors += [np.asarray(mixture.precision, dtype), mixture.prior_counts[None].astype(dtype)]
    return Points(_pad(points, n_rows, dtype), inside, *priors)


def _features_to_refine(design: Design, factor: float, threshold: float) -> Indices:
    """The features for which the closed-form message errs by more than `threshold` on an average edge.

    With κⱼ = τ²aⱼ²/4, the closed form neglects a term of at most κⱼ Σₖ≠ⱼ κₖ on edge j.
    """
    columns, squares, weights = design.values.indices.astype(np.intp), design.values.data**2, design.row_weights
    counts, total, total_of_squares = (
        np.bincount(columns, terms, len(design.variance)).astype(float) for terms in (None, squares, squares**2)
    )
    # A feature of offsets alone is the intercept, which touches every row.
    constant = counts == 0
    counts[constant] = len(weights)
    total[constant] = design.offsets[constant] ** 2 * (weights**2).sum()
    total_of_squares[constant] = design.offsets[constant] ** 4 * (weights**4).sum()
    with np.errstate(over="ignore", invalid="ignore"):  # an absurd variance is reported once EP has overflowed
        return np.flatnonzero((factor * design.variance / 4) ** 2 * (total**2 - total_of_squares) / counts > threshold)


def _list_edges(design: Design, refined: Indices, known: Collection[int]) -> tuple[Indices, Indices, Floats]:
    """The row, the position in ``refined`` and the centred value of each edge of those features."""
    n_rows, slot_of = len(design.row_weights), np.full(len(design.variance), -1, np.int32)
    slot_of[refined] = np.arange(len(refined))
    entries = np.flatnonzero(slot_of[design.values.indices] >= 0)
    slots = slot_of[design.values.indices[entries]].astype(np.intp)
    present = slots * n_rows + np.searchsorted(design.values.indptr, entries, side="right") - 1
    counts = np.bincount(slots, minlength=len(refined))
    whole = np.flatnonzero((counts == 0) | (counts >= _LIST_ABSENT_SHARE * n_rows))
    cells, places = np.unique(np.append(present, whole[:, None] * n_rows + np.arange(n_rows)), return_inverse=True)

    slots, rows = np.divmod(cells, n_rows)
    values = -design.offsets[refined[slots]] * design.row_weights[rows]
    values[places[: len(present)]] += design.values.data[entries]
    # A known label's message is exactly linear, which the closed form already has.
    listed = ~np.isin(rows, list(known)) & (values != 0)
    return rows[listed], slots[listed], values[listed]


def _edge_room(layout: Layout, slots: int, edges: int) -> tuple[int, int]:
    """The padded numbers of refined features and of their edges."""
    blocks = max(len(layout.by_row.owners), len(layout.by_feature.owners), len(layout.row_weights), len(layout.offsets))
    if blocks > _SHARED_BLOCKS[-1]:
        return _round_up(max(slots, 16)), _round_up(max(edges, 2 * _MIN_EDGES), steps=2)
    # Beyond its usual share of the blocks, the room goes up fourfold at a time.
    room = max(blocks // 8, _MIN_EDGES)
    while room < max(edges, _EDGES_PER_SLOT * slots):
        room *= 4
    return room // _EDGES_PER_SLOT, room


def without_certain_rows(network: Network, problem: Problem, proba: Floats, weight_mean: Floats) -> Problem | None:
    """The same problem, at these beliefs, with no edges in the sparse products for the rows that are certain.

    What such a row tells the weights no longer changes, so it joins their prior means; what they tell it joins its
    score. The beliefs keep their shapes. None if less than half of the edges would go.
    """
    values, dtype = network.design.parts.by_row, problem.scores.dtype
    (n_rows, n_features), counts = values.shape, np.diff(values.indptr)
    proba, weight_mean = proba[:n_rows], weight_mean[:n_features]
    certain = np.minimum(proba, 1 - proba).max(axis=1) < _CERTAIN_DOUBT
    if problem.layout is None or 2 * counts[certain].sum() <= values.nnz:
        return None
    told = values.T @ (certain[:, None] * (proba - 1 / network.n_classes))
    heard = certain[:, None] * (values @ weight_mean)
    kept = sparse.csr_array(sparse.diags_array(1.0 * ~certain) @ values)
    by_row, by_feature = (_blocks(part, _round_up(_count_blocks(part).sum()), dtype) for part in (kept, kept.T.tocsr()))
    return problem._replace(
        layout=problem.layout._replace(by_row=by_row, by_feature=by_feature),
        scores=problem.scores + _pad(heard, len(problem.scores), dtype),
        mean=problem.mean + problem.variance[:, None] * _pad(told, len(problem.mean), dtype),
    )


def _count_blocks(matrix: sparse.csr_array) -> Indices:
    return -(-np.diff(matrix.indptr) // _BLOCK)


def _blocks(matrix: sparse.csr_array, size: int, dtype: DTypeLike) -> Blocks:
    counts, lengths = _count_blocks(matrix), np.diff(matrix.indptr)
    filled = np.repeat(np.arange(2 * len(counts)) % 2 == 0, np.stack([lengths, _BLOCK * counts - lengths]).T.ravel())

    def cut(entries: np.ndarray, dtype: DTypeLike) -> Any:
        cells = np.zeros(size * _BLOCK, dtype)
        cells[: len(filled)][filled] = entries
        return cells.reshape(size, _BLOCK).T.copy()

    owners = _pad(np.repeat(np.arange(len(counts)), counts), size, np.int32, fill=len(counts) - 1)
    return Blocks(cut(matrix.indices, np.int32), cut(matrix.data, dtype), owners)


def _channels(per_class: Floats, size: int, dtype: DTypeLike) -> Any:
    """Logits or weights, padded, with a column for each channel in place of each class."""
    return _pad(per_class[:, 1:] - per_class[:, :1] if per_class.shape[1] == 2 else per_class, size, dtype)


def _per_class(channels: jax.Array, size: int) -> Floats:
    """The reverse, in float64. With two classes, what both shared is in no channel."""
    values = np.asarray(channels)[:size].astype(float)
    return values * [-0.5, 0.5] if values.shape[1] == 1 else values


def _pad(array: np.ndarray, size: int, dtype: DTypeLike, fill: int = 0) -> Any:
    """``array`` with ``size`` rows. It stays in NumPy, which a compiled function takes faster than JAX copies it."""
    padded = np.full((size, *array.shape[1:]), fill, dtype)
    padded[: len(array)] = array
    return padded


def _round_up(size: int, steps: int = 1) -> int:
    """The next size on a ladder with `steps` rungs for each doubling."""
    rung = max(1, 2 ** int(max(size, 2) - 1).bit_length() // (2 * steps))
    return -(-size // rung) * rung
