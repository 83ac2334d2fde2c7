"""A saved predictor among scikit-learn's tools, threads and processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from pp_scope import InputError, load


@pytest.fixture
def saved(model, new, tmp_path):
    model.adapt(new["text"]).predictor.save(tmp_path / "served")
    return tmp_path / "served"


def test_it_is_a_fitted_classifier_that_nothing_refits(saved, new):
    predictor, X, y = load(saved), new["text"], new["label"]
    proba = predictor.predict_proba(X)
    check_is_fitted(predictor)
    assert is_classifier(predictor) and predictor.score(X, y) == np.mean(predictor.predict(X) == y)
    assert get_scorer("neg_log_loss")(predictor, X, y) == pytest.approx(-log_loss(y, proba))  # to rounding
    assert get_scorer("roc_auc")(predictor, X, y) == roc_auc_score(y, proba[:, 1])
    pipeline = make_pipeline(FunctionTransformer(pd.Series.to_frame), predictor)
    for each in (pipeline, clone(pipeline).fit(X, y[::-1])):
        np.testing.assert_array_equal(each.predict_proba(X), proba)
    np.testing.assert_allclose(cross_val_predict(predictor, X, y, cv=2, method="predict_proba"), proba, atol=1e-12)
    assert CalibratedClassifierCV(predictor, cv=2).fit(X, y).classes_.tolist() == ["billing", "technical"]
    assert "Predictor(2 classes" in pipeline._repr_html_()
    with pytest.raises(InputError, match="never refitted"):
        pipeline.set_params(predictor__C=1)


def test_threads_share_one_from_its_first_call(saved, new):
    alone, shared = load(saved), load(saved)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda text: shared.predict_proba([text]), new["text"]))
    np.testing.assert_array_equal(found, [alone.predict_proba([text]) for text in new["text"]])


SERVE = """
import multiprocessing, sys, joblib, pp_scope

def serve(text):
    return predictor.predict_proba([text])[0, 0]

for predictor in (pp_scope.load(sys.argv[1]), joblib.load(sys.argv[2])):
    print(serve("a double charge"))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(serve, ["a double charge"]).get(60))
assert not {"jax", "sklearn"} & set(sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_it_survives_joblib_and_a_fork_and_needs_neither_jax_nor_scikit_learn(saved, tmp_path):
    expected = (predictor := load(saved)).predict_proba(["a double charge"])[0, 0]
    joblib.dump(predictor, tmp_path / "pickled")
    result = subprocess.run([sys.executable, "-c", SERVE, saved, tmp_path / "pickled"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert list(map(float, result.stdout.split())) == [expected] * 3


FORK = """
import multiprocessing, pp_scope

def adapt():
    return model.adapt(["fare miles", "gate radio"] * 3).status

model = pp_scope.ScopeClassifier(strength=1.0).fit(["a fare", "a gate"] * 5, [0, 1] * 5)
adapt()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(adapt).get(60)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_child_forked_after_adapting_says_what_to_do_and_does_not_hang():
    result = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True)
    assert "get_context('spawn')" in result.stderr.splitlines()[-1]
