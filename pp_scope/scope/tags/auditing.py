"""Each tag's network is audited as any other, with the map from its marginals to what the user got."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pp_scope.audit import audit
from pp_scope.audit.output import Output
from pp_scope.audit.several import Audits
from pp_scope.errors import InputError
from pp_scope.features.score_forms import PROBA
from pp_scope.features.tags import read_cells
from pp_scope.scope.solution import OK
from pp_scope.scope.tags.solution import TagSolution

MAX_TAGS = 5


def audit_tags(
    scope: TagSolution, tags: Iterable[Hashable] | None, table: pd.DataFrame | None, options: dict[str, Any]
) -> Audits:
    """See `TagScope.audit`."""
    networks, outputs = scope.network, _outputs(scope, table)
    if tags is None:
        tolerance = options.get("tolerance", 0.05)
        strays = [
            len(each.strays(networks[tag], scope.posterior_of(tag), tolerance)) for tag, each in enumerate(outputs)
        ]
        moved = np.abs(scope.posterior.proba - expit(networks.log_odds)).max(axis=0)
        chosen = np.argsort(-(strays + moved), kind="stable")[:MAX_TAGS].tolist()
    elif not (chosen := [scope.position(tag) for tag in dict.fromkeys([tags] if isinstance(tags, str) else tags)]):
        raise InputError("`tags` names no tag to audit")
    audits = Audits(len(networks) - len(chosen))
    for tag in chosen:
        name = str(scope.classes[tag])
        given: dict[str, Any] = {
            "posterior": scope.posterior_of(tag),
            "output": outputs[tag],
            "feature_names": scope.local_names,
        }
        given["class_names"] = [f"not {name}", name]
        found = audits.parts[f"tag {name}"] = audit(networks[tag], **(given | options))
        audits.add(f"tag {name}", found, scope.status)
    return audits


def _outputs(scope: TagSolution, table: pd.DataFrame | None) -> list[Output]:
    proba, chosen = scope.proba.copy(), 1.0 * scope.indicator
    if table is not None:  # A window's table lacks the earlier rows, which come last.
        columns = [f"{PROBA}{name}" for name in scope.classes]
        if len(table) > len(proba) or not {"prediction", *columns} <= set(table):
            raise InputError(f"`table` must hold the scope's rows, with the columns prediction and {PROBA}TAG")
        proba[: len(table)] = table[columns].to_numpy(float)
        chosen[: len(table)] = read_cells([table["prediction"].tolist()], scope.classes, "prediction").matrix
    temperatures, offsets = scope.predictor.calibration.parts(scope.network.row_weights)
    labels, second = np.nan_to_num(chosen, nan=-1).astype(np.intp), np.array([0.0, 1.0])

    def both(column: np.ndarray) -> np.ndarray:
        return np.column_stack([1 - column, column])

    return [
        Output(
            temperatures[:, tag],
            np.outer(offsets[:, tag], second),
            both(proba[:, tag]),
            labels[:, tag],
            None if scope.status == OK else both(scope.flat_proba[:, tag]),
            (1.0, 1 / threshold - 1),
        )
        for tag, threshold in enumerate(scope.thresholds)
    ]
