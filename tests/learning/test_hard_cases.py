"""Situations that once turned adapting into harm, on real data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from comparisons.data import corpus, field_tasks
from pp_scope import ScopeClassifier, ScopeWarning
from tests.support.topics import error, mends_beyond_chance, topic_rows

FOOTER = (
    " This message and its attachments are confidential, and meant solely for the addressee. Should it have reached "
    "you by mistake, kindly tell the sender at once and erase every copy. Any disclosure, storage or distribution "
    "without written consent is prohibited, and may be unlawful where you live."
)


def test_a_class_of_one_row_costs_under_a_point(data_dir):
    rows = corpus("amazon").sample(frac=1, random_state=0)
    train, new = rows[rows["scope"] == "electronics"][:1000], rows[rows["scope"] == "kitchen"][:1000]
    usual = ScopeClassifier().fit(train["text"], train["label"])
    with pytest.warns(ScopeWarning, match="'odd' have at most 1 row"):
        upset = ScopeClassifier().fit([*train["text"], "it came on a Tuesday"], [*train["label"], "odd"])
    assert error(upset.predict(new["text"]), new) < error(usual.predict(new["text"]), new) + 0.01


def test_a_base_with_many_exact_zeros_is_improved(data_dir):
    posts = corpus("newsgroups")
    train, new = (posts[posts["scope"].isin(g)] for g in (["rec.autos", "sci.med"], ["rec.motorcycles", "sci.space"]))
    base = make_pipeline(TfidfVectorizer(), KNeighborsClassifier(5)).fit(train["text"], train["label"])
    scope = ScopeClassifier(base=base).adapt(new["text"])
    assert (scope.flat_proba == 0).any() and mends_beyond_chance(scope, new)
    row = int((scope.flat_proba == 0).any(axis=1).argmax())
    assert scope.explain(row).attrs["score"] == pytest.approx(abs(np.diff(np.log(scope.proba[row]))[0]), abs=1e-6)


@pytest.mark.parametrize(
    ("addition", "every", "named"),
    [
        (FOOTER, 2, "attachments are confidential"),
        (" https://track.example.com/c?id={}&utm_source=mail", 1, "https track example"),
    ],
)
def test_boilerplate_is_named_and_couples_no_rows(data_dir, addition, every, named):
    _, train, new = field_tasks("youtube")[0]
    model = ScopeClassifier().fit(train["text"], train["label"], train["scope"])
    texts = [text + addition.format(7919 * row) * (row % every == 0) for row, text in enumerate(new["text"])]
    with pytest.warns(ScopeWarning, match=named):
        scope = model.adapt(texts)
    assert any(named in alert for alert in scope.health()["alerts"])
    assert named.split()[-1] not in scope.local_names
    assert error(scope.labels, new) <= error(scope.flat_labels, new) + 0.01


def test_scopes_that_are_pooled_as_one_are_not_harmed(data_dir):
    """The strongest pattern among such rows is their scope, which says nothing of their class."""
    rows = corpus("amazon").sample(frac=1, random_state=0)
    train, new = rows[rows["scope"] == "books"][:1000], rows[rows["scope"] != "books"][:3000]
    scope = ScopeClassifier().fit(train["text"], train["label"]).adapt(new["text"])
    assert error(scope.labels, new) <= error(scope.flat_labels, new) + 0.005


def test_a_class_that_is_rare_in_training_and_in_the_scope_is_not_inflated(data_dir):
    _, *parts = field_tasks("shopping_zh")[4]
    rare = parts[0]["label"].min()
    train, new = (rows[(rows["label"] != rare) | (np.arange(len(rows)) % 6 == 0)] for rows in parts)
    scope = ScopeClassifier().fit(train["text"], train["label"]).adapt(new["text"])
    assert error(scope.labels, new) <= error(scope.flat_labels, new) + 0.02


def test_blank_texts_get_the_class_prior_and_say_so():
    train, new = topic_rows("a", [150, 50], 0), topic_rows("new", [50, 50], 1)
    scope = ScopeClassifier().fit(train["text"], train["label"]).adapt([*new["text"], "", "  ", None])
    assert scope.row_status[-4:].tolist() == ["ok", "empty", "empty", "empty"]
    assert_allclose([*scope.proba[-3:], *scope.predict_proba([""])], [[0.75, 0.25]] * 4)
    assert scope.explain(100).attrs["score"] == pytest.approx(np.log(3))


def test_large_classes_do_not_swallow_small_ones(data_dir):
    _, train, new = field_tasks("banking77")[0]
    with pytest.warns(ScopeWarning, match="too few to learn from"):
        model = ScopeClassifier().fit([*train["text"], "hello"], [*train["label"], "greeting"])
    scope = model.adapt(new["text"])
    assert scope.status == "ok" and error(scope.labels, new) <= error(scope.flat_labels, new) + 0.005
    assert len(set(scope.labels)) >= len(set(scope.flat_labels)) - 1
