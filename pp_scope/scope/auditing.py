"""Hand a scope to the audit: its network, and the map from that network's marginals to what the user got."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pp_scope.audit import Audit, Audits, Output, audit
from pp_scope.errors import InputError
from pp_scope.features.outside import PROBA
from pp_scope.features.tags import read_cells
from pp_scope.network import Floats
from pp_scope.scope.solution import OK, Solution
from pp_scope.spellings import Classes

_MOST_TAGS = 5


def audit_scope(
    scope: Solution, table: pd.DataFrame | None, tags: Iterable[Hashable] | None, options: dict[str, Any]
) -> Audit | Audits:
    """See `Scope.audit`."""
    names, weights, calibration = (
        [str(name) for name in scope.classes],
        scope.network.row_weights,
        scope.predictor.calibration,
    )
    proba, columns, labels = scope.proba.copy(), [f"{PROBA}{name}" for name in names], list(scope.labels)
    if table is not None:  # A window's table lacks the earlier rows, which come last.
        if len(table) > len(proba) or not {"prediction", *columns} <= set(table):
            raise InputError(f"`table` must hold the scope's rows, with the columns prediction and {PROBA}CLASS")
        proba[: len(table)], labels[: len(table)] = table[columns].to_numpy(float), table["prediction"].tolist()
    temperatures, offsets = (
        np.broadcast_to(each(weights), proba.shape) for each in (calibration.temperatures, calibration.offsets)
    )
    flat = None if scope.status == OK else scope.flat_proba
    options = {"feature_names": scope.local_names, **options}
    if scope.target.exclusive:
        blends = None if calibration.blend is None else np.outer((weights > 0) & ~scope.known, calibration.blend)
        positions = pd.Index(names).get_indexer(list(map(str, labels)))
        output = Output(
            temperatures[:, 0], offsets, None if "posterior" in options else proba, positions, flat, blends=blends
        )
        options = {"posterior": scope.posterior, "class_names": names, "output": output, **options}
        return audit(scope.network, **options)

    networks, chosen = scope.network, np.nan_to_num(read_cells([labels], scope.classes, "prediction").matrix, nan=-1)

    def given(tag: int) -> dict[str, Any]:
        maps = temperatures[:, tag], np.outer(offsets[:, tag], [0.0, 1.0])
        odds, before = (1.0, 1 / scope.thresholds[tag] - 1), None if flat is None else _both(flat[:, tag])
        output = Output(*maps, _both(proba[:, tag]), chosen[:, tag].astype(np.intp), before, odds)
        posterior = networks.posterior_of(scope.posterior, tag)
        return {"posterior": posterior, "output": output, "class_names": [f"not {names[tag]}", names[tag]]}

    if tags is None:
        every = map(given, range(len(names)))
        strays = [len(own["output"].strays(networks[tag], own["posterior"], 1e-4)) for tag, own in enumerate(every)]
        moved = np.abs(scope.posterior.proba - expit(networks.log_odds)).max(axis=0)
        places = np.argsort(-(strays + moved), kind="stable")[:_MOST_TAGS].tolist()
    else:
        classes = Classes(scope.classes)
        asked = dict.fromkeys([tags] if isinstance(tags, str) else tags)
        if not (places := [classes.names.index(classes.require(tag, "tag")) for tag in asked]):
            raise InputError("`tags` names no tag to audit")
    audits = Audits(len(names) - len(places))
    for tag in places:
        found = audits.parts[f"tag {names[tag]}"] = audit(networks[tag], **given(tag) | options)
        audits.add(f"tag {names[tag]}", found, scope.status)
    return audits


def _both(column: Floats) -> Floats:
    return np.column_stack([1 - column, column])
