"""A held-out scope's labels reach only the scoring."""

import numpy as np
import pandas as pd
import pytest

from pp_scope.evaluation import compare, comparison
from pp_scope.evaluation.methods import METHODS
from tests.support.tickets import tickets

ROWS = tickets().iloc[::2].reset_index(drop=True)
BASE = np.random.default_rng(0).uniform(0.2, 0.8, len(ROWS))
SPLITS = {
    "scopes": ({"scopes": ROWS["scope"]}, ROWS["scope"] == "clinic"),
    # With time, the labels of every later window must stay out as well.
    "times": ({"times": ROWS["date"], "every": "2mo"}, ROWS["date"] >= "2025-03"),
}


def run(labels, split, **options):
    return compare(ROWS["text"], labels, base_proba=BASE, **SPLITS[split][0], **options)


def flipped(rows):
    return ROWS["label"].mask(rows, ROWS["label"].map({"billing": "technical", "technical": "billing"}))


@pytest.mark.parametrize("split", SPLITS)
def test_changing_them_changes_the_scores_and_no_probability(split):
    changed = SPLITS[split][1]
    watched = changed if split == "scopes" else changed & (ROWS["date"] < "2025-05")
    before, after = run(ROWS["label"], split), run(flipped(changed), split)
    assert list(before.proba) == [name for name, method in METHODS.items() if method.kind != "numbers"]
    name = "clinic" if split == "scopes" else before.summary["scopes"][0]["name"]
    scores = [scope["methods"] for each in (before, after) for scope in each.summary["scopes"] if scope["name"] == name]
    for method in before.proba:
        assert np.isfinite(before.proba[method][watched]).all()
        np.testing.assert_array_equal(before.proba[method][watched], after.proba[method][watched], method)
        errors = [each[method]["error"] for each in scores]
        assert sum(errors) == pytest.approx(1)
    # Where those rows train, the same change is felt, so the equality above is not a matter of course.
    others = ~watched & ~np.isnan(before.proba["flat"][:, 0])
    assert np.abs(before.proba["flat"][others] - after.proba["flat"][others]).max() > 0.1


def test_a_leak_would_be_seen(monkeypatch):
    """The test above, on splits whose training rows take in one held-out row."""
    honest = comparison._choose_splits

    def leaky(*arguments):
        splits, notes = honest(*arguments)
        return [(name, np.r_[train, held[0]], held) for name, train, held in splits], notes

    monkeypatch.setattr(comparison, "_choose_splits", leaky)
    watched = SPLITS["scopes"][1]
    before, after = (run(y, "scopes", methods=[]).proba["flat"] for y in (ROWS["label"], flipped(watched)))
    assert not np.array_equal(before[watched], after[watched])


def test_a_class_that_only_the_held_out_scope_has_is_never_predicted():
    labels = ROWS["label"].mask((ROWS["scope"] == "clinic") & (ROWS.index % 2 == 0), "medical")
    before, after = (
        compare(ROWS["text"], y, ROWS["scope"], methods=["self-training"]) for y in (ROWS["label"], labels)
    )
    watched = SPLITS["scopes"][1].to_numpy()
    for method, proba in after.proba.items():
        table = pd.DataFrame(proba[watched], columns=after.classes)
        assert not table["medical"].any()
        np.testing.assert_array_equal(table[before.classes], before.proba[method][watched])
