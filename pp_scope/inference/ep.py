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
from pp_scope.inference.sweep import Blocks, Edges, Findings, FullColumns, Layout, Points, Problem, iterate
from pp_scope.network import Design, Floats, Indices, Network


class Settings(NamedTuple):
    """The numerical precision, and the options of `solve`."""

    dtype: type[np.floating]
    nodes: int
    tolerance: float
    quadrature_threshold: float
    max_iterations: int = 1000
    damping: float = 0.9
    correct: bool | None = None

    def iterate(self, problem: Problem) -> Findings:
        return iterate(problem, self.max_iterations, self.dtype(self.damping), self.tolerance, self.nodes)


FINE = Settings(np.float64, 11, 1e-4, 1e-3)
#: Where time counts: above LARGE_EDGES edges, or above SMALL_EDGES with more than FEW_CLASSES classes.
COARSE = Settings(np.float32, 5, 1e-3, 1e-2)
LARGE_EDGES, SMALL_EDGES, FEW_CLASSES = 100_000, 100, 4
#: For a mixture. Its centres can drift slowly, so a small residual is further from the fixed point.
POINTS = Settings(np.float32, 5, 2e-4, 1e-3)
#: The correction runs on a network of at least this many rows...
CORRECTED_ROWS = 100
#: ...if a sweep leaves more than this share of an error, or a row passes `STRONG_COUPLING`.
_STRONG_FEEDBACK = 0.42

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


def solve(network: Network, **options: Any) -> Posterior:
    """Run EP until one more undamped sweep would move no belief by more than ``tolerance``, or for ``max_iterations``.

    ``damping`` is the largest share of each update that is taken; the share falls while the updates
    oscillate. A feature gets quadrature where the closed-form message would err by more than
    ``quadrature_threshold``; zero gives it to every feature that two rows share.
    ``correct`` says whether adaptive TAP then solves the doubtful labels again; by default it does on a large,
    strongly coupled network. With a mixture, the sweeps begin at the heaviest mode that `search` finds.
    """
    settings = settings_for(network, **options)
    problem = lay_out(network, settings, network.known_labels)
    with _precise_jax():
        return _posterior(network, problem, settings.iterate(problem), settings)


def settings_for(network: Network, **options: Any) -> Settings:
    """The usual settings for such a network, with those of the ``options`` that are not None."""
    options = {name: value for name, value in options.items() if value is not None}
    is_large = network.local_features.nnz > (SMALL_EDGES if network.n_classes > FEW_CLASSES else LARGE_EDGES)
    usual = POINTS if network.mixture else COARSE if is_large else FINE
    # Single precision could never meet a tight tolerance.
    settings = (FINE if options.get("tolerance", 1) < FINE.tolerance else usual)._replace(**options)
    if not 0 < settings.damping <= 1:
        raise InputError(f"damping must be above 0 and at most 1; got {settings.damping}")
    if not (settings.max_iterations > 0 and settings.tolerance > 0 and settings.quadrature_threshold >= 0):
        raise InputError("max_iterations and tolerance must be positive, and quadrature_threshold not negative")
    return settings


def solve_together(networks: Sequence[Network]) -> list[Posterior]:
    """As `solve` at `COARSE` precision, on networks that differ only in their scores and known labels, as tags' do."""
    problem, posteriors = lay_out(networks[0], COARSE), []
    # Under ρ = 1 no pattern of labels can sustain itself, and EP needs no correction, which each network would pay for.
    is_weak = networks[0].coupling_strength < 1 and problem.self_couplings.max() <= STRONG_COUPLING
    settings, size = COARSE._replace(correct=False) if is_weak else COARSE, len(problem.scores)
    for start in range(0, len(networks), GROUP):
        group = [networks[place] for place in range(len(networks))[start : start + GROUP]]
        logits = [[_channels(x, size, COARSE.dtype) for x in (each.logits, each.prior_logits)] for each in group]
        with _precise_jax():
            found = jax.device_get(_iterate_each(problem, np.resize(logits, (GROUP, 2, size, 1))))
        for place, network in enumerate(group):
            posteriors.append(_posterior(network, problem, jax.tree.map(itemgetter(place), found), settings))
    return posteriors


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _iterate_each(problem: Problem, logits: jax.Array) -> Findings:
    """Each network takes its own steps, and stops when it has converged."""
    return COARSE.iterate(problem._replace(scores=logits[0], start=logits[1]))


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


def _posterior(network: Network, problem: Problem, found: Findings, settings: Settings) -> Posterior:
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
    elif settings.dtype(residual) > settings.tolerance:
        status = Status.EXHAUSTED
        failure = f"EP did not converge in {sweeps} sweeps (residual {residual:.2g}). {remedy}"
    proba, correct = softmax(logits, axis=1), settings.correct
    if correct is None:
        # The share of an error that one undamped sweep leaves, judged by how fast the residual fell from about 1.
        # The same feedback that slows the sweeps multiplies whatever they neglect.
        feedback = 1 - (1 - residual ** (1 / sweeps)) / settings.damping
        is_strong = feedback > _STRONG_FEEDBACK or problem.self_couplings.max() > STRONG_COUPLING
        correct = network.n_rows >= CORRECTED_ROWS and bool(is_strong)

    # Each weight's variance over its prior's: to first order in the rows' own doubt, and what lies beyond that.
    prior, channels = network.channel_factor * design.variance[:, None], problem.scores.shape[1]

    def first_order(proba: Floats) -> Floats:
        return 1 + prior * design.squares.transpose_dot((proba * (1 - proba))[:, :channels])

    widening, features = first_order(proba), problem.edges.features[refined]
    beyond = np.zeros_like(widening)
    beyond[features] = np.asarray(found.beliefs.widths)[refined] ** 2 - widening[features]
    # The correction knows only the local features' couplings.
    if correct and not (failure or network.mixture) and (new := corrected(network, proba)):
        mean = mean + k * design.variance[:, None] * design.transpose_dot(new.proba - proba)
        # Quadrature and the groups each find some of the rows' covariance, in part the same: the larger counts.
        by_groups = prior * new.shared_spread[:, :channels]
        beyond = np.where(abs(by_groups) > abs(beyond), by_groups, beyond)
        widening = first_order(proba := new.proba)
    widening = np.maximum(widening + beyond, 1)
    # λ = w/2 for two classes; for K, the direction that moves all logits alike is taken out again.
    variance = design.variance[:, None] * (np.tile(widening, 2) if k == 2 else k * widening - 1)
    centres = network.mixture and centres_from(network.mixture, proba * (network.row_weights[:, None] > 0))
    return Posterior.from_design(
        network, proba, mean, variance, "ep", status, sweeps, residual, repairs, failure, centres
    )


def lay_out(network: Network, settings: Settings, known: Collection[int] = ()) -> Problem:
    """The padded arrays that the compiled loop reads. The ``known`` rows' edges get no quadrature."""
    design, factor, dtype = network.design, network.channel_factor, settings.dtype
    refined, rows, slots, values = _edges_to_refine(design, factor, settings.quadrature_threshold, known)
    if network.mixture and not len(design.variance):
        layout, n_features, n_slots, n_edges = None, 0, 0, 0
        n_rows = _round_up(max(network.n_rows, _MIN_POINTS), steps=1 if network.n_rows <= 2**14 else 8)
    else:
        by_row, transposed, full, columns = design.parts
        by_feature = transposed.tocsr()
        # A spare feature, of variance zero, and a spare slot take the padding.
        needs = _count_blocks(by_row).sum(), _count_blocks(by_feature).sum(), network.n_rows, len(design.variance) + 1
        row_blocks, feature_blocks, n_rows, n_features, n_slots, n_edges = _room(needs, len(refined) + 1, len(rows))
        layout = Layout(
            _blocks(by_row, row_blocks, dtype),
            _blocks(by_feature, feature_blocks, dtype),
            None,
            _pad(design.row_weights, n_rows, dtype),
            _pad(design.offsets, n_features, dtype),
        )
        if len(columns):
            width = _round_up(len(columns), steps=2)
            full = _pad(_pad(full.T, width, dtype).T, min(_round_up(len(full)), n_rows), dtype)
            layout = layout._replace(full=FullColumns(full, _pad(columns, width, np.int32, fill=len(design.variance))))
    return Problem(
        layout,
        Edges(
            _pad(rows, n_edges, np.int32),
            _pad(slots, n_edges, np.int32, fill=n_slots - 1),
            _pad(values, n_edges, dtype),
            _pad(refined, n_slots, np.int32, fill=len(design.variance)),
        ),
        scores=_channels(network.logits, n_rows, dtype),
        start=_channels(search(network) if network.mixture else network.prior_logits, n_rows, dtype),
        self_couplings=_pad(factor * design.self_couplings(), n_rows, dtype),
        mean=_channels(design.mean, n_features, dtype),
        variance=_pad(factor * design.variance, n_features, dtype),
        mixture=_points(network, n_rows, dtype),
    )


def _room(needs: tuple[int, ...], slots: int, edges: int) -> list[int]:
    """The padded numbers of what a layout ``needs`` (blocks by row and by feature, rows and features), and of the rest.

    All but a large design is padded generously, so that scopes of unlike sizes get one shape.
    """
    if max(needs) > _SHARED_BLOCKS[-1]:
        return [_round_up(max(n, _MIN_EDGES), 4 if n < _HUGE_BLOCKS else 16) for n in (*needs, slots, edges)]
    size = next(size for size in _SHARED_BLOCKS if size >= max(needs))
    room = max(size // 8, _MIN_EDGES)  # Beyond this usual share, the room for refined edges goes up fourfold at a time.
    while room < max(edges, _EDGES_PER_SLOT * slots):
        room *= 4
    return [size, size, size // 4 if needs[2] <= size // 4 else size, size, room // _EDGES_PER_SLOT, room]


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


def _edges_to_refine(
    design: Design, factor: float, threshold: float, known: Collection[int]
) -> tuple[Indices, Indices, Indices, Floats]:
    """The features that get quadrature, and the row, the position among those and the centred value of their edges.

    With κⱼ = τ²aⱼ²/4, the closed form neglects a term of at most κⱼ Σₖ≠ⱼ κₖ on edge j. A feature gets quadrature if
    that passes the ``threshold`` on its average edge.
    """
    values, squares, weights = design.values, design.values.data**2, design.row_weights
    columns, n = values.indices.astype(np.intp), len(weights)
    counts, total, of_squares = (np.bincount(columns, x, len(design.variance)) for x in (None, squares, squares**2))
    # A feature of offsets alone is the intercept, which touches every row.
    constant = design.offsets**4 * ((weights @ weights) ** 2 - (weights**4).sum()) / n
    with np.errstate(all="ignore"):  # an absurd variance is reported once EP has overflowed
        pairs = np.where(counts, (total**2 - of_squares) / counts, constant)
        chosen = (factor * design.variance / 4) ** 2 * pairs > threshold

    # An edge is known by its feature · n + its row.
    refined, entries = np.flatnonzero(chosen), np.flatnonzero(chosen[columns])
    present = columns[entries] * n + np.searchsorted(values.indptr, entries, side="right") - 1
    whole = np.flatnonzero(chosen & ((counts == 0) | (counts >= _LIST_ABSENT_SHARE * n)))
    edges = np.union1d(present, whole[:, None] * n + np.arange(n))
    features, rows = np.divmod(edges, n)
    centred = -design.offsets[features] * weights[rows]
    centred[np.searchsorted(edges, present)] += values.data[entries]
    # A known label's message is exactly linear, which the closed form already has.
    listed = ~np.isin(rows, list(known)) & (centred != 0)
    return refined, rows[listed], np.searchsorted(refined, features[listed]), centred[listed]


def _count_blocks(matrix: sparse.csr_array) -> Indices:
    return -(-np.diff(matrix.indptr) // _BLOCK)


def _blocks(matrix: sparse.csr_array, size: int, dtype: DTypeLike) -> Blocks:
    counts, lengths = _count_blocks(matrix), np.diff(matrix.indptr)
    filled = np.repeat(np.arange(2 * len(counts)) % 2 == 0, np.stack([lengths, -lengths % _BLOCK]).T.ravel())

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
