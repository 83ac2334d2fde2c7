"""A network as the padded arrays that the compiled sampler reads."""

from typing import cast

import numpy as np
from jaxtyping import Array
from scipy import sparse

from pp_scope.inference.gibbs.clusters import MAX_CLUSTERS, summed
from pp_scope.inference.gibbs.kernel import Clusters, Target
from pp_scope.inference.layout import Layout, lay_out_design, pad, to_channels, variance_factor
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Design, Floats

#: Rounding is far below any Monte Carlo error, and single precision halves the time.
DTYPE = np.float32
#: Padding costs time in every draw, so only networks up to this many blocks times channels share their shapes.
_SHARED_CELLS = 2**12


def lay_out_target(model: LabelModel, members: sparse.csr_array) -> Target:
    """``members`` is the clusters' membership matrix."""
    network, design = model.network, model.network.design
    fields, free = to_channels(model.fields), np.isin(np.arange(network.n_rows), model.rows)
    shared = _SHARED_CELLS // fields.shape[1]
    layout = lay_out_design(design, DTYPE, shared)
    n_rows, n_features = len(layout.row_weights), len(layout.offsets)
    room = MAX_CLUSTERS if members.shape[0] > MAX_CLUSTERS // 8 else MAX_CLUSTERS // 8

    def by_cluster(matrix: Design, offsets: Array) -> Layout:
        laid_out = lay_out_design(matrix, DTYPE, shared)
        return laid_out._replace(row_weights=pad(matrix.row_weights, room, DTYPE), offsets=offsets)

    def square(matrix: Floats) -> Array:
        return cast(Array, np.pad(matrix, (0, room - len(matrix))).astype(DTYPE))

    features, factor, nothing = summed(design, members), variance_factor(network.n_classes), np.zeros(network.n_rows)
    clusters = Clusters(
        features=by_cluster(features, layout.offsets),
        members=by_cluster(Design(members, members @ nothing, nothing, nothing, nothing), pad(nothing, n_rows, DTYPE)),
        fields=pad(members @ fields, room, DTYPE),
        couplings=square(factor * features.couplings()),
        overlaps=square((members @ members.T).toarray()),
        used=cast(Array, np.int32(members.shape[0])),
    )
    variance = pad(factor * design.variance, n_features, DTYPE)
    return Target(layout, pad(fields, n_rows, DTYPE), pad(free, n_rows, DTYPE), variance, clusters)
