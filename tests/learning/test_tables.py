"""Tables whose categories are new in every scope."""

from functools import cache

import numpy as np
import pandas as pd

from pp_scope import ScopeClassifier
from tests.support.cli import read_csv, run
from tests.support.expenses import COLUMNS, company

TRAIN = company("old", 900, np.random.default_rng(100))
NEW = company("new", 400, np.random.default_rng(101))


@cache
def model():
    return ScopeClassifier().fit(TRAIN[COLUMNS], TRAIN["label"])


def test_columns_are_read_by_kind():
    assert model().input_columns_ == {
        "text": ["subject", "note"],
        "categorical": ["merchant", "centre", "channel"],
        "numeric": ["amount"],
    }


def test_new_merchants_are_learned_and_lower_the_error():
    scope = model().adapt(NEW[COLUMNS])
    flat, adapted = scope.flat_labels == NEW["label"], scope.labels == NEW["label"]
    mended, broken = (adapted & ~flat).sum(), (flat & ~adapted).sum()
    assert mended - broken > 3 * np.sqrt(mended + broken)  # three standard errors of McNemar's test
    usual = NEW.groupby("merchant")["label"].agg(lambda labels: labels.mode()[0])
    learned = scope.features().set_index("feature").loc["merchant=" + usual.index]
    assert (learned["training_rows"] == 0).all()
    assert list(learned["rows"]) == list(NEW.groupby("merchant").size())
    assert (learned["favours"].to_numpy() == usual.to_numpy()).mean() > 0.75  # chance gives a third


def test_a_category_is_only_a_name():
    renamed = NEW.assign(merchant=pd.Categorical("Café & Sons, " + NEW["merchant"]), unused=1)
    np.testing.assert_allclose(
        model().predict_proba(renamed.iloc[:, ::-1]), model().predict_proba(NEW[COLUMNS]), atol=1e-9
    )


def test_a_missing_cell_is_no_category():
    holed = NEW[COLUMNS].mask(np.random.default_rng(0).random((400, 6)) < 0.1)
    scope = model().adapt(holed)
    merchants = {name for name in scope.local_names if name.startswith("merchant=")}
    assert merchants == set("merchant=" + NEW["merchant"])
    np.testing.assert_allclose(scope.proba.sum(axis=1), 1)


def test_a_file_gives_what_the_frame_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.drop(columns="scope").to_csv("train.csv", index=False)
    NEW[COLUMNS].to_csv("new.csv", index=False)
    run("fit", "train.csv", "--all-columns", "-o", "model")
    run("predict", "model", "new.csv", "-o", "out.csv", "--report", "r.html")
    found = read_csv("out.csv").filter(like="p_")
    np.testing.assert_allclose(found, model().predict_proba(NEW[COLUMNS]), atol=1e-6)  # nine digits are written
    assert "<mark>new-m" in (tmp_path / "r.html").read_text(encoding="utf-8")
