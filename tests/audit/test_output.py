"""The audit judges what the user gets, and a network that the user edited gives an ordinary scope."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

from pp_scope import InputError, ScopeClassifier, infer, load
from pp_scope.audit.evidence import Output
from pp_scope.learning.plan import Calibration
from tests.support.tickets import tickets, trained

TEXTS = tickets("airline")["text"].tolist()[:14]
QUICK = {"draws": 8, "warmup": 0, "method": "gibbs"}


def test_the_probabilities_are_set_against_enumeration_under_the_same_map():
    scope = trained().adapt(TEXTS, class_mix=[0.3, 0.7])
    calibration, result = scope.predictor.calibration, scope.audit(method="gibbs")
    exact = np.log(infer(scope.network, "exact").proba)
    wanted = softmax(exact / calibration.temperature + calibration.final_offset, axis=1)
    assert result.verdict == "agree" and calibration.temperature > 1 and np.any(calibration.final_offset)
    assert result.max_gap == pytest.approx(np.abs(scope.proba - wanted).max())


@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:1]], ids=["adapted", "left flat"])
def test_swapped_columns_disagree(texts):
    scope = trained().adapt(texts)
    scope.proba = scope.proba[:, ::-1]
    assert scope.audit(**QUICK).verdict == "disagree"


def test_a_fault_in_applying_the_map_disagrees_even_on_a_sample_of_the_rows(monkeypatch):
    monkeypatch.setattr(Calibration, "after", lambda self, logits, weights: logits * 3)
    result = trained().adapt(TEXTS).audit(rows=10, **QUICK)
    assert result.verdict == "disagree" and "does not follow" in result.reasons[0]


def test_a_wrong_label_in_the_table_disagrees():
    run = trained().adapt_each(TEXTS, ["a"] * len(TEXTS))
    table = run.to_frame()
    assert run["a"].audit(table=table, **QUICK).verdict == "inconclusive"
    table.loc[3, "prediction"] = next(name for name in run.classes if name != table.loc[3, "prediction"])
    assert run["a"].audit(table=table, **QUICK).reasons[0].endswith("positions: 3.")


def test_monte_carlo_error_passes_through_the_map_as_its_derivative_does():
    marginals, step = np.array([[0.02, 0.98], [0.6, 0.4]]), np.array([1e-7, -1e-7])
    output = Output(np.array([[3.0], [2.0]]), np.array([0.0, 0.5]))
    before, after = (softmax(np.log(p) / [[3], [2]] + output.offsets, axis=1) for p in (marginals, marginals + step))
    assert_allclose(
        output.error(marginals, np.full((2, 2), 1e-7), before, np.arange(2)), abs(after - before), rtol=1e-4
    )


def test_an_edited_prior_reaches_the_labels_the_predictor_and_the_audit(tmp_path):
    plain = trained().adapt(TEXTS)
    assert_array_equal(trained().adapt(TEXTS, edit=lambda network: network).proba, plain.proba)
    word = int(plain.network.local_features[[0]].indices[0])

    def in_place(network):
        network.prior_mean[word] = 3.0
        return network

    scope = trained().adapt(TEXTS, edit=in_place)
    assert scope.status == "ok" and scope.network.design.mean[word, 1] == 3 and scope.proba[0, 1] > plain.proba[0, 1]
    assert scope.audit(method="gibbs").verdict == "agree" and 0 < scope.health()["expected_error"] < 1
    scope.save(tmp_path / "scope")
    assert load(tmp_path / "scope").predict_proba(TEXTS[:1])[0, 1] > plain.predict_proba(TEXTS[:1])[0, 1]


def test_an_edit_may_add_features(tmp_path):
    def same_sender(network):
        column = sparse.csr_array((np.arange(network.n_rows) < 4)[:, None] * 1.0)
        features, variance = sparse.hstack([network.local_features, column]), np.append(network.prior_variance, 0.05)
        return network.replace(local_features=features, prior_variance=variance, prior_mean=0.0)

    scope = trained().adapt(TEXTS, edit=same_sender)
    assert "(added feature 0)" in set(scope.explain(0)["feature"]) & set(scope.features()["feature"])
    assert scope.explain(0).attrs["score"] == pytest.approx(abs(np.diff(np.log(scope.proba[0]))[0]))
    assert scope.predict_proba(TEXTS).shape == scope.proba.shape
    scope.report(tmp_path / "report.html", TEXTS)


def test_an_offset_in_the_scores_is_served_too():
    given = pd.DataFrame({"a": [0.6, 0.2], "b": [0.4, 0.8]})
    scope = ScopeClassifier().adapt(["x", "y"], base_proba=given, edit=lambda n: n.with_scores(n.global_scores + 1))
    assert_allclose(scope.proba, softmax(np.log(given) + np.array([-1, 1]), axis=1))
    assert_allclose(scope.predict_proba(["x", "y"], given), scope.proba)


@pytest.mark.parametrize("edit", [3, lambda network: None, lambda network: type(network)([0.0], [[1.0]])])
def test_a_bad_edit_is_refused(edit):
    with pytest.raises(InputError, match="`edit`"):
        trained().adapt(TEXTS, edit=edit)
