"""Near-copies stay on one side of every held-out split."""

import numpy as np
import pandas as pd
import pytest

from pp_scope import ScopeWarning
from pp_scope.evaluation import compare
from pp_scope.features.alignment import as_inputs
from pp_scope.features.schema import Schema
from pp_scope.learning.copies import copy_groups
from tests.support.topics import topic_rows

ROWS = topic_rows("a", [75, 75], 0, shared=0.15, own=0.0)
RANDOM = np.random.default_rng(0)


def groups(X):
    return copy_groups(Schema.learn(inputs := as_inputs(X), None, None, None).read(inputs))


@pytest.mark.parametrize(
    "X",
    [
        np.repeat(ROWS["text"].tolist(), 3).tolist(),
        [f"{text} ticket{row}x{copy}" for row, text in enumerate(ROWS["text"]) for copy in range(3)],
        pd.DataFrame({"text": np.repeat(ROWS["text"].tolist(), 3), "annotator": ["x", "y", "z"] * 150}),
        np.repeat(RANDOM.normal(size=(150, 200)), 3, axis=0) + RANDOM.normal(0, 0.003, (450, 200)),
    ],
    ids=["texts", "numbered texts", "annotators", "jittered measurements"],
)
def test_each_row_three_times_gives_groups_of_three(X):
    np.testing.assert_array_equal(groups(X), np.arange(450) // 3 * 3)


@pytest.mark.parametrize(
    "X",
    [
        ["thanks", "no thanks", ""] * 50,
        RANDOM.integers(2, size=(300, 3)) + 0.5,
        RANDOM.normal(size=(3000, 1)),
        pd.DataFrame({"shop": RANDOM.choice([f"shop{i}" for i in range(40)], 300)}).astype("category"),
    ],
    ids=["short texts", "three switches", "one measurement", "one category"],
)
def test_rows_that_match_by_chance_are_no_copies(X):
    np.testing.assert_array_equal(groups(X), np.arange(len(X)))


def test_compare_trains_on_no_copy_of_a_held_out_row():
    """Labels are noise, so only a leak could beat a coin. The tolerance is three standard errors of 100 texts."""
    rows = ROWS.assign(label=np.random.default_rng(1).permutation(ROWS["label"]))
    both = pd.concat([rows[:100].assign(scope="x"), rows[50:].assign(scope="y")], ignore_index=True)
    with pytest.warns(ScopeWarning, match="up to 50 near-copies"):
        found = compare(both["text"], both["label"], both["scope"], methods=[])
    assert [scope["train_rows"] for scope in found.summary["scopes"]] == [50, 50]
    assert found.summary["methods"]["flat"]["error"] == pytest.approx(0.5, abs=0.15)
