"""What the report needs of one adapted scope, as JSON of bounded size. It is made where the scope ran."""

from __future__ import annotations

import re
from collections import Counter
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Data, Integers, PerRow
from pp_scope.features.schema import Inputs, Schema, as_inputs, as_text
from pp_scope.io.output import PathLike
from pp_scope.network import per_class
from pp_scope.scope.excerpts import MAX_FIELDS, excerpt, one_line, plain_inputs
from pp_scope.scope.groups import EXAMPLES, new_groups
from pp_scope.scope.health import scope_review
from pp_scope.scope.review import Review
from pp_scope.scope.shift import moves_digest

CLASSES = 20  # the largest, whose words are shown
WORDS = 48  # shared among those classes
WORDS_PER_CLASS = 10
ROWS = 10  # of each kind
REASONS = 3
MOVED = 0.5  # deviations within a class, from which a column's shift is given as a reason
TRACKED = 200  # features of a window, for following them through time
#: A word of digits alone, after any column's name. It may count, but tells a reader nothing.
_BARE_NUMBER = r"([^=]*:)?[\W_]*\d[\d\W_]*"
#: The name of a part of a score that is none of the user's columns or words.
_OURS = re.compile(r"(^|:)\(.+\)$")

Json = dict[str, Any]
Scope = Any  # `pp_scope.Scope`, whose module imports this one


def digest(scope: Scope, X: Data, ids: Any, review: Review, times: NDArray[np.datetime64] | None = None) -> Json:
    """The counts and examples of the rows of X, which are the scope's first. ``times`` makes them a window."""
    n, model = len(ids), scope.model
    kinds = _notable_rows(scope, n)
    told = {row: _told(scope, row) for rows in kinds.values() for row in rows[:ROWS].tolist()}
    moves, inputs = moves_digest(scope, n), plain_inputs(X, model.schema)
    moved = [line for line in moves["columns"][:REASONS] if abs(line["size"]) > MOVED] if moves else []
    mattered = [line["measurement"] for line in moved]
    mattered += [name for name, _ in Counter(name for row in told.values() for name in row["reasons"]).most_common()]
    table = _leading_columns(inputs, model.schema, mattered)
    middle = table.mean(numeric_only=True)

    def shown(row: int, marked: list[str], width: int = 280) -> Json:
        cells = table.iloc[row, :MAX_FIELDS].map(_rounded)
        return {"id": str(ids[row])[:80], "fields": excerpt(cells, model.schema.text, marked, width)}

    for row, own in told.items():
        sides = {
            name: "high" if table[name].iloc[row] > middle[name] else "low" for name in own["reasons"] if name in middle
        }
        own |= shown(row, own["reasons"]) | {"reasons": [(name[:80], sides.get(name)) for name in own["reasons"]]}
    words, features = _learned(scope, n)
    curve = review.curve()
    passing = np.append(0.0, curve["automated"])[np.searchsorted(curve["max_error"], np.arange(101) / 100, "right")]
    groups = [(members[members < n], marks) for members, marks in new_groups(scope)]
    return {
        "classes": list(map(str, scope.classes)),
        "tags": not scope.target.exclusive,
        "account": scope.account,
        # What training showed says nothing of another classifier's answers.
        "validation": (not scope.predictor.from_base and model.validation) or {},
        "known_labels": int(scope.known[:n].sum()),
        "mix": scope.proba[:n].mean(axis=0).tolist(),
        "flat_mix": scope.flat_proba[:n].mean(axis=0).tolist(),
        "automated": passing.round(4).tolist(),  # at each whole percent of max_error
        "moves": moves,
        "moved": moved,
        "texts": model.schema.text,
        "words": [
            {"label": label, "features": [word | shown(word.pop("example"), [word["name"]], 90) for word in own]}
            for label, own in _examples(scope, words, features).items()
        ],
        "groups": [
            {
                "rows": len(members),
                "words": [word[:80] for word in marks],
                "examples": [_told(scope, row) | shown(row, marks) for row in members[:EXAMPLES].tolist()],
            }
            for members, marks in groups
            if len(members)
        ],
        **{kind: {"count": len(rows), "rows": [told[row] for row in rows[:ROWS]]} for kind, rows in kinds.items()},
        "window": None
        if times is None
        else {"first": str(times.min()), "tracked": _leading(words, TRACKED).to_dict("records")},
    }


def write_scope_report(path: PathLike, scope: Scope, summary: dict[str, Any], X: Data, ids: PerRow | None) -> None:
    """The report of one scope, which was adapted to ``X``."""
    from pp_scope.reports.predict import write_report

    inputs, n = _own_inputs(scope, X), len(scope.proba)
    names = [as_text(id_) for id_ in (range(n) if ids is None else Alignment.of(X, n).align(ids, "ids"))]
    details = summary | {"report": digest(scope, inputs, names, scope_review(scope, None, None))}
    record = SimpleNamespace(**summary, name="all", failed=False, warnings=scope.notices, details=details)
    record.health = scope.health()
    write_report(path, [record])


def example_texts(scope: Scope, X: Data, groups: list[list[int]]) -> list[list[str]]:
    """Each of these rows of X as one line."""
    schema = scope.model.schema
    inputs = plain_inputs(_own_inputs(scope, X), schema)
    return [[one_line(inputs, schema, row, 280) for row in rows] for rows in groups]


def _own_inputs(scope: Scope, X: Data) -> Any:
    if (inputs := as_inputs(X)).shape[0] != (n := len(scope.proba)):
        raise InputError(f"the scope has {n} rows, but X has {inputs.shape[0]}; pass the X that it was adapted to")
    return inputs


def _notable_rows(scope: Scope, n: int) -> dict[str, Integers]:
    """Among the first ``n``: those whose given answer was overturned, others that changed, and the least certain."""
    free = np.flatnonzero(~scope.known[:n])
    changed = free[scope.changed[free]]
    changed = changed[np.argsort(-abs(scope.proba - scope.flat_proba)[changed].max(axis=1), kind="stable")]
    doubted = np.isin(changed, () if scope.answers is None else scope.doubted())
    uncertain = free[np.argsort(scope.confidence[free], kind="stable")]
    return {"doubted": changed[doubted], "changed": changed[~doubted], "uncertain": uncertain}


def _told(scope: Scope, row: int) -> Json:
    """A row's label, before and after adapting; its rival; and the user's columns or words that spoke most for it.

    For a changed row, only what the scope taught counts. A row of tags is shown by the tag that adapting
    changed, or else by the one most in doubt.
    """
    proba, flat = scope.proba[row], scope.flat_proba[row]
    chosen = scope.target.chosen(np.array([proba, flat]))
    changed = chosen[0] != chosen[1]
    if scope.target.exclusive:
        (label, rival), was, sign = np.argsort(-proba, kind="stable")[:2], flat.argmax(), 1
        parts = scope.explain(row)
    else:
        label = rival = was = np.argmax(changed - abs(proba - 0.5))
        parts, sign = scope.explain(row, scope.classes[label]), 1 if chosen[0, label] else -1
    totals: Counter[str] = Counter()
    for name, source, _, contribution in parts.itertuples(index=False):
        totals[name] += sign * contribution * (source in ("local", "scope") or not changed.any())
    least = max([0, *totals.values()]) / 5
    return {
        "label": (int(label), float(proba[label])),
        "rival": (int(rival), float(proba[rival])),
        "flat": (int(was), float(flat[was])),
        "reasons": [name for name, total in totals.most_common() if total > least and not _OURS.search(name)][:REASONS],
        "against": sign == -1,
    }


def _leading_columns(inputs: Inputs, schema: Schema, features: list[str]) -> pd.DataFrame:
    """The texts, then the columns of these features in their order, and then a few of the others."""
    if isinstance(inputs, pd.DataFrame):
        names = inputs.columns.drop(list(schema.vectors))
    else:
        names = pd.Index(schema.numeric or np.arange(inputs.shape[1]).astype(str))
    wanted = [
        *schema.text,
        *(name if name in names else name.partition("=")[0] for name in features),
        *names[:MAX_FIELDS],
    ]
    wanted = [name for name in dict.fromkeys(wanted) if name in names]
    if isinstance(inputs, pd.DataFrame):
        return inputs[wanted]
    return pd.DataFrame(inputs[:, names.get_indexer(wanted)].toarray(), columns=wanted)


def _rounded(cell: object) -> object:
    return f"{cell:.4g}" if isinstance(cell, float | np.floating) and abs(float(cell)) < 10_000 else cell


def _learned(scope: Scope, n: int) -> tuple[pd.DataFrame, sparse.csc_array]:
    """The local features that bear on the first ``n`` rows, the most influential first; and those rows' values."""
    features = sparse.csc_array(scope.network.local_features[:n])
    weights = per_class(scope.posterior.weight_mean) * (scope.status == "ok")
    words = pd.DataFrame(
        {
            "name": pd.Series(scope.local_names, dtype=object).str[:80],
            "label": weights.argmax(axis=1),
            "weight": weights.max(axis=1),
            "rows": np.diff(features.indptr),
            "training_rows": None if scope.new_share is None else scope.training_counts,
            "influence": weights.max(axis=1) * (abs(features).T @ scope.network.row_weights[:n]),
        }
    )
    bare = words["name"].str.fullmatch(_BARE_NUMBER).astype(bool) & bool(scope.model.schema.text)
    return words[(words["influence"] > 0) & ~bare].sort_values("influence", ascending=False, kind="stable"), features


def _leading(words: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first so many, with half of the places kept for those that training never saw."""
    new = words["training_rows"] == 0
    kept = new & (new.cumsum() <= count // 2)
    return words[kept | ((~kept).cumsum() <= count - kept.sum())]


def _examples(scope: Scope, words: pd.DataFrame, features: sparse.csc_array) -> dict[int, list[Any]]:
    """The leading features of each of the largest classes, each with the row that shows it best."""
    largest = np.argsort(-scope.proba.sum(axis=0), kind="stable")[:CLASSES]
    found = {}
    for label in np.intersect1d(largest, words["label"]).tolist():
        own = _leading(words[words["label"] == label], np.clip(WORDS // len(largest), 3, WORDS_PER_CLASS))
        fits = abs(features[:, own.index].toarray()) * scope.proba[: features.shape[0], [label]]
        found[label] = own.assign(example=fits.argmax(axis=0)).to_dict("records")
    return found
