"""From the solver's padded channels to a `Posterior`."""

import numpy as np
from scipy.special import softmax

from pp_scope.inference.channels import class_variances, from_channels, variance_factor
from pp_scope.inference.ep.layout import Problem
from pp_scope.inference.ep.loop import Findings
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.network import Floats, Network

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
    return Posterior.from_design(network, proba, mean, variance, method="ep", **run)
