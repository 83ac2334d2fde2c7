"""Exact inference for tiny scopes: integrate the weights out, and enumerate the labels."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference import Posterior
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Floats, Indices, Network

#: The most labellings to enumerate: 20 free rows with two classes, 12 with three, 10 with four.
MAX_LABELLINGS = 2**20
_BLOCK_CELLS = 2**18


def is_enumerable(network: Network) -> bool:
    return network.n_classes ** len(network.free_rows) <= MAX_LABELLINGS


def solve(network: Network) -> Posterior:
    """Exact marginals. Rows with a known label or no local feature do not count towards the limit."""
    n, k = len(network.free_rows), network.n_classes
    if not is_enumerable(network):
        raise InputError(
            f"exact inference would enumerate {k}^{n} labellings, and its limit is "
            f"{MAX_LABELLINGS:,}; use method='gibbs', 'nuts' or 'ep'"
        )
    model, pairs, moments = LabelModel(network), np.zeros((k, n, n)), np.zeros(())
    blocks = np.array_split(np.arange(k**n), min(1 + k**n * n * k // _BLOCK_CELLS, k**n))

    def labellings(numbers: Indices) -> Floats:
        """One-hot labels, from the digits of these numbers in base K."""
        return 1.0 * (numbers[:, None, None] // k ** np.arange(n) % k == np.arange(k)[:, None])

    masses = softmax(np.concatenate([model.log_mass(labellings(numbers)) for numbers in blocks]))
    for numbers in blocks:
        labels = labellings(numbers)
        pairs += (labels.transpose(1, 2, 0) * masses[numbers]) @ labels.swapaxes(0, 1)
        moments = moments + np.tensordot(masses[numbers], model.moments(labels), 1)
    proba, pulls = pairs.diagonal(axis1=1, axis2=2), k * model.loadings.dense()
    covariance = pairs - proba[:, :, None] * proba[:, None]  # between the rows, for each class
    return model.posterior(proba, (pulls * (covariance @ pulls)).sum(axis=1).T, moments, "exact")
