"""A network as the padded arrays that the compiled solver reads.

The solver works on *channels*. Two classes have one, the log-odds of +1, whose weights are w = 2λ with
prior variance τ² = 4σ². K classes have K, the logits, with independent weights of variance τ² = Kσ²:
the direction that this adds to the prior moves all logits alike, and no label feels it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pp_scope.network import Design, Floats, Network

BLOCK = 8
#: Up to the last of these numbers of blocks, all shapes follow from them, so that scopes share compilations.
_SHARED_BLOCKS = (2**8, 2**10, 2**12, 2**14, 2**15, 2**16)
#: A refined feature in at least this share of the rows has its absent (centring) edges listed as well.
_LIST_ABSENT_SHARE = 0.25
#: A row is certain if each of its probabilities is this close to 0 or 1.
_CERTAIN_DOUBT = 1e-5


class Blocks(NamedTuple):
    """A sparse matrix whose rows are cut into zero-padded blocks: a gather, a short sum and one scatter."""

    columns: Any  # (blocks, BLOCK)
    values: Any  # (blocks, BLOCK)
    owners: Any  # (blocks,), the row of each block, sorted


class Edges(NamedTuple):
    """The edges of the features whose messages are refined by quadrature. Padding has value zero."""

    rows: Any  # (edges,)
    slots: Any  # (edges,), positions in `features`, sorted
    values: Any  # (edges,), centred
    features: Any  # (refined,), columns of the design


class Problem(NamedTuple):
    by_row: Blocks
    by_feature: Blocks
    edges: Edges
    scores: Any  # (rows, channels)
    row_weights: Any  # (rows,)
    self_couplings: Any  # (rows,), Σᵢ τᵢ² aᵢⱼ²
    offsets: Any  # (features,)
    mean: Any  # (features, channels)
    variance: Any  # (features,), τ²


def channels(per_class: Floats) -> Floats:
    return per_class[:, 1:] - per_class[:, :1] if per_class.shape[1] == 2 else per_class


def variance_factor(n_classes: int) -> float:
    """τ² / σ²."""
    return 4.0 if n_classes == 2 else float(n_classes)


def squares_transpose_dot(design: Design, rows: Floats) -> Floats:
    """(A ∘ A)ᵀ @ rows, without forming A."""
    offsets, weights = design.offsets[:, None], design.row_weights
    cross = design.values.T @ (weights[:, None] * rows)
    return design.values.power(2).T @ rows - 2 * offsets * cross + offsets**2 * (weights**2 @ rows)


def lay_out(network: Network, dtype: np.dtype, quadrature_threshold: float) -> Problem:
    design = network.design
    factor = variance_factor(network.n_classes)
    by_row, by_feature = design.values, design.values.T.tocsr()
    refined = _features_to_refine(design, by_feature, factor, quadrature_threshold)
    listed = _list_edges(network, by_feature, refined)
    n_features = by_feature.shape[0]

    # One spare feature, of variance zero, takes the padding.
    needs = (network.n_rows, n_features + 1, len(refined) + 1, listed.nnz)
    row_blocks, feature_blocks, rows, features, slots, edges = _padded_sizes(
        int(_block_counts(by_row).sum()), int(_block_counts(by_feature).sum()), *needs
    )

    def real(array: Floats, size: int) -> Any:
        return _pad(array, size, dtype)

    return Problem(
        by_row=_blocks(by_row, row_blocks, dtype),
        by_feature=_blocks(by_feature, feature_blocks, dtype),
        edges=Edges(
            rows=_pad(listed.col, edges, np.int32),
            slots=_pad(listed.row, edges, np.int32, fill=slots - 1),
            values=real(listed.data, edges),
            features=_pad(refined, slots, np.int32, fill=n_features),
        ),
        scores=real(channels(network.logits), rows),
        row_weights=real(design.row_weights, rows),
        self_couplings=real(factor * design.self_couplings(), rows),
        offsets=real(design.offsets, features),
        mean=real(channels(design.mean), features),
        variance=real(factor * design.variance, features),
    )


def without_certain_rows(network: Network, problem: Problem, proba: Any, weight_mean: Any) -> Problem | None:
    """The same problem, at these beliefs, with no edges in the sparse products for the rows that are certain.

    What such a row tells the weights no longer changes, so it joins their prior means; what they tell it joins its
    score. The beliefs keep their shapes. None if less than half of the edges would go.
    """
    values, dtype = network.design.values, problem.scores.dtype
    (n_rows, n_features), counts = values.shape, np.diff(values.indptr)
    proba, weight_mean = proba[:n_rows], weight_mean[:n_features]
    doubt = np.minimum(proba, 1 - proba).max(axis=1)
    certain = doubt < _CERTAIN_DOUBT
    if 2 * counts[certain].sum() < values.nnz:
        return None
    told = values.T @ (certain[:, None] * (proba - 1 / network.n_classes))
    heard = certain[:, None] * (values @ weight_mean)
    kept = sparse.csr_array(sparse.diags_array(1.0 * ~certain) @ values)
    by_row, by_feature = (
        _blocks(matrix, _round_up(int(_block_counts(matrix).sum())), dtype) for matrix in (kept, kept.T.tocsr())
    )
    return problem._replace(
        by_row=by_row,
        by_feature=by_feature,
        scores=problem.scores + _pad(heard, len(problem.scores), dtype),
        mean=problem.mean + problem.variance[:, None] * _pad(told, len(problem.mean), dtype),
    )


def _features_to_refine(design: Design, by_feature: sparse.csr_array, factor: float, threshold: float) -> Any:
    """The features for which the closed-form message errs by more than `threshold` on an average edge.

    With κⱼ = τ²aⱼ²/4, the closed form neglects a term of at most κⱼ Σₖ≠ⱼ κₖ on edge j.
    """
    counts = np.diff(by_feature.indptr)
    squares = by_feature.power(2)
    total, total_of_squares = squares.sum(axis=1), squares.power(2).sum(axis=1)
    # A feature of offsets alone is the intercept, which touches every row.
    constant, weights = counts == 0, design.row_weights
    total[constant] = design.offsets[constant] ** 2 * (weights**2).sum()
    total_of_squares[constant] = design.offsets[constant] ** 4 * (weights**4).sum()
    counts = np.where(constant, len(weights), counts)
    neglected = (factor * design.variance / 4) ** 2 * (total**2 - total_of_squares) / counts
    return np.flatnonzero(neglected > threshold)


def _list_edges(network: Network, by_feature: sparse.csr_array, refined: Any) -> sparse.coo_array:
    """The centred values of the refined features (matrix rows) on the scope's rows (matrix columns)."""
    design = network.design
    values, offsets = by_feature[refined], design.offsets[refined]
    counts = np.diff(values.indptr)
    whole = (counts == 0) | (counts >= _LIST_ABSENT_SHARE * network.n_rows)
    present = sparse.diags_array(offsets * ~whole) @ values.astype(bool).multiply(design.row_weights[None, :])
    everywhere = sparse.csr_array((offsets * whole)[:, None]) @ sparse.csr_array(design.row_weights[None, :])
    # A known label's message is exactly linear, which the closed form already has.
    unknown = np.ones(network.n_rows)
    unknown[list(network.known_labels)] = 0.0
    return ((values - present - everywhere) @ sparse.diags_array(unknown)).tocoo()


def _padded_sizes(
    row_blocks: int, feature_blocks: int, rows: int, features: int, slots: int, edges: int
) -> tuple[int, ...]:
    blocks = max(row_blocks, feature_blocks, rows, features)
    if blocks > _SHARED_BLOCKS[-1]:
        fine = (_round_up(size, steps=4) for size in (row_blocks, feature_blocks, rows, features))
        return (*fine, _round_up(max(slots, 16)), _round_up(max(edges, 512)))
    blocks = next(size for size in _SHARED_BLOCKS if size >= blocks)
    # Beyond its usual share of the blocks, a size goes up fourfold at a time.
    row_room = blocks // 4 if rows <= blocks // 4 else blocks
    edge_room = max(blocks // 8, 256)
    while edge_room < max(edges, 4 * slots):
        edge_room *= 4
    return blocks, blocks, row_room, blocks, edge_room // 4, edge_room


def _round_up(size: int, steps: int = 1) -> int:
    """The next size on a ladder with `steps` rungs for each doubling."""
    rung = max(1, 2 ** (max(size, 2) - 1).bit_length() // (2 * steps))
    return -(-size // rung) * rung


def _block_counts(matrix: sparse.csr_array) -> Any:
    return -(-np.diff(matrix.indptr) // BLOCK)


def _blocks(matrix: sparse.csr_array, size: int, dtype: np.dtype) -> Blocks:
    counts = _block_counts(matrix)
    starts = BLOCK * (np.cumsum(counts) - counts)
    places = np.arange(matrix.nnz) + np.repeat(starts - matrix.indptr[:-1], np.diff(matrix.indptr))
    columns, values = np.zeros(size * BLOCK, np.int32), np.zeros(size * BLOCK, dtype)
    columns[places], values[places] = matrix.indices, matrix.data
    owners = _pad(np.repeat(np.arange(len(counts)), counts), size, np.int32, fill=len(counts) - 1)
    return Blocks(columns.reshape(size, BLOCK), values.reshape(size, BLOCK), owners)


def _pad(array: Any, size: int, dtype: Any, fill: int = 0) -> Any:
    padded = np.full((size, *array.shape[1:]), fill, dtype)
    padded[: len(array)] = array
    return padded
