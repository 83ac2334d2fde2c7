"""A predictor among scikit-learn's tools, and without them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from pp_scope import ScopeClassifier
from tests.support.blobs import blobs, model, tagger, tags_of

X, Y, SCOPES, NEW, TRUTH = blobs(0)
BARE = """
import json, sys

class Absent:
    def find_spec(self, name, *where):
        if name in ("sklearn", "jax"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import pandas as pd, pp_scope

rows = pd.DataFrame(json.load(sys.stdin))
print(json.dumps([pp_scope.load(path).predict_proba(rows).tolist() for path in sys.argv[1:]]))
"""


def test_predictors_of_measurements_need_neither_scikit_learn_nor_jax(tmp_path):
    bent = ScopeClassifier("flat").fit(X, (X["x0"] - X["x0"].median()).abs() > 1)
    predictors = [each.adapt(NEW).predictor for each in (model(0), tagger(0), bent)]
    assert predictors[0].placer and bent.model_.flat.bends
    for number, predictor in enumerate(predictors):
        predictor.save(tmp_path / str(number))
    command, rows = [sys.executable, "-c", BARE, *"012"], json.dumps(NEW[:5].to_dict("list"))
    served = json.loads(subprocess.check_output(command, cwd=tmp_path, input=rows, text=True))
    for found, predictor in zip(served, predictors, strict=True):
        assert_allclose(found, predictor.predict_proba(NEW[:5]), atol=1e-12)


def test_a_predictor_scores_in_a_pipeline_with_metadata_routing():
    predictor, weights = model(0).adapt(NEW).predictor, np.arange(len(TRUTH))
    labels = np.where(weights < 60, (TRUTH + 1) % 4, TRUTH)
    right = predictor.predict(NEW) == labels
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), predictor).fit(NEW, labels)
        assert pipeline.score(NEW, labels) == pytest.approx(right.mean())
        assert pipeline.score(NEW, labels, sample_weight=weights) == pytest.approx(np.average(right, weights=weights))


def test_a_predictor_of_exactly_two_tags_is_scored_by_roc_auc():
    predictor, truth = tagger(0).adapt(NEW).predictor, tags_of(TRUTH).astype(int)
    assert get_scorer("roc_auc")(predictor, NEW, truth) == pytest.approx(
        roc_auc_score(truth, predictor.predict_proba(NEW))
    )
    assert not hasattr(model(0).adapt(NEW).predictor, "decision_function")
