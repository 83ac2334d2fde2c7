"""Samples: error control, power, the search and its limits, and the policy for columns."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from comparisons.context_data import noise, parity, sites, table_2, table_2_draws
from pp_scope import InputError
from pp_scope.context import identify, search


def relevant(analysis):
    return {name for name, feature in analysis.features.items() if feature.role != "irrelevant"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_noise_is_seldom_reported(rng):
    runs = [identify(noise(rng, 60, [2, 3, 6], classes=3), "label", level=0.2) for _ in range(100)]
    assert sum(bool(relevant(each)) for each in runs) <= binom.ppf(0.999, 100, 0.2)


def test_table_2_is_recovered_from_draws_with_its_sizes_marked_as_bounds(rng):
    runs = [identify(table_2_draws(rng, 5000), "Y") for _ in range(30)]
    right = [a for a in runs if [f.role for f in a.features.values()] == ["primary", "contextual", "irrelevant"]]
    assert len(right) >= 27
    context = right[0].features["X2"]
    assert (context.min_context, context.max_context) == (1, 2)
    assert context.min_context_is_bound and context.max_context_is_bound
    assert not right[0].features["X3"].proven
    assert any("no evidence" in note for note in right[0].notes)


def test_counts_as_weights_equal_repeated_rows(rng):
    rows = table_2_draws(rng, 3000)
    counted = identify(rows.value_counts().reset_index(), "Y", weight="count")
    assert counted.to_dict() == identify(rows, "Y").to_dict()


@pytest.mark.parametrize(("epsilon", "primary"), [(0.05, ["X1"]), (0.07, [])])
def test_epsilon_is_the_tolerance_of_equation_19(epsilon, primary):
    counts = table_2().assign(p=lambda rows: (rows["p"] * 1000).round())  # X1 moves p(Y) by 0.06
    assert identify(counts, "Y", weight="p", epsilon=epsilon).with_role("primary") == primary


def test_a_group_stops_repeated_rows_from_passing_as_evidence(rng):
    patients = noise(rng, 80, [2, 3, 0]).assign(patient=range(80))
    visits = patients.loc[patients.index.repeat(30)]
    assert relevant(identify(visits, "label", ignore="patient"))
    grouped = identify(visits, "label", group="patient")
    assert grouped.rows == 80 and not relevant(grouped)


def test_a_site_that_moves_measurements_is_a_shift(rng):
    analysis = identify(sites(rng, 30, 10, "offset"), "label")
    assert [shift.context for shift in analysis.shifts] == ["site"]
    assert not identify(sites(rng, 30, 10, "none"), "label").shifts


@pytest.mark.parametrize(("size", "columns"), [(2, 40), (3, 20)])
def test_the_heuristic_search_finds_planted_parity(rng, size, columns):
    frame, planted = parity(rng, 2000, columns, size)
    analysis = identify(frame, "label", budget=10_000)
    assert analysis.search.method == "heuristic"
    assert set(analysis.with_role("contextual")) == relevant(analysis) == planted
    assert {analysis.features[name].min_context for name in planted} == {size - 1}


def test_an_unfinished_exact_search_claims_only_bounds():
    frame = pd.DataFrame((np.arange(256)[:, None] >> np.arange(8)) % 2).assign(y=lambda f: f[0] ^ f[1] ^ f[2])
    analysis = identify(frame, "y", exact=True, budget=25)
    assert analysis.search.method == "heuristic" and analysis.search.subsets < 255
    for name in "012":  # the truth is α = 2 and β = 7
        feature = analysis.features[name]
        assert feature.min_context >= 2 and feature.max_context == 7
        assert feature.min_context == 2 or feature.min_context_is_bound
    assert not analysis.features["7"].proven


@pytest.mark.parametrize(("columns", "message"), [(19, "the limit is 262,144"), (16, "needs a budget of")])
def test_an_exhaustive_search_beyond_the_limit_is_refused_before_any_work(rng, columns, message):
    examined = []
    with pytest.raises(InputError, match=message):
        identify(parity(rng, 200, columns)[0], "label", exhaustive=True, progress=lambda: examined.append(1))
    assert not examined


def test_the_budget_that_a_refusal_names_is_enough(rng):
    frame = parity(rng, 200, 6)[0]
    with pytest.raises(InputError) as refusal:
        identify(frame, "label", exhaustive=True, budget=10)
    needed = int(str(refusal.value).split("budget of ")[1].split(", not")[0].replace(",", ""))
    assert identify(frame, "label", exhaustive=True, budget=needed).search.subsets == 2**6 - 1


def test_no_budget_lifts_the_limit_on_subsets(rng, monkeypatch):
    monkeypatch.setattr(search, "MAX_SUBSETS", 300)
    assert identify(parity(rng, 100, 20)[0], "label", budget=10**12).search.subsets <= 300


def test_the_column_policy(rng):
    label = rng.integers(0, 2, 400)
    frame = pd.DataFrame(
        {
            "id": rng.permutation(10**6)[:400],
            "counter": range(400),
            "name": [f"n{i}" for i in range(400)],
            "constant": 1,
            "empty": None,
            "gaps": np.where(label, np.nan, rng.normal(size=400)),
            "spelt": np.where(rng.random(400) < 0.1, "NA", (label + rng.random(400)).astype(str)),
            "date": (pd.Timestamp("2024-01-01") + pd.to_timedelta(label * 500 + np.arange(400), "D")).astype(str),
            "code": [f"0{i}" for i in rng.integers(0, 70, 400)],
            "label": np.where(np.arange(400) < 5, "", label),
        }
    )
    analysis = identify(frame, "label", budget=500)
    treatments = {name: feature.treatment for name, feature in analysis.features.items()}
    assert list(analysis.excluded) == ["id", "counter", "name"]
    assert treatments.pop("code").endswith("rare values pooled")
    assert list(treatments.values()) == ["constant", "constant", "4 bins", "4 bins", "4 bins"]
    assert analysis.with_role("primary") == ["gaps", "spelt", "date"]
    assert analysis.features["gaps"].witness.value == "(missing)"
    assert analysis.rows == 395 and any("no label" in note for note in analysis.notes)
    json.dumps(analysis.to_dict(), allow_nan=False)


def test_many_values_are_no_sign_of_an_id_in_a_distribution():
    analysis = identify(pd.DataFrame({"x": range(40), "id": range(40), "y": np.arange(40) % 2}), "y", exact=True)
    assert analysis.features["x"].role == "primary" and list(analysis.excluded) == ["id"]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("rows", [[(1, 0)], [(1, 0), (1, 1)], [(0, 1), (1, 1)]])
def test_degenerate_tables_have_a_valid_answer(rows, exact):
    analysis = identify(pd.DataFrame(rows, columns=["x", "y"]), "y", exact=exact)
    assert analysis.to_frame()["role"].tolist() == ["irrelevant"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "Z"}, "no column named 'Z'"),
        ({"weight": "p"}, "whole counts"),
        ({"weight": "Y"}, "is the label, so it cannot also be a weight"),
        ({"weight": "minus", "exact": True}, "none negative"),
        ({"level": 1}, "between 0 and 1"),
        ({"level": 0.1, "exact": True}, "cannot be combined"),
        ({"epsilon": float("nan")}, "epsilon must be"),
        ({"group": "X1", "exact": True}, "grouping column"),
        ({"bins": 1}, "bins must be"),
        ({"budget": 0}, "budget must be"),
        ({"ignore": ["X1", "X2", "X3", "p", "minus"]}, "no column to analyse"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        identify(table_2().assign(minus=-1), **{"label": "Y"} | options)
