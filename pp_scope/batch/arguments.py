"""Python's arguments for many scopes, checked before any scope is adapted to, where an error would only fall back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pp_scope.batch.each import AdaptedScopes, adapt_each
from pp_scope.batch.rows import POOLED, Rows
from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import as_inputs, reusable
from pp_scope.features.kinds import ClassMix, Data, Integers, KnownLabels, Labels, Objects, PerRow
from pp_scope.features.known import known_by_row, note_strangers
from pp_scope.features.labels import class_shares, name_some, read_scopes, scope_name
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.tags import as_cells, known_tags
from pp_scope.scope.adapter import NO_MIX, Adapter


class Checked(NamedTuple):
    """``adapter`` has a model and no ``base``, whose answers are among the ``rows``.

    ``keys`` holds the user's id for each scope's name, and ``class_mixes`` the mixes of single scopes.
    """

    adapter: Adapter
    rows: Rows
    keys: dict[str, Hashable]
    class_mixes: dict[str, dict[Hashable, float]]
    alignment: Alignment

    def run(self, method: str, n_jobs: int | None, keep_scopes: bool) -> AdaptedScopes:
        """Adapt to each scope. The result's notices begin with those of the checks."""
        run = adapt_each(
            self.adapter,
            self.rows,
            keys=self.keys,
            index=self.alignment.index,
            class_mixes=self.class_mixes,
            method=method,
            n_jobs=n_jobs,
            keep_scopes=keep_scopes,
        )
        run.notices[:0] = self.alignment.notices
        return run


def checked_rows(
    adapter: Adapter,
    X: Data,
    scopes: PerRow | None,
    given: OutsideArguments,
    known_labels: KnownLabels | Mapping[Hashable, KnownLabels] | None = None,
    class_mix: ClassMix | Mapping[Hashable, ClassMix] | None = None,
) -> Checked:
    """The arguments of `ScopeClassifier.adapt_each`. With no ``scopes``, all rows are one."""
    inputs = as_inputs(X := reusable(X))
    model, n_rows = adapter.model_for(inputs, given), inputs.shape[0]
    adapter.parameters.settings(model.schema)
    model.schema.check(inputs)
    if adapter.tagging and class_mix is not None:
        raise InputError(NO_MIX)
    alignment, classes = Alignment.of(X, n_rows), model.classes
    names, keys = (np.full(n_rows, POOLED, object), {}) if scopes is None else read_scopes(scopes, alignment)
    rows = Rows(
        positions=np.arange(n_rows),
        ids=np.fromiter(range(n_rows) if alignment.index is None else alignment.index, object),
        scopes=names,
        inputs=inputs.reset_index(drop=True) if isinstance(inputs, pd.DataFrame) else inputs,
        known=None if known_labels is None else _known(known_labels, names, adapter, classes, alignment),
    )
    if not (adapter.learns_classes or adapter.tagging):
        note_strangers(rows.known_labels.values(), classes, alignment.note)
    outside = model.outside(X, given, alignment)
    if outside and outside.answers is not None:
        answers = pd.Categorical.from_codes(outside.answers, pd.Index(classes))
        rows = replace(rows, base_labels=answers, base_accuracy=outside.accuracy)
    elif outside:
        rows = replace(rows, base_proba=pd.DataFrame(outside.proba, columns=classes))

    def shares(mix: Any) -> dict[Hashable, float]:
        return dict(zip(classes.tolist(), class_shares(mix, classes).tolist(), strict=True))

    mixes = {}
    if isinstance(class_mix, pd.Series) and class_mix.index.nlevels == 2:  # from groupby(scope).value_counts()
        class_mix = class_mix.unstack(fill_value=0)
    if isinstance(class_mix, pd.DataFrame):
        class_mix = class_mix.to_dict("index")
    if isinstance(class_mix, Mapping) and not any(isinstance(mix, Number) for mix in class_mix.values()):
        mixes = {name: shares(mix) for name, mix in _by_name(class_mix, names, "class_mix", alignment).items()}
    elif class_mix is not None:
        rows = replace(rows, class_mix=shares(class_mix))
    bare = replace(adapter, parameters=replace(adapter.parameters, base=None), model=replace(model, base=None))
    return Checked(bare, rows, keys, mixes, alignment)


def _known(
    known_labels: KnownLabels | Mapping[Hashable, KnownLabels],
    names: Objects,
    adapter: Adapter,
    classes: Labels,
    alignment: Alignment,
) -> Objects:
    """A label or None for each row. Labels that come scope by scope are each as `adapt` takes them for that scope."""
    known = np.full(len(names), None)
    parts: list[tuple[Integers, KnownLabels, Alignment]] = [(np.arange(len(names)), known_labels, alignment)]
    given: Mapping[Any, Any] = known_labels if isinstance(known_labels, Mapping) else {}
    # A row's tags are no scalar either, so for tags only a key that is no position can be a scope's.
    by_row = [isinstance(key, Integral) if adapter.tagging else pd.api.types.is_scalar(given[key]) for key in given]
    if not all(by_row):
        members = pd.Series(names).groupby(names).indices
        by_name = _by_name(given, names, "known_labels", alignment)
        parts = [(members[name], own, alignment.take(members[name])) for name, own in by_name.items()]
    for rows, own, within in parts:
        if adapter.tagging:
            known[rows] = as_cells(known_tags(own, classes, within), classes)
            continue
        for row, label in known_by_row(own, classes, within).items():
            known[rows[row]] = label
    return known


def _by_name(by_id: Mapping[Any, Any], names: Objects, argument: str, rows: Alignment) -> dict[str, Any]:
    given = {scope_name(id_): value for id_, value in by_id.items() if value is not None}
    if strangers := sorted(given.keys() - set(names)):
        if len(strangers) == len(given):
            raise InputError(f"{argument} is given for the scopes {name_some(strangers)}, but X has {name_some(names)}")
        rows.note(f"{argument} is also given for scopes that X does not have: {name_some(strangers)}")
    return {name: value for name, value in given.items() if name not in strangers}
