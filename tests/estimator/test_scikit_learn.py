"""scikit-learn's contract, and its tools around the estimator."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_validate
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from pp_scope import InputError, ScopeClassifier


def expected_failures(estimator):
    """A weight is no copy of a row, under any preset. Joint prediction fails one more check by design."""
    reason = "folds and the balancing of classes count rows, so a weight of 3 is not three copies"
    failures = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    if estimator.preset != "flat":
        failures["check_methods_subset_invariance"] = "a row's answer depends on the other rows of its scope"
    return failures


@pytest.mark.filterwarnings("ignore")  # the checks feed odd data on purpose
@parametrize_with_checks(
    [
        ScopeClassifier("flat", C=1.0),
        ScopeClassifier(),
        # Measurements are not local by default, so only this one is sure to adapt on the checks' data.
        ScopeClassifier(C=1.0, strength=0.5, local_columns=slice(None)),
    ],
    expected_failed_checks=expected_failures,
)
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_a_rows_answer_does_depend_on_the_rest_of_its_scope(model, new):
    together, alone = model.predict_proba(new["text"]), model.predict_proba(new["text"][:1])
    assert abs(together[0] - alone[0]).max() > 0
    assert abs(together - model.predict_flat_proba(new["text"])).max() > 0.01


def test_a_clone_is_unfitted_and_keeps_its_parameters_and_routing(model):
    with pytest.raises(NotFittedError):
        clone(model).predict(["a text"])
    with sklearn.config_context(enable_metadata_routing=True):
        original = ScopeClassifier("unseen", local_columns=["fare"]).set_fit_request(scopes="site")
        twin = clone(original)
        assert twin.get_metadata_routing().fit.requests["scopes"] == "site"
    assert twin.get_params() == original.get_params() and twin.local_columns is not original.local_columns


def test_a_base_is_never_refitted_even_in_a_clone(train, new):
    base = make_pipeline(CountVectorizer(), MultinomialNB()).fit(train["text"], train["label"])
    expected, unfitted = base.predict_proba(new["text"]), ScopeClassifier(base=base, strength=0)
    fitted = clone(unfitted).fit(new["text"], new["label"].to_numpy()[::-1])
    assert unfitted.base is fitted.base is base
    for classifier in (unfitted, fitted):
        assert classifier.classes_.tolist() == ["billing", "technical"]
        # a logarithm and its exponential
        np.testing.assert_allclose(classifier.predict_proba(new["text"]), expected, atol=1e-6)


def test_a_search_inside_base_is_refused_and_changes_nothing(train):
    base = make_pipeline(CountVectorizer(), MultinomialNB()).fit(train["text"], train["label"])
    search = GridSearchCV(ScopeClassifier(base=base), {"base__multinomialnb__alpha": [0.1, 10]}, cv=2)
    with pytest.raises(InputError, match="never refitted"):
        search.fit(train["text"], train["label"])
    assert base[-1].alpha == 1 and not [name for name in search.estimator.get_params() if "__" in name]


@pytest.mark.parametrize("names", [("billing", "technical"), (-1, 1), (1, 2)], ids=repr)
def test_a_base_works_where_scikit_learn_hands_on_the_positions_of_the_classes(train, names):
    X, y = train["text"], np.array(names)[(train["label"] == "technical").astype(int)]
    base = make_pipeline(CountVectorizer(), MultinomialNB()).fit(X, y)
    wrapped = ScopeClassifier(base=base, strength=0)
    for voting in ("hard", "soft"):
        ensemble = VotingClassifier([("ours", wrapped)], voting=voting).fit(X, y)
        np.testing.assert_array_equal(ensemble.predict(X), base.predict(X))
    proba = cross_val_predict(wrapped, X, y, cv=2, method="predict_proba")
    np.testing.assert_allclose(proba, base.predict_proba(X), atol=1e-6)  # a logarithm and its exponential


def test_scopes_are_predicted_apart_and_returned_in_row_order(model, new):
    scopes = np.array(["b", "a"] * 30)
    proba = model.predict_proba(new["text"], scopes=scopes)
    for name in "ab":
        np.testing.assert_array_equal(proba[scopes == name], model.adapt(new["text"][scopes == name]).proba)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_grid_search_routes_scopes_to_fit_and_to_score(train, in_pipeline):
    """Two folds of three scopes: one fold holds two scopes, which must be adapted to apart."""
    X, y, scopes = train["text"], train["label"], train["scope"]
    folds, strengths = GroupKFold(2), [0.0, 1.0]
    with sklearn.config_context(enable_metadata_routing=True):
        estimator, name = ScopeClassifier(C=10.0), "strength"
        if in_pipeline:
            estimator = make_pipeline(FunctionTransformer(pd.Series.to_frame), estimator)
            name = "scopeclassifier__strength"
        search = GridSearchCV(estimator, {name: strengths}, cv=folds, error_score="raise")
        search.fit(X, y, groups=scopes, scopes=scopes)
    for fold, (seen, unseen) in enumerate(folds.split(X, y, scopes)):
        by_hand = ScopeClassifier(C=10.0, strength=1.0).fit(X[seen], y[seen], scopes[seen])
        right = [by_hand.adapt(rows["text"]).labels == rows["label"] for _, rows in train.loc[unseen].groupby("scope")]
        assert search.cv_results_[f"split{fold}_test_score"][1] == pd.concat(right).mean()
    assert (search.best_estimator_[-1] if in_pipeline else search.best_estimator_).fitted_with_scopes_


def test_cross_validation_needs_only_the_routing_switch(train):
    given = {"groups": train["scope"], "scopes": train["scope"]}
    with sklearn.config_context(enable_metadata_routing=True):
        # Scoring without its scopes would warn of pooled rows, which is an error here.
        result = cross_validate(
            ScopeClassifier("flat", C=10.0),
            train["text"],
            train["label"],
            cv=GroupKFold(3),
            params=given,
            error_score="raise",
        )
    assert (result["test_score"] > 0.5).all()


def test_a_vocabulary_in_front_drops_unseen_words_and_hashing_keeps_them(train, new):
    def unseen(vectoriser):
        pipeline = make_pipeline(vectoriser, ScopeClassifier(strength=1.0)).fit(train["text"], train["label"])
        scope = pipeline[-1].adapt(pipeline[0].transform(new["text"]))
        np.testing.assert_array_equal(pipeline.predict(new["text"]), scope.labels)
        return scope.summary()["unseen_features"]

    assert unseen(CountVectorizer()) == 0
    assert unseen(HashingVectorizer(n_features=2**16, alternate_sign=False, norm=None)) > 5
