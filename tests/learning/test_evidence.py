"""The network is neutral about the class mix, and its strength is earned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from comparisons.data import corpus
from pp_scope import ScopeClassifier, load
from pp_scope.learning import words
from tests.support.topics import error, mends_beyond_chance, topic_rows, training_scopes, word


def fitted(rows, **arguments):
    return ScopeClassifier().fit(rows["text"], rows["label"], **arguments)


@pytest.mark.parametrize("counts", [[300, 300], [480, 120], [240, 120, 120, 60, 60], [30] * 40])
def test_coupling_mends_rows_and_leaves_the_mix_alone_for_any_number_of_classes(counts):
    new = topic_rows("new", counts, 9, shared=0.2)
    model = fitted(topic_rows("a", [60] * len(counts), 0, shared=0.2))
    given = pd.DataFrame(model.predict_flat_proba(new["text"]), columns=model.classes_)
    scope = ScopeClassifier().adapt(new["text"], base_proba=given)
    assert mends_beyond_chance(scope, new)
    assert_allclose(scope.proba.mean(axis=0), given.mean(), atol=0.01)  # the search for offsets stops about here


def test_novelty_is_the_intraclass_correlation_of_a_words_side():
    train, new = topic_rows("a", [40, 40], 0), topic_rows("new", [30, 30], 1)
    here, there = (rows["text"].str.split().map(set).explode().value_counts() for rows in (new, train))
    total = here.add(there, fill_value=0)
    t = total[total > 1]
    a = here.reindex(t.index, fill_value=0)
    share = a.sum() / t.sum()
    excess = ((a - share * t) ** 2 / (t * share * (1 - share)) - 1) / (t - 1)
    assert fitted(train).adapt(new["text"]).novelty == pytest.approx(np.average(excess, weights=t))


def test_a_new_scope_is_coupled_more_strongly_than_a_familiar_one():
    model = fitted(topic_rows("a", [200, 200], 0, shared=0.25))
    same, new = (model.adapt(topic_rows(name, [500, 500], 1, shared=0.25)["text"]) for name in ("a", "new"))
    assert same.novelty < 0.01 and new.novelty > 0.2
    assert new.network.coupling_strength > 2 * same.network.coupling_strength


def test_held_out_scopes_earn_strength_where_new_words_follow_the_classes_and_lose_it_where_they_do_not():
    def paired(rows):
        """Each row shares a dozen words with one row of the other class, as a complaint might with its reply."""
        pairs = rows["scope"] + rows.groupby(["scope", "label"]).cumcount().astype(str)
        return rows.assign(text=rows["text"] + [" " + " ".join(word(pair, at) for at in range(12)) for pair in pairs])

    useful, misleading = training_scopes([200, 200]), paired(training_scopes([200, 200], shared=0.2, own=0.0))
    models = [fitted(rows, scopes=rows["scope"]) for rows in (useful, misleading)]
    helped, harmed = (model.validation_ for model in models)
    assert helped["held_out"] == "scopes" and helped["scopes"] == 3 and helped["rows"] == 1200
    assert helped["adapted_error"] < helped["flat_error"]
    new = topic_rows("new", [200, 200], 9)["text"]
    assert models[0].adapt(new).network.coupling_strength > 1.3 * fitted(useful).adapt(new).network.coupling_strength
    assert harmed["adapted_error"] <= harmed["flat_error"] + 0.01
    later = paired(topic_rows("new", [200, 200], 9, shared=0.2, own=0.0))
    scope, truth = models[1].adapt(later["text"]), later["label"]
    assert scope.network.coupling_strength < models[0].adapt(new).network.coupling_strength / 4
    assert np.mean(scope.labels != truth) <= np.mean(scope.flat_labels != truth) + 0.01


def test_a_steady_uneven_mix_is_learned_from_dates_and_kept_in_the_file(tmp_path):
    rates = {"shared": 0.04, "own": 0.0}
    rows, new = topic_rows("a", [1020, 180], 0, **rates), topic_rows("a", [850, 150], 1, **rates)
    model = fitted(rows, times=pd.date_range("2025-01-01", periods=len(rows), freq="h"))
    assert model.validation_["held_out"] == "windows"
    scope = model.adapt(new["text"])
    assert mends_beyond_chance(scope, new)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert again.validation_ == model.validation_
    assert_array_equal(again.adapt(new["text"]).proba, scope.proba)
    assert again.adapt(new["text"]).health() == scope.health()


def test_a_weak_model_is_not_drawn_to_a_mix_that_its_scopes_do_not_share(data_dir):
    """Three events train. Drawing to their mix would give most of the fourth's rows to one class."""
    rows = corpus("crisis_tweets")
    *before, event = sorted(rows["scope"].unique())[-5:-1]
    train, new = rows[rows["scope"].isin(before)], rows[rows["scope"] == event]
    scope = fitted(train, scopes=train["scope"]).adapt(new["text"])
    assert error(scope.labels, new) <= error(scope.flat_labels, new) + 0.02


def test_steady_training_scopes_do_not_force_their_mix_on_a_lopsided_scope():
    rows, new = training_scopes([200, 200], shared=0.25), topic_rows("new", [570, 30], 9, shared=0.25)
    scope = fitted(rows, scopes=rows["scope"]).adapt(new["text"])
    assert error(scope.labels, new) <= error(scope.flat_labels, new)


def test_an_objection_gives_flat_probabilities_and_its_reason_unless_the_user_gave_evidence(monkeypatch):
    model, new = fitted(topic_rows("a", [200, 200], 0)), topic_rows("new", [500, 500], 1)
    monkeypatch.setattr(words, "_MOST_CHANGED", 0.0)
    scope = model.adapt(new["text"])
    assert scope.status.startswith("backed off: adapting would have overturned")
    assert_array_equal(scope.proba, scope.flat_proba)
    assert any("not adapted" in alert for alert in scope.health()["alerts"])
    assert model.adapt(new["text"], class_mix={"c000": 1, "c001": 1}).status == "ok"


def test_class_weights_multiply_the_odds_and_leave_the_confidence_honest():
    rows, new = topic_rows("a", [100, 100], 0), topic_rows("new", [100, 100], 1)
    plain = fitted(rows).adapt(new["text"])
    weighted = ScopeClassifier(class_weight={"c001": 5}).fit(rows["text"], rows["label"]).adapt(new["text"])
    for name in ("flat_proba", "proba"):
        assert_allclose(getattr(weighted, name), softmax(np.log(getattr(plain, name) * [1, 5]), axis=1), atol=1e-6)
    assert_allclose(weighted.confidence, plain.proba[np.arange(200), weighted.proba.argmax(axis=1)], atol=1e-6)


def test_gibbs_sampling_reports_the_same_probabilities_even_where_rows_are_certain():
    rows, new = training_scopes([100, 100], shared=0.4), topic_rows("new", [150, 150], 9, shared=0.4)
    model = fitted(rows, scopes=rows["scope"])
    fast, sampled = (model.adapt(new["text"], method=method) for method in ("ep", "gibbs"))
    assert_allclose(sampled.proba, fast.proba, atol=0.05)  # the audit's tolerance
    odds = abs(np.diff(np.log(sampled.proba[0]))[0])
    assert sampled.explain(0).attrs["score"] == pytest.approx(odds, abs=1e-6)


def test_a_class_that_only_one_training_scope_has_does_not_make_the_model_timid():
    counts = {"a": [100, 100, 0], "b": [100, 100, 0], "c": [20, 20, 160]}
    rows = pd.concat([topic_rows(name, own, seed, shared=0.4) for seed, (name, own) in enumerate(counts.items())])
    scope = fitted(rows, scopes=rows["scope"]).adapt(topic_rows("new", [100, 100, 100], 9, shared=0.4)["text"])
    assert scope.confidence.mean() > scope.flat_proba.max(axis=1).mean() - 0.05
