"""A network in the form that EP and Gibbs both run on: its *channels*, and its features as padded arrays.

Two classes have one channel, the log-odds of +1, whose weights are w = 2λ with prior variance τ² = 4σ². K classes have
K, the logits, with independent weights of variance τ² = Kσ²: the direction that this adds to the prior moves all logits
alike, and no label feels it.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from pp_scope.network import Design, Floats, Indices
from pp_scope.network.design import Parts


def to_channels(per_class: Floats) -> Floats:
    """Logits or weights, with a column for each channel in place of each class."""
    return per_class[:, 1:] - per_class[:, :1] if per_class.shape[1] == 2 else per_class


def from_channels(channels: ArrayLike) -> Floats:
    """The reverse, on the last axis, in float64. With two classes, what both shared is in no channel."""
    values = np.asarray(channels, dtype=np.float64)
    return np.concatenate([-values, values], axis=-1) / 2 if values.shape[-1] == 1 else values


def variance_factor(n_classes: int) -> float:
    """τ² / σ²."""
    return 4.0 if n_classes == 2 else float(n_classes)


def class_variances(variance: Floats, widening: Floats) -> Floats:
    """The variances of λ, (D, K), from the prior's σ² and each channel's variance over its prior's."""
    n_channels = widening.shape[1]
    # λ = w/2 for two classes; for K, the direction that moves all logits alike is taken out again.
    return variance[:, None] * (np.tile(widening, 2) if n_channels == 1 else n_channels * widening - 1)


BLOCK = 8
#: Up to the last of these numbers of blocks, all shapes follow from them, so that scopes share compilations.
SHARED_BLOCKS = (2**8, 2**10, 2**12, 2**14, 2**15, 2**16)
#: From this many on, padding costs more time than a compilation.
_HUGE_BLOCKS = 2**18


class Blocks(NamedTuple):
    """A sparse matrix whose rows are cut into zero-padded blocks: a gather, a short sum and one scatter."""

    columns: Int[Array, "block _blocks"]
    values: Float[Array, "block _blocks"]
    owners: Int[Array, " _blocks"]  # the row of each block, sorted


class FullColumns(NamedTuple):
    """The columns that nearly every row fills, as one dense matrix."""

    values: Float[Array, "filled full"]  # of the first rows: the rest are padding
    features: Int[Array, " full"]


class Layout(NamedTuple):
    """A = sparse + full − row_weights · offsetsᵀ."""

    by_row: Blocks
    by_feature: Blocks
    full: FullColumns | None
    row_weights: Float[Array, " rows"]
    offsets: Float[Array, " features"]


def to_rows(layout: Layout, weights: Float[Array, "features width"]) -> Float[Array, "rows width"]:
    """A @ weights."""
    centring = layout.row_weights[:, None] * (layout.offsets[None, :] @ weights)
    rows = product(layout.by_row, weights, len(layout.row_weights)) - centring
    if full := layout.full:
        rows += jnp.pad(full.values @ weights[full.features], ((0, len(rows) - len(full.values)), (0, 0)))
    return rows


def to_features(layout: Layout, rows: Float[Array, "rows width"]) -> Float[Array, "features width"]:
    """Aᵀ @ rows."""
    centring = layout.offsets[:, None] * (layout.row_weights[None, :] @ rows)
    features = product(layout.by_feature, rows, len(layout.offsets)) - centring
    if full := layout.full:
        features = features.at[full.features].add((rows[: len(full.values)].T @ full.values).T)
    return features


def product(matrix: Blocks, dense: Float[Array, "_inner width"], size: int) -> Float[Array, "_size width"]:
    """matrix @ dense, with ``size`` rows."""
    # Written out term by term, the sum fuses with the gathers. As a reduction it is many times slower on a CPU.
    # The operations are lax's, since tracing jax.numpy's indexing would take a tenth of a second for each new shape.
    whole_rows = jax.lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0,))

    def term(k: int) -> Array:
        values, columns = (jax.lax.index_in_dim(part, k).reshape(-1, 1) for part in (matrix.values, matrix.columns))
        return values * jax.lax.gather(dense, columns, whole_rows, (1, dense.shape[1]), mode="promise_in_bounds")

    sums = sum(term(k) for k in range(BLOCK))
    return jax.ops.segment_sum(sums, matrix.owners, size, indices_are_sorted=True, mode="promise_in_bounds")


def lay_out_design(design: Design, dtype: DTypeLike, shared_up_to: int = SHARED_BLOCKS[-1]) -> Layout:
    """A design of up to ``shared_up_to`` blocks is padded generously, so that scopes of unlike sizes get one shape."""
    parts, (n_rows, n_features) = design.parts, design.values.shape
    # One spare feature, of variance zero, takes the padding.
    needs = count_blocks(parts.by_row), count_blocks(parts.by_feature), n_rows, n_features + 1
    if max(needs) <= shared_up_to:
        row_blocks = feature_blocks = features = next(size for size in SHARED_BLOCKS if size >= max(needs))
        rows = features // 4 if n_rows <= features // 4 else features
    else:
        row_blocks, feature_blocks, rows, features = (
            round_up(size, steps=4 if size < _HUGE_BLOCKS else 16) for size in needs
        )
    return Layout(
        by_row=cut_into_blocks(parts.by_row, row_blocks, dtype),
        by_feature=cut_into_blocks(parts.by_feature, feature_blocks, dtype),
        full=_full_columns(parts, rows, dtype),
        row_weights=pad(design.row_weights, rows, dtype),
        offsets=pad(design.offsets, features, dtype),
    )


def count_blocks(matrix: sparse.csr_array) -> int:
    return int(_blocks_per_row(matrix).sum())


def cut_into_blocks(matrix: sparse.csr_array, size: int, dtype: DTypeLike) -> Blocks:
    counts, lengths = _blocks_per_row(matrix), np.diff(matrix.indptr)
    filled = np.repeat(
        np.tile([True, False], len(counts)), np.column_stack([lengths, BLOCK * counts - lengths]).ravel()
    )
    columns, values = np.zeros((size, BLOCK), np.int32), np.zeros((size, BLOCK), dtype)
    columns.ravel()[: len(filled)][filled], values.ravel()[: len(filled)][filled] = matrix.indices, matrix.data
    owners = pad(np.repeat(np.arange(len(counts)), counts), size, np.int32, fill=len(counts) - 1)
    return Blocks(cast(Array, columns.T.copy()), cast(Array, values.T.copy()), owners)


def pad(array: np.ndarray, size: int, dtype: DTypeLike, fill: int = 0) -> Array:
    """``array`` with ``size`` rows. It stays in NumPy, which a compiled function takes faster than JAX copies it."""
    padded = np.full((size, *array.shape[1:]), fill, dtype)
    padded[: len(array)] = array
    return cast(Array, padded)


def round_up(size: int, steps: int = 1) -> int:
    """The next size on a ladder with `steps` rungs for each doubling."""
    rung = max(1, 2 ** (max(size, 2) - 1).bit_length() // (2 * steps))
    return -(-size // rung) * rung


def _blocks_per_row(matrix: sparse.csr_array) -> Indices:
    return -(-np.diff(matrix.indptr) // BLOCK)


def _full_columns(parts: Parts, rows: int, dtype: DTypeLike) -> FullColumns | None:
    if not len(parts.full_columns):
        return None
    width, filled = round_up(len(parts.full_columns), steps=2), min(round_up(len(parts.full)), rows)
    values = pad(np.pad(parts.full, ((0, 0), (0, width - parts.full.shape[1]))), filled, dtype)
    return FullColumns(values, pad(parts.full_columns, width, np.int32, fill=parts.by_row.shape[1]))
