from collections import defaultdict
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pp_scope import InputError, ScopeClassifier, load
from pp_scope.features.tokens import tokenise
from pp_scope.learning.plan import Rehearsals
from tests.support.blobs import blobs, model, tagger
from tests.support.expenses import COLUMNS, company
from tests.support.tickets import tickets, trained

TEXTS = [*tickets("airline")["text"][:198], "", "zyzzyva"]
REST = "(the scope as a whole)"


def adapted(case):
    if case == "table":
        rng = np.random.default_rng(0)
        train, new = company("old", 300, rng), company("new", 200, rng)
        return ScopeClassifier().fit(train[COLUMNS], train["label"]).adapt(new[COLUMNS], {0: "meals"})
    if case == "base":
        return ScopeClassifier().adapt(TEXTS, base_proba=trained().predict_flat_proba(TEXTS))
    options = {
        "known": {"known_labels": dict(tickets("airline")["label"][:10])},
        "mix": {"class_mix": {"billing": 0.7, "technical": 0.3}},
    }
    return trained().adapt(TEXTS[:1] if case == "alone" else TEXTS, **options.get(case, {}))


@pytest.mark.parametrize("case", ["plain", "known", "mix", "base", "table", "alone"])
def test_the_parts_add_up_to_the_log_odds(case):
    scope = adapted(case)
    classes, rows = scope.classes.tolist(), set(range(len(scope.proba))) - set(scope.network.known_labels)
    remainders, adapted_parts = defaultdict(list), []
    for row in sorted(rows)[::-3]:
        parts = scope.explain(row)
        label, against = (classes.index(parts.attrs[key]) for key in ("label", "against"))
        assert classes[label] == scope.labels[row] != classes[against]
        log_odds = np.log(scope.proba[row, label] / scope.proba[row, against])
        assert parts["contribution"].sum() == pytest.approx(log_odds, abs=1e-8)  # rounding in float64
        if scope.network.row_weights[row] == 1:
            rest = parts["contribution"][parts["feature"] == REST].sum()
            remainders[frozenset((label, against))].append(rest * np.sign(label - against))
        adapted_parts.append(parts["contribution"][parts["source"] == "local"].abs().sum())
    # A remainder can make any sum right. It is two classes' offset, so it must hardly differ from row to row.
    assert sum(np.abs(each - np.median(each)).sum() for each in remainders.values()) <= 0.1 * sum(adapted_parts) + 1e-8


def test_a_changed_row_is_explained_against_its_flat_label_by_its_own_words():
    scope = adapted("plain")
    changed = np.flatnonzero(scope.labels != scope.flat_labels)
    assert len(changed)
    for row in changed:
        parts = scope.explain(row)
        assert parts.attrs["against"] == scope.flat_labels[row]
        by_source = parts.groupby("source")["contribution"].sum()
        assert by_source[["global", "spelling"]].sum() < 0 < by_source[["local", "scope"]].sum()
        assert set(parts["feature"][parts["source"] == "local"]) <= set(tokenise(TEXTS[row]))


def test_a_planted_word_is_named_as_the_reason():
    texts = list(TEXTS)
    clear = np.argsort(-trained().predict_flat_proba(texts)[:, 0])[:30]
    for row in clear:
        texts[row] += " quux"
    texts[-1] = "quux"
    scope = trained().adapt(texts)
    best = scope.explain(len(texts) - 1).iloc[0]
    assert (best["feature"], best["source"], scope.labels[-1]) == ("quux", "local", "billing")
    word = scope.features().set_index("feature").loc["quux"]
    assert (word["rows"], word["training_rows"], word["favours"]) == (31, 0, "billing")


def test_any_rival_can_be_chosen_and_a_known_row_needs_no_reason():
    scope = adapted("table")
    for rival, proba in zip(scope.classes, scope.proba[5], strict=True):
        assert scope.explain(5, rival).attrs["score"] == pytest.approx(np.log(scope.proba[5].max() / proba))
    assert list(scope.explain(0)["feature"]) == ["(known label)"]


def test_a_saved_scope_explains_alike_and_bad_rows_are_refused(tmp_path):
    scope = adapted("known")
    scope.save(tmp_path / "scope")
    pd.testing.assert_frame_equal(load(tmp_path / "scope").explain(20), scope.explain(20))
    for row in (-1, 200, "first"):
        with pytest.raises(InputError, match="from 0 to 199"):
            scope.explain(row)
    with pytest.raises(InputError, match="is not one of the model"):
        scope.explain(20, "sales")


def test_a_rival_is_matched_whatever_its_case():
    scope = adapted("plain")
    row = int(np.argmax(scope.labels == "billing"))
    pd.testing.assert_frame_equal(scope.explain(row, against="Technical"), scope.explain(row, against="technical"))
    assert scope.explain(row, against="Technical").attrs["against"] == "technical"


def moved_in_one_column(fitted, way):
    """A scope that lies as training does but for x1, adapted in this way whatever the rehearsals advise."""
    X, _, scopes, *_ = blobs(0)
    new = (own := X[scopes == "north"]) - own.mean() + X.mean()
    fitted = copy(fitted)
    fitted.model_ = replace(fitted.model_, rehearsals=Rehearsals.untried(way))
    return fitted.adapt(new.assign(x1=new["x1"] + 2 * X["x1"].std()))


@pytest.mark.parametrize(("kind", "way"), [(model, (1, 1, 0)), (tagger, (1, 1))], ids=["classes", "tags"])
def test_a_shift_is_explained_by_the_column_that_moved_and_the_audit_agrees(kind, way):
    scope = moved_in_one_column(kind(0), way)
    assert scope.status == "ok" and "shift" in scope.account and scope.changed.any()
    tables = [scope.explain(int(row)) for row in np.flatnonzero(scope.changed)[:20]]
    for table, proba in zip(tables, scope.proba[scope.changed], strict=False):
        own = proba[table.attrs["label" if kind is model else "tag"]]
        rival = proba[table.attrs["against"]] if kind is model else 1 - own
        assert table["contribution"].sum() == pytest.approx(np.log(own / rival))
    parts = pd.concat(tables)
    sizes = parts.assign(size=parts["contribution"].abs()).groupby(["source", "feature"])["size"].sum()
    assert sizes["local"].idxmax() == "x1"
    assert sizes["scope"][REST] < (0.1 if kind is model else 0.2) * sizes["local"].sum()  # It has a tag's offset too.
    assert scope.audit(method="gibbs").verdict == "agree"


def test_a_mixture_is_explained_by_the_columns_that_part_the_two_classes():
    X, y, *_ = blobs(0)
    scope, gaps = moved_in_one_column(model(0), (0, 0.3, 0.7)), X[y == 0].mean() - X[y == 1].mean()
    rows = np.flatnonzero((scope.labels == 0) & (scope.proba[:, 1] > 0))
    tables = [scope.explain(int(row), against=1) for row in rows]
    assert [table.attrs["score"] for table in tables] == pytest.approx(
        np.log(scope.proba[rows, 0] / scope.proba[rows, 1])
    )
    local = pd.concat(tables).query("source == 'local'").groupby("feature")["contribution"].mean()
    assert local.idxmax() in gaps.abs().nlargest(2).index
