"""Python and the commands read the same thing in one way."""

import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, roc_auc_score

from pp_scope import InputError, ScopeClassifier, ScopeWarning, TagClassifier
from pp_scope.batch.runner import row_bytes
from pp_scope.features.outside import OutsideArguments
from pp_scope.scope.adapter import Adapter
from tests.support import tagged
from tests.support.cli import WRITTEN, read_csv, run
from tests.support.tickets import tickets, trained, training

pytestmark = pytest.mark.filterwarnings("ignore:.*trusted range")

ROWS = tickets("school")


@pytest.fixture
def predict(tmp_path):
    def predict(frame, *flags):
        trained().save(tmp_path / "model")
        frame.to_csv(tmp_path / "new.csv", index=False)
        told = run("predict", tmp_path / "model", tmp_path / "new.csv", "-o", tmp_path / "out.csv", "--json", *flags)
        return read_csv(tmp_path / "out.csv"), json.loads(told.stdout), told.stderr

    return predict


def test_a_score_matches_labels_as_everything_else_does():
    expected = (trained().predict(ROWS["text"]) == ROWS["label"]).mean()
    assert trained().score(ROWS["text"], ROWS["label"].str.title()) == expected


@pytest.mark.parametrize("mix", [{"billing": 0.5, "technical": 0.3, "Sales": 0.2}, {"billing": 2, "technical": 1}])
def test_a_mix_may_name_a_new_class_in_one_scope_in_many_and_in_a_file(predict, mix):
    known = ["sales"] * 4 + [*ROWS["label"][4:12]] + [None] * 108
    alone = trained().adapt(ROWS["text"], known, class_mix=mix, new_classes=True)
    each = trained().adapt_each(ROWS["text"], ROWS["scope"], known, mix, new_classes=True)
    np.testing.assert_array_equal(each.proba, alone.proba)
    flag = ",".join(f"{name}={share}" for name, share in mix.items())
    table, _, _ = predict(ROWS.assign(known=known), "--known", "known", "--new-classes", "--class-mix", flag)
    np.testing.assert_allclose(table.filter(like="p_"), alone.proba, atol=WRITTEN)


def test_a_scope_without_the_new_class_keeps_the_other_shares_in_proportion():
    scopes, mix = ["a"] * 60 + ["b"] * 60, {"billing": 0.6, "technical": 0.2, "sales": 0.2}
    each = trained().adapt_each(ROWS["text"], scopes, dict.fromkeys(range(3), "sales"), mix, new_classes=True)
    alone = trained().adapt(ROWS["text"][60:], class_mix={"billing": 0.75, "technical": 0.25})
    np.testing.assert_allclose(each["b"].proba, alone.proba, atol=1e-6)  # The shares round differently.
    with pytest.raises(InputError, match="'sales' is not one of the model's classes"):
        trained().adapt_each(ROWS["text"], scopes, class_mix=mix, new_classes=True)


@pytest.mark.parametrize(
    ("old", "new", "count", "is_class"),
    [("ethanol", "methanol", 40, True), ("nitrate", "nitrite", 3, True), ("billing", "biling", 2, False)],
)
def test_a_near_miss_that_is_given_often_is_a_class(old, new, count, is_class):
    model = ScopeClassifier("flat").fit(training()["text"], training()["label"].replace("billing", old))
    each = Adapter.of(model).parse(
        ROWS["text"], OutsideArguments(), known_labels=dict.fromkeys(range(count), new), new_classes=True
    )
    notes = []
    assert each[0].for_run(each[1], "ep", notes.append).added == [new] * is_class
    assert bool(notes) != is_class


@pytest.mark.parametrize("cell", [["biling"], {"biling": False}, {"biling": True}])
def test_a_misspelt_tag_is_named_and_settles_nothing_about_the_tag_that_it_resembles(cell):
    texts = tagged.tickets("new")["text"]
    with pytest.warns(ScopeWarning, match="'biling'.*did you mean 'billing'"):
        scope = tagged.model().adapt(texts, {0: cell})
    assert 0 < scope.proba[0, 0] < 1


def test_tags_are_scored_by_position_as_they_are_fitted():
    rows = tagged.tickets("new")
    shuffled = rows.sample(frac=1, random_state=0)
    expected = (
        (tagged.model().predict(shuffled["text"], shuffled["scope"]) == tagged.indicator(shuffled["tags"]))
        .all(axis=1)
        .mean()
    )
    with pytest.warns(ScopeWarning, match="matched to X by position"):
        found = tagged.model().score(
            shuffled["text"], shuffled["tags"].reset_index(drop=True), scopes=shuffled["scope"]
        )
    assert found == expected


@pytest.mark.filterwarnings("ignore:.*pooled as one")
def test_exactly_two_tags_have_an_area_under_the_curve():
    train, new = tagged.training(), tagged.tickets("new")
    model = TagClassifier().fit(train["text"], tagged.indicator(train["tags"])[:, :2])
    truth = tagged.indicator(new["tags"])[:, :2]
    expected = roc_auc_score(truth, model.predict_proba(new["text"]))
    assert get_scorer("roc_auc")(model, new["text"], truth) == pytest.approx(expected)
    np.testing.assert_array_equal(model.decision_function(new["text"]) >= 0, model.predict(new["text"]))


def test_a_vector_needs_the_memory_of_its_numbers():
    vectors, labels = np.random.default_rng(0).normal(size=(40, 64)), np.arange(40) % 2

    def need(X):
        return row_bytes(Adapter().parse(X, OutsideArguments(labels=labels))[1]).sum()

    assert need(pd.DataFrame({"vector": list(vectors)})) == need(pd.DataFrame(vectors)) == need(vectors)


def test_uuids_stay_as_typed(tmp_path):
    ids, scopes = (
        [uuid.UUID(int=3**70 + row) for row in range(20)],
        [uuid.UUID(int=5**50 + row % 2) for row in range(20)],
    )
    table = trained().adapt_each(ROWS["text"][:20].set_axis(ids), scopes).to_frame()
    assert list(table["id"]) == ids and list(table["scope"]) == scopes
    columns = {
        name: pa.array([each.bytes for each in own], pa.uuid()) for name, own in (("id", ids), ("scope", scopes))
    }
    pq.write_table(pa.table(columns | {"text": list(ROWS["text"][:20])}), tmp_path / "new.parquet")
    trained().save(tmp_path / "model")
    run("predict", tmp_path / "model", tmp_path / "new.parquet", "--scope", "scope", "-o", tmp_path / "out.csv")
    assert read_csv(tmp_path / "out.csv")[["id", "scope"]].equals(
        table[["id", "scope"]].astype(str).reset_index(drop=True)
    )


def test_random_labels_count_by_their_scopes_size_in_a_run_that_pools_the_scopes(predict, tmp_path):
    rows = tickets().assign(scope=["large"] * 420 + ["small"] * 30 + ["tiny"] * 30)
    predicted = predict(rows)[0]["prediction"]
    other = predicted.map({"billing": "technical", "technical": "billing"})
    sheet = (
        rows.assign(label=predicted.where(rows["scope"] == "large", other)).groupby("scope").sample(28, random_state=0)
    )
    sheet.to_csv(tmp_path / "check.csv", index=False)
    _, told, messages = predict(rows, "--random-from", tmp_path / "check.csv")
    assert told["scopes"][0]["health"]["expected_error"] == 60 / 480 and "spread unevenly" in messages
    rows.sample(84, random_state=0).to_csv(tmp_path / "check.csv", index=False)
    assert predict(rows, "--random-from", tmp_path / "check.csv")[1]["scopes"][0]["health"]["random_labels"] == 84


def test_an_estimator_is_cloned_and_searched_over_but_goes_with_no_other_flat_model():
    model = ScopeClassifier(estimator=LogisticRegression(C=2.0))
    copy = clone(model).set_params(estimator__C=5.0)
    assert (model.get_params()["estimator__C"], copy.estimator.C) == (2.0, 5.0)
    X, y = np.arange(8.0)[:, None], [0, 1] * 4
    for others in ({"base": LogisticRegression().fit(X, y)}, {"preset": "unseen"}):
        with pytest.raises(InputError, match="`estimator`"):
            clone(model).set_params(**others).fit(X, y)
    with pytest.raises(InputError, match="`estimator` needs training rows"):
        ScopeClassifier.from_names(["a", "b"], estimator=LogisticRegression())
