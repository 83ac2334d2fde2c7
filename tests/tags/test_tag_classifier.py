"""`TagClassifier` and `TagScope`, as a user meets them."""

import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, average_precision_score, f1_score
from sklearn.model_selection import GridSearchCV, cross_val_predict

import pp_scope
from pp_scope import InputError, ScopeWarning, TagClassifier, TagScope
from tests.support.tagged import TAGS, indicator, model, tickets, training, word

NEW = tickets("new")
TEXTS, TRUTH = NEW["text"].tolist(), indicator(NEW["tags"])


@pytest.fixture(scope="module")
def scope():
    return model().adapt(TEXTS)


def test_a_scope_has_lists_of_tags_and_gains_from_its_own_words(scope):
    assert isinstance(scope, TagScope)
    assert (scope.status, scope.classes.tolist()) == ("ok", TAGS)
    np.testing.assert_array_equal(indicator(scope.labels), scope.proba >= model().thresholds_)
    assert scope.labels == model().predict_tags(TEXTS, ["new"] * len(TEXTS))
    assert [] in scope.labels
    assert f1_score(TRUTH, scope.indicator, average="micro") > 0.85
    assert average_precision_score(TRUTH, scope.proba) > average_precision_score(TRUTH, scope.flat_proba)
    np.testing.assert_allclose(scope.flat_proba, model().predict_flat_proba(TEXTS))
    np.testing.assert_allclose(scope.proba.mean(axis=0), scope.flat_proba.mean(axis=0), atol=1e-6)


def test_a_tag_speaks_for_the_tag_that_it_implies():
    pair = ["w1 w2 w3 w4", "w1 w2 w3 w4"]
    with_refund = model().adapt(pair, known_labels={0: {"refund": True}, 1: {"refund": False}})
    assert with_refund.proba[:, 3].tolist() == [1, 0]
    assert with_refund.proba[0, 0] > with_refund.proba[1, 0]
    assert not with_refund.known.any()


def test_known_labels_hold_and_teach_the_other_rows(scope):
    taught = model().adapt(TEXTS, known_labels=dict(enumerate(NEW["tags"][:60])))
    assert taught.labels[:60] == NEW["tags"][:60].tolist()
    assert np.abs(taught.proba - TRUTH)[60:].mean() < np.abs(scope.proba - TRUTH)[60:].mean()
    with pytest.warns(ScopeWarning, match="ignored: 'spam'"):
        assert model().adapt(TEXTS, known_labels={0: ["spam", "login"]}).labels[0] == ["login"]


def test_a_tag_keeps_its_rows_however_coupling_turns_out():
    rows = training()
    found = TagClassifier(strength=1.0).fit(rows["text"], rows["tags"]).adapt(TEXTS)
    assert found.changed.any()
    assert (found.indicator.sum(axis=0) >= (found.flat_proba >= found.thresholds).sum(axis=0)).all()


@pytest.mark.parametrize("known", [None, {0: ["login"], 1: {"billing": True}}])
def test_explanations_add_up(known):
    found = model().adapt([*TEXTS[:-1], ""], known_labels=known)
    for row, tag in [(1, "refund"), (2, "billing"), (5, "outage"), (119, "login")]:
        table = found.explain(row, tag)
        assert table.attrs["score"] == pytest.approx(logit(found.proba[row, TAGS.index(tag)]))
    # The part that closes the sum is the tag's offset, less the row's echo. So but for that it is alike in all rows.
    rests = [
        found.explain(row, "billing").set_index("feature")["contribution"]["(the scope as a whole)"]
        for row in range(2, 20)
    ]
    heat = np.broadcast_to(found.predictor.calibration.temperature, len(TAGS))[tag := TAGS.index("billing")]
    assert np.ptp(rests + found.network.echoes[2:20, tag] / heat) < 0.1  # twice EP's higher-order terms
    row = next(row for row in range(2, 99) if found.labels[row] == ["login"])
    named = found.reasons(row, 1).removeprefix("login: ")
    assert named in {word("login", number, scope) for number in range(6) for scope in ("", "new")}
    billed = next(row for row in range(2, 99) if found.labels[row] == ["billing"])
    lacks, has = (found.explain(each, "refund").set_index("feature")["contribution"] for each in (row, billed))
    assert lacks["(its other tags)"] < 0 < has["(its other tags)"]
    assert set(found.features()["favours"]) == set(TAGS)


def test_saved_files_and_the_predictor(scope, tmp_path):
    path = tmp_path / "saved.ppscope"
    model().save(path)
    np.testing.assert_array_equal(pp_scope.load(path).adapt(TEXTS).proba, scope.proba)
    scope.save(path)
    pd.testing.assert_frame_equal(pp_scope.load(path).explain(3), scope.explain(3))
    scope.predictor.save(path)
    predictor = pp_scope.load(path)
    np.testing.assert_allclose(predictor.predict_proba(TEXTS[:1]), scope.predict_proba(TEXTS)[:1])
    # A row that is served again hears the weights that it helped to set, which the network takes out.
    assert np.abs(predictor.predict_proba(TEXTS) - scope.proba).mean() < 0.01
    further = tickets("new", seed=1)
    assert predictor.score(further["text"], further["tags"]) > 0.75


def test_the_audit_agrees_and_sees_a_planted_fault(scope):
    options = {"method": "gibbs"}
    assert scope.audit(tags=["refund"], **options).verdict == "agree"
    table = pd.DataFrame({"prediction": scope.labels} | {f"p_{t}": scope.proba[:, i] for i, t in enumerate(TAGS)})
    table.at[row := scope.labels.index([]), "prediction"] = ["outage"]
    audits = scope.audit(tags="outage", table=table, **options)
    assert (audits.verdict, row) == ("disagree", audits.parts["tag outage"].evidence.strays[0])


def test_health_and_review_count_a_row_wrong_if_any_tag_is(scope):
    wrong = (scope.indicator != TRUTH).any(axis=1)
    health = scope.health()
    assert health["error_interval"][0] <= wrong.mean() <= health["error_interval"][1] < 0.6
    for (low, high), share in zip(health["class_mix_intervals"].values(), TRUTH.mean(axis=0), strict=True):
        assert low <= share <= high < low + 0.3
    for labels in (NEW["tags"].tolist(), TRUTH, dict(enumerate(NEW["tags"]))):
        assert scope.health(labels)["expected_error"] == wrong.mean()
    assert scope.health({0: [*scope.labels[0], "spam"]})["expected_error"] == 1
    review = scope.needs_review(0.8 * health["expected_error"])
    assert 0 < review.mean() < 0.8
    assert wrong[~review].mean() < wrong.mean() < wrong[review].mean()
    assert wrong[scope.suggest(10)].mean() > wrong.mean()
    with pytest.raises(InputError, match="all of a row's tags"):
        scope.health({0: {"login": True}})


def test_scikit_learns_metrics_and_model_selection():
    rows = training()
    y = indicator(rows["tags"]).astype(int)
    search = GridSearchCV(
        TagClassifier("flat"), {"C": [1e-6, 1.0]}, scoring=["f1_micro", "average_precision"], cv=2, refit="f1_micro"
    ).fit(rows["text"], y)
    assert search.best_score_ > 0.8
    assert search.predict(TEXTS).shape == TRUTH.shape
    assert search.best_estimator_.score(TEXTS, TRUTH) == accuracy_score(TRUTH, search.predict(TEXTS))
    assert cross_val_predict(TagClassifier("flat"), rows["text"], y, cv=2, method="predict_proba").shape == y.shape
    with pytest.raises(NotFittedError):
        clone(model()).predict(TEXTS)


def test_a_weight_divides_the_odds_of_a_threshold():
    rows = training()
    plain, keen = (
        TagClassifier("flat", class_weight=each).fit(rows["text"], rows["tags"]) for each in (None, {"outage": 4})
    )
    np.testing.assert_allclose(logit(plain.thresholds_) - logit(keen.thresholds_), [0, 0, np.log(4), 0], atol=1e-9)


def test_thin_tags_are_named_and_harm_nothing():
    rows = training()
    y = pd.DataFrame(indicator(rows["tags"]), columns=TAGS).assign(once=rows.index == 7, never=False, always=True)
    with pytest.warns(ScopeWarning) as seen:
        found = TagClassifier().fit(rows["text"], y, scopes=rows["scope"]).adapt(TEXTS)
    assert [str(each.message).split("'")[1] for each in seen] == ["once", "never", "always"]
    assert found.indicator[:, 4:].mean(axis=0).tolist() == [0, 0, 1]
    assert f1_score(TRUTH, found.indicator[:, :4], average="micro") > 0.85


@pytest.mark.parametrize("y", [[["a"], ["b"]], [["a"], []], [["a", "b"], ["a"], ["b"], []]])
def test_a_handful_of_rows_is_learned(y):
    texts = [" ".join(f"word{tag} more{tag}" for tag in row) or "nothing" for row in y]
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        found = TagClassifier().fit(texts, y).adapt(texts[:1])
    assert found.labels == y[:1]


def test_measurements_that_shift_are_followed():
    def site(seed):
        random = np.random.default_rng(seed)
        has = random.random((150, 3)) < [0.5, 0.3, 0.15]
        return 3 * has @ np.eye(3, 6) + random.normal(size=(150, 6)) + random.normal(0, 1.5, 6), has

    X, y = map(np.vstack, zip(*map(site, range(4)), strict=True))
    fitted, scores = TagClassifier().fit(X, y, scopes=np.repeat(range(4), 150)), []
    for X, y in map(site, range(4, 8)):
        found = fitted.adapt(X)
        scores.append([f1_score(y, p >= found.thresholds, average="micro") for p in (found.flat_proba, found.proba)])
        assert found.explain(0, 1).attrs["score"] == pytest.approx(logit(found.proba[0, 1]))
        assert np.abs(found.predict_proba(X) - found.proba).mean() < 0.02
    flat, adapted = np.mean(scores, axis=0)
    assert adapted > max(flat + 0.1, 0.8)
    wild = fitted.adapt(np.vstack([X, np.full(6, 1e6)]))
    assert np.abs(wild.proba[:-1] - found.proba).mean() < 0.02


def test_embeddings_tell_words_that_training_never_saw():
    scopes = "a", "b", "c", "new"
    meanings = {word(t, n, s): 2 * np.eye(8)[TAGS.index(t)] for t in TAGS for n in range(3) for s in scopes}

    def embed(texts):
        def vector(name):
            return np.random.default_rng(zlib.crc32(name.encode())).normal(size=8) / 4 + meanings.get(name, 0)

        return np.array([sum(map(vector, text.split()), np.zeros(8)) for text in texts])

    rows, hidden = training(), [" ".join(w for w in text.split() if w[0] in "wn") for text in TEXTS]
    fitted = TagClassifier("flat", embeddings=embed).fit(rows["text"], rows["tags"], scopes=rows["scope"])
    plain, embedded = (average_precision_score(TRUTH, each.predict_flat_proba(hidden)) for each in (model(), fitted))
    assert embedded > plain + 0.3


@pytest.mark.parametrize("given", [{"class_mix": [1] * 4}, {"base_proba": np.full((120, 4), 0.25)}, {"edit": print}])
def test_what_only_classes_have_is_refused(given):
    with pytest.raises(InputError, match="tags"):
        model().adapt(TEXTS, **given)
