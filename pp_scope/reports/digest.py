"""What the report needs of one adapted scope, as JSON of bounded size. It is made where the scope ran.

Rows come as `plain_inputs` gives them. What is quoted of them is plain text, never markup.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import regex
from numpy.typing import NDArray

from pp_scope.features.alignment import Inputs
from pp_scope.features.schema import Schema, as_text
from pp_scope.features.tokens import tokenise

CLASSES = 20  # the largest, whose words are shown
WORDS = 48  # shared among those classes
ROWS = 10  # of each kind; and the most words of a class
REASONS = 3  # and the fewest words of a class
MOVED = 0.5  # deviations within a class, from which a column's shift is given as a reason
TRACKED = 200  # features of a window, for following them through time
FIELDS = 6
#: Characters: of a name or a cell; of a row's text; and of a long text, in which its words are sought.
NAME, TEXT, _SEARCHED = 80, 280, 50_000
#: A word of digits alone, after any column's name. It may count, but tells a reader nothing.
_BARE_NUMBER = r"([^=]*:)?[\W_]*\d[\d\W_]*"
#: The name of a part of a score that is none of the user's columns or words.
_OURS = regex.compile(r"(^|:)\(.+\)$")
_RUN = regex.compile(r"[\p{L}\p{M}\p{N}\u00ad\u200c\u200d\u2060]+|\p{So}")

Json = dict[str, Any]
#: Pieces of text, each with whether it is marked.
Pieces = list[tuple[str, bool]]
Scope = Any  # `pp_scope.Scope`, whose module imports this one


def digest(scope: Scope, inputs: Inputs, ids: Any, curve: pd.DataFrame, times: NDArray[Any] | None = None) -> Json:
    """The counts and examples of the scope's first rows, given their review ``curve``. ``times`` makes a window."""
    n, model = len(ids), scope.model
    kinds, moves = _notable_rows(scope, n), _moves(scope, n)
    told = {row: _told(scope, row) for rows in kinds.values() for row in rows[:ROWS]}
    moved = [line for line in moves["columns"][:REASONS] if abs(line["size"]) > MOVED] if moves else []
    mattered = Counter(name for row in told.values() for name in row["reasons"]).most_common()
    table = _leading_columns(inputs, model.schema, [line["measurement"] for line in moved] + list(dict(mattered)))
    sides = (numbers := table.select_dtypes("number")) > numbers.mean()

    def shown(row: int, marked: list[str], width: int = TEXT) -> Json:
        return {
            "id": str(ids[row])[:NAME],
            "fields": excerpt(table.iloc[row, :FIELDS], model.schema.text, marked, width),
        }

    for row, own in told.items():
        side = sides.iloc[row].map({True: "high", False: "low"})
        own |= shown(row, own["reasons"]) | {"reasons": [(name[:NAME], side.get(name)) for name in own["reasons"]]}
    words = _learned(scope, n)
    largest = np.argsort(-scope.proba.sum(axis=0), kind="stable")[:CLASSES]
    passing = np.append(0.0, curve["automated"])[np.searchsorted(curve["max_error"], np.arange(101) / 100, "right")]
    groups = [
        ([row for row in dict.fromkeys([*group.examples, *group.members]) if row < n], group.words)
        for group in scope.new_groups().itertuples()
    ]

    def examples(label: int) -> Iterator[Json]:
        """Its leading features, each with the row that shows it best."""
        own = _leading(words[words["label"] == label], np.clip(WORDS // len(largest), REASONS, ROWS))
        fits = abs(scope.network.local_features[:n, own.index].toarray()) * scope.proba[:n, [label]]
        for word, row in zip(own.to_dict("records"), fits.argmax(axis=0), strict=True):
            yield word | shown(row, [word["name"]], NAME)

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
            {"label": label, "features": list(examples(label))}
            for label in np.intersect1d(largest, words["label"]).tolist()
        ],
        "groups": [
            {
                "rows": len(members),
                "words": [word[:NAME] for word in marks],
                "examples": [_told(scope, row) | shown(row, marks) for row in members[: ROWS // 2]],
            }
            for members, marks in groups
            if members
        ],
        **{kind: {"count": len(rows), "rows": [told[row] for row in rows[:ROWS]]} for kind, rows in kinds.items()},
        "window": None
        if times is None
        else {"first": str(times.min()), "tracked": _leading(words, TRACKED).to_dict("records")},
    }


def lines(inputs: Inputs, schema: Schema, width: int = TEXT) -> list[str]:
    """Each row's first few cells as plain text. A matrix has none."""
    if not isinstance(inputs, pd.DataFrame):
        return [""] * inputs.shape[0]
    found = []
    for _, row in inputs.drop(columns=list(schema.vectors)).iterrows():
        fields = excerpt(row, schema.text, [], width)
        cells = {name: cell for name, pieces in fields.items() if (cell := "".join(piece for piece, _ in pieces))}
        found.append(" | ".join([f"{name}: {cell}" if len(row) > 1 else cell for name, cell in cells.items()][:FIELDS]))
    return found


def excerpt(cells: pd.Series, texts: Sequence[str], features: Sequence[str], width: int) -> dict[str, Pieces]:
    """One row's cells, by column. Those of the columns of ``texts`` are cut to about ``width`` characters.

    ``features`` are named as in `Scope.features`, the most important first.
    """
    fields = {}
    for name, value in cells.items():
        is_small = isinstance(value, float | np.floating) and abs(float(value)) < 10_000
        cell = f"{value:.4g}" if is_small else " ".join(as_text(value)[:_SEARCHED].split())
        if name in texts:
            prefix = f"{name}:" if len(texts) > 1 else ""
            words = [word for f in features if f.startswith(prefix) for word in f[len(prefix) :].split()]
            fields[name] = _pieces(cell, words, width // min(len(texts), 2))
        else:
            fields[name] = [(cell[: NAME // 2], f"{name}={cell}" in features or name in features)]
    return fields


def _pieces(text: str, words: list[str], width: int) -> Pieces:
    """The text's beginning; or the surroundings of the most important word, if that comes later."""
    marked, places = np.zeros(len(text), bool), dict[str, int]()
    for run in _RUN.finditer(text):
        for word in set(words).intersection(tokens := tokenise(run[0])):
            # In a script without spaces, a run has many words.
            for match in regex.compile(regex.escape(word)).finditer(text, *run.span()) if tokens[1:] else [run]:
                marked[match.start() : match.end()] = True
                places.setdefault(word, match.start())
    first = next((places[word] for word in words if word in places), 0)
    start = 0 if len(text) <= width or first < 0.8 * width else first - width // 2
    shown = zip(text[start : start + width], marked[start:].tolist(), strict=False)
    pieces = [("".join(letter for letter, _ in run), mark) for mark, run in groupby(shown, itemgetter(1))]
    return [("…", False)] * (start > 0) + pieces + [("…", False)] * (start + width < len(text))


def _notable_rows(scope: Scope, n: int) -> dict[str, Any]:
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
    proba, flat = both = np.array([scope.proba[row], scope.flat_proba[row]])
    chosen, before = scope.target.chosen(both)
    if scope.target.exclusive:
        label, rival = np.argsort(-proba, kind="stable")[:2]
        was, parts = flat.argmax(), scope.explain(row)
    else:
        label = rival = was = np.argmax((chosen != before) - abs(proba - 0.5))
        parts = scope.explain(row, scope.classes[label])
    totals: Counter[str] = Counter()
    for name, source, _, contribution in parts.itertuples(index=False):
        if source in ("local", "scope") or all(chosen == before):
            totals[name] += contribution if chosen[label] else -contribution
    least = max([0, *totals.values()]) / 5
    return {
        "label": (int(label), float(proba[label])),
        "rival": (int(rival), float(proba[rival])),
        "flat": (int(was), float(flat[was])),
        "reasons": [name for name, total in totals.most_common() if total > least and not _OURS.search(name)][:REASONS],
        "against": not chosen[label],
    }


def _moves(scope: Scope, n: int) -> Json | None:
    """How the measurements of the first ``n`` rows moved. Each pictured row is x, y and its class's position."""
    found = scope.moved
    if found is None or found.before is None or not (own := found.rows < n).any():
        return None

    def listed(places: Any, proba: Any) -> Any:
        return np.column_stack([places, proba[found.rows].argmax(axis=1)])[own].round(2).tolist()

    table = scope.shift().dropna(subset="shift")
    return {
        "training": scope.model.measurements.picture.astype(float).round(2).tolist(),
        "before": listed(found.before, scope.flat_proba),
        "after": None if found.after is None else listed(found.after, scope.proba),
        "columns": table.head(FIELDS).replace(np.nan, None).to_dict("records"),
        "usual": bool(table["usual_size"].count()),
    }


def _leading_columns(inputs: Inputs, schema: Schema, features: list[str]) -> pd.DataFrame:
    """The texts, then the columns of these features in their order, and then a few of the others."""
    if is_frame := isinstance(inputs, pd.DataFrame):
        names = inputs.columns.drop(list(schema.vectors))
    else:
        names = pd.Index(schema.numeric or map(str, range(inputs.shape[1])))
    wanted = [*schema.text, *(name if name in names else name.partition("=")[0] for name in features), *names[:FIELDS]]
    wanted = pd.Index(wanted).intersection(names)
    return inputs[wanted] if is_frame else pd.DataFrame(inputs[:, names.get_indexer(wanted)].toarray(), columns=wanted)


def _learned(scope: Scope, n: int) -> pd.DataFrame:
    """The local features that bear on the first ``n`` rows, the most influential first."""
    words = scope.influences(n).rename(columns={"feature": "name", "favours": "label"})
    words["name"] = words["name"].str[:NAME]
    if scope.new_share is None:
        words["training_rows"] = None
    bare = words["name"].str.fullmatch(_BARE_NUMBER).astype(bool) & bool(scope.model.schema.text)
    words = words[(words["influence"] > 0) & ~bare & (scope.status == "ok")]
    return words.sort_values("influence", ascending=False, kind="stable")


def _leading(words: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first so many, with half of the places kept for those that training never saw."""
    new = words["training_rows"] == 0
    kept = new & (new.cumsum() <= count // 2)
    return words[kept | ((~kept).cumsum() <= count - kept.sum())]
