"""From the user's rows and tags to a trained model."""

from __future__ import annotations

from typing import Any

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import Inputs, take
from pp_scope.features.kinds import Labels, PerRow
from pp_scope.features.labels import class_weights, encode_scopes, row_weights
from pp_scope.features.tags import training_tags
from pp_scope.features.times import row_times
from pp_scope.io.progress import Progress
from pp_scope.learning.recipe import Training
from pp_scope.learning.tags import fitting
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.scope.parameters import Parameters
from pp_scope.spellings import name_some


def fit_tags(
    parameters: Parameters,
    inputs: Inputs,
    rows: Alignment,
    y: Any,
    scopes: PerRow | None,
    sample_weight: PerRow | None,
    times: PerRow | None,
    progress: Progress,
    exact_labels: bool | None = None,
) -> tuple[Trained, bool]:
    """As `scope.fitting.fit`."""
    if parameters.preset not in DEFAULT_PRESETS:
        raise InputError(f"tags need the preset 'auto' or 'flat'; got {parameters.preset!r}")
    tags, matrix = training_tags(y, rows, exact_labels)
    weights = None if sample_weight is None else row_weights(sample_weight, rows)
    groups = None if scopes is None else encode_scopes(scopes, rows)
    moments = None if times is None else row_times(times, rows)
    if not (labelled := ~np.isnan(matrix).all(axis=1)).all():
        rows.note(
            f"{(~labelled).sum():,} row(s) have no label, and are left out (first: row {labelled.argmin()}); "
            "a row that has no tag needs an empty list"
        )
    if not (kept := labelled if weights is None else labelled & (weights > 0)).all():
        inputs, matrix, weights = (
            take(inputs, np.flatnonzero(kept)),
            matrix[kept],
            None if weights is None else weights[kept],
        )
        groups, moments = None if groups is None else groups[kept], None if moments is None else moments[kept]
    if not (matrix == 1).any():
        raise InputError("no row of y that has any weight has a tag")
    _note_thin_tags(tags, matrix, rows)
    schema, each_alike = parameters.schema(inputs), isinstance(parameters.class_weight, str)
    by_tag = (
        None if parameters.class_weight is None else class_weights(parameters.class_weight, tags, np.ones(len(tags)))
    )
    # The folds deal rows out by their rarest tag, so that each fold has some of every tag.
    rarity = np.where(matrix == 1, np.nansum(matrix, axis=0), np.inf)
    strata = np.where((matrix == 1).any(axis=1), rarity.argmin(axis=1), len(tags))
    settings, features = parameters.settings(schema), schema.read(inputs, progress)
    training = Training(settings, features, strata, len(tags) + 1, groups, None, weights, by_tag, moments, progress)
    with_scopes = groups is not None and len(np.unique(groups[groups >= 0])) > 1
    return Trained(tags, schema, fitting.fit(training, matrix, each_alike)), with_scopes


def _note_thin_tags(tags: Labels, matrix: Floats, rows: Alignment) -> None:
    having, lacking = (matrix == 1).sum(axis=0), (matrix == 0).sum(axis=0)
    if (lone := having == 1).any():
        rows.note(f"only one row has the tag(s) {name_some(tags[lone])}; check the spelling, or label more")
    if (absent := having == 0).any():
        rows.note(f"no row has the tag(s) {name_some(tags[absent])}, so they will not be given")
    if (constant := (lacking == 0) & ~absent).any():
        rows.note(f"every row has the tag(s) {name_some(tags[constant])}, so they will always be given")
