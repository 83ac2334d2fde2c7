"""What `fit` tells the user: how the held-out rows fared, and what is odd about the training scopes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pp_scope.features.blocks import as_dense
from pp_scope.learning.folds import Fold, Unit
from pp_scope.learning.model import PLANNERS, Model
from pp_scope.learning.plan import FEW_ROWS
from pp_scope.learning.rehearsing import CUT_ROWS
from pp_scope.learning.training import Training
from pp_scope.network import Floats

#: A training scope is named if most of its columns spread this many times as widely or narrowly as in the others, or
#: one column the square of that.
_OTHER_UNITS = 20.0
CONFOUNDED = (
    "Each training scope holds only one class, so class and scope cannot be told apart: the model may have learned "
    "the scopes. Its error on a new scope is unknown. Add a scope that has several classes."
)


def note_odd_scopes(training: Training, ranges: dict[str, Floats], unit: Unit) -> bool:
    """Name any scope that seems to be in other units. The result says whether the scopes are the classes."""
    if training.scopes is None:
        return False
    names, sizes = np.unique(training.scopes[training.scopes >= 0], return_counts=True)
    groups = [np.flatnonzero(training.scopes == name)[:CUT_ROWS] for name in names[sizes >= FEW_ROWS][:CUT_ROWS]]
    for key in ranges if len(groups) > 1 else ():
        block = training.rows.blocks[key]
        parts = (as_dense(block.values)[rows] for rows in groups)
        spreads = np.array([np.median(np.abs(own - np.median(own, axis=0)), axis=0) for own in parts])
        logs = np.log(spreads[:, varies := (spreads > 0).all(axis=0)])
        ratios = np.abs(logs - np.sort(logs, axis=0)[(len(logs) - 1) // 2]) / np.log(_OTHER_UNITS)
        for rows, own in zip(groups, ratios, strict=True):
            if len(own) and (np.median(own) > 1 or own.max() > 2):
                training.notes.append(
                    f"The training scope {training.scope_names[rows[0]]} seems to be in other units than the rest: "
                    f"its column {block.names[varies][own.argmax()]} differs in spread by a factor of "
                    f"{_OTHER_UNITS ** own.max():,.0f}. Convert it, or leave it out."
                )
    cells = np.unique(np.column_stack([training.scopes, training.strata])[training.scopes >= 0], axis=0)
    confounded = unit == "rows" and training.exclusive and 1 < len(names) == len(cells) and sizes.min() > 1
    if confounded and len(names) < 2 * training.n_classes:
        training.notes.append(CONFOUNDED)
        return True
    return False


def summary(
    model: Model, training: Training, folds: list[Fold], logits: list[Floats], places: Floats
) -> dict[str, Any] | None:
    """``ScopeClassifier.validation_``. Each scope's adapted error is that of the way which the *others* advise."""
    if not folds:
        return None
    table, target = model.rehearsals, model.target
    rows = np.concatenate([each for fold in folds for each in fold.held])
    proba = target.link(np.vstack([own[: sum(map(len, fold.held))] for own, fold in zip(logits, folds, strict=True)]))
    labels = training.labels[rows]
    before, commonest = (float(target.wrong(each, labels).mean()) for each in (proba, np.array([model.flat.mix])))
    found: dict[str, Any] = {
        "held_out": "rows",
        "scopes": 0,
        "rows": len(rows),
        "flat_error": before,
        "adapted_error": None,
        "commonest_error": commonest,
    }
    lines = [f"On {len(rows):,} held-out rows, the flat model's error was {before:.1%}."]
    if not target.exclusive:
        has, chosen = labels == 1, target.chosen(proba) & ~np.isnan(labels)
        found["flat_micro_f1"] = float(2 * (has & chosen).sum() / max(has.sum() + chosen.sum(), 1))
        lines.append(f"A row counts as wrong if any of its tags is. Micro-F1 was {found['flat_micro_f1']:.1%}.")
    if training.settings.preset != "flat" and len(table.kinds):
        blends, whole = PLANNERS[model.planner].blends, np.flatnonzero(table.whole)
        adapted = sum(table.advise(table.signs[each], blends).weights[0] < 1 for each in whole)
        if table.unit in ("scopes", "windows"):
            advised = [table.advise(table.signs[each], blends, places != places[each]).weights for each in whole]
            flat, after = (
                np.average(each, weights=table.sizes[whole])
                for each in (table.errors[whole, 0], (table.errors[whole] * advised).sum(axis=1))
            )
            found |= {"held_out": table.unit, "scopes": len(whole), "rows": int(table.sizes[whole].sum())}
            found |= {"flat_error": float(flat), "adapted_error": float(after)}
            lines[0] = (
                f"On {len(whole)} held-out {table.unit} ({found['rows']:,} rows), "
                f"error was {flat:.1%} flat and {after:.1%} adapted."
            )
        else:
            lines.append("There were no scopes or dates to hold out, so the model was never tried on a new scope.")
        lines.append(
            "It will adapt gently."
            if len(table.ways) == 1
            else "Adapting did not help in most rehearsals of ordinary scopes, so most scopes will be left as they are."
            if 2 * adapted <= len(whole)
            else "Adapting did not help on the whole, so a scope is adapted only where the rehearsals like it gained."
            if (found["adapted_error"] or 0.0) > found["flat_error"]
            else "It will adapt a new scope as the rehearsals most like it advise, down to not at all."
        )
    if target.exclusive:
        lines.append(f"Always answering the commonest class would be wrong on {commonest:.1%}.")
    return found | {"summary": lines + training.notes}
