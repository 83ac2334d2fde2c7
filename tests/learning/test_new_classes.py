"""A class that training lacked: found without labels, and learned from a few."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from pp_scope import InputError, ScopeClassifier, ScopeWarning, Stream, load
from tests.support.cli import run as command

COMMON = [f"usual{letter}{other}" for letter in "abcdef" for other in "ghijk"]


def texts_of(sizes, seed):
    """Synthetic rows, of which each has three words of its class and four of any."""
    rng, labels = np.random.default_rng(seed), np.repeat(list(sizes), list(sizes.values()))
    own = lambda label: [f"{letter}{label}{letter}" for letter in "klmnopqrst"]  # noqa: E731
    texts = [" ".join([*rng.choice(own(label), 3), *rng.choice(COMMON, 4)]) for label in labels]
    return pd.DataFrame({"text": texts, "label": labels}).sample(frac=1, random_state=seed, ignore_index=True)


TRAIN = texts_of({"billing": 100, "login": 100}, 0)
NEW = texts_of({"billing": 60, "login": 60, "refund": 40}, 1)
OTHER = texts_of({"billing": 60, "login": 60, "outage": 40}, 2)
IS_NEW = (NEW["label"] == "refund").to_numpy()
KNOWN = NEW["label"].groupby(NEW["label"]).head(5)


@pytest.fixture(scope="module")
def model():
    return ScopeClassifier().fit(TRAIN["text"], TRAIN["label"])


@pytest.fixture(scope="module")
def learned(model):
    return model.adapt(NEW["text"], KNOWN, new_classes=True)


def test_a_new_class_is_found_reported_reviewed_and_asked_about_but_never_named(model, tmp_path):
    scope = model.adapt(NEW["text"])
    assert scope.classes.tolist() == ["billing", "login"]
    assert roc_auc_score(IS_NEW, scope.unfamiliar) > 0.95
    [group] = scope.new_groups(NEW["text"]).itertuples()
    assert IS_NEW[group.members].mean() > 0.9 and group.rows > 0.9 * IS_NEW.sum()
    assert all("refund" in text for text in (*group.words, *group.examples))
    assert any("new class" in alert and group.words[0] in alert for alert in scope.health()["alerts"])
    assert scope.needs_review(0.5)[group.members].all() and IS_NEW[scope.suggest(1)].all()
    scope.report(tmp_path / "report.html", NEW["text"])
    assert "Groups that fit no class" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_two_new_classes_are_two_groups_and_an_ordinary_scope_has_none(model):
    rows = texts_of({"billing": 55, "login": 55, "refund": 25, "outage": 25}, 3)
    groups = model.adapt(rows["text"]).new_groups()
    assert sorted(rows["label"][members].mode()[0] for members in groups["members"]) == ["outage", "refund"]
    ordinary = model.adapt(texts_of({"billing": 80, "login": 80}, 4)["text"])
    assert ordinary.new_groups().empty and ordinary.unfamiliar.max() < 0.5


def test_a_known_label_becomes_a_class_of_its_scope(model, learned, tmp_path):
    assert learned.classes.tolist() == ["billing", "login", "refund"] and len(model.classes_) == 2
    assert (learned.labels == NEW["label"]).mean() > 0.95 and learned.flat_proba[:, 2].max() < 1e-12
    assert learned.new_groups().empty and not any("new class" in alert for alert in learned.health()["alerts"])
    row = np.flatnonzero(IS_NEW)[-1]
    parts = learned.explain(row, "login")
    assert parts.attrs["score"] == pytest.approx(np.log(learned.proba[row, 2] / learned.proba[row, 1]))
    assert parts["feature"][0] == "(known labels of other rows)" and parts["contribution"].abs().max() < 20

    later = texts_of({"billing": 10, "refund": 10}, 5)
    for saved in (learned, learned.predictor):
        saved.save(tmp_path / "saved")
        assert_array_equal(load(tmp_path / "saved").predict(later["text"]), later["label"])
    one_by_one = np.vstack([learned.predict_proba([text]) for text in later["text"]])
    assert_allclose(one_by_one, learned.predict_proba(later["text"]), atol=1e-5)  # single precision
    assert learned.audit(method="gibbs").verdict == "agree"


def test_labelling_only_the_new_group_does_not_make_every_row_new(model):
    examples = model.adapt(NEW["text"]).new_groups()["examples"][0]
    scope = model.adapt(NEW["text"], dict.fromkeys(examples, "refund"), new_classes=True)
    assert (scope.labels == NEW["label"]).mean() > 0.95 and scope.proba[~IS_NEW, 2].mean() < 0.2


def test_on_top_of_another_model_and_with_a_given_mix(model):
    given = pd.DataFrame(model.predict_flat_proba(NEW["text"]), columns=model.classes_)
    scope = ScopeClassifier().adapt(NEW["text"], KNOWN, given, new_classes=True)
    assert (scope.labels == NEW["label"]).mean() > 0.95
    assert (scope.predict(NEW["text"], given) == NEW["label"]).mean() > 0.95
    mix = {"billing": 0.375, "login": 0.375, "refund": 0.25}
    scope = model.adapt(NEW["text"], KNOWN, class_mix=mix, new_classes=True)
    assert scope.class_mix == pytest.approx(mix, abs=0.01)  # The known rows are set after the mix is.


def test_without_the_flag_those_rows_go_to_review_and_an_alert_names_the_class(model):
    with pytest.warns(ScopeWarning, match="'refund'; `new_classes=True` learns"):
        scope = model.adapt(NEW["text"], KNOWN)
    strangers = KNOWN.index[KNOWN == "refund"]
    assert (
        len(scope.classes) == 2
        and scope.needs_review(0.9)[strangers].all()
        and (scope.unfamiliar[strangers] == 1).all()
    )
    assert any("'refund'" in alert for alert in scope.health()["alerts"])
    assert not np.isin(strangers, scope.suggest(200)).any()


def test_a_near_miss_is_no_new_class_and_spellings_of_a_new_one_are_one(model):
    given = {0: "biling", 1: "LOGIN ", 2: "refund", 3: "Refund", 4: "refund", 5: "refnud", 6: "N/A"}
    with pytest.warns(ScopeWarning, match="slip for") as said:
        scope = model.adapt(NEW["text"], given, new_classes=True)
    assert len(said) == 2 and scope.classes.tolist() == ["billing", "login", "refund"]
    assert scope.network.known_labels == {1: 1, 2: 2, 3: 2, 4: 2} and scope.strangers == {0: "biling", 5: "refnud"}


def test_a_column_of_ids_is_refused(model):
    with pytest.raises(InputError, match="160 new classes"):
        model.adapt(NEW["text"], [f"ticket {row}" for row in NEW.index], new_classes=True)


def test_scopes_with_different_classes_share_one_table(model, learned, tmp_path):
    rows = pd.concat([NEW.assign(scope="a"), OTHER.assign(scope="b")], ignore_index=True)
    rows["given"] = rows["label"].groupby([rows["scope"], rows["label"]]).head(5)
    run = model.adapt_each(rows["text"], rows["scope"], rows["given"], new_classes=True)
    table = run.to_frame(flat_proba=True)
    assert run.classes.tolist() == ["billing", "login", "outage", "refund"] and run["b"].classes[-1] == "outage"
    assert_allclose(table[["p_billing", "p_login", "p_refund"]][:160], learned.proba, atol=1e-9)
    assert (table["p_outage"][:160] == 0).all() and (table["prediction"] == rows["label"]).mean() > 0.95

    model.save(tmp_path / "model")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    common = [
        "predict",
        tmp_path / "model",
        tmp_path / "rows.csv",
        "--scope",
        "scope",
        "--known",
        "given",
        "-o",
        tmp_path / "out.csv",
    ]
    command(*common, "--new-classes", "--report", tmp_path / "report.html")
    written = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(written.filter(regex="^p_"), table.filter(regex="^p_"), atol=1e-5)  # as rounded in the file
    assert_array_equal(written["known"], rows["given"].notna())
    assert "--new-classes learns" in command(*common, "--max-error", "0.5").stderr
    written, strangers = pd.read_csv(tmp_path / "out.csv"), rows["given"].isin(["refund", "outage"])
    assert "p_refund" not in written and written["review"][strangers].all() and not written["known"][strangers].any()


def test_a_stream_remembers_a_new_class(model, tmp_path):
    stream = Stream(model, "1d")
    stream.predict(NEW["text"][:80], ["2025-01-01"] * 80, known_labels=KNOWN[KNOWN.index < 80], new_classes=True)
    stream.save(tmp_path / "state")
    table = Stream(model, "1d", state=tmp_path / "state").predict(
        NEW["text"][80:], ["2025-01-02"] * 80, new_classes=True
    )
    assert (table["prediction"] == NEW["label"][80:]).mean() > 0.95


def test_measurements_find_and_learn_a_new_class():
    rng, centres = np.random.default_rng(0), 6 * np.eye(6)[:4]

    def scope_of(classes):
        labels = rng.permutation(np.repeat(classes, 40))
        return centres[labels] + rng.normal(size=(len(labels), 6)) + 1.5 * rng.normal(size=6), labels

    X, y = map(np.concatenate, zip(*(scope_of([0, 1, 2]) for _ in range(4)), strict=True))
    model, (new, truth) = ScopeClassifier().fit(X, y, np.repeat(np.arange(4), 120)), scope_of([0, 1, 2, 3])
    blind = model.adapt(new)
    assert roc_auc_score(truth == 3, blind.unfamiliar) > 0.9
    assert (truth[blind.new_groups()["members"][0]] == 3).mean() > 0.9
    scope = model.adapt(new, dict(enumerate(truth[:16] * 1.0)), new_classes=True)
    assert scope.classes.dtype.kind == "i" and (scope.labels == truth).mean() > 0.95
    assert (scope.predict(new) == truth).mean() > 0.95 and len(scope.shift()) == 6


def test_a_class_far_out_where_the_flat_model_is_surest_is_found():
    rng, centres = np.random.default_rng(0), np.vstack([6 * np.eye(3, 4), [12, 0, 0, 0]])

    def scope_of(sizes):
        labels = np.repeat(range(4), sizes)
        return centres[labels] + rng.normal(size=(len(labels), 4)) + rng.normal(size=4) / 2, labels

    X, y = map(np.concatenate, zip(*(scope_of([40, 40, 40, 0]) for _ in range(3)), strict=True))
    new, truth = scope_of([40, 40, 40, 40])
    [members] = ScopeClassifier("flat").fit(X, y, np.repeat(range(3), 120)).adapt(new).new_groups()["members"]
    assert (truth[members] == 3).all() and len(members) > 30


def test_a_new_class_is_found_where_the_scope_stays_flat():
    scope = ScopeClassifier("flat").fit(TRAIN["text"], TRAIN["label"]).adapt(NEW["text"])
    [group] = scope.new_groups().itertuples()
    assert IS_NEW[group.members].mean() > 0.9 and all("refund" in word for word in group.words)
