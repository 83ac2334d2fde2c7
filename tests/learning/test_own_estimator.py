"""The user's own scikit-learn classifier as the flat model: it is cloned, rehearsed and adapted."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from pp_scope import InputError, ScopeClassifier, load
from tests.support.blobs import COLUMNS, blobs
from tests.support.topics import topic_rows, training_scopes

cases = pytest.mark.parametrize("case", ["frame", "matrix", "texts"])


@cache
def task(case):
    """The estimator; training's rows, labels and scopes; and a new scope's rows and labels."""
    if case == "texts":
        rows, new = training_scopes([100, 100]), topic_rows("new", [200, 200], 9)
        pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
        return pipeline, rows["text"].tolist(), rows["label"], rows["scope"], new["text"].tolist(), new["label"]
    X, y, scopes, new, truth = blobs(0)
    if case == "matrix":
        return GaussianNB(), X.to_numpy(), y, scopes, new.to_numpy(), truth
    by_name = make_pipeline(make_column_transformer(("passthrough", COLUMNS)), GaussianNB())
    return by_name, X.set_axis(X.index[::-1]), y, scopes, new, truth


@cache
def fitted(case):
    estimator, *training = task(case)[:4]
    return ScopeClassifier(estimator=estimator).fit(*training)


@cases
def test_it_is_cloned_rehearsed_and_adapted(case):
    (estimator, X, y, scopes, new, truth), model = task(case), fitted(case)
    assert not hasattr(estimator, "classes_") and model.estimator_ is not estimator
    held_out = cross_val_predict(estimator, X, y, groups=scopes, cv=LeaveOneGroupOut())
    # A fold keeps a few of its other rows back too, so its model is not quite this one.
    assert model.validation_["flat_error"] == pytest.approx(np.mean(held_out != y), abs=0.03)
    assert model.validation_["adapted_error"] < model.validation_["flat_error"]
    scope = model.adapt(new)
    assert_allclose(scope.flat_proba, model.estimator_.predict_proba(new), atol=1e-12)
    assert np.mean(scope.labels != truth) < np.mean(scope.flat_labels != truth) / 2
    assert "held-out training scope" in scope.health()["basis"]
    parts = scope.explain(0)
    odds = np.log(scope.proba[0].max() / scope.proba[0, scope.classes == parts.attrs["against"]].item())
    assert parts["contribution"].sum() == pytest.approx(odds) and "(base classifier)" in parts["feature"].tolist()


@cases
@pytest.mark.filterwarnings("ignore:the model was fitted with scopes")
def test_it_is_left_out_of_a_file_and_given_again(case, tmp_path):
    model, new = fitted(case), task(case)[4]
    scope = model.adapt(new)
    for saved in (model, scope, scope.predictor):
        saved.save(path := tmp_path / "saved")
        assert_array_equal(load(path, estimator=model.estimator_).predict_proba(new), saved.predict_proba(new))
        with pytest.raises(InputError, match="estimator_ to load"):
            load(path).predict(new)
        with pytest.raises(InputError, match="pass `estimator`"):
            load(path, base=model.estimator_)
        with pytest.raises(InputError, match="must be fitted"):
            load(path, estimator=task(case)[0])
