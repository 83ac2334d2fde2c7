"""A retrained model against the old one."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pp_scope import ScopeClassifier
from pp_scope.evaluation.scoring import highest_mean
from tests.support.cli import refusal, run
from tests.support.tickets import tickets, trained, training


def verdict(fixed, broken, rows=100, margin=0.0):
    place = np.arange(rows)
    return highest_mean(1.0 * (place >= rows - broken) - (place < fixed), np.ones(rows), 0.9) < margin


def test_with_no_margin_it_is_mcnemars_exact_test():
    for fixed in range(12):
        for broken in range(6):
            assert verdict(fixed, broken) == (stats.binom.cdf(broken, fixed + broken, 0.5) < 0.1)


@pytest.mark.parametrize(("fixes", "margin"), [(0.0, 0.04), (0.02, 0.05), (0.1, 0.05), (0.1, 0.0)])
def test_a_model_that_is_worse_by_the_margin_is_seldom_switched_to(fixes, margin):
    """By enumeration of the trinomial."""
    chances = [fixes, fixes + margin, 1 - 2 * fixes - margin]
    possible = [(f, b, 60 - f - b) for f in range(30) for b in range(30)]
    outcomes = [
        each for each in possible if stats.multinomial.pmf(each, 60, chances) > 1e-4 and verdict(*each[:2], 60, margin)
    ]
    assert (
        outcomes and stats.multinomial.pmf(outcomes, 60, chances).sum() <= 0.1 - 0.005
    )  # The outcomes left out are less likely than that.


def test_labels_count_by_the_size_of_their_scope(tmp_path, monkeypatch):
    """The new model is better in four small scopes, which have most of the labels, and far worse in the large one."""
    monkeypatch.chdir(tmp_path)
    random, scopes = np.random.default_rng(0), np.repeat(["large", *"abcd"], [5000, 60, 60, 60, 60])
    y = random.integers(2, size=len(scopes))
    blur = np.where((scopes == "large")[:, None], [0.25, 0.6], [9, 0.1])
    rows = pd.DataFrame(random.normal(y[:, None] - 0.5, blur), columns=["u", "v"]).assign(scope=scopes, label=y)
    errors = {}
    for name, column in (("old", "u"), ("new", "v")):
        model = ScopeClassifier("flat").fit(pd.DataFrame({column: random.normal(y[:400] - 0.5, 0.25)}), y[:400])
        model.save(name)
        errors[name] = model.predict_flat_proba(rows[[column]]).argmax(axis=1) != y
    rows.drop(columns="label").to_csv("new.csv", index_label="id")
    drawn = rows.groupby("scope").sample(30, random_state=0)
    drawn[["scope", "label"]].to_csv("checked.csv", index_label="id")
    assert errors["new"].mean() > 3 * errors["old"].mean()
    assert errors["new"][drawn.index].mean() < errors["old"][drawn.index].mean() / 3

    told = run(
        "versus", "old", "new", "new.csv", "--scope", "scope", "--random-from", "checked.csv", "--json", status=7
    )
    for name, wrong in errors.items():
        expected = np.average(wrong[drawn.index], weights=np.where(drawn["scope"] == "large", 5000, 60))
        assert json.loads(told.stdout)[f"{name}_error"] == pytest.approx(expected)


@pytest.mark.parametrize("leaked", [0, 40, 100])
def test_a_model_of_measurements_that_was_trained_on_the_checked_rows_is_found(tmp_path, monkeypatch, leaked):
    monkeypatch.chdir(tmp_path)
    y = np.arange(400) % 2
    rows = pd.DataFrame(np.random.default_rng(0).normal(y[:, None], 1, (400, 3)), columns=list("uvw"))
    rows[:100].to_csv("new.csv", index_label="id")
    pd.DataFrame({"label": y[:100]}).to_csv("checked.csv", index_label="id")
    ScopeClassifier("flat").fit(rows[250:], y[250:]).save("old")
    ScopeClassifier("flat").fit(rows[100 - leaked :], y[100 - leaked :]).save("new")
    said = run("versus", "old", "new", "new.csv", "--random-from", "checked.csv", "--margin", 0.9).stderr
    assert (f"the new model had {leaked}% of the labelled rows" in said) == bool(leaked)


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
    assert found["new_error"] == pytest.approx(np.mean((trained().adapt(rows["text"]).labels != rows["label"])[::2]))
    assert "Keep the old model" in run("versus", "good", "bad", *given, status=7).stderr
    run("versus", "good", "good", *given, status=7)
    run("versus", "good", "good", *given, "--margin", 0.03)

    ScopeClassifier("flat", C=1.0).fit(rows["text"], rows["label"]).save("leaky")
    assert "If either was trained on them" in run("versus", "good", "leaky", *given, "--margin", 0.9).stderr
    rows[["id"]].assign(label="").to_csv("checked.csv", index=False)
    assert "labels no row" in run("versus", "good", "bad", *given, status=2).stderr
    assert "--random-from" in refusal("versus", "good", "bad", "new.csv")
