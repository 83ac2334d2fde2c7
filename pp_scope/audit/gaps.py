"""EP's answer beside the reference's, row by row and weight by weight."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pp_scope.audit.subject import Subject
from pp_scope.inference.posterior import Posterior
from pp_scope.network import Floats

#: A gap is taken as measured to within this many Monte Carlo standard errors.
MARGIN = 3.0
#: A weight of no variance is a constant, which rounding alone must not set apart.
MIN_SD = 1e-6


def label_gaps(subject: Subject, ep: Posterior, reference: Posterior, error: Floats) -> pd.DataFrame:
    """One line for each row and class, the largest gap first. It compares the probabilities that a user gets."""
    output, rows, (n_rows, n_classes) = subject.output, subject.positions, ep.proba.shape
    given, wanted = (output.mapped(subject.network, each, rows) for each in (ep, reference))
    if output.proba is not None and output.flat is None and not subject.sampled:
        given = output.proba
    table = {
        "row": np.repeat(subject.positions, n_classes),
        "id": np.repeat(subject.row_ids, n_classes),
        "class": np.tile(subject.class_names, n_rows),
        "ep": given.ravel(),
        "reference": wanted.ravel(),
        "gap": np.abs(given - wanted).ravel(),
        "error": output.error(reference.proba, error, wanted, rows).ravel(),
    }
    return _worst_first(pd.DataFrame(table))


def weight_gaps(subject: Subject, ep: Posterior, reference: Posterior) -> pd.DataFrame:
    """One line for each weight, at its worst class. ``gap`` is in the reference's standard deviations."""
    (ep_mean, ep_sd), (mean, sd) = _moments(ep), _moments(reference)
    gap = np.maximum(np.abs(ep_mean - mean), np.abs(ep_sd - sd)) / np.maximum(sd, MIN_SD)
    columns, worst = np.arange(len(gap)), gap.argmax(axis=1)
    labels = worst + subject.network.n_classes - gap.shape[1]  # a lone weight speaks for the second class
    table = {"column": columns, "feature": subject.feature_names, "label": labels}
    table |= {"class": subject.class_names[labels]}
    figures = {"ep_mean": ep_mean, "reference_mean": mean, "ep_sd": ep_sd, "reference_sd": sd, "gap": gap}
    return _worst_first(pd.DataFrame(table | {name: value[columns, worst] for name, value in figures.items()}))


def beyond(gaps: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """The lines whose gap exceeds the tolerance by more than chance explains. A NaN does too."""
    return gaps[~(gaps["gap"] - MARGIN * gaps["error"] <= tolerance)]


def undecided(gaps: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """The lines whose gap might lie on either side of the tolerance."""
    return gaps[(gaps["gap"] - tolerance).abs() < MARGIN * gaps["error"]]


def _moments(posterior: Posterior) -> tuple[Floats, Floats]:
    """Means and standard deviations of the design's weights, of shape (D, 1) or (D, K)."""
    mean, variance = posterior.weight_mean, posterior.weight_variance
    if posterior.intercept_mean is not None and posterior.intercept_variance is not None:
        mean = np.concatenate([mean, [posterior.intercept_mean]])
        variance = np.concatenate([variance, [posterior.intercept_variance]])
    if mean.ndim == 1:
        mean, variance = mean[:, None], variance[:, None]
    if centres := posterior.centres:  # Each direction of a mixture is one more column.
        if mean.shape[1] == 1:
            mean, variance = np.hstack([-mean, mean]), np.hstack([variance, variance])
        mean, variance = np.vstack([mean, centres.mean.T]), np.vstack([variance, centres.variance.T])
    return mean, np.sqrt(np.maximum(variance, 0))


def _worst_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("gap", ascending=False, na_position="first", kind="stable", ignore_index=True)
