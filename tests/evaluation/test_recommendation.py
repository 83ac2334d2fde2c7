"""The advice, on predictions whose number of mistakes in each scope is set by hand."""

import numpy as np
import pytest

from pp_scope.evaluation.result import summarise
from pp_scope.evaluation.scoring import Marked

ROWS = 500
FLAT = [100, 110, 90, 100, 105]


def scored(mistakes, confidence=None, rare=None):
    count, marked = len(mistakes["flat"]), {}
    truth = np.arange(count * ROWS) % 2
    for name, counts in ({"commonest-class": [ROWS // 2] * count} | mistakes).items():
        sure = np.full(len(truth), (confidence or {}).get(name, 0.8))
        chosen = np.eye(2, dtype=bool)[truth ^ np.greater.outer(counts, range(ROWS)).ravel()]
        proba = abs(~chosen - sure[:, None])
        marked[name] = Marked(np.eye(2)[truth], np.ones(len(truth)), chosen, proba, sure)
    statuses = dict.fromkeys(marked, "ok")
    scopes = [{"name": f"s{number}", "rows": ROWS, "methods": statuses} for number in range(count)]
    return summarise(scopes, marked, ["honest", "fraud"], False, rare, "auto")


def recommend(summary):
    return summary["recommendation"]


@pytest.mark.parametrize(
    ("auto", "verdict", "method", "action"),
    [
        ([60, 75, 50, 65, 70], "helps", "auto", "Use the preset auto."),
        ([40, 130, 60, 120, 70], "unclear", "auto", "Try the preset auto"),
        ([130, 140, 120, 135, 130], "does not help", "flat", "Use the preset flat."),
        (FLAT, "does not help", "flat", "Use the preset flat."),
        ([99, 111, 89, 100, 105], "does not help", "flat", "Use the preset flat."),
    ],
)
def test_the_verdict(auto, verdict, method, action):
    advice = recommend(scored({"flat": FLAT, "auto": auto}))
    assert (advice["verdict"], advice["method"]) == (verdict, method)
    assert advice["reasons"][-1].startswith(action)
    assert (advice["headline"] == "Adapting does not help here") == (verdict == "does not help")


def test_models_that_lose_to_the_commonest_class_are_not_recommended():
    advice = recommend(scored({"flat": [320, 330, 310, 325, 315], "auto": [300, 305, 295, 300, 290]}))
    assert advice["method"] == "commonest-class" and advice["reasons"][-1].startswith("Use none of these models")


def test_one_scope_proves_nothing():
    advice = recommend(scored({"flat": [100], "auto": [10]}))
    assert advice["verdict"] == "unclear" and "no interval" in advice["reasons"][1]


@pytest.mark.parametrize(("tsvm", "method"), [([20, 25, 15, 20, 25], "tsvm"), ([10, 120, 20, 90, 30], "auto")])
def test_a_peer_is_recommended_only_if_its_lead_holds(tsvm, method):
    advice = recommend(scored({"flat": FLAT, "auto": [60, 75, 50, 65, 70], "tsvm": tsvm}))
    assert advice["method"] == method
    assert "The lowest error is that of tsvm" in advice["reasons"][-2]


def test_with_base_probabilities_the_question_is_about_them():
    base = [30, 35, 30, 25, 30]
    summary = scored({"base": base, "base-adapted": base, "flat": FLAT, "auto": [60, 75, 50, 65, 70]})
    advice = recommend(summary)
    assert advice["method"] == "base" and advice["reasons"][-1] == "Keep your classifier as it is."
    assert summary["methods"]["base-adapted"]["fixed"] == 0


def test_worse_probabilities_and_the_rare_class_are_mentioned():
    summary = scored(
        {"flat": FLAT, "auto": [60, 75, 50, 65, 70]}, {"auto": 0.9999}, {"class": "fraud", "precision": 0.9}
    )
    reasons = " ".join(recommend(summary)["reasons"])
    assert "log loss rose" in reasons and "For the class fraud" in reasons


def test_the_worst_scopes_are_those_most_harmed():
    assert scored({"flat": FLAT, "auto": [60, 115, 120, 90, 70]})["worst_scopes"][:3] == ["s2", "s1", "s3"]
