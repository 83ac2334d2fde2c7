"""From the user's training data to a trained model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import Inputs, as_inputs, take
from pp_scope.features.kinds import Data, Integers, Labels, PerRow
from pp_scope.features.labels import (
    as_labels,
    class_positions,
    class_weights,
    encode_labels,
    encode_scopes,
    name_some,
    row_weights,
    training_labels,
)
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.times import row_times
from pp_scope.io.progress import Progress
from pp_scope.learning import fitting as default
from pp_scope.learning.names import Names, fit_names
from pp_scope.learning.paper import presets as paper
from pp_scope.learning.recipe import Training
from pp_scope.learning.trained import Trained
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.parameters import Parameters

#: A class is tiny if it has at most this many rows, and this many times fewer than the classes have on average.
_TINY_ROWS, _TINY_RATIO = 4, 10


def fit(
    parameters: Parameters,
    inputs: Inputs,
    rows: Alignment,
    y: PerRow,
    scopes: PerRow | None,
    validation: tuple[Data, PerRow] | None,
    sample_weight: PerRow | None,
    times: PerRow | None,
    progress: Progress,
    exact_labels: bool | None = None,
) -> tuple[Trained, bool]:
    """As `ScopeClassifier.fit`: the model, and whether there were several scopes. ``rows`` collects the warnings."""
    given, labelled = training_labels(y, rows, True if parameters.base is not None else exact_labels)
    weights = None if sample_weight is None else row_weights(sample_weight, rows)
    groups = None if scopes is None else encode_scopes(scopes, rows)
    moments = None if times is None else row_times(times, rows)
    if not (kept := labelled if weights is None else labelled & (weights > 0)).all():
        inputs, given, weights = take(inputs, kept), given[kept[labelled]], None if weights is None else weights[kept]
        groups, moments = None if groups is None else groups[kept], None if moments is None else moments[kept]
    classes, labels = encode_labels(given)
    with_scopes = groups is not None and len(np.unique(groups[groups >= 0])) > 1
    if parameters.base is not None:
        return _on_base(parameters, inputs, classes), with_scopes

    _note_tiny_classes(classes, labels, rows)
    schema = parameters.schema(inputs)
    settings, by_class = parameters.settings(schema), None
    if parameters.class_weight is not None:
        by_class = class_weights(parameters.class_weight, classes, np.bincount(labels, weights).astype(float))
    held_out = None
    if validation is not None:
        features = schema.read(as_inputs(validation[0]))
        held_out = features, class_positions(as_labels(validation[1], features.n_rows), classes, "validation")
    features = schema.read(inputs, progress)
    training = Training(
        settings, features, labels, len(classes), groups, held_out, weights, by_class, moments, progress
    )
    recipe = default.fit(training) if settings.preset in DEFAULT_PRESETS else paper.fit(training)
    return Trained(classes, schema, recipe), with_scopes


def fit_from_names(parameters: Parameters, names: Names) -> Trained:
    """As `ScopeClassifier.from_names`."""
    columns = "text_columns", "categorical_columns", "vector_columns"
    needless = ("base", "estimator", "C", "class_weight", "options", *columns)
    given = [name for name in needless if getattr(parameters, name) is not None]
    for name in given + ["preset"] * (parameters.preset not in DEFAULT_PRESETS):
        raise InputError(f"that `{name}` needs training rows, so it cannot go with names alone")
    model = fit_names(names, parameters.embeddings)
    parameters.settings(model.schema)
    return model


def _on_base(parameters: Parameters, inputs: Inputs, seen: Labels) -> Trained:
    """Only the columns are learned, since ``base`` is never refitted."""
    if parameters.class_weight is not None:
        raise InputError("class_weight cannot apply to base, which is never refitted; give it to base's own fit")
    model = Adapter(parameters).model_for(inputs, OutsideArguments())
    parameters.settings(model.schema)
    count = len(model.classes)
    # VotingClassifier and cross_val_predict hand on each label's position, and expect positions back.
    if (
        seen.dtype.kind in "iu"
        and seen[0] >= 0
        and seen[-1] == count - 1
        and {*seen.tolist()} - {*model.classes.tolist()}
    ):
        return replace(model, classes=np.arange(count))
    class_positions(seen, model.classes, "y")
    return model


def _note_tiny_classes(classes: Labels, labels: Integers, rows: Alignment) -> None:
    sizes = np.bincount(labels)
    if (tiny := (sizes <= _TINY_ROWS) & (_TINY_RATIO * sizes <= sizes.mean())).any():
        subject = "the class {} has only {} row(s)" if tiny.sum() == 1 else "the classes {} have at most {} row(s) each"
        rows.note(
            subject.format(name_some(classes[tiny]), sizes[tiny].max())
            + ", too few to learn from; check the spelling, or label more"
        )
