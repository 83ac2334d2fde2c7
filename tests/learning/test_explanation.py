import numpy as np
import pandas as pd
import pytest

from comparisons.tables import COLUMNS, company
from pp_scope import InputError, ScopeClassifier, load
from pp_scope.features.tokens import tokenise
from tests.support.tickets import tickets, trained

TEXTS = [*tickets("airline")["text"][:198], "", "zyzzyva"]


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
    remainders, adapted_parts = [], []
    for row in sorted(rows)[::-3]:
        parts = scope.explain(row)
        label, against = (classes.index(parts.attrs[key]) for key in ("label", "against"))
        assert classes[label] == scope.labels[row] != classes[against]
        log_odds = np.log(scope.proba[row, label] / scope.proba[row, against])
        assert parts["contribution"].sum() == pytest.approx(log_odds, abs=1e-8)  # rounding in float64
        sizes = parts["contribution"].abs()
        remainders.append(sizes[parts["feature"] == "(higher-order terms)"].sum())
        adapted_parts.append(sizes[parts["source"] == "local"].sum())
    # A remainder can make any sum right, so it must be small beside what the features explain.
    assert sum(remainders) <= 0.1 * sum(adapted_parts) + 1e-8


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
    with pytest.raises(InputError, match="against must be"):
        scope.explain(20, "sales")
