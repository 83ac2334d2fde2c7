"""The bridge from contexts to scopes."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from comparisons.context_data import messages
from pp_scope import InputError, ScopeClassifier
from pp_scope.context import rank_scopes


@pytest.fixture(scope="module")
def planted():
    return messages(np.random.default_rng(0), 1500, reversed_word=True)


def test_a_reversed_word_and_its_column_come_first(planted):
    ranking = rank_scopes(planted)
    assert ranking.to_frame()["words"].to_dict() == {"site": 1, "shift": 0}
    (word,) = ranking.candidates[0].words
    assert (word.word, word.scope, word.classes) == ("jaguar", "north", ("k0", "k1"))
    shares = planted["text"].str.contains("jaguar").groupby([planted["site"] == "north", planted["label"]]).mean()
    assert [*word.elsewhere, *word.inside] == pytest.approx(shares.tolist())


@pytest.mark.parametrize("classes", [2, 4])
def test_a_shift_in_class_mix_alone_lists_nothing(classes):
    rng = np.random.default_rng(0)
    frames = [messages(rng, 3000, classes) for _ in range(15)]
    assert all(np.ptp(pd.crosstab(each["site"], each["label"], normalize="index")["k0"]) > 0.3 for each in frames)
    assert sum(bool(rank_scopes(each).words()) for each in frames) <= binom.ppf(0.999, 15, 0.05)


def test_a_word_that_is_only_commoner_in_one_scope_is_not_listed():
    """Its odds ratio is exactly 4 in both."""
    cells = {("a", 1): (2000, 1000), ("a", 0): (1000, 2000), ("b", 1): (200, 1000), ("b", 0): (100, 2000)}
    rows = [(*cell, text) for cell, (held, bare) in cells.items() for text in ["word"] * held + [""] * bare]
    assert rank_scopes(pd.DataFrame(rows, columns=["site", "label", "text"])).words() == []


def test_own_vocabulary_ranks_columns_that_change_no_meaning():
    frame = messages(np.random.default_rng(0), 600)
    frame["text"] += " " + frame["site"]
    table = rank_scopes(frame).to_frame()
    assert table.index[0] == "site"
    assert table.loc["site", "own_vocabulary"] == pytest.approx(
        600 / frame["text"].str.split().str.len().sum(), abs=0.005
    )


def test_the_words_can_be_made_local(planted):
    train, new = planted[planted["site"] != "north"], planted[planted["site"] == "north"]
    model = ScopeClassifier(local_columns=rank_scopes(planted).words("site"))
    features = model.fit(train["text"], train["label"]).adapt(new["text"]).features()
    assert set(re.findall(r"\bjaguar\b|\bw\d+\b", features.to_csv())) == {"jaguar"}


def test_empty_texts_and_no_candidates_are_valid(planted):
    assert rank_scopes(planted.assign(text=None)).words() == []
    assert rank_scopes(planted[["text", "label"]]).candidates == []
    with pytest.raises(InputError, match="not among the candidate"):
        rank_scopes(planted).words("label")
