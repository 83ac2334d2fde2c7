"""The posterior of a mixture's shift and centres, from the labels' marginals."""

from __future__ import annotations

import numpy as np
from scipy.special import polygamma

from pp_scope.inference.posterior import Centres
from pp_scope.network import Floats, Network
from pp_scope.network.mixture import given

#: The response takes the cube of classes × directions, and is left out beyond this many.
_MOST_PARAMETERS = 1500
#: It is summed over the rows with at least this much doubt, or an even sample of the second number of them.
_DOUBT, _MOST_ROWS = 1e-4, 4000


def centres_from(network: Network, proba: Floats) -> Centres | None:
    """The moments given these soft labels, widened by the doubt about them.

    Doubt takes information away (Louis, 1982): with u = (λ, log π), the precision given the labels loses
    C = Σⱼ Cov(∂ log factorⱼ / ∂u), so a covariance Σ becomes Σ + Σ (I − CΣ)⁻¹ C Σ.
    """
    if (mixture := network.mixture) is None:
        return None
    proba = proba * (network.row_weights[:, None] > 0)
    counts, sums = mixture.tally(proba)
    found, counts = given(mixture, counts, sums), counts[:, 0] + mixture.prior_counts
    shift_variance, variance, (k, d) = found.shift_variance[0], found.centre_variance, found.centres.shape
    doubtful = np.flatnonzero((proba * (1 - proba)).sum(axis=1) > _DOUBT)
    if len(doubtful) and k * (d + 1) <= _MOST_PARAMETERS:
        rows = doubtful[:: -(-len(doubtful) // _MOST_ROWS)]
        slopes = np.ones((k, len(rows), d + 1))
        slopes[:, :, :d] = mixture.precision * (mixture.points[rows] - found.centres[:, None])
        # A row's label does not follow its own effect on the centres, so that echo is taken out.
        echo = (slopes**2 * np.column_stack([variance, 1 / counts])[:, None]).sum(axis=2).T * (proba * (1 - proba))[
            rows
        ]
        slopes /= np.sqrt(1 + echo.sum(axis=1))[:, None]
        weighted = slopes * proba[rows].T[:, :, None]
        mean = weighted.swapaxes(0, 1).reshape(len(rows), -1)
        lost = -(mean.T @ mean).reshape(k, d + 1, k, d + 1)
        lost[range(k), :, range(k)] += weighted.swapaxes(1, 2) @ slopes
        lost = lost.reshape(k * (d + 1), -1) * (len(doubtful) / len(rows))

        # Each centre has a variance of its own, and a share of the shift's.
        shared = np.vstack([np.vstack([np.diag(kept), np.zeros(d)]) for kept in found.kept])
        own = np.column_stack([mixture.centre_variance * found.kept, polygamma(1, counts)]).ravel()
        covariance = np.diag(own) + shared * shift_variance @ shared.T
        across = np.column_stack([covariance, shared * shift_variance])
        response = np.linalg.solve(np.eye(len(own)) - lost @ covariance, lost @ across)
        added = np.maximum((across * response).sum(axis=0), 0)
        variance = variance + added[: len(own)].reshape(k, d + 1)[:, :d]
        shift_variance = shift_variance + added[len(own) :]
    return Centres(found.centres, variance, found.shift[0], shift_variance, counts / counts.sum())
