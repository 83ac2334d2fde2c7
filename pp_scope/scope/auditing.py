"""Hand a scope to the audit: its network, and the map from that network's marginals to what the user got."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pp_scope.audit import Audit, Audits, audit
from pp_scope.audit.evidence import Output
from pp_scope.errors import InputError
from pp_scope.features.outside import PROBA
from pp_scope.features.tags import read_cells
from pp_scope.scope.solution import Solution
from pp_scope.spellings import Classes

_MOST_TAGS = 5


def audit_scope(
    scope: Solution, table: pd.DataFrame | None, tags: Iterable[Hashable] | None, options: dict[str, Any]
) -> Audit | Audits:
    """See `Scope.audit`."""
    names, network, calibration = list(map(str, scope.classes)), scope.network, scope.predictor.calibration
    proba, columns, labels = scope.proba.copy(), [PROBA + name for name in names], list(scope.labels)
    if table is not None:  # A window's table lacks the earlier rows, which come last.
        if len(table) > len(proba) or not {"prediction", *columns} <= set(table):
            raise InputError(f"`table` must hold the scope's rows, with the columns prediction and {PROBA}CLASS")
        proba[: len(table)], labels[: len(table)] = table[columns], table["prediction"]
    weights, options = network.row_weights, {"feature_names": scope.local_names} | options
    temperatures, offsets, _ = np.broadcast_arrays(
        calibration.temperatures(weights), calibration.offsets(weights), proba
    )
    if scope.target.exclusive:
        blends = 0.0 if calibration.blend is None else np.outer((weights > 0) & ~scope.known, calibration.blend)
        positions = pd.Index(names).get_indexer(list(map(str, labels)))
        output = Output(temperatures, offsets, blends, proba, positions, scope.status, scope.flat_proba)
        own: dict[str, Any] = {"posterior": scope.posterior, "class_names": names, "output": output}
        return audit(network, **own | options)

    chosen = read_cells([labels], scope.classes, "prediction").matrix

    def output_of(tag: int) -> Output:
        """As that of two classes: without the tag, and with it."""
        given, flat = (np.column_stack([1 - each[:, tag], each[:, tag]]) for each in (proba, scope.flat_proba))
        maps, odds = (temperatures[:, [tag]], offsets[:, [tag]] * [0, 1], 0.0), [1, 1 / scope.thresholds[tag] - 1]
        return Output(*maps, given, chosen[:, tag], scope.status, flat, odds)

    posterior_of = partial(network.posterior_of, scope.posterior)
    if tags is None:
        strays = [len(output_of(tag).strays(network[tag], posterior_of(tag), 1e-4)) for tag in range(len(names))]
        moved = abs(scope.posterior.proba - expit(network.log_odds)).max(axis=0)
        places = set(np.argsort(-(strays + moved), kind="stable")[:_MOST_TAGS])
    else:
        classes = Classes(scope.classes)
        places = {
            classes.names.index(classes.require(tag, "tag")) for tag in ([tags] if isinstance(tags, str) else tags)
        }
    if not places:
        raise InputError("`tags` names no tag to audit")
    audits = Audits(len(names) - len(places))
    for tag in sorted(places):
        own = {
            "posterior": posterior_of(tag),
            "class_names": [f"not {names[tag]}", names[tag]],
            "output": output_of(tag),
        }
        audits.add(f"tag {names[tag]}", audit(network[tag], **own | options))
    return audits
