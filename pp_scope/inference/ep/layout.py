"""A network as the padded arrays that the compiled solver reads, with the edges that get quadrature."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import DTypeLike
from scipy import sparse

from pp_scope.inference.ep.points import Points, lay_out_points
from pp_scope.inference.layout import (
    SHARED_BLOCKS,
    Layout,
    count_blocks,
    cut_into_blocks,
    lay_out_design,
    pad,
    round_up,
    to_channels,
    variance_factor,
)
from pp_scope.network import Design, Floats, Indices, Network

#: A refined feature in at least this share of the rows has its absent (centring) edges listed as well.
_LIST_ABSENT_SHARE = 0.25
#: A row whose coupling with itself passes this could be held to a wrong label by a few near-copies.
STRONG_COUPLING = 2.0
#: The least room for refined edges, and how many edges there are room for to each refined feature.
_MIN_EDGES, _EDGES_PER_SLOT = 256, 4
#: Mixtures of up to this many rows share one compilation.
_MIN_POINTS = 128


class Edges(NamedTuple):
    """The edges of the features whose messages are refined by quadrature. Padding has value zero."""

    rows: Int[Array, " edges"]
    slots: Int[Array, " edges"]  # positions in `features`, sorted
    values: Float[Array, " edges"]  # centred
    features: Int[Array, " refined"]  # columns of the design


class Problem(NamedTuple):
    """All that a sweep reads and never changes."""

    layout: Layout
    edges: Edges
    scores: Float[Array, "rows channels"]  # h
    self_couplings: Float[Array, " rows"]  # Σᵢ τᵢ² aᵢⱼ²
    mean: Float[Array, "features channels"]  # the prior's
    variance: Float[Array, " features"]  # τ²
    mixture: Points | None = None

    @property
    def has_weights(self) -> bool:
        """A mixture alone is laid out with no features at all, and compiles none of their messages."""
        return len(self.variance) > 0


def lay_out(network: Network, dtype: DTypeLike, quadrature_threshold: float) -> Problem:
    design, factor = network.design, variance_factor(network.n_classes)
    if network.mixture and not len(design.variance):
        return _mixture_alone(network, dtype)
    layout = lay_out_design(design, dtype)
    n_rows, n_features = len(layout.row_weights), len(layout.offsets)
    refined = _features_to_refine(design, factor, quadrature_threshold)
    rows, slots, values = _list_edges(network, refined)
    n_slots, n_edges = _edge_room(layout, len(refined) + 1, len(rows))  # a spare slot takes the padding
    return Problem(
        layout=layout,
        edges=Edges(
            rows=pad(rows, n_edges, np.int32),
            slots=pad(slots, n_edges, np.int32, fill=n_slots - 1),
            values=pad(values, n_edges, dtype),
            features=pad(refined, n_slots, np.int32, fill=len(design.variance)),
        ),
        scores=pad(to_channels(network.logits), n_rows, dtype),
        self_couplings=pad(factor * design.self_couplings(), n_rows, dtype),
        mean=pad(to_channels(design.mean), n_features, dtype),
        variance=pad(factor * design.variance, n_features, dtype),
        mixture=lay_out_points(network, n_rows, dtype) if network.mixture else None,
    )


def _mixture_alone(network: Network, dtype: DTypeLike) -> Problem:
    n_rows = round_up(max(network.n_rows, _MIN_POINTS), steps=1 if network.n_rows <= 2**14 else 8)
    scores, rows = pad(to_channels(network.logits), n_rows, dtype), pad(np.zeros(0), n_rows, dtype)
    no_numbers, no_places = rows[:0], pad(np.zeros(0), 0, np.int32)
    blocks = cut_into_blocks(sparse.csr_array((1, 1)), 0, dtype)
    layout, edges = Layout(blocks, blocks, None, rows, no_numbers), Edges(no_places, no_places, no_numbers, no_places)
    return Problem(layout, edges, scores, rows, scores[:0], no_numbers, lay_out_points(network, n_rows, dtype))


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


def _list_edges(network: Network, refined: Indices) -> tuple[Indices, Indices, Floats]:
    """The row, the position in ``refined`` and the centred value of each edge of those features."""
    design, n_rows = network.design, network.n_rows
    slot_of = np.full(len(design.variance), -1, np.int32)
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
    unknown = np.ones(n_rows, bool)
    unknown[list(network.known_labels)] = False
    listed = unknown[rows] & (values != 0)
    return rows[listed], slots[listed], values[listed]


def _edge_room(layout: Layout, slots: int, edges: int) -> tuple[int, int]:
    """The padded numbers of refined features and of their edges."""
    blocks = max(len(layout.by_row.owners), len(layout.by_feature.owners), len(layout.row_weights), len(layout.offsets))
    if blocks > SHARED_BLOCKS[-1]:
        return round_up(max(slots, 16)), round_up(max(edges, 2 * _MIN_EDGES), steps=2)
    # Beyond its usual share of the blocks, the room goes up fourfold at a time.
    room = max(blocks // 8, _MIN_EDGES)
    while room < max(edges, _EDGES_PER_SLOT * slots):
        room *= 4
    return room // _EDGES_PER_SLOT, room


#: A row is certain if each of its probabilities is this close to 0 or 1.
_CERTAIN_DOUBT = 1e-5


def without_certain_rows(network: Network, problem: Problem, proba: Floats, weight_mean: Floats) -> Problem | None:
    """The same problem, at these beliefs, with no edges in the sparse products for the rows that are certain.

    What such a row tells the weights no longer changes, so it joins their prior means; what they tell it joins its
    score. The beliefs keep their shapes. None if less than half of the edges would go.
    """
    values, dtype = network.design.parts.by_row, problem.scores.dtype
    (n_rows, n_features), counts = values.shape, np.diff(values.indptr)
    proba, weight_mean = proba[:n_rows], weight_mean[:n_features]
    doubt = np.minimum(proba, 1 - proba).max(axis=1)
    certain = doubt < _CERTAIN_DOUBT
    if 2 * counts[certain].sum() <= values.nnz:
        return None
    told = values.T @ (certain[:, None] * (proba - 1 / network.n_classes))
    heard = certain[:, None] * (values @ weight_mean)
    kept = sparse.csr_array(sparse.diags_array(1.0 * ~certain) @ values)
    by_row, by_feature = (cut_into_blocks(part, round_up(count_blocks(part)), dtype) for part in (kept, kept.T.tocsr()))
    return problem._replace(
        layout=problem.layout._replace(by_row=by_row, by_feature=by_feature),
        scores=problem.scores + pad(heard, len(problem.scores), dtype),
        mean=problem.mean + problem.variance[:, None] * pad(told, len(problem.mean), dtype),
    )
