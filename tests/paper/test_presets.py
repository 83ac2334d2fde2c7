"""The presets against the paper's formulas, worked out here with scikit-learn's vectoriser and dense algebra."""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss

from pp_scope import InputError, ScopeClassifier, infer, load
from pp_scope.learning.paper import C_GRID
from tests.support.tickets import tickets, training

PRESETS = ("paper-flat", "paper-flat-global", "unseen", "unseen-fc", "context")
TRAIN, NEW, VALIDATION = training(), tickets("airline"), tickets("clinic")


def fitted(preset, validation=None, **settings):
    return ScopeClassifier(preset, **settings).fit(TRAIN["text"], TRAIN["label"], validation=validation)


def bag(texts):
    vectoriser = CountVectorizer(token_pattern="[a-z0-9]+")
    counts = vectoriser.fit_transform(texts).toarray()
    return pd.DataFrame(counts, columns=vectoriser.get_feature_names_out())


def normalised(counts):
    values = np.log(counts.clip(lower=1)) + (counts > 0)
    return values.div(np.linalg.norm(values, axis=1), axis=0)


@cache
def gamma(C):
    """Section 3.1's MAP estimate under Eq. 1. The log-odds are 2γ·x, so C is a prior variance of C/4."""
    x, y = normalised(bag(TRAIN["text"])), np.where(TRAIN["label"] == "technical", 1, -1)
    signed = x.to_numpy() * y[:, None]

    def objective(weights):
        margins = 2 * signed @ weights
        value = np.logaddexp(0, -margins).sum() + 2 * weights @ weights / C
        return value, 4 * weights / C - 2 * expit(-margins) @ signed

    best = minimize(objective, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B", tol=1e-14)
    return pd.Series(best.x, x.columns)


def scores(words, weights):
    return normalised(words).reindex(columns=weights.index, fill_value=0) @ weights


def test_flat_is_logistic_regression_on_length_normalised_words():
    proba = fitted("paper-flat", C=10).predict_proba(NEW["text"])
    # Two optimisers, of which scikit-learn's stops at a gradient of 1e-6.
    np.testing.assert_allclose(proba[:, 1], expit(2 * scores(bag(NEW["text"]), gamma(10))), atol=1e-3)


def test_global_words_are_those_in_more_than_eight_rows():
    rows = (bag(TRAIN["text"]) > 0).sum()
    assert (rows == 8).any() and (rows == 9).any()
    assert set(fitted("paper-flat-global").model_.flat.linear.features.names) == set(rows.index[rows > 8])


@pytest.mark.parametrize(("most", "least"), [(0, 1), (2, 2), (8, 10)])
def test_local_words_are_rare_in_training_and_frequent_in_the_scope(most, least):
    scope = fitted("unseen", options={"max_train_rows": most, "min_scope_rows": least}).adapt(NEW["text"])
    here = (bag(NEW["text"]) > 0).sum()
    before = (bag(TRAIN["text"]) > 0).sum().reindex(here.index, fill_value=0)
    assert set(scope.local_names) == set(here.index[(before <= most) & (here >= least)])


@pytest.mark.parametrize("preset", ["unseen", "unseen-fc"])
def test_the_network_is_equation_2_as_printed(preset):
    scope = fitted(preset, C=10, options={"variance": 0.3, "max_train_rows": 25}).adapt(NEW["text"])
    network, words, local = scope.network, bag(NEW["text"]), scope.local_names
    assert scope.training_counts.any()
    assert not network.centre and not network.has_intercept and not network.prior_mean.any()
    np.testing.assert_allclose(network.local_features.toarray(), normalised(words)[local], rtol=1e-12)
    expected = 0.3 if preset == "unseen" else 0.3 / (words[local] > 0).sum()
    np.testing.assert_allclose(network.prior_variance, expected, rtol=1e-12)
    global_words = gamma(10).drop(local, errors="ignore")
    np.testing.assert_allclose(network.global_scores, scores(words, global_words), atol=2e-3)  # as for Flat


def test_a_tiny_scope_gets_the_enumerated_answer():
    scope = fitted("context", C=10).adapt(NEW["text"][:12])
    exact = infer(scope.network, "exact").proba
    assert np.abs(exact - scope.flat_proba).max() > 0.05
    # At the default ρ = 0.5, EP is typically within 0.01 of enumeration on ambiguous rows.
    np.testing.assert_allclose(scope.proba, exact, atol=0.02)


def contexts(texts):
    found = {}
    for words in map(CountVectorizer(token_pattern="[a-z0-9]+").build_analyzer(), texts):
        for place, word in enumerate(words):
            for side in (words[max(place - 3, 0) : place], words[place + 1 : place + 4]):
                pairs = [" ".join(side[i : i + 2]) for i in range(len(side) - 1)]
                found.setdefault(word, Counter()).update(side + pairs)
    return pd.DataFrame(found).T.fillna(0)


def test_context_means_are_a_ridge_regression_on_neighbouring_words():
    def unit(counts):
        return counts.div(np.maximum(np.linalg.norm(counts, axis=1), 1), axis=0).to_numpy()

    counts = contexts(TRAIN["text"])
    totals = counts.sum()
    assert totals.min() < 10 and totals.max() > 250
    kept = totals.index[(totals >= 10) & (totals <= 250)]
    m = unit(counts[kept])
    w = np.linalg.solve(m.T @ m + 0.1 * np.eye(len(kept)), m.T @ gamma(10)[counts.index].to_numpy())

    scope = fitted("context", C=10).adapt(NEW["text"])
    expected = unit(contexts(NEW["text"]).reindex(index=scope.local_names, columns=kept, fill_value=0)) @ w
    assert np.abs(expected).max() > 0.2
    np.testing.assert_allclose(scope.network.prior_mean, expected, atol=5e-3)  # γ's error, through the ridge


def test_validation_chooses_the_prior_with_the_least_log_loss():
    def loss(model):
        return log_loss(VALIDATION["label"], model.predict_proba(VALIDATION["text"]))

    pair = VALIDATION["text"], VALIDATION["label"]
    best = min(C_GRID, key=lambda C: loss(fitted("paper-flat", C=C)))
    chosen = fitted("unseen-fc", pair)
    paper = chosen.model_.paper
    assert best == paper.C and paper.variance > 0
    for factor in (0.5, 2):
        assert loss(chosen) < loss(fitted("unseen-fc", C=best, options={"variance": factor * paper.variance}))


def test_a_validation_scope_that_adapting_harms_turns_it_off():
    contrary = VALIDATION["label"].map({"billing": "technical", "technical": "billing"})
    assert fitted("unseen-fc", (VALIDATION["text"], contrary), C=10).model_.paper.variance == 0


@pytest.mark.parametrize("preset", PRESETS[2:])
def test_the_defaults_learn_new_jargon_without_validation(preset):
    scope = fitted(preset).adapt(NEW["text"])
    assert scope.status == "ok"
    assert np.mean(scope.labels != NEW["label"]) < np.mean(scope.flat_labels != NEW["label"])


def test_too_much_variance_gives_the_whole_scope_one_label():
    """The reason why the default centres its features. If this stops, the preset is no longer as printed."""
    scope = fitted("unseen", C=10, options={"max_train_rows": len(TRAIN)}).adapt(NEW["text"][:16])
    # By enumeration: so far past the critical variance, whether EP settles depends on rounding.
    collapsed = infer(scope.network.with_strength(50), "exact").proba.argmax(axis=1)
    assert len(set(scope.flat_labels)) == 2 and len(set(collapsed)) == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_a_saved_preset_predicts_the_same(preset, tmp_path):
    model = fitted(preset)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(NEW["text"]), model.predict_proba(NEW["text"]))


def test_serving_a_row_alone_agrees_with_the_joint_answer():
    scope = fitted("context", options={"max_train_rows": 8}).adapt(NEW["text"])
    # A row served alone also feels its own pull on the weights, which can tip only the closest calls.
    assert np.mean(scope.predict(NEW["text"]) == scope.labels) > 0.98


def test_three_classes_keep_their_own_new_words():
    cues = {"a": "apple", "b": "brick", "c": "cloud"}
    texts = [f"{cue} filler{i}" for cue in cues.values() for i in range(10)]
    model = ScopeClassifier("context").fit(texts, np.repeat(list(cues), 10))
    scope = model.adapt([f"{cue} new{label}" for label, cue in cues.items() for _ in range(4)] + ["newb", "newc"])
    assert list(scope.labels[-2:]) == ["b", "c"]


@pytest.mark.parametrize("texts", [[""], ["refund"], ["refund zzz", "", "error qqq"]])
def test_a_scope_with_no_local_word_is_flat(texts):
    scope = fitted("context").adapt(texts)
    np.testing.assert_allclose(scope.proba, scope.flat_proba, atol=1e-12)


@pytest.mark.parametrize(
    ("preset", "options", "cause"),
    [
        ("paper-flat", {"variance": 1}, "has no option 'variance'"),
        ("unseen", {"variance": -1}, "0 or more"),
        ("unseen", {"min_scope_rows": 0}, "1 or more"),
        ("unseen", {"norm": "l2"}, "one of 'length'"),
        ("context", {"meta_features": "shape"}, "a list"),
        ("context", {"meta_features": ["colour"]}, "got 'colour'"),
        ("context", {"meta_features": [{"cities": "Paris"}]}, "list of strings"),
        ("paper-flat-global", {"min_train_rows": 10_000}, "no word or feature"),
    ],
)
def test_a_bad_option_is_named(preset, options, cause):
    with pytest.raises(InputError, match=cause):
        fitted(preset, options=options)


def test_context_needs_texts():
    with pytest.raises(InputError, match="needs texts"):
        ScopeClassifier("context").fit(np.eye(4), [0, 1, 0, 1])
