"""Rest the rows whose labels are certain, so that the middle sweeps of a huge network touch fewer edges."""

import numpy as np
from scipy import sparse

from pp_scope.inference.ep.layout import Problem
from pp_scope.inference.layout import count_blocks, cut_into_blocks, pad, round_up
from pp_scope.network import Floats, Network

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
