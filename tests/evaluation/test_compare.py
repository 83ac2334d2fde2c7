import json
import re
from contextlib import nullcontext
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from pp_scope import InputError, ScopeClassifier, ScopeWarning
from pp_scope.evaluation import compare, methods
from pp_scope.evaluation.methods import METHODS
from tests.support.tickets import tickets

ROWS = tickets()
TEXT, LABEL, SCOPE = ROWS["text"], ROWS["label"], ROWS["scope"]


@cache
def result():
    return compare(TEXT, LABEL, SCOPE, methods=["unseen", "self-training", "tsvm"])


def test_a_scope_gets_what_the_estimator_would_give_it():
    held = SCOPE == "school"
    for preset in ("flat", "auto", "unseen"):
        model = ScopeClassifier(preset).fit(TEXT[~held], LABEL[~held], SCOPE[~held])
        # Scopes are numbered in another order, which may reorder a sum.
        np.testing.assert_allclose(result().proba[preset][held], model.adapt(TEXT[held]).proba, atol=1e-6)


def test_the_scores_are_scikit_learns():
    overall, by_scope = result().overall(), {scope["name"]: scope["methods"] for scope in result().summary["scopes"]}
    flat_right = result().classes[result().proba["flat"].argmax(axis=1)] == LABEL
    for name, proba in result().proba.items():
        predicted, row = result().classes[proba.argmax(axis=1)], overall.loc[name]
        right = predicted == LABEL
        assert row["error"] == pytest.approx(1 - right.mean())
        assert row["macro_f1"] == pytest.approx(f1_score(LABEL, predicted, average="macro"))
        assert (row["fixed"], row["broken"]) == ((right & ~flat_right).sum(), (flat_right & ~right).sum())
        assert row["difference_mean"] == pytest.approx(flat_right.mean() - right.mean())
        assert by_scope["clinic"][name]["error"] == pytest.approx(1 - right[SCOPE == "clinic"].mean())
    expected = log_loss(LABEL, result().proba["self-training"])
    assert overall.loc["self-training", "log_loss"] == pytest.approx(expected)
    assert np.isnan(overall.loc["tsvm", "log_loss"])
    assert json.loads(json.dumps(result().summary, allow_nan=False)) == result().summary


def test_two_processes_give_the_same_answers():
    shared = compare(TEXT, LABEL, SCOPE, methods=["tsvm"], n_jobs=2)
    for name, proba in shared.proba.items():
        # Workers may use another number of BLAS threads, and so another order of summation.
        np.testing.assert_allclose(proba, result().proba[name], atol=1e-6)


def test_going_forward_trains_only_on_earlier_windows():
    shuffled = ROWS.sample(frac=1, random_state=0)
    found = compare(shuffled["text"], shuffled["label"], times=shuffled["date"], every="1q", methods=[])
    first = (shuffled["date"] < "2025-04").to_numpy()
    [window] = found.summary["scopes"]
    assert (window["train_rows"], window["rows"]) == (first.sum(), (~first).sum())
    np.testing.assert_array_equal(np.isnan(found.proba["auto"][:, 0]), first)


def test_with_no_length_the_windows_share_the_rows_and_split_no_day():
    windows = compare(TEXT, LABEL, times=ROWS["date"], methods=[]).summary["scopes"]
    assert len(windows) == 7
    for window in windows:
        assert window["train_rows"] == (ROWS["date"] < window["name"].removeprefix("from ")).sum()
        assert abs(window["rows"] - len(ROWS) / 8) < ROWS["date"].value_counts().max()


def test_base_probabilities_are_a_method_and_the_start_of_another():
    random = np.random.default_rng(0)
    technical = 1 / (1 + np.exp(-2 * random.normal(np.where(LABEL == "technical", 1, -1))))
    given = pd.DataFrame({"technical": technical, "billing": 1 - technical})
    found = compare(TEXT, LABEL, SCOPE, base_proba=given, methods=[])
    np.testing.assert_allclose(found.proba["base"][:, 1], technical)
    held = SCOPE == "school"
    alone = ScopeClassifier().adapt(TEXT[held], base_proba=technical[held])
    np.testing.assert_allclose(found.proba["base-adapted"][held], alone.proba, atol=1e-6)  # 1 − p is rounded
    assert found.summary["methods"]["base-adapted"]["against"] == found.summary["baseline"] == "base"


def test_samples_are_seeded_and_announced():
    def sampled(seed):
        with pytest.warns(ScopeWarning, match="a random (1 held-out|100 training)"):
            return compare(TEXT, LABEL, SCOPE, methods=[], max_scopes=1, max_train_rows=100, seed=seed)

    first, again, other = map(sampled, (0, 0, 1))
    assert [scope["train_rows"] for scope in first.summary["scopes"]] == [100]
    assert len(first.summary["notes"]) == 2
    np.testing.assert_array_equal(first.proba["auto"], again.proba["auto"])
    assert not np.array_equal(first.proba["auto"], other.proba["auto"], equal_nan=True)


def test_blank_scopes_tiny_scopes_and_empty_texts():
    rows = ROWS[:90].copy()
    rows.loc[:4, "scope"] = [None, " ", "alone", "silent", "silent"]
    rows.loc[3:4, "text"] = ""
    with pytest.warns(ScopeWarning, match=r"2 row\(s\) have no scope"):
        found = compare(rows["text"], rows["label"], rows["scope"])
    assert found.summary["rows"] == 88 and not found.summary["skipped"]
    for proba in found.proba.values():
        np.testing.assert_allclose(proba[2:].sum(axis=1), 1)


def test_a_window_is_left_out_until_training_has_two_classes():
    labels = LABEL.mask(ROWS["date"] < "2025-03", "billing")
    with pytest.warns(ScopeWarning, match="training would have one class"):
        found = compare(TEXT, labels, times=ROWS["date"], every="2mo", methods=[])
    assert found.summary["rows"] == (ROWS["date"] >= "2025-05").sum()


def test_methods_that_do_not_suit_the_data_are_left_out_with_the_reason():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=120)
    frame = pd.DataFrame({"size": random.normal(3 * labels), "kind": random.choice(list("abc"), 120)})
    summary = compare(frame, labels, np.arange(120) % 3).summary
    assert set(summary["skipped"]) == {"context", "em-naive-bayes"}
    assert "needs texts" in summary["skipped"]["context"]
    # Classes three deviations apart: the best rule errs on 7%, and chance on half.
    assert summary["methods"].pop("commonest-class")["error"] > 0.4 and "practitioner" in summary["methods"]
    assert max(scores["error"] for scores in summary["methods"].values()) < 0.25


def test_a_sparse_matrix_serves_as_well_as_its_texts():
    counts = sparse.csr_array(CountVectorizer(token_pattern="[a-z0-9]+").fit_transform(TEXT))
    found = compare(counts, LABEL, SCOPE, methods=["unseen"])
    np.testing.assert_allclose(found.proba["unseen"], result().proba["unseen"], atol=0.02)  # columns reordered


def test_a_peer_that_fails_does_not_cost_the_whole_run(monkeypatch):
    def fail(trial):
        raise ValueError("singular")

    monkeypatch.setitem(methods.METHODS, "tsvm", METHODS["tsvm"]._replace(run=fail))
    summary = compare(TEXT, LABEL, SCOPE, methods=["tsvm"]).summary
    assert "singular" in summary["skipped"]["tsvm"] and list(summary["methods"]) == ["commonest-class", "flat", "auto"]


def test_progress_counts_every_scope():
    calls = []

    def progress(description, total):
        calls.append(total)
        return nullcontext(calls.append)

    compare(TEXT, LABEL, SCOPE, methods=[], progress=progress)
    assert calls == [3, 1, 1, 1]


def test_the_commonest_class_is_trainings_and_is_always_shown():
    expected = cross_val_predict(DummyClassifier(), TEXT, LABEL, groups=SCOPE, cv=LeaveOneGroupOut())
    error = np.mean(expected != LABEL)
    assert result().summary["methods"]["commonest-class"]["error"] == pytest.approx(error)
    assert f"commonest answer errs on {error:.1%}" in result().recommendation


@pytest.mark.parametrize("settings", [{"strength": 0}, {"zero_shot": True}], ids=str)
def test_another_models_scores_are_adapted_by_the_estimator_under_test(settings):
    """The scores lean far toward one class, as a zero-shot model's do."""
    leaning = expit(np.random.default_rng(0).normal(np.where(LABEL == "technical", 3, 1)))
    own, usual = (
        compare(TEXT, LABEL, SCOPE, methods=[], base_proba=leaning, estimator=ScopeClassifier(**each)).proba
        for each in (settings, {})
    )
    held = SCOPE == "school"
    alone = ScopeClassifier(**settings).adapt(TEXT[held], base_proba=leaning[held])
    np.testing.assert_allclose(own["base-adapted"][held], alone.proba, atol=1e-6)  # 1 − p is rounded
    assert np.abs(own["base-adapted"] - usual["base-adapted"]).max() > 0.01


def test_a_class_is_rare_only_beside_its_fellows():
    def rare(*sizes):
        y = np.repeat(np.arange(len(sizes)), sizes)
        X = np.random.default_rng(0).normal(y)[:, None]
        return compare(X, y, np.arange(100) % 2, methods=[], estimator=ScopeClassifier(strength=0)).summary["rare"]

    assert rare(94, 6) == {"class": "1", "precision": 0.9}
    assert rare(80, 20) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"scopes": None}, "either `scopes` or `times`"),
        ({"times": ROWS["date"]}, "either `scopes` or `times`"),
        ({"scopes": SCOPE[:5]}, "scopes has 5"),
        ({"scopes": "scope"}, "a value for each row"),
        ({"scopes": ["one"] * len(ROWS)}, "at least two scopes"),
        ({"scopes": LABEL}, "only one class"),
        ({"every": "30d"}, "needs `times`"),
        ({"methods": ["svm"]}, "no method 'svm'"),
        ({"methods": ["base"]}, "needs your classifier's answers"),
        ({"base_proba": [0.5]}, "base_proba has 1"),
        ({"rare": "fraud"}, "not one of the model's classes"),
        ({"precision": 90}, "at most 1"),
        ({"max_scopes": 0}, "1 or more"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        compare(TEXT, LABEL, **({"scopes": SCOPE} | arguments))


def test_the_estimator_under_test_keeps_its_settings():
    held, weights = SCOPE == "school", 1 + ROWS.index % 3
    own = ScopeClassifier(C=3.0, strength=0.5, class_weight={"billing": 2, "technical": 1})
    found = compare(TEXT, LABEL, SCOPE, methods=[], estimator=own, sample_weight=weights)
    assert not hasattr(own, "model_") and "C=3.0" in found.summary["estimator"]
    own.fit(TEXT[~held], LABEL[~held], SCOPE[~held], sample_weight=weights[~held])
    np.testing.assert_allclose(found.proba["auto"][held], own.adapt(TEXT[held]).proba, atol=1e-6)  # as above
    assert np.abs(found.proba["flat"] - result().proba["flat"]).max() > 0.05


def test_a_preset_of_the_paper_can_be_the_one_under_test():
    summary = compare(TEXT, LABEL, SCOPE, methods=[], estimator=ScopeClassifier("unseen")).summary
    assert (summary["baseline"], summary["adapted"]) == ("flat", "unseen") == tuple(summary["automation"])
    assert summary["automation"]["unseen"][-1]["error"] == pytest.approx(summary["methods"]["unseen"]["error"])


@pytest.mark.parametrize("last", [LogisticRegression(), LinearSVC()], ids=["probabilities", "hard answers"])
def test_any_other_estimator_is_refitted_for_each_scope_and_adapted(last):
    pipeline = make_pipeline(CountVectorizer(), last)
    found = compare(TEXT, LABEL, SCOPE, methods=[], estimator=pipeline)
    expected = cross_val_predict(pipeline, TEXT, LABEL, groups=SCOPE, cv=LeaveOneGroupOut())
    assert list(found.classes[found.proba["base"].argmax(axis=1)]) == list(expected)
    assert found.summary["adapted"] == "base-adapted" and np.isfinite(found.proba["base-adapted"]).all()


def test_weights_reach_the_last_step_of_a_pipeline():
    pipeline, held, weights = (
        make_pipeline(CountVectorizer(), LogisticRegression()),
        SCOPE == "school",
        1 + ROWS.index % 3,
    )
    found = compare(TEXT, LABEL, SCOPE, methods=[], estimator=pipeline, sample_weight=weights)
    pipeline.fit(TEXT[~held], LABEL[~held], logisticregression__sample_weight=weights[~held])
    np.testing.assert_allclose(found.proba["base"][held], pipeline.predict_proba(TEXT[held]), atol=1e-9)


def test_each_text_is_embedded_once_and_methods_that_read_no_vectors_keep_the_words():
    rows, asked = ROWS[::4].reset_index(drop=True), []

    def embed(texts):
        asked.extend(texts)
        return HashingVectorizer(n_features=8).transform(texts)

    given = {"y": rows["label"], "scopes": rows["scope"], "methods": ["unseen"]}
    by_function = compare(rows["text"], estimator=ScopeClassifier(embeddings=embed), **given)
    assert len(asked) == len(set(asked))
    table = rows[["text"]].assign(vector=list(embed(rows["text"]).toarray()))
    for name, proba in compare(table, **given).proba.items():
        np.testing.assert_allclose(proba, by_function.proba[name], atol=1e-3)  # vectors are in single precision
    assert list(by_function.proba) == ["commonest-class", "flat", "auto", "unseen"]
    assert "only vectors" in compare(table[["vector"]], **given).summary["skipped"]["unseen"]


def test_a_tie_is_not_coloured_as_a_loss(tmp_path):
    tie = compare(TEXT, LABEL, SCOPE, methods=[], estimator=ScopeClassifier(strength=0, C=1.0))
    tie.to_html(tmp_path / "r.html")
    body = (tmp_path / "r.html").read_text(encoding="utf-8").partition("</style>")[2]
    body = re.sub(r"commonest-class</th>.*?</tr>", "", body, flags=re.DOTALL)
    assert tie.summary["recommendation"]["verdict"] == "does not help"
    assert 'id="recommendation"' in body and 'bad"' not in body
