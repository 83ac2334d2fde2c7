"""A retrained model against the old one."""

import json

import numpy as np
import pytest
from scipy import stats

from pp_scope import ScopeClassifier
from pp_scope.evaluation.switching import switch_verdict
from tests.support.cli import refusal, run
from tests.support.tickets import tickets, trained, training


def verdict(fixed, broken, rows=100, margin=0.0):
    place = np.arange(rows)
    return switch_verdict(place < fixed, place >= rows - broken, margin)["switch"]


def test_with_no_margin_it_is_mcnemars_exact_test():
    for fixed in range(15):
        for broken in range(15):
            assert verdict(fixed, broken) == (stats.binom.cdf(broken, fixed + broken, 0.5) < 0.1)


@pytest.mark.parametrize(("fixes", "margin"), [(0.0, 0.03), (0.02, 0.05), (0.1, 0.05), (0.1, 0.0)])
def test_a_model_that_is_worse_by_the_margin_is_seldom_switched_to(fixes, margin):
    """By enumeration of the trinomial."""
    chances, counts = [fixes, fixes + margin, 1 - 2 * fixes - margin], range(30)
    outcomes = [(f, b, 60 - f - b) for f in counts for b in counts if verdict(f, b, 60, margin)]
    assert outcomes and stats.multinomial.pmf(outcomes, 60, chances).sum() <= 0.1


def test_the_exit_status_says_whether_to_switch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, spoiled = tickets("airline"), training()
    trained().save("good")
    ScopeClassifier("flat", C=1.0).fit(spoiled["text"], np.roll(spoiled["label"], 1)).save("bad")
    rows.drop(columns="label").to_csv("new.csv", index=False)
    rows[["id", "label"]][::2].to_csv("checked.csv", index=False)
    given = "new.csv", "--random-from", "checked.csv"

    found = json.loads(run("versus", "bad", "good", *given, "--json").stdout)
    assert found["rows"] == 100 and found["switch"]
    assert found["new_error"] == np.mean((trained().adapt(rows["text"]).labels != rows["label"])[::2])
    assert "Keep the old model" in run("versus", "good", "bad", *given, status=7).stderr
    run("versus", "good", "good", *given, status=7)
    run("versus", "good", "good", *given, "--margin", 0.03)

    ScopeClassifier("flat", C=1.0).fit(rows["text"], rows["label"]).save("leaky")
    assert "If it was trained on them" in run("versus", "good", "leaky", *given, "--margin", 0.9).stderr
    rows[["id"]].assign(label="").to_csv("checked.csv", index=False)
    assert "labels no row" in run("versus", "good", "bad", *given, status=2).stderr
    assert "--random-from" in refusal("versus", "good", "bad", "new.csv")
